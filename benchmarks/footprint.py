"""Start-up time, the cost of a new shape, and how time and memory grow."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gpuact as ga
from benchmarks import models
from benchmarks.timing import Target, compare, in_ms, seconds, take_turns
from benchmarks.workloads import RESNET

_COLD = {
    "MESA_SHADER_CACHE_DISABLE": "true",
    "__GL_SHADER_DISK_CACHE": "0",
    # An installed package has its bytecode, as the peers do; a checkout has to be let write it.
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
import json, gpuact as ga
from benchmarks import models
session = ga.onnx.InferenceSession(models.resnet18())
session.run(None, models.image_feeds())
stats = ga.stats()
plan = session.explain(models.image_feeds()).peak_bytes
print(json.dumps([max(stats.bytes_peak, stats.bytes_in_use + stats.bytes_pooled), plan]))
"""


def _python(*arguments: str) -> str:
    """The output of a new process that finds no shader in the driver's cache."""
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
    return Target(name, ours / theirs, 0.5, True, in_ms(ours, theirs))


def _first_relu() -> Target:
    bare = ("-m", "benchmarks.bare", ga.default_device().name)
    ours, theirs = _cold_starts(9, ours=("-c", _FIRST_RELU), theirs=bare)
    name = "Import and first relu, beyond bare wgpu-py's"
    return Target(name, ours - theirs, 0.2, True, in_ms(ours, theirs), " s")


def _new_length() -> Target:
    extra = json.loads(_python("-c", _NEW_LENGTHS))
    name, detail = "A new MiniLM length, beyond a warm run", f"worst of {', '.join(extra)} tokens"
    return Target(name, max(extra.values()), 0.3, True, detail, " s")


def _resnet_memory() -> Target:
    held, plan = json.loads(_python("-c", _MEMORY))
    needed = models.resnet18().stat().st_size + plan
    detail = f"{held / 1e6:.1f} MB against {needed / 1e6:.1f} MB"
    return Target("ResNet-18's buffers, over weights and plan", held / needed, 1.2, True, detail)


def _growth_with_the_batch() -> Iterator[Target]:
    session = ga.onnx.InferenceSession(models.resnet18())
    ten, one = models.image_feeds(10), models.image_feeds(1)
    large, small = compare(lambda: session.run(None, ten), lambda: session.run(None, one), rounds=5)
    yield Target("ResNet-18's time, batch 10 over 1", large / small, 12, True, in_ms(large, small))
    large, small = (session.explain(feeds).peak_bytes for feeds in (ten, one))
    detail = f"{large / 1e6:.1f} MB against {small / 1e6:.1f} MB"
    yield Target("ResNet-18's scratch, batch 10 over 1", large / small, 12, True, detail)


def measure() -> Iterator[Target]:
    yield _first_resnet()
    yield _first_relu()
    yield _new_length()
    yield _resnet_memory()
    yield from _growth_with_the_batch()
