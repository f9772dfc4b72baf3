import re
import subprocess
import sys

import numpy as np
import pytest
from wgpu.utils.compute import compute_with_buffers

import gpuact as ga

COMMANDS = [
    "devices",
    "apply",
    "run",
    "chat",
    "explain",
    "check",
    "bench",
    "tune",
    "report",
    "wgsl",
]


@pytest.mark.no_adapter
@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_with_an_example(gpuact, command):
    done = gpuact(command, "--help")
    assert done.status == 0
    assert re.search(rf"examples?:.*gpuact {command}", done.out, re.DOTALL)


@pytest.mark.no_adapter
def test_no_command_is_one_line(gpuact):
    assert gpuact().refused_in_one_line


def test_devices_marks_the_adapter_in_use_and_imports_no_extra():
    command = [sys.executable, "-X", "importtime", "-m", "gpuact", "devices"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    (marked,) = (line for line in done.stdout.splitlines() if line.startswith("*"))
    assert marked.endswith(str(ga.default_device()))
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "wgpu" in imported and not imported & {"onnx", "onnx_ir", "torch", "tokenizers"}


def test_exported_functions_stand_together_in_a_users_shader(gpuact, monkeypatch):
    monkeypatch.setattr("wgpu.utils.get_default_device", lambda: ga.default_device().wgpu)
    shader = f"""
        {gpuact("wgsl", "Tanh", "mish").out}
        {gpuact("wgsl", "elu:0.5", "--name", "soft").out}
        {ga.activation("elu", alpha=2).wgsl("hard")}
        @group(0) @binding(0) var<storage> x: array<f32>;
        @group(0) @binding(1) var<storage, read_write> y: array<vec4f>;
        @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {{
            y[id.x] = vec4(ga_tanh(x[id.x]), ga_mish(x[id.x]), soft(x[id.x]), hard(x[id.x]));
        }}"""
    x = np.array([-20, -1, -1e-20, 0.25, 100], "f4")
    y = compute_with_buffers({0: x}, {1: (len(x), 4, "f")}, shader, n=len(x))[1]
    x = x.astype("f8")
    elus = [np.where(x > 0, x, alpha * np.expm1(x)) for alpha in (0.5, 2)]
    expected = [np.tanh(x), x * np.tanh(np.logaddexp(0, x)), *elus]
    np.testing.assert_allclose(np.asarray(y).T, expected, rtol=5e-7)


@pytest.mark.no_adapter
@pytest.mark.parametrize(
    "args", [("elu:1", "elu:2"), ("elu", "relu", "--name", "f"), ("elu", "--name", "f(){}")]
)
def test_wgsl_refuses_names_that_would_not_compile(gpuact, args):
    done = gpuact("wgsl", *args)
    assert done.refused_in_one_line and not done.out
