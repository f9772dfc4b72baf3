"""A plan does no more work than the program asks for. No adapter is used."""

import pytest

import gpuact as ga
from gpuact._engine.explain import Explanation
from gpuact._graph.group import operations
from tests.graph.planning import plan_of

pytestmark = pytest.mark.no_adapter

WIDTH = 1024


def elements_computed(plan):
    return sum((group.prologue or group.epilogue).size for group in plan.groups)


def evaluations_of(name, plan):
    bodies = (body for group in plan.groups for body in (group.prologue, group.epilogue) if body)
    return sum(
        body.size * len(chains)
        for body in bodies
        for node, chains in body.chains.items()
        if node.op.label == name
        and any(node in group.members and body in group for group in plan.groups)
    )


def by_rows(x):
    for i in range(1, len(x)):
        ga.tanh(x[i - 1] + x[i], out=x[i])


def by_columns(x):
    by_rows(x.transpose(0, 1))


def by_products(x):
    for i in range(1, len(x)):
        x[i] = x[i - 1] * x[i]


def by_windows(x):
    return sum(ga.tanh(x[i : i + 3]) for i in range(len(x) - 2))


@pytest.mark.parametrize(("loop", "shape"), [(by_rows, (100, WIDTH)), (by_columns, (WIDTH, 100))])
def test_a_loop_of_partial_writes_takes_a_dispatch_for_each_and_no_memory(loop, shape):
    plan = plan_of(loop, shape)
    assert (len(plan.groups), plan.memory.sizes) == (99, [])
    assert elements_computed(plan) == 99 * WIDTH


@pytest.mark.parametrize("loop", [by_rows, by_products, by_windows])
def test_the_gradient_of_a_loop_over_parts_costs_the_parts(loop):
    def loss(x):
        result = loop(x)
        return ga.tanh(x if result is None else result).sum()

    plan = plan_of(ga.grad(loss), (100, WIDTH))
    assert elements_computed(plan) <= 16 * 100 * WIDTH
    assert Explanation(plan).peak_bytes <= 6 * 100 * WIDTH * 4


def test_a_read_that_must_follow_a_write_copies_only_what_it_reads():
    def swap(x):
        held = x[0].clone()
        x[0] = x[1]
        x[1] = held

    assert plan_of(swap, (100, WIDTH)).memory.sizes == [4 * WIDTH]


def test_a_read_of_the_old_values_goes_first_and_copies_nothing():
    def step(cache, query):
        scores = cache @ query
        cache[3] = query
        return scores + cache[:, 0]

    assert Explanation(plan_of(step, (100, WIDTH), (WIDTH,))).peak_bytes == 4 * 100


def test_an_update_of_several_tensors_from_each_other_is_one_kernel():
    def momentum(weight, velocity, grad):
        velocity[...] = 0.9 * velocity + grad
        weight[...] = weight - 0.1 * velocity

    plan = Explanation(plan_of(momentum, *[(100, WIDTH)] * 3))
    assert (plan.dispatches, plan.peak_bytes) == (1, 0)


def gelus(x, count):
    for _ in range(count):
        x = ga.gelu(x)
    return x


@pytest.mark.parametrize("count", [1, 10])
@pytest.mark.parametrize(
    "use",
    [
        lambda scale, x: scale * x,
        lambda scale, x: (scale * x).sum(0),
        lambda scale, x: scale * (x @ x.transpose(0, 1)),
    ],
    ids=["pointwise", "prologue", "epilogue"],
)
def test_work_under_a_broadcast_is_done_once_for_each_element(use, count):
    plan = plan_of(lambda scale, x: use(gelus(scale, count), x), (1024, 1), (1024, 2048))
    assert evaluations_of("gelu", plan) == count * 1024


def test_work_that_several_views_read_is_done_once():
    def differences(x):
        y = gelus(x, 3)
        return y[1:] - y[:-1]

    assert evaluations_of("gelu", plan_of(differences, (2**20,))) == 3 * 2**20


@pytest.mark.parametrize("link", [ga.tanh, lambda x: ga.gelu(x) + 0.1, lambda x: x**1.5])
def test_a_long_chain_reuses_a_few_shaders_of_bounded_size(link):
    def chain(x):
        for _ in range(200):
            x = link(x)
        return x

    plan = plan_of(chain, (64,))
    assert max(sum(map(operations, group.members)) for group in plan.groups) <= 800
    assert len({launch.source for (launch,) in plan.launches}) <= 4


def test_heavy_work_is_not_repeated_in_each_pass_of_a_softmax():
    plan = plan_of(lambda x: ga.softmax(ga.gelu(ga.gelu(x)), -1), (512, WIDTH))
    assert len(plan.groups) == 2
