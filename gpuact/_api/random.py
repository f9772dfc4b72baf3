"""The `Generator` class behind `ga.random`, and the checks on its arguments."""

import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from gpuact._api.compile import device_among
from gpuact._api.random_state import RandomState, key_for
from gpuact._api.signature import public
from gpuact._api.tensor import Tensor, TensorLike, call, call_with_scalars, tensor
from gpuact._api.trace import active, tracing
from gpuact._api.upload import as_array, resolve_device
from gpuact._core.dtypes import FLOAT32, FORMATS, INT64, Array, DType, as_dtype, is_float
from gpuact._core.errors import DTypeError, ParameterError, ShapeError
from gpuact._core.view import Shape
from gpuact._ops import random
from gpuact._ops.indexing import as_ints, broadcast_shapes, resolve_axis
from gpuact._ops.node import Value, check_size, full
from gpuact._ops.pointwise import Operand, add, apply, cast, multiply, subtract
from gpuact._runtime.device import Device

Size: TypeAlias = int | Sequence[int] | None
# A parameter of a distribution. An array's values are checked. A tensor's values are on the device,
# so they are not.
Parameter: TypeAlias = Tensor | Array

_SIZE_ADVICE = "If you meant to give a shape, pass it as size=."


class Generator:
    """A source of random tensors, which are computed on the device. Make one with `default_rng`.

    The same seed gives the same bits on every adapter, in eager calls and in compiled functions. If
    you use one generator on several devices, each device goes through the same sequence
    independently. A pickled or copied generator continues from the point where it was saved.

    The parameters of a distribution may be arrays or tensors, and are broadcast to `size`. Without
    `size`, the result has the shape of the parameters.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._state = RandomState(key_for("default_rng", seed), is_seeded=seed is not None)

    def __getstate__(self) -> tuple[int, int]:
        return self._state.position()

    def __setstate__(self, position: tuple[int, int]) -> None:
        self._state = RandomState(*position)

    @public
    def uniform(
        self,
        low: TensorLike = 0.0,
        high: TensorLike = 1.0,
        size: Size = None,
        *,
        dtype: DTypeLike | None = None,
        device: Device | None = None,
    ) -> Tensor:
        """Draws floats uniformly from [low, high). `dtype` is float32 (the default) or float16."""
        chosen = _float_dtype("uniform", dtype)
        bounds = _parameters("uniform", size, low=low, high=high)
        shape = _result_shape("uniform", size, *(x.shape for x in bounds))
        known = [x for x in bounds if not isinstance(x, Tensor)]
        if not all((np.abs(np.float64(x)) <= FORMATS[chosen].greatest).all() for x in known):
            raise ParameterError(
                f"uniform: low and high must be finite, and within the range of {chosen}."
            )
        if len(known) == 2 and (known[0] > known[1]).any():
            raise ParameterError(
                f"uniform: low is {low!r}, which is above high, {high!r}. {_SIZE_ADVICE}"
            )
        key = self._key("uniform", device, bounds)
        return call_with_scalars(_uniform, (key, *_operands(bounds, FLOAT32, key)), (shape, chosen))

    @public
    def normal(
        self,
        loc: TensorLike = 0.0,
        scale: TensorLike = 1.0,
        size: Size = None,
        *,
        dtype: DTypeLike | None = None,
        device: Device | None = None,
    ) -> Tensor:
        """Draws normally distributed floats, with mean `loc` and standard deviation `scale`."""
        chosen = _float_dtype("normal", dtype)
        given = _, spread = _parameters("normal", size, loc=loc, scale=scale)
        shape = _result_shape("normal", size, *(x.shape for x in given))
        if not isinstance(spread, Tensor) and (spread < 0).any():
            raise ParameterError(f"normal: scale must be 0 or more, not {scale!r}.")
        key = self._key("normal", device, given)
        return call_with_scalars(_normal, (key, *_operands(given, FLOAT32, key)), (shape, chosen))

    @public
    def integers(
        self,
        low: TensorLike,
        high: TensorLike | None = None,
        size: Size = None,
        dtype: DTypeLike | None = None,
        endpoint: bool = False,
        *,
        device: Device | None = None,
    ) -> Tensor:
        """Draws integers uniformly from [low, high), or from [0, low) if `high` is None.

        With `endpoint=True`, the upper bound is included. `dtype` defaults to int64.
        """
        chosen = INT64 if dtype is None else as_dtype(dtype)
        if is_float(chosen):
            raise DTypeError(
                f"integers: dtype is {chosen}. Use an integer dtype, or call uniform() for floats."
            )
        if high is None:
            low, high = 0, low
        bounds = _parameters("integers", size, low=low, high=high)
        shape = _result_shape("integers", size, *(x.shape for x in bounds))
        first, last = _inclusive_bounds(bounds[0], bounds[1], chosen, bool(endpoint))
        key = self._key("integers", device, bounds)
        operands = (key, *_operands((first, last), INT64, key))
        return call_with_scalars(_integers, operands, (shape, chosen))

    @public
    def categorical(
        self,
        logits: TensorLike,
        axis: int = -1,
        size: Size = None,
        *,
        dtype: DTypeLike | None = None,
        device: Device | None = None,
    ) -> Tensor:
        """Draws class indices, with the probabilities softmax(logits) along `axis`.

        The other axes are broadcast to `size`. A class whose logit is −inf is never drawn. `dtype`
        defaults to int64.
        """
        (given,) = _parameters("categorical", size, logits=logits)
        along = resolve_axis("categorical", axis, given.shape)
        classes, chosen = given.shape[along], INT64 if dtype is None else as_dtype(dtype)
        if classes == 0:
            raise ShapeError(f"categorical: axis {axis} of shape {given.shape} has no classes.")
        if is_float(chosen) or classes - 1 > FORMATS[chosen].greatest:
            raise DTypeError(f"categorical: {chosen} cannot index {classes} classes. Use int64.")
        shape = _result_shape("categorical", size, given.shape[:along] + given.shape[along + 1 :])
        key = self._key("categorical", device, (given,))
        return call(_categorical, (key, *_operands((given,), FLOAT32, key)), (along, shape, chosen))

    def _key(self, label: str, device: Device | None, given: Sequence[Parameter]) -> Tensor:
        chosen = device_among(list(given)) if device is None else device
        return self._state.take_key(resolve_device(label, chosen))


def reseed(generator: Generator, seed: int | None) -> None:
    # With no seed, the key comes from the operating system. Keep that write out of any trace, or
    # every call of the compiled function would restart from the same key.
    with tracing(None if seed is None else active.trace):
        generator._state.restart(key_for("seed", seed))


def _float_dtype(label: str, dtype: DTypeLike | None) -> DType:
    chosen = FLOAT32 if dtype is None else as_dtype(dtype)
    if not is_float(chosen):
        raise DTypeError(f"{label}: dtype is {chosen}. Use float32 or float16, or call integers().")
    return chosen


def _parameters(label: str, size: Size, **given: Any) -> list[Parameter]:
    found: list[Parameter] = []
    for name, x in given.items():
        is_like_a_shape = isinstance(x, tuple) and all(isinstance(n, numbers.Integral) for n in x)
        if is_like_a_shape and size is None:
            raise ParameterError(
                f"{label}: {name} is {x}, which looks like a shape. If it is one, pass size={x}. "
                "If it is several values, pass them as a list."
            )
        # A Python integer may be too large for any NumPy integer dtype. `np.array` keeps it as an
        # object, which `as_array` would reject.
        is_whole = isinstance(x, int)
        found.append(x if isinstance(x, Tensor) else np.array(x) if is_whole else as_array(x))
    return found


def _result_shape(label: str, size: Size, *shapes: Shape) -> Shape:
    shape = common = broadcast_shapes(label, *shapes)
    if size is not None:
        shape = as_ints(label, "size", size)
        if min(shape, default=0) < 0:
            raise ShapeError(f"{label}: size is {size}. No axis may be negative.")
        fits = all(own in (1, wanted) for own, wanted in zip(common[::-1], shape[::-1]))
        if not fits or len(common) > len(shape):
            raise ShapeError(
                f"{label}: the parameters have shape {common}, which does not broadcast to size "
                f"{shape}. Put any extra axes at the front of size."
            )
    check_size(label, shape)
    return shape


def _inclusive_bounds(
    low: Parameter, high: Parameter, dtype: DType, endpoint: bool
) -> list[Parameter]:
    """Checks the bounds, and returns the smallest and the largest integer that may be drawn.

    The upper bound is made inclusive because an exclusive `high` may be 2**63, which overflows
    int64.
    """
    for bound in (low, high):
        if is_float(bound.dtype):
            raise DTypeError("integers: low and high must be integers. For floats, use uniform.")
    # The dtype `object` holds Python integers, which cannot overflow.
    first = low if isinstance(low, Tensor) else low.astype(object)
    gap = 0 if endpoint else 1
    last = (
        high.astype(INT64) - gap
        if isinstance(high, Tensor)
        else np.array(high.astype(object) - gap)
    )
    known, form = [x for x in (first, last) if not isinstance(x, Tensor)], FORMATS[dtype]
    if len(known) == 2 and np.any(known[0] > known[1]):
        raise ParameterError(
            f"integers: the range is empty, as low is {low} and high is {high}. {_SIZE_ADVICE}"
        )
    if any(np.any((x < form.least) | (x > form.greatest)) for x in known):
        raise ParameterError(
            f"integers: {dtype} holds {form.least} to {form.greatest}, and the range is from "
            f"{low} up to {high}. Use a wider dtype, or a narrower range."
        )
    return [first, last]


def _operands(given: Sequence[Parameter], dtype: DType, key: Tensor) -> list[Tensor | float]:
    """Uploads the parameters that are arrays.

    A single number stays a Python number. It reaches the kernel as a uniform, so a new value needs
    no new program.
    """
    return [x if isinstance(x, Tensor) else _uploaded(x, dtype, key.device) for x in given]


def _uploaded(array: Array, dtype: DType, device: Device) -> Tensor | float:
    wide = array.astype(float if is_float(dtype) else INT64)
    return tensor(wide, dtype, device) if wide.ndim else wide.item()


def _value(x: Operand, dtype: DType) -> Value:
    return cast(x, dtype) if isinstance(x, Value) else full((), x, dtype)


def _uniform(key: Value, low: Operand, high: Operand, shape: Shape, dtype: DType) -> Value:
    return random.uniform_between(key, _value(low, FLOAT32), _value(high, FLOAT32), shape, dtype)


def _normal(key: Value, loc: Operand, scale: Operand, shape: Shape, dtype: DType) -> Value:
    return cast(add(multiply(random.normal(key, 0, shape), scale), loc), dtype)


def _integers(key: Value, low: Operand, high: Operand, shape: Shape, dtype: DType) -> Value:
    """Draws from `low` to `high` inclusive. If tensor bounds give an empty range, returns `low`."""
    first = _value(low, INT64)
    count = add(subtract(apply("maximum", _value(high, INT64), first), first), 1)
    return cast(add(random.integers_below(key, count, shape), first), dtype)


def _categorical(key: Value, logits: Value, axis: int, shape: Shape, dtype: DType) -> Value:
    order = [*(other for other in range(logits.ndim) if other != axis), axis]
    found = random.choices(key, logits.permute(order), shape)
    return cast(found, dtype)
