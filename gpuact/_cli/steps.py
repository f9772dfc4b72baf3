"""Parses activations as they are typed on a command line: `relu6,leaky_relu:0.2,softmax:axis=0`."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpuact._api.descriptor import Activation, activation, activations
from gpuact._core.errors import ParameterError, did_you_mean
from gpuact._ops.catalogue import CATALOGUE
from gpuact._ops.function import FINITE, REQUIRED

SYNTAX = """\
A step is an activation's name, in any letter case or in ONNX's spelling. Its parameters follow,
by position or by name: leaky_relu:0.2, hardtanh:-2:2, gelu:approximate=tanh, 'clip(min=0, max=3)'.
The defaults are gpuact's in any spelling, so ONNX's default HardSigmoid is hardsigmoid:0.2."""

SOFTMAXES = ("softmax", "log_softmax")
GATES = ("glu", "geglu", "swiglu")
# The parameters of each activation that works along an axis, in positional order.
_ALONG_AN_AXIS = dict.fromkeys((*SOFTMAXES, *GATES), ("axis",)) | {"prelu": ("weight", "axis")}

_NAMES = {name.replace("_", ""): name for name in (*CATALOGUE, *_ALONG_AN_AXIS)}
# ONNX operators that have another name here, with the parameters that match ONNX's defaults.
_ONNX_ONLY = {
    "shrink": ("hardshrink", {}),
    "thresholdedrelu": ("threshold", {"threshold": 1.0, "value": 0.0}),
}
# For each activation, what ONNX or PyTorch calls a parameter, and what it is called here.
_SYNONYMS = {
    "leaky_relu": {"alpha": "negative_slope"},
    "threshold": {"alpha": "threshold"},
    **{name: {"dim": "axis"} for name in (*SOFTMAXES, *GATES)},
    "prelu": {"dim": "axis", "slope": "weight"},
}


class AxisStep(NamedTuple):
    """An activation along an axis, as it was typed. `axis` is None if none was given."""

    name: str
    axis: int | None
    # For prelu: one slope, or the path of a file of slopes.
    weight: float | str | None = None


def list_of_activations() -> str:
    return ", ".join(CATALOGUE)


def parse_any_chain(text: str) -> list[Activation | AxisStep]:
    """The steps of a chain, which may work along an axis."""
    return [_parse(step) for step in _split_chain(text)]


def parse_chain(text: str) -> list[Activation]:
    """The steps of a chain, which must all be elementwise."""
    return [parse_step(step) for step in _split_chain(text)]


def parse_step(text: str) -> Activation:
    name, _ = _look_up(_split_step(text)[0])
    if name in _ALONG_AN_AXIS:
        raise ParameterError(
            f"{name} takes a weight or an axis, and this command needs a function of one number. "
            f"`gpuact apply` runs {name}."
        )
    step = _parse(text)
    assert isinstance(step, Activation)
    return step


def _parse(text: str) -> Activation | AxisStep:
    typed, *arguments = _split_step(text)
    name, presets = _look_up(typed)
    if name in _ALONG_AN_AXIS:
        return _axis_step(name, _by_name(text, name, _ALONG_AN_AXIS[name], arguments))
    defaults = CATALOGUE[name].defaults if name in CATALOGUE else activation(name).params
    given = _by_name(text, name, list(defaults), arguments)
    params = presets | {label: _value(value.lower(), label) for label, value in given.items()}
    required = [label for label, default in defaults.items() if default is REQUIRED]
    if missing := [label for label in required if label not in params]:
        example = ":".join([name, *(f"{label}=NUMBER" for label in required)])
        raise ParameterError(f"{name}'s {missing[0]} has no default. Write {example}.")
    return activation(name, **params)


def _look_up(typed: str) -> tuple[str, dict[str, Any]]:
    """The activation's own name, and any parameters that the typed name implies."""
    key = re.sub(r"[-_]", "", typed.lower())
    name, presets = _ONNX_ONLY.get(key, (_NAMES.get(key, typed.lower()), {}))
    known = [*activations(), *_ALONG_AN_AXIS]
    if name not in known:
        raise ParameterError(
            f"No activation is named {name!r}.{did_you_mean(name, known)} "
            "`gpuact apply --help` lists them all."
        )
    return name, presets


def _by_name(text: str, name: str, order: Sequence[str], arguments: list[str]) -> dict[str, str]:
    """The text of each argument, under the name of its parameter."""
    takes = f"{name} takes {', '.join(order) or 'none'}."
    given: dict[str, str] = {}
    for position, argument in enumerate(arguments):
        label, is_named, value = (part.strip() for part in argument.partition("="))
        if not is_named:
            if position >= len(order):
                raise ParameterError(f"{text!r} has too many parameters. {takes}")
            label, value = order[position], label
        label = _SYNONYMS.get(name, {}).get(label.lower(), label.lower())
        if label not in order:
            raise ParameterError(f"{text!r}: there is no parameter {label!r}. {takes}")
        if label in given:
            raise ParameterError(f"{text!r} gives {label} twice. Give it once.")
        given[label] = value.strip("'\"")
    return given


def _axis_step(name: str, given: dict[str, str]) -> AxisStep:
    if not re.fullmatch(r"[-+]?[0-9]{1,9}", given.get("axis", "0")):
        raise ParameterError(f"{name}'s axis must be a whole number, not {given['axis']!r}.")
    axis = int(given["axis"]) if "axis" in given else None
    if name != "prelu":
        return AxisStep(name, axis)
    if not given.get("weight"):
        raise ParameterError(
            "prelu needs a weight: one slope, as in prelu:0.25, or a file with a slope for each "
            "index of an axis, as in prelu:slopes.npy:axis=1."
        )
    weight = _value(given["weight"], "weight")
    if isinstance(weight, float) and not FINITE.admits(weight):
        raise ParameterError(f"prelu's weight must be {FINITE.description}, not {weight}.")
    return AxisStep(name, axis, given["weight"] if weight is None else weight)


def _split_chain(text: str) -> list[str]:
    """Splits at each comma that is outside parentheses."""
    return re.split(r",(?![^(]*\))", text)


def _split_step(text: str) -> list[str]:
    """The name and then the arguments, from `name:a:b` or `name(a, b)`."""
    step = text.strip()
    if call := re.fullmatch(r"([\w-]+)\s*\((.*)\)", step):
        return [call[1], *(call[2].split(",") if call[2].strip() else ())]
    if not re.match(r"[\w-]+(:|$)", step):
        raise ParameterError(
            f"{step!r} is not a step. Write steps such as relu6,leaky_relu:0.2,clip:min=0:max=3."
        )
    return step.split(":")


def _value(text: str, label: str) -> float | str | None:
    try:
        return float(text)
    except ValueError:
        # For clip, "none" means no bound. For gelu, it is the name of the exact form.
        return None if text == "none" and label != "approximate" else text
