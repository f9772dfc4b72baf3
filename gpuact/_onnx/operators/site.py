"""The table of ONNX operators, and `Site`, through which an operator sees its node."""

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

# An operator is called with a `Site` and then the node's inputs, with None for an omitted input. If
# ONNX also defines the operator by a function body, returning None runs that body instead.
# A `Value` is a symbolic tensor and is always truthy, so `if bias:` asks whether it was given.
Operator: TypeAlias = Callable[..., "AnyValue | Sequence[AnyValue] | Later | None"]
F = TypeVar("F", bound=Operator)

# Keyed by operator name. Outside ONNX's default domain, the key is "domain.Name".
OPERATORS: dict[str, Operator] = {}
# The operators whose inputs may be sequences or optionals. They check their own input types.
TAKE_ANY_VALUE: set[str] = set()
# The attribute under which a step stores `Later.function`. No ONNX attribute has this name.
SECOND_HALF = "\0second half"
# Checks that run at load time, and reject the nodes of a known operator that gpuact cannot run.
FORM_CHECKS: dict[str, Callable[[Step], None]] = {}
# The most elements in an input that the host reads as a list of sizes, axes or counts.
_MAX_LIST = 2**16


class Later:
    """Returned by an operator that must read back a number that it has just computed.

    For example, NonZero needs its count of nonzero elements to shape its result. The operator's
    second half, `function`, is then built as a separate step, so that the pause for the readback
    does not build the first half again.

    `function` is called like an operator, with `operands` as its inputs. They stay on the device
    during the pause. It must not use any other tensor from the first half.
    """

    def __init__(self, function: Operator, *operands: Value) -> None:
        self.function, self.operands = function, operands


def operator(*names: str, any_value: bool = False) -> Callable[[F], F]:
    """Registers an operator. With `any_value`, its inputs may be sequences or optionals."""

    def enter(function: F) -> F:
        TAKE_ANY_VALUE.update(names if any_value else ())
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return enter


def runtime_operator(
    name: str, inputs: str, outputs: int = 1, /, **attributes: Any
) -> Callable[[F], F]:
    """Registers an operator that ONNX Runtime defines. `declare` explains the arguments."""
    declare(name, inputs, outputs, attributes)
    return operator(name)


def form_check(*names: str) -> Callable[[Callable[[Step], None]], None]:
    """Registers a load-time check that raises for the nodes that gpuact cannot run."""
    return lambda check: FORM_CHECKS.update(dict.fromkeys(names, check))


def plain_form(
    name: str,
    attributes: Sequence[str] = (),
    inputs: Sequence[int] = (),
    outputs: Mapping[int, str] = MappingProxyType({}),
) -> None:
    """Registers a load-time check that rejects the unsupported features of operator `name`.

    A node is rejected if one of `attributes` differs from its default, or if it has an input or an
    output at one of the given positions. `outputs` maps each position to its name in the message.
    """

    @form_check(name)
    def check(step: Step) -> None:
        known = signature(step.op, step.opset)
        used = [key for key in attributes if step.attributes[key] != known.defaults[key]]
        used += [known.parameters[n].name for n in inputs if any(step.inputs[n : n + 1])]
        used += [label for n, label in outputs.items() if any(step.outputs[n : n + 1])]
        if used:
            raise UnsupportedError(f"{used[0]} is not supported")


class Site(NamedTuple):
    """The node that an operator is building, with helpers to read its attributes and inputs."""

    step: Step
    knowledge: Knowledge
    # The values in scope at this node, which its subgraphs may read.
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
        """Returns a string attribute, which must be one of `known`. The first is the default."""
        chosen: str = self.get(attribute, known[0])
        require(
            chosen in known, f"its attribute {attribute} is {chosen!r}, but must be one of {known}."
        )
        return chosen

    def axis(self, x: Value) -> int:
        return resolve_axis("axis", self.get("axis"), x.shape)

    def axes(self, given: Value | None, shape: Shape) -> Shape:
        """Returns the axes in the input `given`, or else in the attribute `axes`.

        Negative axes are resolved against `shape`. The result is empty if the node names no axes.
        """
        return resolve_axes("axes", self.numbers(given, "axes"), shape)

    def numbers(self, given: Value | None, attribute: str = "") -> list[Any]:
        """Reads the input `given` on the host, as a list. This may pause the build.

        If the input is omitted, this returns `attribute`, where earlier opsets keep the same list.
        """
        if given is None:
            return list(self.get(attribute, ()))
        if given.ndim > 1 or given.size > _MAX_LIST:
            raise ModelError(
                "an input that lists sizes, axes or counts must be 1-D with at most "
                f"{_MAX_LIST:,} elements, but has shape {given.shape}."
            )
        return list(self.knowledge.read(given).reshape(-1).tolist())

    def number(self, given: Value | None, default: Any = None) -> Any:
        """Reads the one-element input `given` on the host, or returns `default` if it is None."""
        return default if given is None else self.knowledge.read(scalar(given)).item()

    def count(self, given: Value) -> int:
        """Reads back a count that the device computed. Call it in the function of a `Later`."""
        return int(self.knowledge.read(scalar(given), from_device=True).item())

    def wants(self, output: int) -> bool:
        """Whether the node names the optional output at this position."""
        return any(self.step.outputs[output : output + 1])

    def check_indices(self, indices: Value, length: int) -> None:
        """Adds a check that each index is from −`length` to `length` − 1."""
        self.knowledge.check_indices(indices, IndexCheck(str(self.step), length, -length))

    def check_positions(self, positions: Value, length: int, name: str) -> None:
        """Like `check_indices`, but rejects negative indices. `name` labels the error."""
        self.knowledge.check_indices(positions, IndexCheck(f"{self.step}, {name}", length, 0))


def scalar(x: Value) -> Value:
    if x.size != 1:
        raise ModelError(f"an input that must be a single number has shape {x.shape}.")
    return reshape(x, ())


def spread(operand: Value, x: Value) -> Value:
    """Returns `operand` unchanged, after checking that it broadcasts to the shape of `x`."""
    pairs = zip(operand.shape[::-1], x.shape[::-1])
    if operand.ndim > x.ndim or any(size not in (1, wanted) for size, wanted in pairs):
        raise ModelError(f"shape {operand.shape} does not broadcast to {x.shape}.")
    return operand


def with_rank(x: Value, rank: int) -> Value:
    return x.expand((1,) * (rank - x.ndim) + x.shape)
