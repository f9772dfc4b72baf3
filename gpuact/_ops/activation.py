"""Activations as ops: the catalogue's, PReLU and the gated forms."""

from dataclasses import dataclass
from typing import Any

from gpuact._core.dtypes import FLOAT32, DType
from gpuact._core.errors import GradientError, ShapeError
from gpuact._ops.catalogue import CATALOGUE
from gpuact._ops.indexing import resolve_axis
from gpuact._ops.node import Node, Value, reshape
from gpuact._ops.pointwise import Call, arithmetic, pointwise, require_float


@dataclass(frozen=True)
class Activate(Call):
    """`function` is `<stem>_value`; its slopes are `<stem>_slope` and `…_slope_from_output`."""

    from_output: bool = False
    has_slope: bool = True

    def gradient(self, node: Node, grad: Value, position: int) -> Value:
        saved = node.value if self.from_output else node.inputs[0]
        return backward(grad, saved, self, self.from_output)


def activation_op(name: str, **params: Any) -> Activate:
    entry = CATALOGUE[name]
    resolved = dict(entry.resolve(**params))
    stem, arguments = entry.kernel(**resolved)
    from_output = entry.grad_from(**resolved) == "output"
    return Activate(name, f"{stem}_value", arguments, from_output=from_output)


def activate(x: Value, op: Activate, dtype: DType | None = None) -> Value:
    require_float(op.name, x)
    return pointwise(op, (x,), dtype or x.dtype)


def backward(grad: Value, saved: Value, op: Activate, from_output: bool) -> Value:
    """`grad` times the slope at `saved`, which is the forward pass's output or its input."""
    require_float(f"{op.name}.backward", grad, saved)
    if not op.has_slope:
        raise GradientError(f"{op.name} has no gradient. Pass grad= to define_activation.")
    if grad.shape != saved.shape:
        raise ShapeError(
            f"{op.name}.backward: grad has shape {grad.shape}, but the forward pass had "
            f"{saved.shape}. Pass one gradient for each element."
        )
    function = op.function.removesuffix("value") + ("slope_from_output" if from_output else "slope")
    call = Call(f"{op.name}_slope", function, op.arguments, op.source)
    return arithmetic("chain", pointwise(call, (saved,), FLOAT32), grad, dtype=grad.dtype)


def prelu(x: Value, weight: Value, axis: int) -> Value:
    require_float("prelu", x, weight)
    if weight.size == 1:
        if axis != 1:
            resolve_axis("prelu", axis, x.shape)
        return arithmetic("prelu", x, reshape(weight, ()), dtype=x.dtype)
    if weight.size not in (0, *weight.shape):
        raise ShapeError(f"prelu: weight has shape {weight.shape}. Pass a 1-D weight.")
    along = resolve_axis("prelu", axis, x.shape)
    if x.shape[along] != weight.size:
        fitting = [other - x.ndim for other, size in enumerate(x.shape) if size == weight.size]
        advice = f"Did you mean axis={fitting[-1]}?" if fitting else "Pass that many, or one."
        raise ShapeError(
            f"prelu: weight has {weight.size} values, but axis {axis} of x {x.shape} "
            f"has {x.shape[along]}. {advice}"
        )
    slopes = reshape(weight, (weight.size,) + (1,) * (x.ndim - 1 - along))
    return arithmetic("prelu", x, slopes, dtype=x.dtype)


# Each gated form's activation, and which half of the input goes through it.
_GATES = {"glu": ("sigmoid", 1), "swiglu": ("silu", 0), "geglu": ("gelu", 0)}


def gated(x: Value, name: str, axis: int) -> Value:
    require_float(name, x)
    along = resolve_axis(name, axis, x.shape)
    half, odd = divmod(x.shape[along], 2)
    if odd:
        raise ShapeError(
            f"{name}: axis {axis} of x {x.shape} is odd, so it has no halves. Pick an even axis."
        )
    gate, gated_half = _GATES[name]
    halves = [x.narrow(along, 0, half), x.narrow(along, half, half)]
    halves[gated_half] = activate(halves[gated_half], activation_op(gate), FLOAT32)
    return arithmetic("multiply", *halves, dtype=x.dtype)
