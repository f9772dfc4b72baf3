"""The gradients of pooling.

Each padded axis is divided into *cells* of `stride` pixels, so that window p starts at cell p. A
pixel's cell then determines the few windows that can contain it, and the pixel gathers its gradient
from them. Only max pooling with heavily overlapping windows needs a scatter.

A *tap* is one element of a window. In max pooling, a window's *winner* is the pixel that gets its
gradient. A pixel's *number* is its row-major index within its channel.
"""

import functools
import itertools
import math
from collections.abc import Sequence

from gpuact._core.dtypes import FLOAT32, INT32
from gpuact._core.launch import ceil_div
from gpuact._core.view import Shape
from gpuact._ops.fold import unfolded
from gpuact._ops.movement import repeat
from gpuact._ops.node import Node, Value, along, arange, full, reshape
from gpuact._ops.pad import pad
from gpuact._ops.pointwise import add, apply, cast, divide, multiply, subtract, where
from gpuact._ops.pool import Pool, pool
from gpuact._ops.reduce import accumulate
from gpuact._ops.scatter import scatter_along
from gpuact._ops.window import Window

# If a pixel can be in more windows than this, a scatter is cheaper than checking each window.
_MAX_WINDOWS_ASKED = 9
# Up to this many taps, an unrolled pointwise kernel finds the winner faster than a reduction.
_MAX_UNROLLED = 4
# With more taps than this, find the winner of each row of a window first, and then compare rows.
_MAX_COMPARED_AT_ONCE = 9


def pool_gradient(op: Pool, node: Node, grad: Value) -> Value:
    x, windows = node.inputs[0], (op.rows, op.columns)
    if op.name == "max":
        return _to_the_winners(grad, _winners(x, node.value, windows), windows, x.shape)
    if op.name == "mean":
        counts = (_taps_counted(op, w, x.shape[a], grad.shape[a]) for a, w in enumerate(windows, 2))
        grad = divide(grad, multiply(along(next(counts), 0, 2), next(counts)))
    for axis, window in enumerate(windows, 2):
        grad = _to_every_tap(grad, axis, window, x.shape[axis])
    return grad


def _taps_counted(op: Pool, window: Window, length: int, positions: int) -> Value:
    """Returns, for each window along one axis, how many of its taps count toward the mean."""
    low, high = (-window.before, length + window.after) if op.padding_counts else (0, length)
    if low == -window.before and (positions - 1) * window.stride + window.taps <= high - low:
        return full((1,), window.taps, FLOAT32)
    starts = subtract(multiply(arange(positions), window.stride), window.before)
    ends = apply("minimum", add(starts, window.taps), high)
    return cast(subtract(ends, apply("maximum", starts, low)), FLOAT32)


def _to_every_tap(grad: Value, axis: int, window: Window, length: int) -> Value:
    """Returns, for each pixel along `axis`, the sum of `grad` over the windows that contain it."""
    assert window.dilation == 1, "Only models dilate an average, and they are not differentiated."
    cells = ceil_div(window.before + length, window.stride)

    def over_the_last(count: int) -> Value:
        """Sums, for each pixel, the windows that start in the `count` cells up to its own."""
        if count <= 1:
            sums = pad(grad, {axis: (0, cells - grad.shape[axis])}, full((), 0, grad.dtype))
        else:
            slide = Window(count, before=count - 1, after=cells - grad.shape[axis])
            sums = pool(
                grad, Pool("sum", *((slide, Window(1)) if axis == 2 else (Window(1), slide)))
            )
        return repeat(sums, axis, window.stride, each=True)

    whole_cells, rest = divmod(window.taps, window.stride)
    if rest:
        # A window ends partway through a cell, so the first `rest` pixels of each cell are in one
        # more window than the others.
        is_early = repeat(apply("less", arange(window.stride), rest), 0, cells, each=False)
        later = over_the_last(whole_cells) if whole_cells else 0
        pixels = where(along(is_early, axis, 4), over_the_last(whole_cells + 1), later)
    else:
        pixels = over_the_last(whole_cells)
    return pixels.narrow(axis, window.before, length)


def _pixel_numbers(plane: Shape) -> Value:
    return reshape(arange(math.prod(plane)), plane)


def _winners(x: Value, maxima: Value, windows: Sequence[Window]) -> Value:
    """Returns the pixel number of each window's winner.

    As in PyTorch, the winner is the first maximum, or the last NaN if the window has any. A window
    that holds only padding gets a number past the last pixel.
    """
    (rows, columns), none = windows, math.prod(x.shape[2:])
    numbers = cast(_pixel_numbers(x.shape[2:]), INT32)
    if rows.taps * columns.taps <= _MAX_COMPARED_AT_ONCE:
        first = _best_rank(x, numbers, maxima, windows, none, is_ranked=False)
    else:
        across, down = (Window(1), columns), (rows, Window(1))
        in_rows = pool(x, Pool("max", *across))
        ranks = _best_rank(x, numbers, in_rows, across, none, is_ranked=False)
        first = _best_rank(in_rows, cast(ranks, INT32), maxima, down, none, is_ranked=True)
    # Convert the ranks of `_best_rank` back to pixel numbers.
    return cast(apply("maximum", first, subtract(-1, first)), INT32)


def _best_rank(
    x: Value, numbers: Value, maxima: Value, windows: Sequence[Window], none: int, is_ranked: bool
) -> Value:
    """Returns the lowest rank in each window, which identifies the window's winner.

    A tap that equals the window's maximum has its pixel number as its rank. A NaN has the rank −1 −
    number, so the last NaN comes lowest. Any other tap has the rank `none`. If `is_ranked`,
    `numbers` already holds ranks, from an earlier call.
    """

    def ranks(taps: Value, numbers: Value) -> Value:
        found = where(apply("equal", taps, along(maxima, 0, taps.ndim)), numbers, none)
        of_nan = numbers if is_ranked else subtract(-1, numbers)
        return where(apply("equal", taps, taps), found, of_nan)

    counts = maxima.shape[2:]
    taps = unfolded(x, windows, counts, 0)
    numbers = unfolded(numbers, windows, counts, none).expand(taps.shape)
    if math.prod(taps.shape[4:]) > _MAX_UNROLLED:
        return accumulate("min", ranks(taps, numbers), (4, 5))
    places = itertools.product(*map(range, taps.shape[4:]))
    each = (ranks(*(v.select(5, j).select(4, i) for v in (taps, numbers))) for i, j in places)
    return functools.reduce(functools.partial(apply, "minimum"), each)


def _to_the_winners(grad: Value, winners: Value, windows: Sequence[Window], shape: Shape) -> Value:
    """Returns, for each pixel, the sum of `grad` over the windows that it won."""
    lead, plane = shape[:2], shape[2:]
    reaches = [ceil_div(window.span, window.stride) for window in windows]
    if math.prod(reaches) > _MAX_WINDOWS_ASKED:
        places, updates = (reshape(v, (*lead, math.prod(v.shape[2:]))) for v in (winners, grad))
        zeros = full((*lead, math.prod(plane)), 0, grad.dtype)
        return reshape(scatter_along(zeros, places, 2, updates, "add"), shape)
    cells = [ceil_div(w.before + size, w.stride) for w, size in zip(windows, plane)]
    margins = {a: (reaches[a - 2] - 1, cells[a - 2] - grad.shape[a]) for a in (2, 3)}
    grad, winners = (pad(v, margins, full((), 0, v.dtype)) for v in (grad, winners))

    def at_pixels(by_window: Value, shifts: Sequence[int]) -> Value:
        for axis, (window, count, shift) in enumerate(zip(windows, cells, shifts), 2):
            by_pixel = repeat(by_window.narrow(axis, shift, count), axis, window.stride, each=True)
            by_window = by_pixel.narrow(axis, window.before, shape[axis])
        return by_window

    def share(shifts: Sequence[int]) -> Value:
        has_won = apply("equal", at_pixels(winners, shifts), _pixel_numbers(plane))
        return where(has_won, at_pixels(grad, shifts), 0)

    return functools.reduce(add, map(share, itertools.product(*map(range, reaches))))
