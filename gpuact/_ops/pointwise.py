"""Applies the elementwise functions of the catalogue: their type rules, layout and gradients."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

from gpuact._core.dtypes import (
    BOOL,
    FLOAT32,
    FORMATS,
    INT64,
    UINT64,
    Array,
    DType,
    function_for,
    in_registers,
    is_float,
    is_half,
    promote,
    register_dtype,
)
from gpuact._core.errors import DTypeError, GradientError, ShapeError
from gpuact._core.linker import Size, size_of
from gpuact._core.numbers import Variable
from gpuact._core.view import View, inverse_order
from gpuact._ops.catalogue import FUNCTIONS
from gpuact._ops.function import Function, Types
from gpuact._ops.indexing import broadcast_shapes
from gpuact._ops.node import Copy, Kind, Node, Op, Scalar, Value, full, make
from gpuact._ops.twins import in_float64

Operand: TypeAlias = Value | float | Variable


@dataclass(frozen=True)
class Call(Op):
    """A WGSL function of the inputs' elements, then of `arguments`, which travel as uniforms."""

    kind = Kind.POINTWISE
    name: str
    function: str
    arguments: tuple[float | Variable, ...] = ()
    # The definition of `function`, where it is not in our library.
    source: str = ""
    # None for what is not in the catalogue: a slope, or a user's own activation.
    row: Function | None = field(default=None, compare=False, repr=False)

    @property
    def label(self) -> str:
        return self.name

    @property
    def size(self) -> Size:
        return size_of(self.function, self.source)

    @property
    def has_twin(self) -> bool:
        return self.row is not None

    def gradient(self, node: Node, grad: Value, position: int) -> Value | None:
        if not (self.row and self.row.derivatives):
            return super().gradient(node, grad, position)
        found: Value | None = self.row.derivatives[position](
            _ByName(), grad, node.value, *node.inputs
        )
        return found

    def on_host(self, node: Node, *inputs: Array) -> Any:
        if self.row is None:
            return super().on_host(node, *inputs)
        operands = [in_registers(x) for x in inputs]
        if any(x.dtype == UINT64 for x in operands):
            # NumPy would take uint64 and int64 together to float64.
            operands = [x.astype(UINT64) for x in operands]
        return self.row.twin(*operands)


@dataclass(frozen=True)
class Convert(Call):
    """From a float to an integer or back. A cast within either kind is just a `Copy`."""

    has_twin = True

    def on_host(self, node: Node, *inputs: Array) -> Any:
        return in_registers(inputs[0]).astype(register_dtype(node.dtype))


@dataclass(frozen=True)
class BitCast(Call):
    # From and to. The nodes' own types will not do, as `widen_intermediates` may change them.
    dtypes: tuple[DType, ...] = ()
    has_twin = True

    def on_host(self, node: Node, *inputs: Array) -> Any:
        given, wanted = self.dtypes
        return inputs[0].astype(given).view(wanted)


@dataclass(frozen=True)
class ExplicitCast(Copy):
    """A model's own cast to a 16-bit float. `widen_intermediates` may skip an optional one."""

    is_optional: bool

    @property
    def label(self) -> str:
        return "cast"


@dataclass(frozen=True)
class Activate(Call):
    """`function` is `<stem>_value`; its slopes are `<stem>_slope` and `…_slope_from_output`."""

    from_output: bool = False
    has_slope: bool = True
    # The parameters by name, from which `arguments` were worked out.
    params: tuple[tuple[str, Any], ...] = field(default=(), compare=False)

    def gradient(self, node: Node, grad: Value, position: int) -> Value:
        saved = node.value if self.from_output else node.inputs[0]
        return backward(grad, saved, self, self.from_output)

    def on_host(self, node: Node, *inputs: Array) -> Any:
        if self.row is None:
            return super().on_host(node, *inputs)
        return in_float64(self.row.twin, inputs[0], dict(self.params))


class _ByName:
    """The `f` of the catalogue's derivatives, which cannot import this module."""

    def __getattr__(self, name: str) -> Callable[..., Value]:
        return partial(apply, name)

    @staticmethod
    def in_float32(x: Value) -> Value:
        return cast(x, FLOAT32)


def pointwise(op: Op, operands: Sequence[Value], dtype: DType) -> Value:
    """Broadcast, and compute in the memory order of the first full-sized operand.

    This is layout inference: the result is a view with that operand's permutation.
    """
    shape = broadcast_shapes(op.label, *(operand.shape for operand in operands))
    operands = [operand.expand(shape) for operand in operands]
    lead = next((x.view for x in operands if not x.view.is_broadcast), View.row_major(shape))
    order = lead.memory_order()
    inputs = [operand.permute(order) for operand in operands]
    result = make(op, inputs, inputs[0].shape, dtype).permute(inverse_order(order))
    # Strides of unit axes mean nothing, but users compare them.
    same = lead._replace(offset=0)
    return Value(result.node, same) if same.covers(result.size) and result.size else result


def cast(x: Value, dtype: DType) -> Value:
    """Floats go to integers by truncation, and anything but zero is True."""
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return apply("not_equal", x, 0)
    if is_float(x.dtype) == is_float(dtype):
        return pointwise(Copy(), (x,), dtype)
    if is_float(dtype):
        function = "uint_to_float" if x.dtype == UINT64 else "int_to_float"
    else:
        function = "truncate_unsigned" if dtype == UINT64 else "truncate"
    return pointwise(Convert("cast", function), (x,), dtype)


def saturating_cast(x: Value, dtype: DType) -> Value:
    """As `cast`, but a number past the type's range, even an infinite one, becomes its nearest end.

    float32 must hold those ends exactly, as it does for any float and for integers of 16 bits.
    """
    form = FORMATS[dtype]
    return cast(apply("clip", cast(x, FLOAT32), min=form.least, max=form.greatest), dtype)


def round_to_half(x: Value, dtype: DType, is_optional: bool = False) -> Value:
    return pointwise(ExplicitCast(is_optional), (x,), dtype)


def bit_cast(x: Value, dtype: DType) -> Value:
    """The same bits, read as another type of the same width."""
    given, wanted = FORMATS[x.dtype], FORMATS[dtype]
    if given.bits != wanted.bits:
        raise DTypeError(
            f"bit_cast: {x.dtype} has {given.bits} bits, and {dtype} {wanted.bits}. Use a cast."
        )
    if x.dtype == dtype or not (is_float(x.dtype) or is_float(dtype)):
        return cast(x, dtype)
    name = f"{x.dtype}_bits_as_{dtype}"
    source = (
        f"fn {name}(x: {given.register}) -> {wanted.register} {{\n"
        f"    return {wanted.load}({given.store}(x));\n}}"
    )
    return pointwise(BitCast("bit_cast", name, (), source, dtypes=(x.dtype, dtype)), (x,), dtype)


def clone(x: Value) -> Value:
    return pointwise(Copy(), (x,), x.dtype)


def require_float(label: str, *values: Value) -> None:
    for value in values:
        if not is_float(value.dtype):
            raise DTypeError(
                f"{label}: takes float32 or float16, not {value.dtype}. "
                "Convert it with .astype('float32'), or write the numbers as floats."
            )


def common_type(*operands: Operand) -> DType:
    """A Python scalar keeps the tensors' dtype, unless it is a float among integers."""
    dtype = promote(BOOL, *(x.dtype for x in operands if isinstance(x, Value)))
    types = [x.type if isinstance(x, Variable) else type(x) for x in operands]
    numbers = [kind for kind in types if kind not in (Value, bool)]
    if is_float(dtype) or not numbers:
        return dtype
    if any(issubclass(kind, float) for kind in numbers) or len(numbers) == len(operands):
        return FLOAT32
    return INT64 if dtype == BOOL else dtype


def _in_registers(label: str, operand: Operand, dtype: DType) -> Value:
    """The operand as a float or as an integer, whichever `dtype` is, without narrowing it."""
    if isinstance(operand, Value):
        return operand if is_float(operand.dtype) == is_float(dtype) else cast(operand, FLOAT32)
    return full((), operand, FLOAT32 if is_float(dtype) else dtype, label)


def apply(name: str, /, *operands: Operand, dtype: DType | None = None, **params: Any) -> Value:
    """A function of the catalogue. `dtype` rounds the result to another type than the usual."""
    row, given = FUNCTIONS[name], list(operands)
    conditions = []
    if row.types is Types.CHOICE:
        condition = given.pop(0)
        assert isinstance(condition, Value)
        conditions.append(cast(condition, BOOL))
    common = result = common_type(*given)
    if row.types is Types.FLOATS:
        require_float(name, *(x for x in given if isinstance(x, Value)))
    elif row.types is Types.INTEGERS and (is_float(common) or common == BOOL):
        raise DTypeError(f"{name}: takes integers, not {common}. Convert it with .astype().")
    elif row.types is Types.BITS and is_float(common):
        raise DTypeError(
            f"{name}: takes integers or bool, not {common}. Convert it with .astype()."
        )
    elif name == "bitwise_not" and common == BOOL:
        # A bool is held as 0 or 1, and inverting all the bits of either gives a true value.
        return apply("equal", *given, False, dtype=dtype)
    elif row.types is Types.NUMBERS and common == BOOL:
        raise DTypeError(f"{name}: does not take bool. Convert it with .astype('float32').")
    elif row.types is Types.COMPARISON:
        common, result = common if is_float(common) else register_dtype(common), BOOL
        if is_half(common):
            # So that a tensor made from 0.1 equals 0.1.
            given = [x if isinstance(x, Value) else full((), x, common) for x in given]
    op: Call
    if row.is_activation and is_float(common):
        op = activation_op(name, **params)
    else:
        op = Call(name, function_for(name, common), row=row)
    inputs = [*conditions, *(_in_registers(name, x, common) for x in given)]
    return pointwise(op, inputs, dtype or result)


def activation_op(name: str, /, **params: Any) -> Activate:
    row = FUNCTIONS[name]
    resolved = row.resolve(**params)
    stem, arguments = row.kernel(**dict(resolved))
    from_output = row.grad_from(**dict(resolved)) == "output"
    return Activate(
        name, f"{stem}_value", arguments, row=row, from_output=from_output, params=resolved
    )


def activate(x: Value, op: Activate, dtype: DType | None = None) -> Value:
    if not is_float(x.dtype) and op.row and op.row.types is not Types.FLOATS:
        return apply(op.name, x, dtype=dtype)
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
    return apply("chain", pointwise(call, (saved,), FLOAT32), grad, dtype=grad.dtype)


def where(condition: Value, a: Operand, b: Operand) -> Value:
    return apply("where", condition, a, b)


def add(a: Operand, b: Operand) -> Value:
    return apply("add", a, b)


def subtract(a: Operand, b: Operand) -> Value:
    return apply("subtract", a, b)


def multiply(a: Operand, b: Operand) -> Value:
    return apply("multiply", a, b)


def divide(a: Operand, b: Operand) -> Value:
    """True division: integers give float32."""
    if is_float(common_type(a, b)):
        return apply("divide", a, b)
    return apply("divide", *(_in_registers("divide", x, FLOAT32) for x in (a, b)))


def negate(x: Value) -> Value:
    return apply("negate", x)


def power(base: Operand, exponent: Operand) -> Value:
    """Squares, the commonest power by far, cost one multiplication."""
    dtype = common_type(base, exponent)
    if isinstance(base, Value) and base.dtype == dtype and _known_number(exponent) == 2:
        shape = exponent.shape if isinstance(exponent, Value) else ()
        return multiply(base, base.expand(broadcast_shapes("pow", base.shape, shape)))
    return apply("pow", base, exponent)


def _known_number(operand: Operand) -> float | None:
    if not isinstance(operand, Value):
        return None if isinstance(operand, Variable) else operand
    return operand.node.op.number if isinstance(operand.node.op, Scalar) else None
