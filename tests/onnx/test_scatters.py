"""The scatters and TopK, against ONNX Runtime and against NumPy's unbuffered `ufunc.at`."""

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
    with_feeds_as_constants,
)

UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
REDUCTIONS = ["none", *UFUNCS]


def slow(value):
    return pytest.param(value, marks=pytest.mark.slow)


def integers(low, high, *shape, dtype="int64"):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def check_fed_and_folded(nodes, feeds, **options):
    model = make_model(nodes, feeds, **options)
    expected = on_cpu(model, feeds)
    assert_agree(ga.onnx.InferenceSession(model).run(None, feeds), expected)
    folded = with_feeds_as_constants(model, feeds)
    assert_agree(ga.onnx.InferenceSession(folded).run(None, {}), expected)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("axis", [1, slow(0), slow(-1)])
def test_scatter_elements_with_repeated_and_negative_indices(reduction, axis):
    x, shape = randoms(4, 5, 6), [3, 4, 5]
    shape[axis] = 9
    feeds = {"x": x, "i": integers(-4, 4, *shape, dtype="int32"), "u": randoms(*shape)}
    check_fed_and_folded(
        f'y = ScatterElements<axis={axis}, reduction="{reduction}">(x, i, u)', feeds
    )


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("depth", [2, slow(1), slow(3)])
def test_scatter_nd_with_repeated_and_negative_indices(reduction, depth):
    x = randoms(3, 4, 5)
    feeds = {"x": x, "i": integers(-3, 3, 2, 7, depth), "u": randoms(2, 7, *x.shape[depth:])}
    check_fed_and_folded(f'y = ScatterND<reduction="{reduction}">(x, i, u)', feeds)


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize("repeats", [450, 70_000])
def test_every_repeat_of_an_index_is_added(repeats):
    feeds = {"x": floats(1, 2, 3), "i": np.ones((repeats, 1), np.int64)}
    feeds["u"] = np.ones(repeats, np.float32)
    (y,) = session_of('y = ScatterND<reduction="add">(x, i, u)', feeds).run(None, feeds)
    assert y.tolist() == [1, 2 + repeats, 3]


def test_the_last_of_many_repeats_stays():
    check(
        "y = ScatterND(x, i, u)",
        {"x": randoms(50), "i": integers(0, 40, 3000, 1), "u": randoms(3000)},
    )


@pytest.mark.parametrize("dtype", ["float16", "int64", slow("int8"), slow("uint8"), "bool"])
@pytest.mark.parametrize("reduction", ["add", "max"])
def test_scatters_reduce_in_every_type(dtype, reduction):
    x, i, u = integers(0, 9, 7, dtype=dtype), integers(0, 6, 300), integers(0, 2, 300, dtype=dtype)
    if dtype == "int64":
        u <<= 40
    expected, feeds = x.copy(), {"x": x, "i": i, "u": u}
    UFUNCS[reduction].at(expected, i, u)
    session = session_of(f'y = ScatterElements<reduction="{reduction}">(x, i, u)', feeds)
    np.testing.assert_array_equal(session.run(None, feeds)[0], expected, strict=True)


@pytest.mark.parametrize("reduction", UFUNCS)
def test_a_nan_reaches_only_its_own_element(reduction):
    feeds = {"x": floats(1, 2, 3), "i": ints(0, 1, 1, 0), "u": floats(1, np.nan, 5, 1)}
    session = session_of(f'y = ScatterElements<reduction="{reduction}">(x, i, u)', feeds)
    assert np.isnan(session.run(None, feeds)[0]).tolist() == [False, True, False]


def test_a_scatter_leaves_its_input_to_other_readers():
    feeds = {"x": randoms(4, 3), "i": ints(2, 0)[:, None], "u": randoms(2, 3)}
    check("t = Neg(x) s = ScatterND(t, i, u) y = Add(s, t)", feeds, outputs="y t x")


def test_scatter_of_opset_9_and_a_scatter_of_nothing():
    feeds = {"x": randoms(2, 5), "i": integers(0, 5, 2, 2), "u": randoms(2, 2)}
    check("y = Scatter<axis=1>(x, i, u)", feeds, opset=9)
    check("y = ScatterND(x, i, u)", {**feeds, "i": integers(0, 1, 0, 1), "u": randoms(0, 5)})


@pytest.mark.parametrize("node", ["ScatterND", 'ScatterElements<reduction="add">'])
@pytest.mark.parametrize("source", ["Identity", "Neg"])
def test_an_index_out_of_range_names_the_node(node, source):
    x, u = (randoms(3), randoms(2)) if node == "ScatterND" else (randoms(3, 1), randoms(2, 1))
    feeds = {"x": x, "j": ints(0, 4)[:, None], "u": u}
    session = session_of(f"i = {source}(j) [writer] y = {node}(x, i, u)", feeds)
    with pytest.raises(ga.GpuactError, match=r"writer.*out of range"):
        session.run(None, feeds)


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize(("axis", "k"), [(0, 3), (1, 1), (1, 700), (-2, 33), (2, 2)])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_gives_ties_to_the_lower_index(axis, k, largest):
    x = integers(-20, 20, 3, 700, 2, dtype="float32")
    check(f"y, i = TopK<axis={axis}, largest={largest}>(x, k)", {"x": x}, outputs="y i", k=ints(k))


def test_top_k_in_each_opset_and_of_constants():
    x = randoms(3, 20)
    check("y, i = TopK<k=4>(x)", {"x": x}, outputs="y i", opset=9)
    check("y, i = TopK(x, k)", {"x": x}, outputs="y i", opset=10, k=ints(0))
    check_fed_and_folded(
        "y, i = TopK(x, k)", {"x": integers(-(2**62), 2**62, 90), "k": ints(5)}, outputs="y i"
    )


def test_a_long_top_k_reads_uint64_as_unsigned():
    x = np.random.default_rng(0).integers(0, 2**64, 5000, np.uint64)
    model = make_model("y, i = TopK(x, k)", {"x": x}, outputs="y i", k=ints(100))
    values, _ = ga.onnx.InferenceSession(model).run(None, {"x": x})
    np.testing.assert_array_equal(values, np.sort(x)[:-101:-1])


def test_top_k_takes_a_k_that_a_layer_computed():
    nodes = """
        p = Greater(x, zero) n = Cast<to=7>(p) k = ReduceSum(n)
        y, i = TopK(x, k)
    """
    model = make_model(nodes, {"x": randoms(40)}, outputs="y i", zero=0.0)
    session = ga.onnx.InferenceSession(model)
    for shift in (0, 1, -9, 0):
        feeds = {"x": randoms(40) + shift}
        assert_agree(session.run(None, feeds), on_cpu(model, feeds))


@pytest.mark.parametrize("k", [-1, 6])
def test_a_k_out_of_range_names_the_node(k):
    feeds = {"x": randoms(5), "k": ints(k)}
    with pytest.raises(ga.GpuactError, match=rf"best.*k is {k}.*5"):
        session_of("[best] y, i = TopK(x, k)", feeds, outputs="y i").run(None, feeds)


@pytest.mark.parametrize("dtype", ["float32", slow("int64")])
@pytest.mark.parametrize("largest", [0, 1])
def test_a_few_of_very_many_with_ties_nans_and_infinities(dtype, largest):
    x = integers(0, 3000, 3, 30_011, dtype=dtype)
    x[0, -1], x[0, -2] = 3000, -1
    if dtype == "float32":
        x[1], x[2, ::900] = np.nan, np.nan
        x[1, 20_000::200] = np.inf
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    expected = np.argsort(-ranks if largest else ranks, axis=1, kind="stable")[:, :70]
    session = session_of(f"y, i = TopK<largest={largest}>(x, k)", {"x": x}, outputs="i", k=ints(70))
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], expected)


@pytest.mark.parametrize(("dtype", "mean"), [("float32", -2.5), ("int32", -3)])
def test_a_mean_counts_the_old_element_and_rounds_integers_down(dtype, mean):
    feeds = {"x": np.array([2, 7], dtype), "i": ints(0, 0, 0), "u": np.array([-3, -4, -5], dtype)}
    model = make_model('y = ScatterElements<reduction="mean">(x, i, u)', feeds, opset=29)
    (expected,) = ReferenceEvaluator(model).run(None, feeds)
    assert expected.tolist() == [mean, 7]
    assert_agree(ga.onnx.InferenceSession(model).run(None, feeds), [expected])
