"""Rules that every plan must follow, whatever the program. No adapter is used."""

import sys

import numpy as np
import pytest

import gpuact as ga
from gpuact._core.dtypes import stored_bytes
from gpuact._core.limits import MAX_WORKGROUPS, PARAMS_BYTES
from gpuact._ops.movement import Take, Write
from gpuact._ops.node import Empty, Kind
from tests.core.random_views import places
from tests.graph.planning import plan_of
from tests.graph.random_programs import MOSTLY_WRITES, RandomProgram

pytestmark = pytest.mark.no_adapter


def assert_reads_precede_the_overwrite(group, source, target):
    """Checks a kernel that stores `target` in the buffer from which it reads `source`.

    An overwritten element of `source` may be used only to compute the element that overwrites it.
    """
    is_write = isinstance(target.op, Write)
    replaced = places(target.op.overwrites).ravel() if is_write else np.arange(target.size)
    origins = {source: [np.arange(source.size)]}
    for node in group.members:
        operands = node.inputs[isinstance(node.op, Write) :]
        read = [each[places(x.view).ravel()] for x in operands for each in origins.get(x.node, ())]
        read = [origin for origin in read if np.isin(origin, replaced).any()]
        assert not read or node.op.kind is Kind.POINTWISE
        assert not read or not isinstance(node.op, Take) or node.inputs[0].node is not source
        origins[node] = list({origin.tobytes(): origin for origin in read}.values())
    assert all(np.array_equal(origin, replaced) for origin in origins[target])


def assert_sound(plan):
    """Walk the kernels, keeping track of which value each buffer holds."""
    slots, inputs = plan.memory.slots, len(plan.inputs)
    holds = dict(enumerate(plan.inputs))
    for group, launches in zip(plan.groups, plan.launches, strict=True):
        read = {slots[node]: node for node in group.reads() if not isinstance(node.op, Empty)}
        assert all(holds[slots[n]] is n for n in group.reads() if not isinstance(n.op, Empty))
        assert len({slots[node] for node in group.stored}) == len(group.stored)
        for node in group.stored:
            slot = slots[node]
            assert slot >= inputs or isinstance(node.op, Write)
            if slot >= inputs:
                assert plan.memory.sizes[slot - inputs] >= stored_bytes(node.dtype, node.size)
            if slot in read:
                assert_reads_precede_the_overwrite(group, read[slot], node)
            holds[slot] = node
        for launch in launches:
            assert len(launch.bindings) <= 8
            assert len(launch.params) <= PARAMS_BYTES
            assert 0 < launch.workgroups <= MAX_WORKGROUPS
    assert all(holds[slots[x.node]] is x.node for x in plan.outputs if x.size)
    assert all(holds[slots[node]] is node and slots[node] < inputs for node in plan.updates)


def with_gradients(program):
    def both(*inputs):
        outputs, pullback = ga.vjp(program, *inputs)
        return outputs, pullback(outputs)

    return both


def check_plans(seed):
    sizes = [(1, 2, 3, 4, 6), (4,), (2, 4), (27, 28, 30)][seed % 4]
    dtypes = ("float32", "float16")[: 1 + (seed % 3 == 0)]
    for gradable in (False, True):
        program = RandomProgram(seed, (6, 15, 30, 60, 20)[seed % 5], dtypes, sizes, gradable)
        function = with_gradients(program) if gradable else program
        assert_sound(plan_of(function, *program.arrays, binding_bytes=2**16))


@pytest.mark.parametrize("seed", range(120))
def test_random_programs_get_sound_plans(seed):
    check_plans(seed)


@pytest.mark.parametrize("seed", range(60))
def test_programs_of_mostly_writes_get_sound_plans(seed):
    program = RandomProgram(seed, 40, sizes=(4,), gradable=True, kinds=MOSTLY_WRITES)
    for function in (program, with_gradients(program)):
        assert_sound(plan_of(function, *program.arrays))


def chain(x, count):
    for index in range(count // 2):
        x = (ga.tanh, ga.mish)[index % 2](x) * 0.5
    return x


def layers(x, count):
    t = x
    for _ in range(count // 4):
        t = ga.relu(t @ x) + 0.5 * t
    return t


def fan_out(x, count):
    shared = ga.tanh(x)
    return [shared * index for index in range(count)]


def fan_in(x, count):
    terms = [ga.tanh(x * index) for index in range(count // 3)]
    return sum(terms[1:], terms[0])


def reductions_of_one_value(x, count):
    shared = ga.tanh(x)
    return [(shared * index).sum(0) for index in range(count // 2)]


def diamonds_through_views(x, count):
    for _ in range(count // 3):
        x = ga.tanh(x[::-1] + x.permute(1, 0)) * 0.5
    return x


def writes_to_parts(x, count):
    x = x.clone()
    for index in range(count // 4):
        ga.tanh(x[index % 8], out=x[(index + 1) % 8])
    return x


def writes_to_an_argument(x, count):
    for index in range(count // 4):
        x[(index + 1) % 8] = ga.tanh(x[index % 8] * x[(index + 1) % 8])
    return x


def gradient_of_writes(x, count):
    return ga.grad(lambda x: ga.tanh(writes_to_an_argument(x, count // 3)).sum())(x)


def gradient_of_chain(x, count):
    return ga.grad(lambda x: chain(x, count // 3).sum())(x)


def gradient_of_layers(x, count):
    return ga.grad(lambda x: layers(x, count // 3).sum())(x)


LARGE = [
    chain,
    layers,
    fan_out,
    fan_in,
    reductions_of_one_value,
    diamonds_through_views,
    writes_to_parts,
    writes_to_an_argument,
    gradient_of_writes,
    gradient_of_chain,
    gradient_of_layers,
]


def calls_to_plan(build, count):
    """Counts profiler events during planning. Unlike time, this is the same on any machine."""
    calls = 0

    def tally(frame, event, argument):
        nonlocal calls
        calls += 1

    sys.setprofile(tally)
    try:
        plan_of(lambda x: build(x, count), (8, 8))
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize("build", LARGE)
def test_planning_work_grows_linearly(build):
    plan_of(lambda x: build(x, 300), (8, 8))
    assert calls_to_plan(build, 1200) < 5 * calls_to_plan(build, 300)


@pytest.mark.parametrize("build", [chain, gradient_of_chain, gradient_of_layers])
def test_ten_thousand_ops_hit_no_recursion_limit(build):
    assert_sound(plan_of(lambda x: build(x, 10_000), (8, 8)))
