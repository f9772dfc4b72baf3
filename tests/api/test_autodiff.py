"""`ga.grad` and `ga.vjp`, against derivatives worked out on paper and against PyTorch."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga


def test_argnums_pick_arguments_and_gradients_have_their_structure():
    def loss(params, scale, x, *, shift):
        return (params["w"] * x * scale + params["b"][0] + shift).sum()

    params = {"w": ga.tensor([1.0, 2.0]), "b": [ga.tensor(5.0, "float16")], "unused": np.ones(3)}
    by_params, by_x = ga.grad(loss, (0, -1))(params, 2, [3.0, 4.0], shift=1)
    assert_array_equal(by_params["w"].numpy(), [6, 8])
    assert_array_equal(by_params["b"][0].numpy(), np.float16(2), strict=True)
    assert_array_equal(by_params["unused"].numpy(), [0, 0, 0])
    assert_array_equal(by_x.numpy(), [2, 4])


def test_one_tensor_as_two_arguments_and_as_a_weight_counts_as_three():
    x = ga.tensor([3.0])
    by_a, by_b = ga.grad(lambda a, b: (a * a * b * x).sum(), (0, 1))(x, x)
    assert (by_a.item(), by_b.item()) == (54, 27)


def test_gradients_are_separate_tensors_that_can_be_written():
    seed = ga.tensor([-1.0, 1.0])
    by_a, by_b = ga.vjp(lambda a, b: a + b, [0.0, 0.0], [0.0, 0.0])[1](seed)
    ga.relu(by_a, out=by_a)
    assert_array_equal([by_b.numpy(), seed.numpy()], [[-1, 1], [-1, 1]])


def test_a_pullback_can_be_called_again_and_after_its_input_is_overwritten():
    x = ga.tensor([-1.0, 2.0])
    _, pullback = ga.vjp(lambda t: {"square": t * t, "same": t}, x)
    ga.relu(x, out=x)
    for scale in (1.0, 2.0):
        (found,) = pullback({"same": [10.0, 10.0], "square": [scale, scale]})
        assert_array_equal(found.numpy(), [10 - 2 * scale, 10 + 4 * scale])


def test_a_pullback_refuses_once_a_value_that_it_needs_is_overwritten():
    y, pullback = ga.vjp(ga.tanh, [0.5])
    ga.relu(y, out=y)
    with pytest.raises(ga.GpuactError, match="overwritten"):
        pullback([1.0])


def test_a_pullback_that_was_compiled_refuses_too():
    y, pullback = ga.vjp(ga.exp, [0.0])
    fast = ga.compile(pullback)
    assert fast(ga.tensor([2.0]))[0].item() == 2
    ga.tanh(y, out=y)
    with pytest.raises(ga.GpuactError, match="overwritten"):
        fast(ga.tensor([2.0]))


def test_vjp_keeps_only_the_output_where_that_is_enough(counted):
    x = ga.tensor(np.ones(2**16))
    with counted() as used:
        kept = ga.vjp(lambda t: ga.sigmoid(t * 2), x)
    assert (used.dispatches, used.bytes_in_use) == (1, kept[0].size * 4)


@pytest.mark.parametrize(
    "keys",
    [
        [np.s_[0], np.s_[2], np.s_[1]],
        [np.s_[:, :2], np.s_[:, :1:-1]],
        [np.s_[:, 0], np.s_[1:, 3], np.s_[:, 0]],
        [np.s_[:2], np.s_[1:2], np.s_[:]],
        [np.s_[:, ::2], np.s_[:, 1:3]],
    ],
)
def test_the_gradients_of_slices_add_up(keys):
    expected = np.zeros((3, 4))
    for weight, key in enumerate(keys, 1):
        expected[key] += weight
    slope = ga.grad(lambda x: sum(x[key].sum() * n for n, key in enumerate(keys, 1)))
    assert_array_equal(slope(np.ones((3, 4))).numpy(), expected)


def test_python_control_flow_works_outside_compile():
    slope = ga.grad(lambda x: x * x if x > 0 else -x)
    assert (slope(3.0).item(), slope(-3.0).item()) == (6, -1)


def test_a_flat_stretch_stops_an_infinite_gradient():
    found = ga.grad(lambda x: ga.sqrt(ga.relu(x)).sum())([-1.0, 4.0])
    assert_allclose(found.numpy(), [0, 0.25], 1e-6)


@pytest.mark.parametrize("length", [5, 10_000])
def test_ties_share_the_gradient_of_a_max(length):
    values = np.zeros(length, np.float32)
    values[[0, 1, 2, -1]] = 1
    assert_array_equal(ga.grad(lambda x: x.max())(values).numpy(), values / 4)


def test_the_gradient_of_a_float16_mean_does_not_underflow_on_the_way():
    found = ga.grad(lambda x: (x * 1000).mean())(np.ones(100_000, np.float16))
    assert_allclose(found.numpy(), 0.01, 2e-3)


def test_arithmetic_has_second_derivatives():
    assert_allclose(ga.grad(ga.grad(lambda x: x * x * x + 1 / x))(2.0).item(), 12.25, 1e-6)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (ga.grad(lambda x: ga.tanh(x).sum()), "tanh_slope"),
    ],
)
def test_an_op_with_no_gradient_says_so_by_name(function, name):
    with pytest.raises(ga.GpuactError, match=f"{name} has no gradient"):
        ga.grad(lambda x: function(x).sum())(np.ones((1, 4, 4)))


def test_an_op_with_no_gradient_may_work_on_what_does_not_vary():
    images = ga.tensor(np.ones((1, 4, 4)))
    assert ga.grad(lambda w: (ga.max_pool2d(images, 2) * w).sum())(1.0).item() == 4


@pytest.mark.parametrize("in_place", [False, True])
def test_a_compiled_training_step_finds_a_line(in_place):
    x = np.random.default_rng(0).normal(size=(64, 2))
    x, y = ga.tensor(x), ga.tensor(x @ [[2], [-3]] + 1)

    @ga.compile
    def step(params):
        slopes = ga.grad(lambda p: ((ga.linear(x, *p) - y) ** 2).mean())(params)
        return [ga.clip(p - 0.2 * g, out=p if in_place else None) for p, g in zip(params, slopes)]

    params = first = [ga.tensor([[0.0, 0.0]]), ga.tensor([0.0])]
    for _ in range(60):
        params = step(params)
    assert_allclose([*params[0].numpy()[0], params[1].item()], [2, -3, 1], 1e-5)
    assert (first[1].item() != 0) == in_place


def _gate(activation):
    return lambda t, x: activation(t.nn.functional)(x.chunk(2, 0)[0]) * x.chunk(2, 0)[1]


# Each case has our function, PyTorch's (which first takes `torch`), and the arguments' shapes.
AGAINST_TORCH = {
    "prelu": (ga.prelu, lambda t, x, w: t.prelu(x, w), (2, 3, 4), (3,)),
    "prelu, one weight": (ga.prelu, lambda t, x, w: t.prelu(x, w), (2, 3), (1,)),
    "glu": (ga.glu, lambda t, x: t.nn.functional.glu(x), (3, 4)),
    "swiglu": (lambda x: ga.swiglu(x, 0), _gate(lambda f: f.silu), (4, 3)),
    "geglu": (lambda x: ga.geglu(x, 0), _gate(lambda f: f.gelu), (4, 3)),
    "pow": (lambda a, b: ga.abs(a) ** b + 2**b, lambda t, a, b: a.abs() ** b + 2**b, (5,), (3, 1)),
    "whole powers": (lambda a: a**3 + a**0 + a**1, lambda t, a: a**3 + a**0 + a**1, (9,)),
    "minimum": (ga.minimum, lambda t, a, b: t.minimum(a, b), (9,), (9, 1)),
    "where": (
        lambda a, b: ga.where(a > b, a * b, -b),
        lambda t, a, b: t.where(a > b, a * b, -b),
        (9,),
        (4, 1),
    ),
    "linear": (
        lambda x, w, b: ga.linear(x, w, b, "mish"),
        lambda t, x, w, b: t.nn.functional.mish(x @ w.T + b),
        (2, 3, 4),
        (5, 4),
        (5,),
    ),
    "broadcast matmul": (ga.matmul, lambda t, a, b: a @ b, (2, 1, 3, 4), (5, 4, 2)),
    "long matmul": (ga.matmul, lambda t, a, b: a @ b, (2, 20_000), (20_000,)),
    "layer_norm": (
        lambda x, w, b: ga.layer_norm(x, (3, 4), w, b),
        lambda t, x, w, b: t.layer_norm(x, (3, 4), w, b),
        (2, 3, 4),
        (3, 4),
        (3, 4),
    ),
    "long layer_norm": (
        lambda x: ga.layer_norm(x, 5000),
        lambda t, x: t.layer_norm(x, (5000,)),
        (2, 5000),
    ),
    "long softmax": (lambda x: ga.softmax(x, 0), lambda t, x: x.softmax(0), (5000, 2)),
    "long log_softmax": (ga.log_softmax, lambda t, x: x.log_softmax(-1), (2, 5000)),
}


@pytest.mark.torch
@pytest.mark.parametrize("name", AGAINST_TORCH)
def test_gradients_are_pytorch_s_at_kinks_and_ties_too(name):
    import torch

    ours, theirs, *shapes = AGAINST_TORCH[name]
    draw = np.random.default_rng(0).integers
    arrays = [draw(-3, 4, shape) / 2 for shape in shapes]
    arrays[0] += 0.25 * (name == "pow")
    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    output = theirs(torch, *leaves)
    seed = draw(1, 5, tuple(output.shape)) / 2
    y, pullback = ga.vjp(ours, *arrays)
    expected = [output.detach(), *torch.autograd.grad(output, leaves, torch.tensor(seed))]
    for found, wanted in zip([y, *pullback(seed)], expected, strict=True):
        assert_allclose(found.numpy(), wanted.numpy(), 0, 3e-6 * wanted.abs().max().item())


IMPLICIT_READS = {
    "list": lambda x: ga.tensor([x, x]),
    "operand": lambda x: x + [x],  # noqa: RUF005
    "asarray": np.asarray,
    "ufunc": np.exp,
    "function": lambda x: np.stack([x, x]),
    "swallowed": lambda x: np.array_equal(x, 2.0),
    "pickle": pickle.dumps,
    "assignment": lambda x: ga.tensor([0.0, 0.0]).__setitem__(slice(None), [x, x]),
    "derived": lambda x: np.asarray(ga.relu(x * 2).astype("float16")),
    "nested": lambda x: ga.grad(lambda y: y * np.asarray(x))(1.0),
}


@pytest.mark.parametrize("read", IMPLICIT_READS.values(), ids=IMPLICIT_READS)
def test_an_implicit_read_never_drops_a_gradient(read):
    with pytest.raises(ga.GpuactError, match="lose its gradient"):
        ga.grad(lambda x: (read(x), x)[1])(ga.tensor(2.0))


@pytest.mark.parametrize("read", [float, int, ga.Tensor.item, ga.Tensor.numpy])
def test_an_explicit_read_gives_a_constant(read):
    assert ga.grad(lambda x: x * read(x))(ga.tensor(2.0)).item() == 2


def test_what_has_no_gradient_to_lose_may_be_read_implicitly():
    weight = ga.tensor(3.0)

    def loss(x):
        return x * np.asarray(weight * 2) * np.asarray((x > 0).astype("float32"))

    assert ga.grad(loss)(ga.tensor(2.0)).item() == 6


def test_a_read_after_many_writes_keeps_no_copy_for_each(fresh_device):
    def loss(x):
        for row in range(1, 40):
            ga.relu(x[row - 1], out=x[row])
        float(x.max())
        held.append(ga.stats().bytes_in_use - before)
        return x.sum()

    x, held = ga.tensor(np.ones((40, 1024), np.float32)), []
    before = ga.stats().bytes_in_use
    assert_array_equal(ga.grad(loss)(x).numpy()[:2, 0], [40, 0])
    assert held[0] < 4 * x.size * 4
