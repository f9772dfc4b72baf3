"""Fourier transforms, and the mel filter bank that follows them."""

import math

import numpy as np

from gpuact._core.dtypes import FLOAT32
from gpuact._onnx.errors import require
from gpuact._onnx.operators.site import Site, operator
from gpuact._onnx.tensors import checked_shape, dtype_of
from gpuact._ops.constant import check_fits_host, constant
from gpuact._ops.fourier import fft, frames, irfft, rfft
from gpuact._ops.indexing import resolve_axis
from gpuact._ops.node import Value, along, arange
from gpuact._ops.pointwise import apply, cast, divide, multiply, subtract, where


def _is_real(x: Value) -> bool:
    require(
        x.ndim >= 2 and x.shape[-1] in (1, 2),
        f"its input has shape {x.shape}, but must end in an axis of 1 for real numbers, or 2 for "
        "complex ones.",
    )
    return x.shape[-1] == 1


@operator("DFT")
def dft(site: Site, x: Value, given: Value | None = None, named: Value | None = None) -> Value:
    is_real, inverse, onesided = _is_real(x), bool(site.get("inverse")), site.get("onesided")
    axis = resolve_axis("axis", site.number(named, site.get("axis", -2)), x.shape)
    require(
        axis < x.ndim - 1,
        f"it cannot transform axis {axis}: the last axis holds the real and imaginary parts. "
        "Choose another axis.",
    )
    if onesided and inverse:
        require(
            not is_real,
            "a one-sided inverse transform takes a complex spectrum, but its input is real.",
        )
        return cast(irfft(x, axis, site.number(given, 2 * (x.shape[axis] - 1))), x.dtype)
    length = site.number(given, x.shape[axis])
    require(
        is_real or not onesided,
        "a one-sided transform takes a real signal, but its input is complex. Set onesided=0.",
    )
    return cast(rfft(x, axis, length) if onesided else fft(x, axis, length, inverse), x.dtype)


@operator("STFT")
def stft(
    site: Site, x: Value, step: Value, window: Value | None = None, given: Value | None = None
) -> Value:
    require(
        x.ndim in (2, 3), f"its signal has shape {x.shape}, but must be (batch, samples, 1 or 2)."
    )
    # PyTorch exports a real signal without the last axis of size 1, and ONNX Runtime accepts that.
    signal = along(x, 0, 3)
    require(_is_real(signal) or not site.get("onesided"), "a complex signal needs onesided=0.")
    length = site.number(given, window.size if window else signal.shape[1])
    framed = frames(signal, 1, length, site.number(step))
    if window:
        require(window.shape == (length,), f"the window has shape {window.shape}, not {(length,)}.")
        framed = multiply(cast(framed, FLOAT32), along(window, 0, 2))
    return cast((rfft if site.get("onesided") else fft)(framed, 2, length), x.dtype)


def _mel(hertz: float) -> float:
    return 2595 * math.log10(1 + hertz / 700)


@operator("MelWeightMatrix")
def mel_weight_matrix(site: Site, *settings: Value) -> Value:
    filters, length, rate, lowest, highest = map(site.number, settings)
    require(
        length > 0 and rate > 0, f"dft_length ({length}) and sample_rate ({rate}) must be positive."
    )
    require(
        0 <= lowest <= highest <= rate / 2 * (1 + 1 / length),
        f"the band from {lowest} to {highest} Hz must lie between 0 and half the sample rate.",
    )
    bins, _ = checked_shape([length // 2 + 1, filters])
    check_fits_host(filters)
    # The corners of the triangular filters are evenly spaced in mels. As ONNX defines them, they
    # stop one step short of `highest`, and each is rounded down to a frequency bin.
    mels = np.linspace(_mel(lowest), _mel(highest), filters + 2, endpoint=False)
    corners = np.floor((length + 1) * (700 * (10 ** (mels / 2595) - 1)) / rate).astype(FLOAT32)
    left, peak, right = (constant(corners[first : first + filters]) for first in range(3))
    at = along(cast(arange(bins), FLOAT32), 0, 2)
    foot = where(apply("less", at, peak), left, right)
    slope = divide(subtract(at, foot), subtract(peak, foot))
    is_inside = apply("minimum", apply("less", left, at), apply("less", at, right))
    weights = where(apply("equal", at, peak), 1, where(is_inside, slope, 0))
    return cast(weights, dtype_of(site.get("output_datatype")))
