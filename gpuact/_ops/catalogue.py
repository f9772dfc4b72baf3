"""The table of elementwise functions. Each row is a `Function`, which documents the fields.

Gradients, constant folding, the elementwise ONNX operators and the public activation functions are
all derived from this table.
"""

import math
from typing import Any

import numpy as np

from gpuact._core.dtypes import FLOAT16, FLOAT32, DType
from gpuact._ops import twins
from gpuact._ops.elementary import ELEMENTARY
from gpuact._ops.function import (
    BOUND,
    DIVISOR,
    GELU_FORM,
    OPTIONAL_BOUND,
    REQUIRED,
    WIDTH,
    Function,
    Kernel,
    Types,
)
from gpuact._ops.twins import bound, times


def _always(**_: Any) -> bool:
    return True


def _lower_hardsigmoid(alpha: float, beta: float) -> Kernel:
    # Near its root, alpha * x + beta loses digits to cancellation, so the kernel computes
    # alpha * (x - root) instead. If alpha is too small to divide by, the plain form is used.
    if abs(alpha) * 2.0**100 <= max(abs(beta), 1):
        return "hardsigmoid", (alpha, beta, 0.0, 0.0)
    return "hardsigmoid", (alpha, 0.0, -beta / alpha, (1 - beta) / alpha)


def _lower_clip(min: float | None, max: float | None) -> Kernel:
    return "clip", (-math.inf if min is None else min, math.inf if max is None else max)


def _is_invertible(a: float) -> bool:
    return DIVISOR.admits(a)


_ACTIVATIONS = (
    Function(
        "relu",
        "max(x, 0)",
        lambda x: np.maximum(x, 0),
        like_onnx="Relu",
        torch="relu",
        mps="ReLU",
        timvx="Relu",
        output_suffices=_always,
    ),
    Function(
        "relu1",
        "clamp(x, -1, 1)",
        lambda x: np.clip(x, -1, 1),
        like_onnx="Clip",
        torch="hardtanh",
        timvx="Relu1",
        output_suffices=_always,
    ),
    Function(
        "relu6",
        "clamp(x, 0, 6)",
        lambda x: np.clip(x, 0, 6),
        like_onnx="Clip",
        torch="relu6",
        mps="ReLUN",
        timvx="Relu6",
        output_suffices=_always,
    ),
    Function(
        "leaky_relu",
        "x if x > 0, else negative_slope * x",
        lambda x, negative_slope: np.where(x > 0, x, times(negative_slope, x)),
        {"negative_slope": 0.01},
        onnx="LeakyRelu",
        onnx_attributes={"negative_slope": "alpha"},
        torch="leaky_relu",
        mps="ReLU",
        timvx="LeakyRelu",
        output_suffices=lambda negative_slope: negative_slope >= 0,
    ),
    Function(
        "elu",
        "x if x > 0, else alpha * (exp(x) - 1)",
        lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
        {"alpha": 1.0},
        onnx="Elu",
        torch="elu",
        mps="ELU",
        timvx="Elu",
    ),
    Function(
        "sigmoid",
        "1 / (1 + exp(-x))",
        twins.sigmoid,
        onnx="Sigmoid",
        torch="sigmoid",
        mps="Sigmoid",
        timvx="Sigmoid",
        output_suffices=_always,
    ),
    Function(
        "hardsigmoid",
        "clamp(alpha * x + beta, 0, 1)",
        lambda x, alpha, beta: np.clip(twins.hard_line(x, alpha, beta), 0, 1),
        {"alpha": 1 / 6, "beta": 0.5},
        onnx="HardSigmoid",
        torch="hardsigmoid",
        mps="HardSigmoid",
        timvx="HardSigmoid",
        lower=_lower_hardsigmoid,
    ),
    Function(
        "hardswish",
        "x * clamp((x + 3) / 6, 0, 1)",
        lambda x: times(x, np.clip((x + 3) / 6, 0, 1)),
        onnx="HardSwish",
        torch="hardswish",
        timvx="HardSwish",
    ),
    Function(
        "softplus",
        "x if beta * x > threshold, else log(1 + exp(beta * x)) / beta",
        twins.softplus,
        {"beta": 1.0, "threshold": 20.0},
        onnx="Softplus",
        torch="softplus",
        mps="SoftPlus",
        timvx="SoftRelu",
        domains={"beta": DIVISOR, "threshold": BOUND},
        lower=lambda beta, threshold: ("softplus", (beta, 1 / beta, threshold)),
    ),
    Function(
        "mish",
        "x * tanh(log(1 + exp(x)))",
        lambda x: times(x, np.tanh(twins.log_one_plus_exp(x))),
        onnx="Mish",
        torch="mish",
        timvx="Mish",
    ),
    Function(
        "tanh",
        "tanh(x)",
        np.tanh,
        onnx="Tanh",
        torch="tanh",
        mps="TanH",
        timvx="Tanh",
        output_suffices=_always,
    ),
    Function(
        "scaled_tanh",
        "a * tanh(b * x)",
        lambda x, a, b: a * np.tanh(times(b, x)),
        {"a": 1.0, "b": 1.0},
        mps="TanH",
        lower=lambda a, b: ("scaled_tanh", (a, b, 1 / a if _is_invertible(a) else 0.0)),
        output_suffices=lambda a, b: _is_invertible(a),
    ),
    Function(
        "gelu",
        "x * Phi(x), with Phi the normal distribution function or its 'tanh' approximation",
        twins.gelu,
        {"approximate": "none"},
        onnx="Gelu",
        torch="gelu",
        mps="GeLU",
        timvx="Gelu",
        domains={"approximate": GELU_FORM},
        lower=lambda approximate: ("gelu_tanh" if approximate == "tanh" else "gelu", ()),
    ),
    Function(
        "silu",
        "x * sigmoid(x)",
        lambda x: times(x, twins.sigmoid(x)),
        like_onnx="Swish",
        torch="silu",
        timvx="Swish",
    ),
    Function(
        "swish",
        "x * sigmoid(alpha * x)",
        lambda x, alpha: times(x, twins.sigmoid(times(alpha, x))),
        {"alpha": 1.0},
        onnx="Swish",
        timvx="Swish",
    ),
    Function(
        "selu",
        "1.0507 * elu(x, alpha=1.6733)",
        lambda x: twins.SELU_GAIN * np.where(x > 0, x, twins.SELU_ALPHA * np.expm1(x)),
        like_onnx="Selu",
        torch="selu",
        timvx="Selu",
    ),
    Function(
        "celu",
        "x if x > 0, else alpha * (exp(x / alpha) - 1)",
        lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x / alpha)),
        {"alpha": 1.0},
        onnx="Celu",
        torch="celu",
        timvx="Celu",
        domains={"alpha": DIVISOR},
        lower=lambda alpha: ("celu", (alpha, 1 / alpha)),
    ),
    Function(
        "hardtanh",
        "clamp(x, min_val, max_val)",
        lambda x, min_val, max_val: twins.clip(x, min_val, max_val),
        {"min_val": -1.0, "max_val": 1.0},
        like_onnx="Clip",
        torch="hardtanh",
        timvx="Clip",
        domains={"min_val": BOUND, "max_val": BOUND},
        ordered=("min_val", "max_val"),
    ),
    Function(
        "clip",
        "minimum(maximum(x, min), max)",
        twins.clip,
        {"min": None, "max": None},
        like_onnx="Clip",
        torch="clamp",
        timvx="Clip",
        domains={"min": OPTIONAL_BOUND, "max": OPTIONAL_BOUND},
        lower=_lower_clip,
    ),
    Function(
        "softsign",
        "x / (1 + abs(x))",
        lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x))),
        onnx="Softsign",
        torch="softsign",
        mps="SoftSign",
        timvx="SoftSign",
    ),
    Function(
        "logsigmoid", "log(sigmoid(x))", lambda x: -twins.log_one_plus_exp(-x), torch="logsigmoid"
    ),
    Function("tanhshrink", "x - tanh(x)", twins.tanhshrink, torch="tanhshrink"),
    Function(
        "hardshrink",
        "x if abs(x) > lambd, else 0",
        lambda x, lambd: np.where(np.abs(x) > bound(lambd), x, 0),
        {"lambd": 0.5},
        like_onnx="Shrink",
        torch="hardshrink",
    ),
    Function(
        "softshrink",
        "x - clamp(x, -lambd, lambd)",
        lambda x, lambd: x - twins.clip(x, -lambd, lambd),
        {"lambd": 0.5},
        like_onnx="Shrink",
        torch="softshrink",
        domains={"lambd": WIDTH},
    ),
    Function(
        "threshold",
        "x if x > threshold, else value",
        lambda x, threshold, value: np.where(x > bound(threshold), x, value),
        {"threshold": REQUIRED, "value": REQUIRED},
        like_onnx="ThresholdedRelu",
        torch="threshold",
        domains={"threshold": BOUND, "value": BOUND},
    ),
    Function(
        "abs",
        "abs(x)",
        np.abs,
        types=Types.ANY,
        onnx="Abs",
        torch="abs",
        mps="Absolute",
        timvx="Abs",
    ),
    Function(
        "exp",
        "exp(x)",
        np.exp,
        onnx="Exp",
        torch="exp",
        mps="Exponential",
        timvx="Exp",
        output_suffices=_always,
    ),
    Function("log", "log(x)", np.log, onnx="Log", torch="log", mps="Logarithm", timvx="Log"),
    Function(
        "sqrt",
        "sqrt(x)",
        np.sqrt,
        onnx="Sqrt",
        torch="sqrt",
        mps="Power",
        timvx="Sqrt",
        output_suffices=_always,
    ),
    Function("erf", "erf(x)", twins.erf, like_onnx="Erf", torch="erf", timvx="Erf"),
    Function(
        "sign",
        "-1, 0 or 1, as x is below, at or above 0",
        np.sign,
        types=Types.NUMBERS,
        onnx="Sign",
        torch="sign",
        timvx="Sign",
    ),
    Function("atan", "atan(x)", np.arctan, onnx="Atan", torch="atan"),
)


def _share_of_winner(f: Any, grad: Any, loser: Any, winner: Any) -> Any:
    """Returns the gradient of maximum or minimum for one operand.

    It is `grad` where winner > loser, and 0 where winner < loser. A tie gets half, as in PyTorch.
    """
    tied = f.where(f.equal(loser, winner), f.multiply(grad, 0.5), grad)
    return f.where(f.less(winner, loser), 0, tied)


def _pow_by_base(f: Any, grad: Any, result: Any, base: Any, exponent: Any) -> Any:
    slope = f.multiply(exponent, f.pow(base, f.subtract(exponent, 1)))
    return f.multiply(grad, f.where(f.equal(exponent, 0), 0, slope))


def _pow_by_exponent(f: Any, grad: Any, result: Any, base: Any, exponent: Any) -> Any:
    slope = f.multiply(result, f.log(base, dtype=FLOAT32))
    return f.multiply(grad, f.where(f.equal(base, 0), 0, slope))


def _comparison(name: str, formula: str, onnx: str = "") -> Function:
    return Function(
        name, formula, getattr(np, name), types=Types.COMPARISON, derivatives=(), onnx=onnx
    )


def _flat(*_: Any) -> None:
    """The derivative of a step function, which is zero."""


def _rounding(name: str, formula: str, onnx: str = "") -> Function:
    return Function(name, formula, getattr(np, name), derivatives=(_flat,), onnx=onnx)


def _bitwise(name: str, formula: str, twin: Any, onnx: str) -> Function:
    return Function(name, formula, twin, types=Types.BITS, derivatives=(), onnx=onnx)


def _shift(name: str, formula: str, twin: Any) -> Function:
    return Function(name, formula, twin, types=Types.INTEGERS, derivatives=())


def _next_after(name: str, dtype: DType) -> Function:
    return Function(
        name,
        f"the {dtype} that follows a, in the direction of b",
        lambda a, b: twins.next_after(a.astype(dtype), b.astype(dtype)),
        derivatives=(lambda f, g, y, a, b: f.where(f.equal(a, b), 0, g), _flat),
    )


# In the derivatives, `f` applies functions of this table, `g` is the gradient of the result, and
# `y` is the result. The operands follow.
_ARITHMETIC = (
    Function(
        "add",
        "a + b",
        np.add,
        types=Types.NUMBERS,
        derivatives=(lambda f, g, y, a, b: g, lambda f, g, y, a, b: g),
        onnx="Add",
    ),
    Function(
        "subtract",
        "a - b",
        np.subtract,
        types=Types.NUMBERS,
        derivatives=(lambda f, g, y, a, b: g, lambda f, g, y, a, b: f.negate(g)),
        onnx="Sub",
    ),
    Function(
        "multiply",
        "a * b",
        np.multiply,
        types=Types.ANY,
        derivatives=(
            lambda f, g, y, a, b: f.multiply(g, b),
            lambda f, g, y, a, b: f.multiply(g, a),
        ),
        onnx="Mul",
    ),
    Function(
        "divide",
        "a / b, which for integers is rounded toward zero",
        twins.divide,
        types=Types.NUMBERS,
        derivatives=(
            lambda f, g, y, a, b: f.divide(g, b),
            lambda f, g, y, a, b: f.negate(f.multiply(g, f.divide(y, b))),
        ),
        onnx="Div",
    ),
    Function(
        "negate",
        "-a",
        np.negative,
        types=Types.NUMBERS,
        derivatives=(lambda f, g, y, a: f.negate(g),),
        onnx="Neg",
    ),
    Function(
        "pow",
        "a ** b",
        twins.power,
        types=Types.NUMBERS,
        derivatives=(_pow_by_base, _pow_by_exponent),
    ),
    Function(
        "floor_divide",
        "a / b, rounded down",
        twins.floor_divide,
        types=Types.NUMBERS,
        derivatives=(_flat, _flat),
    ),
    Function("fmod", "a mod b, with the sign of a", np.fmod, types=Types.NUMBERS, derivatives=()),
    Function(
        "remainder",
        "a mod b, with the sign of b",
        np.remainder,
        types=Types.NUMBERS,
        derivatives=(
            lambda f, g, y, a, b: g,
            lambda f, g, y, a, b: f.negate(f.multiply(g, f.floor_divide(a, b, dtype=FLOAT32))),
        ),
    ),
    Function(
        "copysign",
        "abs(a), with the sign of b",
        np.copysign,
        derivatives=(lambda f, g, y, a, b: f.chain(f.multiply(f.sign(a), f.sign(y)), g), _flat),
    ),
    _next_after("nextafter", FLOAT32),
    _next_after("nextafter_half", FLOAT16),
    Function(
        "maximum",
        "the larger of a and b",
        np.maximum,
        types=Types.ANY,
        derivatives=(
            lambda f, g, y, a, b: _share_of_winner(f, g, b, a),
            lambda f, g, y, a, b: _share_of_winner(f, g, a, b),
        ),
    ),
    Function(
        "minimum",
        "the smaller of a and b",
        np.minimum,
        types=Types.ANY,
        derivatives=(
            lambda f, g, y, a, b: _share_of_winner(f, g, a, b),
            lambda f, g, y, a, b: _share_of_winner(f, g, b, a),
        ),
    ),
    _comparison("equal", "a == b", "Equal"),
    _comparison("not_equal", "a != b", "Xor"),
    _comparison("less", "a < b", "Less"),
    _comparison("less_equal", "a <= b", "LessOrEqual"),
    _bitwise("bitwise_and", "a & b", np.bitwise_and, "BitwiseAnd"),
    _bitwise("bitwise_or", "a | b", np.bitwise_or, "BitwiseOr"),
    _bitwise("bitwise_xor", "a ^ b", np.bitwise_xor, "BitwiseXor"),
    _bitwise("bitwise_not", "~a", np.invert, "BitwiseNot"),
    _shift("shift_left", "a << b, and 0 for a negative b", np.left_shift),
    _shift("shift_right", "a >> b, and only the sign of a for a negative b", np.right_shift),
    Function(
        "where",
        "a if c, else b",
        np.where,
        types=Types.CHOICE,
        derivatives=(
            lambda f, g, y, c, a, b: None,
            lambda f, g, y, c, a, b: f.where(c, g, 0),
            lambda f, g, y, c, a, b: f.where(c, 0, g),
        ),
        onnx="Where",
    ),
    _rounding("floor", "a, rounded down", "Floor"),
    _rounding("ceil", "a, rounded up", "Ceil"),
    _rounding("round", "a, rounded to nearest, ties to even", "Round"),
    _rounding("trunc", "a, rounded toward zero"),
    Function(
        "prelu",
        "x if x > 0, else w * x",
        lambda x, w: np.where((x > 0) | np.isnan(x), x, times(w, x)),
        derivatives=(
            lambda f, g, y, x, w: f.where(f.less(0, x), g, f.multiply(g, w)),
            lambda f, g, y, x, w: f.where(f.less(0, x), 0, f.multiply(g, x)),
        ),
    ),
    # One step of the chain rule, for an activation's backward pass. The op that computes `slope`
    # has no gradient, so a second derivative raises an error that names that op.
    Function(
        "chain",
        "slope * grad, and 0 where the slope is 0",
        lambda slope, grad: np.where(slope == 0, 0, slope * grad),
        derivatives=(
            lambda f, g, y, slope, grad: f.multiply(g, grad),
            lambda f, g, y, slope, grad: f.chain(slope, g),
        ),
    ),
)

# CATALOGUE has the activations, each of which is a public function. FUNCTIONS has every row.
CATALOGUE: dict[str, Function] = {row.name: row for row in _ACTIVATIONS}
FUNCTIONS: dict[str, Function] = CATALOGUE | {row.name: row for row in (*_ARITHMETIC, *ELEMENTARY)}
