"""The table of operators, and what each is told about the node that it stands for."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias, TypeVar

from gpuact._core.errors import UnsupportedError
from gpuact._core.view import Shape
from gpuact._graph.steps.graph import Step
from gpuact._onnx.errors import ModelError, require
from gpuact._onnx.knowledge import IndexCheck, Knowledge
from gpuact._onnx.schemas import declare, signature
from gpuact._onnx.values import AnyValue
from gpuact._ops.indexing import resolve_axes, resolve_axis
from gpuact._ops.node import Value, reshape

# Takes a Site, then the node's inputs, with None for each that is left out. One that ONNX also
# defines by a function may give None, and so leave the node to that function.
Operator: TypeAlias = Callable[..., "AnyValue | Sequence[AnyValue] | Later | None"]
F = TypeVar("F", bound=Operator)

# Outside the default domain a key is "domain.Name".
OPERATORS: dict[str, Operator] = {}
# These check their own inputs, which may be sequences and optionals.
TAKE_ANY_VALUE: set[str] = set()
# The attribute that holds the function of a `Later`. No model can spell it.
SECOND_HALF = "\0second half"
# What refuses, as a model loads, the forms of an operator that we do not run.
FORM_CHECKS: dict[str, Callable[[Step], None]] = {}
# A list of sizes, axes or counts is no longer than this.
_MAX_LIST = 2**16


class Later:
    """What an operator returns if it must read a number that it has itself computed.

    `function` is called as an operator is, with `operands`, and may read them. They stay on the
    device meanwhile. It must use no other tensor.
    """

    def __init__(self, function: Operator, *operands: Value) -> None:
        self.function, self.operands = function, operands


def operator(*names: str, any_value: bool = False) -> Callable[[F], F]:
    def enter(function: F) -> F:
        TAKE_ANY_VALUE.update(names if any_value else ())
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return enter


def runtime_operator(
    name: str, inputs: str, outputs: int = 1, /, **attributes: Any
) -> Callable[[F], F]:
    """Enters one of ONNX Runtime's own operators, with its signature as `declare` takes it."""
    declare(name, inputs, outputs, attributes)
    return operator(name)


def form_check(*names: str) -> Callable[[Callable[[Step], None]], None]:
    """Enters a function that raises `UnsupportedError` for some nodes of these operators."""
    return lambda check: FORM_CHECKS.update(dict.fromkeys(names, check))


def plain_form(
    name: str,
    attributes: Sequence[str] = (),
    inputs: Sequence[int] = (),
    outputs: Mapping[int, str] = MappingProxyType({}),
) -> None:
    """Refuses a node that sets one of these attributes, or has one of these inputs or outputs."""

    @form_check(name)
    def check(step: Step) -> None:
        known = signature(step.op, step.opset)
        used = [key for key in attributes if step.attributes[key] != known.defaults[key]]
        used += [known.parameters[n].name for n in inputs if any(step.inputs[n : n + 1])]
        used += [label for n, label in outputs.items() if any(step.outputs[n : n + 1])]
        if used:
            raise UnsupportedError(f"{used[0]} is not supported")


class Site(NamedTuple):
    step: Step
    knowledge: Knowledge
    # What the node's bodies may capture.
    scope: Mapping[str, AnyValue]

    @property
    def op(self) -> str:
        return self.step.op

    @property
    def opset(self) -> int:
        return self.step.opset

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.step.attributes.get(attribute, default)

    def choice(self, attribute: str, *known: str) -> str:
        """The first of `known` is the value in opsets that lack the attribute."""
        chosen: str = self.get(attribute, known[0])
        require(chosen in known, f"{attribute} is {chosen!r}, and must be one of {known}.")
        return chosen

    def axis(self, x: Value) -> int:
        return resolve_axis("axis", self.get("axis"), x.shape)

    def axes(self, given: Value | None, shape: Shape) -> Shape:
        """Counted from the front. Empty if the node names none."""
        return resolve_axes("axes", self.numbers(given, "axes"), shape)

    def numbers(self, given: Value | None, attribute: str = "") -> list[Any]:
        """An input that the host must know, or the attribute that it was in earlier opsets."""
        if given is None:
            return list(self.get(attribute, ()))
        if given.ndim > 1 or given.size > _MAX_LIST:
            raise ModelError(f"it takes a short list where it has shape {given.shape}.")
        return list(self.knowledge.read(given).reshape(-1).tolist())

    def number(self, given: Value | None, default: Any = None) -> Any:
        return default if given is None else self.knowledge.read(scalar(given)).item()

    def count(self, given: Value) -> int:
        """How many elements of a buffer are in use. It is read back, in a `Later`."""
        return int(self.knowledge.read(scalar(given), from_device=True).item())

    def wants(self, output: int) -> bool:
        return any(self.step.outputs[output : output + 1])

    def check_indices(self, indices: Value, length: int) -> None:
        self.knowledge.check_indices(indices, IndexCheck(str(self.step), length, -length))

    def check_positions(self, positions: Value, length: int, name: str) -> None:
        """These may not count from the end, as indices may."""
        self.knowledge.check_indices(positions, IndexCheck(f"{self.step}, {name}", length, 0))


def scalar(x: Value) -> Value:
    if x.size != 1:
        raise ModelError(f"it takes one number where it has shape {x.shape}.")
    return reshape(x, ())


def spread(operand: Value, x: Value) -> Value:
    """`operand`, which must broadcast to the shape of `x`."""
    pairs = zip(operand.shape[::-1], x.shape[::-1])
    if operand.ndim > x.ndim or any(size not in (1, wanted) for size, wanted in pairs):
        raise ModelError(f"shape {operand.shape} does not broadcast to {x.shape}.")
    return operand


def with_rank(x: Value, rank: int) -> Value:
    return x.expand((1,) * (rank - x.ndim) + x.shape)
