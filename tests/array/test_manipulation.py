import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga

# Neither row-major nor at the start of its storage.
X = np.arange(30, dtype="float32").reshape(5, 2, 3)[1:].transpose(2, 0, 1)
INDICES = np.array([[[3, -1]], [[0, 0]], [[2, 1]]])
NUMPY_NAMES = {"concat": "concatenate", "permute_dims": "transpose"}


@pytest.fixture
def x():
    return ga.arange(30.0).reshape(5, 2, 3)[1:].permute(2, 0, 1)


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("reshape", [(4, -1)], {}),
        ("permute_dims", [(1, 2, 0)], {}),
        ("moveaxis", [(0, -1), (2, 1)], {}),
        ("expand_dims", [], {"axis": -2}),
        ("flip", [], {"axis": (0, 2)}),
        ("broadcast_to", [(2, 3, 4, 2)], {}),
        ("roll", [-29], {}),
        ("roll", [(1, 2, 3)], {"axis": (0, 1, 1)}),
        ("tile", [(2, 1, 0, 1)], {}),
        ("tile", [(3, 2)], {}),
        ("repeat", [2], {}),
        ("repeat", [[2, 0, 0, 3]], {"axis": 1}),
        ("take", [[[-1, 0]]], {"axis": 1}),
        ("take", [[23, 5]], {}),
        ("take_along_axis", [INDICES], {"axis": 1}),
        ("take_along_axis", [INDICES[:1, :, :1]], {"axis": 1}),
    ],
)
def test_each_function_agrees_with_numpy(x, name, arguments, options):
    expected = getattr(np, NUMPY_NAMES.get(name, name))(X, *arguments, **options)
    assert_array_equal(getattr(ga, name)(x, *arguments, **options).numpy(), expected, strict=True)


def test_joining_promotes_and_takes_empty_parts(x):
    parts = np.int8([[1, -2]]), np.zeros((0, 2), "int8"), np.uint8([[200, 3]])
    assert_array_equal(ga.concat(parts).numpy(), np.concatenate(parts), strict=True)
    assert_array_equal(ga.concat([x, x[0]], axis=None).numpy(), np.concatenate([X, X[0]], None))
    assert_array_equal(ga.stack(ga.unstack(x, axis=1), axis=-1).numpy(), np.moveaxis(X, 1, -1))


def test_what_numpy_copies_is_no_view(x):
    one = x[:1, 0, 0]
    for copied in (
        ga.tile(one, 1),
        ga.repeat(one, 3),
        ga.roll(one, 0),
        ga.concat([one]),
        ga.reshape(one, 1, copy=True),
        ga.einsum("i->i", one),
    ):
        copied[...] = -1
    assert one.item() == X[0, 0, 0]
    ga.squeeze(ga.flip(ga.expand_dims(one)))[...] = -1
    assert one.item() == -1


def test_counts_on_the_device_give_a_size_that_no_trace_can_hold():
    counts = ga.asarray([0, 3, 1])
    assert ga.repeat([4, 5, 6], counts).tolist() == [5, 5, 5, 6]
    with pytest.raises(ga.GpuactError, match="size depends on the data"):
        ga.compile(ga.repeat)(counts, counts)
    assert ga.compile(lambda x: ga.repeat(x, [1, 0, 2]))(counts).tolist() == [0, 1, 1]


def test_gradients_follow_the_elements():
    def loss(x):
        moved = ga.concat([ga.roll(x, 1), ga.tile(x, 2), ga.repeat(x, [2, 0, 1]), ga.flip(x)])
        return (moved * ga.arange(15.0)).sum() + ga.einsum("ii", x[:, None] * x)

    # An element's gradient is the sum of the positions that it lands at, plus 2x from the einsum.
    expected = [1 + 3 + 6 + 9 + 10 + 14 + 2, 2 + 4 + 7 + 13 + 4, 0 + 5 + 8 + 11 + 12 + 6]
    assert ga.grad(loss)(ga.asarray([1.0, 2.0, 3.0])).tolist() == expected


@pytest.mark.parametrize(
    ("first", "second"), [("int8", "uint8"), ("int32", "uint32"), ("int16", "float32")]
)
def test_products_promote_as_arithmetic_does(first, second):
    random = np.random.default_rng(0)
    a = random.integers(-128, 128, (2, 3, 4)).astype(first)
    b = random.integers(-128, 128, (4, 3)).astype(second)
    for found, expected in (
        (ga.asarray(a) @ ga.asarray(b), a @ b),
        (ga.tensordot(a, b, axes=([1, 2], [1, 0])), np.tensordot(a, b, ([1, 2], [1, 0]))),
        (ga.vecdot(a, b.T, axis=-2), np.einsum("bij,ji->bj", a, b)),
        (ga.einsum("...ij,jk", a, b), a @ b),
    ):
        assert found.dtype == expected.dtype
        assert_allclose(found.numpy(), expected, rtol=0)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: ga.concat([]), ValueError, "empty"),
        (lambda x: ga.concat([x, x[0]]), ValueError, "may differ only"),
        (lambda x: ga.concat([x, x], axis=3), IndexError, "out of range"),
        (lambda x: ga.concat([x, x], dim=0), TypeError, "'dim'"),
        (lambda x: ga.stack([x, x[1:]]), ValueError, "must be equal"),
        (lambda x: ga.squeeze(x, axis=0), ValueError, "not of size 1"),
        (lambda x: ga.reshape(x, (-1,), copy=False), ValueError, "needs a copy"),
        (lambda x: ga.repeat(x, -1), ValueError, "0 or more"),
        (lambda x: ga.repeat(x, ga.asarray([1, -1, 1]), axis=0), ValueError, "0 or more"),
        (lambda x: ga.repeat(x, [2**62] * 4, axis=1), MemoryError, "limit"),
        (lambda x: ga.repeat(x, [1, 2], axis=0), ValueError, "one count, or 3"),
        (lambda x: ga.take(x, [24]), IndexError, "out of range"),
        (lambda x: ga.take(x, ga.asarray([24])).numpy(), IndexError, "out of range"),
        (lambda x: ga.take_along_axis(x, [0]), ValueError, "same number of axes"),
        (lambda x: ga.einsum("ij,jk", x), ValueError, "2 operands"),
        (lambda x: ga.einsum("ij", x), ValueError, "does not fit"),
        (lambda x: ga.einsum("ijk->l", x), ValueError, "'l'"),
        (lambda x: ga.tensordot(x, x, axes=1), ValueError, "must have the sizes"),
        (lambda x: ga.vecdot(x, x[..., :1]), ValueError, "2 and 1"),
    ],
)
def test_bad_input(x, call, error, words):
    with pytest.raises(error, match=words) as caught:
        call(x)
    assert isinstance(caught.value, ga.GpuactError)
