"""`ga.compile`: signatures, weights, writes in place, and what a trace cannot do."""

import gc
import pickle
from collections import defaultdict, namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga
from gpuact._api.compile import MAX_SIGNATURES

Pair = namedtuple("Pair", "left right")


@pytest.fixture
def x():
    return ga.tensor([-1.0, 2.0])


def counting(function):
    traces = []
    return ga.compile(lambda *args: traces.append(None) or function(*args)), traces


@ga.compile
def doubled(x):
    return x * 2


def test_it_traces_once_for_each_signature():
    fast, traces = counting(lambda t, scale: t * scale)
    t = ga.tensor([[1.0, 2.0], [3.0, 4.0]])
    calls = [(t, 2), (t, 3), (t.permute(1, 0), 2), (t[1:], 2), (t[:1], 2), (t.astype("f2"), 2)]
    for view, scale in calls * 2:
        assert_array_equal(fast(view, scale).numpy(), view.numpy() * scale)
    fast(np.ones((2, 2)), 2)
    assert len(traces) == len(calls)


def test_the_cache_of_traces_is_bounded(x):
    fast, traces = counting(lambda t, scale: t * scale)
    for scale in [*range(MAX_SIGNATURES + 1), MAX_SIGNATURES, 0]:
        fast(x, scale)
    assert len(traces) == MAX_SIGNATURES + 2


def test_arguments_and_results_may_nest(x):
    @ga.compile
    def fast(tree, *, label):
        return {"pair": Pair(tree["a"][0] + tree["a"][1].left, None), "rest": [label, (x,)]}

    result = fast(defaultdict(list, a=[x, Pair(np.float32([10, 10]), 5)]), label="text")
    assert_array_equal(result["pair"].left.numpy(), [9, 12])
    assert (result["pair"].right, result["rest"][0]) == (None, "text")
    assert_array_equal(result["rest"][1][0].numpy(), [-1, 2])


def test_a_later_write_to_a_weight_is_seen(x):
    weight = ga.tensor([-3.0, 3.0])
    fast, traces = counting(lambda t: t * (weight + 1))
    assert_array_equal(fast(x).numpy(), [2, 8])
    ga.relu(weight, out=weight)
    assert_array_equal(fast(x).numpy(), [-1, 8])
    assert len(traces) == 1


def test_a_later_write_is_seen_in_a_weight_that_was_read_or_made_lazily(x):
    scale, made = ga.tensor(-3.0), []

    @ga.compile
    def fast(t):
        if not made:
            made.append(ga.tensor([-5.0, 5.0]))
        return t * float(scale) + made[0] * 2

    assert_array_equal(fast(x).numpy(), [-7, 4])
    ga.abs(scale, out=scale)
    assert_array_equal(fast(x).numpy(), [-13, 16])
    ga.relu(made[0], out=made[0])
    assert_array_equal(fast(x).numpy(), [-3, 16])


def test_a_tensor_made_and_overwritten_inside_starts_afresh_at_each_call(x):
    def accumulate(t):
        total = ga.tensor([10.0, 10.0])
        ga.clip(total[1:] + t[1:], out=total[1:])
        return total

    fast, traces = counting(accumulate)
    assert_array_equal([fast(x).numpy(), fast(x).numpy()], [[10, 12], [10, 12]])
    assert len(traces) == 1


def test_state_that_is_made_inside_and_kept_is_refused(x):
    state = []

    def accumulate(t):
        state.extend([] if state else [ga.tensor([0.0, 0.0])])
        ga.clip(state[0] + t, out=state[0])

    with pytest.raises(ga.GpuactError, match="before the first call"):
        ga.compile(accumulate)(x)


def test_constants_are_folded(x):
    fast = ga.compile(lambda t: t + ga.softmax(ga.tensor([0.0, 0.0])) * 4)
    assert fast.explain(x).kernels == [("add",)]
    assert_array_equal(fast(x).numpy(), [1, 4])


@pytest.mark.parametrize(
    "read", [lambda t: t if t > 0 else -t, lambda t: t.numpy(), lambda t: float(t[0]), np.asarray]
)
def test_reading_a_traced_value_says_why_it_cannot_be(read, x):
    for function in (read, lambda t: read(t + 1)):
        with pytest.raises(ga.GpuactError, match="replayed for other values"):
            ga.compile(function)(x)
    assert_array_equal(ga.relu(x).numpy(), [0, 2])


@pytest.mark.parametrize("use", [ga.relu, ga.Tensor.numpy, doubled])
def test_a_traced_value_that_is_kept_cannot_be_used(use, x):
    kept = []
    ga.compile(lambda t: kept.append(t + 1))(x)
    with pytest.raises(ga.GpuactError, match="Return it"):
        use(kept[0])


def test_results_are_the_caller_s_own(x):
    fast = ga.compile(lambda t: (t * 2, t * 2, t.clone(), ga.tensor([-7.0, 7.0])))
    first, second = fast(x), fast(x * 10)
    for index in (0, 2, 3):
        ga.relu(first[index], out=first[index])
    assert_array_equal([y.numpy() for y in first], [[0, 4], [-2, 4], [0, 2], [0, 7]])
    assert_array_equal([y.numpy() for y in second], [[-20, 40], [-20, 40], [-10, 20], [-7, 7]])
    assert_array_equal(x.numpy(), [-1, 2])


def test_a_write_to_an_argument_reaches_the_caller_in_one_dispatch(x, counted):
    with counted() as used:
        y = ga.compile(lambda t: ga.relu(t * 2, out=t))(x)
    assert used.dispatches == 1
    ga.clip(y + 1, out=y)
    assert_array_equal(x.numpy(), [1, 5])


def test_weights_can_be_swapped_in_place_call_after_call():
    a, b = ga.tensor([1.0, 2.0]), ga.tensor([3.0, 4.0])

    @ga.compile
    def swap():
        held = a.clone()
        ga.clip(b[::-1], out=a)
        ga.clip(held, out=b)
        return held.sum()

    assert [swap().item() for _ in range(3)] == [3, 7, 3]
    assert_array_equal([a.numpy(), b.numpy()], [[3, 4], [2, 1]])


def test_tensors_that_share_storage_share_it_in_the_trace(x):
    weight = ga.tensor([-5.0, 5.0])

    @ga.compile
    def fast(a, b):
        ga.relu(a, out=a)
        return b + weight

    assert_array_equal(fast(x.clone(), x).numpy(), [-6, 7])
    assert_array_equal(fast(x, x).numpy(), [-5, 7])
    assert_array_equal(fast(weight, x).numpy(), [0, 7])


def test_a_sum_of_forty_tensors():
    total = ga.compile(sum)([ga.tensor(np.ones(1001)) for _ in range(40)])
    assert_array_equal(total.numpy(), 40)


def test_explain_runs_nothing_and_counts_what_a_call_does(counted):
    fast = ga.compile(lambda t: ga.softmax(ga.relu(t @ t, out=t)).sum(0))
    t = ga.tensor(np.ones((8, 8)))
    with counted() as explaining:
        plan = fast.explain(t)
    with counted() as running:
        fast(t)
    assert (explaining.dispatches, running.dispatches) == (0, plan.dispatches)


def test_a_replay_makes_nothing_new_and_an_idle_plan_holds_no_memory(counted):
    t = ga.tensor(np.ones((128, 128)))
    fast = ga.compile(lambda t: (t @ t @ t).mean())
    with counted() as first:
        assert fast(t).item() == 128**2
    with counted() as later:
        assert [fast(t).item() for _ in range(5)] == [128**2] * 5
    assert first.bytes_in_use < t.size
    assert (later.buffers_created, later.pipelines_compiled, later.submits) == (0, 0, 5)


def test_a_compiled_function_inside_another_fuses_with_it(x):
    outer = ga.compile(lambda t: doubled(ga.relu(t)) + 1)
    assert outer.explain(x).dispatches == 1
    assert_array_equal(outer(x).numpy(), [1, 5])


def test_each_instance_has_its_own_trace_of_a_compiled_method(x):
    class Scale:
        def __init__(self, factor):
            self.factor = ga.tensor(factor)

        @ga.compile
        def apply(self, t):
            return t * self.factor

    assert_array_equal([Scale(k).apply(x).numpy() for k in (2.0, 3.0)], [[-2, 4], [-3, 6]])
    assert Scale(1.0).apply.explain(x).dispatches == 1


def test_a_compiled_method_lets_go_of_a_dropped_instances_weights(x, counted):
    class Scale:
        def __init__(self):
            self.weight = ga.tensor(np.ones(50_000))

        @ga.compile
        def apply(self, t):
            return t * self.weight[:2]

    gc.collect()
    with counted() as used:
        Scale().apply(x)
        gc.collect()
    assert used.bytes_in_use == 0


def test_racing_threads_share_one_trace():
    fast, traces = counting(lambda t: t * 2)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: fast(np.float32([n])).item(), range(64)))
    assert (results, len(traces)) == (list(range(0, 128, 2)), 1)


def test_a_compiled_function_pickles(x):
    assert_array_equal(pickle.loads(pickle.dumps(ga.compile(ga.relu)))(x).numpy(), [0, 2])


def test_ten_thousand_ops_run(x):
    def count_up(t):
        for _ in range(10_000):
            t = t + 1
        return t

    assert_array_equal(ga.compile(count_up)(x).numpy(), [9999, 10_002])
