"""The array API's elementwise functions: their values on each dtype, and their errors."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INF, NAN = np.inf, np.nan
SIZES = [0, 1e-45, 1e-6, 0.5, 2.5, 6e4, INF, NAN]
FLOATS = np.float32([*SIZES, *np.negative(SIZES)])


def on_device(array):
    return ga.tensor(array, array.dtype)


def integers(dtype):
    """The type's limits, the shift counts around each word size, and numbers of all bit lengths."""
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    drawn = random.integers(-(2**63), 2**63, 30) >> random.integers(0, 63, 30)
    edges = [limits.min, limits.max, 7, 8, 31, 32, 63, 64, *range(-3, 4)]
    return np.concatenate([edges, drawn]).astype(dtype)


def assert_same(found, expected):
    """Compares dtype, shape and values, and the sign of each zero."""
    found, expected = found.numpy(), np.asarray(expected)
    assert_array_equal(found, expected, strict=True)
    assert_array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))


def assert_match_numpy(names, *arrays):
    """The functions run in one compiled call, as a shader for each would take long to compile."""
    found = ga.compile(lambda *xs: [getattr(ga, name)(*xs) for name in names])(
        *map(on_device, arrays)
    )
    for name, result in zip(names, found):
        expected = getattr(np, NUMPY_NAMES.get(name, name))(*arrays)
        assert_array_equal(result.numpy(), expected, name, strict=True)


NUMPY_NAMES = {f"bitwise_{name}": name for name in ("invert", "left_shift", "right_shift")}
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
LOGICAL = ["logical_and", "logical_or", "logical_xor"]
BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor"]
PREDICATES = ["isnan", "isinf", "isfinite", "signbit", "logical_not"]


@pytest.mark.parametrize(
    ("left", "right"), [("int64", "int64"), ("uint32", "uint8"), ("int8", "uint8")]
)
def test_two_integers(left, right):
    names = ["add", "subtract", "multiply", "floor_divide", "remainder", *BITWISE]
    names += ["bitwise_left_shift", "bitwise_right_shift", "greater"]
    assert_match_numpy(names, integers(left)[:, None], integers(right))


@pytest.mark.parametrize("dtype", ["int64", "int8", "uint16"])
def test_one_integer(dtype):
    names = ["abs", "sign", "negative", "positive", "square", "bitwise_invert", "real", "imag"]
    assert_match_numpy([*names, "conj", *PREDICATES], integers(dtype))


@pytest.mark.parametrize("name", ["floor", "ceil", "round", "trunc"])
def test_rounding_leaves_an_integer_as_it_is(name):
    assert_same(getattr(ga, name)(integers("int64")), integers("int64"))


def test_bools():
    truths = np.array([False, True])
    assert_match_numpy([*BITWISE, *LOGICAL], truths[:, None], truths)
    assert_match_numpy(["bitwise_invert", "logical_not", "abs"], truths)
    # A later op in the same kernel must see an inverted bool as 0 or 1 too.
    assert_same(ga.compile(lambda x: ga.bitwise_invert(x) * 5)(truths), [5, 0])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_predicates_and_comparisons_of_floats(dtype):
    x = FLOATS.astype(dtype)
    assert_match_numpy([*PREDICATES, "positive", "real", "imag", "conj"], x)
    assert_match_numpy([*COMPARISONS, *LOGICAL], x[:, None], x)


@pytest.mark.parametrize("name", ["abs", "sqrt", "tanh", "atan", "exp", "log"])
def test_the_standards_activations_give_zeros_their_sign(name):
    x = np.float32({"exp": [-INF], "log": [1]}.get(name, [0.0, -0.0]))
    assert_same(getattr(ga, name)(x), getattr(np, name.replace("atan", "arctan"))(x))


def test_copysign_sets_the_sign_of_nan_and_reads_it():
    found = ga.copysign(FLOATS[:, None], FLOATS).numpy()
    assert_array_equal(np.signbit(found), np.broadcast_to(np.signbit(FLOATS), found.shape))


def test_floor_divide_floors_the_exact_quotient():
    random = np.random.default_rng(0)
    b = np.float32(random.normal(size=20_000) * 2.0 ** random.integers(-140, 90, 20_000))
    a = np.float32(b * np.round(random.normal(size=b.size) * 2.0 ** random.integers(0, 22, b.size)))
    assert_same(ga.floor_divide(a, b), np.float32(a.astype(np.float64) // b))
    assert ga.floor_divide(ga.tensor(1.0), 0.1).item() == 9


def test_floor_divide_follows_the_standard_at_infinities():
    found = ga.floor_divide([INF, INF, 1, -1, 1, INF], [2, -2, -INF, INF, INF, INF])
    assert_same(found, np.float32([INF, -INF, -0.0, -0.0, 0, NAN]))


def test_exact_answers_are_exact():
    counts = np.arange(-126, 128, dtype=np.float32)
    twos = np.float32(2.0 ** counts.astype(np.float64))
    assert_same(ga.log2(twos), counts)
    assert_same(ga.pow(2, counts), twos)
    assert_same(ga.log10(np.float32(10 ** np.arange(11))), np.arange(11, dtype=np.float32))
    assert_same(ga.hypot([3.0, 5.0, 2.0**127], [4.0, 12.0, 0]), np.float32([5, 13, 2.0**127]))
    bases, powers = np.arange(-10, 11)[:, None], np.arange(1, 8)
    assert_same(ga.pow(np.float32(bases), np.float32(powers)), np.float32(bases**powers))


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: ga.subtract(1, on_device(np.int8([3]))), np.int8([-2])),
        (lambda: ga.remainder(7, on_device(np.int8([-3]))), np.int8([-2])),
        (lambda: ga.floor_divide(np.int32([7]), 2.0), np.float32([3])),
        (lambda: ga.divide(np.int32([7]), 2), np.float32([3.5])),
        (lambda: ga.reciprocal(np.int32([4])), np.float32([0.25])),
        (lambda: ga.copysign(2, np.float16([-1])), np.float16([-2])),
        (lambda: ga.greater(2, np.uint8([1, 2])), [True, False]),
        (lambda: ga.logical_xor(True, [True, False]), [False, True]),
        (lambda: ga.logical_and([2.0, 0.0], 0.5), [True, False]),
        (lambda: ga.bitwise_or(False, [True, False]), [True, False]),
        (lambda: ga.bitwise_and(2**40 + 6, 3), np.int64(2)),
        (lambda: ga.hypot(3, 4), np.float32(5)),
        # 1.0001 rounds to 1 in float16, so the first element does not move.
        (lambda: ga.nextafter(np.float16([1, 0]), 1.0001), np.float16([1, 2.0**-24])),
        (lambda: ga.nextafter(np.float16([1]), np.float32([2])), np.float32([1 + 2.0**-23])),
        (lambda: ga.atan2(np.ones((0, 3), np.float32), 1), np.ones((0, 3), np.float32)),
        (lambda: ga.imag(np.ones((0, 3), np.float32)), np.ones((0, 3), np.float32)),
    ],
)
def test_numbers_and_mixed_operands(call, expected):
    assert_same(call(), expected)


def test_out_receives_the_result():
    x = ga.tensor([1.5, -1.5])
    assert ga.floor(x, out=x) is x
    assert ga.copysign(x, -1, out=x) is x
    assert ga.clip(x, [-5.0, -1.5], out=x) is x
    assert_same(x, np.float32([-1, -1.5]))


@pytest.mark.parametrize("name", ["positive", "real", "conj", "round", "clip", "imag"])
def test_a_result_can_be_written_to_without_changing_the_operand(name):
    x = ga.tensor([1, 2])
    y = getattr(ga, name)(x)
    y[0] = 9
    assert (x.numpy().tolist(), y.numpy().tolist()) == ([1, 2], [9, 0 if name == "imag" else 2])


def test_clip_between_tensors_broadcasts_and_keeps_nan():
    x, low, high = FLOATS[:, None, None], FLOATS[:, None], FLOATS
    assert_array_equal(ga.clip(x, low, high).numpy(), np.clip(x, low, high), strict=True)


@pytest.mark.parametrize(
    ("x", "low", "high", "expected"),
    [
        (np.int64([2**62 + 1, 0]), None, 2**62, [2**62, 0]),
        (np.int8([-128, 0, 127]), -1000, 1000, [-128, 0, 127]),
        (np.uint8([0, 9]), -INF, 3.0, [0, 3]),
        (np.int8([-5, 5]), np.int64([0, -1000]), np.array(3), [0, 3]),
        (np.float16([0, 9]), np.float32([0.1, 0]), 3, [0.1, 3]),
        (np.float32([0, 9]), NAN, None, [NAN, NAN]),
        (np.float32([1e-45, -1e-45]), 0, 1, [1e-45, 0]),
    ],
)
def test_clip_gives_the_dtype_of_x(x, low, high, expected):
    assert_same(ga.clip(on_device(x), low, high), np.array(expected, x.dtype))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ga.sin([1, 2]), TypeError, "sin: takes float32 or float16, not int64"),
        (lambda: ga.bitwise_and([1.0], 1), TypeError, "takes integers or bool, not float32"),
        (lambda: ga.bitwise_left_shift([True], True), TypeError, "takes integers, not bool"),
        (lambda: ga.positive([True]), TypeError, "does not take bool"),
        (lambda: ga.add(np.uint8([1]), 300), ValueError, "300 does not fit uint8"),
        (lambda: ga.hypot([1.0, 2.0], [1.0, 2.0, 3.0]), ValueError, "hypot"),
        (lambda: ga.clip([1, 2], 0.5), TypeError, "a bound cannot be 0.5"),
        (lambda: ga.clip([1, 2], NAN), TypeError, "a bound cannot be nan"),
        (lambda: ga.clip([1, 2], [0.5]), TypeError, "a bound cannot be float32"),
        (lambda: ga.clip(np.uint8([1]), 300), ValueError, "300 does not fit uint8"),
        (lambda: ga.clip([1.0], "0"), TypeError, "min must be a number"),
        (lambda: ga.clip([1.0], a_min=0), TypeError, r"Call it as clip\(x, min=None"),
        (lambda: ga.cos([1.0], where=True), TypeError, "unexpected keyword argument 'where'"),
        (lambda: ga.relu([1.0], inplace=True), TypeError, "no parameter 'inplace'"),
        (lambda: ga.softmax([1.0], dim=0), TypeError, r"Call it as softmax\(x, axis=-1"),
        (lambda: ga.activation("elu")([1.0], alpha=2), TypeError, "keyword argument 'alpha'"),
        (lambda: ga.relu(input=[1.0]), TypeError, r"Call it as relu\(x"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, ga.GpuactError)
