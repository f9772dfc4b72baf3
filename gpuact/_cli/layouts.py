"""Works out from a model input's shape whether it takes an image, and in what order of axes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpuact._core.dtypes import is_float
from gpuact._core.errors import ParameterError

if TYPE_CHECKING:
    from gpuact._onnx.ports import Port

# N is the batch, C the channels, H the height and W the width.
LAYOUTS = ("NCHW", "NHWC", "CHW", "HWC", "NHW", "HW")


def axes_of(port: Port, layout: str) -> dict[str, int | str | None]:
    """The model's size for each letter of `layout`: a number, a free axis's name, or None."""
    return dict(zip(layout, port.shape or [None] * len(layout)))


def likely_layouts(port: Port, chosen: str | None) -> list[str]:
    """The layouts that fit `port` equally well, or none if it takes no image.

    `chosen` is the value of --layout. If it is given, no other layout is considered.
    """
    dtype = port.dtype
    if port.is_sequence or dtype is None:
        return []
    if not (is_float(dtype) or dtype == "uint8" or (dtype.kind in "iu" and dtype.itemsize > 1)):
        return []
    if chosen:
        return [chosen] if _can_be(port, chosen) else []
    evidence = {layout: _evidence(port, layout) for layout in LAYOUTS if _can_be(port, layout)}
    strongest = max(evidence.values(), default=0)
    return [layout for layout, strength in evidence.items() if strength == strongest > 0]


def layout_of(port: Port, chosen: str | None) -> str:
    layouts = likely_layouts(port, chosen)
    if not layouts:
        raise no_image_input([port], chosen, f"input {port.name!r} does not take an image")
    if len(layouts) > 1:
        flags = " or ".join(f"--layout {layout}" for layout in layouts)
        raise ParameterError(
            f"the layout of input {describe_port(port)} is ambiguous: its shape does not show "
            f"which axis holds the channels. Add {flags}."
        )
    return layouts[0]


def no_image_input(ports: list[Port], chosen: str | None, problem: str) -> ParameterError:
    takes = ", ".join(map(describe_port, ports[:4])) + (", ..." if len(ports) > 4 else "")
    fitting = [layout for port in ports for layout in likely_layouts(port, None)]
    if chosen and fitting:
        return ParameterError(
            f"--layout {chosen} does not fit the model, which takes {takes}. "
            f"That is {' or '.join(dict.fromkeys(fitting))}."
        )
    if any(port.dtype == "int8" and len(port.shape or ()) > 2 for port in ports):
        advice = "How pixels become int8 depends on the model, so give it a .npy file."
    elif chosen:
        channels = ", with 1, 3 or 4 channels" if "C" in chosen else ""
        advice = f"--layout {chosen} needs {len(chosen)} axes{channels}."
    else:
        advice = "Give it .npy files"
        advice += ", or name the axes with --layout." if any(map(_may_be, ports)) else "."
    return ParameterError(f"{problem}: it takes {takes or 'no input'}. {advice}")


def describe_port(port: Port) -> str:
    if port.shape is None:
        return f"{port.name!r} {port.dtype} of any shape"
    sizes = ", ".join("?" if size is None else str(size) for size in port.shape)
    return f"{port.name!r} {port.dtype} [{sizes}]"


def _may_be(port: Port) -> bool:
    """Whether --layout is worth suggesting. Integers wider than uint8 are likely token ids."""
    has_pixels = port.dtype is not None and (is_float(port.dtype) or port.dtype == "uint8")
    return has_pixels and any(likely_layouts(port, layout) for layout in LAYOUTS)


def _can_be(port: Port, layout: str) -> bool:
    if port.shape is None:
        return True
    channels = axes_of(port, layout).get("C")
    has_channels = not isinstance(channels, int) or channels in (1, 3, 4)
    return len(port.shape) == len(layout) and 0 not in port.shape and has_channels


def _evidence(port: Port, layout: str) -> int:
    """How strongly the shape suggests `layout`, from 0 for not at all to 3."""
    axes = axes_of(port, layout)
    channels = axes.get("C")
    if "C" not in layout or ("N" not in layout and not _is_lone_image(axes)):
        return 0
    if channels in (1, 3) or "channel" in str(channels).lower():
        return 3
    return 2 if channels == 4 else 1


def _is_lone_image(axes: dict[str, int | str | None]) -> bool:
    """Whether three axes look like one image with no batch axis.

    Text and audio have three axes too, as in [batch, tokens, 768] or [1, 1, samples].
    """
    sides = (axes["H"], axes["W"])
    if not isinstance(axes["C"], int) or any("batch" in str(side).lower() for side in sides):
        return False
    return isinstance(sides[0], int) == isinstance(sides[1], int) and 1 not in sides
