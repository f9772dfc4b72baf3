"""Checks that two variants of a kernel agree, allowing for sums done in a different order."""

from collections.abc import Sequence

import numpy as np

from gpuact._core.dtypes import FORMATS, Array, is_float
from gpuact._graph.group import Group

# Relative tolerances, by the bits of the group's narrowest float. The one for 16 bits is loose
# enough for bfloat16.
_TOLERANCES = {32: 1e-4, 16: 1e-2}
# The tolerance for floats of 8 bits or fewer, whose neighbouring values can be this far apart.
_ONE_STEP_OF_ANY_FLOAT = 0.5
# Where float sums are rounded to integers, a sum near a half may round either way. So up to this
# fraction of the integer results may differ by 1.
_MOST_TIES = 0.01


def disagreement(
    group: Group, before: Sequence[Array], expected: Sequence[Array], found: Sequence[Array]
) -> str | None:
    """Describes how `found` differs from `expected`, or returns None if they agree.

    `before` is what the result buffers held before either variant ran.
    """
    bits = [FORMATS[node.dtype].bits for node in group.members if is_float(node.dtype)]
    tolerance = _TOLERANCES.get(min(bits, default=32), _ONE_STEP_OF_ANY_FLOAT)
    for old, wanted, got in zip(before, expected, found):
        if wanted.tobytes() == got.tobytes():
            continue
        with np.errstate(all="ignore"):
            if is_float(wanted.dtype):
                wrong = _wrong_floats(old, wanted, got, tolerance)
            else:
                wrong = wanted != got
                is_near = np.abs(wanted.astype(np.float64) - got.astype(np.float64)) <= 1
                if bits and wrong.mean() <= _MOST_TIES:
                    wrong &= ~is_near
        if wrong.any():
            first = int(wrong.argmax())
            return (
                f"{int(wrong.sum()):,} of {wrong.size:,} results differ from the default's. "
                f"Element {first:,} is {got[first]}, not {wanted[first]}."
            )
    return None


def _wrong_floats(old: Array, wanted: Array, got: Array, tolerance: float) -> Array:
    old, wanted, got = (x.astype(np.float32, copy=False) for x in (old, wanted, got))
    # Look only at the elements that the kernel wrote. The others may hold anything.
    written = wanted[np.isfinite(wanted) & (wanted != old)]
    # A small result may be the difference of large terms, so errors are measured against the scale
    # of the whole tensor. The scale is not simply the largest magnitude: that may be a mask's huge
    # negative number, which would hide every error.
    scale = max(written.max(), np.quantile(np.abs(written), 0.25)) if written.size else 0.0
    is_close = np.abs(got - wanted) <= tolerance * np.maximum(np.abs(wanted), scale)
    is_same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    wrong: Array = ~(is_same | (is_close & np.isfinite(wanted)))
    return wrong
