"""Checks the accuracy guarantee on the adapter under test, like a smaller `gpuact check`."""

import numpy as np
import pytest

import gpuact as ga
from gpuact._api.custom import definitions
from gpuact._check import report
from gpuact._check.cases import Case, cases_for
from gpuact._check.inputs import EVERY_FLOAT16, float32_samples
from gpuact._check.sweep import sweep

SAMPLES = float32_samples(1 << 15)

# Parameters that take another path through a shader, or sit at the end of their domain.
UNUSUAL = [
    Case.of("leaky_relu", negative_slope=64),
    Case.of("elu", alpha=0),
    Case.of("elu", alpha=-2),
    Case.of("hardsigmoid", alpha=0, beta=0.25),
    Case.of("hardsigmoid", alpha=-0.3, beta=0.7),
    Case.of("softplus", beta=-2),
    Case.of("softplus", beta=0.5, threshold=1),
    Case.of("softplus", threshold=np.inf),
    Case.of("scaled_tanh", a=0),
    Case.of("scaled_tanh", b=0),
    Case.of("scaled_tanh", a=-3, b=-0.25),
    Case.of("swish", alpha=0),
    Case.of("swish", alpha=-1),
    Case.of("swish", alpha=1e-30),
    Case.of("celu", alpha=-0.25),
    Case.of("hardtanh", min_val=-np.inf, max_val=3e38),
    Case.of("clip", min=2, max=1),
    Case.of("clip", max=0),
    Case.of("hardshrink", lambd=0),
    Case.of("softshrink", lambd=0),
    Case.of("threshold", threshold=-0.3, value=-np.inf),
]


@pytest.mark.parametrize("case", cases_for() + UNUSUAL, ids=str)
def test_values_slopes_and_special_values_meet_the_guarantee(case):
    result = sweep(case, SAMPLES)
    assert result.passed, report.row(result)


def test_a_naive_tanh_fails_the_same_sweep(request):
    request.addfinalizer(lambda: definitions.pop("naive_tanh"))
    naive = ga.define_activation(
        "naive_tanh", "(exp(2.0 * x) - 1.0) / (exp(2.0 * x) + 1.0)", grad="1.0 - tanh(x) * tanh(x)"
    )
    result = sweep(Case("tanh"), SAMPLES, naive)
    assert not result.passed
    assert result.float32.error > 1e6
    assert result.special_faults


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("sigmoid", 0, 1),
        ("hardsigmoid", 0, 1),
        ("tanh", -1, 1),
        ("softsign", -1, 1),
        ("erf", -1, 1),
    ],
)
def test_a_bounded_activation_never_leaves_its_range(name, low, high):
    y = ga.activation(name)(SAMPLES).numpy()
    assert (np.nanmin(y), np.nanmax(y)) == (low, high)


def test_exact_answers_are_exact():
    whole = np.arange(4096, dtype=np.float32)
    np.testing.assert_array_equal(ga.sqrt(whole * whole).numpy(), whole)
    at_zero = {"exp": 1, "sigmoid": 0.5, "tanh": 0, "gelu": 0, "silu": 0, "mish": 0, "elu": 0}
    assert {name: ga.activation(name)([0.0]).numpy()[0] for name in at_zero} == at_zero
    assert ga.log([1.0]).numpy() == [0]


def test_every_float16_widens_as_in_numpy():
    widened = ga.tensor(EVERY_FLOAT16).astype("float32").numpy()
    np.testing.assert_array_equal(widened, EVERY_FLOAT16.astype(np.float32))


def test_float32_narrows_as_in_numpy_at_and_beside_every_tie():
    halves = EVERY_FLOAT16[:0x7C00].astype(np.float32)
    ties = (halves + np.append(halves[1:], np.float32(65536))) / 2
    sizes = np.concatenate([np.nextafter(ties, -1), ties, np.nextafter(ties, 1e9)])
    x = np.concatenate([sizes, -sizes, SAMPLES]).astype(np.float32)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(ga.tensor(x).astype("float16").numpy(), x.astype(np.float16))
