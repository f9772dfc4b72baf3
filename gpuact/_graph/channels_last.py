"""Switches a model's 3 × 3 convolutions to Winograd's method, and their neighbours to NHWC.

The Winograd kernels read and write images with the channels last (NHWC). The convolutions and
pointwise ops that follow are rewritten to that layout too, so the body of a network never changes
layout. Any other op gets its input in the model's own layout through a `Relayout` copy. The copy
needs no dispatch, as it fuses into the kernel before it.
"""

from collections.abc import Sequence

from gpuact._core.dtypes import FLOAT32, is_float
from gpuact._core.launch import Family, ceil_div
from gpuact._core.limits import MAX_DEPTH
from gpuact._core.view import inverse_order
from gpuact._graph.rewrite import rebuild, with_inputs
from gpuact._ops.channels_last import (
    CHANNEL_MULTIPLE,
    ChannelsLastConv,
    WinogradConv,
    convolve_channels_last,
)
from gpuact._ops.constant import is_constant
from gpuact._ops.conv import Conv
from gpuact._ops.matmul import MatMul, transposed
from gpuact._ops.node import Copy, Node, Relayout, Value, as_node, make, reshape
from gpuact._ops.packed import product_in_panels
from gpuact._ops.pointwise import Call

# Winograd's method saves arithmetic in proportion to channels × filters, and adds memory traffic in
# proportion to channels + filters. It is faster once that product is this many times that sum. The
# ratio is higher on a GPU, which does far more arithmetic for each byte than a CPU does.
_LEAST_RATIO = {"gpu": 64, "software": 32}
# Winograd's weights are 16/9 as large as the originals. Loading them pays only if the result has
# at least this many 2 × 2 tiles, each of which uses every weight.
_LEAST_TILES = 36
# With more channels × filters than this, the enlarged weights would take too much memory.
_MOST_CHANNEL_PAIRS = 512 * 512
_LEAST_FILTERS = 32


def put_channels_last(outputs: Sequence[Value], family: Family) -> list[Value]:
    return rebuild(outputs, _Rewriter(family).remake)


class _Rewriter:
    def __init__(self, family: Family) -> None:
        self._family = family
        # Maps a node in the model's own layout to its NHWC version, which has the same elements.
        self._twins: dict[Node, Value] = {}

    def remake(self, node: Node, inputs: tuple[Value, ...]) -> Node:
        node, found = with_inputs(node, inputs), None
        if isinstance(node.op, Conv):
            found = self._convolution(node.op, *inputs)
        elif self._twins and isinstance(node.op, MatMul):
            found = self._one_tap(node.op, *inputs)
        elif self._twins and isinstance(node.op, Call | Copy):
            found = self._pointwise(node)
        if found is None:
            return node
        twin = reshape(found, node.shape)
        relaid = as_node(twin) if twin.view.is_contiguous else _relayout(twin).node
        self._twins[relaid] = twin
        return relaid

    def _twin(self, x: Value) -> Value | None:
        """The same elements as `x`, read from its NHWC version, if it has one."""
        twin = self._twins.get(x.node)
        view = twin and x.view.through(twin.view)
        return Value(twin.node, view) if twin and view and view.shape == x.shape else None

    def _convolution(self, op: Conv, images: Value, weights: Value) -> Value | None:
        (groups, filters, channels), weight = weights.shape[:3], weights.select(0, 0)
        fits = channels % CHANNEL_MULTIPLE == 0 and weight.size // filters <= MAX_DEPTH
        if groups > 1 or not fits or not _suits_columns(weight):
            return None
        twin = self._twin(images)
        if _suits_winograd(op, images, weight, self._family):
            new: ChannelsLastConv = WinogradConv(op.rows, op.columns)
        elif twin:
            new = ChannelsLastConv(op.rows, op.columns)
        else:
            return None
        image = (twin or images).select(1, 0).permute((0, 2, 3, 1))
        if not (image.view.is_contiguous and image.view.offset == 0 and twin):
            image = _relayout(image)
            if images.view.is_contiguous and images.size == images.node.size:
                # A residual connection may read this image again, and can use the same NHWC copy.
                self._twins.setdefault(images.node, image.permute((0, 3, 1, 2)))
        return convolve_channels_last(new, image, weight).permute((0, 3, 1, 2))

    def _one_tap(self, op: MatMul, weights: Value, images: Value) -> Value | None:
        """Keeps a 1 × 1 convolution in NHWC. By this point it has become a matrix product.

        The product weights @ images is computed as imagesᵀ @ weightsᵀ, which has the channels last.
        """
        twin, weight = self._twin(images), weights
        while weight.ndim > 2 and (weight.shape[0] == 1 or weight.view.strides[0] == 0):
            weight = weight.select(0, 0)
        if not twin or twin.view.strides[-2] != 1 or weight.ndim > 2 or not _suits_columns(weight):
            return None
        if op != MatMul() or weight.shape[1] % CHANNEL_MULTIPLE or weight.shape[1] > MAX_DEPTH:
            return None
        return transposed(product_in_panels(transposed(twin), weight))

    def _pointwise(self, node: Node) -> Value | None:
        twins = [self._twin(x) for x in node.inputs]
        lead = next((x for x in twins if x and not x.view.is_broadcast), None)
        if lead is None:
            return None
        order = lead.view.memory_order()
        inputs = [(twin or x).permute(order) for twin, x in zip(twins, node.inputs)]
        return make(node.op, inputs, inputs[0].shape, node.dtype).permute(inverse_order(order))


def _relayout(x: Value) -> Value:
    return make(Relayout(), (x,), x.shape, x.dtype)


def _suits_columns(weight: Value) -> bool:
    """Whether `weight` is a float constant with enough filters, and a multiple of four of them."""
    filters = weight.shape[0]
    is_enough = filters % 4 == 0 and filters >= _LEAST_FILTERS
    return is_enough and is_constant(weight.node) and is_float(weight.dtype)


def _suits_winograd(op: Conv, images: Value, weight: Value, family: Family) -> bool:
    (filters, channels), windows = weight.shape[:2], (op.rows, op.columns)
    if weight.dtype != FLOAT32 or any((w.taps, w.stride, w.dilation) != (3, 1, 1) for w in windows):
        return False
    down, across = (w.positions(op.label, n) for w, n in zip(windows, images.shape[-2:]))
    return (
        ceil_div(down, 2) * ceil_div(across, 2) >= _LEAST_TILES
        and _LEAST_RATIO[family] * (channels + filters) <= channels * filters <= _MOST_CHANNEL_PAIRS
    )
