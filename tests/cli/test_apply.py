import io
import os
import pickle
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from gpuact._cli import apply

VALUES = np.linspace(-8, 8, 24).reshape(2, 3, 4)


def saved(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("array", "dtype"),
    [
        pytest.param(VALUES.astype("f4"), "f4", id="float32"),
        pytest.param(VALUES, "f4", id="float64"),
        pytest.param(VALUES.astype("f2"), "f2", id="float16"),
        pytest.param(VALUES.astype(">f2"), "f2", id="big-endian float16"),
        pytest.param(np.asfortranarray(VALUES.astype(">f8")), "f4", id="big-endian Fortran"),
        pytest.param(np.array([1e300, -1e300, np.nan]), "f4", id="past float32"),
        pytest.param(np.array(0.5), "f4", id="0-d"),
        pytest.param(np.zeros((3, 0)), "f4", id="empty"),
    ],
)
def test_it_takes_files_as_people_save_them(gpuact, array, dtype):
    np.save("in.npy", array)
    done = gpuact("apply", "relu6,tanh", "in.npy", "-o", "out.npy")
    assert (done.status, done.out, done.err) == (0, "", "")
    result = np.load("out.npy")
    assert (result.shape, result.dtype) == (array.shape, dtype)
    expected = np.tanh(np.clip(array.astype("f8"), 0, 6))
    np.testing.assert_allclose(result, expected, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_it_reads_every_version_of_the_format(gpuact, version):
    Path("in.npy").write_bytes(saved(VALUES, version=version))
    assert gpuact("apply", "relu", "in.npy", "-o", "out.npy").status == 0
    np.testing.assert_array_equal(np.load("out.npy"), np.maximum(VALUES, 0).astype("f4"))


def test_integers_are_converted_only_on_request(gpuact):
    np.save("in.npy", np.array([-3, 200], "i2"))
    assert "--dtype float32" in gpuact("apply", "relu", "in.npy", "-o", "out.npy").err
    assert gpuact("apply", "relu", "in.npy", "-o", "out.npy", "--dtype", "float32").status == 0
    assert np.load("out.npy").tolist() == [0, 200]


def test_the_input_can_be_the_output_and_keeps_its_permissions(gpuact):
    np.save("x.npy", np.array([-1.0, 2.0]))
    os.chmod("x.npy", 0o600)
    mode = os.stat("x.npy").st_mode
    assert gpuact("apply", "relu", "x.npy", "-o", "x.npy").status == 0
    assert np.load("x.npy").tolist() == [0, 2]
    assert (os.stat("x.npy").st_mode, os.listdir()) == (mode, ["x.npy"])


def test_it_streams_with_one_dispatch_for_each_piece(gpuact, counted, monkeypatch):
    monkeypatch.setattr(apply, "PIECE_SIZE", 2**14)
    array = np.random.default_rng(0).standard_normal((1023, 1025), "f4").T
    np.save("in.npy", array)
    np.save("small.npy", array[:20])
    gpuact("apply", "relu,hardtanh", "small.npy", "-o", "out.npy")
    tracemalloc.start()
    try:
        with counted() as used:
            gpuact("apply", "relu,hardtanh", "in.npy", "-o", "out.npy")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(np.load("out.npy"), np.clip(array, 0, 1))
    assert used.dispatches == 64
    assert peak < array.nbytes / 3


def test_a_terminal_gets_a_progress_bar(gpuact, monkeypatch):
    monkeypatch.setattr(apply, "PIECE_SIZE", 12)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    np.save("in.npy", VALUES)
    shown = gpuact("apply", "relu", "in.npy", "-o", "out.npy").err
    assert " 50%" in shown and "100%" in shown and shown.endswith("\n")


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(b"", "not a .npy file", id="empty"),
        pytest.param(b"1.0,2.0\n3.0,4.0\n", "not a .npy file", id="text"),
        pytest.param(pickle.dumps(MakesAFolder()), "not a .npy file", id="pickle"),
        pytest.param(saved(np.array([MakesAFolder()])), "holds object", id="objects"),
        pytest.param(saved(np.ones(2, "c8")), "holds complex64", id="complex"),
        pytest.param(saved(VALUES)[:40], "damaged", id="cut in the header"),
        pytest.param(saved(VALUES)[:-1], "cut short", id="cut in the last piece"),
        pytest.param(saved(VALUES).replace(b"(2, 3", b"(-2,3"), "damaged", id="negative size"),
    ],
)
def test_a_bad_file_is_one_line_and_leaves_the_output_alone(gpuact, monkeypatch, content, cause):
    monkeypatch.setattr(apply, "PIECE_SIZE", 8)
    Path("in.npy").write_bytes(content)
    Path("out.npy").write_bytes(b"earlier")
    done = gpuact("apply", "relu", "in.npy", "-o", "out.npy")
    assert done.refused_in_one_line and cause in done.err
    assert Path("out.npy").read_bytes() == b"earlier"
    assert sorted(os.listdir()) == ["in.npy", "out.npy"]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (("relu", "missing.npy", "-o", "out.npy"), "missing.npy"),
        (("relu", "in.npy", "-o", "missing/out.npy"), "folder that exists"),
        (("relu", "in.npy"), "--output"),
        (("rellu", "in.npy", "-o", "out.npy"), "Did you mean 'relu'?"),
    ],
)
def test_a_bad_argument_is_one_line(gpuact, args, cause):
    np.save("in.npy", VALUES)
    done = gpuact("apply", *args)
    assert done.refused_in_one_line and cause in done.err
    assert os.listdir() == ["in.npy"]
