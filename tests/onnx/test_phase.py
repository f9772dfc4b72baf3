"""The phase of a Fourier transform, as PyTorch exports it."""

import numpy as np
from numpy.testing import assert_allclose

from tests.onnx.small_models import session_of

NODES = """bins = DFT(x) real = Gather <axis=2> (bins, zero) imaginary = Gather <axis=2> (bins, one)
    ratio = Div(imaginary, real) y = Atan(ratio)"""
PARTS = {"zero": np.array(0), "one": np.array(1)}
# The first signal is constant, so all its frequency bins but one are 0.
FEEDS = {"x": np.float32([[1, 1, 1, 1], [4, 2, 1, 0], [np.nan, 0, 0, 0]])[..., None]}


def test_an_empty_bin_has_phase_zero_and_nan_stays_nan():
    (y,) = session_of(NODES, FEEDS, **PARTS).run(None, FEEDS)
    assert_allclose(y, np.angle(np.fft.fft(np.float64(FEEDS["x"][..., 0]))), atol=1e-6)


def test_a_ratio_that_is_read_for_itself_is_left_alone():
    (ratio,) = session_of(NODES, FEEDS, outputs="ratio", **PARTS).run(None, FEEDS)
    assert np.isnan(ratio[0, 1:]).all()
