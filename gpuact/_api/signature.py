"""Decorators for calls that do not fit the signature of a public function or method."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

from gpuact._core.errors import GpuactError, ParameterError

P = ParamSpec("P")
R = TypeVar("R")


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Such a call gets one of our errors. The signature is read only once a call has failed."""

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
    """For a method that NumPy looks for: `np.sum(t)` calls `t.sum(axis=None, out=None)`.

    That `out` tells NumPy's call from a user's. NumPy then gets its own result, from a copy on the
    host, as it does in all its other functions.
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
