"""Gives a call that does not fit a public function's signature one of our errors."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from gpuact._core.errors import GpuactError, ParameterError

P = ParamSpec("P")
R = TypeVar("R")


def public(function: Callable[P, R]) -> Callable[P, R]:
    """The signature is consulted only once a call has failed, so a good call pays nothing for it."""

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            if not isinstance(error, GpuactError):
                _require_fit(function, *args, **kwargs)
            raise

    return checked


def _require_fit(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        bare = [x.replace(annotation=x.empty) for x in signature.parameters.values()]
        name = function.__name__
        raise ParameterError(
            f"{name}: {error}. Call it as {name}{inspect.Signature(bare)}."
        ) from None
