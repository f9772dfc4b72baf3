"""Strided views, which map a tensor's indices to offsets in flat storage.

An *offset* is an element's position in the storage. A *flat index* is its position when the view's
own shape is traversed in row-major order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpuact._core.dtypes import Array

Shape: TypeAlias = tuple[int, ...]

# How many candidate solutions `may_overlap` tries before it assumes that two views overlap.
_OVERLAP_WORK = 1000


def row_major_strides(shape: Sequence[int]) -> Shape:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * max(shape[axis], 1)
    return tuple(strides)


def inverse_order(order: Sequence[int]) -> Shape:
    """Returns the permutation that undoes `order`."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


class View(NamedTuple):
    """A shape, strides and an offset. The strides and the offset count elements, not bytes.

    The methods do not validate their arguments. The callers in `_ops` do.
    """

    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def row_major(shape: Sequence[int], offset: int = 0) -> View:
        return View(tuple(shape), row_major_strides(shape), offset)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        return self.coalesced().strides in ((), (1,)) or self.size == 0

    @property
    def is_broadcast(self) -> bool:
        """Whether an axis has a stride of 0, so that several indices share one element."""
        return self.size > 0 and 0 in self.coalesced().strides

    def covers(self, size: int) -> bool:
        """Whether the view visits each of `size` stored elements exactly once."""
        in_order = self.permute(self.memory_order())
        return self.size == size and self.offset == 0 and in_order.is_contiguous

    def memory_order(self) -> Shape:
        """Returns the axes sorted from the largest stride to the smallest, ignoring signs.

        Axes of size 1 and broadcast axes stay where they are.
        """
        moving = [axis for axis, size in enumerate(self.shape) if size > 1 and self.strides[axis]]
        order = list(range(len(self.shape)))
        for place, axis in zip(moving, sorted(moving, key=lambda a: -abs(self.strides[a]))):
            order[place] = axis
        return tuple(order)

    def coalesced(self) -> View:
        """Returns a view of the same elements in the same order, with as few axes as possible."""
        shape: list[int] = []
        strides: list[int] = []
        for size, stride in zip(self.shape, self.strides):
            if size == 1:
                continue
            if shape and strides[-1] == size * stride:
                shape[-1] *= size
                strides[-1] = stride
            else:
                shape.append(size)
                strides.append(stride)
        return View(tuple(shape), tuple(strides), self.offset)

    def permute(self, order: Sequence[int]) -> View:
        shape = tuple(self.shape[axis] for axis in order)
        return View(shape, tuple(self.strides[axis] for axis in order), self.offset)

    def axes(self, first: int, end: int | None, offset: int = 0) -> View:
        """Returns a view of only the axes `first:end`, starting at `offset`."""
        return View(self.shape[first:end], self.strides[first:end], offset)

    def shifted(self, elements: int) -> View:
        return View(self.shape, self.strides, self.offset + elements)

    def with_last_axis(self, size: int, stride: int) -> View:
        return View((*self.shape, size), (*self.strides, stride), self.offset)

    def without_repeats(self) -> View:
        """Returns the view with each broadcast axis shrunk to size 1."""
        shape = tuple(
            size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides)
        )
        return self._replace(shape=shape)

    def expand(self, shape: Shape) -> View:
        new = len(shape) - len(self.shape)
        kept = zip(self.shape, self.strides, shape[new:])
        strides = tuple(stride if size == wanted else 0 for size, stride, wanted in kept)
        return View(shape, (0,) * new + strides, self.offset)

    def narrow(self, axis: int, start: int, count: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        skipped = start * self.strides[axis] if count else 0
        return View(tuple(shape), tuple(strides), self.offset + skipped)

    def select(self, axis: int, index: int) -> View:
        others = self.permute([other for other in range(len(self.shape)) if other != axis])
        return others._replace(offset=self.offset + index * self.strides[axis])

    def reshape(self, shape: Shape) -> View | None:
        """Returns a view of the same elements with a new shape, or None if that needs a copy."""
        if self.is_contiguous:
            return View.row_major(shape, self.offset)
        composed = View.row_major(shape).through(self)
        return composed if composed and composed.shape == shape else None

    def inverse(self) -> View:
        """Returns the view that maps each offset back to its flat index in this view.

        This view must visit every stored element exactly once (see `covers`).
        """
        return View.row_major(self.shape).permute(self.memory_order())

    def through(self, inner: View) -> View | None:
        """Composes two views: the offsets of `self` are used as flat indices into `inner`.

        An axis of `self` that spans several axes of `inner` is split, so the result may have more
        axes than `self`. Returns None if strides cannot express the composition.
        """
        sizes, inner_strides, offset = inner.coalesced()
        steps = row_major_strides(sizes)
        # For each axis of `inner`, the lowest and the highest index that `self` reaches.
        low = [self.offset // step % size for size, step in zip(sizes, steps)]
        high = low.copy()
        offset += sum(index * stride for index, stride in zip(low, inner_strides))
        axes: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides):
            pieces = []
            while size > 1 and stride:
                axis = next(axis for axis, step in enumerate(steps) if step <= abs(stride))
                jump, uneven = divmod(stride, steps[axis])
                fits = (size - 1) * abs(jump) < sizes[axis]
                count = size if fits else sizes[axis] // abs(jump)
                if uneven or size % count or not (fits or sizes[axis] % jump == 0):
                    return None
                (high if jump > 0 else low)[axis] += (count - 1) * jump
                pieces.append((count, jump * inner_strides[axis]))
                size, stride = size // count, stride * count
            if size > 1 or not pieces:
                pieces.append((size, 0))
            axes.extend(reversed(pieces))
        if any(first < 0 or last >= size for first, last, size in zip(low, high, sizes)):
            return None
        return View(tuple(size for size, _ in axes), tuple(step for _, step in axes), offset)

    def of(self, stored: Array) -> Array:
        """Applies this view to a row-major NumPy array, without copying it."""
        if self.size == 0:
            return np.empty(self.shape, stored.dtype)
        width = stored.itemsize
        strides = [step * width if size > 1 else 0 for size, step in zip(self.shape, self.strides)]
        return np.ndarray(self.shape, stored.dtype, stored, self.offset * width, strides)

    def may_overlap(self, other: View) -> bool:
        """Whether the two views might share an element. False is certain, and True may not be.

        Views that interleave without touching, such as two columns of a matrix, give False.
        """
        if self.size == 0 or other.size == 0:
            return False
        (low, high), (other_low, other_high) = self.reach(), other.reach()
        if high < other_low or other_high < low:
            return False
        # Let NumPy decide, on arrays with the same strides. It reads no elements, so one byte of
        # real memory is enough.
        memory = as_strided(np.zeros(1, np.uint8), (max(high, other_high) + 1,), (1,))
        views = (self.coalesced(), other.coalesced())
        a, b = (as_strided(memory[view.offset :], view.shape, view.strides) for view in views)
        return np.may_share_memory(a, b, max_work=_OVERLAP_WORK)  # type: ignore[arg-type]

    def reach(self, first: int = 0, last: int | None = None) -> tuple[int, int]:
        """Returns a lower and an upper bound on the view's offsets, both inclusive.

        If `last` is given, the bounds need only cover the flat indices from `first` to `last`.
        """
        view = self.coalesced()
        if last is not None and view.shape:
            inner = view.size // view.shape[0]
            rows = min(last // inner + 1, view.shape[0]) - first // inner
            view = view.narrow(0, first // inner, max(rows, 1))
        spans = [(size - 1) * stride for size, stride in zip(view.shape, view.strides)]
        return (
            view.offset + sum(span for span in spans if span < 0),
            view.offset + sum(span for span in spans if span > 0),
        )
