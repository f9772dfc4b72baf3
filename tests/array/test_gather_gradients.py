"""Gradients of reads and writes with index tensors, against NumPy's `add.at`."""

import numpy as np
import pytest

import gpuact as ga

RANDOM = np.random.default_rng(0)
FEW, MANY = RANDOM.integers(-4, 4, (2, 3)), RANDOM.integers(-4, 4, 700)


def expected_gradient(shape, read, weights):
    """`read` only moves elements, so applying it to their indices shows where each came from."""
    expected = np.zeros(np.prod(shape))
    np.add.at(expected, read(np.arange(expected.size).reshape(shape)), weights)
    return expected.reshape(shape)


def spread(x, shape):
    return x.expand(shape) if isinstance(x, ga.Tensor) else np.broadcast_to(x, shape)


READS = {
    "rows": lambda x: x[FEW],
    "many rows": lambda x: x[MANY],
    "one index": lambda x: x[:, np.array(2)],
    "no index": lambda x: x[:, FEW[:0]],
    "reversed slice": lambda x: x[1:, ::-1][:, MANY, 1::2],
    "two axes apart": lambda x: x[FEW, :, FEW[::-1]],
    "broadcast axis": lambda x: spread(x[:1], (4, 5, 6))[FEW],
    "broadcast row": lambda x: spread(x[:, :1], (4, 5, 6))[FEW],
    "twice": lambda x: x[FEW[0]][FEW[1] % 3],
}


@pytest.mark.parametrize("name", READS)
def test_a_gather_sends_each_gradient_back_to_its_element(name):
    x, read = RANDOM.normal(size=(4, 5, 6)), READS[name]
    weights = RANDOM.integers(-8, 8, read(x).shape).astype(np.float32)
    found = ga.grad(lambda x: (read(x) * weights).sum())(x)
    np.testing.assert_array_equal(found.numpy(), expected_gradient(x.shape, read, weights))


@pytest.mark.parametrize("ids", [FEW.ravel(), MANY], ids=["few", "many"])
def test_gathers_and_views_of_one_tensor_add_up(ids):
    def loss(x):
        return x[ids].sum() + 2 * ga.embedding(ids[::2], x).sum() + x[1:].sum() + x.sum()

    expected = np.bincount(ids % 4, minlength=4) + 2 * np.bincount(ids[::2] % 4, minlength=4)
    found = ga.grad(loss)(np.ones((4, 3))).numpy()
    np.testing.assert_array_equal(found, np.tile(expected + np.array([1, 2, 2, 2]), (3, 1)).T)


def test_an_infinite_gradient_stays_in_its_own_row():
    _, pullback = ga.vjp(lambda x: x[[0, 2, 0]], np.zeros(3))
    np.testing.assert_array_equal(pullback([1.0, np.inf, 2.0])[0].numpy(), [3, 0, np.inf])


def test_float16_gradients_of_one_row_are_summed_in_float32():
    found = ga.grad(lambda x: x[np.zeros(3000, int)].sum())(np.zeros(2, np.float16))
    assert found.dtype == np.float16
    np.testing.assert_array_equal(found.numpy(), [3000, 0])


def test_a_gather_has_a_second_derivative():
    slope = ga.grad(lambda x: (x[[0, 2, 0]] ** 3).sum())
    found = ga.grad(lambda x: slope(x).sum())([1.0, 2.0, 3.0])
    np.testing.assert_allclose(found.numpy(), [12, 0, 18], rtol=1e-6)


@pytest.mark.parametrize("value_shape", [(4, 2), (2,), ()], ids=str)
def test_of_the_writes_to_one_element_only_the_last_has_a_gradient(value_shape):
    def loss(x, value):
        x[[0, 2, -3, 2]] = value
        return (x * np.arange(1.0, 7).reshape(3, 2)).sum()

    by_x, by_value = ga.grad(loss, (0, 1))(np.ones((3, 2)), np.ones(value_shape))
    np.testing.assert_array_equal(by_x.numpy(), [[0, 0], [3, 4], [0, 0]])
    expected = {(4, 2): [[0, 0], [0, 0], [1, 2], [5, 6]], (2,): [6, 8], (): 14}
    np.testing.assert_array_equal(by_value.numpy(), expected[value_shape])


def test_a_loop_of_gathers_from_a_large_table_makes_one_gradient_of_its_size():
    def loss(table, ids):
        return sum(table[row].sum() for row in ids)

    table, ids = ga.tensor(np.zeros((4096, 64))), ga.tensor(np.zeros((4, 2), int))
    plan = ga.compile(ga.grad(loss)).explain(table, ids)._plans[0]
    whole = [n for group in plan.groups for n in group.stored if n.size >= table.size]
    assert sum(node.op.label != "scatter" for node in whole) <= 2
