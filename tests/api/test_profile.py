import json

import numpy as np
import pytest

import gpuact as ga


@pytest.fixture(scope="module")
def device():
    adapter = ga.default_device().wgpu.adapter
    return ga.Device.from_wgpu(adapter.request_device_sync(required_features=["timestamp-query"]))


def test_eager_ops_are_listed_by_name_with_the_transfers_apart(device, make_default, tmp_path):
    make_default(device)
    with ga.profile() as profile:
        ga.relu(ga.relu(ga.tensor(np.full(50_000, -2.0)) * -1)).numpy()
    assert {x.ops: (x.nodes, x.dispatches) for x in profile.kernels} == {
        "multiply": ((), 1),
        "relu": ((), 2),
    }
    kernels, transfers = str(profile).split("transfer")
    assert "relu" in kernels and "upload" in transfers and "relu" not in transfers
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [x["name"] for x in events if x.get("cat") == "dispatch"] == ["multiply", "relu", "relu"]


def test_a_profile_says_when_it_is_unfinished_or_empty(device, tmp_path):
    with ga.profile(device) as profile:
        assert "after its `with` block" in str(profile)
        with pytest.raises(ga.GpuactError, match="after its `with` block"):
            profile.save(tmp_path / "trace.json")
    assert "Nothing ran" in str(profile) and profile.kernels == []
    assert not list(tmp_path.iterdir())


def test_bad_arguments_are_named(device, tmp_path):
    with pytest.raises(ga.GpuactError, match="device must be one of"):
        ga.profile("trace.json")
    with ga.profile(device) as profile:
        pass
    for path in (tmp_path / "missing" / "trace.json", tmp_path, tmp_path / ("x" * 300), None):
        with pytest.raises(ga.GpuactError, match=r"Cannot write|give a path"):
            profile.save(path)
