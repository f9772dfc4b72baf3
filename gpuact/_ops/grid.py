"""The coordinates at which a spatial transformer samples its image."""

from gpuact._core.dtypes import FLOAT32
from gpuact._core.errors import ShapeError
from gpuact._core.view import Shape
from gpuact._ops.node import Value, along, arange, reshape
from gpuact._ops.pointwise import add, cast, divide, multiply, subtract


def affine_grid(theta: Value, size: Shape, align_corners: bool) -> Value:
    """Applies the affine transforms `theta` to the coordinates of every pixel, as in PyTorch.

    `size` is (N, C, H, W) or (N, C, D, H, W). The result is (N, H, W, 2) or (N, D, H, W, 3), with
    x, y and, in three dimensions, z on the last axis.
    """
    extents, rank = size[2:], len(size) - 2
    if rank not in (2, 3) or theta.shape != (size[0], rank, rank + 1):
        raise ShapeError(
            f"affine_grid: theta has shape {theta.shape} and the size is {size}. They must be "
            "(N, 2, 3) and (N, C, H, W), or (N, 3, 4) and (N, C, D, H, W)."
        )
    matrices = reshape(cast(theta, FLOAT32), (size[0], *[1] * rank, rank, rank + 1))
    grid = matrices.select(rank + 2, rank)
    for column, extent in enumerate(reversed(extents)):
        # −1 and 1 are the centres of the outer pixels with `align_corners`, or else their edges.
        doubled = subtract(multiply(arange(extent), 2), extent - 1)
        coordinates = divide(doubled, max(extent - align_corners, 1))
        term = multiply(
            matrices.select(rank + 2, column), along(coordinates, rank - column, rank + 2)
        )
        grid = add(grid, term)
    return cast(grid, theta.dtype)
