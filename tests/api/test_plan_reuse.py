"""A new scalar or offset reuses the cached plan, and a read under `grad` repeats no work."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga
from gpuact._api import dispatch

VALUES = np.arange(-400, 400, dtype=np.float32).reshape(100, 8) / 8


def plans_made():
    return len(dispatch._programs[ga.default_device()])


def assigned(t, index, value):
    t[index] = value
    return t[index]


# Each case has a call for any n from 3 on, and its NumPy form, or None if that is the same.
CALLS = {
    "float": (lambda t, n: t * (n + 0.5), None),
    "integer": (lambda t, n: n - t, None),
    "comparison": (lambda t, n: t > n / 2, None),
    "exponent": (lambda t, n: t[50:] ** (n / 64 + 2.5), None),
    "row": (lambda t, n: t[n] + 1, None),
    "two rows": (lambda t, n: t[n] * t[99 - n // 3], None),
    "reversed rows": (lambda t, n: t[n : n - 3 : -1].sum(0), None),
    "product": (lambda t, n: t[n] @ t[:8], None),
    "write": (lambda t, n: assigned(t, n, n), None),
    "slope": (lambda t, n: ga.leaky_relu(t, n), lambda x, n: np.where(x > 0, x, n * x)),
    "bounds": (lambda t, n: ga.clip(t, -n, n / 3), lambda x, n: np.clip(x, -n, n / 3)),
    "fused slope": (
        lambda t, n: ga.linear(t[:2], t[:3], activation=ga.activation("hardtanh", max_val=n)),
        lambda x, n: np.clip(x[:2] @ x[:3].T, -1, n),
    ),
    "backward": (
        lambda t, n: ga.activation("leaky_relu", negative_slope=n).backward(t, input=t),
        lambda x, n: np.where(x > 0, x, n * x),
    ),
    "eps": (
        lambda t, n: ga.layer_norm(t, 8, eps=n),
        lambda x, n: (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + n),
    ),
    "divisor": (
        lambda t, n: ga.avg_pool2d(t[None], (1, 2), divisor_override=n),
        lambda x, n: x.reshape(1, 100, 4, 2).sum(3) / n,
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_many_calls_with_as_many_numbers_make_one_plan(fresh_device, name):
    ours, in_numpy = CALLS[name]
    t, x = ga.tensor(VALUES), VALUES.astype(np.float64)
    for n in range(3, 60):
        assert_allclose(ours(t, n).numpy(), (in_numpy or ours)(x, n), 1e-5, 1e-6)
    assert plans_made() == 1


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_slices_at_any_offset_make_a_plan_for_aligned_ones_and_one_for_the_rest(
    fresh_device, dtype
):
    values = np.arange(120).astype(dtype)
    t = ga.tensor(values)
    for n in range(100):
        ga.maximum(t[n : n + 7], 100 - n, out=t[n : n + 7])
        np.maximum(values[n : n + 7], 100 - n, out=values[n : n + 7])
    assert_array_equal(t.numpy(), values)
    assert plans_made() == 2


def test_a_number_that_does_not_fit_is_refused_by_a_plan_that_exists():
    t = ga.tensor([1], "uint8")
    t[0] = (t + 1).item()
    for mistake in (lambda: t + 256, lambda: assigned(t, 0, -1)):
        with pytest.raises(ga.GpuactError, match="does not fit uint8"):
            mistake()
    assert t.item() == 2


def test_a_compiled_function_keeps_its_trace_for_a_slice_that_moves():
    traces, t, x = [], ga.tensor(VALUES), VALUES.copy()

    def step(rows, first):
        traces.append(None)
        rows[1] = rows[0] - rows[1] + first
        return rows[1]

    fast, first = ga.compile(step), ga.tensor(x[0])
    for n in range(99):
        found = fast(t[n : n + 2], first)
        x[n + 1] = x[n] - x[n + 1] + x[0]
        assert_array_equal(found.numpy(), x[n + 1])
    assert_array_equal(t.numpy(), x)
    assert len(traces) == 1


def test_reading_values_under_grad_computes_each_step_once(fresh_device, counted):
    def loss(x):
        for _ in range(40):
            x = ga.tanh(x)
            if float(x.max()) > 2:
                x = x / 2
        return x.sum()

    with counted() as used:
        found = ga.grad(loss)(ga.tensor([0.5, -1.0])).numpy()
    x, slope = np.array([0.5, -1.0]), 1
    for _ in range(40):
        x = np.tanh(x)
        slope *= 1 - x * x
    assert_allclose(found, slope, 1e-4)
    assert used.pipelines_compiled <= 10
    assert used.dispatches <= 60


def test_a_read_under_grad_sees_the_writes_before_it():
    def loss(x):
        seen = [float(x.sum())]
        for row in range(3):
            x[row] = x[row] * 2
            seen.append(float(x.sum()))
        assert seen == [3, 4, 5, 6]
        return x.sum()

    assert_array_equal(ga.grad(loss)(ga.tensor(np.ones(3))).numpy(), 2)


def test_a_pullback_saves_the_parts_of_a_tensor_that_was_filled_part_by_part(counted):
    def products(x):
        for i in range(1, len(x)):
            x[i] = x[i - 1] * x[i]
        return x

    t = ga.tensor(np.ones((40, 256)))
    with counted() as used:
        y, pullback = ga.vjp(products, t)
    assert used.bytes_in_use <= 4 * t.size * 4
    assert_array_equal(pullback(y)[0].numpy()[:, 0], np.arange(40, 0, -1))
