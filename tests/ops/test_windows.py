"""Convolution and pooling, against float64 and PyTorch."""

import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga
from tests.ops.operands import in_any_layout, small_integers

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def windows(x, taps, stride=1, padding=0, dilation=1, fill=0):
    """Returns the sliding windows of `x` in float64, with shape (N, C, H', W', taps, taps)."""
    taps, stride, padding, dilation = (np.resize(n, 2) for n in (taps, stride, padding, dilation))
    margins = [(0, 0), (0, 0), *zip(padding, padding)]
    padded = np.pad(x.astype(np.float64), margins, constant_values=fill)
    every = sliding_window_view(padded, tuple((taps - 1) * dilation + 1), (2, 3))
    return every[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def conv2d(x, weight, groups=1, **geometry):
    patches = np.split(windows(x, weight.shape[2:], **geometry), groups, 1)
    pairs = zip(patches, np.split(weight.astype(np.float64), groups))
    return np.concatenate([np.einsum("nchwij,mcij->nmhw", *pair) for pair in pairs], 1)


def random_geometry(pick):
    taps = pick.choice([(1, 1), (3, 3), (3, 3), pick.choices([1, 2, 3, 5, 8], k=2)])
    stride, dilation = (pick.choices([1, 1, 1, 2, 3], k=2) for _ in range(2))
    padding = [pick.randint(0, size // 2) for size in taps]
    spans = [(size - 1) * step + 1 for size, step in zip(taps, dilation)]
    plane = [max(s - 2 * pad, 1) + pick.choice([0, 1, 4, 7, 14]) for s, pad in zip(spans, padding)]
    return taps, plane, {"stride": stride, "padding": padding, "dilation": dilation}


def check_random_convolutions(seed, count):
    pick = random.Random(seed)
    for _ in range(count):
        taps, plane, geometry = random_geometry(pick)
        geometry["padding"][0] += pick.choice([0, 0, 3])
        groups, dtype = pick.choice([1, 1, 2, 5]), pick.choice(["float32", "float32", "float16"])
        channels, filters = pick.choices([1, 1, 2, 3, 4, 8, 9, 16, 17, 65], k=2)
        x = small_integers(pick, (pick.randint(1, 2), groups * channels, *plane), dtype)
        weight = small_integers(pick, (groups * filters, channels, *taps), dtype)
        bias = small_integers(pick, groups * filters, dtype)
        operands = (in_any_layout(pick, array) for array in (x, weight, bias))
        found = ga.conv2d(*operands, groups=groups, **geometry)
        expected = conv2d(x, weight, groups, **geometry) + bias[:, None, None]
        assert_array_equal(found.numpy(), expected.astype(dtype), repr(geometry), strict=True)


def check_random_pools(seed, count):
    pick = random.Random(seed)
    for _ in range(count):
        taps, plane, geometry = random_geometry(pick)
        x = small_integers(pick, (2, 3, *plane)) - 5
        x[0, 0, -1, -1], x[1, 2, 0, 0] = np.nan, np.inf
        t = in_any_layout(pick, x)
        largest = windows(x, taps, **geometry, fill=-np.inf).max((4, 5))
        assert_array_equal(ga.max_pool2d(t, taps, **geometry).numpy(), largest)
        del geometry["dilation"]
        mean = windows(x, taps, **geometry).mean((4, 5))
        assert_allclose(ga.avg_pool2d(t, taps, **geometry).numpy(), mean, 5e-7)


def check_pools_against_torch(seed, count):
    import torch

    pick = random.Random(seed)
    for _ in range(count):
        taps, plane, geometry = random_geometry(pick)
        x, name = small_integers(pick, (2, *plane)), pick.choice(["max_pool2d", "avg_pool2d"])
        geometry["ceil_mode"] = pick.random() < 0.8
        if name == "avg_pool2d":
            del geometry["dilation"]
            geometry["count_include_pad"] = pick.random() < 0.5
            geometry["divisor_override"] = pick.choice([None, None, 3])
        expected = getattr(torch.nn.functional, name)(torch.tensor(x), taps, **geometry).numpy()
        found = getattr(ga, name)(x, taps, **geometry).numpy()
        assert found.shape == expected.shape
        assert_allclose(found, expected, 5e-7)


def test_random_convolutions(both_kernel_families):
    check_random_convolutions(0, 8)


def test_random_pools(both_kernel_families):
    check_random_pools(0, 6)


@pytest.mark.torch
def test_pools_treat_the_edges_as_pytorch_does():
    check_pools_against_torch(0, 40)


@pytest.mark.parametrize(
    ("image", "kernel", "options"),
    [
        pytest.param((1, 129, 1, 4), (5, 129, 1, 3), {}, id="one channel past a tile"),
        pytest.param((1, 2000, 4, 4), (9, 2000, 3, 3), {}, id="deeper than one kernel sums"),
        pytest.param((1, 1, 128, 129), (2, 1, 128, 128), {}, id="the most taps of one kernel"),
        pytest.param((1, 1, 130, 131), (2, 1, 129, 129), {"padding": 1}, id="more taps than that"),
        pytest.param((1, 2, 125, 133), (130, 2, 3, 3), {"padding": 1}, id="the largest tiles"),
        pytest.param((2, 6, 9, 14), (6, 1, 3, 3), {"groups": 6, "padding": 1}, id="depthwise"),
        pytest.param((0, 2, 4, 4), (3, 2, 3, 3), {}, id="no images"),
    ],
)
def test_edge_sizes(both_kernel_families, image, kernel, options):
    x, weight = (small_integers(random.Random(0), shape) for shape in (image, kernel))
    assert_array_equal(ga.conv2d(x, weight, **options).numpy(), conv2d(x, weight, **options))


def test_layers_past_the_binding_limit(small_bindings):
    x, weight = (small_integers(random.Random(0), s) for s in ((2, 4, 55, 57), (5, 4, 3, 3)))
    assert_array_equal(ga.conv2d(x, weight, padding=1).numpy(), conv2d(x, weight, padding=1))
    assert_array_equal(ga.max_pool2d(x, 2, 1).numpy(), windows(x, 2).max((4, 5)))


@pytest.mark.parametrize("groups", [1, 10])
def test_nan_and_infinity_reach_only_their_own_windows(both_kernel_families, groups):
    x, weight = np.ones((1, 10, 9, 9), np.float32), np.ones((10, 10 // groups, 3, 3), np.float32)
    x[0, 0, 0, 0], x[0, 9, 8, 8], x[0, 4, 4, 8] = np.nan, np.inf, -np.inf
    found = ga.conv2d(x, weight, padding=1, groups=groups)
    assert_array_equal(found.numpy(), conv2d(x, weight, groups, padding=1))


def test_same_padding_puts_the_odd_pixel_last_and_takes_a_lone_image():
    x, weight = (small_integers(random.Random(0), s) for s in ((1, 2, 5, 6), (3, 2, 2, 4)))
    expected = conv2d(np.pad(x, [(0, 0), (0, 0), (0, 1), (1, 2)]), weight)
    assert_array_equal(ga.conv2d(x[0], weight, padding="same").numpy(), expected[0])


def test_one_shape_with_two_activations_gives_each_its_own_result(counted):
    x, weight = (small_integers(random.Random(0), s) / 4 for s in ((1, 2, 5, 5), (5, 2, 3, 3)))
    with counted() as used:
        found = [ga.conv2d(x, weight, activation=name) for name in ("relu", "sigmoid")]
    exact = conv2d(x, weight)
    assert used.dispatches == 2
    assert_allclose([y.numpy() for y in found], [exact.clip(0), 1 / (1 + np.exp(-exact))], 1e-6)


@pytest.mark.parametrize("size", [(300, 301), (299, 300)], ids=["whole image", "nearly"])
def test_pools_with_huge_windows(size):
    x = small_integers(random.Random(0), (1, 2, 300, 301)) + 5
    assert_allclose(ga.avg_pool2d(x, size, 1).numpy(), windows(x, size).mean((4, 5)), 2e-6)
    y = ga.max_pool2d(-x, size, 1, activation="abs")
    assert_array_equal(y.numpy(), windows(x, size).min((4, 5)))


def test_a_dilated_window_with_as_many_taps_as_pixels_is_no_global_pool():
    # Only its first tap is inside the image, and PyTorch gives that pixel.
    assert ga.max_pool2d([[[1.0, 2.0], [3.0, 4.0]]], 2, 2, dilation=2, ceil_mode=True).item() == 1
