"""The flags that say how an image becomes a model's input."""

from __future__ import annotations

import argparse
import math
from contextlib import suppress
from typing import NamedTuple

from gpuact._cli.layouts import LAYOUTS


class Normalization(NamedTuple):
    """A pixel from 0 to 255 becomes (pixel / divisor - mean) / std, for each channel."""

    name: str
    divisor: float
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    is_bgr: bool = False

    def __str__(self) -> str:
        formula = "pixel" if self.divisor == 1 else f"pixel / {self.divisor:g}"
        if any(self.mean):
            formula = f"{formula} - {_listed(self.mean)}"
        if set(self.std) != {1}:
            formula = f"({formula}) / {_listed(self.std)}"
        return formula


def _listed(values: tuple[float, ...]) -> str:
    text = ", ".join(f"{value:g}" for value in values)
    return text if len(values) == 1 else f"[{text}]"


NORMALIZATIONS = {
    x.name: x
    for x in (
        Normalization("unit", 255),
        Normalization("imagenet", 255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        Normalization(
            "clip", 255, (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
        ),
        Normalization("signed", 255, (0.5,), (0.5,)),
        Normalization("caffe", 1, (103.939, 116.779, 123.68), is_bgr=True),
        Normalization("none", 1),
    )
}


class ImageOptions(NamedTuple):
    """One field for each flag. None, or False, means that the flag was not given."""

    normalize: Normalization | None = None
    layout: str | None = None
    resize: str | None = None
    bgr: bool = False
    # The width and height from a --size with no name.
    size: tuple[int, int] | None = None

    @staticmethod
    def of(args: argparse.Namespace) -> ImageOptions:
        sides = dict(args.size).get("")
        size = (sides[0], sides[-1]) if sides else None
        return ImageOptions(args.normalize, args.layout, args.resize, args.bgr, size)

    def given_flags(self) -> list[str]:
        return [f"--{field}" for field, value in self._asdict().items() if value]


def add_image_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("images").add_argument
    add(
        "--normalize",
        type=_normalization,
        metavar="HOW",
        help="how the model wants its pixels: imagenet, clip, unit (0 to 1), signed (-1 to 1), "
        "caffe, none (0 to 255), or MEAN/STD as in 0.1307/0.3081 "
        "(default: unit, or none for an integer input)",
    )
    add(
        "--layout",
        type=str.upper,
        choices=LAYOUTS,
        help="the order of the input's axes (default: worked out from its shape)",
    )
    add(
        "--resize",
        type=str.lower,
        choices=("crop", "stretch", "pad"),
        help="how to fit an image whose proportions are not the input's: keep its centre, "
        "stretch it, or add black borders (default: crop)",
    )
    add("--bgr", action="store_true", help="order the channels blue, green, red, as OpenCV does")


def _normalization(text: str) -> Normalization:
    if text.lower() in NORMALIZATIONS:
        return NORMALIZATIONS[text.lower()]
    with suppress(ValueError):
        mean, std = (tuple(map(float, part.split(","))) for part in text.split("/"))
        if {len(mean), len(std)} <= {1, 3} and all(map(math.isfinite, mean + std)) and min(std) > 0:
            return Normalization(text, 255, mean, std)
    raise argparse.ArgumentTypeError(
        f"{text!r} is not one of {', '.join(NORMALIZATIONS)}, or a MEAN/STD such as 0.5/0.25 or "
        "0.5,0.4,0.3/0.2,0.2,0.2"
    )
