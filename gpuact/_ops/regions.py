"""Pooling over regions of interest, as the second stage of a detector does it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gpuact._core.dtypes import FLOAT32, INT64
from gpuact._core.launch import ceil_div
from gpuact._core.limits import MAX_DEPTH
from gpuact._ops.constant import constant
from gpuact._ops.node import Kind, Op, Value, full, make
from gpuact._ops.pointwise import add, apply, cast, divide, multiply, subtract, where
from gpuact._ops.reduce import accumulate


@dataclass(frozen=True)
class PoolRegions(Op):
    """Cuts each region into bins, and pools each bin. The node is (parts, R, C, rows, columns).

    The inputs are the images, (N, C, H, W); each region's first pixel and its size, (R, 2), as x
    and y; and which image it is in, (R,). Each part takes its share of a bin's samples.
    """

    kind = Kind.CONTRACTION
    name: Literal["mean", "max"]
    bins: tuple[int, int]
    # RoiAlign interpolates this many samples along each axis of a bin, or with 0 about one for
    # each pixel. None is RoIPool, which takes whole pixels.
    samples: int | None

    @property
    def label(self) -> str:
        return "roi_pool" if self.samples is None else "roi_align"

    def most_samples(self, x: Value) -> tuple[int, int]:
        """Down and across one bin, whatever the region. Those far outside the image are skipped."""
        if self.samples:
            return self.samples, self.samples
        rows, columns = (n if self.samples is None else 2 * n + 8 for n in x.shape[2:])
        return rows, columns


def aligned_regions(corners: Value, scale: float, half_pixel: bool) -> tuple[Value, Value]:
    """RoiAlign's starts and sizes, from (R, 4) corners."""
    pixels = subtract(multiply(cast(corners, FLOAT32), scale), 0.5 * half_pixel)
    starts = pixels.narrow(1, 0, 2)
    sizes = subtract(pixels.narrow(1, 2, 2), starts)
    return starts, sizes if half_pixel else apply("maximum", sizes, 1.0)


def whole_regions(corners: Value, scale: float) -> tuple[Value, Value]:
    """RoIPool's starts and sizes. Corners round away from zero, and both are inside."""
    exact = multiply(cast(corners, FLOAT32), scale)
    distance = apply("abs", exact)
    below = apply("floor", distance)
    rounded = where(apply("less", subtract(distance, below), 0.5), below, add(below, 1.0))
    pixels = multiply(apply("sign", exact), rounded)
    starts = pixels.narrow(1, 0, 2)
    return starts, apply("maximum", add(subtract(pixels.narrow(1, 2, 2), starts), 1.0), 1.0)


def parts_for_any_region(op: PoolRegions, x: Value) -> int:
    """Enough that no invocation loops for too long."""
    rows, columns = op.most_samples(x)
    return ceil_div(rows * columns, MAX_DEPTH)


def parts_for(op: PoolRegions, x: Value, sizes: Value) -> Value:
    """The same for just these regions, which nearly always need only one."""
    bins, most = (constant(np.array(n[::-1], FLOAT32)) for n in (op.bins, op.most_samples(x)))
    # A bin may reach into one more pixel at each end. A NaN size counts as the largest.
    reach = add(divide(sizes, bins), 2.0)
    samples = apply("maximum", where(apply("less", reach, most), reach, most), 1.0)
    largest = accumulate("max", multiply(samples.select(1, 0), samples.select(1, 1)), (0,))
    return cast(apply("ceil", divide(largest, MAX_DEPTH)), INT64)


def pool_regions(
    op: PoolRegions, parts: int, x: Value, starts: Value, sizes: Value, images: Value
) -> Value:
    shape = (images.size, x.shape[1], *op.bins)
    if x.size == 0:
        return full(shape, 0, x.dtype)
    partial = make(op, (x, starts, sizes, images), (parts, *shape), FLOAT32)
    if parts == 1:
        return cast(partial.select(0, 0), x.dtype)
    return cast(accumulate("sum" if op.name == "mean" else "max", partial, (0,)), x.dtype)
