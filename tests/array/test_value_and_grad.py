"""`ga.value_and_grad`, and the plans that gradients outside `ga.compile` share."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga
from gpuact._api import traced_programs

ROWS = np.arange(96, dtype=np.float32).reshape(24, 4) / 8 - 6


def squares(x, scale=1.0):
    return (x * x).sum() * scale


@pytest.fixture
def plans(monkeypatch):
    """A list that grows by one for each graph that is planned."""
    made, plan = [], traced_programs._planned
    monkeypatch.setattr(traced_programs, "_planned", lambda *args: made.append(1) or plan(*args))
    return made


@pytest.mark.parametrize("wrap", [lambda f: f, ga.compile], ids=["eager", "compiled"])
def test_the_value_and_what_is_beside_it_come_with_the_gradients(wrap):
    weight = ga.tensor([5.0, 7.0])

    def loss(x, y):
        return (x * y).sum(), {"sum": x + y, "larger": x > y, "name": "dot", "weight": weight[1:]}

    function = wrap(ga.value_and_grad(loss, (1, 0), has_aux=True))
    (value, aux), (by_y, by_x) = function(np.array([1.0, 4.0]), np.array([3.0, 2.0]))
    assert (value.item(), aux["name"], aux["weight"].item()) == (11, "dot", 7)
    assert_array_equal(aux["sum"].numpy(), [4, 6])
    assert_array_equal(aux["larger"].numpy(), [False, True])
    assert_array_equal([by_x.numpy(), by_y.numpy()], [[3, 2], [1, 4]])


def test_an_outer_gradient_flows_through_the_value_and_the_gradient():
    assert ga.grad(lambda x: sum(ga.value_and_grad(squares)(x)))(3.0).item() == 8


def test_value_and_grad_pickles():
    value, slope = pickle.loads(pickle.dumps(ga.value_and_grad(squares)))([1.0, 2.0], scale=3.0)
    assert (value.item(), slope.numpy().tolist()) == (15, [6, 12])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ga.value_and_grad(3), "value_and_grad takes a function"),
        (lambda: ga.value_and_grad(squares, has_aux=True)(1.0), r"a pair \(scalar, aux\)"),
        (lambda: ga.value_and_grad(lambda x: (x, x))(1.0), "has_aux=True"),
        (lambda: ga.value_and_grad(squares, 2)(1.0), "value_and_grad: argnums"),
    ],
)
def test_misuse_is_named(attempt, message):
    with pytest.raises(ga.GpuactError, match=message):
        attempt()


def test_other_numbers_and_offsets_make_no_plan_and_no_pipeline(plans, counted):
    table = ga.tensor(ROWS)

    def loss(x, n):
        normed = ga.rms_norm(table[n + 2 : n : -1], 4, eps=n / 2)
        return (ga.leaky_relu(x, n / 8) * normed * (ga.tensor([1, 2, 3, 4]) + n)).sum() * (n / 4)

    function = ga.value_and_grad(loss)
    function(table[1:3], 1)
    with counted() as used:
        plans.clear()
        results = {n: function(table[n : n + 2], n) for n in (0, 2, 4, 11, 21)}
    assert (len(plans), used.pipelines_compiled) == (0, 0)
    for n, (value, slope) in results.items():
        x, rows = ROWS[n : n + 2].astype(float), ROWS[n + 2 : n : -1].astype(float)
        normed = rows / np.sqrt((rows**2).mean(axis=1, keepdims=True) + n / 2)
        expected = np.where(x > 0, 1, n / 8) * normed * (np.arange(1, 5) + n) * n / 4
        assert_allclose(slope.numpy(), expected, rtol=1e-5)
        assert_allclose(value.item(), (expected * x).sum(), rtol=1e-5)


def test_the_function_still_runs_at_each_call(plans):
    captured = {"weight": ga.tensor([2.0, 3.0])}
    slope = ga.grad(lambda x: (x * captured["weight"] if x.sum() > 0 else x * x).sum())
    assert slope([1.0, 1.0]).numpy().tolist() == [2, 3]
    assert slope([-1.0, -2.0]).numpy().tolist() == [-2, -4]
    plans.clear()
    captured["weight"][0] = 9
    assert slope([1.0, 1.0]).numpy().tolist() == [9, 3]
    captured["weight"] = ga.tensor([4.0, 5.0])
    assert slope([1.0, 1.0]).numpy().tolist() == [4, 5]
    assert slope([-3.0, 1.0]).numpy().tolist() == [-6, 2]
    assert not plans


def test_a_shared_plan_writes_to_the_tensor_of_each_call():
    def loss(x, calls):
        calls[1:] = calls[1:] + 1
        return (x * calls[1]).sum()

    for start in (0.0, 5.0):
        calls = ga.tensor([7.0, start])
        assert ga.grad(loss)(1.0, calls).item() == start + 1
        assert calls.numpy().tolist() == [7, start + 1]


def test_the_plans_that_are_kept_have_a_bound(fresh_device, monkeypatch):
    monkeypatch.setattr(traced_programs, "MAX_CACHED_GRAPHS", 2)
    for size in (4, 8, 12):
        ga.grad(squares)(np.ones(size))
    assert len(traced_programs._programs[fresh_device]) == 2
