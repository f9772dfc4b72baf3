"""Operators that resample images: Resize, Upsample, GridSample and AffineGrid."""

import numpy as np

from gpuact._onnx.errors import require
from gpuact._onnx.operators.site import Site, operator
from gpuact._onnx.tensors import checked_shape
from gpuact._ops.grid import affine_grid
from gpuact._ops.interpolate import PADDINGS, TAPS, Interpolate, grid_sample
from gpuact._ops.node import Value
from gpuact._ops.resize import ROUNDINGS, TRANSFORMS, Axis, Sampling, resize, scaled_length


def _axes(site: Site, x: Value, *given: Value | None) -> dict[int, Axis]:
    roi, sizes = site.numbers(given[0]), checked_shape(site.numbers(given[2]))
    factors = site.numbers(given[1], "scales")
    if site.opset < 7:
        factors = [1, 1, site.get("height_scale"), site.get("width_scale")]
    axes = site.axes(None, x.shape) or tuple(range(x.ndim))
    lengths = [x.shape[axis] for axis in axes]
    require(
        sorted(map(len, (factors, sizes))) == [0, len(axes)],
        f"it needs either scales or sizes, with one number for each of {len(axes)} axes, but has "
        f"{len(factors)} scales and {len(sizes)} sizes.",
    )
    scales: list[float | None] = [None] * len(axes)
    policy = site.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if factors:
        require(
            all(0 < scale < 2**31 for scale in factors),
            f"its scales are {factors}, but each must be positive and less than 2**31.",
        )
        sizes = tuple(int(scaled_length(scale, length)) for scale, length in zip(factors, lengths))
        scales = list(factors)
    elif policy != "stretch":
        scale = (min if policy == "not_larger" else max)(s / n for s, n in zip(sizes, lengths))
        sizes, scales = tuple(int(scale * n + 0.5) for n in lengths), [scale] * len(axes)
    if site.get("coordinate_transformation_mode") != "tf_crop_and_resize" or not roi:
        roi = [0.0] * len(axes) + [1.0] * len(axes)
    require(
        len(roi) == 2 * len(axes) and np.isfinite(roi).all(),
        f"its roi is {roi}, but must hold a finite start and end for each of {len(axes)} axes.",
    )
    roundings = [site.choice("nearest_mode", *ROUNDINGS)] * len(axes)
    if site.opset < 11:
        # Before opset 11 there is no nearest_mode: downsampling rounds up, and upsampling down.
        roundings = ["ceil" if (scale or 1) < 1 else "floor" for scale in scales]
    return dict(zip(axes, map(Axis, lengths, sizes, scales, roi, roi[len(axes) :], roundings)))


@operator("Resize", "Upsample")
def resize_(site: Site, x: Value, *inputs: Value | None) -> Value:
    given = [None, *inputs, None, None] if site.opset < 11 else [*inputs, None, None, None]
    how = Sampling(
        site.choice("mode", "nearest", "linear", "bilinear", "cubic").removeprefix("bi"),
        site.choice("coordinate_transformation_mode", *TRANSFORMS),
        site.get("cubic_coeff_a"),
        bool(site.get("antialias")),
        bool(site.get("exclude_outside")),
        site.get("extrapolation_value"),
    )
    return resize(x, _axes(site, x, *given[:3]), how)


@operator("AffineGrid")
def affine_grid_(site: Site, theta: Value, size: Value) -> Value:
    return affine_grid(theta, checked_shape(site.numbers(size)), bool(site.get("align_corners")))


@operator("GridSample")
def grid_sample_(site: Site, x: Value, grid: Value) -> Value:
    mode = site.choice("mode", *TAPS, "bilinear", "bicubic").removeprefix("bi")
    padding = site.choice("padding_mode", *PADDINGS)
    return grid_sample(x, grid, Interpolate(mode, padding, bool(site.get("align_corners"))))
