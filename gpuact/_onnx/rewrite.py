"""Finds what exporters spell in primitives, and folds batch norms into convolutions."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpuact._core.dtypes import FLOAT16, FLOAT32, is_float
from gpuact._onnx.constants import constant
from gpuact._onnx.graph import Graph, Step
from gpuact._onnx.knowledge import Knowledge
from gpuact._onnx.tensors import Array

# How many steps of a product are looked through.
_MAX_DEPTH = 4


def rewrite(graph: Graph) -> None:
    """Replaces the last step of each pattern. Those before it are then unused, or still right."""
    matcher = _Matcher(graph)
    for index, step in enumerate(graph.steps):
        if step.op == "BatchNormalization":
            graph.steps[index] = matcher.folded_into_conv(step) or step
        elif step.op in ("Mul", "Div") and step.opset >= 7:
            graph.steps[index] = matcher.recognised(step) or step


class _Matcher:
    def __init__(self, graph: Graph) -> None:
        self._constants = graph.constants
        self._makers = {step.outputs[0]: step for step in graph.steps if step.opset >= 7}
        self._uses = Counter([*graph.outputs, *(x for step in graph.steps for x in step.reads)])
        self._names = {*self._uses, *self._makers, *self._constants}
        # Of the scalars in the pattern at hand: broadcasting gives the result at least their rank.
        self._rank = 0
        self._tolerance = 0.0

    def folded_into_conv(self, norm: Step) -> Step | None:
        conv = self._made_by(norm.inputs[0], "Conv")
        if conv is None or self._uses[norm.inputs[0]] > 1 or norm.attributes.get("training_mode"):
            return None
        arrays = [self._array(name) for name in (*norm.inputs[1:], *conv.inputs[1:]) if name]
        known = [x for x in arrays if x is not None and x.dtype == FLOAT32]
        if len(known) < len(arrays) or any(norm.outputs[1:]):
            return None
        weight = known.pop(4)
        if weight.ndim < 3 or any(x.shape != weight.shape[:1] for x in known):
            return None
        scale, shift, mean, variance, *bias = (x.astype(np.float64) for x in known)
        with np.errstate(all="ignore"):
            factor = scale / np.sqrt(variance + norm.attributes["epsilon"])
            scaled = weight * factor.astype(FLOAT32).reshape(-1, *[1] * (weight.ndim - 1))
            offset = ((sum(bias) - mean) * factor + shift).astype(FLOAT32)
        if not np.isfinite(scaled).all():
            return None
        inputs = (conv.inputs[0], self._add_constant(scaled), self._add_constant(offset))
        return replace(conv, inputs=inputs, outputs=norm.outputs[:1])

    def recognised(self, step: Step) -> Step | None:
        self._rank, self._tolerance = 0, 1e-5
        found = self._standardized(step) or self._gated(step)
        if found is None:
            return None
        op, x, attributes = found
        return Step(op, step.name, (x,), step.outputs, {**attributes, "rank": self._rank})

    def _gated(self, step: Step) -> tuple[str, str, dict[str, Any]] | None:
        """x times a function of x."""
        coefficient, factors = self._product(step.outputs[0], root=True)
        if len(factors) != 2:
            return None
        for x, gate in (factors, factors[::-1]):
            for expected, name, params in self._gates(x, gate):
                if self._is_near(coefficient, expected):
                    return "SpelledActivation", x, {"name": name, "params": params}
        return None

    def _gates(self, x: str, gate: str) -> Iterator[tuple[float, str, dict[str, Any]]]:
        """The activation that is a coefficient times x times `gate`, with that coefficient."""
        if sigmoid := self._made_by(gate, "Sigmoid"):
            alpha, factors = self._product(sigmoid.inputs[0])
            if factors == [x] and abs(alpha) < 1e30:
                yield (1, "silu", {}) if alpha == 1 else (1, "swish", {"alpha": alpha})
        elif hard := self._made_by(gate, "HardSigmoid"):
            alpha, beta = hard.attributes["alpha"], hard.attributes["beta"]
            if hard.inputs == (x,) and self._is_near(alpha, 1 / 6) and beta == 0.5:
                yield 1, "hardswish", {}
        elif clip := self._made_by(gate, "Clip"):
            bounds = [self._scalar(name) for name in clip.inputs[1:]]
            bounds = bounds or [clip.attributes.get(key) for key in ("min", "max")]
            if bounds == [0, 6] and self._plus_scalar(clip.inputs[0]) == (x, 3):
                yield 1 / 6, "hardswish", {}
        elif tanh := self._made_by(gate, "Tanh"):
            softplus = self._made_by(tanh.inputs[0], "Softplus")
            if softplus and softplus.inputs == (x,):
                yield 1, "mish", {}
        else:
            curve, one = self._plus_scalar(gate)
            erf, tanh = self._made_by(curve, "Erf"), self._made_by(curve, "Tanh")
            if one == 1 and erf and self._is_product(erf.inputs[0], math.sqrt(0.5), [x]):
                yield 0.5, "gelu", {}
            if one == 1 and tanh and self._is_gelu_cubic(tanh.inputs[0], x):
                yield 0.5, "gelu", {"approximate": "tanh"}

    def _is_gelu_cubic(self, name: str, x: str) -> bool:
        coefficient, factors = self._product(name)
        total = self._made_by(factors[0], "Add") if len(factors) == 1 else None
        if total is None or not self._is_near(coefficient, math.sqrt(2 / math.pi)):
            return False
        orders = (total.inputs, total.inputs[::-1])
        return any(a == x and self._is_product(b, 0.044715, [x] * 3) for a, b in orders)

    def _standardized(self, step: Step) -> tuple[str, str, dict[str, Any]] | None:
        """d / sqrt(mean(d²) + epsilon), where d may be x − mean(x)."""
        for deviation, divisor in self._quotients(step):
            root = self._made_by(divisor, "Sqrt")
            variance, epsilon = self._plus_scalar(root.inputs[0] if root else "")
            squares, axes = self._mean(variance)
            if axes and epsilon >= 0 and self._product(squares) == (1, [deviation] * 2):
                difference = self._made_by(deviation, "Sub")
                x, centre = difference.inputs if difference else ("", "")
                centred = self._mean(centre) == (x, axes)
                attributes = {"axes": axes, "epsilon": epsilon, "centred": centred}
                return "SpelledNormalization", x if centred else deviation, attributes
        return None

    def _quotients(self, step: Step) -> Iterator[tuple[str, ...]]:
        if step.op == "Div":
            yield step.inputs
            return
        for dividend, inverse in (step.inputs, step.inputs[::-1]):
            if reciprocal := self._made_by(inverse, "Reciprocal"):
                yield dividend, reciprocal.inputs[0]
            elif (one := self._made_by(inverse, "Div")) and self._scalar(one.inputs[0]) == 1:
                yield dividend, one.inputs[1]

    def _mean(self, name: str) -> tuple[str, list[int]]:
        """What `name` is the mean of, and over which axes, which are kept."""
        step = self._made_by(name, "ReduceMean")
        if step is None or not step.attributes["keepdims"]:
            return "", []
        given = self._array(step.inputs[-1]) if len(step.inputs) > 1 else None
        is_axes = given is not None and given.dtype == np.int64 and given.ndim == 1
        axes = given.tolist() if given is not None and is_axes else step.attributes.get("axes", [])
        return step.inputs[0], axes

    def _product(self, name: str, root: bool = False, depth: int = 0) -> tuple[float, list[str]]:
        """As a number times some values. A value with several readers is not taken apart."""
        if (number := self._scalar(name)) is not None:
            return number, []
        step = self._made_by(name, "Mul", "Div", "Pow")
        if step is None or depth > _MAX_DEPTH or (self._uses[name] > 1 and not root):
            return 1, [name]
        (a, left), (b, right) = (self._product(x, depth=depth + 1) for x in step.inputs)
        if step.op == "Mul":
            return a * b, left + right
        if step.op == "Div" and b and not right:
            return a / b, left
        if step.op == "Pow" and b in (2, 3) and not right:
            return 1, [step.inputs[0]] * int(b)
        return 1, [name]

    def _is_product(self, name: str, expected: float, values: list[str]) -> bool:
        coefficient, factors = self._product(name)
        return factors == values and self._is_near(coefficient, expected)

    def _is_near(self, number: float, expected: float) -> bool:
        return math.isclose(number, expected, rel_tol=self._tolerance)

    def _plus_scalar(self, name: str) -> tuple[str, float]:
        if step := self._made_by(name, "Add"):
            for value, other in (step.inputs, step.inputs[::-1]):
                if (number := self._scalar(other)) is not None:
                    return value, number
        return "", math.nan

    def _made_by(self, name: str, *ops: str) -> Step | None:
        step = self._makers.get(name) if name else None
        return step if step and step.op in ops else None

    def _scalar(self, name: str) -> float | None:
        value = self._constants.get(name)
        array = self._array(name) if value and value.size == 1 else None
        if array is None or not (is_float(array.dtype) or array.item() in (2, 3)):
            return None
        self._rank = max(self._rank, array.ndim)
        if array.dtype == FLOAT16:
            self._tolerance = 1e-3
        return float(array.item())

    def _array(self, name: str) -> Array | None:
        return Knowledge().peek(self._constants[name]) if name in self._constants else None

    def _add_constant(self, array: Array) -> str:
        name = f"folded {len(self._names)}"
        while name in self._names:
            name += "'"
        self._names.add(name)
        self._constants[name] = constant(array)
        return name
