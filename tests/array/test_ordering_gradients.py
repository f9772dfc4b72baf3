"""The gradients of reductions, running totals and sorts, against PyTorch in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuact as ga

pytestmark = pytest.mark.torch

# Rows with no zero, with one, with two, with one at each end, and all equal. Some have ties.
ROWS = np.float32(
    [
        [1.5, -2, 0.5, 3, -2],
        [2, 0.25, 0, -1, 4],
        [3, 0, 2, 0, -1.5],
        [0, 1, 2, 3, 0],
        [0.5, 0.5, 0.5, 0.5, 0.5],
    ]
)
CASES = {
    "sum": (lambda x: ga.sum(x, axis=0), lambda x: x.sum(0)),
    "prod": (lambda x: ga.prod(x, axis=1), lambda x: x.prod(1)),
    "prod of columns": (lambda x: ga.prod(x, axis=0), lambda x: x.prod(0)),
    "prod of one element": (lambda x: ga.prod(x[:, :1], axis=1), lambda x: x[:, :1].prod(1)),
    "min": (lambda x: ga.min(x, axis=1), lambda x: x.amin(1)),
    "var": (lambda x: ga.var(x + 4096, axis=0, correction=1), lambda x: (x + 4096).var(0)),
    "std": (lambda x: ga.std(x, axis=1), lambda x: x.std(1, correction=0)),
    "cumulative_sum": (lambda x: ga.cumulative_sum(x, axis=0), lambda x: x.cumsum(0)),
    "cumulative_prod": (
        lambda x: ga.cumulative_prod(x, axis=1, include_initial=True)[:, 1:],
        lambda x: x.cumprod(1),
    ),
    "diff": (
        lambda x: ga.diff(x, n=2, prepend=x[:, 3:]),
        lambda x: x.diff(n=2, prepend=x[:, 3:]),
    ),
    "sort": (
        lambda x: ga.sort(x, axis=0, descending=True),
        lambda x: x.sort(dim=0, descending=True, stable=True).values,
    ),
    # PyTorch's top-k breaks ties in no set order, so these rows have none among their best.
    "topk": (lambda x: ga.topk(x[:4], 2).values, lambda x: x[:4].topk(2).values),
}


@pytest.mark.parametrize("name", CASES)
def test_a_gradient_agrees_with_pytorch(name):
    import torch

    ours, theirs = CASES[name]
    x = torch.tensor(np.float64(ROWS), requires_grad=True)
    expected = theirs(x)
    weights = np.random.default_rng(0).standard_normal(expected.shape, np.float32)
    expected.backward(torch.tensor(np.float64(weights)))
    found, pullback = ga.vjp(ours, ROWS)
    assert_allclose(found.numpy(), expected.detach().numpy(), rtol=1e-6)
    assert_allclose(pullback(weights)[0].numpy(), x.grad.numpy(), rtol=1e-5, atol=1e-6)
