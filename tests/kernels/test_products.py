"""The matrix kernels that a GPU gets by default, on small inputs, on any adapter."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import gpuact as ga
from gpuact._core.launch import Capabilities
from gpuact._kernels.families import variants
from tests.conftest import shared_device
from tests.graph.planning import plan_of
from tests.onnx.small_models import check
from tests.ops.operands import among_nans, whole_numbers


@pytest.fixture(autouse=True)
def _kernels_of_a_gpu(make_default):
    make_default(shared_device(family="gpu"))


@pytest.mark.parametrize(
    ("count", "rows", "columns", "is_discrete", "tile"),
    [
        (1, 512, 49, True, (32, 32)),
        (1, 2048, 2048, True, (128, 128)),
        (1, 2048, 2048, False, (128, 64)),
        (4096, 32, 4096, True, (32, 32)),
    ],
)
def test_tiles_grow_only_while_there_are_many(count, rows, columns, is_discrete, tile):
    plan = plan_of(
        ga.matmul, (count, rows, 64), (count, 64, columns), buffer_bytes=2**32, bindings=64
    )
    assert variants(plan.groups[0], Capabilities(is_discrete=is_discrete))[0].tile == tile


def test_many_rows_times_a_shallow_packed_weight_are_tiled():
    weight = ga.quantize(whole_numbers(64, 32))
    assert "SIDE" in ga.compile(lambda x: ga.linear(x, weight)).explain(np.ones((99, 32))).wgsl()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("rows", [1, 7, 35])
def test_a_depth_that_ends_inside_any_share(rows, transposed):
    for depth in (5, 127, 128, 129, 150, 163, 191, 515):
        a, b = whole_numbers(2, rows, depth), whole_numbers(2, depth, 37)
        found = among_nans(a) @ among_nans(b, transposed)
        np.testing.assert_array_equal(found, a.astype(np.float64) @ b)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("columns", [36, 37])
def test_workgroups_that_share_the_depth_leave_the_epilogue_to_a_second_kernel(columns, dtype):
    shapes = (2, 11, 1030), (2, 1030, columns), (columns,)
    a, b, bias = (whole_numbers(*shape).astype(dtype) for shape in shapes)
    layer = ga.compile(lambda a, b, bias: ga.relu((a @ b).astype("float32") + bias))
    assert layer.explain(a, b, bias).dispatches == 2
    sums = (a.astype(np.float64) @ b).astype(dtype).astype(np.float64)
    np.testing.assert_array_equal(layer(a, b, bias), np.maximum(sums + bias, 0))


def test_a_deep_convolution_over_few_pixels():
    x, weight = whole_numbers(2, 17, 7, 7), whole_numbers(35, 17, 3, 3)
    windows = sliding_window_view(x.astype(np.float64), (3, 3), axis=(2, 3))
    np.testing.assert_array_equal(
        ga.conv2d(x, weight), np.einsum("ncyxij,mcij->nmyx", windows, weight)
    )


@pytest.mark.parametrize(
    ("layer", "shapes", "invocations"),
    [
        (ga.conv2d, ((1, 512, 9, 9), (512, 512, 3, 3)), 16384),
        (ga.matmul, ((128, 1536), (1536, 384)), 12288),
        (ga.matmul, ((1, 4096), (4096, 4096)), 32768),
        (ga.linear, ((1, 4096), (4096, 4096)), 32768),
        (ga.linear, ((1, 128), (4096, 128)), 8192),
        # The summed axis of these is too short to split between invocations.
        (ga.matmul, ((1, 16), (16, 4096)), 1024),
        (ga.matmul, ((128, 32), (32, 128)), 2048),
    ],
)
def test_a_small_output_is_spread_over_the_depth(layer, shapes, invocations):
    ((launch, *_),) = plan_of(layer, *shapes, is_discrete=True).launches
    constants = {name: int(n) for name, n in re.findall(r"const (\w+) = (\d+)u;", launch.source)}
    team = constants["SIDE"] ** 2 if "SIDE" in constants else constants["TILE_COLUMNS"] // 4
    size = constants.get("TEAMS", constants.get("SPLIT_K")) * team
    assert launch.workgroups * size == invocations


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("columns", "start"), [(8, 4), (8, 2), (6, 4)])
def test_an_epilogue_stores_into_its_own_columns_alone(dtype, columns, start):
    a, b = whole_numbers(11, 5).astype(dtype), whole_numbers(5, columns).astype(dtype)
    skip, whole = whole_numbers(11, 16).astype(dtype), ga.tensor(np.full((11, 16), 99, dtype))
    part = np.s_[:, start : start + columns]

    @ga.compile
    def layer(a, b, skip, whole):
        ga.relu(a @ b + skip[part] + skip[0, :columns], out=whole[part])

    layer(a, b, skip, whole)
    expected = np.full((11, 16), 99.0)
    expected[part] = np.maximum(a.astype(np.float64) @ b + skip[part] + skip[0, :columns], 0)
    np.testing.assert_array_equal(whole, expected)


@pytest.mark.parametrize("width", [8, 6])
def test_a_window_kernel_adds_a_residual_and_a_bias(width):
    x = whole_numbers(2, 3, 6, width)
    nodes = "c = Conv<group=3, pads=[1, 1, 1, 1]>(x, w, b)  y = Add(c, skip)"
    feeds = {"x": x, "skip": x[::-1].copy()}
    check(nodes, feeds, w=whole_numbers(3, 1, 3, 3), b=whole_numbers(3))


@pytest.mark.parametrize(("columns", "atomic"), [(64, False), (63, True)])
def test_float16_results_in_whole_vec4s_need_no_atomics(columns, atomic):
    plan = plan_of(ga.matmul, np.ones((64, 64), np.float16), np.ones((64, columns), np.float16))
    assert ("atomic" in plan.launches[0][0].source) == atomic
