"""The gradients of the elementwise functions, against PyTorch's in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuact as ga
from gpuact._check.functions import FUNCTION_CASES

pytestmark = pytest.mark.torch

DOMAINS = {
    **dict.fromkeys(["asin", "acos", "atanh"], (-0.99, 0.99)),
    **dict.fromkeys(["log1p", "log2", "log10", "pow"], (0.01, 4)),
    "acosh": (1.01, 9),
}


def assert_gradients_agree(ours, theirs, *operands, rtol=1e-5):
    import torch

    leaves = [torch.tensor(x.astype(np.float64), requires_grad=True) for x in operands]
    result = theirs(*leaves)
    seed = np.random.default_rng(1).normal(size=result.shape).astype(operands[0].dtype)
    expected = torch.autograd.grad(result, leaves, torch.tensor(seed.astype(np.float64)))
    _, pullback = ga.vjp(ours, *operands)
    for x, found, wanted in zip(operands, pullback(seed), expected, strict=True):
        assert found.dtype == x.dtype
        assert_allclose(found.numpy(), wanted.numpy(), rtol, rtol)


def torch_function(name):
    import torch

    # PyTorch's floor_divide has no gradient, but the same division under another name does.
    if name == "floor_divide":
        return lambda a, b: torch.div(a, b, rounding_mode="floor")
    return getattr(torch, name)


@pytest.mark.parametrize("name", [*FUNCTION_CASES, "positive", "real", "conj"])
def test_random_operands_that_broadcast(name):
    arity = FUNCTION_CASES[name].arity if name in FUNCTION_CASES else 1
    random = np.random.default_rng(0)
    shapes = [(3, 1, 5), (4, 5)][:arity]
    operands = [np.float32(random.uniform(*DOMAINS.get(name, (-4, 4)), shape)) for shape in shapes]
    assert_gradients_agree(getattr(ga, name), torch_function(name), *operands)


@pytest.mark.parametrize("name", ["atan2", "hypot", "copysign", "nextafter", "logaddexp"])
def test_zeros_and_ties(name):
    a, b = np.float32([[0, 0, 1, -2, -2], [0, -1, 0, -2, 2]])
    assert_gradients_agree(getattr(ga, name), torch_function(name), a, b)


def test_a_float16_slope_is_worked_out_in_float32():
    # The squares of these overflow float16, and would make the slope 0 or NaN.
    a, b = np.float16([[6e4, 300], [5e4, -400]])
    assert_gradients_agree(ga.hypot, torch_function("hypot"), a, b, rtol=1e-3)


def test_clip_between_tensors_gives_a_tie_to_x():
    x, low, high = np.float32([[-2, -1, 0, 1, 2, 0], [-1] * 5 + [3], [1] * 5 + [2]])
    assert_gradients_agree(ga.clip, torch_function("clamp"), x, low, high)
