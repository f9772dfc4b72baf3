"""`Activation` objects, and the functions that look them up and define new ones."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, Literal

from gpuact._api.custom import Definition, define, definitions, validate
from gpuact._api.signature import public
from gpuact._api.tensor import Tensor, TensorLike, call
from gpuact._core.errors import DTypeError, GradientError, ParameterError, did_you_mean
from gpuact._kernels.export import export
from gpuact._ops.catalogue import CATALOGUE
from gpuact._ops.pointwise import Activate, activate, activation_op, backward


class Activation:
    """An activation function together with its parameters. Call it on a tensor to apply it.

    Make one with `gpuact.activation`. It is immutable, hashable and picklable, and works on any
    device.
    """

    __slots__ = ("_definition", "_op", "_params")
    _definition: Definition | None
    _op: Activate
    _params: tuple[tuple[str, Any], ...]

    def __init__(self, name: str, params: dict[str, Any], definition: Definition | None) -> None:
        resolved = (definition.signature if definition else CATALOGUE[name]).resolve(**params)
        op = definition.op(dict(resolved)) if definition else activation_op(name, **params)
        for slot, value in (("_definition", definition), ("_op", op), ("_params", resolved)):
            object.__setattr__(self, slot, value)

    @property
    def name(self) -> str:
        """The activation's name, as passed to `gpuact.activation`."""
        return self._op.name

    @property
    def params(self) -> dict[str, Any]:
        """A copy of the parameters, defaults included."""
        return dict(self._params)

    @property
    def grad_from(self) -> Literal["input", "output"]:
        """Which tensor of the forward pass `backward` needs: "input" or "output".

        With "output", the input need not be kept, so the forward pass may run in place.
        """
        return "output" if self._op.from_output else "input"

    @public
    def __call__(self, x: TensorLike, out: Tensor | None = None) -> Tensor:
        return call(activate, (x,), (self._op,), out)

    @public
    def backward(
        self, grad: TensorLike, *, output: TensorLike | None = None, input: TensorLike | None = None
    ) -> Tensor:
        """Returns `grad` times the activation's slope, computed in one dispatch.

        Pass the forward pass's `input`. If `grad_from` is "output", you may pass its `output`
        instead.

        >>> ga.activation("relu").backward([5.0, 5.0], output=[0.0, 2.0]).numpy()
        array([0., 5.], dtype=float32)
        """
        if input is not None:
            return call(backward, (grad, input), (self._op, False))
        if output is None:
            raise GradientError(
                f"{self.name}.backward: pass input=, the tensor that the activation was applied to."
            )
        if self._op.has_slope and not self._op.from_output:
            raise GradientError(
                f"The gradient of {self!r} cannot be computed from its output. Keep the input of "
                "the forward pass, and pass it as input=."
            )
        return call(backward, (grad, output), (self._op, True))

    @public
    def wgsl(self, name: str) -> str:
        """Returns self-contained WGSL that defines `fn <name>(x: f32) -> f32`, for your shaders."""
        return export(self._op, name)

    def _identity(self) -> tuple[Any, ...]:
        return self.name, self._params, self._definition

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Activation) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("An activation is immutable. Make another with ga.activation().")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._definition is None:
            return _restore, (self.name, self.params)
        return _restore, (self.name, self.params, self._definition.as_arguments())

    def __repr__(self) -> str:
        params = "".join(f", {key}={value!r}" for key, value in self._params)
        return f"activation({self.name!r}{params})"


def _restore(name: str, params: dict[str, Any], defined: tuple[Any, ...] = ()) -> Activation:
    """Unpickles an activation.

    Users' pickles call this function, so its name, module and arguments must not change.
    """
    return Activation(name, params, define(name, *defined) if defined else None)


def activation(name: str, /, **params: Any) -> Activation:
    """Returns the `Activation` called `name`. Parameters that you leave out take their defaults.

    >>> ga.activation("leaky_relu", negative_slope=0.5)([-2.0, 3.0]).numpy()
    array([-1.,  3.], dtype=float32)
    """
    if not isinstance(name, str):
        raise DTypeError(
            "An activation must be a name, such as 'relu', or the result of ga.activation(), not "
            f"{name!r}."
        )
    if name in definitions:
        return Activation(name, params, definitions[name])
    if name not in CATALOGUE:
        raise ParameterError(_no_such_activation(name))
    return built_in(name, **params)


def built_in(name: str, /, **params: Any) -> Activation:
    """Returns the built-in activation `name`, even if a user has defined one with the same name."""
    try:
        return _cached(name, **params)
    except TypeError:
        # An unhashable parameter, such as a 0-d array, cannot be a cache key.
        return Activation(name, params, None)


@lru_cache(maxsize=256, typed=True)
def _cached(name: str, /, **params: Any) -> Activation:
    return Activation(name, params, None)


def _no_such_activation(name: str) -> str:
    if re.fullmatch(r"prelu|(log_)?softmax|(swi|ge)?glu", name):
        return (
            f"{name} takes a weight or an axis, so it cannot be used as a pointwise activation. "
            f"Call ga.{name}() directly."
        )
    suggestion = did_you_mean(name, activations())
    return f"No activation is named {name!r}.{suggestion} ga.activations() lists them all."


def activations() -> list[str]:
    """Returns the names that `activation` accepts, including those that you have defined."""
    return sorted({*CATALOGUE, *definitions})


def define_activation(
    name: str, wgsl: str, grad: str | None = None, **defaults: float
) -> Activation:
    """Defines your own activation in WGSL, and returns it. It fuses like the built-in ones.

    `wgsl` is one WGSL expression in `x`, and the optional `grad` is an expression for its
    derivative. Each keyword argument declares a parameter that both expressions can use, and gives
    its default. If you define a name again, later look-ups find the new definition.

    >>> cube = ga.define_activation("cube", "k * x * x * x", grad="3.0 * k * x * x", k=1.0)
    >>> ga.activation("cube", k=2.0)([3.0]).item()
    54.0
    """
    definition = define(name, wgsl, grad, defaults)
    described = Activation(name, {}, definition)
    validate(definition)
    definitions[name] = definition
    return described


def as_op(given: Activation | str | None) -> Activate | None:
    """Converts a layer's `activation=` argument to an op, or to None if there is no activation."""
    if given is None:
        return None
    return (given if isinstance(given, Activation) else activation(given))._op
