"""Decorators for public functions and methods, which handle calls with the wrong arguments."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

from gpuact._core.errors import GpuactError, ParameterError

P = ParamSpec("P")
R = TypeVar("R")


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Makes a call with the wrong arguments raise a ParameterError that shows the signature.

    The signature is inspected only after a call has failed, so correct calls stay fast.
    """

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            if not isinstance(error, GpuactError):
                _require_fit(function, *args, **kwargs)
            raise

    return checked


def called_by_numpy(method: Callable[P, R]) -> Callable[P, R]:
    """Like `public`, for a Tensor method that NumPy's function of the same name calls.

    For example, `np.sum(t)` calls `t.sum(axis=None, out=None)`. Our methods take no `out`, so that
    keyword identifies NumPy as the caller. The tensor is then copied to the host and NumPy computes
    the result, as it does in all its other functions.
    """
    ours = public(method)

    @functools.wraps(method)
    def either(*args: P.args, **kwargs: P.kwargs) -> R:
        if "out" not in kwargs or isinstance(kwargs["out"], type(args[0])):
            return ours(*args, **kwargs)
        result: R = getattr(np.asarray(args[0]), method.__name__)(*args[1:], **kwargs)
        return result

    return either


def _require_fit(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        bare = [x.replace(annotation=x.empty) for x in signature.parameters.values()]
        bare = [x for x in bare if x.name != "self"]
        name = function.__name__
        raise ParameterError(
            f"{name}: {error}. Call it as {name}{inspect.Signature(bare)}."
        ) from None
