"""The normalizations. All work in float32 and round once."""

import math

from gpuact._core.dtypes import FLOAT32
from gpuact._onnx.errors import require
from gpuact._onnx.operators.site import Site, operator, per_channel, spread, with_rank
from gpuact._onnx.tensors import dtype_of
from gpuact._ops.node import Value, reshape
from gpuact._ops.normalize import standardize
from gpuact._ops.pointwise import add, apply, cast, divide, multiply, power, subtract
from gpuact._ops.pool import Pool, pool
from gpuact._ops.reduce import mean
from gpuact._ops.window import Window


def _moments(x: Value, axes: list[int]) -> tuple[Value, Value]:
    centre = mean(cast(x, FLOAT32), axes, keepdims=True)
    deviation = subtract(x, centre)
    return centre, mean(multiply(deviation, deviation), axes, keepdims=True)


def _spread_of(site: Site, variance: Value) -> Value:
    return apply("sqrt", add(cast(variance, FLOAT32), site.get("epsilon")))


@operator("BatchNormalization")
def batch_normalization(site: Site, x: Value, *vectors: Value) -> list[Value]:
    wide = cast(reshape(x, (x.size, 1)) if x.ndim == 1 else x, FLOAT32)
    if site.get("spatial", 1):
        scale, shift, centre, variance = (per_channel(vector, wide) for vector in vectors)
    else:
        scale, shift, centre, variance = (spread(vector, wide) for vector in vectors)
    running = []
    if site.get("training_mode"):
        momentum = site.get("momentum")
        centre, variance = _moments(wide, [axis for axis in range(wide.ndim) if axis != 1])
        for old, new in zip(vectors[2:], (centre, variance)):
            blend = add(multiply(old, momentum), multiply(reshape(new, old.shape), 1 - momentum))
            running.append(cast(blend, old.dtype))
    factor = divide(scale, _spread_of(site, variance))
    y = add(multiply(subtract(wide, centre), factor), shift)
    return [reshape(cast(y, x.dtype), x.shape), *running]


@operator("LayerNormalization", "RMSNormalization")
def layer_normalization(
    site: Site, x: Value, scale: Value, shift: Value | None = None
) -> list[Value]:
    axes, centred = list(range(site.axis(x), x.ndim)), site.op == "LayerNormalization"
    y = multiply(standardize(x, axes, site.get("epsilon"), centred), spread(scale, x))
    results = [cast(add(y, spread(shift, x)) if shift else y, scale.dtype)]
    if any(site.step.outputs[1:]):
        centre, variance = _moments(x, axes)
        stashed = dtype_of(site.get("stash_type"))
        results += [cast(centre, stashed), cast(divide(1.0, _spread_of(site, variance)), stashed)]
    return results


@operator("SpelledNormalization")
def spelled_normalization(site: Site, x: Value) -> Value:
    y = standardize(x, site.axes(None, x.shape), site.get("epsilon"), site.get("centred"))
    return with_rank(cast(y, x.dtype), site.get("rank"))


@operator("InstanceNormalization")
def instance_normalization(site: Site, x: Value, scale: Value, shift: Value) -> Value:
    require(x.ndim >= 3, f"shape {x.shape} is not (N, C, D, ...).")
    y = standardize(x, range(2, x.ndim), site.get("epsilon"))
    return cast(add(multiply(y, per_channel(scale, x)), per_channel(shift, x)), x.dtype)


@operator("GroupNormalization")
def group_normalization(site: Site, x: Value, scale: Value, shift: Value) -> Value:
    groups = site.get("num_groups")
    require(
        x.ndim >= 2 and groups > 0 and x.shape[1] % groups == 0,
        f"{groups} groups do not divide the channels of shape {x.shape}.",
    )
    grouped = reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    y = standardize(grouped, range(2, grouped.ndim), site.get("epsilon"))
    # Before opset 21, the scale and the shift have one number for each group.
    y = reshape(y, x.shape) if site.opset >= 21 else y
    y = add(multiply(y, per_channel(scale, y)), per_channel(shift, y))
    return reshape(cast(y, x.dtype), x.shape)


@operator("LRN")
def local_response_normalization(site: Site, x: Value) -> Value:
    size, wide = site.get("size"), cast(x, FLOAT32)
    require(x.ndim >= 3 and size > 0, "it takes (N, C, D, ...) and a positive size.")
    squares = reshape(multiply(wide, wide), (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    nearby = Window(size, before=(size - 1) // 2, after=size // 2)
    sums = reshape(pool(squares, Pool("sum", nearby, Window(1))), x.shape)
    base = add(multiply(sums, site.get("alpha") / size), site.get("bias"))
    return cast(divide(wide, power(base, site.get("beta"))), x.dtype)
