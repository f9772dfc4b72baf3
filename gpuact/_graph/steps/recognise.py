"""Recognises activations, norms and softmaxes that were exported as several simple nodes."""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

from gpuact._core.dtypes import FLOAT16, is_float, is_half
from gpuact._graph.steps.graph import Graph, Step
from gpuact._graph.steps.lookup import Lookup

# How deep a nest of Mul, Div and Pow steps is taken apart into factors.
_MAX_DEPTH = 4
# The operator that stands for a pattern, its input, and its attributes.
_Found: TypeAlias = tuple[str, str, dict[str, Any]] | None


def recognise(graph: Graph) -> None:
    """Replaces the last step of each pattern by one step that computes the whole pattern.

    The earlier steps stay, in case something else reads them. `drop_unused` removes the rest.
    """
    matcher = _Matcher(graph)
    for index, step in enumerate(graph.steps):
        if step.op in ("Mul", "Div", "Sub") and step.opset >= 7:
            graph.steps[index] = matcher.recognised(step) or step


class _Matcher(Lookup):
    # The highest rank among the scalar constants of the pattern being matched. Broadcasting with
    # them gives the result at least that rank, so the replacement must too.
    _rank = 0
    # The relative error allowed in the pattern's constants. It is looser if they are 16-bit floats.
    _tolerance = 0.0

    def recognised(self, step: Step) -> Step | None:
        self._rank, self._tolerance = 0, 1e-5
        found = self._softmax(step)
        if step.op != "Sub":
            found = found or self._standardized(step) or self._gated(step)
        if found is None:
            return None
        op, x, attributes = found
        attributes = {**attributes, "rank": self._rank}
        sources = self.sources_between(x, step.outputs[0])
        return Step(op, step.name, (x,), step.outputs, attributes, sources=sources)

    def _softmax(self, step: Step) -> _Found:
        """Matches exp(d) / sum(exp(d)) or d − log(sum(exp(d))), where d = x − max(x)."""
        first, total = step.inputs
        if log := step.op == "Sub":
            logarithm = self.made_by(total, "Log")
            total = logarithm.inputs[0] if logarithm else ""
        powers, axes = self._reduced(total, "ReduceSum")
        exp = self.made_by(powers, "Exp")
        if exp is None or step.op == "Mul" or first != (exp.inputs[0] if log else powers):
            return None
        x = self._less_its_own(exp.inputs[0], "ReduceMax", axes)
        return (
            ("SpelledSoftmax", x, {"axis": axes[0], "log": log}) if x and len(axes) == 1 else None
        )

    def _gated(self, step: Step) -> _Found:
        """Matches x times a function of x, as in SiLU, GELU, Mish and hardswish."""
        coefficient, factors = self._product(step.outputs[0], root=True)
        if len(factors) != 2:
            return None
        for x, gate in (factors, factors[::-1]):
            for expected, name, params in self._gates(x, gate):
                if self._is_near(coefficient, expected):
                    return "SpelledActivation", x, {"name": name, "params": params}
        return None

    def _gates(self, x: str, gate: str) -> Iterator[tuple[float, str, dict[str, Any]]]:
        """Yields (c, name, parameters) for each activation that equals c × x × `gate`."""
        if sigmoid := self.made_by(gate, "Sigmoid"):
            alpha, factors = self._product(sigmoid.inputs[0])
            if factors == [x] and abs(alpha) < 1e30:
                yield (1, "silu", {}) if alpha == 1 else (1, "swish", {"alpha": alpha})
        elif hard := self.made_by(gate, "HardSigmoid"):
            alpha, beta = hard.attributes["alpha"], hard.attributes["beta"]
            if hard.inputs == (x,) and self._is_near(alpha, 1 / 6) and beta == 0.5:
                yield 1, "hardswish", {}
        elif clip := self.made_by(gate, "Clip"):
            bounds = [self._scalar(name) for name in clip.inputs[1:]]
            bounds = bounds or [clip.attributes.get(key) for key in ("min", "max")]
            if bounds == [0, 6] and self._plus_scalar(clip.inputs[0]) == (x, 3):
                yield 1 / 6, "hardswish", {}
        elif tanh := self.made_by(gate, "Tanh"):
            softplus = self.made_by(tanh.inputs[0], "Softplus")
            if softplus and softplus.inputs == (x,):
                yield 1, "mish", {}
        else:
            curve, one = self._plus_scalar(gate)
            erf, tanh = self.made_by(curve, "Erf"), self.made_by(curve, "Tanh")
            if one == 1 and erf and self._is_product(erf.inputs[0], math.sqrt(0.5), [x]):
                yield 0.5, "gelu", {}
            if one == 1 and tanh and self._is_gelu_cubic(tanh.inputs[0], x):
                yield 0.5, "gelu", {"approximate": "tanh"}

    def _is_gelu_cubic(self, name: str, x: str) -> bool:
        coefficient, factors = self._product(name)
        total = self.made_by(factors[0], "Add") if len(factors) == 1 else None
        if total is None or not self._is_near(coefficient, math.sqrt(2 / math.pi)):
            return False
        orders = (total.inputs, total.inputs[::-1])
        return any(a == x and self._is_product(b, 0.044715, [x] * 3) for a, b in orders)

    def _standardized(self, step: Step) -> _Found:
        """Matches d / sqrt(mean(d²) + epsilon), where d is x (RMS norm) or x − mean(x)."""
        for deviation, divisor in self._quotients(step):
            root = self.made_by(divisor, "Sqrt")
            variance, epsilon = self._plus_scalar(root.inputs[0] if root else "")
            squares, axes = self._reduced(variance, "ReduceMean")
            if axes and epsilon >= 0 and self._product(squares) == (1, [deviation] * 2):
                if self._rank > 1 and max(axes) >= 0:
                    # Broadcasting with the scalar may add leading axes, and so change which axis a
                    # positive number means.
                    return None
                x = self._less_its_own(deviation, "ReduceMean", axes)
                attributes = {"axes": axes, "epsilon": epsilon, "centred": bool(x)}
                return "SpelledNormalization", x or deviation, attributes
        return None

    def _quotients(self, step: Step) -> Iterator[tuple[str, ...]]:
        """Yields (dividend, divisor) for each way to read `step` as a / b or as a × (1 / b)."""
        if step.op == "Div":
            yield step.inputs
            return
        for dividend, inverse in (step.inputs, step.inputs[::-1]):
            if reciprocal := self.made_by(inverse, "Reciprocal"):
                yield dividend, reciprocal.inputs[0]
            elif (one := self.made_by(inverse, "Div")) and self._scalar(one.inputs[0]) == 1:
                yield dividend, one.inputs[1]

    def _reduced(self, name: str, op: str) -> tuple[str, list[int]]:
        """If the reduction `op` makes `name`, with keepdims, returns its input and its axes."""
        step = self.made_by(name, op)
        axes = self.listed(step, 1, "axes") if step and step.attributes["keepdims"] else None
        return (step.inputs[0], axes) if step and axes else ("", [])

    def _less_its_own(self, name: str, op: str, axes: list[int]) -> str:
        """If `name` is x − op(x) over `axes`, returns the name of x. Otherwise returns ''."""
        difference = self.made_by(name, "Sub")
        x, centre = difference.inputs if difference else ("", "")
        return x if self._reduced(centre, op) == (x, axes) else ""

    def _product(self, name: str, root: bool = False, depth: int = 0) -> tuple[float, list[str]]:
        """Writes the value `name` as a product. Returns its constant factor and the other factors.

        A value with several readers is not taken apart, unless it is the `root` of the product.
        """
        if (number := self._scalar(name)) is not None:
            return number, []
        step = self.made_by(name, "Mul", "Div", "Pow")
        if step is None or depth > _MAX_DEPTH or (self.uses[name] > 1 and not root):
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
        """If `name` is x + a constant, returns both. Otherwise returns '' and NaN."""
        if step := self.made_by(name, "Add"):
            for value, other in (step.inputs, step.inputs[::-1]):
                if (number := self._scalar(other)) is not None:
                    return value, number
        return "", math.nan

    def _scalar(self, name: str) -> float | None:
        value = self.constants.get(name)
        array = self.array(name) if value and value.size == 1 else None
        # An integer is accepted only if it could be the exponent of a square or a cube.
        if array is None or not (is_float(array.dtype) or array.item() in (2, 3)):
            return None
        self._rank = max(self._rank, array.ndim)
        if is_half(array.dtype):
            self._tolerance = 1e-3 if array.dtype == FLOAT16 else 4e-3
        return float(array.item())
