"""The algebra of views, against NumPy's. No adapter is used."""

import random

import numpy as np
import pytest

from gpuact._core.view import View
from gpuact._ops.indexing import apply_basic_indices
from tests.core.random_views import places, random_key, random_shape

pytestmark = pytest.mark.no_adapter


def random_pair(pick, size):
    """A view of `size` stored elements, and the same view of NumPy's `arange`."""
    shape = random_shape(pick, size)
    view, array = View.row_major(shape), np.arange(size).reshape(shape)
    if pick.random() < 0.6:
        key = random_key(pick, shape)
        view, array = apply_basic_indices(view, key)[0], array[key]
    if pick.random() < 0.2:
        shape = tuple(pick.randint(1, 3) if n == 1 else n for n in (1, *view.shape))
        view, array = view.expand(shape), np.broadcast_to(array, shape)
    order = pick.sample(range(array.ndim), array.ndim)
    return view.permute(order), array.transpose(order)


@pytest.fixture(params=range(4))
def samples(request):
    pick = random.Random(request.param)
    sizes = pick.choices([1, 7, 12, 24, 64, 120, 360], k=1000)
    return [(pick, size, *random_pair(pick, size)) for size in sizes]


def test_a_view_picks_the_elements_that_numpy_picks(samples):
    for _, _, view, array in samples:
        assert view.shape == array.shape
        assert np.array_equal(places(view), array)
        assert np.array_equal(places(view.coalesced()).ravel(), array.ravel())


def test_a_view_knows_its_own_kind(samples):
    for _, size, view, array in samples:
        assert view.is_contiguous == array.flags.c_contiguous
        assert view.is_broadcast == (np.unique(array).size < array.size)
        if view.covers(size):
            assert np.array_equal(array.ravel()[places(view.inverse()).ravel()], np.arange(size))


def test_reshape_copies_only_where_numpy_must(samples):
    for pick, _, view, array in samples:
        shape = random_shape(pick, array.size)
        reshaped, expected = view.reshape(shape), array.reshape(shape)
        assert (reshaped is not None) == (array.size == 0 or np.shares_memory(expected, array))
        assert reshaped is None or np.array_equal(places(reshaped), expected)


def test_two_views_compose_into_one_or_say_that_they_cannot(samples):
    composed = 0
    for pick, _, inner, array in (sample for sample in samples if sample[3].size):
        outer, indices = random_pair(pick, array.size)
        if indices.size and (both := outer.through(inner)):
            assert np.array_equal(places(both).ravel(), array.ravel()[indices.ravel()])
            composed += 1
    assert composed > 300


def test_reach_bounds_every_place_in_a_range(samples):
    for pick, _, view, array in (sample for sample in samples if sample[3].size):
        first, last = sorted(pick.choices(range(array.size), k=2))
        low, high = view.reach(first, last)
        reached = array.ravel()[first : last + 1]
        assert low <= reached.min() <= reached.max() <= high
        assert view.reach() == (array.min(), array.max())
