"""Padding against NumPy, and the layers and their gradients on cases that need no PyTorch."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga
from gpuact._graph import autodiff
from gpuact._ops import conv_gradients

RANDOM = np.random.default_rng(0)
IMAGE = np.ones((1, 2, 4, 4))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_pad_is_numpys_even_far_past_the_edges(mode):
    x, widths = np.arange(6.0).reshape(3, 1, 2)[::-1], ((7, 9), (0, 2), (0, 0))
    assert_array_equal(ga.pad(x, widths, mode).numpy(), np.pad(x, widths, mode))


@pytest.mark.parametrize(
    ("x", "widths", "values"),
    [
        (np.ones((2, 2), np.int8), 1, ((1, -128), (3.9, 127))),
        (np.ones(2, np.int64), (2, 1), 2**63 - 1),
        (np.zeros((1, 2), bool), [[1], [2]], True),
        (np.ones((0, 2), np.float16), np.array([1, 0]), np.nan),
        (np.ones((), np.float32), 3, 0),
    ],
    ids=["pairs", "int64", "bool", "empty", "0-d"],
)
def test_pad_takes_numpys_widths_and_values_in_any_dtype(x, widths, values):
    expected = np.pad(x, widths, constant_values=values)
    assert_array_equal(ga.pad(x, widths, constant_values=values).numpy(), expected, strict=True)


@pytest.mark.parametrize(
    "unchanged",
    [lambda x: ga.pad(x, 0), lambda x: ga.pad(x, {}, "wrap"), lambda x: ga.interpolate(x, 2)],
)
def test_a_result_is_a_new_tensor_even_if_nothing_changes(unchanged):
    x = ga.tensor([[[1.0, 2.0]]])
    unchanged(x)[...] = 0
    assert_array_equal(x.numpy(), [[[1, 2]]])


def test_padding_has_gradients():
    def loss(x, filler):
        return (ga.pad(ga.pad(x, {-1: (2, 0)}, "reflect"), 1, constant_values=filler) ** 2).sum()

    by_x, by_filler = ga.grad(loss, (0, 1))([1.0, 2.0, 3.0], 5.0)
    assert (by_x.numpy().tolist(), by_filler.item()) == ([2, 8, 12], 20)


def test_interpolate_keeps_integers_exact_and_saturates_bytes():
    large = np.array([[[2**62 + 1, -3, 7]]])
    assert_array_equal(ga.interpolate(large, 5).numpy(), large[..., [0, 0, 1, 1, 2]])
    edge = np.array([[[[0, 0, 255, 255]]]], np.uint8)
    found = ga.interpolate(edge, (1, 8), mode="bicubic").numpy()
    # A quarter of a pixel before the edge, Keys' cubic filter (a = -0.75) gives 58/256 of the step.
    # Further out it overshoots, so those values must saturate.
    assert_array_equal(found, np.uint8([[[[0, 0, 0, 58, 197, 255, 255, 255]]]]), strict=True)


@pytest.mark.parametrize("most_sums", [2**24, 80], ids=["whole", "in parts"])
def test_a_convolutions_gradients_are_sums_over_its_windows(fresh_device, monkeypatch, most_sums):
    monkeypatch.setattr(conv_gradients, "_MAX_PARTIAL_SUMS", most_sums)
    x, weight, seed = (
        RANDOM.integers(-4, 5, shape).astype(float)
        for shape in ((2, 2, 5, 6), (3, 2, 3, 2), (2, 3, 3, 5))
    )
    by_x, by_weight = ga.grad(
        lambda x, w: (ga.conv2d(x, w, stride=(2, 1), padding=(1, 0)) * seed).sum(), (0, 1)
    )(x, weight)
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (0, 0)))
    windows = sliding_window_view(padded, (3, 2), (2, 3))[:, :, ::2]
    assert_array_equal(by_weight.numpy(), np.einsum("ncyxij,nmyx->mcij", windows, seed))
    expected = np.zeros_like(padded)
    for i, j in np.ndindex(3, 2):
        expected[:, :, i : i + 5 : 2, j : j + 5] += np.einsum(
            "nmyx,mc->ncyx", seed, weight[..., i, j]
        )
    assert_array_equal(by_x.numpy(), expected[:, :, 1:-1])


@pytest.mark.parametrize(
    ("row", "options", "expected"),
    [
        ([1, 1, 0, 2, 2], {"kernel_size": (1, 2), "ceil_mode": True}, [1, 0, 0, 1, 1]),
        ([np.nan, 5, np.nan, 0], {"kernel_size": (1, 3), "stride": 1}, [0, 0, 2, 0]),
        ([-np.inf, -np.inf], {"kernel_size": (1, 2), "padding": (0, 1)}, [1, 1]),
        ([3, 0, 3], {"kernel_size": (1, 3)}, [1, 0, 0]),
        ([0] * 9 + [1, 1, 0], {"kernel_size": (1, 10), "stride": 1}, [0] * 9 + [3, 0, 0]),
    ],
    ids=["first of ties", "last NaN", "never the padding", "whole image", "many windows"],
)
def test_one_element_of_each_window_gets_the_gradient_of_its_maximum(row, options, expected):
    found = ga.grad(lambda x: ga.max_pool2d(x, **options).sum())(np.array([[row]], np.float32))
    assert_array_equal(found.numpy(), [[expected]])


def test_an_average_shares_its_gradient_among_the_taps_that_count():
    def loss(x):
        return ga.avg_pool2d(x, (1, 3), 2, (0, 1), count_include_pad=False).sum()

    assert_allclose(
        ga.grad(loss)(np.ones((1, 1, 4))).numpy(), [[[1 / 2, 5 / 6, 1 / 3, 1 / 3]]], 1e-6
    )


def test_the_gradient_of_attention_never_holds_all_the_scores(fresh_device, monkeypatch):
    monkeypatch.setattr(autodiff, "_MAX_SCORES", 1)
    query, key, value, seed = RANDOM.normal(size=(4, 512, 4))

    def loss(operands):
        return (ga.scaled_dot_product_attention(*operands, is_causal=True, scale=1) * seed).sum()

    slopes = ga.compile(ga.grad(loss))
    weights = np.tril(np.exp(query @ key.T))
    weights /= weights.sum(axis=1, keepdims=True)
    by_weights = seed @ value.T
    by_scores = weights * (by_weights - (weights * by_weights).sum(axis=1, keepdims=True))
    expected = by_scores @ key, by_scores.T @ query, weights.T @ seed
    assert_allclose([x.numpy() for x in slopes([query, key, value])], expected, atol=1e-4)
    assert slopes.explain([query, key, value]).peak_bytes < 512 * 512 * 4


def test_the_input_of_a_quantised_layer_has_a_gradient():
    weight, seed = ga.quantize(RANDOM.normal(size=(5, 40))), RANDOM.normal(size=(2, 5))
    found = ga.grad(lambda x: (ga.linear(x, weight) * seed).sum())(np.ones((2, 40)))
    assert_allclose(found.numpy(), seed @ weight.dequantize().numpy(), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("pad", (IMAGE, (1, 2, 3, 4)), r"flat form.*\(\(0, 0\), \(0, 0\), \(3, 4\), \(1, 2\)\)"),
        ("pad", (IMAGE, ((1, 2), (3,))), "must be an integer"),
        ("pad", (IMAGE, 1, "replicate"), "NumPy calls that 'edge'"),
        ("pad", (IMAGE, 1, "mean"), "Use one of constant"),
        ("pad", (IMAGE, -1), "take a slice"),
        ("pad", (IMAGE, 1.5), "must be an integer"),
        ("pad", (IMAGE, 2**20), "32-bit indexing"),
        ("pad", (IMAGE, 1, "edge", 2), "is for the mode 'constant'"),
        ("pad", (IMAGE, 1, "constant", "x"), "real numbers"),
        ("pad", (np.ones(2, np.uint8), 1, "constant", 256), "does not fit uint8"),
        ("pad", (np.ones(0), 1, "wrap"), "axis 0 is empty"),
        ("conv1d", (IMAGE, np.ones((1, 2, 3))), r"conv1d.*\(N, C, L\)"),
        ("conv1d", (IMAGE[0], np.ones((1, 3, 3))), "conv1d.*has 4 channels"),
        ("conv1d", (IMAGE[0], np.ones((1, 4, 5))), "conv1d: a window that spans 5"),
        ("conv1d", (IMAGE[0], np.ones((1, 4, 3)), None, (1, 1)), "stride must be one integer"),
        ("conv_transpose2d", (IMAGE, np.ones((3, 2, 1, 1))), "2 input channels"),
        ("conv_transpose2d", (IMAGE, np.ones((2, 3, 1, 1)), np.ones(2)), r"must be \(3,\)"),
        ("conv_transpose2d", (IMAGE, np.ones((2, 3, 1, 1)), None, 1, 2), "less padding"),
        ("conv_transpose2d", (IMAGE, np.ones((2, 3, 1, 1)), None, 2, 0, 2), "output_padding"),
        ("group_norm", (IMAGE, 3), "3 groups do not divide"),
        ("group_norm", (IMAGE, 2, np.ones(4)), r"weight has shape \(4,\)"),
        ("interpolate", (IMAGE,), "either size or scale_factor"),
        ("interpolate", (IMAGE, (1, 2, 3)), "has 2 axes after"),
        ("interpolate", (IMAGE, None, 0.1), "Each must be 1 or more"),
        ("interpolate", (IMAGE, None, np.nan), "finite and above 0"),
        ("interpolate", (IMAGE, 2, None, "linear"), r"'linear' takes \(N, C, L\)"),
        ("interpolate", (IMAGE, 2, None, "nearest", True), "align_corners does not apply"),
        ("interpolate", (IMAGE, 2, None, "lanczos"), "needs antialias=True"),
        ("interpolate", (IMAGE.astype(int), 2, None, "area"), "floats or uint8"),
    ],
)
def test_bad_input_is_refused_with_its_cause(name, arguments, message):
    with pytest.raises(ga.GpuactError, match=message) as refusal:
        getattr(ga, name)(*arguments)
    assert isinstance(refusal.value, ValueError)
