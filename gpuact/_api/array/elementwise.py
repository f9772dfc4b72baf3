"""The elementwise functions that are not activations.

A function of two operands broadcasts them, and accepts a plain number as either one.
"""

import numbers

import numpy as np

from gpuact._api import builders
from gpuact._api.signature import public
from gpuact._api.tensor import Tensor, TensorLike, call, call_with_scalars
from gpuact._ops import elementwise, pointwise
from gpuact._ops.catalogue import FUNCTIONS
from gpuact._ops.function import Types

__all__ = [
    "acos",
    "acosh",
    "add",
    "asin",
    "asinh",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "ceil",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "equal",
    "expm1",
    "floor",
    "floor_divide",
    "greater",
    "greater_equal",
    "hypot",
    "imag",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "multiply",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "real",
    "reciprocal",
    "remainder",
    "round",
    "signbit",
    "sin",
    "sinh",
    "square",
    "subtract",
    "tan",
    "trunc",
]


def _binary(name: str, x1: TensorLike, x2: TensorLike, out: Tensor | None) -> Tensor:
    are_integers = isinstance(x1, numbers.Integral) and isinstance(x2, numbers.Integral)
    if are_integers and FUNCTIONS[name].types is not Types.FLOATS:
        # Two plain numbers would be computed in float32. An int64 array keeps the result an
        # integer.
        x1 = np.asarray(x1)
    return call_with_scalars(builders.pairwise, (x1, x2), (name,), out)


@public
def add(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns x1 + x2.

    >>> ga.add([1.0, 2.0], 0.5).numpy()
    array([1.5, 2.5], dtype=float32)
    """
    return _binary("add", x1, x2, out)


@public
def subtract(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns x1 − x2.

    >>> ga.subtract(1, [1.0, 2.5]).numpy()
    array([ 0. , -1.5], dtype=float32)
    """
    return _binary("subtract", x1, x2, out)


@public
def multiply(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns x1 · x2.

    >>> ga.multiply([1, 2], 3).numpy()
    array([3, 6])
    """
    return _binary("multiply", x1, x2, out)


@public
def divide(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns x1 / x2. Dividing integers gives float32.

    >>> ga.divide([1, 3], 2).numpy()
    array([0.5, 1.5], dtype=float32)
    """
    return call_with_scalars(pointwise.divide, (x1, x2), out=out)


@public
def floor_divide(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns the exact quotient x1 / x2, rounded down. An integer divided by 0 gives 0.

    >>> ga.floor_divide([7, -7], 2).numpy()
    array([ 3, -4])
    """
    return _binary("floor_divide", x1, x2, out)


@public
def remainder(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns x1 modulo x2, with the sign of x2. An integer modulo 0 is 0.

    >>> ga.remainder([7, -7], 3).numpy()
    array([1, 2])
    """
    return _binary("remainder", x1, x2, out)


@public
def negative(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns −x.

    >>> ga.negative([1, -2]).numpy()
    array([-1,  2])
    """
    return call(builders.unary, (x,), ("negate",), out)


@public
def positive(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns +x, which is a copy of x.

    >>> ga.positive([1, -2]).numpy()
    array([ 1, -2])
    """
    return call(elementwise.positive, (x,), out=out)


@public
def square(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns x · x.

    >>> ga.square([3, -2]).numpy()
    array([9, 4])
    """
    return call(elementwise.square, (x,), out=out)


@public
def reciprocal(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns 1 / x. For integers, the result is float32.

    >>> ga.reciprocal([4.0, -0.5]).numpy()
    array([ 0.25, -2.  ], dtype=float32)
    """
    return call_with_scalars(pointwise.divide, (1.0, x), out=out)


@public
def copysign(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns the magnitude of x1 with the sign bit of x2.

    >>> ga.copysign([1.0, -2.0], -0.0).numpy()
    array([-1., -2.], dtype=float32)
    """
    return _binary("copysign", x1, x2, out)


@public
def nextafter(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns the next representable float after x1, in the direction of x2.

    >>> ga.nextafter([1.0, 0.0], 2).numpy()
    array([1.0000001e+00, 1.4012985e-45], dtype=float32)
    """
    return call_with_scalars(elementwise.nextafter, (x1, x2), out=out)


@public
def hypot(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns sqrt(x1² + x2²), without overflow in the intermediate results.

    >>> ga.hypot([3.0, 0.0], 4).numpy()
    array([5., 4.], dtype=float32)
    """
    return _binary("hypot", x1, x2, out)


@public
def floor(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Rounds x down. Integers keep their dtype and value.

    >>> ga.floor([1.5, -1.5]).numpy()
    array([ 1., -2.], dtype=float32)
    """
    return call(elementwise.rounded, (x,), ("floor",), out)


@public
def ceil(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Rounds x up. Integers keep their dtype and value.

    >>> ga.ceil([1.5, -1.5]).numpy()
    array([ 2., -1.], dtype=float32)
    """
    return call(elementwise.rounded, (x,), ("ceil",), out)


@public
def trunc(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Rounds x toward zero. Integers keep their dtype and value.

    >>> ga.trunc([1.5, -1.5]).numpy()
    array([ 1., -1.], dtype=float32)
    """
    return call(elementwise.rounded, (x,), ("trunc",), out)


@public
def round(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Rounds x to the nearest integer, with ties to even. Integers keep their dtype and value.

    >>> ga.round([1.5, 2.5]).numpy()
    array([2., 2.], dtype=float32)
    """
    return call(elementwise.rounded, (x,), ("round",), out)


@public
def expm1(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns exp(x) − 1, accurately even when x is near 0.

    >>> ga.expm1([1e-10, 0.0]).numpy()
    array([1.e-10, 0.e+00], dtype=float32)
    """
    return call(builders.unary, (x,), ("expm1",), out)


@public
def log1p(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns log(1 + x), accurately even when x is near 0.

    >>> ga.log1p([1e-10, 0.0]).numpy()
    array([1.e-10, 0.e+00], dtype=float32)
    """
    return call(builders.unary, (x,), ("log1p",), out)


@public
def log2(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns the base-2 logarithm of x.

    >>> ga.log2([8.0, 0.5]).numpy()
    array([ 3., -1.], dtype=float32)
    """
    return call(builders.unary, (x,), ("log2",), out)


@public
def log10(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns the base-10 logarithm of x.

    >>> ga.log10([1000.0, 1.0]).numpy()
    array([3., 0.], dtype=float32)
    """
    return call(builders.unary, (x,), ("log10",), out)


@public
def logaddexp(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns log(exp(x1) + exp(x2)), without overflow in the intermediate results.

    >>> ga.logaddexp([1000.0, -np.inf], 2).numpy()
    array([1000.,    2.], dtype=float32)
    """
    return _binary("logaddexp", x1, x2, out)


@public
def sin(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns the sine of x, which is in radians.

    >>> ga.sin([0.0, 1.0]).numpy().round(3)
    array([0.   , 0.841], dtype=float32)
    """
    return call(builders.unary, (x,), ("sin",), out)


@public
def cos(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns the cosine of x, which is in radians.

    >>> ga.cos([0.0, 1.0]).numpy().round(3)
    array([1.  , 0.54], dtype=float32)
    """
    return call(builders.unary, (x,), ("cos",), out)


@public
def tan(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns the tangent of x, which is in radians.

    >>> ga.tan([0.0, 1.0]).numpy().round(3)
    array([0.   , 1.557], dtype=float32)
    """
    return call(builders.unary, (x,), ("tan",), out)


@public
def asin(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns the inverse sine of x, from −π/2 to π/2.

    >>> ga.asin([0.0, 1.0]).numpy().round(3)
    array([0.   , 1.571], dtype=float32)
    """
    return call(builders.unary, (x,), ("asin",), out)


@public
def acos(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns the inverse cosine of x, from 0 to π.

    >>> ga.acos([1.0, -1.0]).numpy().round(3)
    array([0.   , 3.142], dtype=float32)
    """
    return call(builders.unary, (x,), ("acos",), out)


@public
def atan2(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns the angle of the point (x2, x1) from the positive x-axis, from −π to π.

    >>> ga.atan2([1.0, -1.0], -1).numpy().round(3)
    array([ 2.356, -2.356], dtype=float32)
    """
    return _binary("atan2", x1, x2, out)


@public
def sinh(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns the hyperbolic sine of x.

    >>> ga.sinh([0.0, 1.0]).numpy().round(3)
    array([0.   , 1.175], dtype=float32)
    """
    return call(builders.unary, (x,), ("sinh",), out)


@public
def cosh(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns the hyperbolic cosine of x.

    >>> ga.cosh([0.0, 1.0]).numpy().round(3)
    array([1.   , 1.543], dtype=float32)
    """
    return call(builders.unary, (x,), ("cosh",), out)


@public
def asinh(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns the inverse hyperbolic sine of x.

    >>> ga.asinh([0.0, 1.0]).numpy().round(3)
    array([0.   , 0.881], dtype=float32)
    """
    return call(builders.unary, (x,), ("asinh",), out)


@public
def acosh(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns the inverse hyperbolic cosine of x.

    >>> ga.acosh([1.0, 2.0]).numpy().round(3)
    array([0.   , 1.317], dtype=float32)
    """
    return call(builders.unary, (x,), ("acosh",), out)


@public
def atanh(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns the inverse hyperbolic tangent of x.

    >>> ga.atanh([0.0, 0.5]).numpy().round(3)
    array([0.   , 0.549], dtype=float32)
    """
    return call(builders.unary, (x,), ("atanh",), out)


@public
def equal(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns x1 == x2.

    >>> ga.equal([1, 2], 2).numpy()
    array([False,  True])
    """
    return _binary("equal", x1, x2, out)


@public
def not_equal(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns x1 != x2.

    >>> ga.not_equal([1, 2], 2).numpy()
    array([ True, False])
    """
    return _binary("not_equal", x1, x2, out)


@public
def less(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns x1 < x2.

    >>> ga.less([1, 2], 2).numpy()
    array([ True, False])
    """
    return _binary("less", x1, x2, out)


@public
def less_equal(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns x1 <= x2.

    >>> ga.less_equal([2, 3], 2).numpy()
    array([ True, False])
    """
    return _binary("less_equal", x1, x2, out)


@public
def greater(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns x1 > x2.

    >>> ga.greater([2, 3], 2).numpy()
    array([False,  True])
    """
    return _binary("less", x2, x1, out)


@public
def greater_equal(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns x1 >= x2.

    >>> ga.greater_equal([1, 2], 2).numpy()
    array([False,  True])
    """
    return _binary("less_equal", x2, x1, out)


@public
def isnan(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Tests whether each element is NaN.

    >>> ga.isnan([np.nan, np.inf, 1.0]).numpy()
    array([ True, False, False])
    """
    return call(elementwise.isnan, (x,), out=out)


@public
def isinf(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Tests whether each element is +inf or −inf.

    >>> ga.isinf([np.nan, -np.inf, 1.0]).numpy()
    array([False,  True, False])
    """
    return call(elementwise.isinf, (x,), out=out)


@public
def isfinite(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Tests whether each element is neither NaN nor infinite.

    >>> ga.isfinite([np.nan, np.inf, 1.0]).numpy()
    array([False, False,  True])
    """
    return call(elementwise.isfinite, (x,), out=out)


@public
def signbit(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Tests whether each element's sign bit is set. It is set for −0.

    >>> ga.signbit([-0.0, 0.0]).numpy()
    array([ True, False])
    """
    return call(elementwise.signbit, (x,), out=out)


@public
def logical_and(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Tests whether both x1 and x2 are true. Any nonzero value counts as true.

    >>> ga.logical_and([True, False], True).numpy()
    array([ True, False])
    """
    return call_with_scalars(elementwise.logical, (x1, x2), ("bitwise_and",), out)


@public
def logical_or(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Tests whether x1 or x2 is true. Any nonzero value counts as true.

    >>> ga.logical_or([True, False], False).numpy()
    array([ True, False])
    """
    return call_with_scalars(elementwise.logical, (x1, x2), ("bitwise_or",), out)


@public
def logical_xor(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Tests whether exactly one of x1 and x2 is true. Any nonzero value counts as true.

    >>> ga.logical_xor([True, False], True).numpy()
    array([False,  True])
    """
    return call_with_scalars(elementwise.logical, (x1, x2), ("bitwise_xor",), out)


@public
def logical_not(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Tests whether each element is false or zero.

    >>> ga.logical_not([True, False]).numpy()
    array([False,  True])
    """
    return call(elementwise.logical_not, (x,), out=out)


@public
def bitwise_and(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns x1 & x2, for integers or bools.

    >>> ga.bitwise_and([5, 6], 3).numpy()
    array([1, 2])
    """
    return _binary("bitwise_and", x1, x2, out)


@public
def bitwise_or(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns x1 | x2, for integers or bools.

    >>> ga.bitwise_or([4, 8], 3).numpy()
    array([ 7, 11])
    """
    return _binary("bitwise_or", x1, x2, out)


@public
def bitwise_xor(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns x1 ^ x2, for integers or bools.

    >>> ga.bitwise_xor([5, 6], 3).numpy()
    array([6, 5])
    """
    return _binary("bitwise_xor", x1, x2, out)


@public
def bitwise_invert(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns ~x, for integers or bools.

    >>> ga.bitwise_invert([0, 5]).numpy()
    array([-1, -6])
    """
    return call(builders.unary, (x,), ("bitwise_not",), out)


@public
def bitwise_left_shift(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns x1 << x2, for integers. A shift count that is negative or too large gives 0.

    >>> ga.bitwise_left_shift([1, 3], 2).numpy()
    array([ 4, 12])
    """
    return _binary("shift_left", x1, x2, out)


@public
def bitwise_right_shift(x1: TensorLike, x2: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns x1 >> x2, for integers. The shift is arithmetic, so negative numbers stay negative.

    >>> ga.bitwise_right_shift([8, -8], 2).numpy()
    array([ 2, -2])
    """
    return _binary("shift_right", x1, x2, out)


@public
def real(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns the real part of x. gpuact has no complex tensors, so this is a copy of x.

    >>> ga.real([1.0, 2.0]).numpy()
    array([1., 2.], dtype=float32)
    """
    return call(pointwise.clone, (x,), out=out)


@public
def imag(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns the imaginary part of x. gpuact has no complex tensors, so this is all zeros.

    >>> ga.imag([1.0, 2.0]).numpy()
    array([0., 0.], dtype=float32)
    """
    return call(elementwise.imaginary_part, (x,), out=out)


@public
def conj(x: TensorLike, /, *, out: Tensor | None = None) -> Tensor:
    """Returns the complex conjugate of x. gpuact has no complex tensors, so this is a copy of x.

    >>> ga.conj([1.0, 2.0]).numpy()
    array([1., 2.], dtype=float32)
    """
    return call(pointwise.clone, (x,), out=out)
