"""Every variant of the row kernels, on rows that hold special values, against float64."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga
from gpuact._core.dtypes import FLOAT32
from gpuact._core.launch import Capabilities
from gpuact._engine.plan import make_plan
from gpuact._engine.program import Program, input_node
from gpuact._ops import normalize, pointwise, reduce
from gpuact._ops.node import Value, placeholder
from tests.conftest import shared_device
from tests.ops.test_normalize import layer_norm, log_softmax, normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def slow(*lengths):
    return [pytest.param(length, marks=pytest.mark.slow) for length in lengths]


def extreme_rows(length):
    values = normal(11, length)
    values[0, 1:] = values[1] = values[8, : length // 2] = -np.inf
    values[2, -1], values[3, -1], values[4, 0] = np.nan, np.inf, 1e6
    values[5] += 1e6
    values[6], values[7] = 1e30, -12345.678
    return values


def with_each_variant(build, values):
    """The results of `build`, once for each variant that any of its kernels is offered."""
    device = shared_device(family="gpu")
    x = ga.tensor(values, device=device)
    source = Value(input_node(x._storage.layout), x._view)
    for number in itertools.count():
        counts = []

        def choose(group, offered, number=number, counts=counts):
            counts.append(len(offered))
            return offered[number % len(offered)]

        program = Program(device, [source.node], build(source), choose=choose)
        yield [ga.Tensor(*result).numpy() for result in program.run(device, [x._storage])]
        if number + 1 == max(counts):
            return


@pytest.mark.parametrize("length", [128, *slow(31, 1028, 9001)])
def test_softmax(length):
    values = extreme_rows(length)
    for (found,) in with_each_variant(lambda x: [normalize.softmax(x, 1, False)], values):
        assert_allclose(found, np.exp(log_softmax(values)), 5e-6, 1e-30)


@pytest.mark.parametrize("length", slow(32, 5000))
def test_log_softmax(length):
    values = extreme_rows(length)
    for (found,) in with_each_variant(lambda x: [normalize.softmax(x, 1, True)], values):
        assert_allclose(found, log_softmax(values), 1e-6, 1e-6)


@pytest.mark.parametrize("length", [768, *slow(127, 4096)])
def test_a_norm_whose_kernel_also_stores_its_input(length):
    def build(x):
        doubled = pointwise.add(x, x)
        return [doubled, normalize.standardize(doubled, (1,), 1e-5)]

    values = extreme_rows(length)
    for doubled, found in with_each_variant(build, values):
        assert_array_equal(doubled, 2 * values)
        assert_allclose(found, layer_norm(2 * values), 2e-6, 2e-6)


@pytest.mark.parametrize("name", ["min", *slow("max")])
def test_an_extreme_keeps_nan_and_subnormals(name):
    values = extreme_rows(132)
    values[9] = np.arange(1, 133, dtype=np.uint32).view(np.float32)
    values[10] = -values[9]
    for (found,) in with_each_variant(lambda x: [reduce.extreme(name, x, (1,))], values):
        assert_array_equal(found, getattr(values, name)(1))


def softmax_kernels(length, **capabilities):
    x = placeholder((64, length), FLOAT32)
    plan = make_plan([x.node], [normalize.softmax(x, 1, False)], Capabilities(**capabilities))
    return [launch.source for launches in plan.launches for launch in launches]


@pytest.mark.no_adapter
def test_a_softmax_over_a_vocabulary_takes_two_dispatches():
    assert len(softmax_kernels(49152)) == len(softmax_kernels(262208)) == 2


@pytest.mark.no_adapter
@pytest.mark.parametrize("subgroups", [False, True])
def test_few_lengths_compile_a_shader_and_none_uses_a_feature_that_is_missing(subgroups):
    lengths = [*range(2, 40), *range(40, 4097, 131)]
    shaders = {x for length in lengths for x in softmax_kernels(length, subgroups=subgroups)}
    # Lengths fall into five classes. Each has a shader for multiples of 4, and one for others.
    assert len(shaders) <= 10
    assert any("subgroupAdd" in shader for shader in shaders) == subgroups
