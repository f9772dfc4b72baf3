"""Runs a few parts of `gpuact report`, and checks that its samples reach every kernel."""

import getpass
import json
import platform
from pathlib import Path

import pytest

import gpuact as ga
from gpuact._check import rates, samples
from gpuact._check.anonymous import anonymous
from gpuact._check.cases import cases_for
from gpuact._cli import bench, check, report
from gpuact._core.errors import DeviceError
from gpuact._core.launch import Capabilities
from gpuact._engine.plan import make_plan
from gpuact._kernels.families import variants
from gpuact._kernels.variant import Variant
from tests.tuning.conftest import Made

BIAS = samples.samples(1)["bias and gelu"]


@pytest.fixture
def shortened(monkeypatch):
    monkeypatch.setattr(report, "cases_for", lambda: cases_for(["relu"]))
    monkeypatch.setattr(report, "_ACTIVATIONS", ["relu"])
    monkeypatch.setattr(check, "SAMPLES", 2**12)
    monkeypatch.setattr(bench, "default_size", lambda device: 2**12)
    monkeypatch.setattr(bench, "_ROUNDS", 1)
    monkeypatch.setattr(samples, "samples", lambda scale: {"bias": BIAS})
    monkeypatch.setattr(rates, "SIDES", [32])
    monkeypatch.setattr(rates, "RATES", {"copy": rates.RATES["copy"]})


def classes_of(kind):
    own = (x for x in kind.__subclasses__() if x.__module__.startswith("gpuact."))
    return {found for x in own for found in (x, *classes_of(x)) if not found.__abstractmethods__}


@pytest.mark.no_adapter
@pytest.mark.parametrize(("family", "scale"), [("software", 1), ("gpu", samples.GPU_SCALE)])
def test_the_samples_reach_every_class_of_variant(family, scale):
    capabilities, reached = Capabilities(family=family, subgroups=True), set()
    for sample in samples.samples(scale).values():
        inputs, result = sample.graph()
        for group in make_plan(inputs, [result], capabilities).groups:
            reached.update(map(type, variants(group, capabilities)))
    assert not classes_of(Variant) - reached, "Add a sample to gpuact/_check/samples.py."


@pytest.mark.no_adapter
@pytest.mark.parametrize("name", rates.RATES)
def test_the_largest_rates_fit_any_adapter(name):
    inputs, result = rates.RATES[name](rates.SIDES[-1]).sample.graph()
    assert make_plan(inputs, [result], Capabilities()).launches


def test_a_report_says_what_the_adapter_is_and_how_it_did(gpuact, shortened):
    done = gpuact("report", "-o", "r.json")
    found, adapter = json.loads(Path("r.json").read_text()), ga.default_device()._adapter
    assert done.status == 0 and found["passed"] and "Every check passed" in done.out
    assert found["adapter"]["name"] in done.out and found["adapter"]["limits"] == adapter.limits
    assert set(found["adapter"]["features"]) == set(adapter.features)
    assert found["accuracy"]["relu"]["float32"]["error"] == 0
    (kernel,) = found["variants"]["bias"]["kernels"]
    assert len(kernel["variants"]) > 1 and all(x["seconds"] > 0 for x in kernel["variants"])
    copy = found["rates"]["copy"]
    assert copy["size"] == "8,192 bytes"
    assert copy["rate"] == pytest.approx(2 * 8192 / copy["seconds"] / 1e9)


def test_a_part_that_fails_is_recorded_and_the_rest_goes_on(gpuact, shortened, offer, monkeypatch):
    def broken(*args):
        raise RuntimeError(f"{Path.cwd()}/x.so failed on {platform.node()}")

    offer(Made(2), Made(1, "refused"), Made(1, "short"), Made(3))
    monkeypatch.setattr(report, "sweep", broken)
    done = gpuact("report", "-o", "r.json")
    found = json.loads(Path("r.json").read_text())
    assert done.status == 1 and found["failures"] == ["accuracy: relu", "variants: bias"]
    assert found["accuracy"]["relu"] == {"error": "RuntimeError: <path> failed on <name>"}
    entries = found["variants"]["bias"]["kernels"][0]["variants"]
    assert [x.get("seconds") for x in entries] == [2, None, None, 3]
    assert "differ" in entries[2]["error"] and found["rates"]["copy"]["rate"] > 0


@pytest.mark.no_adapter
def test_no_adapter_is_reported_too(gpuact, monkeypatch):
    def none():
        raise DeviceError("wgpu found no GPU")

    monkeypatch.setattr(ga, "default_device", none)
    assert gpuact("report", "-o", "r.json").status == 1
    assert "found no GPU" in json.loads(Path("r.json").read_text())["adapter"]["error"]


@pytest.mark.no_adapter
@pytest.mark.parametrize("name", ["missing/r.json", ".", ""])
def test_a_file_that_cannot_be_written_is_refused_before_any_work(gpuact, name):
    done = gpuact("report", "-o", name)
    assert done.refused_in_one_line and not done.out


@pytest.mark.no_adapter
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cannot open '/mnt/My Disk/a.so': no", "cannot open '<path>': no"),
        (r"C:\Users\Ada Byron\venv\x.dll failed", "<path> failed"),
        (r"at D:\work\x.hlsl(3,1) or \\server\share\x", "at <path> or <path>"),
        ("panic at /build/wgpu/src/lib.rs:3 in ~/x", "panic at <path> in <path>"),
        ("ADA on engine.example.org, engine", "<name> on <name>, <name>"),
        ("adapter: a / b; (a)/b // GB/s", "adapter: a / b; (a)/b // GB/s"),
    ],
)
def test_errors_lose_their_paths_and_names(monkeypatch, text, expected):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, r"C:\Users\Ada Byron")
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    monkeypatch.setattr(platform, "node", lambda: "engine.example.org")
    assert anonymous(text) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LSTM", "top-k", "grid sample"])
def test_scratch_and_constants_are_no_disagreement(name, offer):
    assert report._variants(samples.samples(1)[name])["passed"]
