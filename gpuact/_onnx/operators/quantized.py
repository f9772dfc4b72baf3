"""Operators on block-quantised weights, and the steps that read gpuact's packed weights.

When a model loads, `packing.py` replaces MatMulNBits and GatherBlockQuantized nodes with
PackedMatMul and PackedGather steps. The nodes that it cannot pack, such as one whose weight is a
model input, use the general versions here. Those dequantise the weight at every run.
"""

import math
from typing import NamedTuple

from gpuact._core.dtypes import FLOAT32, INT32, INT64, UINT8, is_float
from gpuact._core.launch import ceil_div
from gpuact._graph.steps.graph import Step
from gpuact._onnx.errors import require
from gpuact._onnx.operators.site import Site, operator, plain_form, runtime_operator, spread
from gpuact._ops.indexing import resolve_axis
from gpuact._ops.matmul import product_of_any_rank, transposed
from gpuact._ops.movement import repeat, take
from gpuact._ops.node import Value, reshape
from gpuact._ops.packed import PackedWeight, in_pieces, packed_product, packed_rows, unpacked
from gpuact._ops.pointwise import add, cast, multiply, subtract

MATMUL, GATHER = "com.microsoft.MatMulNBits", "com.microsoft.GatherBlockQuantized"


class Blocks(NamedTuple):
    """A block-quantised weight, as the model stores it.

    Its codes (the quantised integers) are packed into bytes along the last axis, low bits first.
    """

    codes: Value
    bits: int
    # The number of codes in a row. The row's bytes may hold padding after them.
    length: int
    block_size: int
    # The axis that is cut into blocks. `scales` has one number for each block.
    axis: int
    scales: Value
    # One float for each block, or bytes that are packed like `codes`, or one int for all blocks.
    zero_points: Value | int

    def dequantized(self, groups: Value | None = None) -> Value:
        """Returns the weight in float32.

        If blocks are not consecutive runs of codes, `groups` gives the block index of each code
        along `axis`.
        """
        codes, zero = self._unpacked(self.codes, self.length), self.zero_points
        if isinstance(zero, Value):
            zero = self._unpacked(zero, self.scales.shape[-1]) if zero.dtype == UINT8 else zero

        def for_each_code(x: Value) -> Value:
            if groups:
                return take(x, groups, self.axis)
            spread_out = repeat(x, self.axis, self.block_size, each=True)
            return spread_out.narrow(self.axis, 0, codes.shape[self.axis])

        centred = subtract(codes, for_each_code(zero) if isinstance(zero, Value) else zero)
        return multiply(centred, for_each_code(cast(self.scales, FLOAT32)))

    def _unpacked(self, x: Value, length: int) -> Value:
        codes = unpacked(x, self.bits)
        return reshape(codes, (*x.shape[:-1], x.shape[-1] * 8 // self.bits)).narrow(
            x.ndim - 1, 0, length
        )


def _format(step: Step, codes: Value) -> tuple[int, int]:
    bits, block_size = step.attributes["bits"], step.attributes["block_size"]
    require(
        codes.dtype == UINT8 and codes.ndim,
        f"its quantised weight must be a uint8 array, but is {codes.dtype} of shape {codes.shape}.",
    )
    require(bits in (2, 4, 8), f"bits is {bits}, and must be 2, 4 or 8.")
    is_power = block_size >= 16 and block_size & (block_size - 1) == 0
    require(is_power, f"block_size is {block_size}, and must be a power of two, 16 or more.")
    return bits, block_size


def _fitted(x: Value, name: str, *shape: int) -> Value:
    require(
        x.size == math.prod(shape), f"its {name} have shape {x.shape}, and should have {shape}."
    )
    return reshape(x, shape)


def _zero_points(given: Value, scales: Value, bits: int) -> Value:
    require(
        given.dtype == UINT8 or is_float(given.dtype),
        f"its zero points must be uint8 or floats, not {given.dtype}.",
    )
    length = ceil_div(scales.shape[-1] * bits, 8) if given.dtype == UINT8 else scales.shape[-1]
    return _fitted(given, "zero points", *scales.shape[:-1], length)


def matmul_blocks(step: Step, codes: Value, scales: Value, zero_points: Value | None) -> Blocks:
    (bits, block_size), rows, depth = (
        _format(step, codes),
        step.attributes["N"],
        step.attributes["K"],
    )
    require(min(rows, depth) >= 0, "N and K may not be negative.")
    count = ceil_div(depth, block_size)
    codes = _fitted(codes, "quantised weights", rows, count * block_size * bits // 8)
    scales = _fitted(scales, "scales", rows, count)
    zero = _zero_points(zero_points, scales, bits) if zero_points else 2 ** (bits - 1)
    return Blocks(codes, bits, depth, block_size, 1, scales, zero)


def gather_blocks(step: Step, codes: Value, scales: Value, zero_points: Value | None) -> Blocks:
    """Describes the table of a GatherBlockQuantized node.

    If the table was an int4 or uint4 tensor, the parser has converted it to bytes, and recorded its
    row length and default zero point in the attributes `length` and `zero`.
    """
    bits, block_size = _format(step, codes)
    length = step.attributes.get("length", codes.shape[-1] * 8 // bits)
    shape = [*codes.shape[:-1], length]
    axis = resolve_axis("quantize_axis", step.attributes["quantize_axis"], codes.shape)
    shape[axis] = ceil_div(shape[axis], block_size)
    scales = _fitted(scales, "scales", *shape)
    zero = step.attributes.get("zero", 2 ** (bits - 1))
    zero = _zero_points(zero_points, scales, bits) if zero_points else zero
    return Blocks(codes, bits, length, block_size, axis, scales, zero)


@runtime_operator(
    MATMUL,
    "A:T B:* scales:T zero_points:*? g_idx:I? bias:T?",
    K=int,
    N=int,
    bits=4,
    block_size=int,
    # This attribute allows a runtime to compute with A at lower precision. gpuact never does.
    accuracy_level=0,
    weight_prepacked=0,
)
def matmul_n_bits(
    site: Site,
    x: Value,
    codes: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
) -> Value:
    blocks = matmul_blocks(site.step, codes, scales, zero_points)
    if groups:
        require(
            groups.ndim == 1 and groups.size >= blocks.length,
            f"g_idx has shape {groups.shape}, but must be 1-D with K = {blocks.length} elements.",
        )
        groups = groups.narrow(0, 0, blocks.length)
        site.check_positions(groups, blocks.scales.shape[1], "g_idx")
    y = product_of_any_rank("matmul", x, transposed(blocks.dequantized(groups)))
    return cast(add(y, spread(bias, y)) if bias else y, x.dtype)


@runtime_operator(
    GATHER,
    "data:* indices:I scales:T zero_points:*?",
    bits=4,
    block_size=128,
    gather_axis=0,
    quantize_axis=1,
)
def gather_block_quantized(
    site: Site, codes: Value, indices: Value, scales: Value, zero_points: Value | None = None
) -> Value:
    table = gather_blocks(site.step, codes, scales, zero_points).dequantized()
    axis = resolve_axis("gather_axis", site.get("gather_axis"), table.shape)
    site.check_indices(indices, table.shape[axis])
    return cast(take(table, indices, axis), scales.dtype)


def _packed_weight(site: Site, arrays: tuple[Value, ...]) -> PackedWeight:
    pieces = in_pieces(arrays, site.get("arrays_in_a_piece"))
    return PackedWeight(site.get("rows"), site.get("depth"), site.get("packing"), pieces)


@operator("PackedMatMul")
def packed_matmul(site: Site, x: Value, *arrays: Value) -> list[Value]:
    """Multiplies `x` by several stacked weights at once, and returns one output for each.

    The attribute `spans` gives each weight's (first row, row count) in the stack.
    """
    dtype = site.get("dtype")
    require(
        x.dtype == dtype,
        f"it mixes {x.dtype} and {dtype} in its input and its weight. Add a Cast node before it.",
    )
    y = packed_product(x, _packed_weight(site, arrays), "matmul")
    return [cast(y.narrow(y.ndim - 1, *span), dtype) for span in site.get("spans")]


@operator("PackedGather")
def packed_gather(site: Site, indices: Value, *arrays: Value) -> Value:
    require(
        indices.dtype in (INT32, INT64), f"its indices must be int32 or int64, not {indices.dtype}."
    )
    weight = _packed_weight(site, arrays)
    site.check_indices(indices, weight.rows)
    return cast(packed_rows(weight, indices), site.get("dtype"))


plain_form(MATMUL, attributes=("weight_prepacked",))
