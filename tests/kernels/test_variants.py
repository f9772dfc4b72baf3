"""Every variant of every kernel, forced through the planner's `choose`, on awkward sizes."""

import functools
import re
from collections import Counter

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

import gpuact as ga
from gpuact._core.launch import Capabilities
from gpuact._core.linker import WGSL
from gpuact._engine.plan import make_plan
from gpuact._engine.program import Program, input_node
from gpuact._engine.weights import Weights
from gpuact._graph.one_row import fuse_one_row_products
from gpuact._graph.order import nodes_behind
from gpuact._kernels.families import variants
from gpuact._kernels.product import Direct, Tiled
from gpuact._ops import (
    attention,
    codes,
    conv,
    matmul,
    normalize,
    norms,
    packed,
    pointwise,
    pool,
    quantize,
    reduce,
)
from gpuact._ops.channels_last import ChannelsLastConv, WinogradConv, convolve_channels_last
from gpuact._ops.constant import constant, is_constant
from gpuact._ops.node import Value, along, arange, copy, full, placeholder, reshape
from gpuact._ops.window import Window
from tests.conftest import open_device, shared_device
from tests.ops.operands import among_nans, attention_in_numpy, whole_numbers

WINDOWS = Window(3, before=1, after=1), Window(2, stride=2)


def windows_of(x, filler):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)], constant_values=filler)
    return sliding_window_view(padded, (3, 2), axis=(2, 3))[:, :, :, ::2]


def layer(a, b, bias):
    return pointwise.apply("relu", pointwise.add(matmul.product(a, b), bias))


def layer_in_numpy(a, b, bias):
    return np.maximum(a @ b + bias, 0)


def softmax_in_numpy(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def product_case(rows, depth, columns, transposed):
    shapes = [(2, rows, depth), (2, depth, columns), (columns,)]
    return layer, layer_in_numpy, shapes, transposed


def packed_weight(weight, bits):
    """Packs a weight of small integers, and quantises it unless `bits` is 0.

    The last two elements of each block are set to −4 and 2**bits − 5. That makes the block's scale
    1, so quantising it is exact.
    """
    packing = packed.Packing(bits, 32) if bits else packed.Packing()
    piece = (copy(reshape(weight, (3, 32, 160)).permute((0, 2, 1))),)
    if bits:
        place = pointwise.apply("remainder", arange(160), 32)
        ends = pointwise.where(pointwise.apply("equal", place, 30), -4.0, 2**bits - 5)
        weight = pointwise.where(pointwise.apply("less", place, 30), weight, ends)
        piece = quantize.quantize(weight, packing)
    return packed.PackedWeight(69, 160, packing, (piece,))


def packed_weight_in_numpy(weight, bits):
    if bits:
        weight[:, 30::32], weight[:, 31::32] = -4, 2**bits - 5
    return weight[:69].T


def packed_case(rows, bits):
    def build(x, weight, bias):
        y = packed.packed_product(x, packed_weight(weight, bits))
        return pointwise.apply("relu", pointwise.add(y, bias))

    def in_numpy(x, weight, bias):
        return layer_in_numpy(x, packed_weight_in_numpy(weight, bits), bias)

    return build, in_numpy, [(rows, 160), (96, 160), (69,)], False


def quantized(x, axis):
    """Dequantises the integers `x`, with a zero point and a scale for each index of `axis`."""
    numbers = along(pointwise.apply("remainder", arange(x.shape[axis]), 3), axis, x.ndim)
    int8 = np.dtype("int8")
    return codes.Quantized(
        x, pointwise.add(numbers, 0.5), pointwise.cast(numbers, int8)
    ).dequantized()


def quantized_in_numpy(x, axis):
    numbers = (np.arange(x.shape[axis]) % 3).reshape(-1, *[1] * (x.ndim - 1 - axis))
    return (x - numbers) * (numbers + 0.5)


def codes_case(rows, depth, columns, transposed):
    return (
        lambda a, b: matmul.product(quantized(a, 1), quantized(b, 2)),
        lambda a, b: quantized_in_numpy(a, 1) @ quantized_in_numpy(b, 2),
        [(2, rows, depth), (2, depth, columns)],
        transposed,
    )


def gated_case(bits):
    def build(x, weight, gain):
        normalised = norms.layer_norm(x, gain, None, (160,), 0.5, centred=False)
        y = packed.packed_product(normalised, packed_weight(weight, bits))
        gate = pointwise.apply("leaky_relu", y.narrow(1, 36, 33), negative_slope=0.25)
        (fused,) = fuse_one_row_products([pointwise.multiply(y.narrow(1, 0, 33), gate)])
        assert fused.node.op.gate and fused.node.op.eps
        return fused

    def in_numpy(x, weight, gain):
        y = x / np.sqrt((x**2).mean() + 0.5) * gain @ packed_weight_in_numpy(weight, bits)
        return y[:, :33] * np.maximum(y[:, 36:], y[:, 36:] / 4)

    return build, in_numpy, [(1, 160), (96, 160), (160,)], False


def channels_last_case(kind, rows, columns):
    weight = whole_numbers(36, 48, rows.taps, columns.taps)

    def build(x, bias):
        y = convolve_channels_last(kind(rows, columns), copy(x), constant(weight))
        return pointwise.add(y, bias)

    def in_numpy(x, bias):
        margins = [(window.before, window.after) for window in (rows, columns)]
        padded = np.pad(x, [(0, 0), *margins, (0, 0)])
        windows = sliding_window_view(padded, (rows.span, columns.span), axis=(1, 2))
        taken = windows[:, :: rows.stride, :: columns.stride, :, :: rows.dilation]
        return np.einsum("nyxcij,mcij->nyxm", taken, weight) + bias

    return build, in_numpy, [(2, 9, 11, 48), (36,)], False


def attend(query, key, value):
    length = full((), 139, np.dtype("int64"))
    spans = attention.key_spans(19, 150, length, 139 - 19, behind=99, ahead=0)
    return copy(attention.attention(query, key, value, spans, scale=2**-6))


def attend_in_numpy(*operands):
    return attention_in_numpy(*operands, is_causal=True, scale=2**-6, length=139, window=100)


# Each case has a function that builds the graph, the same function in NumPy, the operands' shapes,
# and whether the operands are stored transposed.
CASES = {
    "pointwise": (pointwise.multiply, np.multiply, [(37, 61), (61,)], False),
    "bias": (pointwise.add, np.add, [(37, 60), (60,)], False),
    "scale of each channel": (pointwise.multiply, np.multiply, [(3, 5, 12), (5, 1)], False),
    "sum": (lambda x: reduce.total(x, (1,)), lambda x: x.sum(1), [(37, 601)], False),
    "max": (lambda x: reduce.extreme("max", x, (1,)), lambda x: x.max(1), [(37, 33)], True),
    "cumsum": (lambda x: reduce.running_sum(x, 1), lambda x: x.cumsum(1), [(37, 19)], False),
    "cumsum of integers": (
        lambda x: reduce.running_sum(pointwise.cast(x, np.dtype("int64")), 1),
        lambda x: x.cumsum(1),
        [(11, 601)],
        False,
    ),
    "softmax": (lambda x: normalize.softmax(x, 1, False), softmax_in_numpy, [(9, 301)], False),
    "layer norm": (
        lambda x: norms.layer_norm(x, None, None, (301,), 0.0),
        lambda x: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True),
        [(9, 301)],
        False,
    ),
    "long softmax": (
        lambda x: normalize.softmax(x, 1, False),
        softmax_in_numpy,
        [(3, 4100)],
        False,
    ),
    "layer norm of vec4s": (
        lambda x, gain: norms.layer_norm(x, gain, None, (100,), 0.0),
        lambda x, gain: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * gain,
        [(9, 100), (100,)],
        False,
    ),
    "product": product_case(131, 70, 252, False),
    "product of transposes": product_case(35, 263, 37, True),
    "product of one row": product_case(1, 150, 37, True),
    "product of integers": (
        lambda a, b: matmul.product(*(pointwise.cast(x, np.dtype("int64")) for x in (a, b))),
        np.matmul,
        [(2, 7, 19), (2, 19, 67)],
        False,
    ),
    "product of codes": codes_case(67, 72, 36, False),
    "transposed product of codes": codes_case(3, 36, 37, True),
    "convolution of codes": (
        lambda x, weight: conv.convolve(quantized(x, 0), quantized(weight, 0), *WINDOWS),
        lambda x, weight: np.einsum(
            "ncyxij,mcij->nmyx",
            windows_of(quantized_in_numpy(x, 0), 0),
            quantized_in_numpy(weight, 0),
        ),
        [(2, 3, 6, 9), (5, 3, 3, 2)],
        False,
    ),
    "4-bit product": packed_case(35, 4),
    "8-bit product": packed_case(2, 8),
    "packed product of floats": packed_case(3, 0),
    "4-bit row with a norm and a gate": gated_case(4),
    "row of floats with a norm and a gate": gated_case(0),
    "attention": (
        attend,
        attend_in_numpy,
        [(2, 4, 19, 12), (2, 2, 150, 12), (2, 2, 150, 20)],
        False,
    ),
    "convolution": (
        lambda x, weight: conv.convolve(x, weight, *WINDOWS),
        lambda x, weight: np.einsum("ncyxij,mcij->nmyx", windows_of(x, 0), weight),
        [(2, 3, 14, 25), (129, 3, 3, 2)],
        False,
    ),
    "depthwise convolution": (
        lambda x, weight: conv.convolve(x, weight, *WINDOWS, groups=3),
        lambda x, weight: np.einsum("ncyxij,cij->ncyx", windows_of(x, 0), weight[:, 0]),
        [(2, 3, 7, 25), (3, 1, 3, 2)],
        False,
    ),
    "convolution with channels last": channels_last_case(
        ChannelsLastConv, Window(3, dilation=2, before=2, after=1), Window(2, stride=2, before=1)
    ),
    "Winograd convolution": channels_last_case(WinogradConv, WINDOWS[0], Window(3, before=2)),
    "max pool": (
        lambda x: pool.pool(x, pool.Pool("max", *WINDOWS)),
        lambda x: windows_of(x, -np.inf).max((4, 5)),
        [(2, 3, 5, 16)],
        False,
    ),
}


def dtype_of(name):
    return "int8" if name.endswith("of codes") else "float32"


def constants_behind(result):
    return [node for node in nodes_behind([result]) if is_constant(node)]


@functools.cache
def last_group(name):
    build, _, shapes, _ = CASES[name]
    values = [placeholder(shape, np.dtype(dtype_of(name))) for shape in shapes]
    result = build(*values)
    inputs = [*(x.node for x in values), *constants_behind(result)]
    return make_plan(inputs, [result], Capabilities()).groups[-1]


def every_variant():
    """Yields each case with each variant that is offered for it.

    Large tiles are slow to compile. So a `Tiled` or `Direct` variant is marked slow after its first
    two cases, unless it is a kernel family's default for the case. All int8 cases are marked slow.
    """
    seen = Counter()
    for name in CASES:
        group = last_group(name)
        defaults = [variants(group, Capabilities(family=x))[0] for x in ("gpu", "software")]
        for variant in variants(group, Capabilities(subgroups=True)):
            seen[variant] += 1
            is_large = isinstance(variant, Tiled | Direct) and variant not in defaults
            is_slow = dtype_of(name) == "int8" or (is_large and seen[variant] > 2)
            marks = [pytest.mark.slow] if is_slow else []
            yield pytest.param(name, variant, id=f"{name}: {variant}", marks=marks)


@pytest.mark.parametrize(("name", "variant"), list(every_variant()))
def test_a_variant_agrees_with_numpy(name, variant, make_default):
    if variant not in variants(last_group(name), Capabilities()):
        device = make_default(shared_device(family="gpu"))
        if not device._stream.capabilities.subgroups:
            pytest.skip("The adapter has no subgroups, so it is never offered this variant.")
    build, in_numpy, shapes, transposed = CASES[name]
    arrays = [whole_numbers(*shape).astype(dtype_of(name)) for shape in shapes]
    tensors = [among_nans(x, transposed) if x.ndim > 1 else ga.tensor(x) for x in arrays]
    values = [Value(input_node(x._storage.layout), x._view) for x in tensors]
    chosen = []

    def choose(group, offered):
        chosen.append(variant if variant in offered else offered[0])
        return chosen[-1]

    device, built = ga.default_device(), build(*values)
    constants = constants_behind(built)
    program = Program(device, [*(x.node for x in values), *constants], [built], choose=choose)
    storages = [*(x._storage for x in tensors), *map(Weights(device).storage_of, constants)]
    (result,) = program.run(device, storages)
    assert chosen[-1] == variant
    expected = in_numpy(*(x.astype(np.float64) for x in arrays))
    assert_allclose(ga.Tensor(*result).numpy(), expected, 2e-6, 1e-6)


@pytest.mark.no_adapter
@pytest.mark.parametrize("name", CASES)
def test_both_families_offer_the_same_variants_and_differ_in_the_default(name):
    group = last_group(name)
    gpu, software = (variants(group, Capabilities(family=x)) for x in ("gpu", "software"))
    assert set(gpu) == set(software) and len(set(gpu)) == len(gpu)
    assert gpu[0] != software[0]


@pytest.mark.parametrize(("text", "has_barriers"), [("gpu", True), (" Software ", False)])
def test_the_environment_picks_the_family(text, has_barriers):
    x = ga.tensor(np.ones((64, 64)), device=open_device(family=text))
    assert ("workgroupBarrier" in ga.compile(ga.matmul).explain(x, x).wgsl()) == has_barriers


def test_an_unknown_family_names_the_two():
    with pytest.raises(ga.GpuactError, match=r"GPUACT_KERNELS is 'cuda'.*'gpu' or 'software'"):
        open_device(family="cuda")


@pytest.mark.no_adapter
def test_at_most_a_third_of_the_kernels_lines_hold_jinja():
    texts = [path.read_text("utf-8") for path in (WGSL / "kernels").iterdir()]
    lines = [line for text in texts for line in text.splitlines() if line.strip()]
    assert sum(bool(re.search(r"^\$|{{|{%|{#", line)) for line in lines) <= len(lines) / 3
