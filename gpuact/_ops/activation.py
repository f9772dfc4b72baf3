"""The activations that take an axis: PReLU, and the gated units GLU, SwiGLU and GEGLU."""

from gpuact._core.dtypes import FLOAT32
from gpuact._core.errors import ShapeError
from gpuact._ops.indexing import resolve_axis
from gpuact._ops.node import Value, reshape
from gpuact._ops.pointwise import apply, require_float


def prelu(x: Value, weight: Value, axis: int) -> Value:
    require_float("prelu", x, weight)
    if weight.size == 1:
        # A single slope needs no axis, so the default axis is allowed even if `x` lacks it.
        if axis != 1:
            resolve_axis("prelu", axis, x.shape)
        return apply("prelu", x, reshape(weight, ()), dtype=x.dtype)
    if weight.size not in (0, *weight.shape):
        raise ShapeError(f"prelu: weight has shape {weight.shape}. Pass a 1-D weight.")
    along = resolve_axis("prelu", axis, x.shape)
    if x.shape[along] != weight.size:
        fitting = [other - x.ndim for other, size in enumerate(x.shape) if size == weight.size]
        advice = f"Did you mean axis={fitting[-1]}?" if fitting else "Pass that many, or just one."
        raise ShapeError(
            f"prelu: weight has {weight.size} values, but axis {axis} of x {x.shape} "
            f"has {x.shape[along]}. {advice}"
        )
    slopes = reshape(weight, (weight.size,) + (1,) * (x.ndim - 1 - along))
    return apply("prelu", x, slopes, dtype=x.dtype)


# For each gated unit: its activation, and the half of the input (0 or 1) that gets activated.
_GATES = {"glu": ("sigmoid", 1), "swiglu": ("silu", 0), "geglu": ("gelu", 0)}


def gated(x: Value, name: str, axis: int) -> Value:
    """Splits `x` in two along `axis`, activates one half, and multiplies it by the other."""
    require_float(name, x)
    along = resolve_axis(name, axis, x.shape)
    half, odd = divmod(x.shape[along], 2)
    if odd:
        raise ShapeError(
            f"{name}: axis {axis} of x {x.shape} is odd in size, so it cannot be split in half. "
            "Pick an axis of even size."
        )
    gate, gated_half = _GATES[name]
    halves = [x.narrow(along, 0, half), x.narrow(along, half, half)]
    halves[gated_half] = apply(gate, halves[gated_half], dtype=FLOAT32)
    return apply("multiply", *halves, dtype=x.dtype)
