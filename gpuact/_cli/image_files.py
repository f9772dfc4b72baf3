"""Decodes an image file with Pillow, turns it upright, and converts it to RGB, RGBA or grey."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np

from gpuact._cli.extensions import IMAGES, extension_of
from gpuact._core.errors import FileError, GpuactError

try:
    from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
except ModuleNotFoundError:
    raise GpuactError("Reading an image needs Pillow: pip install 'gpuact[onnx]'") from None

# Pillow knows more formats, but some of them, such as EPS, run another program on the file.
_FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM", "JPEG2000", "ICO", "TGA")
_FORMAT_NAMES = "PNG, JPEG, WebP, GIF, BMP or TIFF"
_MODE_NAMES = {
    "1": "black and white",
    "L": "grey",
    "LA": "grey and alpha",
    "P": "palette",
    "PA": "palette and alpha",
    "I": "16-bit grey",
    "F": "float grey",
}


class Photo(NamedTuple):
    path: str
    # Its mode is RGB, RGBA, or F for grey with more than 8 bits. In each, values are 0 to 255.
    image: Image.Image
    # What the file held and what has been done to it, as phrases to print.
    notes: list[str]


class PhotoFile(NamedTuple):
    """An image that is decoded only when needed, as a whole decoded batch could take gigabytes."""

    path: str
    # The file's bytes, if it is a pipe and so cannot be opened again.
    content: bytes | None

    def decode(self) -> Photo:
        with open(self.path, "rb") if self.content is None else io.BytesIO(self.content) as file:
            return read_photo(file, self.path)


def identify(file: IO[bytes], path: str) -> PhotoFile:
    """Checks from its header that the file is an image, and not too large."""
    content = None if file.seekable() else file.read()
    with _blaming(path):
        _opened(file if content is None else io.BytesIO(content))
    return PhotoFile(path, content)


def read_photo(file: IO[bytes], path: str) -> Photo:
    with _blaming(path):
        return _decoded(file, path)


@contextmanager
def _blaming(path: str) -> Iterator[None]:
    """Turns whatever Pillow raises or prints into a FileError of one line that names the cause."""
    try:
        with warnings.catch_warnings(action="ignore"), _without_stderr():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            yield
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        raise FileError(
            f"{path} is too large: it has more than {Image.MAX_IMAGE_PIXELS:,} pixels. "
            "Scale it down first."
        ) from None
    except UnidentifiedImageError:
        raise FileError(_unidentified(path)) from None
    except (GpuactError, MemoryError):
        raise
    except Exception as error:
        # Pillow's decoders raise OSError, SyntaxError, ValueError, struct.error and others.
        raise FileError(f"{path} is a damaged image ({error}). Save or copy it again.") from error


def _opened(file: IO[bytes]) -> Image.Image:
    Image.init()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


def _decoded(file: IO[bytes], path: str) -> Photo:
    # Decoding does not look at a PNG's checksums. `verify` does, but leaves the image unusable.
    _opened(file).verify()
    image = _opened(file)
    mode = _MODE_NAMES.get(image.mode.partition(";")[0], image.mode)
    notes = [f"{image.width}x{image.height} {mode} {image.format}"]
    if getattr(image, "is_animated", False):
        notes.append("first frame only")
    if image.getexif().get(ExifTags.Base.Orientation) in range(2, 9):
        notes.append("turned upright as its EXIF tag says")
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        return Photo(path, _deep_grey(image, path), notes)
    return Photo(path, image.convert("RGBA" if image.has_transparency_data else "RGB"), notes)


def _deep_grey(image: Image.Image, path: str) -> Image.Image:
    """Scales 16-bit or float grey to 0-255. Pillow's `convert` would clip it instead."""
    values, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise FileError(
            f"{path} has values outside 0 to {white}, so its black and white are unknown. "
            "Save it as an 8-bit or 16-bit image, or as a .npy file."
        )
    if "transparency" in image.info:
        values = np.where(values == image.info["transparency"], white, values)
    return Image.fromarray(values.astype(np.float32) / np.float32(white / 255))


def _unidentified(path: str) -> str:
    if extension_of(path) in IMAGES:
        return f"{path} is damaged, or in a format that cannot be read. Save it as {_FORMAT_NAMES}."
    return f"{path} is not a .npy file, a .npz file or an image ({_FORMAT_NAMES})."


@contextmanager
def _without_stderr() -> Iterator[None]:
    """Silences file descriptor 2, to which libtiff writes its own complaints about a bad file."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
