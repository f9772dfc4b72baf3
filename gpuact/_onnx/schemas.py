"""Checks a node's attributes, input count and types against its operator's schema."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from onnx import AttributeProto, NodeProto, defs, helper

from gpuact._core.dtypes import FLOAT16, FLOAT32, INT32, INT64, DType
from gpuact._core.errors import UnsupportedError
from gpuact._onnx.errors import ModelError, require
from gpuact._onnx.formats import BFLOAT16
from gpuact._onnx.tensors import TYPE_NAMES
from gpuact._ops.node import Value

# The newest opset whose operator definitions gpuact follows. A model may import a later opset, as
# long as the operators that it uses have not changed since this one.
NEWEST_OPSET = 29
# Boolean attributes. They must be 0 or 1, because runtimes disagree on what other numbers mean.
_FLAGS = frozenset(
    """allowzero antialias ceil_mode count_include_pad exclude_outside exclusive fmod keepdims
    largest noop_with_empty_axes reverse select_last_index sorted training_mode
    upper""".split()  # noqa: SIM905
)
_OPTIONAL = defs.OpSchema.FormalParameterOption.Optional


class _Parameter(NamedTuple):
    name: str
    # The input's type variable, such as "T". Inputs that share one must have the same type. The
    # variable is "" for a variadic input whose tensors may have different types.
    variable: str
    dtypes: frozenset[DType]
    optional: bool


class Signature(NamedTuple):
    """The inputs, outputs and attributes that a node of one operator may have in one opset."""

    # None for an operator that ONNX Runtime defines, rather than ONNX.
    schema: defs.OpSchema | None
    # How many inputs and outputs a node may have.
    inputs: range
    outputs: range
    parameters: tuple[_Parameter, ...]
    defaults: dict[str, Any]
    attribute_types: dict[str, int]
    required: frozenset[str]


def plain(attribute: AttributeProto) -> Any:
    """Returns an attribute's value as a Python object, with a single string decoded to `str`."""
    value = helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class Ints(tuple[int, ...]):
    """For `declare`: an attribute that is a list of integers."""


class Floats(tuple[float, ...]):
    """For `declare`: an attribute that is a list of floats."""


class Strings(tuple[bytes, ...]):
    """For `declare`: an attribute that is a list of strings."""


_FLOATS = frozenset({FLOAT32, FLOAT16, BFLOAT16})
_TYPE_CODES = {
    "T": _FLOATS,
    "F": _FLOATS,
    "I": frozenset({INT32, INT64}),
    "*": frozenset(TYPE_NAMES),
}
_ATTRIBUTE_TYPES = {
    int: AttributeProto.INT,
    float: AttributeProto.FLOAT,
    str: AttributeProto.STRING,
    Ints: AttributeProto.INTS,
    Floats: AttributeProto.FLOATS,
    Strings: AttributeProto.STRINGS,
}
_declared: dict[str, Signature] = {}


def declare(op: str, inputs: str, outputs: int, attributes: Mapping[str, Any]) -> None:
    """Registers the signature of an ONNX Runtime operator, for which onnx has no schema.

    `inputs` lists each input as `name:type`, followed by `?` if it is optional. The type is T for a
    float type that all T inputs share, F for any float, I for int32 or int64, or * for any type.
    `attributes` maps each name to its default value or, for a required attribute, to its type.
    """
    parameters = []
    for text in inputs.split():
        name, code = text.rstrip("?").split(":")
        variable = code if code == "T" else name
        parameters.append(_Parameter(name, variable, _TYPE_CODES[code], text.endswith("?")))
    least = max(count for count, x in enumerate(parameters, 1) if not x.optional)
    defaults = {name: x for name, x in attributes.items() if not isinstance(x, type)}
    kinds = {name: type(x) if name in defaults else x for name, x in attributes.items()}
    _declared[op] = Signature(
        None,
        range(least, len(parameters) + 1),
        range(1, outputs + 1),
        tuple(parameters),
        defaults,
        {name: _ATTRIBUTE_TYPES[kind] for name, kind in kinds.items()},
        frozenset(attributes.keys() - defaults.keys()),
    )


def is_declared(op: str) -> bool:
    return op in _declared


@lru_cache(maxsize=1024)
def signature(op: str, opset: int) -> Signature:
    if op in _declared:
        return _declared[op]
    if not 1 <= opset <= defs.onnx_opset_version():
        raise UnsupportedError(
            f"the model uses opset {opset}, but the installed onnx package knows only opsets 1 to "
            f"{defs.onnx_opset_version()}; upgrade that package, or export the model with one of "
            "those opsets"
        )
    try:
        schema = defs.get_schema(op, opset)
    except defs.SchemaError:
        raise UnsupportedError(f"opset {opset} has no such operator") from None
    if schema.since_version > NEWEST_OPSET:
        raise UnsupportedError(
            f"the operator changed in opset {schema.since_version}, and gpuact supports its "
            f"definitions only up to opset {NEWEST_OPSET}"
        )
    parameters = tuple(
        _Parameter(
            formal.name,
            formal.type_str if formal.is_homogeneous else "",
            frozenset(dtype for dtype, name in TYPE_NAMES.items() if name in formal.types),
            formal.option == _OPTIONAL,
        )
        for formal in schema.inputs
    )
    attributes = schema.attributes.items()
    return Signature(
        schema,
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        parameters,
        {name: plain(a.default_value) for name, a in attributes if a.default_value.type},
        {name: int(a.type) for name, a in attributes},  # type: ignore[call-overload]
        frozenset(name for name, a in attributes if a.required),
    )


def check_node(node: NodeProto, attributes: Mapping[str, AttributeProto], known: Signature) -> None:
    require(
        len(node.input) in known.inputs and len(node.output) in known.outputs,
        f"it has {len(node.input)} inputs and {len(node.output)} outputs, which this operator "
        "does not allow.",
    )
    for position, name in enumerate(node.input):
        parameter = known.parameters[min(position, len(known.parameters) - 1)]
        require(name or parameter.optional, f"its input {parameter.name} is missing.")
    for name, attribute in attributes.items():
        if known.schema is None and name not in known.attribute_types:
            # ONNX Runtime adds attributes without a new operator version, so this one may be valid.
            raise UnsupportedError(f"the attribute {name!r} is not supported")
        require(
            name in known.attribute_types,
            f"this operator has no attribute {name!r} in the model's opset.",
        )
        require(
            attribute.type == known.attribute_types[name],
            f"its attribute {name!r} has the wrong type.",
        )
        require(
            name not in _FLAGS or attribute.i in (0, 1),
            f"its attribute {name!r} must be 0 or 1, not {attribute.i}.",
        )
    missing = known.required - attributes.keys()
    require(not missing, f"it lacks the attribute {', '.join(sorted(missing))}.")


def check_types(inputs: Sequence[Value | None], known: Signature) -> None:
    bound: dict[str, DType] = {}
    for position, value in enumerate(inputs):
        parameter = known.parameters[min(position, len(known.parameters) - 1)]
        if value is None:
            require(parameter.optional, f"its input {parameter.name} is missing.")
            continue
        if value.dtype not in parameter.dtypes:
            raise ModelError(
                f"its input {parameter.name!r} is {value.dtype}, which this operator does not "
                "accept in the model's opset."
            )
        if parameter.variable and bound.setdefault(parameter.variable, value.dtype) != value.dtype:
            raise ModelError(
                f"it mixes {bound[parameter.variable]} and {value.dtype} in inputs that must have "
                "the same type. Add a Cast node before it."
            )
