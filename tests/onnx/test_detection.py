"""Non-maximum suppression and pooling over regions of interest, against ONNX Runtime."""

import numpy as np
import pytest

import gpuact as ga
from tests.onnx.small_models import (
    assert_agree,
    check,
    floats,
    ints,
    make_model,
    on_cpu,
    randoms,
    session_of,
)

SUPPRESS = "y = NonMaxSuppression(b, s, most, iou, least)"
ALL = 2**63 - 1


def uniform(low, high, *shape):
    return np.random.default_rng(shape).uniform(low, high, shape).astype(np.float32)


def scene(images, classes, count, side=30):
    """Boxes up to `side` wide and high, with their corners in any order, on a 100 × 100 canvas."""
    corners = uniform(0, 100, images, count, 2)
    others = corners + uniform(-side, side, images * count, 2).reshape(corners.shape)
    return {"b": np.concatenate([corners, others], 2), "s": uniform(0, 1, images, classes, count)}


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize(
    ("classes", "count", "side", "most", "least"),
    [
        pytest.param(3, 50, 30, 5, 0.3, id="one block"),
        pytest.param(1, 1000, 30, ALL, 0.1, id="many blocks"),
        pytest.param(2, 700, 9, 200, 0.0, id="full in a later block"),
        pytest.param(80, 1500, 30, 100, 0.96, id="few of many pass"),
        pytest.param(9, 1000, 30, 100, 2.0, id="none pass"),
    ],
)
def test_each_image_and_class_keeps_its_own_boxes(classes, count, side, most, least):
    check(SUPPRESS, scene(2, classes, count, side), most=ints(most), iou=0.3, least=least)


def test_a_survivor_far_down_the_list_is_found():
    feeds = scene(1, 2, 3000)
    feeds["b"][:] = 0, 0, 10, 10
    feeds["b"][0, feeds["s"][0, 0].argmin()] += 50
    session = check(SUPPRESS, feeds, most=ints(3), iou=0.5, least=-1.0)
    assert len(session.run(None, feeds)[0]) == 4


def test_suppression_follows_its_feeds_from_run_to_run():
    feeds = scene(1, 20, 900) | {"most": ints(9), "iou": floats(0.5), "least": floats(0.5)}
    model = make_model(SUPPRESS, feeds)
    session = ga.onnx.InferenceSession(model)
    for least, iou in ((0.99, 0.5), (0.7, 0.5), (0.99, 0), (0.99, 0.5)):
        feeds |= {"least": floats(least), "iou": floats(iou)}
        assert_agree(session.run(None, feeds), on_cpu(model, feeds))


@pytest.mark.parametrize("iou", [1 / 3, 0.5, 0.2, 0.6, 0.0, 1.0])
@pytest.mark.parametrize("centred", [0, 1])
def test_ties_of_score_and_of_overlap_go_as_on_the_cpu(iou, centred):
    feeds = {"b": uniform(0, 8, 1, 400, 4).round(), "s": uniform(0, 5, 1, 2, 400).round()}
    nodes = f"y = NonMaxSuppression<center_point_box={centred}>(b, s, most, iou)"
    check(nodes, feeds, most=ints(ALL), iou=iou)


def test_suppression_with_nothing_to_choose():
    check("y = NonMaxSuppression(b, s)", scene(1, 1, 5))
    check("y = NonMaxSuppression(b, s, most)", scene(1, 1, 5), most=ints(-2))
    check("y = NonMaxSuppression(b, s, most)", scene(1, 2, 0), most=ints(2))


def test_a_nan_score_is_never_chosen_and_a_nan_box_suppresses_nothing():
    boxes = np.tile(floats(0, 0, 1, 1), (1, 4, 1))
    boxes[0, 1, 2] = np.nan
    feeds = {"b": boxes, "s": floats(np.nan, 3, -np.inf, 2)[None, None]}
    session = session_of("y = NonMaxSuppression(b, s, most)", feeds, most=ints(4))
    assert session.run(None, feeds)[0][:, 2].tolist() == [1, 3]


def regions(count, height, width):
    """Random regions: some small, some reaching past the image, some with integer corners."""
    starts = uniform(-0.2, 1, count, 2) * floats(width, height)
    corners = np.hstack([starts, starts + uniform(0, 1, 2, count).T ** 2 * floats(width, height)])
    corners[::3] = corners[::3].round()
    return corners


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("transform", ["half_pixel", "output_half_pixel"])
def test_roi_align(mode, ratio, transform):
    feeds = {"x": randoms(2, 6, 13, 17), "r": regions(40, 26, 34), "i": np.arange(40) % 2}
    nodes = f"""y = RoiAlign<
        mode="{mode}", sampling_ratio={ratio}, coordinate_transformation_mode="{transform}",
        output_height=3, output_width=2, spatial_scale=0.5
    >(x, r, i)"""
    check(nodes, feeds)


def test_roi_align_of_opset_10_in_float16_channels_last_and_of_no_regions():
    feeds = {"x": randoms(1, 9, 8, 5), "r": regions(7, 9, 8), "i": np.zeros(7, np.int64)}
    nodes = "t = Transpose<perm=[0, 3, 1, 2]>(x) a = RoiAlign<output_width=4>(t, r, i) y = Relu(a)"
    check(nodes, feeds, opset=10)
    check(nodes, feeds | {"r": regions(0, 9, 8), "i": ints()})
    halves = feeds | {name: feeds[name].astype(np.float16) for name in "xr"}
    (wide,) = on_cpu(make_model(nodes, feeds), feeds | {n: halves[n].astype("f") for n in "xr"})
    assert_agree(session_of(nodes, halves).run(None, halves), [wide.astype(np.float16)])


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_a_region_far_larger_than_the_image(mode):
    corners = floats(-300, -200, 350, 400, 40, 40, 90, 90, 9, 9, 2, 3).reshape(3, 4)
    feeds = {"x": -abs(randoms(1, 2, 9, 8)), "r": corners, "i": ints(0, 0, 0)}
    check(f'y = RoiAlign<mode="{mode}", output_height=2>(x, r, i)', feeds)


def test_a_bin_of_more_pixels_than_one_loop_may_take():
    x = uniform(0, 1, 1, 1, 300, 320)
    x[0, 0, -1, -1] = 7
    feeds = {"x": x, "r": floats(0, 0, 320, 300)[None], "i": ints(0)}
    (mean,) = session_of("y = RoiAlign(x, r, i)", feeds).run(None, feeds)
    np.testing.assert_allclose(mean, x.mean(dtype=np.float64), rtol=1e-5)
    check(
        "y = MaxRoiPool<pooled_shape=[1, 1]>(x, r)", {"x": x, "r": floats(0, 0, 0, 319, 299)[None]}
    )


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize("bins", [[7, 7], [3, 6], [11, 1]])
def test_max_roi_pool(bins):
    rois = np.hstack([np.arange(200, dtype=np.float32)[:, None] % 2, regions(200, 120, 140)])
    nodes = f"y = MaxRoiPool<pooled_shape={bins}, spatial_scale=0.5>(x, r)"
    check(nodes, {"x": randoms(2, 5, 60, 70), "r": rois})


def test_a_region_that_is_no_number_gives_nan():
    corners = floats(0, 0, np.nan, 2, 0, 0, 2, np.inf, 0, 0, 1e30, 1e30).reshape(3, 4)
    feeds = {"x": randoms(1, 1, 4, 4), "r": corners, "i": ints(0, 0, 0)}
    (y,) = session_of("y = RoiAlign(x, r, i)", feeds).run(None, feeds)
    np.testing.assert_allclose(y.ravel(), [np.nan, np.nan, 0], atol=1e-30)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("NonMaxSuppression(b, x)", "boxes .* and scores"),
        ("NonMaxSuppression(b, s, i, two)", "iou_threshold is 2"),
        ("RoiAlign(x, r, i)", "batch index.*out of range"),
        ("RoiAlign<sampling_ratio=-1>(x, r, i)", "sampling_ratio is -1"),
        ("RoiAlign<output_height=0>(x, r, i)", "must be positive"),
        ("RoiAlign(s, r, i)", r"must be \(N, C, H, W\)"),
        ("MaxRoiPool<pooled_shape=[2, 2]>(x, r)", r"must have \(R, 5\)"),
    ],
)
def test_bad_input_names_the_node(nodes, cause):
    feeds = scene(1, 1, 3) | {"x": randoms(1, 2, 4, 4), "r": regions(1, 4, 4), "i": ints(1)}
    with pytest.raises(ga.GpuactError, match=f"head.*{cause}"):
        session_of(f"[head] y = {nodes}", feeds, two=2.0).run(None, feeds)
