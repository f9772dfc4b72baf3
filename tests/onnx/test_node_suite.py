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


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def run(case, folded):
    prepared = ga.onnx.Backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        feeds = {port.name: as_array(x) for port, x in zip(case.model.graph.input, inputs)}
        if folded:
            prepared, feeds = (
                ga.onnx.Backend.prepare(with_feeds_as_constants(case.model, feeds)),
                {},
            )
        for found, expected in zip(prepared.run(feeds), map(as_array, outputs), strict=True):
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape), "type or shape"
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, case.rtol, case.atol)
            else:
                np.testing.assert_array_equal(found, expected)


def passing(cases, folded=False):
    passed, faults = set(), {}
    for case in cases:
        try:
            run(case, folded)
            passed.add(case.name)
        except Exception as error:
            if case.name in MUST_PASS or not isinstance(error, UnsupportedError):
                faults[case.name] = " ".join(repr(error).split())[:300]
    assert not faults, "\n".join(f"{name}: {why}" for name, why in faults.items())
    return passed


def test_a_seeded_sample(cases):
    assert len(passing(random.Random(0).sample(cases, 150))) >= 60


@pytest.mark.slow
@pytest.mark.parametrize("folded", [False, True], ids=["fed", "folded at load"])
def test_every_case(cases, folded):
    passed = passing(cases, folded)
    print(f"{len(passed)} of {len(cases)} pass. Not yet listed:", *sorted(passed - MUST_PASS))
    # A listed case that the suite no longer has would otherwise go unnoticed.
    assert len(passed) >= len(MUST_PASS)
