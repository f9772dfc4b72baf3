"""Start-up time, the cost of a new shape, and how time and memory grow."""

import json
import os
import subprocess
import sys
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import gpuact as ga
from benchmarks import models
from benchmarks.timing import Target, compare, in_ms, seconds, take_turns
from benchmarks.workloads import LARGE_CHAIN, RESNET

_COLD = {
    "MESA_SHADER_CACHE_DISABLE": "true",
    "__GL_SHADER_DISK_CACHE": "0",
    # Let Python cache gpuact's bytecode. The peers are installed packages, and have theirs.
    "PYTHONDONTWRITEBYTECODE": "",
}
_FIRST_RESULT = """
import sys
from benchmarks import engines, models, workloads
files = workloads.Files(sys.argv[2], sys.argv[3], models.image_feeds())
engines.ENGINES[sys.argv[1]].load(files).run()
"""
_FIRST_RELU = "import gpuact as ga; ga.relu([1.0] * 1024).numpy()"
_NEW_LENGTHS = """
import json, gpuact as ga
from benchmarks import models, timing
session = ga.onnx.InferenceSession(models.minilm())
session.run(None, models.token_feeds(1, 128))
extra = {}
for length in (17, 40, 101):
    feeds = models.token_feeds(1, length)
    first, *warm = (timing.seconds(lambda: session.run(None, feeds)) for _ in range(4))
    extra[length] = first - min(warm)
print(json.dumps(extra))
"""
_MEMORY = """
import json, sys, gpuact as ga
from benchmarks import footprint, models
buffers = footprint.BufferWatch()
session, feeds = ga.onnx.InferenceSession(sys.argv[1]), getattr(models, sys.argv[2])()
session.run(None, feeds), session.run(None, feeds)
print(json.dumps([buffers.peak, session.explain(feeds).peak_bytes]))
"""


class BufferWatch:
    """Tracks new buffers on the default device. `peak` is the most bytes they held at once."""

    def __init__(self) -> None:
        self.peak = 0
        self._alive: weakref.WeakSet[Any] = weakref.WeakSet()
        device = ga.default_device().wgpu
        self._create, device.create_buffer = device.create_buffer, self._create_and_count

    def _create_and_count(self, **arguments: Any) -> Any:
        self._alive.add(buffer := self._create(**arguments))
        self.peak = max(self.peak, sum(each.size for each in self._alive))
        return buffer


def weight_bytes(session: ga.onnx.InferenceSession) -> int:
    """The size of the buffers that hold a model's constants, once it has run."""
    weights = session._executables._weights
    return sum(storage.block.size for storage in weights._storages.values() if storage.block)


def _python(*arguments: str) -> str:
    """Runs a new Python process with the driver's shader cache off, and returns its output."""
    command = [sys.executable, *arguments]
    root = Path(__file__).parent.parent
    done = subprocess.run(
        command, env=os.environ | _COLD, cwd=root, check=True, capture_output=True
    )
    return done.stdout.decode()


def _cold_starts(rounds: int, **commands: tuple[str, ...]) -> list[float]:
    timers = {name: partial(seconds, partial(_python, *args)) for name, args in commands.items()}
    return list(take_turns(timers, rounds).values())


def _first_resnet() -> Target:
    files = RESNET.prepare()
    paths = (files.onnx, str(files.ncnn))
    commands = {name: ("-c", _FIRST_RESULT, name, *paths) for name in ("gpuact", "ncnn")}
    ours, theirs = _cold_starts(3, **commands)
    name = "Cold start to ResNet-18's result, over ncnn's"
    return Target(name, ours / theirs, 0.5, True, in_ms(ours, theirs), ours)


def _first_relu() -> Target:
    bare = ("-m", "benchmarks.bare", ga.default_device().name)
    ours, theirs = _cold_starts(9, ours=("-c", _FIRST_RELU), theirs=bare)
    name = "Import and first relu, beyond bare wgpu-py's"
    return Target(name, ours - theirs, 0.2, True, in_ms(ours, theirs), ours, " s")


def _new_length() -> Target:
    extra = json.loads(_python("-c", _NEW_LENGTHS))
    name, detail = "A new MiniLM length, beyond a warm run", f"worst of {', '.join(extra)} tokens"
    worst = max(extra.values())
    return Target(name, worst, 0.3, True, detail, worst, " s")


def _peak_memory(model: str, fetch: Callable[[], Path], feeds: str) -> Target:
    """Compares the peak size of all device buffers with the model's file plus the plan's peak."""
    path = fetch()
    held, plan = json.loads(_python("-c", _MEMORY, str(path), feeds))
    needed = path.stat().st_size + plan
    detail = f"{held / 1e6:.1f} MB against {needed / 1e6:.1f} MB"
    return Target(f"{model}'s peak, over weights and plan", held / needed, 1.2, True, detail, held)


def _time_growth_with_the_batch() -> Target:
    session = ga.onnx.InferenceSession(models.resnet18())
    ten, one = models.image_feeds(10), models.image_feeds(1)
    large, small = compare(lambda: session.run(None, ten), lambda: session.run(None, one), rounds=5)
    name = "ResNet-18's time, batch 10 over 1"
    return Target(name, large / small, 12, True, in_ms(large, small), large)


def _scratch_growth_with_the_batch() -> Target:
    session = ga.onnx.InferenceSession(models.resnet18())
    large, small = (session.explain(models.image_feeds(batch)).peak_bytes for batch in (10, 1))
    detail = f"{large / 1e6:.1f} MB against {small / 1e6:.1f} MB"
    return Target("ResNet-18's scratch, batch 10 over 1", large / small, 12, True, detail, large)


def _growth_with_the_size() -> Target:
    model = onnx.load(LARGE_CHAIN.prepare().onnx)
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.ClearField("shape")
    session = ga.onnx.InferenceSession(model)
    ten, one = ({"input": np.random.default_rng(0).random(n, np.float32)} for n in (10**7, 10**6))
    large, small = compare(lambda: session.run(None, ten), lambda: session.run(None, one), rounds=9)
    return Target(
        "Chain of eight's time, 10M over 1M", large / small, 12, True, in_ms(large, small), large
    )


MEASURES = (
    _first_resnet,
    _first_relu,
    _new_length,
    partial(_peak_memory, "ResNet-18", models.resnet18, "image_feeds"),
    partial(_peak_memory, "MobileNetV3", models.mobilenetv3_small, "image_feeds"),
    partial(_peak_memory, "MiniLM", models.minilm, "token_feeds"),
    _growth_with_the_size,
    _time_growth_with_the_batch,
    _scratch_growth_with_the_batch,
)
