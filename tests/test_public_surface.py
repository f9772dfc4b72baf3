"""Programs are written against these names, so a change to them has to be deliberate."""

import dataclasses
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import gpuact as ga
from tools.api_docs import CLASSES, ONNX, functions_and_constants, members, signature

ROOT = Path(__file__).parents[1]


def surface():
    named = functions_and_constants()
    named["onnx.InferenceSession"] = ga.onnx.InferenceSession
    named["onnx.LanguageModel"] = ga.onnx.LanguageModel
    named["onnx.OrtValue"] = ga.onnx.OrtValue
    named |= ONNX
    for enum in (ga.onnx.ExecutionMode, ga.onnx.ExecutionOrder, ga.onnx.GraphOptimizationLevel):
        named |= {f"onnx.{enum.__name__}.{member.name}": None for member in enum}
    named["Activation.__call__"] = ga.Activation.__call__
    for prefix, cls in CLASSES.items():
        named |= {f"{prefix}.{name}": value for name, value in members(cls).items()}
    named |= {f"stats().{field.name}": None for field in dataclasses.fields(ga.stats())}
    return sorted(signature(name, value) for name, value in named.items())


@pytest.mark.no_adapter
def test_the_names_and_signatures_are_the_pinned_ones():
    assert surface() == Path(__file__).with_suffix(".txt").read_text("utf-8").splitlines()


def test_a_normal_run_writes_nothing_and_imports_no_extra():
    script = """
import sys
import gpuact as ga
from gpuact._runtime import device
assert device._listed is None, "importing looked for adapters"
assert ga.compile(lambda x: ga.relu(x) * 2)([-1.0, 2.0] @ ga.tensor([[0.0], [1.0]])).item() == 4
assert not {"onnx", "torch"} & set(sys.modules)
pending = ga.tanh([1.0])"""
    # Servers often lack XDG_RUNTIME_DIR, and Mesa then complains on stderr. Test that case.
    env = {key: value for key, value in os.environ.items() if key != "XDG_RUNTIME_DIR"}
    command = [sys.executable, "-W", "always", "-c", script]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.no_adapter
def test_the_distribution_lists_every_package_and_has_our_version():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    folders = (path.parent.relative_to(ROOT) for path in ROOT.glob("gpuact/**/__init__.py"))
    packages = {".".join(folder.parts) for folder in folders} | {"gpuact._wgsl"}
    assert set(settings["tool"]["setuptools"]["packages"]) == packages
    assert settings["project"]["version"] == ga.__version__
