"""The last operators of an object detector: TopK, NonMaxSuppression and ROI pooling."""

import numpy as np

from gpuact._core.dtypes import INT64
from gpuact._onnx.errors import require
from gpuact._onnx.operators.site import Later, Site, operator, scalar
from gpuact._ops import regions
from gpuact._ops.constant import constant
from gpuact._ops.node import Value, full, reshape
from gpuact._ops.pointwise import apply, cast, where
from gpuact._ops.reduce import accumulate
from gpuact._ops.regions import PoolRegions
from gpuact._ops.sort import top_k
from gpuact._ops.suppress import (
    Candidates,
    Suppress,
    candidates_of,
    ordered_corners,
    packed,
    suppress,
)

# With more scores than this, it is faster to read back how many pass the score threshold, and then
# to sort only those.
_FEW_SCORES = 2**14
# A candidate is a box whose score passes the threshold. Each class's list of candidates is cut to
# one of these lengths, so that a few plans serve every count.
_WIDTHS = 128 * 4 ** np.arange(13, dtype=INT64)
# Suppression first examines this many candidates for each box that may be kept. If they are too
# few, each retry multiplies their number by this factor again.
_DEPTH_FACTOR = 8
_MAX_SAMPLING_RATIO = 1024


@operator("TopK")
def top_k_(site: Site, x: Value, k: Value | None = None) -> tuple[Value, Value]:
    return top_k(x, site.number(k, site.get("k")), site.axis(x), bool(site.get("largest", 1)))


@operator("NonMaxSuppression")
def non_max_suppression(
    site: Site, boxes: Value, scores: Value, *given: Value | None
) -> Value | Later:
    require(
        scores.ndim == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4),
        f"boxes {boxes.shape} and scores {scores.shape} must have the shapes (batch, boxes, 4) "
        "and (batch, classes, boxes).",
    )
    most, overlap, threshold = (x if x and x.size else None for x in (*given, None, None, None)[:3])
    op = Suppress(site.number(overlap, 0.0), min(site.number(most, 0), scores.shape[2]))
    require(0 <= op.overlap <= 1, f"iou_threshold is {op.overlap}, and must be from 0 to 1.")
    require(site.get("center_point_box") in (0, 1), "center_point_box must be 0 or 1.")
    if op.limit <= 0 or scores.size == 0:
        return full((0, 3), 0, INT64)
    corners = ordered_corners(boxes, bool(site.get("center_point_box")))
    lists = reshape(scores, (scores.size // scores.shape[2], scores.shape[2]))
    candidates = candidates_of(lists, threshold and scalar(threshold))
    if threshold is None or scores.size <= _FEW_SCORES:
        return _survivors(op, _DEPTH_FACTOR * op.limit, corners, candidates)
    longest = accumulate("max", candidates.counts, (0,))
    # The number of widths that are too narrow is the index of the first width that is enough.
    too_narrow = accumulate("sum", apply("less", constant(_WIDTHS), longest), (0,))

    def narrowed(site: Site, too_narrow: Value, corners: Value, *fields: Value) -> Later:
        width, found = int(_WIDTHS[site.count(too_narrow)]), Candidates(*fields)
        found = packed(found, width) if width < found.keys.shape[1] else found
        return _survivors(op, _DEPTH_FACTOR * op.limit, corners, found)

    return Later(narrowed, too_narrow, corners, *candidates)


def _survivors(op: Suppress, depth: int, corners: Value, candidates: Candidates) -> Later:
    """Runs suppression on the `depth` best candidates of each class, and retries with more.

    A class usually reaches its limit of boxes long before its last candidate, so sorting all of
    them would be wasted work. A retry happens only if `depth` candidates were not enough.
    """
    depth = min(max(depth, int(_WIDTHS[0])), candidates.keys.shape[1])
    found = suppress(corners, candidates, op, depth)

    def trimmed(
        site: Site, count: Value, rows: Value, corners: Value, *fields: Value
    ) -> Value | Later:
        if (size := site.count(count)) >= 0:
            return rows.narrow(0, 0, size)
        return _survivors(op, _DEPTH_FACTOR * depth, corners, Candidates(*fields))

    # A count of −1 asks for a retry, so that one readback gives both the outcome and the size.
    count = where(found.is_unfinished, -1, found.total)
    return Later(trimmed, count, found.rows, corners, *candidates)


def _pooled(
    site: Site, op: PoolRegions, x: Value, starts: Value, sizes: Value, images: Value
) -> Value | Later:
    """Pools the regions of `x`, in several parts if one shader loop would otherwise be too long.

    If the number of parts depends on the regions' sizes, it is read back from the device.
    """
    require(x.ndim == 4, f"its input has shape {x.shape}, and must be (N, C, H, W).")
    require(min(op.bins) > 0, f"its output size is {op.bins}, and must be positive.")
    site.check_positions(images, x.shape[0], "batch index")
    parts = regions.parts_for_any_region(op, x)
    if parts <= 1 or op.samples or not images.size:
        return regions.pool_regions(op, parts, x, starts, sizes, images)

    def in_parts(site: Site, parts: Value, *operands: Value) -> Value:
        return regions.pool_regions(op, site.count(parts), *operands)

    return Later(in_parts, regions.parts_for(op, x, sizes), x, starts, sizes, images)


@operator("RoiAlign")
def roi_align(site: Site, x: Value, rois: Value, images: Value) -> Value | Later:
    require(
        images.ndim == 1 and rois.shape == (images.size, 4),
        f"rois {rois.shape} and batch_indices {images.shape} must be (R, 4) and (R,).",
    )
    samples, bins = (
        site.get("sampling_ratio"),
        (site.get("output_height"), site.get("output_width")),
    )
    require(
        0 <= samples <= _MAX_SAMPLING_RATIO,
        f"sampling_ratio is {samples}, and must be from 0 to {_MAX_SAMPLING_RATIO:,}.",
    )
    op = PoolRegions("max" if site.choice("mode", "avg", "max") == "max" else "mean", bins, samples)
    transform = site.choice("coordinate_transformation_mode", "output_half_pixel", "half_pixel")
    found = regions.aligned_regions(rois, site.get("spatial_scale"), transform == "half_pixel")
    return _pooled(site, op, x, *found, images)


@operator("MaxRoiPool")
def max_roi_pool(site: Site, x: Value, rois: Value) -> Value | Later:
    bins = site.get("pooled_shape")
    require(rois.shape[1:] == (5,), f"rois have shape {rois.shape}, and must have (R, 5).")
    require(len(bins) == 2, f"pooled_shape is {bins}, and must be a height and a width.")
    found = regions.whole_regions(rois.narrow(1, 1, 4), site.get("spatial_scale"))
    op = PoolRegions("max", (bins[0], bins[1]), None)
    return _pooled(site, op, x, *found, cast(rois.select(1, 0), INT64))
