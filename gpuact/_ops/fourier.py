"""Discrete Fourier transforms of any length, in O(n log n).

The last axis of every array holds the components of a number. Its size is 2 for a complex number
(real, imaginary), and 1 for a real number.
"""

import math
from dataclasses import dataclass

import numpy as np

from gpuact._core.dtypes import FLOAT32
from gpuact._core.errors import LimitError, ParameterError
from gpuact._core.view import View, inverse_order
from gpuact._ops.constant import constant
from gpuact._ops.node import Kind, Op, Value, along, arange, full, reshape
from gpuact._ops.pointwise import add, apply, cast, multiply, where
from gpuact._ops.routine import make_routine

MAX_LENGTH = 2**24
# The largest radix of a pass. One invocation keeps this many complex numbers in registers.
_MAX_RADIX = 16


@dataclass(frozen=True)
class FourierPass(Op):
    """One pass of a Stockham FFT, from (rows, samples, 1 or 2) to (rows, bins, 2).

    The earlier passes have made transforms of `done` points. This pass merges them, `radix` at a
    time, into longer transforms. An input shorter than `length` is read as padded with zeros, and
    only the first `bins` outputs are stored. The last pass of an inverse transform divides by
    `length`.
    """

    kind = Kind.ROUTINE
    length: int
    radix: int
    done: int
    inverse: bool

    @property
    def label(self) -> str:
        return "fft"


def fft(x: Value, axis: int, length: int, inverse: bool = False, bins: int | None = None) -> Value:
    """Returns the FFT of `x` along `axis`, as float32.

    The axis is first truncated or zero-padded to `length`. If `bins` is given, only that many
    outputs are kept.
    """
    _check_length(length)
    bins = length if bins is None else bins
    order = [*(other for other in range(x.ndim - 1) if other != axis), axis, x.ndim - 1]
    samples = x.narrow(axis, 0, min(length, x.shape[axis])).permute(order)
    lead = samples.shape[:-2]
    if samples.size == 0:
        spectra = full((*lead, bins, 2), 0, FLOAT32)
    else:
        rows = reshape(samples, (math.prod(lead), *samples.shape[-2:]))
        transform = _stockham if _radices(length) else _bluestein
        spectra = reshape(transform(rows, length, bins, inverse), (*lead, bins, 2))
    return spectra.permute(inverse_order(order))


def rfft(x: Value, axis: int, length: int) -> Value:
    """Returns the first half of a real signal's FFT. The second half mirrors it, conjugated."""
    return fft(x, axis, length, bins=length // 2 + 1)


def irfft(x: Value, axis: int, length: int) -> Value:
    """Returns the real signal of `length` samples whose `rfft` is `x`."""
    _check_length(length)
    bins = x.narrow(axis, 0, min(length // 2 + 1, x.shape[axis]))
    # The missing conjugate of a bin would add the same real part again, so double the bin. The
    # first bin and the middle (Nyquist) bin have no such partner.
    twice = along(multiply(arange(bins.shape[axis]), 2), axis, x.ndim)
    is_alone = apply("maximum", apply("equal", twice, 0), apply("equal", twice, length))
    doubled = multiply(cast(bins, FLOAT32), where(is_alone, 1.0, 2.0))
    return fft(doubled, axis, length, inverse=True).narrow(x.ndim - 1, 0, 1)


def frames(x: Value, axis: int, length: int, step: int) -> Value:
    """Returns a view of `x` cut into frames of `length` samples, which start `step` apart.

    `axis` becomes two axes: (frames, length). Samples after the last whole frame are dropped.
    """
    if step < 1 or not 1 <= length <= x.shape[axis]:
        raise ParameterError(
            f"frames of {length} samples, {step} apart, do not fit a signal of {x.shape[axis]}. "
            "The frame length and step must be positive, and a frame no longer than the signal."
        )
    shape, strides, offset = x.view.narrow(axis, 0, (x.shape[axis] - length) // step + 1, step)
    shape = (*shape[: axis + 1], length, *shape[axis + 1 :])
    return Value(x.node, View(shape, (*strides[: axis + 1], *x.view.strides[axis:]), offset))


def _check_length(length: int) -> None:
    if length < 1:
        raise ParameterError(f"fft: the length is {length}, and must be positive.")
    if length > MAX_LENGTH:
        raise LimitError(f"fft: the length is {length:,}, and the limit is {MAX_LENGTH:,}.")


def _radices(length: int) -> list[int]:
    """Factors `length` into one radix per pass. Returns [] if a prime factor exceeds _MAX_RADIX."""
    radices = []
    for radix in range(_MAX_RADIX, 1, -1):
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    return (radices or [1]) if length == 1 else []


def _stockham(rows: Value, length: int, bins: int, inverse: bool) -> Value:
    done = 1
    for radix in _radices(length):
        op, done = FourierPass(length, radix, done, inverse), done * radix
        rows = make_routine(op, (rows,), (rows.shape[0], bins if done == length else length, 2))
    return rows


def _bluestein(rows: Value, length: int, bins: int, inverse: bool) -> Value:
    """Computes an FFT of any length by Bluestein's algorithm.

    Since jk = (j² + k² − (k − j)²) / 2, the transform can be written as a convolution with a chirp.
    The convolution is computed with FFTs whose length is a power of two.
    """
    samples = rows.shape[1]
    size = 1 << (samples + bins - 2).bit_length()
    sign = 1 if inverse else -1

    def chirp(indices: range, sign: int, scale: float = 1.0) -> Value:
        half_turns = np.arange(indices.start, indices.stop, dtype=np.int64) ** 2 % (2 * length)
        angles = half_turns * (sign * math.pi / length)
        return constant((np.stack([np.cos(angles), np.sin(angles)], -1) * scale).astype(FLOAT32))

    signal = _stockham(_complex_product(rows, chirp(range(samples), sign)), size, size, False)
    taps = chirp(range(1 - samples, bins), -sign)
    response = _stockham(taps.expand((1, *taps.shape)), size, size, False)
    convolved = _stockham(_complex_product(signal, response), size, samples - 1 + bins, True)
    last = chirp(range(bins), sign, 1 / length if inverse else 1)
    return _complex_product(convolved.narrow(1, samples - 1, bins), last)


def _complex_product(a: Value, b: Value) -> Value:
    """Multiplies complex numbers. `a` may also be real, with a last axis of size 1."""
    if a.shape[-1] == 1:
        return multiply(a, b)
    real, imaginary = (a.narrow(a.ndim - 1, part, 1) for part in (0, 1))
    times_i = multiply(b.narrow(b.ndim - 1, 1, 2, -1), constant(np.array([-1, 1], FLOAT32)))
    return add(multiply(real, b), multiply(imaginary, times_i))
