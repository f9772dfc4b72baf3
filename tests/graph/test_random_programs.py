"""Seeded random programs, compiled and eager, against float64 and against PyTorch's gradients."""

import numpy as np
import pytest

import gpuact as ga
from tests.graph.random_programs import MOSTLY_WRITES, RandomProgram

BOTH = ("float32", "float16")


def assert_all_close(program, found, expected):
    has_halves = any(x.dtype == "float16" for x in (*program.arrays, *program.steps))
    for got, wanted in zip(found, expected, strict=True):
        assert got.shape == wanted.shape, program
        tolerance = (1e-2 if has_halves else 2e-5) * max(abs(wanted).max(), 1)
        np.testing.assert_allclose(got.numpy(), wanted, 0, tolerance, err_msg=repr(program))


def check_values(program):
    outputs, inputs_afterwards = program.in_float64()
    layouts = []
    for run in (program, ga.compile(program)):
        inputs = [ga.tensor(array) for array in program.arrays]
        results = run(*inputs)
        assert_all_close(program, [*results, *inputs], [*outputs, *inputs_afterwards])
        layouts.append([(x.dtype, x.strides) for x in results])
    assert layouts[0] == layouts[1], program


def check_gradients(program, transform):
    import torch

    leaves = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in program.arrays]
    outputs = program.in_torch(*leaves)
    normal = np.random.default_rng(0).standard_normal
    seeds = [normal(tuple(y.shape)).astype(np.float32) for y in outputs]
    loss = sum((y * torch.tensor(seed)).sum() for y, seed in zip(outputs, seeds))
    expected = torch.autograd.grad(loss, leaves, materialize_grads=True)
    found = transform(lambda xs, seeds: ga.vjp(program, *xs)[1](seeds))(program.arrays, seeds)
    assert [x.dtype for x in found] == [x.dtype for x in program.arrays]
    assert_all_close(program, found, [x.numpy() for x in expected])


@pytest.mark.parametrize("seed", range(24))
def test_compiled_and_eager_programs_agree_with_float64(seed):
    check_values(RandomProgram(seed, 12, BOTH[: 1 + seed % 2]))


@pytest.mark.parametrize("seed", range(100, 104))
def test_programs_agree_with_float64_on_both_families(both_kernel_families, seed):
    check_values(RandomProgram(seed, 10, BOTH[: 1 + seed % 2], sizes=(1, 9, 12, 35)))


@pytest.mark.parametrize("seed", range(200, 204))
def test_programs_agree_with_float64_past_the_binding_limit(small_bindings, seed):
    check_values(RandomProgram(seed, 10, sizes=(27, 28, 30)))


@pytest.mark.parametrize("seed", range(400, 410))
def test_programs_of_mostly_writes_agree_with_float64(seed):
    check_values(RandomProgram(seed, 30, sizes=(4,), kinds=MOSTLY_WRITES))


@pytest.mark.torch
@pytest.mark.parametrize("seed", range(500, 512))
def test_gradients_through_writes_agree_with_pytorch(seed):
    program = RandomProgram(seed, 30, sizes=(4,), gradable=True, kinds=MOSTLY_WRITES)
    check_gradients(program, ga.compile if seed % 2 else lambda function: function)


@pytest.mark.torch
@pytest.mark.parametrize("seed", range(300, 324))
def test_gradients_agree_with_pytorch(seed):
    program = RandomProgram(seed, 10, BOTH if seed % 4 == 0 else BOTH[:1], gradable=True)
    check_gradients(program, ga.compile if seed % 3 else lambda function: function)
