"""Sizes and branches that depend on data: their results, what they read back, and their limits."""

import itertools
import signal
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import onnx
import pytest

import gpuact as ga
from gpuact._engine import program
from gpuact._onnx import executable, feeds
from gpuact._onnx.operators import loops
from gpuact._onnx.run import Run
from tests.onnx import control_cases as models
from tests.onnx.control_cases import CASES, LOOPS, X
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

FEEDS = {"x": X}
FOREVER = """y = Loop(n, yes, x) <body = g (int64 i, bool c, float[] v) => (bool d, float[] u)
    { d = Identity(c)  u = Cos(v) }>"""


def parsed(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> g {graph}')


@pytest.mark.parametrize(("nodes", "x", "options"), CASES, ids=range(len(CASES)))
def test_a_model_agrees_both_fed_and_with_its_input_as_a_constant(nodes, x, options):
    model = make_model(nodes, {"x": x}, **options)
    expected = on_cpu(model, {"x": x})
    assert_agree(ga.onnx.InferenceSession(model).run(None, {"x": x}), expected)
    folded = with_feeds_as_constants(model, {"x": x})
    assert_agree(ga.onnx.InferenceSession(folded).run(None, {}), expected)


def test_a_branch_reads_back_one_value_and_plans_each_side_once(counted):
    session = check(models.BRANCH, FEEDS, zero=0.0)
    session.run(None, {"x": -X})
    with mock.patch.object(program, "make_plan") as plan, counted() as used:
        results = [session.run(None, {"x": x})[0] for x in (abs(X), -abs(X))]
    assert_agree(results, [abs(X), np.concatenate([abs(X), -abs(X)])])
    assert (plan.call_count, used.readbacks) == (0, 4)
    assert "Segment 2 of 2" in str(session.explain(FEEDS))


def test_a_shape_that_goes_through_floats_leaves_the_model_static(counted):
    nodes = """s = Shape(x)  f = Cast<to=1>(s)  g = Mul(f, w)  h = Floor(g)  n = Cast<to=7>(h)
               r = Mul(n, k)  y = Tile(x, r)"""
    given = FEEDS | {"k": ints(1, 1, 1)}
    session = check(nodes, given, w=0.5)
    with counted() as used:
        session.run(None, given)
    assert used.readbacks == 1


def test_a_counted_loop_reads_nothing_back_and_plans_nothing_for_more_iterations(counted):
    given = FEEDS | {"n": np.array(4)}
    session = check(FOREVER, given, yes=np.True_)
    with mock.patch.object(program, "make_plan") as plan, counted() as used:
        (y,) = session.run(None, FEEDS | {"n": np.array(200)})
    assert (plan.call_count, used.readbacks, used.pipelines_compiled) == (0, 1, 0)
    # The fixed point of the cosine.
    assert_agree([y], [np.full_like(X, 0.7390851332)])


def test_a_loop_that_appends_to_a_sequence_plans_its_body_once():
    x = randoms(2, 60)
    model = make_model(models.APPENDING, {"x": x}, **LOOPS | {"n": np.int64(60)})
    with mock.patch.object(program, "make_plan", wraps=program.make_plan) as plan:
        assert_agree(ga.onnx.InferenceSession(model).run(None, {"x": x}), [np.exp(x)])
    assert plan.call_count < 8


def test_a_window_that_slides_with_a_loop_is_planned_once():
    x = randoms(300)
    options = LOOPS | {"n": np.int64(298), "width": ints(3), "axis": ints(0)}
    with mock.patch.object(program, "make_plan", wraps=program.make_plan) as plan:
        found = session_of(models.SLIDING, {"x": x}, **options).run(None, {"x": x})
    assert_agree(found, [(x[:-2] + x[1:-1] + x[2:])[:, None]])
    # Most of these plans only copy a row into the scan output, whose buffer keeps doubling.
    assert plan.call_count < 40


def test_a_loop_of_no_iterations_gives_its_first_values():
    y, z = session_of(models.COUNTED, FEEDS, outputs="y z", n=np.int64(0)).run(None, FEEDS)
    assert_agree([y, z], [X, np.zeros((0, *X.shape), np.float32)])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("in_a_finalizer", [False, True])
def test_ctrl_c_stops_a_loop_and_the_session_still_works(in_a_finalizer, monkeypatch):
    given, iterations, body = FEEDS | {"n": np.array(2)}, itertools.count(), Run.body
    session = check(FOREVER, given, yes=np.True_)

    class Finalized:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    def interrupted(*arguments):
        if next(iterations) == 20:
            Finalized() if in_a_finalizer else signal.raise_signal(signal.SIGINT)
        return body(*arguments)

    monkeypatch.setattr(Run, "body", interrupted)
    # Install the default handler, as a job that a shell starts in the background ignores Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        session.run(None, FEEDS | {"n": np.array(1000)})
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert next(iterations) == 21
    assert_agree(session.run(None, given), [np.cos(np.cos(X))])


@pytest.mark.parametrize("limit", ["MAX_SCAN_ROWS", "MAX_SCAN_BYTES"])
def test_a_scan_output_may_not_grow_for_ever(limit, monkeypatch):
    monkeypatch.setattr(loops, limit, 10 * (X.nbytes if "BYTES" in limit else 1))
    given = FEEDS | {"n": np.array(10)}
    session = check(f"[endless] {models.COUNTED}", given, outputs="y z")
    with pytest.raises(ga.GpuactError, match=r"'endless'.*past the limit"):
        session.run(None, FEEDS | {"n": np.array(11)})


def test_a_sequence_may_not_grow_for_ever(monkeypatch):
    monkeypatch.setattr(feeds, "MAX_SEQUENCE", 2)
    nodes = models.APPENDING.replace("s = Loop", "[endless] s = Loop")
    with pytest.raises(ga.GpuactError, match=r"'endless'.*may hold 2 tensors"):
        session_of(nodes, FEEDS, **LOOPS).run(None, FEEDS)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        (models.APPENDING.replace("r = G", "[bad] r = G"), "index 3 is out of range"),
        ("s = SplitToSequence(x) [bad] y = SequenceAt(s, n)", "position 5 is out of range"),
        ("s = SplitToSequence(x) [bad] y = Relu(s)", "takes tensors, not a sequence"),
        ("[bad] y = SequenceLength(x)", "takes a sequence, not a tensor"),
        (
            """[bad] z, y = Loop(n, yes, x) <body = g (int64 i, bool c, float[] v) => (bool d,
            float[] u, float[] r) { d = Identity(c) u = Concat<axis=0>(v, x) r = Identity(u) }>""",
            "must keep its shape",
        ),
    ],
)
def test_an_error_in_a_later_segment_names_its_node(nodes, cause):
    with pytest.raises(ga.GpuactError, match=f"'bad'.*{cause}"):
        session_of(nodes, FEEDS, **LOOPS | {"n": np.int64(5)}).run(None, FEEDS)


def test_an_index_that_the_device_computes_in_a_loop_is_checked():
    nodes = """y = Loop(n, yes, x) <body = g (int64 i, bool c, float[] v) => (bool d, float[] u)
        { d = Identity(c)  p = Cast<to=7>(v)  [lookup] u = Gather(w, p) }>"""
    given = {"x": np.zeros(20, np.float32), "n": np.array(2)}
    session = check(nodes, given, yes=np.True_, w=floats(1, 9))
    with pytest.raises(ga.GpuactError, match=r"'lookup'.*out of range"):
        session.run(None, given | {"n": np.array(3)})


def test_the_cache_of_later_segments_is_bounded(monkeypatch):
    monkeypatch.setattr(executable, "MAX_LATER_SEGMENTS", 3)
    x = np.zeros(100, np.float32)
    session = session_of("y = NonZero(x)", {"x": x})
    for count in (*range(1, 8), 1):
        (y,) = session.run(None, {"x": np.float32(np.arange(100) < count)})
        assert_agree([y], [np.arange(count)[None]])
    assert len(session._executables._later) == 3


def test_threads_share_a_session_whose_runs_take_different_paths():
    session = session_of("r = Relu(x) y = NonZero(r)", {"x": randoms(40)})
    arrays = list(randoms(12, 40))
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda x: session.run(None, {"x": x})[0], arrays))
    assert_agree(found, [np.array(np.nonzero(x > 0)) for x in arrays])


@pytest.mark.usefixtures("both_kernel_families")
def test_selection_from_a_large_input():
    x = np.random.default_rng(0).integers(-300, 300, 150_000)
    nodes = "y = NonZero(x) a, b, c, d = Unique(x)"
    found = session_of(nodes, {"x": x}, outputs="y a b c d").run(None, {"x": x})
    assert_agree(found, [np.array(np.nonzero(x)), *np.unique(x, True, True, True)])


def test_sequences_and_optionals_are_lists_and_none():
    model = parsed("""(seq(float[N]) s, optional(float[N]) o) => (seq(float[N]) y, bool z) {
        z = OptionalHasElement(o)  a = ConcatFromSequence<axis=0>(s)  y = SequenceInsert(s, a) }""")
    session, given = ga.onnx.InferenceSession(model), [floats(1), floats(2, 3)]
    assert [x.type for x in session.get_inputs()] == [
        "seq(tensor(float))",
        "optional(tensor(float))",
    ]
    for more in ({}, {"o": None}, {"o": floats(1)}):
        y, z = session.run(None, {"s": given, **more})
        assert_agree(y, [*given, floats(1, 2, 3)])
        assert z == (more.get("o") is not None) and not np.shares_memory(y[0], given[0])
    with pytest.raises(ga.GpuactError, match="'s' must be float32, not int64"):
        session.run(None, {"s": [ints(1)]})
    with pytest.raises(ga.GpuactError, match="'s' is a sequence"):
        session.run(None, {"s": floats(1)})


def test_a_tensor_feed_and_a_bound_output_work_across_segments():
    session = session_of(models.BRANCH, FEEDS, zero=0.0)
    binding, y = session.io_binding(), ga.tensor(np.zeros_like(X))
    binding.bind_ortvalue_input("x", ga.tensor(abs(X) + 1))
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    assert_agree([y.numpy()], [abs(X) + 1])


def test_float64_is_computed_in_float32_with_one_warning():
    model = parsed(
        "(double[N] x) => (double[N] y) <double w = {0.1}> { s = Sqrt(x) y = Add(s, w) }"
    )
    with pytest.warns(UserWarning, match="float64") as caught:
        session = ga.onnx.InferenceSession(model)
    assert len(caught) == 1 and session.get_outputs()[0].type == "tensor(double)"
    x = np.array([2.0, 1e30, np.inf])
    assert_agree(session.run(None, {"x": x}), [np.sqrt(x) + 0.1], 1e-6)
    with pytest.raises(NotImplementedError, match=r"'x' holds 1e\+300"):
        session.run(None, {"x": np.array([1.0, 1e300, 1.0])})
    with pytest.raises(NotImplementedError, match=r"1e\+300"):
        ga.onnx.InferenceSession(make_model("y = Add(x, w)", {"x": x}, w=np.float64([1e300])))


@pytest.mark.parametrize("indices", [ints(1, 5), ints(0, 1, 1, 2).reshape(2, 2), ints(1, 6)])
def test_a_sparse_initializer(indices):
    given = {"x": randoms(2, 3)}
    model, tensor = make_model("y = Add(x, w)", given), onnx.numpy_helper.from_array
    sparse = onnx.helper.make_sparse_tensor(tensor(floats(3, 4), "w"), tensor(indices), [2, 3])
    model.graph.sparse_initializer.append(sparse)
    if indices.max() < 6:
        assert_agree(ga.onnx.InferenceSession(model).run(None, given), on_cpu(model, given))
        return
    with pytest.raises(ga.GpuactError, match=r"'w'.*sparse indices"):
        ga.onnx.InferenceSession(model)
