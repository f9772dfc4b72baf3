"""Mesa 22 silently stops an invocation's loops after 65,535 iterations in total."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuact as ga

LONG = 601 * 601
CASES = {
    "dot": (lambda x: x.reshape(1, -1) @ x.reshape(-1, 1), LONG + 3),
    "sum of a row": (lambda x: x.sum(), LONG + 1),
    "sum of columns": (lambda x: x.reshape(-1, 1).expand(-1, 3).sum(0), LONG + 1),
    "max": (lambda x: x.max(), 2),
    "softmax": (lambda x: ga.softmax(x)[0], 1 / (LONG - 1 + np.e)),
    "layer_norm": (lambda x: ga.layer_norm(x, (LONG,), eps=0.0)[-1], np.sqrt(LONG - 1)),
    "conv channels": (lambda x: ga.conv2d(*[x.reshape(1, -1, 1, 1)] * 2), LONG + 3),
    "conv window": (lambda x: ga.conv2d(*[x.reshape(1, 1, 601, 601)] * 2), LONG + 3),
    "avg_pool": (lambda x: ga.avg_pool2d(x.reshape(1, 1, 601, 601), 601), (LONG + 1) / LONG),
    "max_pool": (lambda x: ga.max_pool2d(x.reshape(1, 1, 601, 601), 601), 2),
}


@pytest.mark.parametrize("name", CASES)
def test_the_last_element_of_a_long_axis_counts(both_kernel_families, name):
    compute, expected = CASES[name]
    values = np.ones(LONG, np.float32)
    values[-1] = 2
    tolerance = 1e-3 if name in ("softmax", "layer_norm") else 1e-6
    assert_allclose(compute(ga.tensor(values)).numpy(), expected, rtol=tolerance)
