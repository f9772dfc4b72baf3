"""The names and paths of the files that commands write."""

import os
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

X = np.array([[-1, 2, 3]], "f4")
RELU = '<ir_version: 9, opset_import: ["": 20]> g (float[1, 3] x) => (float[1, 3] y) { y=Relu(x) }'


@pytest.mark.parametrize("command", ["apply relu", "run m.onnx"])
@pytest.mark.parametrize("name", ["y.NPZ", "y", "y.out", "y.2024-01-01", "y.csv.npy"])
def test_npz_is_an_archive_and_any_name_that_is_no_format_is_npy(gpuact, command, name):
    onnx.save(onnx.parser.parse_model(RELU), "m.onnx")
    np.save("x.npy", X)
    assert gpuact(*command.split(), "x.npy", "-o", name).status == 0
    with open(name, "rb") as file:
        loaded = np.load(file)
        (y,) = loaded.values() if name == "y.NPZ" else [loaded]
    assert y.tolist() == [[0, 2, 3]]


# The inputs do not exist, so an error about the output shows that it was checked first.
@pytest.mark.no_adapter
@pytest.mark.parametrize("command", ["apply relu absent.npy", "run absent.onnx", "report"])
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *((f"y{x}", f"does not write {x.lower()}") for x in (".csv", ".PNG", ".pt", ".gz")),
        ("missing/y", "folder that exists"),
        ("file/y", "folder that exists"),
        ("", "folder that exists"),
        ("folder", "is a folder"),
        pytest.param("y" * 300, "Cannot write", id="too long"),
    ],
)
def test_an_output_is_refused_before_the_work(gpuact, command, name, cause):
    Path("file").touch()
    Path("folder").mkdir()
    done = gpuact(*command.split(), "-o", name)
    assert done.refused_in_one_line and cause in done.err and not done.out
    assert sorted(os.listdir()) == ["file", "folder"]


@pytest.mark.no_adapter
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--profile missing/t.json", "folder that exists"),
        ("--profile folder.json", "is a folder"),
        ("--profile t.json -o t.json", "does not write .json"),
        ("--profile t.json --labels t.json", "same file"),
        ("--profile t.json -o y.safetensors", "does not write"),
    ],
)
def test_a_trace_is_refused_before_the_work(gpuact, flags, cause):
    Path("folder.json").mkdir()
    done = gpuact("run", "absent.onnx", *flags.split())
    assert done.refused_in_one_line and cause in done.err
    assert os.listdir() == ["folder.json"]


@pytest.mark.no_adapter
def test_an_output_that_is_a_link_to_the_trace_is_refused(gpuact):
    try:
        os.symlink("t.json", "y.npy")
    except OSError:
        pytest.skip("needs the right to make links")
    assert "same file" in gpuact("run", "absent.onnx", "-o", "y.npy", "--profile", "t.json").err
