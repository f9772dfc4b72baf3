"""The inputs that `gpuact check` samples for functions of one operand. The seed is fixed."""

import numpy as np

from gpuact._core.dtypes import Array

SPECIAL_VALUES = np.array(
    # Quiet NaNs of both signs, the lowest and the highest bit pattern that is a NaN, and both
    # infinities. The lowest is a signalling NaN.
    [0x7FC00000, 0xFFC00000, 0x7F800001, 0xFFFFFFFF, 0x7F800000, 0xFF800000],
    np.uint32,
).view(np.float32)

EVERY_FLOAT16 = np.arange(1 << 16, dtype=np.uint32).astype(np.uint16).view(np.float16)

# Inputs where errors are likely: where an activation has a kink, where its shader switches formula,
# and where e^x leaves the range of float32.
_LANDMARKS = (0.3, 2.5, 3, 6, 9, 13.25, 20, 44, 83.17766, 87.33654, 88.72284, 103.97208, 176.75)


def float32_samples(count: int) -> Array:
    """Returns about `count` random inputs, plus the floats around each landmark and power of two.

    A quarter of the random inputs are spread evenly over all bit patterns. The rest have magnitudes
    from 2^-8 to 2^7, where the functions curve the most and the errors are largest.
    """
    random = np.random.default_rng(0)
    anywhere = random.integers(0, 1 << 31, count // 8)
    bending = random.integers(119 << 23, 134 << 23, count * 3 // 8)
    centres = np.concatenate([np.arange(256) << 23, np.array(_LANDMARKS, "f4").view(np.int32)])
    neighbours = np.abs(centres[:, None] + np.arange(-4, 5)).ravel()
    sizes = np.concatenate([anywhere, bending, neighbours]).astype(np.uint32)
    return np.concatenate([sizes, sizes | np.uint32(1 << 31)]).view(np.float32)


def unary_samples(count: int) -> Array:
    """Returns `float32_samples`, plus inputs that are hard for functions other than activations.

    These are the points where a shader switches formula, the ties that `round` must round to even,
    and the floats nearest to multiples of pi/2. No float32 is nearer to such a multiple than
    16367173 * 2^72.
    """
    joints = np.array([0.29289, 0.41421, 0.70711, 0.78, 1, 21.14, 89.416], np.float32)
    near = (joints.view(np.int32)[:, None] + np.arange(-64, 64, dtype=np.int32)).view(np.float32)
    counts = np.arange(1024)
    others = np.array([*(counts + 0.5), *(counts * np.pi / 2), 16367173 * 2.0**72], np.float32)
    sizes = np.concatenate([near.ravel(), others])
    return np.concatenate([float32_samples(count), sizes, -sizes])
