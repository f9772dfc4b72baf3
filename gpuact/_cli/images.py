"""Turns photos into the array that a model's input takes: resized, normalized and laid out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from gpuact._cli.image_options import NORMALIZATIONS, ImageOptions, Normalization
from gpuact._cli.layouts import axes_of, describe_port, layout_of
from gpuact._cli.sizes import is_named
from gpuact._core.dtypes import Array, is_float
from gpuact._core.errors import LimitError, ParameterError

if TYPE_CHECKING:
    from gpuact._cli.image_files import PhotoFile
    from gpuact._core.view import Shape
    from gpuact._onnx.ports import Port

_FILTER = Image.Resampling.BICUBIC
# A batch with more values than this would take over 4 GiB as float32.
_MOST_VALUES = 2**30


class ImageFeed(NamedTuple):
    array: Array
    batch: int
    # What was done to each photo and then to the batch, as lines to print.
    notes: list[str]


def image_feed(
    port: Port, photos: Sequence[PhotoFile], sizes: Mapping[str, Shape], options: ImageOptions
) -> ImageFeed:
    """`photos` as one batch for `port`. `sizes` has the known axis sizes and input shapes."""
    layout = layout_of(port, options.layout)
    axes = _with_sizes(port, layout, sizes)
    if options.size:
        axes = _with_image_size(port, axes, options.size)
    batch, channels = _batch_size(port, axes, len(photos)), _fixed(axes.get("C", 1)) or 3
    photo = photos[0].decode()
    size = _width_and_height(axes, photo.image.size)
    if batch * channels * size[0] * size[1] > _MOST_VALUES:
        raise LimitError(
            f"input {port.name!r} would hold {batch:,} image(s) of {size[0]}x{size[1]}, which is "
            f"more than {_MOST_VALUES:,} values. Choose smaller sizes with --size."
        )
    normalization = _normalization(port, channels, options.normalize)
    is_bgr = options.bgr or normalization.is_bgr
    if is_bgr and channels == 1:
        raise ParameterError(f"input {port.name!r} has one channel. Leave out --bgr.")

    assert port.dtype is not None
    array, lines = np.empty((batch, size[1], size[0], channels), port.dtype), []
    for position, file in enumerate(photos):
        photo = file.decode() if position else photo
        notes = list(photo.notes)
        image = _with_channels(photo.image, channels, notes)
        image = _resized(image, size, options.resize or "crop", notes)
        pixels = _normalized(image, channels, is_bgr, normalization)
        array[position] = pixels if is_float(port.dtype) else np.rint(pixels)
        lines.append(f"{photo.path}: {', '.join(notes)}")
    array[len(photos) :] = array[len(photos) - 1]
    array = _laid_out(array, layout)

    colours = "grey" if channels == 1 else ("BGRA" if is_bgr else "RGBA")[:channels]
    default = "" if options.normalize else ", the default"
    summary = [f"{array.dtype} {array.shape}, {layout}, {colours}"]
    if batch > len(photos):
        summary.append(f"the last image is repeated to fill the batch of {batch}")
    summary.append(f"{normalization} (--normalize {normalization.name}{default})")
    lines.append(f"Input {port.name!r}: {'; '.join(summary)}")
    if not (_fixed(axes["W"]) or _fixed(axes["H"])):
        lines.append(
            "The model leaves the image's size open, so the photo sets it. If the model was "
            "trained on one size, as classifiers are, give that size, as in --size 224."
        )
    return ImageFeed(array, batch, lines)


def _fixed(size: int | str | None) -> int | None:
    return size if isinstance(size, int) else None


def _with_sizes(port: Port, layout: str, sizes: Mapping[str, Shape]) -> dict[str, int | str | None]:
    """The axes of `port` by their letter in `layout`, with the free ones in `sizes` filled in."""
    shape = [sizes[x][0] if isinstance(x, str) and x in sizes else x for x in port.shape or ()]
    sized = port._replace(shape=list(sizes.get(port.name, shape)) or None)
    if 0 in (sized.shape or ()):
        raise ParameterError(f"--size leaves no room for an image in input {port.name!r}.")
    return axes_of(sized, layout_of(sized, layout))


def _with_image_size(
    port: Port, axes: Mapping[str, int | str | None], size: tuple[int, int]
) -> dict[str, int | str | None]:
    """`axes`, with the width and height that a --size with no name gives."""
    if any(_fixed(axes[letter]) not in (None, side) for letter, side in zip("WH", size)):
        raise ParameterError(
            f"--size asks for {size[0]}x{size[1]}, but input {describe_port(port)} already has "
            "another size. Leave it out."
        )
    return {**axes, "W": size[0], "H": size[1]}


def _batch_size(port: Port, axes: Mapping[str, int | str | None], count: int) -> int:
    batch = _fixed(axes.get("N", 1)) or count
    if count > batch:
        raise ParameterError(
            f"input {describe_port(port)} takes {batch} image(s) at a time, and {count} were "
            "given. Run the command once for each batch."
        )
    return batch


def _width_and_height(
    axes: Mapping[str, int | str | None], own: tuple[int, int]
) -> tuple[int, int]:
    """Returns the size to resize to, given the image's `own` size.

    If the model fixes one side, the other follows the image's proportions. If it fixes neither,
    the image keeps its size, unless the two axes have the same name and so must be equal.
    """
    width, height = _fixed(axes["W"]), _fixed(axes["H"])
    if width:
        return width, height or max(round(width * own[1] / own[0]), 1)
    if height:
        return max(round(height * own[0] / own[1]), 1), height
    is_square = axes["W"] == axes["H"] and is_named(axes["W"])
    return (min(own), min(own)) if is_square else own


def _normalization(port: Port, channels: int, given: Normalization | None) -> Normalization:
    assert port.dtype is not None
    if not is_float(port.dtype):
        if given and given.name != "none":
            raise ParameterError(
                f"input {port.name!r} is {port.dtype}, so it takes pixels from 0 to 255 as they "
                "are. Leave out --normalize."
            )
        return NORMALIZATIONS["none"]
    if given and channels == 1 and len(given.mean + given.std) > 2:
        raise ParameterError(
            f"--normalize {given.name} is for three channels, and input {port.name!r} has one. "
            "Use unit, signed, or one MEAN/STD such as 0.1307/0.3081."
        )
    return given or NORMALIZATIONS["unit"]


def _with_channels(image: Image.Image, channels: int, notes: list[str]) -> Image.Image:
    """Converts to L, RGB or RGBA. Grey of mode F stays as it is, to keep its precision."""
    if image.mode == "RGBA" and channels < 4:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        notes.append("placed on white")
    return image if image.mode == "F" else image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])


def _resized(image: Image.Image, size: tuple[int, int], how: str, notes: list[str]) -> Image.Image:
    target = f"{size[0]}x{size[1]}"
    if image.size == size:
        notes.append("not resized")
        return image
    if image.width * size[1] == image.height * size[0]:
        notes.append(f"resized to {target}, not cropped")
        return image.resize(size, _FILTER)
    if how == "stretch":
        notes.append(f"stretched to {target}, not cropped")
        return image.resize(size, _FILTER)
    scales = (size[0] / image.width, size[1] / image.height)
    if how == "crop":
        kept = "x".join(str(max(round(side / max(scales)), 1)) for side in size)
        if kept != f"{image.width}x{image.height}":
            notes.append(f"cropped to its central {kept}")
        notes.append(f"resized to {target}")
        return ImageOps.fit(image, size, _FILTER)
    width, height = (max(round(side * min(scales)), 1) for side in image.size)
    notes.append(f"resized to {width}x{height}, padded with black to {target}")
    padded = Image.new(image.mode, size)
    corner = ((size[0] - width) // 2, (size[1] - height) // 2)
    padded.paste(image.resize((width, height), _FILTER), corner)
    return padded


def _normalized(image: Image.Image, channels: int, is_bgr: bool, how: Normalization) -> Array:
    """Returns normalized float32 pixels in HWC order. The mean and std do not apply to alpha."""
    # Bicubic resizing overshoots at edges, and Pillow clips that only in its 8-bit modes.
    given = np.atleast_3d(np.asarray(image, np.float32)).clip(0, 255)
    pixels = np.full((*given.shape[:2], channels), 255, np.float32)
    pixels[..., : 4 if image.mode == "RGBA" else 3] = given
    pixels /= how.divisor
    colours = pixels[..., :3]
    if is_bgr:
        colours[...] = colours[..., ::-1]
    colours -= np.array(how.mean, np.float32)
    colours /= np.array(how.std, np.float32)
    return pixels


def _laid_out(batch: Array, layout: str) -> Array:
    """From NHWC to `layout`. The axes that the layout lacks have size 1."""
    order = ["NHWC".index(letter) for letter in layout]
    shape = [batch.shape[axis] for axis in order]
    return np.ascontiguousarray(np.moveaxis(batch, order, range(len(order))).reshape(shape))
