"""`gpuact apply` with softmax, the gated activations and prelu, against NumPy in float64."""

import io
import math
import os
import threading
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuact._cli import apply, streaming

X = 3 * np.random.default_rng(0).standard_normal((4, 10, 6), "f4")
SLOPES = np.linspace(-1, 1, 10, dtype="f4")


def log_softmax(x, axis=-1):
    with np.errstate(all="ignore"):
        shifted = x - x.max(axis, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def glu(x, axis=-1):
    a, b = np.split(x, 2, axis)
    return a / (1 + np.exp(-b))


def swiglu(x, axis=-1):
    a, b = np.split(x, 2, axis)
    return a / (1 + np.exp(-a)) * b


def geglu(x, axis=-1):
    a, b = np.split(x, 2, axis)
    return a * (1 + np.vectorize(math.erf)(a / math.sqrt(2))) / 2 * b


def prelu(x):
    return np.where(x > 0, x, x * SLOPES[:, None])


@pytest.fixture
def applied(gpuact, monkeypatch):
    """Applies a chain to an array, with pieces of this many values."""
    np.save("Slopes.npy", SLOPES)
    monkeypatch.setattr(streaming, "_MOST_READS_PER_TILE", 4)

    def run(chain, array, piece_size, *flags, output="out.npy"):
        monkeypatch.setattr(apply, "PIECE_SIZE", piece_size)
        np.save("in.npy", array)
        done = gpuact("apply", chain, "in.npy", "-o", output, *flags)
        assert (done.status, done.out, done.err) == (0, "", "")
        assert set(os.listdir()) == {"Slopes.npy", "in.npy", output}
        if not output.endswith(".npz"):
            return np.load(output)
        with np.load(output) as arrays:
            return arrays["arr_0"]

    return run


@pytest.mark.parametrize(
    ("chain", "reference", "order", "piece_size"),
    [
        # Whole slabs fit a piece.
        ("softmax", softmax, "C", 125),
        ("LogSoftmax:dim=1,geglu", lambda x: geglu(log_softmax(x, 1)), "F", 125),
        ("prelu:0.25,prelu:Slopes.npy:1", lambda x: prelu(np.where(x > 0, x, x / 4)), "C", 125),
        # The axis fits a piece, but its values are far apart.
        ("softmax:0", lambda x: softmax(x, 0), "C", 120),
        # A tile holds only part of the axis, and only part of the axes after it.
        ("tanh,softmax:axis=1,sqrt", lambda x: softmax(np.tanh(x), 1) ** 0.5, "C", 16),
        ("log_softmax", log_softmax, "F", 80),
        ("abs,swiglu(axis=-2),tanh", lambda x: np.tanh(swiglu(abs(x), 1)), "F", 20),
        ("prelu(weight=Slopes.npy, axis=1)", prelu, "C", 16),
        # Several stages, with temporary files between them.
        (
            "glu:0,softmax,glu:1,softmax:0",
            lambda x: softmax(glu(softmax(glu(x, 0)), 1), 0),
            "C",
            30,
        ),
    ],
)
def test_a_chain_agrees_with_numpy_whatever_fits_a_piece(
    applied, chain, reference, order, piece_size
):
    result = applied(chain, np.asarray(X, order=order), piece_size)
    assert result.dtype == np.float32 and result.flags[f"{order}_CONTIGUOUS"]
    assert_allclose(result, reference(X.astype("f8")), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("function", [softmax, log_softmax])
@pytest.mark.parametrize("piece_size", [4, 1000])
def test_special_values_do_not_depend_on_where_a_row_is_cut(applied, function, piece_size):
    rows = np.tile(np.linspace(-3, 3, 12, dtype="f4"), (8, 1))
    rows[0] = rows[1, :8] = rows[2, 4:] = -np.inf
    rows[3, 5], rows[4, 9] = np.nan, np.inf
    rows[5], rows[6, [0, 11]] = np.finfo("f4").min, 3e38
    rows[7] += 1e4
    result = applied(function.__name__, rows, piece_size)
    assert_allclose(result, function(rows.astype("f8")), rtol=2e-6)


def test_a_long_log_softmax_keeps_the_digits_of_a_result_near_zero(applied):
    row = np.full(12, -30, "f4")
    row[5] = 0
    assert_allclose(applied("log_softmax", row, 4)[5], -11 * math.exp(-30), rtol=1e-5)


def test_float16_is_summed_in_float32(applied):
    # The sum of the exponentials is past float16's largest number.
    row = np.zeros(70_000, "f2")
    assert_array_equal(applied("log_softmax", row, 35_000), row - np.float16(math.log(70_000)))


def test_empty_and_0d_arrays(applied):
    assert applied("softmax,glu", np.zeros((0, 6)), 4).shape == (0, 3)
    assert applied("softmax", np.zeros((3, 0)), 4).shape == (3, 0)
    result = applied("softmax", np.array(2.5), 4)
    assert (result.shape, result) == ((), 1)


@pytest.mark.parametrize("output", ["out.npz", "in.npy"])
def test_tiles_reach_an_archive_or_the_input_itself(applied, output):
    result = applied("softmax", X, 120, "--axis", "0", output=output)
    assert_allclose(result, softmax(X.astype("f8"), 0), rtol=1e-5)


@pytest.mark.skipif(os.name != "posix", reason="needs named pipes")
def test_a_long_row_can_come_from_a_pipe(gpuact, monkeypatch):
    monkeypatch.setattr(apply, "PIECE_SIZE", 4)
    os.mkfifo("pipe")
    np.save(content := io.BytesIO(), X.ravel()[:12])
    threading.Thread(
        target=Path("pipe").write_bytes, args=[content.getvalue()], daemon=True
    ).start()
    assert gpuact("apply", "softmax", "pipe", "-o", "out.npy").status == 0
    assert_allclose(np.load("out.npy"), softmax(X.ravel()[:12].astype("f8")), rtol=1e-5)


def test_a_long_row_can_come_from_an_archive_unless_that_is_damaged(gpuact, monkeypatch):
    monkeypatch.setattr(apply, "PIECE_SIZE", 4)
    row = X.ravel()[:12]
    np.savez("in.npz", logits=row)
    assert gpuact("apply", "softmax", "in.npz", "-o", "out.npz").status == 0
    Path("in.npz").write_bytes(Path("in.npz").read_bytes().replace(row[-1].tobytes(), bytes(4)))
    done = gpuact("apply", "softmax", "in.npz", "-o", "out.npz")
    assert done.refused_in_one_line and "damaged" in done.err
    with zipfile.ZipFile("out.npz") as archive, archive.open("arr_0.npy") as member:
        assert_allclose(np.load(member), softmax(row.astype("f8")), rtol=1e-5)


def test_a_long_row_is_never_in_memory(gpuact, applied):
    row = np.random.default_rng(1).standard_normal(2**20, "f4")
    applied("softmax", row[: 2**15], 2**14)
    np.save("in.npy", row)
    tracemalloc.start()
    try:
        gpuact("apply", "softmax", "in.npy", "-o", "out.npy")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_allclose(np.load("out.npy"), softmax(row.astype("f8")), rtol=2e-6)
    assert peak < row.nbytes / 3


@pytest.mark.no_adapter
@pytest.mark.parametrize(
    ("chain", "shape", "cause"),
    [
        ("softmax:2", (2, 3), "from -2 to 1"),
        ("softmax:0.5", (2, 3), "whole number"),
        ("softmax:beta=2", (2, 3), "softmax takes axis"),
        ("sofmax", (2, 3), "Did you mean 'softmax'?"),
        ("glu,glu", (2, 6), "odd"),
        ("glu", (), "0-d"),
        ("prelu", (2, 3), "prelu:0.25"),
        ("prelu:nan", (2, 3), "finite"),
        ("prelu:absent.npy", (2, 3), "absent.npy"),
        ("prelu:in.npy", (2, 3), "one row"),
        ("prelu:slopes.npy", (2, 10, 3), ":axis=1"),
        ("prelu:slopes.npy", (2, 10, 10), "both"),
        ("relu --axis 0", (2, 3), "--axis"),
    ],
)
def test_a_step_that_does_not_fit_is_refused(gpuact, chain, shape, cause):
    np.save("in.npy", np.zeros(shape))
    np.save("slopes.npy", SLOPES)
    done = gpuact("apply", *chain.split(), "in.npy", "-o", "out.npy")
    assert done.refused_in_one_line and cause in done.err
    assert not Path("out.npy").exists()
