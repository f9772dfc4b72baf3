"""The normalizations."""

from gpuact._onnx.operators.site import Site, operator, spread, with_rank
from gpuact._onnx.tensors import dtype_of
from gpuact._ops import norms
from gpuact._ops.node import Value, per_channel, reshape
from gpuact._ops.normalize import standardize
from gpuact._ops.pointwise import add, cast, divide, multiply, require_float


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
    require_float("batch_norm", x)
    images = _with_channels(x)
    centre, factor, shift = (per_channel(rows.select(0, row), images) for row in range(3))
    return reshape(norms.batch_norm(images, centre, factor, shift), x.shape)


@operator("LayerNormalization", "RMSNormalization")
def layer_normalization(
    site: Site, x: Value, scale: Value, shift: Value | None = None
) -> list[Value]:
    axes, eps = range(site.axis(x), x.ndim), site.get("epsilon")
    y = standardize(x, axes, eps, centred=site.op == "LayerNormalization")
    results = [cast(norms.affine(y, spread(scale, x), shift and spread(shift, x)), scale.dtype)]
    if any(site.step.outputs[1:]):
        centre, variance = norms.moments(x, axes)
        inverse = divide(1.0, norms.standard_deviation(variance, eps))
        results += [
            cast(stashed, dtype_of(site.get("stash_type"))) for stashed in (centre, inverse)
        ]
    return results


@operator("SpelledNormalization")
def spelled_normalization(site: Site, x: Value) -> Value:
    y = standardize(x, site.axes(None, x.shape), site.get("epsilon"), site.get("centred"))
    return with_rank(cast(y, x.dtype), site.get("rank"))


@operator("MeanVarianceNormalization")
def mean_variance_normalization(site: Site, x: Value) -> Value:
    """ONNX's own definition takes E(x²) − E(x)², which a large mean turns into NaN."""
    axes = site.axes(None, x.shape) or range(x.ndim)
    # That definition adds 1e-9 to the standard deviation, so that a constant gives zeros.
    return cast(standardize(x, axes, 1e-18), x.dtype)


@operator("InstanceNormalization")
def instance_normalization(site: Site, x: Value, scale: Value, shift: Value) -> Value:
    return norms.instance_norm(x, scale, shift, site.get("epsilon"))


@operator("GroupNormalization")
def group_normalization(site: Site, x: Value, scale: Value, shift: Value) -> Value:
    groups, eps = site.get("num_groups"), site.get("epsilon")
    return norms.group_norm(x, groups, scale, shift, eps, per_group=site.opset < 21)


@operator("LRN")
def local_response_normalization(site: Site, x: Value) -> Value:
    return norms.local_response_norm(x, *map(site.get, ("size", "alpha", "beta", "bias")))
