"""Normalization operators: batch, layer, RMS, instance, group and local response norms."""

from collections.abc import Sequence
from typing import Any

from gpuact._core.dtypes import FLOAT32
from gpuact._core.errors import UnsupportedError
from gpuact._graph.steps.graph import Step
from gpuact._onnx.errors import require
from gpuact._onnx.operators.fused import channels_first, channels_last
from gpuact._onnx.operators.site import (
    Site,
    form_check,
    operator,
    runtime_operator,
    spread,
    with_rank,
)
from gpuact._onnx.tensors import dtype_of
from gpuact._ops import norms
from gpuact._ops.node import Value, full, per_channel, reshape
from gpuact._ops.normalize import standardize
from gpuact._ops.pointwise import add, apply, cast, divide, multiply, require_float, subtract
from gpuact._ops.reduce import mean


def _with_channels(x: Value) -> Value:
    return reshape(x, (x.size, 1)) if x.ndim == 1 else x


@operator("BatchNormalization")
def batch_normalization(site: Site, x: Value, *vectors: Value) -> list[Value]:
    images, fitted = _with_channels(x), per_channel if site.get("spatial", 1) else spread
    scale, shift, centre, variance = (fitted(vector, images) for vector in vectors)
    running = []
    if site.get("training_mode"):
        momentum = site.get("momentum")
        centre, variance = norms.moments(images, [a for a in range(images.ndim) if a != 1])
        for old, new in zip(vectors[2:], (centre, variance)):
            blend = add(multiply(old, momentum), multiply(reshape(new, old.shape), 1 - momentum))
            running.append(cast(blend, old.dtype))
    factor = divide(scale, norms.standard_deviation(variance, site.get("epsilon")))
    return [reshape(norms.batch_norm(images, centre, factor, shift), x.shape), *running]


@operator("FrozenBatchNormalization")
def frozen_batch_normalization(site: Site, x: Value, rows: Value) -> Value:
    """Runs a BatchNormalization with constant parameters, as (x − mean) · factor + shift.

    `rows` holds those three vectors, which were computed at load time.
    """
    require_float("batch_norm", x)
    images = _with_channels(x)
    centre, factor, shift = (per_channel(rows.select(0, row), images) for row in range(3))
    return reshape(norms.batch_norm(images, centre, factor, shift), x.shape)


# ONNX Runtime had LayerNormalization before ONNX did, and its optimiser emits it in any opset. So
# it is declared here, instead of being checked against ONNX's schema.
@runtime_operator("LayerNormalization", "X:F Scale:T B:T?", 3, axis=-1, epsilon=1e-5, stash_type=1)
@operator("RMSNormalization")
def layer_normalization(
    site: Site, x: Value, scale: Value, shift: Value | None = None
) -> list[Value]:
    axes, eps = range(site.axis(x), x.ndim), site.get("epsilon")
    y = standardize(x, axes, eps, centred=site.op == "LayerNormalization")
    results = [cast(norms.affine(y, spread(scale, x), shift and spread(shift, x)), scale.dtype)]
    if any(site.step.outputs[1:]):
        stashed = _statistics(x, axes, eps, centred=True)
        results += [cast(value, dtype_of(site.get("stash_type"))) for value in stashed]
    return results


# ONNX Runtime puts this operator in the default domain, although ONNX does not define it.
@runtime_operator(
    "SimplifiedLayerNormalization", "X:F scale:F", 2, axis=-1, epsilon=1e-5, stash_type=1
)
def simplified_layer_normalization(site: Site, x: Value, scale: Value) -> list[Value]:
    axes, eps = range(site.axis(x), x.ndim), site.get("epsilon")
    y = multiply(standardize(x, axes, eps, centred=False), spread(scale, x))
    return [cast(y, scale.dtype), _statistics(x, axes, eps, centred=False)[1]]


@runtime_operator(
    "com.microsoft.SkipSimplifiedLayerNormalization",
    "input:T skip:T gamma:T bias:T?",
    4,
    epsilon=1e-12,
)
def skip_rms_normalization(
    site: Site, x: Value, skip: Value, scale: Value, bias: Value | None = None
) -> list[Value]:
    return _skip_normalization(site, x, skip, scale, None, bias, centred=False)


@runtime_operator(
    "com.microsoft.SkipLayerNormalization",
    "input:T skip:T gamma:T beta:T? bias:T?",
    4,
    epsilon=1e-12,
)
def skip_layer_normalization(
    site: Site,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
) -> list[Value]:
    return _skip_normalization(site, x, skip, scale, shift, bias, centred=True)


def _skip_normalization(
    site: Site,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None,
    bias: Value | None,
    centred: bool,
) -> list[Value]:
    """Normalizes the sum x + skip + bias. The sum itself is the last output."""
    total = add(x, spread(skip, x))
    total = add(total, spread(bias, x)) if bias else total
    axes, eps = (x.ndim - 1,), site.get("epsilon")
    y = norms.affine(
        standardize(total, axes, eps, centred), spread(scale, x), shift and spread(shift, x)
    )
    return [cast(y, x.dtype), *_statistics(total, axes, eps, centred), total]


def _statistics(x: Value, axes: Sequence[int], eps: float, centred: bool) -> list[Value]:
    """Returns a norm's mean and inverse standard deviation, in float32.

    Without `centred` (an RMS norm), the mean is 0 and the deviation is the root mean square.
    """
    centre, variance = norms.moments(x, axes)
    if not centred:
        wide = cast(x, FLOAT32)
        centre, variance = full(centre.shape, 0, FLOAT32), mean(multiply(wide, wide), axes, True)
    return [centre, divide(1.0, norms.standard_deviation(variance, eps))]


@operator("SpelledNormalization")
def spelled_normalization(site: Site, x: Value) -> Value:
    """Runs a layer norm or RMS norm that the loader recognised in a pattern of simpler nodes."""
    y = standardize(x, site.axes(None, x.shape), site.get("epsilon"), site.get("centred"))
    return with_rank(cast(y, x.dtype), site.get("rank"))


@operator("MeanVarianceNormalization")
def mean_variance_normalization(site: Site, x: Value) -> Value:
    """Normalizes `x` to zero mean and unit variance.

    ONNX's function body is not used: its variance, E(x²) − E(x)², gives NaN for a large mean.
    """
    axes = site.axes(None, x.shape) or range(x.ndim)
    # ONNX adds epsilon after the square root. The default is so small that its only effect is to
    # make a constant input give zeros, and epsilon² under the root does that too.
    epsilon = site.get("epsilon", 1e-9)
    if epsilon <= 1e-9:
        return cast(standardize(x, axes, epsilon**2), x.dtype)
    centre, variance = norms.moments(x, axes)
    return cast(divide(subtract(x, centre), add(apply("sqrt", variance), epsilon)), x.dtype)


@operator("InstanceNormalization")
def instance_normalization(site: Site, x: Value, scale: Value, shift: Value) -> Value:
    return norms.instance_norm(x, scale, shift, site.get("epsilon"))


@operator("GroupNormalization")
def group_normalization(site: Site, x: Value, scale: Value, shift: Value) -> Value:
    groups, eps = site.get("num_groups"), site.get("epsilon")
    return norms.group_norm(x, groups, scale, shift, eps, per_group=site.opset < 21)


_GROUP_NORM: dict[str, Any] = {
    "activation": int,
    "groups": int,
    "channels_last": 1,
    "epsilon": 1e-5,
}


@runtime_operator("com.microsoft.GroupNorm", "X:T gamma:F beta:F", **_GROUP_NORM)
def runtime_group_norm(site: Site, x: Value, scale: Value, shift: Value) -> Value:
    require(site.get("activation") in (0, 1), "activation must be 0 for none, or 1 for SiLU.")
    images = channels_first(x) if site.get("channels_last") else x
    y = norms.group_norm(images, site.get("groups"), scale, shift, site.get("epsilon"))
    y = apply("silu", y) if site.get("activation") else y
    return channels_last(y) if site.get("channels_last") else y


@runtime_operator(
    "com.microsoft.SkipGroupNorm", "X:T gamma:F beta:F skip:T bias:T?", 2, **_GROUP_NORM
)
def skip_group_norm(
    site: Site, x: Value, scale: Value, shift: Value, skip: Value, bias: Value | None = None
) -> list[Value]:
    def with_pixels(vectors: Value) -> Value:
        """Reshapes (C,) or (N, C) to broadcast against `x`, with 1 for each spatial axis."""
        items, channels = with_rank(vectors, 2).shape
        pixels = (1,) * (x.ndim - 2)
        shape = (*pixels, channels) if site.get("channels_last") else (channels, *pixels)
        return reshape(vectors, (items, *shape))

    total = x
    for term in filter(None, (skip, bias)):
        total = add(total, spread(with_pixels(term) if term.ndim < 3 else term, x))
    return [runtime_group_norm(site, total, scale, shift), total]


@operator("LRN")
def local_response_normalization(site: Site, x: Value) -> Value:
    return norms.local_response_norm(x, *map(site.get, ("size", "alpha", "beta", "bias")))


@form_check("BatchNormalization")
def _refuse_early_training(step: Step) -> None:
    if step.opset < 14 and any(step.outputs[1:]):
        raise UnsupportedError("training mode before opset 14 is not supported")
