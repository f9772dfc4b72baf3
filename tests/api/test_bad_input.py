"""Each mistake raises at the call, as a GpuactError and as the built-in error that fits."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuact as ga
from tests.conftest import shared_device


def ones(*shape, dtype="float32"):
    return ga.tensor(np.ones(shape, dtype))


MISTAKES = [
    (lambda: ga.tensor([[1.0], [1.0, 2.0]]), ValueError, "rectangular"),
    (lambda: ga.tensor("text"), TypeError, "real numbers"),
    (lambda: ga.tensor([1j]), TypeError, "complex"),
    (lambda: ga.tensor(None), TypeError, "NoneType"),
    (lambda: ga.tensor([1.0], "float64"), TypeError, "float32"),
    (lambda: ga.tensor([1.0], "flaot32"), TypeError, "not a dtype"),
    (lambda: ga.tensor([1.0], device="cuda"), TypeError, r"ga\.devices"),
    (lambda: ones(2, 3)[2], IndexError, "out of range"),
    (lambda: ones(2, 3)[0, 0, 0], IndexError, "Too many"),
    (lambda: ones(2, 3)[[0.0, 1.0]], IndexError, "slices"),
    (lambda: ga.softmax(ones(2), dim=0), TypeError, r"'dim'.*softmax\(x, axis=-1"),
    (lambda: ones(2, 3)[[True]], IndexError, "mask of shape"),
    (lambda: ones(2, 3)[::0], ValueError, "zero"),
    (lambda: ones(2, 3).__setitem__(0, "one"), TypeError, "real numbers"),
    (lambda: ones(2, 3).permute(0), ValueError, "2 axes"),
    (lambda: ones(2, 3).permute(0, -2), ValueError, "twice"),
    (lambda: ones(2, 3).permute(None), TypeError, "integer"),
    (lambda: ones(2, 3).transpose(0, 2), IndexError, "-2 to 1"),
    (lambda: ones(2, 3).reshape(4, -1), ValueError, "6 elements"),
    (lambda: ones(2, 3).reshape(-1, -1), ValueError, "6 elements"),
    (lambda: ones(2, 3).reshape(-2, -3), ValueError, "6 elements"),
    (lambda: ones(2, 3).reshape(2.0, 3), TypeError, "integer"),
    (lambda: ones(2, 3).expand(4, 3), ValueError, "size 1"),
    (lambda: ones(1).expand(2**20, 2**20) + 1, MemoryError, "pieces"),
    (lambda: ones(1).expand(2**20, 2**20).numpy(), MemoryError, "pieces"),
    (lambda: ones(2, 3).item(), ValueError, "one number"),
    (lambda: bool(ones(2, 3)), ValueError, "one number"),
    (lambda: len(ones()), TypeError, "0-d"),
    (lambda: ones(2, 3) + ones(2), ValueError, r"\(2, 3\) and \(2,\)"),
    (lambda: ones(2) + None, TypeError, "NoneType"),
    (lambda: ones(2, dtype="uint8") + 300, ValueError, "does not fit"),
    (lambda: ones(2, 3).sum(2), ValueError, "axis 2"),
    (lambda: ones(2, 3).mean(0.5), TypeError, "integer"),
    (lambda: ones(0, 3).max(0), ValueError, "empty"),
    (lambda: ga.relu([1, 2]), TypeError, "astype"),
    (lambda: ga.relu(ones(2), 0.5), TypeError, "too many"),
    (lambda: ga.leaky_relu(ones(2), negativ_slope=1), TypeError, "negative_slope"),
    (lambda: ga.leaky_relu(ones(2), "steep"), ValueError, "number"),
    (lambda: ga.leaky_relu(ones(2), ones(2)), ValueError, "number"),
    (lambda: ga.relu(ones(2), out=ones(3)), ValueError, r"\(3,\)"),
    (lambda: ga.relu(ones(2), out=ones(2, dtype="float16")), TypeError, "float16"),
    (lambda: ga.relu(ones(2), out=np.ones(2)), TypeError, "Tensor"),
    (lambda: ga.prelu(ones(2, 8, 4, 3), ones(3)), ValueError, "axis=-1"),
    (lambda: ga.prelu(ones(2, 4), ones(2, 2)), ValueError, "1-D"),
    (lambda: ga.prelu(ones(2, 4), ones(1), axis=5), IndexError, "axis 5"),
    (lambda: ga.glu(ones(2, 3)), ValueError, "odd"),
    (lambda: ga.softmax(ones(2), axis=1), IndexError, "axis 1"),
    (lambda: ga.layer_norm(ones(2, 3), 2), ValueError, "last axes"),
    (lambda: ga.layer_norm(ones(2, 3), 3, ones(2)), ValueError, "weight"),
    (lambda: ga.layer_norm(ones(2, 3), 3, eps=-1), ValueError, "eps"),
    (lambda: ga.layer_norm(ones(2, 3), 3, eps=10**400), ValueError, "eps"),
    (lambda: ones(2, 3) @ ones(2, 3), ValueError, "3 columns"),
    (lambda: ones(2, 2, 3) @ ones(3, 3, 2), ValueError, "broadcast"),
    (lambda: ones(2) @ 2.0, ValueError, "0-d"),
    (lambda: ga.linear(ones(2, 3), ones(3, 2)), ValueError, "out_features"),
    (lambda: ga.linear(ones(2, 3), ones(4, 3), ones(3)), ValueError, "bias"),
    (lambda: ga.linear(ones(3), ones(4, 3), activation="rleu"), ValueError, "mean 'relu'"),
    (lambda: ga.linear(ones(3), ones(4, 3), activation=ga.relu), TypeError, "name"),
    (lambda: ga.conv2d(ones(4, 4), ones(1, 1, 3, 3)), ValueError, "N, C, H, W"),
    (lambda: ga.conv2d(ones(1, 8, 8, 3), ones(2, 3, 3, 3)), ValueError, "channels-last"),
    (lambda: ga.conv2d(ones(1, 2, 2), ones(1, 1, 3, 3)), ValueError, "does not fit"),
    (lambda: ga.conv2d(ones(2, 4, 4), ones(3, 1, 1, 1), groups=2), ValueError, "divide"),
    (lambda: ga.conv2d(ones(1, 4, 4), ones(1, 1, 1, 1), stride=0), ValueError, "stride"),
    (lambda: ga.conv2d(ones(1, 4, 4), ones(1, 1, 1, 1), padding=-1), ValueError, "padding"),
    (lambda: ga.conv2d(ones(1, 4, 4), ones(1, 1, 1, 1), padding="full"), ValueError, "same"),
    (lambda: ga.conv2d(ones(1, 4, 4), ones(2, 1, 1, 1), ones(3)), ValueError, "bias"),
    (lambda: ga.max_pool2d(ones(1, 4, 4), 2, padding=2), ValueError, "half"),
    (lambda: ga.max_pool2d(ones(1, 4, 4), (1, 2, 3)), ValueError, "kernel_size"),
    (lambda: ga.avg_pool2d(ones(1, 4, 4), 2, divisor_override=0), ValueError, "divisor"),
    (lambda: ga.activation("softmax"), ValueError, r"ga\.softmax"),
    (lambda: ga.compile(3), TypeError, "function"),
    (lambda: ga.compile(lambda x, y: x)(ones(2), {1}), TypeError, "hashed"),
    (lambda: ga.grad(3), TypeError, "function"),
    (lambda: ga.vjp(3, ones(2)), TypeError, "function"),
    (lambda: ga.grad(ga.relu)(ones(2)), ValueError, "scalar"),
    (lambda: ga.grad(ga.relu, 1)(ones()), ValueError, "argnums"),
    (lambda: ga.grad(lambda x: x.sum())(ones(2, dtype="int32")), TypeError, "floats"),
    (lambda: ga.grad(lambda x: x.sum().item())(ones(2)), TypeError, "tensors"),
    (lambda: ga.vjp(ga.relu, ones(2))[1](ones(3)), ValueError, "same shape"),
]


@pytest.mark.parametrize(("mistake", "built_in", "words"), MISTAKES)
def test_a_mistake_is_named_and_recorded_work_still_runs(mistake, built_in, words):
    with ga.batch():
        pending = ga.relu([-1.0, 2.0])
        with pytest.raises(ga.GpuactError, match=words) as caught:
            mistake()
    assert isinstance(caught.value, built_in)
    assert_array_equal(pending.numpy(), [0, 2])


@pytest.mark.parametrize(
    "mix",
    [
        lambda a, b: a + b,
        lambda a, b: ga.relu(a, out=b),
        lambda a, b: ga.compile(lambda a, b: a + b)(a, b),
        lambda a, b: ga.compile(lambda a: a + b)(a),
        lambda a, b: ga.grad(lambda a: (a * b).sum())(a),
        lambda a, b: ga.vjp(ga.relu, a)[1](b),
    ],
)
def test_tensors_of_two_devices_do_not_mix(mix):
    with pytest.raises(ga.GpuactError, match="two devices"):
        mix(ones(2), ga.tensor([1.0, 1.0], device=shared_device()))


def test_arrays_follow_the_tensors_to_their_device():
    t, values = ga.tensor([1.0, 2.0], device=shared_device()), np.float32([3, 4])
    results = [
        t * values,
        ga.compile(lambda a, b: a * b)(t, values),
        ga.grad(lambda a, b: (a * b * t).sum())(ga.tensor(t), values / [1, 2]),
        ga.grad(lambda a, b: (a * b * values).sum(), (0, 1))(values, t)[0],
    ]
    assert {y.device for y in results} == {t.device}
    assert_array_equal([y.numpy() for y in results], [[3, 8]] * 2 + [[3, 4], [3, 8]])


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([2**40], "int32"),
        ([0.0, np.nan], "int32"),
        ([-np.inf], "int64"),
        ([2.0**63], "int64"),
        ([2**63], "int64"),
        ([-1], "uint32"),
        (np.array([256], np.int16), "uint8"),
    ],
)
def test_a_number_that_does_not_fit_an_integer_type_is_refused(data, dtype):
    with pytest.raises(ga.GpuactError, match=f"does not fit {dtype}"):
        ga.tensor(data, dtype)
    with pytest.raises(ga.GpuactError, match=f"does not fit {dtype}"):
        ga.tensor([0, 0], dtype)[:] = data


def test_numbers_at_the_ends_of_an_integer_type_fit():
    assert_array_equal(ga.tensor([-128.9, 127.9], "int8").numpy(), [-128, 127])
    assert ga.tensor(np.uint64(2**63 - 1), "int64").item() == 2**63 - 1


def test_plain_integers_are_never_rounded():
    mask = ga.tensor([True, False])
    assert ga.where(mask, 16777217, 0).numpy().tolist() == [16777217, 0]
    assert ga.maximum(0, np.int64(16777217)).item() == 16777217
    assert ga.tensor([2**53 + 1, 1.0], "int64").numpy().tolist() == [2**53 + 1, 1]
    assert_array_equal(ga.where(mask, 1, 0).numpy(), np.float32([1, 0]), strict=True)
    with pytest.raises(ga.GpuactError, match="as a float"):
        ga.where(mask, 0, -(10**30))


def test_more_axes_than_numpy_has_is_our_error():
    x = ga.tensor([1.0]).reshape([1] * 71)
    with pytest.raises(ga.GpuactError, match="fewer axes"):
        x.numpy()
    assert x.sum().item() == 1


LINE_BREAKS = ["\n", "\v", "\f", "\r", "\r\n", "\x85", "\u2028", "\u2029"]


@pytest.mark.parametrize("end", LINE_BREAKS)
def test_a_comment_hides_nothing_after_any_line_break(end):
    with pytest.raises(ga.GpuactError, match=r"line 2, column 2.*no statements"):
        ga.define_activation("hidden", f"x //{end}); }} fn g() -> f32 {{ return (1.0")
    with pytest.raises(ga.GpuactError, match="brackets"):
        ga.define_activation("hidden", f"x //{end}+ {'(' * 8000}x{')' * 8000}")
    assert ga.define_activation("commented", f"x // {{;{end}+ 1.0")([1.0]).item() == 2


def test_block_comments_nest_as_in_wgsl():
    assert ga.define_activation("commented", "x /* /* */ ; */ + 2.0")([1.0]).item() == 3
    for text in ("x /* /* */ // */ ); } fn g() -> f32 { return (1.0", "x /* /* */"):
        with pytest.raises(ga.GpuactError, match="no statements"):
            ga.define_activation("hidden", text)


@pytest.mark.parametrize("text", ["x + \ud800", "x // \udfff"])
def test_a_lone_surrogate_is_our_error(text):
    with pytest.raises(ga.GpuactError, match="surrogate"):
        ga.define_activation("broken", text)
