"""The coordinates at which a spatial transformer samples its image."""

from gpuact._core.dtypes import FLOAT32
from gpuact._core.errors import ShapeError
from gpuact._core.view import Shape
from gpuact._ops.node import Value, along, arange, reshape
from gpuact._ops.pointwise import add, cast, divide, multiply, subtract


def affine_grid(theta: Value, size: Shape, align_corners: bool) -> Value:
    """For an image of `size`, (N, C, …), gives (N, …, 2 or 3): each pixel's x, y and perhaps z."""
    extents, rank = size[2:], len(size) - 2
    if rank not in (2, 3) or theta.shape != (size[0], rank, rank + 1):
        raise ShapeError(
            f"affine_grid: theta has shape {theta.shape} and the size is {size}. They must be "
            "(N, 2, 3) and (N, C, H, W), or (N, 3, 4) and (N, C, D, H, W)."
        )
    matrices = reshape(cast(theta, FLOAT32), (size[0], *[1] * rank, rank, rank + 1))
    grid = matrices.select(rank + 2, rank)
    for column, extent in enumerate(reversed(extents)):
        # From −1 to 1: the centres of the outer pixels if corners align, or else their edges.
        doubled = subtract(multiply(arange(extent), 2), extent - 1)
        coordinates = divide(doubled, max(extent - align_corners, 1))
        term = multiply(
            matrices.select(rank + 2, column), along(coordinates, rank - column, rank + 2)
        )
        grid = add(grid, term)
    return cast(grid, theta.dtype)
