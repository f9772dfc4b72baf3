"""`t[index] = value`, and reads with integer tensors, against NumPy."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga

RUNS = {"eager": lambda function: function, "compiled": ga.compile}
in_both_modes = pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)


def counting(*shape, dtype="float32"):
    return (np.arange(np.prod(shape, dtype=int)) % 127).astype(dtype).reshape(shape)


def random_key(pick, shape, arrays):
    """A random index with up to `arrays` integer arrays in it, whose values may repeat."""
    picked = pick.choice([(), (1,), (3,), (2, 3)])
    chosen = pick.sample(range(len(shape)), min(arrays, len(shape)))
    key = []
    for axis, size in enumerate(shape):
        if axis in chosen:
            own = picked[pick.randint(0, len(picked)) :]
            key.append(np.random.default_rng(pick.getrandbits(32)).integers(-size, size, own))
        else:
            bounds = (pick.choice([None, pick.randint(-size, size)]) for _ in "ab")
            part = slice(*bounds, pick.choice([1, 1, 2, -1]))
            key.append(pick.choice([slice(None), part, part, pick.randrange(-size, size)]))
        key += [None] * (pick.random() < 0.1)
    if pick.random() < 0.3:
        key.insert(pick.randint(0, len(key)), ...)
    return tuple(key)


def on_device(key):
    return tuple(ga.tensor(x, "int32") if isinstance(x, np.ndarray) else x for x in key)


def run_with_key(run, function, key, *arguments):
    """Slices cannot be arguments of a compiled function, so only the key's tensors are."""

    def with_key(tensors, *arguments):
        return function(tuple(tensors.get(n, x) for n, x in enumerate(key)), *arguments)

    tensors = {n: x for n, x in enumerate(on_device(key)) if isinstance(x, ga.Tensor)}
    return run(with_key)(tensors, *arguments)


def put(key, target, value):
    target[key] = value


@in_both_modes
@pytest.mark.parametrize("arrays", [0, 1, 2])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_random_keys_read_and_write_what_numpy_s_do(run, arrays, dtype):
    pick = random.Random(arrays)
    for _ in range(25):
        whole = counting(*pick.choices([2, 3, 5], k=pick.randint(1, 4)), dtype=dtype)
        t, order = ga.tensor(whole), pick.sample(range(whole.ndim), whole.ndim)
        view, expected = t.permute(order)[::-1], whole.transpose(order)[::-1]
        key = random_key(pick, expected.shape, arrays)
        found = run_with_key(run, lambda key, x: x[key], key, view)
        assert_array_equal(found.numpy(), expected[key], strict=True)
        shape = expected[key].shape
        value = counting(*shape[pick.choice([0, 0, 1]) :], dtype=dtype) + 128
        run_with_key(run, put, key, view, ga.tensor(value))
        expected[key] = value
        assert_array_equal(t.numpy(), whole, err_msg=repr(key))


def shift_right(t):
    t[1:] = t[:-1]


def reverse(t):
    t[:] = t[::-1]


def transpose(t):
    t[...] = t.transpose(1, 0)


def spread_a_row(t):
    t[:] = t[3] * 2 + t


def swap_rows(t):
    held = t[0] * 1
    t[0] = t[1]
    t[1] = held


def use_what_was_overwritten(t):
    before = t[2] + 1
    t[2] = 0
    t[:, 5] = before * t[3] + t[2]


def whole_then_part(t):
    t[1] = -1
    t[...] = t * 2
    t[:, ::2] += 1


def gather_from_itself(t):
    t[[3, 4, 5]] = t[2:5]
    t[:, [0, 1]] = t[:, [1, 0]]


def multiply_into_itself(t):
    t[1] = (t[2] * 0 + 1) @ t


OVERLAPS = [
    shift_right,
    reverse,
    transpose,
    spread_a_row,
    swap_rows,
    use_what_was_overwritten,
    whole_then_part,
    gather_from_itself,
    multiply_into_itself,
]


class ReadsFirst(np.ndarray):
    """NumPy 1 does not copy an overlapping value when the index is a list, as NumPy 2 does."""

    def __setitem__(self, key, value):
        super().__setitem__(key, np.array(value))


@in_both_modes
@pytest.mark.parametrize("function", OVERLAPS)
def test_where_the_two_sides_overlap_the_right_is_read_first(run, function):
    expected = counting(150, 150)
    t, fast = ga.tensor(expected), run(function)
    for _ in range(2):
        fast(t)
        function(expected.view(ReadsFirst))
    assert_array_equal(t.numpy(), expected)


@in_both_modes
@pytest.mark.parametrize("count", [5, 256, 3000])
@pytest.mark.parametrize("dtype", ["float16", "int64"])
def test_of_repeated_indices_the_last_one_stays(run, count, dtype):
    draw = np.random.default_rng(count).integers
    expected, index = np.zeros((7, 2), dtype), draw(-7, 3, count)
    values = draw(-2000, 2000, (count, 2)).astype(dtype)
    t = ga.tensor(expected)
    run(put)(ga.tensor(index), t, ga.tensor(values))
    expected[index] = values
    assert_array_equal(t.numpy(), expected)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float16", 1 + 2**-11 + 2**-30),
        ("int32", -2.9),
        ("bool", 3),
        ("int64", 2**62 + 1),
        ("float32", np.int64([[1, 2]])),
        ("uint8", np.float32([1.5, 255])),
        ("int8", True),
    ],
)
def test_a_value_is_converted_as_numpy_converts_it(dtype, value):
    expected = np.zeros((2, 2), dtype)
    t = ga.tensor(expected, dtype)
    t[0] = expected[0] = value
    if not isinstance(value, float):
        t[1], expected[1] = ga.tensor(value), value
    assert_array_equal(t.numpy(), expected, strict=True)


def test_a_cache_takes_one_plan_for_every_position_and_no_second_cache(counted):
    cache, expected = ga.tensor(np.zeros((8, 2048, 64))), np.zeros((8, 2048, 64))
    rows, traces = np.random.default_rng(0).normal(size=(4, 8, 64)), []

    @ga.compile
    def remember(row, position):
        traces.append(None)
        cache[:, position] = ga.tanh(row)
        return cache[:, :2].sum()

    for row, position in zip(rows, (0, 1, 2047, -2)):
        total = remember(row, ga.tensor(position))
        expected[:, position] = np.tanh(row)
    assert_allclose(cache.numpy(), expected, atol=1e-6)
    assert_allclose(total.item(), expected[:, :2].sum(), atol=1e-4)
    plan = remember.explain(rows[0], ga.tensor(5))
    assert (len(traces), plan.peak_bytes) == (1, 4)
    assert ("tanh", "scatter") in plan.kernels


def test_one_position_is_checked_once_for_all_the_caches_that_it_indexes():
    @ga.compile
    def remember(caches, position):
        for cache in caches:
            cache[position] = 1

    caches = [ga.tensor(np.zeros((4, 3))) for _ in range(6)]
    plan = remember.explain(caches, ga.tensor(0))
    assert sum(kernel.count("scatter") for kernel in plan.kernels) == 7


def test_an_eager_write_takes_one_dispatch_and_no_memory(counted):
    t, row = ga.tensor(np.zeros((500, 64))), ga.tensor(np.ones(64))
    with counted() as used:
        t[7] = row
        t[:, 3] = 2.0
    assert (used.dispatches, used.bytes_in_use, used.uploads) == (2, 0, 0)


@in_both_modes
def test_writes_past_the_binding_limit(small_bindings, run):
    def fill(t, rows):
        t[rows] = t[:2] + 1000
        t[-1, ::2] = 7

    expected, rows = counting(300, 150), np.array([298, 120])
    t = ga.tensor(expected)
    run(fill)(t[::-1], ga.tensor(rows))
    fill(expected[::-1], rows)
    assert_array_equal(t.numpy(), expected)


MISTAKES = [
    (
        lambda t: put(0, t, ga.tensor([1.0, 2.0])),
        ValueError,
        r"\(2,\) does not broadcast to \(3,\)",
    ),
    (lambda t: put((0, 0), t, [1, 2]), ValueError, "does not broadcast"),
    (lambda t: put(ga.tensor([0]), t, np.ones((2, 3))), ValueError, "does not broadcast"),
    (lambda t: put(..., t[0].expand(4, 3), 1), ValueError, "broadcast view"),
    (lambda t: put([0], t[0].expand(4, 3), 1), ValueError, "broadcast view"),
    (lambda t: put(2, t, 1), IndexError, "Index 2 is out of range.*-2 to 1"),
    (lambda t: put([0, -3], t, 1), IndexError, "Index -3 is out of range"),
    (lambda t: put(([0, 1], [0, 1, 2]), t, 1), IndexError, "do not broadcast"),
    (lambda t: put(t[:1] > 0, t, 1), IndexError, "mask of shape"),
    (lambda t: put(ga.tensor(0.0), t, 1), IndexError, "float32"),
    (lambda t: put(ga.tensor([0]), t[:0], 1), IndexError, "empty"),
    (lambda t: put(0, t, 300), ValueError, "300 does not fit uint8"),
    (lambda t: put(0, t, np.nan), ValueError, "nan does not fit uint8"),
    (lambda t: put(0, t, None), TypeError, "NoneType"),
]


@in_both_modes
@pytest.mark.parametrize(("mistake", "built_in", "words"), MISTAKES)
def test_a_bad_write_raises_at_the_call_and_changes_nothing(run, mistake, built_in, words):
    t = ga.tensor(counting(2, 3, dtype="uint8"))
    with pytest.raises(ga.GpuactError, match=words) as caught:
        run(mistake)(t)
    assert isinstance(caught.value, built_in)
    assert_array_equal(t.numpy(), counting(2, 3))


@in_both_modes
@pytest.mark.parametrize("index", [2, -3, 2**32, -(2**63)])
def test_a_tensor_index_out_of_range_writes_nothing_and_raises_at_the_next_readback(run, index):
    parent, other = ga.tensor(np.zeros((6, 3))), ga.tensor([1.0])
    run(put)(ga.tensor([index, 0]), parent[2:4], 5)
    with pytest.raises(IndexError, match=f"Index {index} is out of range for an axis of size 2"):
        other.numpy()
    assert_array_equal(parent.numpy().sum(1), [0, 0, 15, 0, 0, 0])


def test_each_of_several_index_tensors_keeps_to_its_own_axis():
    t = ga.tensor(np.zeros((3, 3)))
    t[ga.tensor([0, 1]), ga.tensor([3, 1])] = 5
    with pytest.raises(IndexError, match="Index 3"):
        t.numpy()
    assert_array_equal(t.numpy(), [[0, 0, 0], [0, 5, 0], [0, 0, 0]])


def test_a_read_out_of_range_raises_too():
    with pytest.raises(IndexError, match="Index 9"):
        ga.tensor([1.0, 2.0])[ga.tensor(9)].item()


def test_checking_indices_takes_no_readback_of_its_own(counted):
    t, index = ga.tensor([1.0, 2.0]), ga.tensor(1)
    with counted() as used:
        t[index] = 3
        assert t.numpy().tolist() == [1, 3]
    assert (used.submits, used.readbacks) == (1, 1)


@in_both_modes
def test_gradients_flow_to_what_was_written_and_not_to_what_was_replaced(run):
    def loss(x, rows):
        x[0] = x[1] * 2
        x[ga.tensor([2, 3, 2])] = rows
        return (x * ga.tensor([1.0, 10.0, 100.0, 1000.0])).sum()

    by_x, by_rows = run(ga.grad(loss, (0, 1)))(ga.tensor(np.ones(4)), ga.tensor(np.ones(3)))
    assert (by_x.numpy().tolist(), by_rows.numpy().tolist()) == ([0, 12, 0, 0], [0, 1000, 100])


def test_one_row_of_a_broadcast_view_cannot_be_written():
    with pytest.raises(ga.GpuactError, match="broadcast"):
        ga.tensor([1.0, 2.0]).expand(2, 2)[0] = 5


def test_a_write_beside_a_swap_does_not_copy_its_target():
    def step(cache, pair, out):
        first = pair[0].clone()
        pair[0] = pair[1]
        pair[1] = first + pair[0]
        out[:] = cache @ pair[1]
        cache[3] = 1

    arrays = counting(4096, 64), counting(2, 64), counting(4096)
    tensors = [ga.tensor(array) for array in arrays]
    fast = ga.compile(step)
    assert fast.explain(*tensors).peak_bytes < arrays[0].nbytes // 8
    fast(*tensors)
    arrays[2][:] = arrays[0] @ arrays[1].sum(0)
    arrays[0][3] = 1
    assert_array_equal(tensors[0].numpy(), arrays[0])
    assert_array_equal(tensors[2].numpy(), arrays[2])


@pytest.mark.parametrize("value", [1.0, np.arange(300, dtype="float32")], ids=["one", "many"])
def test_a_few_hundred_indices_take_no_scratch_as_long_as_the_axis(value):
    expected, index = np.zeros(2**18, "float32"), np.arange(300) % 200 * 1000
    arguments = ga.tensor(expected), ga.tensor(index), ga.tensor(value)
    fast = ga.compile(ga.Tensor.__setitem__)
    assert fast.explain(*arguments).peak_bytes < expected.nbytes // 8
    fast(*arguments)
    expected[index] = value
    assert_array_equal(arguments[0].numpy(), expected)
