"""What a NumPy user does with an array without thinking about it."""

import operator
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga

X = np.float32([[1.5, -2, 0], [4, 0.25, -6]])


def test_repr_shows_the_values():
    assert repr(ga.asarray([1, 2])) == "Tensor([1, 2], shape=(2,), dtype=int64)"
    assert str(ga.asarray(0.5)) == "Tensor(0.5, shape=(), dtype=float32)"


def test_repr_of_a_large_tensor_reads_only_what_it_shows():
    row = np.arange(40_000, dtype="float32")
    huge = ga.broadcast_to(ga.asarray(row)[::-1], (50_000, 40_000))
    shown = np.broadcast_to(row[::-1], huge.shape)
    assert np.array2string(shown, separator=", ", prefix="Tensor(") in repr(huge)


def test_repr_in_a_trace_has_values_only_if_there_are_any():
    seen = []

    def loss(x):
        seen.append(repr(x * 2))
        return x.sum()

    ga.compile(loss)(ga.ones(1)), ga.grad(loss)(ga.ones(1))
    assert [text.partition(",")[0] for text in seen] == ["Tensor(<traced>", "Tensor([2.]"]


def test_one_number_formats_and_indexes():
    t = ga.asarray(X)
    assert f"{t[0, 0]:.2f} {ga.asarray([7]):03d} {t[0]}" == f"1.50 007 {t[0]!r}"
    assert f"{t[1, 0]} {ga.asarray(0.1)}" == f"{X[1, 0]} 0.1"
    assert "abc"[ga.asarray(1)] == "b"
    for bad in (lambda: f"{t:.2f}", lambda: "abc"[t[0, 0]]):
        with pytest.raises(TypeError, match="shape"):
            bad()


def test_a_0d_integer_serves_as_a_size_or_an_axis():
    t = ga.asarray(X)
    count = ga.count_nonzero(t < 0)
    assert ga.zeros((count, np.array(3))).shape == t.reshape(count, -1).shape == (2, 3)
    assert_array_equal(ga.roll(t, count, axis=count - 1).numpy(), np.roll(X, 2, axis=1))
    with pytest.raises(TypeError, match="must be an integer"):
        ga.zeros(t[0, 0])
    with pytest.raises(ga.GpuactError, match="cannot be read"):
        ga.compile(ga.zeros)(count)


def test_transposes_and_lists():
    t = ga.asarray(X[None])
    assert (t.T.tolist(), t.mT.tolist()) == (X[None].T.tolist(), [X.T.tolist()])
    assert abs(t).tolist() == (+t * ga.sign(t)).tolist() == np.abs(X[None]).tolist()


@pytest.mark.parametrize("name", ["floordiv", "mod", "and", "or", "xor", "lshift", "rshift"])
def test_integer_operators_in_each_form(name):
    a, b = np.int32([-7, 7, 3]), np.int32([2, 3, 5])
    plain, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    t, other = ga.asarray(a), ga.asarray(b)
    for found in (plain(t, other), plain(a, other), in_place(t, other)):
        assert_array_equal(found.numpy(), plain(a, b), strict=True)
    # The in-place form gave a new tensor.
    assert_array_equal(t.numpy(), a)


def test_masks_combine():
    t = ga.asarray(X)
    assert (4 in t, 5 in t, None in t) == (True, False, False)
    assert_array_equal(((t > 0) & ~(t > 2) | (t == -6)).numpy(), (X > 0) & ~(X > 2) | (X == -6))


@pytest.mark.parametrize(
    "name", ["sum", "mean", "max", "min", "prod", "std", "var", "all", "any", "argmax", "argmin"]
)
def test_a_reduction_as_a_method_and_as_numpy_s_function(name):
    t, theirs = ga.asarray(X), getattr(np, name)
    for options in ({}, {"axis": 1, "keepdims": True}):
        expected = theirs(X, **options)
        assert type(theirs(t, **options)) is type(expected)
        assert_array_equal(theirs(t, **options), expected, strict=True)
    np.testing.assert_allclose(getattr(t, name)(axis=0).numpy(), theirs(X, axis=0), rtol=1e-6)
    with pytest.raises(ga.GpuactError, match="'dim'"):
        getattr(t, name)(dim=0)


def test_every_method_refuses_an_unknown_keyword_with_our_error():
    for owner in (ga.ones(1), ga.__array_namespace_info__(), ga.random.default_rng(0)):
        for name, method in vars(type(owner)).items():
            if callable(method) and not name.startswith("_"):
                with pytest.raises(TypeError, match=f"Call it as {name}") as caught:
                    method(owner, order="C")
                assert isinstance(caught.value, ga.GpuactError)


def test_numpy_s_functions_cannot_drop_a_gradient_unnoticed():
    with pytest.raises(ga.GpuactError, match="lose its gradient"):
        ga.grad(lambda x: x.sum() * np.sum(x))(ga.ones(2))


def test_dlpack_exports_a_copy():
    t = ga.asarray(X).T
    assert_array_equal(np.from_dlpack(t), X.T, strict=True)
    assert_array_equal(ga.from_dlpack(np.int8([1, 2])).numpy(), np.int8([1, 2]), strict=True)
    with pytest.raises(BufferError, match="copy"):
        t.__dlpack__(copy=False)


def test_a_tensor_names_its_namespace():
    t = ga.ones(1)
    assert t.__array_namespace__() is t.__array_namespace__(api_version="2024.12") is ga
    with pytest.raises(ValueError, match=r"2024\.12"):
        t.__array_namespace__(api_version="2099.12")
    info = ga.__array_namespace_info__()
    assert info.default_device() is t.to_device(t.device).device
    assert list(info.dtypes(kind="real floating")) == ["float32"]


@pytest.mark.no_adapter
def test_result_type_follows_the_rules_of_arithmetic():
    assert ga.result_type(ga.int32, ga.uint32) == ga.result_type(ga.bool, 1) == ga.int64
    assert ga.result_type(ga.int64, ga.float16, 1.0) == ga.float16
    assert ga.result_type(ga.int8, 1.0) == ga.float32


@pytest.mark.no_adapter
def test_the_array_api_loads_on_first_use_and_shadows_no_new_builtin():
    script = """
import builtins, sys
import gpuact
assert not {"gpuact._api.array", "gpuact._kernels.families", "jinja2"} & set(sys.modules)
from gpuact import *
assert zeros is gpuact.zeros and {"sum", "bool", "random"} <= set(dir(gpuact))
assert set(gpuact.__all__) & set(dir(builtins)) == {"abs", "compile", "pow"}"""
    subprocess.run([sys.executable, "-c", script], check=True)
