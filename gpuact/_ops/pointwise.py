"""Builds elementwise ops from the table in `catalogue.py`: their dtypes, layout and gradients."""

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
    """Calls a WGSL function on each element of the inputs.

    The function takes one element of each input, followed by `arguments`, which are uniforms.
    """

    kind = Kind.POINTWISE
    name: str
    function: str
    arguments: tuple[float | Variable, ...] = ()
    # The WGSL source of `function`, if it is not in our library.
    source: str = ""
    # The function's row in the catalogue, if any. A derivative or a user's activation has none.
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
            # NumPy would promote a mix of uint64 and int64 to float64.
            operands = [x.astype(UINT64) for x in operands]
        return self.row.twin(*operands)


@dataclass(frozen=True)
class Convert(Call):
    """A cast between a float and an integer type. Float to float, or int to int, is a `Copy`."""

    has_twin = True

    def on_host(self, node: Node, *inputs: Array) -> Any:
        return in_registers(inputs[0]).astype(register_dtype(node.dtype))


@dataclass(frozen=True)
class BitCast(Call):
    # The source and the target dtype. They are stored here because `widen_intermediates` may change
    # the dtypes of the nodes.
    dtypes: tuple[DType, ...] = ()
    has_twin = True

    def on_host(self, node: Node, *inputs: Array) -> Any:
        given, wanted = self.dtypes
        return inputs[0].astype(given).view(wanted)


@dataclass(frozen=True)
class ExplicitCast(Copy):
    """A cast to a 16-bit float that the model itself asks for.

    `widen_intermediates`, which keeps 16-bit values in float32, may skip it only if `is_optional`.
    """

    is_optional: bool

    @property
    def label(self) -> str:
        return "cast"


@dataclass(frozen=True)
class Activate(Call):
    """Applies an activation, whose WGSL `function` is named `<stem>_value`.

    The backward pass calls `<stem>_slope` on the input or, if `from_output`,
    `<stem>_slope_from_output` on the output.
    """

    from_output: bool = False
    has_slope: bool = True
    # The activation's public parameters, by name. `arguments` is derived from them.
    params: tuple[tuple[str, Any], ...] = field(default=(), compare=False)

    def gradient(self, node: Node, grad: Value, position: int) -> Value:
        saved = node.value if self.from_output else node.inputs[0]
        return backward(grad, saved, self, self.from_output)

    def on_host(self, node: Node, *inputs: Array) -> Any:
        if self.row is None:
            return super().on_host(node, *inputs)
        return in_float64(self.row.twin, inputs[0], dict(self.params))


class _ByName:
    """The `f` argument of the catalogue's derivatives: `f.add(a, b)` is `apply("add", a, b)`.

    It is passed in because the catalogue cannot import this module.
    """

    def __getattr__(self, name: str) -> Callable[..., Value]:
        return partial(apply, name)

    @staticmethod
    def in_float32(x: Value) -> Value:
        return cast(x, FLOAT32)


def pointwise(op: Op, operands: Sequence[Value], dtype: DType) -> Value:
    """Broadcasts the operands and applies `op` to them.

    The result has the memory order of the first operand that is not broadcast. So a permuted input,
    such as a channels-last image, gives a result that is permuted the same way.
    """
    shape = broadcast_shapes(op.label, *(operand.shape for operand in operands))
    operands = [operand.expand(shape) for operand in operands]
    lead = next((x.view for x in operands if not x.view.is_broadcast), View.row_major(shape))
    order = lead.memory_order()
    inputs = [operand.permute(order) for operand in operands]
    result = make(op, inputs, inputs[0].shape, dtype).permute(inverse_order(order))
    # Copy that operand's strides exactly if possible. The stride of an axis of size 1 has no
    # effect, but users compare strides.
    same = lead._replace(offset=0)
    return Value(result.node, same) if same.covers(result.size) and result.size else result


def cast(x: Value, dtype: DType) -> Value:
    """Converts `x` to `dtype`. Floats are truncated to integers, and any nonzero value is True."""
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
    """Like `cast`, but first clamps to the finite range of `dtype`. Infinities are clamped too.

    Both ends of the range must be exact in float32. They are for every float type, and for integers
    of up to 16 bits.
    """
    form = FORMATS[dtype]
    return cast(apply("clip", cast(x, FLOAT32), min=form.least, max=form.greatest), dtype)


def round_to_half(x: Value, dtype: DType, is_optional: bool = False) -> Value:
    return pointwise(ExplicitCast(is_optional), (x,), dtype)


def bit_cast(x: Value, dtype: DType) -> Value:
    """Reinterprets the bits of `x` as another dtype of the same width."""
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
    """Returns the dtype that the operands promote to.

    A Python scalar takes on the tensors' dtype, with these exceptions: a float with integer or bool
    tensors gives float32, an int with bool tensors gives int64, and numbers alone give float32.
    """
    dtype = promote(BOOL, *(x.dtype for x in operands if isinstance(x, Value)))
    types = [x.type if isinstance(x, Variable) else type(x) for x in operands]
    numbers = [kind for kind in types if kind not in (Value, bool)]
    if is_float(dtype) or not numbers:
        return dtype
    if any(issubclass(kind, float) for kind in numbers) or len(numbers) == len(operands):
        return FLOAT32
    return INT64 if dtype == BOOL else dtype


def _in_registers(label: str, operand: Operand, dtype: DType) -> Value:
    """Makes `operand` a float value if `dtype` is a float type, or else an integer value.

    A float is not rounded to `dtype`, so it keeps its precision until the op's result is rounded.
    """
    if isinstance(operand, Value):
        return operand if is_float(operand.dtype) == is_float(dtype) else cast(operand, FLOAT32)
    return full((), operand, FLOAT32 if is_float(dtype) else dtype, label)


def apply(name: str, /, *operands: Operand, dtype: DType | None = None, **params: Any) -> Value:
    """Applies the catalogue's function `name`. `dtype`, if given, overrides the result's dtype."""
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
        # A bool is held as 0 or 1, and inverting all bits would make both of them nonzero.
        return apply("equal", *given, False, dtype=dtype)
    elif row.types is Types.NUMBERS and common == BOOL:
        raise DTypeError(f"{name}: does not take bool. Convert it with .astype('float32').")
    elif row.types is Types.COMPARISON:
        common, result = common if is_float(common) else register_dtype(common), BOOL
        if is_half(common):
            # Round scalars to the 16-bit type too, so that a tensor made from 0.1 equals 0.1.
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
    """Returns `grad` times the activation's slope.

    `saved` is the output of the forward pass if `from_output`, or else its input.
    """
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
    """True division: integer operands give float32."""
    if is_float(common_type(a, b)):
        return apply("divide", a, b)
    return apply("divide", *(_in_registers("divide", x, FLOAT32) for x in (a, b)))


def negate(x: Value) -> Value:
    return apply("negate", x)


def power(base: Operand, exponent: Operand) -> Value:
    """Returns base ** exponent. A constant exponent of 2 becomes a single multiplication."""
    dtype = common_type(base, exponent)
    if isinstance(base, Value) and base.dtype == dtype and _known_number(exponent) == 2:
        shape = exponent.shape if isinstance(exponent, Value) else ()
        return multiply(base, base.expand(broadcast_shapes("pow", base.shape, shape)))
    return apply("pow", base, exponent)


def _known_number(operand: Operand) -> float | None:
    if not isinstance(operand, Value):
        return None if isinstance(operand, Variable) else operand
    return operand.node.op.number if isinstance(operand.node.op, Scalar) else None
