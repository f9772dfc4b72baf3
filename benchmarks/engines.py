"""The engines that are timed: gpuact, and the peers that it is compared with.

Each engine has a function that loads a workload's files and returns a `Loaded`, whose `run`
computes in float32 with NumPy arrays in and out. An engine is imported only inside its function,
because ONNX Runtime and tinygrad each bring their own copy of Dawn.
"""

import json
import os
import platform
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workloads import Files


class Placement(NamedTuple):
    """By an engine's own count, how many steps ran on its device and how many ran on the CPU."""

    device: str
    on_adapter: int
    on_cpu: int = 0


class Loaded(NamedTuple):
    run: Callable[[], Any]
    placement: Callable[[], Placement]


class Engine(NamedTuple):
    load: Callable[..., Loaded]
    # Alternative keyword arguments for `load`. Each set is timed, and the fastest is kept.
    settings: tuple[dict[str, Any], ...]
    packages: tuple[str, ...]


def _gpuact(files: Files) -> Loaded:
    import gpuact as ga

    session = ga.onnx.InferenceSession(files.onnx)
    return Loaded(
        lambda: session.run(None, files.feeds)[0],
        lambda: Placement(str(ga.default_device()), session.explain(files.feeds).dispatches),
    )


def _gpuact_as_on_a_gpu(files: Files) -> Loaded:
    os.environ["GPUACT_KERNELS"] = "gpu"
    return _gpuact(files)


def onnxruntime_options(webgpu: dict[str, str] | None) -> Any:
    """Returns session options for the WebGPU provider, or for the CPU if `webgpu` is None."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = 3
    # Idle threads that spin would take the cores from whichever engine runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if webgpu is not None:
        options.add_provider_for_devices(
            [_webgpu_device()], {"validationMode": "disabled", **webgpu}
        )
    return options


@cache
def _webgpu_device() -> Any:
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    import onnxruntime as ort
    import onnxruntime_ep_webgpu as plugin

    ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    for device in ort.get_ep_devices():
        if device.ep_name == plugin.get_ep_name():
            return device
    raise RuntimeError("ONNX Runtime found no WebGPU adapter.")


def _onnxruntime(files: Files, webgpu: dict[str, str] | None = None) -> Loaded:
    import onnx
    import onnxruntime as ort
    import onnxruntime_ep_webgpu as plugin

    def open_session(profile: str = "") -> Any:
        options = onnxruntime_options(webgpu)
        options.enable_profiling, options.profile_file_prefix = bool(profile), profile
        for name, size in sizes.items():
            options.add_free_dimension_override_by_name(name, size)
        return ort.InferenceSession(files.onnx, options)

    def placement() -> Placement:
        with tempfile.TemporaryDirectory() as folder:
            profiled = open_session(f"{folder}/profile")
            profiled.run(None, files.feeds)
            events = json.loads(Path(profiled.end_profiling()).read_text())
        nodes = Counter(e["args"].get("provider") for e in events if e["cat"] == "Node")
        return Placement(
            "CPU" if webgpu is None else "WebGPU",
            nodes[plugin.get_ep_name()],
            nodes["CPUExecutionProvider"],
        )

    sizes = {
        dim.dim_param: size
        for value in onnx.load(files.onnx, load_external_data=False).graph.input
        for dim, size in zip(value.type.tensor_type.shape.dim, files.feeds[value.name].shape)
        if dim.dim_param
    }
    session = open_session()
    return Loaded(lambda: session.run(None, files.feeds)[0], placement)


def _ncnn(files: Files, **options: bool) -> Loaded:
    import ncnn

    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    for name in dir(net.opt):
        if name.startswith(("use_fp16_", "use_bf16_")):
            setattr(net.opt, name, False)
    for name, value in options.items():
        setattr(net.opt, name, value)
    net.set_vulkan_device(ncnn.get_default_gpu_index())
    net.load_param(f"{files.ncnn}.param")
    net.load_model(f"{files.ncnn}.bin")
    (data,) = files.feeds.values()
    without_batch = data[0] if data.ndim == 4 else data

    def run() -> Any:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(without_batch))
            return np.array(extractor.extract("out0")[1], copy=None)

    def placement() -> Placement:
        on_device = sum(layer.support_vulkan for layer in net.layers())
        name = ncnn.get_gpu_info(ncnn.get_default_gpu_index()).device_name()
        return Placement(name, on_device, len(net.layers()) - on_device)

    return Loaded(run, placement)


def point_tinygrad_at_dawn() -> None:
    """Makes tinygrad use WebGPU through Dawn. Call this before importing tinygrad."""
    dawn = find_spec("pydawn")
    assert dawn and dawn.submodule_search_locations
    ending = f"_{platform.machine()}.{'dylib' if sys.platform == 'darwin' else 'so'}"
    name = "libwebgpu_dawn" + (".dll" if sys.platform == "win32" else ending)
    library = Path(dawn.submodule_search_locations[0], "lib", name)
    os.environ.update(DEV="WEBGPU", WEBGPU_PATH=str(library))


def _tinygrad(files: Files) -> Loaded:
    point_tinygrad_at_dawn()
    from tinygrad import Device, Tensor, TinyJit
    from tinygrad.nn.onnx import OnnxRunner

    runner = OnnxRunner(files.onnx)
    jitted = TinyJit(lambda **feeds: next(iter(runner(feeds).values())).realize(), prune=True)
    return Loaded(
        lambda: jitted(
            **{name: Tensor(data).realize() for name, data in files.feeds.items()}
        ).numpy(),
        lambda: Placement(Device.DEFAULT, len(jitted.captured.linear.src)),
    )


OURS, ON_THE_CPU = "gpuact", "ONNX Runtime CPU"
# gpuact with the `gpu` kernel family. It is timed only if the adapter defaults to `software`.
GPU_KERNELS = "gpuact, gpu kernels"
PEERS = ("ONNX Runtime WebGPU", "ncnn", "tinygrad")
ENGINES = {
    OURS: Engine(_gpuact, ({},), ("gpuact", "wgpu", "numpy")),
    GPU_KERNELS: Engine(_gpuact_as_on_a_gpu, ({},), ()),
    PEERS[0]: Engine(
        _onnxruntime,
        ({"webgpu": {"preferredLayout": "NHWC"}}, {"webgpu": {"preferredLayout": "NCHW"}}),
        ("onnxruntime", "onnxruntime-ep-webgpu"),
    ),
    PEERS[1]: Engine(_ncnn, ({}, {"use_subgroup_ops": False}), ("ncnn",)),
    PEERS[2]: Engine(_tinygrad, ({},), ("tinygrad", "dawn-python")),
    ON_THE_CPU: Engine(_onnxruntime, ({},), ()),
}
