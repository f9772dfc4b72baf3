"""`ga.scaled_dot_product_attention` and `ga.rms_norm`, against their definitions in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga
from gpuact._core.launch import Capabilities
from gpuact._engine.plan import make_plan
from gpuact._ops.attention import attention, key_spans
from gpuact._ops.node import placeholder
from tests.ops.operands import among_nans, attention_in_numpy

attend = ga.scaled_dot_product_attention


def operands(items, heads, key_heads, queries, keys, size, value_size=None):
    rng = np.random.default_rng(queries + keys)
    shapes = (
        (heads, queries, size),
        (key_heads, keys, size),
        (key_heads, keys, value_size or size),
    )
    return [rng.standard_normal((items, *shape)).astype(np.float32) for shape in shapes]


def check(*arrays, **options):
    found = attend(*map(among_nans, arrays), enable_gqa=True, **options).numpy()
    assert_allclose(found, attention_in_numpy(*arrays, **options), rtol=0, atol=1e-5)


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize(
    "sizes",
    [(2, 6, 2, 1, 700, 8), (1, 2, 1, 45, 45, 8), (2, 2, 2, 19, 70, 6, 9)],
    ids=["decoding", "prompt", "ragged heads"],
)
@pytest.mark.parametrize(
    "options",
    [{}, {"is_causal": True, "window": 7, "length": 40, "soft_cap": 1.5, "scale": 0.7}],
    ids=["plain", "everything"],
)
def test_it_agrees_with_the_definition(sizes, options):
    check(*operands(*sizes), **options)


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize("kind", [bool, np.float32])
def test_a_mask_broadcasts_and_a_query_that_sees_nothing_gives_zeros(kind):
    arrays = operands(2, 4, 2, 21, 33, 8)
    seen = np.random.default_rng(0).random((2, 1, 21, 33)) < 0.5
    seen[:, :, 3] = False
    mask = seen if kind is bool else np.where(seen, np.arange(33) / 9, -np.inf).astype(kind)
    check(*arrays, attn_mask=mask)
    assert not attend(*arrays, mask, enable_gqa=True).numpy()[:, :, 3].any()


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize("queries", [1, 20])
def test_nothing_past_the_length_is_read_and_a_new_length_plans_nothing(queries, counted):
    query, key, value = operands(2, 2, 1, queries, 600, 8)
    for number, lengths in enumerate(([600, 599], [257, 256], [20, 0])):
        for item, length in enumerate(lengths):
            key[item, :, length:] = value[item, :, length:] = np.nan
        with counted() as used:
            found = attend(query, key, value, is_causal=True, length=ga.tensor(lengths)).numpy()
        assert number == 0 or used.pipelines_compiled == 0
        expected = attention_in_numpy(query, key, value, is_causal=True, length=lengths)
        assert_allclose(found, expected, rtol=0, atol=1e-5, equal_nan=False)


@pytest.mark.usefixtures("both_kernel_families")
def test_huge_scores_do_not_overflow_and_nan_reaches_its_row_alone():
    query, key, value = operands(1, 2, 1, 45, 45, 8)
    query *= 1e18
    query[0, 0, 2, 0] = np.nan
    check(query, key, value)


def test_causal_queries_start_at_the_first_key_as_in_pytorch():
    value = np.arange(5, dtype=np.float32)[:, None]
    assert_array_equal(
        attend(np.ones((2, 4)), np.ones((5, 4)), value, is_causal=True), [[0], [0.5]]
    )


@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 4), (5, 4), (5, 4)],
        [(2, 3, 4), (1, 5, 4), (5, 4)],
        [(2, 1, 2, 3, 4), (1, 3, 2, 5, 4), (2, 5, 4)],
        [(2, 0, 4), (2, 5, 4), (2, 5, 4)],
    ],
)
def test_leading_axes_broadcast(shapes):
    query, key, value = (np.random.default_rng(0).standard_normal(shape) for shape in shapes)
    weights = np.exp(query @ key.swapaxes(-1, -2) / 2)
    expected = weights / weights.sum(-1, keepdims=True) @ value
    found = attend(query, key, value).numpy()
    assert found.shape == expected.shape
    assert_allclose(found, expected, atol=1e-6)


def test_float16_is_summed_in_float32():
    query, key, value = (np.float16(100 * x) for x in operands(1, 2, 1, 3, 9, 64))
    found = attend(query, key, value).numpy()
    assert found.dtype == np.float16
    assert_allclose(found, attention_in_numpy(query, key, value), 1e-3)


@pytest.mark.no_adapter
@pytest.mark.parametrize("family", ["software", "gpu"])
def test_a_plan_holds_no_scores(family):
    x = placeholder((1, 4, 2000, 16), np.dtype("float32"))
    found = attention(x, x, x, key_spans(2000, 2000, ahead=0))
    plan = make_plan([x.node], [found], Capabilities(family=family))
    assert max(node.size for group in plan.groups for node in group.members) <= x.size


def test_the_gradient_is_the_slope_of_the_definition():
    arrays = operands(1, 2, 1, 3, 6, 4)
    options = {"is_causal": True, "length": 5, "soft_cap": 2.0}
    factors = np.arange(24.0).reshape(1, 2, 3, 4) / 9
    for position, array in enumerate(arrays):

        def loss(x, function, position=position):
            given = [*arrays[:position], x, *arrays[position + 1 :]]
            return (function(*given, **options) * factors).sum()

        steps = 1e-6 * np.eye(array.size).reshape(-1, *array.shape)
        rises = [
            loss(array + h, attention_in_numpy) - loss(array - h, attention_in_numpy) for h in steps
        ]
        found = ga.grad(lambda x, loss=loss: loss(x, attend))(ga.tensor(array)).numpy()
        assert_allclose(found.reshape(-1), np.array(rises) / 2e-6, atol=1e-5)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(3, 4), (5, 6), (5, 4)], {}, "do not fit"),
        ([(4, 3, 4), (2, 5, 4), (2, 5, 4)], {}, "enable_gqa"),
        ([(3, 3, 4), (2, 5, 4), (2, 5, 4)], {"enable_gqa": True}, "must divide"),
        ([(4,), (5, 4), (5, 4)], {}, "positions, size"),
        ([(1, 516)] * 3, {}, "512"),
        ([(5, 4)] * 3, {"length": 6}, "from 0 to the 5 keys"),
        ([(5, 4)] * 3, {"length": 2.0}, "integer"),
        ([(5, 4)] * 3, {"attn_mask": np.ones((2, 5), bool)}, "broadcast"),
        ([(5, 4)] * 3, {"dropout_p": 0.1}, "dropout"),
        ([(5, 4)] * 3, {"window": 0}, "window"),
        ([(5, 4)] * 3, {"soft_cap": -1}, "soft_cap"),
    ],
)
def test_bad_input_names_the_cause(shapes, options, message):
    with pytest.raises(ga.GpuactError, match=message):
        attend(*map(np.ones, shapes), **options)


def test_a_length_on_the_device_is_checked_there():
    with pytest.raises(IndexError):
        attend(*[np.ones((5, 4))] * 3, length=ga.tensor(6)).numpy()


@pytest.mark.parametrize("scale", [1, 1e15, 0])
def test_rms_norm(scale):
    x, weight = scale * operands(1, 2, 1, 3, 1, 50)[0], np.linspace(-1, 1, 150).reshape(3, 50)
    expected = x / np.sqrt((np.float64(x) ** 2).mean((2, 3), keepdims=True) + 1e-3) * weight
    assert_allclose(ga.rms_norm(x, (3, 50), weight, 1e-3).numpy(), expected, 2e-6)
