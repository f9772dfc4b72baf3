"""DFT and STFT against NumPy in float64, and the mel filter bank against ONNX Runtime."""

import numpy as np
import pytest

import gpuact as ga
from tests.onnx.small_models import assert_agree, check, randoms, session_of

# About ten roundings of float32, as a share of the largest result.
TOLERANCE = 1e-6


def as_complex(x):
    wide = x.astype(np.float64)
    return wide[..., 0] + 1j * wide[..., 1] if x.shape[-1] == 2 else wide[..., 0]


def assert_gives(expected, node, x, **options):
    parts = [expected.real, expected.imag] if np.iscomplexobj(expected) else [expected]
    found = session_of(node, {"x": x}, **options).run(None, {"x": x})
    assert_agree(found, [np.stack(parts, -1).astype(x.dtype)], TOLERANCE)


@pytest.mark.parametrize("length", [1, 2, 7, 13, 17, 400, 512, 1009])
def test_any_length(length):
    x = randoms(3, length, 2)
    assert_gives(np.fft.fft(as_complex(x)), "y = DFT(x)", x)


@pytest.mark.slow
@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize("length", [*range(3, 17), 9 * 11 * 13 * 14 * 15, 2**20, 100_003])
def test_every_radix_and_long_signals(length):
    x = randoms(1, length, 2)
    assert_gives(np.fft.ifft(as_complex(x)), "y = DFT<inverse=1>(x)", x)


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize("length", [10, 19, 25])
@pytest.mark.parametrize(
    ("attributes", "parts", "in_numpy"),
    [
        ("inverse=1", 2, np.fft.ifft),
        ("onesided=1", 1, np.fft.rfft),
        ("inverse=1, onesided=1", 2, np.fft.irfft),
    ],
)
def test_each_form_cuts_or_pads_an_inner_axis(attributes, parts, in_numpy, length):
    x = randoms(2, 12, 3, parts)
    expected = in_numpy(as_complex(x), length, axis=1)
    assert_gives(expected, f"y = DFT<{attributes}>(x, n, axis)", x, opset=20, n=length, axis=-3)


@pytest.mark.parametrize(("opset", "axis"), [(17, 1), (20, 2)])
def test_the_default_axis_depends_on_the_opset(opset, axis):
    x = randoms(2, 5, 10, 1, dtype="float16")
    assert_gives(np.fft.fft(as_complex(x), axis=axis), "y = DFT(x)", x, opset=opset)


def test_an_empty_batch_and_an_empty_signal():
    session = session_of("y = DFT(x, n)", {"x": randoms(1, 1, 1)}, n=5)
    assert session.run(None, {"x": randoms(0, 4, 1)})[0].shape == (0, 5, 2)
    assert_agree(session.run(None, {"x": randoms(2, 0, 1)}), [np.zeros((2, 5, 2), np.float32)])


@pytest.mark.parametrize(("length", "dispatches"), [(2**8, 2), (2**16, 4), (2**16 + 1, 20)])
def test_the_passes_grow_with_the_logarithm_of_the_length(length, dispatches):
    feeds = {"x": np.zeros((1, length, 2), np.float32)}
    assert session_of("y = DFT(x)", feeds).explain(feeds).dispatches <= dispatches


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ("y = STFT(x, step, window)", (2, 1000, 1)),
        ("y = STFT(x, step, window, n)", (1, 1000)),
        ('y = STFT<onesided=0>(x, step, "", n)', (2, 1000, 2)),
    ],
)
def test_stft(node, shape):
    x, window = randoms(*shape), np.hanning(400).astype(np.float32)
    signal = as_complex(x.reshape(*shape[:2], -1))
    frames = np.stack([signal[:, start : start + 400] for start in range(0, 601, 160)], 1)
    expected = np.fft.rfft(frames * window) if "window" in node else np.fft.fft(frames)
    assert_gives(expected, node, x, step=160, window=window, n=400)


@pytest.mark.parametrize(
    "settings",
    [(80, 400, 16000, 0.0, 8000.0), (128, 1024, 22050, 20.0, 7600.0), (1, 16, 8192, 0.0, 4096.0)],
)
def test_mel_weight_matrix(settings):
    check("y = MelWeightMatrix(a, b, c, d, e)", {}, **dict(zip("abcde", settings)))


@pytest.mark.parametrize(
    ("node", "shape", "n", "message"),
    [
        ("DFT(x)", (1, 8, 3), 0, "must end in an axis of 1"),
        ("DFT<axis=2>(x)", (1, 8, 2), 0, "the last axis holds the real and imaginary parts"),
        ("DFT<onesided=1>(x)", (1, 8, 2), 0, "takes a real signal"),
        ("DFT(x, n)", (1, 8, 2), 0, "must be positive"),
        ("DFT(x, n)", (1, 8, 2), 2**61 - 1, "the limit is 16,777,216"),
        ("STFT(x, n)", (1, 8, 1), 0, "must be positive"),
        ('STFT(x, n, "", n)', (1, 8, 1), 9, "no longer than the signal"),
        ("MelWeightMatrix(n, n, n, x, x)", (), 2**40, "limit"),
        ("MelWeightMatrix(n, n, n, x, x)", (), 1, "half the sample rate"),
    ],
)
def test_bad_input_names_the_node_and_the_cause(node, shape, n, message):
    feeds = {"x": np.full(shape, 2, np.float32)}
    with pytest.raises(ga.GpuactError, match=f"{node[:3]}.*{message}"):
        session_of(f"y = {node}", feeds, n=n).run(None, feeds)
