"""Activations as they are typed on a command line: `relu6,leaky_relu:0.2,clip:max=3`."""

import re
from typing import Any

from gpuact._api.descriptor import Activation, activation
from gpuact._core.errors import ParameterError
from gpuact._ops.catalogue import CATALOGUE

SYNTAX = """\
A step is a name, in any letter case or in ONNX's spelling, then any parameters, by position
or by name: leaky_relu:0.2, hardtanh:-2:2, gelu:approximate=tanh, 'clip(min=0, max=3)'.
Defaults are those of the Python functions, so ONNX's HardSigmoid is hardsigmoid:0.2."""

_NAMES = {name.replace("_", ""): name for name in CATALOGUE}
# The ONNX operators that we know by another name, and what they mean with no attributes.
_ONNX_ONLY = {
    "shrink": ("hardshrink", {}),
    "thresholdedrelu": ("threshold", {"threshold": 1.0, "value": 0.0}),
}
# Where ONNX says alpha, and we do not.
_ALPHA = {"leaky_relu": "negative_slope", "threshold": "threshold"}


def parse_chain(text: str) -> list[Activation]:
    steps = re.split(r",(?![^(]*\))", text)
    return [parse_step(step) for step in steps]


def parse_step(text: str) -> Activation:
    typed, *arguments = _split(text.strip())
    key = re.sub(r"[-_]", "", typed.lower())
    name, presets = _ONNX_ONLY.get(key, (_NAMES.get(key, typed.lower()), {}))
    order = list(activation(name).params if name not in CATALOGUE else CATALOGUE[name].defaults)
    params: dict[str, Any] = {}
    for position, argument in enumerate(arguments):
        label, is_named, value = (part.strip().lower() for part in argument.rpartition("="))
        if not is_named:
            if position >= len(order):
                takes = ", ".join(order) or "none"
                raise ParameterError(f"{text!r} has too many parameters. {name} takes {takes}.")
            label = order[position]
        label = _ALPHA.get(name, label) if label == "alpha" else label
        if label in params:
            raise ParameterError(f"{text!r} gives {label} twice. Give it once.")
        params[label] = _value(value.strip("'\""), label)
    return activation(name, **{**presets, **params})


def _split(step: str) -> list[str]:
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
        # "none" is no bound to clip, and a form's name to gelu.
        return None if text == "none" and label != "approximate" else text
