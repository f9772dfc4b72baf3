"""The pointwise activations, such as `ga.relu`, generated at import from the catalogue.

The catalogue is the table of elementwise functions in `_ops/catalogue.py`. Type checkers cannot see
generated functions, so `tools/activation_stub.py` writes the .pyi stub beside this file.
"""

import inspect
from collections.abc import Callable
from typing import Any

from gpuact._api.clip import clip
from gpuact._api.descriptor import built_in
from gpuact._api.signature import public
from gpuact._api.tensor import Tensor, TensorLike, call
from gpuact._core.errors import ParameterError
from gpuact._ops.catalogue import CATALOGUE
from gpuact._ops.function import REQUIRED, Function
from gpuact._ops.pointwise import activate

__all__ = list(CATALOGUE)


def _function_for(entry: Function) -> Callable[..., Tensor]:
    """Builds the public function for one catalogue entry, with its signature and docstring."""
    name, keys = entry.name, tuple(entry.defaults)
    required = [key for key, default in entry.defaults.items() if default is REQUIRED]
    with_defaults = None if required else (built_in(name)._op,)

    def function(x: TensorLike, *args: Any, out: Tensor | None = None, **params: Any) -> Tensor:
        if with_defaults and not args and not params:
            return call(activate, (x,), with_defaults, out)
        if len(args) > len(keys) or not params.keys().isdisjoint(keys[: len(args)]):
            raise ParameterError(
                f"{name}: too many arguments. It takes {', '.join(('x', *keys))} and out=."
            )
        return built_in(name, **dict(zip(keys, args)), **params)(x, out)

    example = "".join(f", {key}=1.0" for key in required)
    function.__name__ = function.__qualname__ = name
    function.__module__ = "gpuact"
    function.__signature__ = _signature(entry)  # type: ignore[attr-defined]
    function.__doc__ = f"""Returns {entry.formula}.

    >>> x = ga.tensor([0.5, 2.0])
    >>> ga.{name}(x{example}).shape
    (2,)
    >>> ga.{name}(x{example}, out=x) is x
    True
    """
    return public(function)


def _signature(entry: Function) -> inspect.Signature:
    parameter, positional = inspect.Parameter, inspect.Parameter.POSITIONAL_OR_KEYWORD
    own = [
        parameter(key, positional, default=parameter.empty if default is REQUIRED else default)
        for key, default in entry.defaults.items()
    ]
    out = parameter("out", parameter.KEYWORD_ONLY, default=None)
    return inspect.Signature([parameter("x", positional), *own, out], return_annotation=Tensor)


globals().update({name: _function_for(entry) for name, entry in CATALOGUE.items()}, clip=clip)
