"""A float16 model's intermediates keep float32's range, as on ONNX Runtime's CPU provider."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.onnx.small_models import check, ints, make_model, on_cpu, session_of

half = np.float16
OUTLIER = half([[0, 0, 0, 400]])
MEAN = "mean = ReduceMean(x, last) centred = Sub(x, mean) "
VARIANCES = {
    "centred": "squares = Mul(centred, centred) variance = ReduceMean(squares, last)",
    "cast": """wide = Cast<to=1>(centred) big = Mul(wide, wide) squares = Cast<to=10>(big)
        variance = ReduceMean(squares, last)""",
    "power": "squares = Pow(centred, two) variance = ReduceMean(squares, last)",
    "raw": """squares = Mul(x, x) second = ReduceMean(squares, last) first = Mul(mean, mean)
        variance = Sub(second, first)""",
    "sum": "total = ReduceSumSquare(centred, last) variance = Div(total, four)",
    "product": """column = Transpose(centred) total = MatMul(centred, column)
        variance = Div(total, four)""",
    "moved": """squares = Mul(centred, centred) twice = Concat<axis=1>(squares, squares)
        padded = Pad(twice, margins) picked = Gather<axis=1>(padded, picks)
        variance = ReduceMean(picked, last)""",
}
FINISHES = {
    "divide": "y = Div(centred, spread)",
    "distribute": "r = Reciprocal(spread) a = Mul(x, r) b = Mul(mean, r) y = Sub(a, b)",
}
CONSTANTS = {
    "last": ints(-1),
    "two": half(2),
    "four": half(4),
    "eps": half(1e-5),
    "margins": ints(0, 1, 0, 0),
    "picks": ints(1, 2, 7, 8),
}


@pytest.mark.parametrize("finish", FINISHES.values(), ids=FINISHES)
@pytest.mark.parametrize("variance", VARIANCES.values(), ids=VARIANCES)
@pytest.mark.parametrize("is_folded", [False, True])
def test_a_layer_norm_is_right_however_it_is_spelled(variance, finish, is_folded):
    nodes = f"{MEAN} {variance} safe = Add(variance, eps) spread = Sqrt(safe) {finish}"
    feeds, constants = ({}, {"x": OUTLIER}) if is_folded else ({"x": OUTLIER}, {})
    (y,) = session_of(nodes, feeds, **CONSTANTS, **constants).run(None, feeds)
    assert y.dtype == half
    assert_allclose(y, [[-(3**-0.5)] * 3 + [3**0.5]], rtol=1e-3)


def test_an_output_is_rounded_though_a_later_step_has_all_of_it():
    feeds = {"x": half([400, 2**-13])}
    session = check("square = Mul(x, x) y = Sqrt(square)", feeds, outputs="y")
    assert_array_equal(session.run(None, feeds), [feeds["x"]])
    both = session_of("square = Mul(x, x) y = Sqrt(square)", feeds, outputs="square y")
    assert_array_equal(both.run(None, feeds), [[np.inf, 0], feeds["x"]])


@pytest.mark.parametrize(
    "nodes",
    [
        "h = Cast<to=10>(x) y = Cast<to=1>(h)",
        "h = Cast<to=10>(x) y = Div(h, four)",
        "n = Cast<to=7>(x) h = Cast<to=10>(n) y = Div(h, four)",
        "h = Cast<to=10>(x) twice = Add(h, h) y = Cast<to=7>(twice)",
    ],
)
def test_casts_round_where_those_of_onnx_runtime_do(nodes):
    feeds = {"x": np.float32([1e5, 2049])}
    model = make_model(nodes, feeds, four=half(4))
    assert_array_equal(
        session_of(nodes, feeds, four=half(4)).run(None, feeds), on_cpu(model, feeds)
    )


def test_what_would_be_returned_as_infinite_is_infinite():
    feeds = {"x": half([400, 4])}
    session = session_of("square = Mul(x, x) y = IsInf(square)", feeds, opset=20)
    assert_array_equal(session.run(None, feeds), [[True, False]])


def test_argmax_finds_a_maximum_that_float16_cannot_hold():
    feeds = {"x": half([[0.1, 0.7, 0.3], [300, 100, 400]])}
    session = session_of("square = Mul(x, x) y = ArgMax<axis=1, keepdims=0>(square)", feeds)
    assert_array_equal(session.run(None, feeds), [[1, 2]])
