"""The exhaustive sweep's short cut must find whatever the plain comparison finds."""

import numpy as np
import pytest

import gpuact as ga
from gpuact._api.custom import definitions
from gpuact._check.cases import Case
from gpuact._check.exhaustive import BLOCK_SIZE, BLOCKS, block_inputs, judge_block, sweep_blocks
from gpuact._check.guarantee import FLOAT32, Worst


def block_of(x):
    return int(np.float32(x).view(np.uint32)) // BLOCK_SIZE


def rounded_truth(case, near):
    x = block_inputs(block_of(near))[: 1 << 18]
    with np.errstate(all="ignore"):
        return x, case.value(x).astype(np.float32)


@pytest.mark.no_adapter
def test_the_blocks_are_every_bit_pattern_once():
    assert sorted(BLOCKS) == list(range(2**32 // BLOCK_SIZE))
    assert (block_inputs(1023).view(np.uint32) == np.arange(2**32 - BLOCK_SIZE, 2**32)).all()


@pytest.mark.no_adapter
@pytest.mark.parametrize(
    ("name", "near", "wrong"),
    [
        ("tanh", 0.5, lambda y: y + 5 * np.spacing(y)),
        ("tanh", 1e-20, lambda y: y + 5 * np.spacing(y)),
        ("tanh", -1e-20, lambda y: y + 5 * np.spacing(y)),
        ("tanh", 1e-20, lambda y: np.nan),
        ("tanh", 1e20, lambda y: y - 5 * np.spacing(y)),
        ("tanh", 1e20, lambda y: np.nan),
        ("tanh", np.nan, lambda y: 0),
        ("relu", -5, lambda y: 2.0**-119),
        ("relu", -5, lambda y: np.nan),
        ("exp", 1e5, lambda y: 3e38),
    ],
)
def test_one_wrong_result_between_the_probes_is_found(name, near, wrong):
    x, got = rounded_truth(Case(name), near)
    assert judge_block(Case(name), x, got, Worst(3.9)).passed
    got[100_001] = wrong(got[100_001])
    worst = judge_block(Case(name), x, got, Worst(3.9))
    assert not worst.passed
    np.testing.assert_equal(worst.at, x[100_001])


@pytest.mark.no_adapter
@pytest.mark.parametrize("name", ["leaky_relu", "sigmoid", "gelu", "tanhshrink", "softsign"])
@pytest.mark.parametrize("near", [-1e-9, -0.001, -3, -1e9])
def test_the_worst_error_is_that_of_the_plain_comparison(name, near):
    x, got = rounded_truth(Case(name), near)
    got[200_003] = np.nextafter(got[200_003], np.float32(1))
    plain = FLOAT32.worst(x, got, Case(name).value)
    assert judge_block(Case(name), x, got, Worst()).error == pytest.approx(plain.error, abs=2**-11)


def test_a_shader_that_is_wrong_for_one_input_fails(request):
    request.addfinalizer(lambda: definitions.pop("flawed_relu"))
    flawed = ga.define_activation("flawed_relu", "select(max(x, 0.0), 0.0, x == 1234.567f)")
    relu = Case("relu")
    assert sweep_blocks({relu: ga.activation("relu")}, [block_of(1234.567)])[relu] == Worst()
    worst = sweep_blocks({relu: flawed}, [block_of(1234.567)])[relu]
    assert (worst.passed, worst.at) == (False, np.float32(1234.567))
