"""What users pickled with a release still loads, and still works.

The files in format1/ were written by commit d17957c. Never write them again: they stand for files
that users hold, and they name private modules that therefore have to stay importable.
"""

import pickle
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga

X = np.float32([-2, 7])


def load(name):
    return pickle.loads((Path(__file__).parent / "format1" / f"{name}.pickle").read_bytes())


def test_a_descriptor():
    leaky = load("descriptor")
    assert leaky == ga.activation("leaky_relu", negative_slope=0.25)
    assert_array_equal(leaky(X), [-0.5, 7])


def test_a_custom_activation_with_its_gradient():
    cube = load("custom_activation")
    assert_array_equal(cube(X), 2 * X**3)
    assert_array_equal(cube.backward([1.0, 1.0], input=X), 6 * X**2)


def test_a_tensor_of_each_dtype():
    dtypes = ("float32", "float16", "int64", "int32", "uint8", "bool")
    for tensor, dtype in zip(load("tensors"), dtypes, strict=True):
        expected = np.array([[1, 3], [0, 4], [2, 0]]).astype(dtype)
        assert_array_equal(tensor.numpy(), expected, strict=True)


def test_compiled_functions():
    assert_array_equal(load("compiled")(X), [0, 7])
    assert_array_equal(load("compiled_descriptor")(X), [0, 6])


def test_gradient_functions():
    assert_allclose(load("gradient")(0.5), 1 - np.tanh(0.5) ** 2, 1e-6)
    assert_allclose(load("compiled_gradient")(ga.tensor(0.5)), 1 / (1 + np.exp(-0.5)), 1e-6)


def test_a_session():
    assert_array_equal(load("session").run(None, {"x": X}), [[0, 21]])
