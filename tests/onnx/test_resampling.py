"""GridSample, DeformConv, Col2Im and unpooling, against ONNX Runtime or else ONNX's reference."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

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


def check_by_reference(nodes, feeds, **options):
    model = make_model(nodes, feeds, **options)
    expected = ReferenceEvaluator(model).run(None, feeds)
    assert_agree(ga.onnx.InferenceSession(model).run(None, feeds), expected)


def sample(mode, padding="zeros", align=0):
    return f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={align}>(x, g)'


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align", [0, 1])
def test_grid_sample_inside_and_far_outside(mode, padding, align):
    grid = 2 * randoms(2, 9, 11, 2)
    # These fall on pixels, or halfway between two.
    grid[:, :3] = (grid[:, :3] * 8).round() / 8
    check(sample(mode, padding, align), {"x": randoms(2, 5, 8, 5), "g": grid}, opset=20)


@pytest.mark.usefixtures("both_kernel_families")
def test_grid_sample_of_a_volume_and_of_views_with_work_after_it():
    feeds = {"x": randoms(2, 3, 4, 1, 6), "g": randoms(2, 3, 4, 5, 3)}
    check(sample("linear", "reflection"), feeds, opset=20)
    nodes = """
        t = Transpose<perm=[0, 3, 1, 2]>(x) h = Transpose<perm=[0, 2, 3, 1]>(g)
        s = GridSample<mode="bilinear">(t, h) r = Relu(s) y = Transpose<perm=[0, 2, 3, 1]>(r)
    """
    check(nodes, {"x": randoms(2, 7, 6, 9), "g": randoms(2, 2, 5, 4)}, opset=16)


@pytest.mark.parametrize(
    ("mode", "sizes"), [("linear", [5]), ("cubic", [3, 4, 2]), ("linear", [2] * 4)]
)
def test_grid_sample_at_ranks_that_onnx_runtime_lacks(mode, sizes):
    feeds = {"x": randoms(1, 2, *sizes), "g": randoms(1, *[2] * len(sizes), len(sizes)) / 2}
    check_by_reference(sample(mode), feeds, opset=20)


@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_grid_sample_keeps_the_type_of_its_image(dtype):
    feeds = {
        "x": floats(0, 100, 200).astype(dtype)[None, None],
        "g": floats(-0.5, 1)[None, :, None],
    }
    (y,) = session_of(sample("linear", align=1), feeds, opset=20).run(None, feeds)
    np.testing.assert_array_equal(y.ravel(), np.array([50, 200], dtype), strict=True)


@pytest.mark.parametrize(("padding", "far"), [("zeros", [0, 0]), ("border", [np.inf, 1])])
def test_grid_sample_with_numbers_that_are_not_finite(padding, far):
    grid = floats(np.nan, 1e30, -np.inf, 0)[None, :, None]
    feeds = {"x": floats(1, 2, np.inf)[None, None], "g": grid}
    (y,) = session_of(sample("nearest", padding), feeds, opset=20).run(None, feeds)
    np.testing.assert_array_equal(y.ravel(), [np.nan, *far, 2])


def test_an_affine_grid_that_changes_nothing():
    feeds = {"x": randoms(1, 2, 5, 7), "t": np.eye(2, 3, dtype=np.float32)[None]}
    nodes = "s = Shape(x) g = AffineGrid(t, s) y = GridSample(x, g)"
    assert_agree(session_of(nodes, feeds, opset=20).run(None, feeds), [feeds["x"]])


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize("inputs", ["x, w, o", "x, w, o, b, m"])
def test_deform_conv_with_groups_strides_and_dilations(inputs):
    feeds = {"x": randoms(2, 12, 7, 8), "o": 2 * randoms(2, 36, 4, 6), "m": randoms(2, 18, 4, 6)}
    attributes = "group=2, offset_group=3, strides=[2, 1], dilations=[1, 2], pads=[1, 2, 0, 0]"
    weights = {"w": randoms(4, 6, 2, 3), "b": randoms(4)}
    check(f"y = DeformConv<{attributes}>({inputs})", feeds, opset=19, **weights)


@pytest.mark.parametrize("sizes", [[9], [4, 5, 6]])
def test_deform_conv_by_whole_pixels_is_a_shifted_convolution(sizes):
    rank, x, w = len(sizes), randoms(2, 3, *sizes), randoms(4, 3, *[2] * len(sizes))
    offsets = np.zeros((2, 2**rank * rank, *(n - 1 for n in sizes)), np.float32)
    offsets[:, ::rank] = 1
    found = session_of("y = DeformConv(x, w, o)", {"x": x}, opset=19, w=w, o=offsets).run(
        None, {"x": x}
    )
    shifted = {"x": np.concatenate([x[:, :, 1:], np.zeros_like(x[:, :, :1])], 2)}
    assert_agree(found, on_cpu(make_model("y = Conv(x, w)", shifted, w=w), shifted))


@pytest.mark.parametrize(
    ("attributes", "image", "block", "positions"),
    [
        ("strides=[256]", [2048], [1024], 5),
        ("strides=[2, 1], dilations=[2, 3], pads=[1, 0, 2, 1]", [7, 8], [3, 2], 18),
        ("strides=[4, 3]", [9, 7], [2, 3], 4),
        ("pads=[1, 0, 0, 0, 0, 1]", [3, 4, 2], [2, 2, 2], 18),
    ],
)
def test_col2im_adds_the_blocks_that_overlap(attributes, image, block, positions):
    feeds = {"x": randoms(2, 3 * int(np.prod(block)), positions)}
    check(f"y = Col2Im<{attributes}>(x, i, b)", feeds, i=ints(*image), b=ints(*block))


@pytest.mark.parametrize(
    ("attributes", "sizes"),
    [
        ("kernel_shape=[3], strides=[2], pads=[1, 1]", [10]),
        ("kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1", [8, 7]),
        ("kernel_shape=[2, 3], dilations=[2, 1], pads=[1, 2, 0, 1], storage_order=1", [6, 5]),
        ('kernel_shape=[2, 2, 3], auto_pad="SAME_LOWER", storage_order=1', [3, 4, 5]),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", pytest.param("int8", marks=pytest.mark.slow)])
def test_max_pool_gives_the_index_of_the_first_maximum(attributes, sizes, dtype):
    x = (2 * randoms(2, 3, *sizes)).round().astype(dtype)
    check(f"y, i = MaxPool<{attributes}>(x)", {"x": x}, outputs="y i")


def test_max_pool_points_at_a_nan_and_never_at_padding():
    feeds = {"x": floats(-np.inf, -np.inf, 1, np.nan)[None, None]}
    nodes = "y, i = MaxPool<kernel_shape=[2], pads=[1, 1]>(x)"
    (indices,) = session_of(nodes, feeds, outputs="i").run(None, feeds)
    assert indices.ravel().tolist() == [0, 0, 2, 3, 3]


@pytest.mark.parametrize(("window", "shape"), [("[2, 2]", ""), ("[3, 3]", ", s")])
def test_max_unpool_puts_the_maxima_back(window, shape):
    attributes = f"kernel_shape={window}, strides=[2, 2]"
    nodes = f"p, i = MaxPool<{attributes}>(x) s = Shape(x) y = MaxUnpool<{attributes}>(p, i{shape})"
    check(nodes, {"x": randoms(2, 3, 20, 18)})


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("GridSample(x, x)", "the grid"),
        ('GridSample<padding_mode="wrap">(x, x)', "padding_mode is 'wrap'"),
        ("DeformConv(x, x, x)", r"offsets of shape .* must have \(1, 18, 1, 1\)"),
        ("DeformConv<offset_group=0>(x, x, x)", "0 groups of offsets"),
        ("Col2Im(x, s, s)", "the blocks have shape"),
        ("MaxUnpool<kernel_shape=[1, 1]>(x, i)", "out of range"),
    ],
)
def test_bad_input_names_the_node(nodes, cause):
    feeds = {"x": randoms(1, 2, 3, 3), "i": np.full((1, 2, 3, 3), 18)}
    with pytest.raises(ga.GpuactError, match=f"layer.*{cause}"):
        session_of(f"[layer] y = {nodes}", feeds, opset=20, s=ints(2, 2)).run(None, feeds)


@pytest.mark.parametrize("transform", ["align_corners", "tf_crop_and_resize"])
def test_a_resize_by_corners_to_a_size_that_is_rounded_down(transform):
    nodes = f'y = Resize<mode="linear", coordinate_transformation_mode="{transform}">(x, r, s)'
    region = floats(0, 0, 0.1, 0.2, 1, 1, 0.8, 0.9)
    check(nodes, {"x": randoms(1, 2, 7, 9)}, r=region, s=floats(1, 1, 1.7, 0.6))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
def test_a_linear_resize_of_integers_truncates(dtype):
    x = (40 * randoms(1, 2, 7, 8)).astype(np.int32).astype(dtype)
    check('y = Resize<mode="linear">(x, , s)', {"x": x}, s=floats(1, 1, 4, 0.5))


def test_a_resize_of_integers_keeps_a_flat_image_and_saturates():
    flat = {"x": np.arange(256, dtype=np.uint8).reshape(256, 1, 1, 1).repeat(7, 3)}
    (y,) = session_of('y = Resize<mode="linear">(x, , s)', flat, s=floats(1, 1, 1, 1.9)).run(
        None, flat
    )
    np.testing.assert_array_equal(y, flat["x"][..., :1].repeat(13, 3))
    edge = {"x": np.array([[[[0, 0, 255, 255]]]], np.uint8)}
    check_by_reference('y = Resize<mode="cubic">(x, , s)', edge, s=floats(1, 1, 1, 3))
