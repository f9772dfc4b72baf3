"""RoIAlign and RoIPool: pooling over regions of interest, for two-stage object detectors."""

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
    """Divides each of R regions into a grid of bins, and pools each bin.

    There are four inputs: the images (N, C, H, W), each region's start (R, 2), its size (R, 2), and
    the index of its image (R,). Starts and sizes are (x, y) pairs, in pixels.

    The node's shape is (parts, R, C, rows, columns). A bin's samples are divided among the parts,
    so that no invocation loops for too long.
    """

    kind = Kind.CONTRACTION
    name: Literal["mean", "max"]
    bins: tuple[int, int]
    # For RoIAlign, the number of samples along each axis of a bin, or 0 for about one per pixel.
    # None selects RoIPool, which reads whole pixels.
    samples: int | None

    @property
    def label(self) -> str:
        return "roi_pool" if self.samples is None else "roi_align"

    def most_samples(self, x: Value) -> tuple[int, int]:
        """Returns upper bounds on the samples down and across one bin, for any region.

        Even a huge region has a bound, because the kernel skips samples far outside the image.
        """
        if self.samples:
            return self.samples, self.samples
        rows, columns = (n if self.samples is None else 2 * n + 8 for n in x.shape[2:])
        return rows, columns


def aligned_regions(corners: Value, scale: float, half_pixel: bool) -> tuple[Value, Value]:
    """Converts (R, 4) corners to the starts and sizes that RoIAlign uses."""
    pixels = subtract(multiply(cast(corners, FLOAT32), scale), 0.5 * half_pixel)
    starts = pixels.narrow(1, 0, 2)
    sizes = subtract(pixels.narrow(1, 2, 2), starts)
    return starts, sizes if half_pixel else apply("maximum", sizes, 1.0)


def whole_regions(corners: Value, scale: float) -> tuple[Value, Value]:
    """Converts (R, 4) corners to the starts and sizes that RoIPool uses.

    Corners are rounded to whole pixels, with ties away from zero. The region includes both corners.
    """
    exact = multiply(cast(corners, FLOAT32), scale)
    distance = apply("abs", exact)
    below = apply("floor", distance)
    rounded = where(apply("less", subtract(distance, below), 0.5), below, add(below, 1.0))
    pixels = multiply(apply("sign", exact), rounded)
    starts = pixels.narrow(1, 0, 2)
    return starts, apply("maximum", add(subtract(pixels.narrow(1, 2, 2), starts), 1.0), 1.0)


def parts_for_any_region(op: PoolRegions, x: Value) -> int:
    """Returns a number of parts that keeps each part within MAX_DEPTH samples, for any region."""
    rows, columns = op.most_samples(x)
    return ceil_div(rows * columns, MAX_DEPTH)


def parts_for(op: PoolRegions, x: Value, sizes: Value) -> Value:
    """Returns how many parts the regions of the given `sizes` need, which is nearly always 1."""
    bins, most = (constant(np.array(n[::-1], FLOAT32)) for n in (op.bins, op.most_samples(x)))
    # A bin may overlap one more pixel at each end. A NaN size is treated as the largest possible.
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
