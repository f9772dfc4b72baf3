"""Each size of workgroup tile, on small inputs: a GPU gets them, whatever adapter tests run on."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import gpuact as ga
from gpuact._kernels import contraction


@pytest.fixture(params=sorted(contraction._TILES))
def tile(request, monkeypatch, fresh_device):
    stream = fresh_device._stream
    stream.capabilities = stream.capabilities._replace(cooperative=True)
    monkeypatch.setattr(contraction, "_tile_size", lambda *_: request.param)
    return request.param


def whole_numbers(*shape):
    """Small enough that every sum is exact."""
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(np.float32)


def test_a_product_that_ends_inside_a_tile(tile):
    a, b = whole_numbers(2, tile + 3, 20), whole_numbers(2, 20, 2 * tile - 4)
    np.testing.assert_array_equal(ga.matmul(a, b), a.astype(np.float64) @ b)


def test_a_convolution_that_ends_inside_a_tile(tile):
    x, weight = whole_numbers(1, 3, 14, 15), whole_numbers(tile + 1, 3, 3, 2)
    windows = sliding_window_view(x.astype(np.float64), (3, 2), axis=(2, 3))
    np.testing.assert_array_equal(
        ga.conv2d(x, weight), np.einsum("ncyxij,mcij->nmyx", windows, weight)
    )


@pytest.mark.parametrize(
    ("count", "rows", "columns", "size"),
    [(1, 512, 49, 32), (1, 1024, 1024, 64), (1, 2048, 2048, 128), (4096, 32, 4096, 32)],
)
def test_tiles_grow_only_while_there_are_many(count, rows, columns, size):
    assert contraction._tile_size(count, rows, columns) == size
