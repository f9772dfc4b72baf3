"""A typical workload for every kind of kernel.

`gpuact report` uses these samples to check and time each kernel's variants, which are its
alternative implementations.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpuact._core.dtypes import (
    FLOAT16,
    FLOAT32,
    INT32,
    INT64,
    UINT8,
    UINT32,
    Array,
    DType,
    is_float,
)
from gpuact._core.view import Shape
from gpuact._engine.plan import choose_default
from gpuact._engine.program import Program
from gpuact._engine.replay import Call
from gpuact._engine.weights import Weights
from gpuact._graph.one_row import fuse_one_row_products
from gpuact._graph.order import nodes_behind
from gpuact._ops import (
    attention,
    codes,
    conv,
    determinant,
    fourier,
    interpolate,
    linear_attention,
    matmul,
    normalize,
    norms,
    packed,
    pointwise,
    pool,
    recurrence,
    reduce,
    regions,
    scatter,
    sort,
    suppress,
)
from gpuact._ops.channels_last import ChannelsLastConv, WinogradConv, convolve_channels_last
from gpuact._ops.constant import constant, is_constant
from gpuact._ops.node import Node, Value, along, copy, full, placeholder
from gpuact._ops.pointwise import add, apply, cast, multiply
from gpuact._ops.window import Window
from gpuact._runtime.device import Device
from gpuact._runtime.storage import upload

# The samples for a GPU are this many times as large as those for a software adapter, along at least
# one axis.
GPU_SCALE = 4
_BLOCK_SIZE = 32
_SAME = Window(3, before=1, after=1)


class Operand(NamedTuple):
    """Describes a random input. Floats are normally distributed, and integers are in [0, limit)."""

    shape: Shape
    dtype: DType = FLOAT32
    limit: int = 256

    def made(self, random: np.random.Generator) -> Array:
        if is_float(self.dtype):
            return random.standard_normal(self.shape, np.float32)
        return random.integers(0, self.limit, self.shape, self.dtype)


class Sample(NamedTuple):
    """A workload: a function that builds a graph, and the operands to pass to that function.

    An operand that is given as a plain shape is float32.
    """

    build: Callable[..., Value]
    operands: Sequence[Operand | Shape]

    def graph(self) -> tuple[list[Node], Value]:
        """Returns the graph's inputs and its result.

        The inputs are the operands, followed by any constants that the ops created.
        """
        operands = [placeholder(x.shape, x.dtype) for x in self._operands()]
        result = self.build(*operands)
        return [*(x.node for x in operands), *filter(is_constant, nodes_behind([result]))], result

    def call(self, device: Device) -> Call:
        """Plans the sample with the default variants, ignoring tuning, and uploads its inputs."""
        inputs, result = self.graph()
        program = Program(device, inputs, [result], choose=choose_default)
        random = np.random.default_rng(0)
        storages = [upload(x.made(random), x.dtype, device) for x in self._operands()]
        storages += map(Weights(device).storage_of, inputs[len(storages) :])
        return Call(program, storages)

    def _operands(self) -> list[Operand]:
        return [x if isinstance(x, Operand) else Operand(x) for x in self.operands]


def product(rows: int, depth: int, columns: int, dtype: DType = FLOAT32) -> Sample:
    operands = [Operand((rows, depth), dtype), Operand((depth, columns), dtype)]
    return Sample(lambda a, b: cast(matmul.product(a, b), dtype), operands)


def quantised_product(rows: int, depth: int, columns: int, bits: int) -> Sample:
    def build(x: Value, *piece: Value) -> Value:
        return packed.packed_product(x, _packed_weight(columns, depth, bits, piece))

    return Sample(build, [(rows, depth), *_packed_operands(columns, depth, bits)])


def _packed_operands(rows: int, depth: int, bits: int) -> list[Operand]:
    panels = rows // packed.PANEL
    words = Operand((panels, depth * bits // 32, packed.PANEL), UINT32, 2**32)
    return [words, Operand((panels, depth // _BLOCK_SIZE, packed.PANEL))]


def _packed_weight(rows: int, depth: int, bits: int, piece: packed.Piece) -> packed.PackedWeight:
    return packed.PackedWeight(rows, depth, packed.Packing(bits, _BLOCK_SIZE), (piece,))


def _gated_row(depth: int, columns: int) -> Sample:
    """An RMS norm, a 4-bit matmul and a SwiGLU gate on one row, as in a language model's MLP."""

    def build(x: Value, gain: Value, *piece: Value) -> Value:
        x = norms.layer_norm(x, gain, None, (depth,), 1e-5, centred=False)
        y = packed.packed_product(x, _packed_weight(2 * columns, depth, 4, piece))
        gate = apply("silu", y.narrow(1, 0, columns))
        return fuse_one_row_products([multiply(gate, y.narrow(1, columns, columns))])[0]

    return Sample(build, [(1, depth), (depth,), *_packed_operands(2 * columns, depth, 4)])


def _linear(x: Value, weight: Value, bias: Value) -> Value:
    return apply("gelu", add(matmul.product(x, matmul.transposed(weight)), bias))


def _product_of_codes(a: Value, b: Value) -> Value:
    scale, zero_point = full((), 1 / 64, FLOAT32), full((), 128, UINT8)
    a, b = (codes.Quantized(x, scale, zero_point).dequantized() for x in (a, b))
    return matmul.product(a, b)


def _convolution(channels: int, side: int, window: Window, groups: int = 1) -> Sample:
    def build(x: Value, weight: Value, bias: Value) -> Value:
        y = conv.convolve(x, weight, window, window, groups)
        return apply("relu", add(y, along(bias, 1, 4)))

    weight = (channels, channels // groups, window.taps, window.taps)
    return Sample(build, [(1, channels, side, side), weight, (channels,)])


def _channels_last(kind: type[ChannelsLastConv], channels: int, side: int) -> Sample:
    def build(x: Value, bias: Value) -> Value:
        weight = np.random.default_rng(0).standard_normal((channels, channels, 3, 3), np.float32)
        y = convolve_channels_last(kind(_SAME, _SAME), x, constant(weight))
        return apply("relu", add(y, bias))

    return Sample(build, [(1, side, side, channels), (channels,)])


def _attention(queries: int, keys: int) -> Sample:
    def build(query: Value, key: Value, value: Value) -> Value:
        spans = attention.key_spans(queries, keys, offset=keys - queries, ahead=0)
        return copy(attention.attention(query, key, value, spans, scale=1 / 8))

    return Sample(build, [(1, 8, queries, 64), (1, 4, keys, 64), (1, 4, keys, 64)])


def _lstm(projected: Value, weights: Value) -> Value:
    (steps, batch, _, gates), size = projected.shape, weights.shape[2]
    sigmoid, tanh = (apply(name, projected).node.op for name in ("sigmoid", "tanh"))
    assert isinstance(sigmoid, pointwise.Call) and isinstance(tanh, pointwise.Call)
    op = recurrence.Recurrence("lstm", ((sigmoid, tanh, tanh),), False, np.inf, False, False)
    state = full((1, batch, size), 0, FLOAT32)
    unused = (full(shape, 0, FLOAT32) for shape in ((1, 3 * size), (2, 1, gates)))
    # Scale the weights down. With large weights the recurrence is chaotic, so two correct kernels
    # that add in different orders would disagree.
    small, lengths = multiply(weights, 0.5 / size**0.5), full((batch,), steps, INT64)
    operands = recurrence.Operands(projected, small, lengths, state, state, *unused)
    return recurrence.recur(op, operands)[0]


def _linear_attention(query: Value, key: Value, value: Value, state: Value) -> Value:
    retention, rate = full(key.shape, 0.9, FLOAT32), full(key.shape[:3], 1, FLOAT32)
    operands = linear_attention.Operands(query, key, value, retention, rate, state)
    op = linear_attention.LinearAttention(1 / 8, delta=False, keeps_every_state=False)
    return linear_attention.linear_attention(op, operands)[0]


def _roi_align(x: Value, starts: Value, sizes: Value) -> Value:
    op, images = regions.PoolRegions("mean", (7, 7), 2), full(starts.shape[:1], 0, INT64)
    return regions.pool_regions(op, 1, x, cast(starts, FLOAT32), cast(sizes, FLOAT32), images)


def _suppression(boxes: Value, scores: Value) -> Value:
    corners = suppress.ordered_corners(boxes, are_centred=False)
    candidates, op = suppress.candidates_of(scores, None), suppress.Suppress(0.5, 100)
    return suppress.suppress(corners, candidates, op, scores.size).total


def samples(scale: int) -> dict[str, Sample]:
    """Returns the samples by name. `scale` is 1 for a software adapter, and GPU_SCALE for a GPU."""
    n, bilinear = 256 * scale, interpolate.Interpolate("linear", "zeros")
    return {
        "bias and gelu": Sample(lambda x, b: apply("gelu", add(x, b)), [(2 * n, 2 * n), (2 * n,)]),
        "relu in float16": Sample(lambda x: apply("relu", x), [Operand((4 * n * n,), FLOAT16)]),
        "sum of rows": Sample(lambda x: reduce.total(x, (1,)), [(n, 1000)]),
        "maximum of columns": Sample(lambda x: reduce.extreme("max", x, (0,)), [(200, 4 * n)]),
        "running sum": Sample(lambda x: reduce.running_sum(x, 1), [Operand((n, 1000), INT32)]),
        "softmax": Sample(lambda x: normalize.softmax(x, 1, False), [(4 * n, 128)]),
        "softmax of a vocabulary": Sample(lambda x: normalize.softmax(x, 1, False), [(1, 49152)]),
        "layer norm": Sample(
            lambda x, gain, bias: norms.layer_norm(x, gain, bias, (768,), 1e-5),
            [(n, 768), (768,), (768,)],
        ),
        "matmul": product(n, n, n),
        "matmul in float16": product(n, n, n, FLOAT16),
        "matmul of ragged sizes": product(n // 2 + 3, n + 5, n // 2 - 7),
        "matmul of few tiles": product(32, 2048 * scale, 64),
        "linear and gelu": Sample(_linear, [(128, 384), (384 * scale, 384), (384 * scale,)]),
        "vector times matrix": product(1, 2 * n, 2 * n),
        "matmul of integers": product(n // 4, n // 2, n // 4, INT64),
        "matmul of 8-bit codes": Sample(_product_of_codes, [Operand((n, n), UINT8)] * 2),
        "4-bit weights, a prompt": quantised_product(64, n, n, 4),
        "8-bit weights, a token": quantised_product(1, 2 * n, 2 * n, 8),
        "4-bit weights, norm and gate": _gated_row(2 * n, 2 * n),
        "convolution, 3 by 3": _convolution(32 * scale, 28, _SAME),
        "convolution, 1 by 1": _convolution(64 * scale, 14, Window(1)),
        "convolution, channels last": _channels_last(ChannelsLastConv, 64 * scale, 14),
        "convolution, Winograd": _channels_last(WinogradConv, 64 * scale, 14),
        "convolution, depthwise": _convolution(32 * scale, 28, _SAME, groups=32 * scale),
        "max pool": Sample(
            lambda x: pool.pool(x, pool.Pool("max", _SAME, _SAME)), [(1, 16 * scale, 56, 56)]
        ),
        "attention, a prompt": _attention(n // 2, n // 2),
        "attention, a token": _attention(1, 2 * n),
        "linear attention": Sample(_linear_attention, [*[(1, n // 8, 4, 64)] * 3, (1, 4, 64, 64)]),
        "LSTM": Sample(_lstm, [(n // 8, 4, 1, 256), (1, 256, 64)]),
        "top-k": Sample(lambda x: sort.top_k(x, 50)[0], [(scale, 8192)]),
        "sort": Sample(lambda x: sort.top_k(x, 128)[0], [(64 * scale, 128)]),
        "scatter with add": Sample(
            lambda x, rows, updates: scatter.scatter_along(x, rows, 0, updates, "add"),
            [(100, 64), Operand((n, 1), INT64, 100), (n, 64)],
        ),
        "FFT": Sample(lambda x: fourier.fft(x, 1, 256), [(n // 4, 256, 2)]),
        "determinant": Sample(determinant.determinant, [(n, 3, 3)]),
        "dynamic quantisation": Sample(lambda x: codes.quantize_dynamically(x).codes, [(n, n)]),
        "grid sample": Sample(
            lambda x, grid: interpolate.grid_sample(x, grid, bilinear),
            [(1, 8 * scale, 64, 64), (1, 64, 64, 2)],
        ),
        "RoI align": Sample(_roi_align, [(1, 16, 64, 64), *[Operand((n // 4, 2), INT32, 32)] * 2]),
        "suppression of boxes": Sample(_suppression, [(1, n, 4), (1, n)]),
    }
