"""ONNX's own node tests, at their own tolerances: each passes or is refused, and none is wrong.

The cases in node_suite_passes.txt may not be refused. When more pass, `test_every_case` names
them, so that they can be added.
"""

import random
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import gpuact as ga
from gpuact._core.errors import UnsupportedError
from tests.onnx.small_models import with_feeds_as_constants

MUST_PASS = set(Path(__file__).with_name("node_suite_passes.txt").read_text("utf-8").split())
# These cases count as neither passes nor failures. The first needs real float64 arithmetic. The
# others expect NumPy's rounding error, 1.9e-7 ± 1e-7, where the true value is 0. They are compared
# with float64 below instead.
UNFAIR = {"test_log1p_near_negative_one_float64", "test_dft_inverse", "test_dft_inverse_opset19"}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def as_value(x):
    """An array, a list of them for a sequence, or None for an empty optional."""
    if x is None or isinstance(x, list):
        return x and [as_value(each) for each in x]
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def is_random(case):
    """Whether only types and shapes can be compared. test_random.py tests the distributions."""
    return any(
        node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
        or (node.op_type == "Dropout" and any(node.input[2:]) and "zero_ratio" not in case.name)
        for node in case.model.graph.node
    )


def assert_same(found, expected, case):
    if not isinstance(expected, np.ndarray):
        assert type(found) is type(expected), "kind"
        for pair in zip(found or (), expected or (), strict=True):
            assert_same(*pair, case)
        return
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), "type or shape"
    if is_random(case):
        return
    if expected.dtype.kind in "iub":
        np.testing.assert_array_equal(found, expected)
    else:
        # ONNX's own runner allows bfloat16 two units in the last place.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        np.testing.assert_allclose(np.float64(found), np.float64(expected), rtol, case.atol)


def run(case, folded):
    for inputs, outputs in case.data_sets:
        feeds = {port.name: as_value(x) for port, x in zip(case.model.graph.input, inputs)}
        model = case.model
        if folded and all(port.type.HasField("tensor_type") for port in model.graph.input):
            model, feeds = with_feeds_as_constants(model, feeds), {}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This model has float64")
            results = ga.onnx.Backend.prepare(model).run(feeds)
        for found, expected in zip(results, outputs, strict=True):
            assert_same(found, as_value(expected), case)


def passing(cases, folded=False):
    passed, faults = set(), {}
    for case in cases:
        try:
            run(case, folded)
            passed.add(case.name)
        except Exception as error:
            is_excused = case.name in UNFAIR or isinstance(error, UnsupportedError)
            if case.name in MUST_PASS or not is_excused:
                faults[case.name] = " ".join(repr(error).split())[:300]
    assert not faults, "\n".join(f"{name}: {why}" for name, why in faults.items())
    return passed


def test_a_seeded_sample(cases):
    assert len(passing(random.Random(0).sample(cases, 150))) >= 135


def test_the_inverse_transforms_agree_with_float64(cases):
    for case in (case for case in cases if case.name in UNFAIR and "dft" in case.name):
        ((inputs, _),) = case.data_sets
        (found,) = ga.onnx.Backend.prepare(case.model).run(list(map(as_value, inputs)))
        true = np.fft.ifft(np.float64(inputs[0]) @ [1, 1j], axis=1)
        np.testing.assert_allclose(np.float64(found) @ [1, 1j], true, rtol=1e-6, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("folded", [False, True], ids=["fed", "folded at load"])
def test_every_case(cases, folded):
    passed = passing(cases, folded)
    print(f"{len(passed)} of {len(cases)} pass. Not yet listed:", *sorted(passed - MUST_PASS))
    # A listed case that the suite no longer has would otherwise go unnoticed.
    assert len(passed) >= len(MUST_PASS)
