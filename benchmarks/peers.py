"""Times a workload on every engine. Each engine has a process of its own, and they take turns."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.engines import ENGINES, ON_THE_CPU, OURS, PEERS, Loaded
from benchmarks.timing import one_turn, take_turns
from benchmarks.workloads import Files, Workload

ROUNDS = 9
# Of the largest output. Peers approximate some activations, so this only shows like work.
_PEER_TOLERANCE, _OUR_TOLERANCE = 1e-2, 1e-4

_loaded: Loaded


def _load(engine: str, files: Files) -> tuple[Any, dict[str, Any]]:
    """In the engine's process: keep its fastest settings, and give its result and its account."""
    global _loaded
    trials = []
    for settings in ENGINES[engine].settings:
        _loaded = ENGINES[engine].load(files, **settings)
        # tinygrad's JIT replays from the third call on.
        for _ in range(3):
            result = np.array(_loaded.run())
        trials.append((min(_turn() for _ in range(3)), settings, _loaded, result))
    _, settings, _loaded, result = min(trials, key=lambda trial: trial[0])
    return result, {
        "settings": settings,
        "drivers": vulkan_drivers(),
        **_loaded.placement()._asdict(),
    }


def _turn() -> float:
    return one_turn(_loaded.run)


def vulkan_drivers() -> list[str]:
    """The drivers that this process has loaded, where the system tells."""
    maps = Path("/proc/self/maps")
    pattern = r"\S*(?:libvulkan_|vk_swiftshader|nvidia-glcore)\S*"
    return sorted(set(re.findall(pattern, maps.read_text()))) if maps.exists() else []


def measure(workload: Workload) -> dict[str, dict[str, Any]]:
    """For each engine: its median seconds, its error, and where it ran."""
    files = workload.prepare()
    names = [name for name in ENGINES if files.ncnn or name != "ncnn"]
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
        loaded = {name: workers[name].submit(_load, name, files).result() for name in names}
        timers = {
            name: partial(lambda w: w.submit(_turn).result(), workers[name]) for name in names
        }
        times = take_turns(timers, ROUNDS)
    truth = loaded[ON_THE_CPU][0].ravel()
    rows = {}
    for name, (result, account) in loaded.items():
        error = float(np.abs(result.ravel() - truth).max() / np.abs(truth).max())
        if not error <= (_OUR_TOLERANCE if name == OURS else _PEER_TOLERANCE):
            raise RuntimeError(f"{name} is off by {error:.1e} on {workload.name}.")
        same_driver = account["drivers"] == loaded[OURS][1]["drivers"]
        if name in PEERS and not (same_driver and account["on_adapter"] > account["on_cpu"]):
            raise RuntimeError(f"{name} did not run {workload.name} on our adapter: {account}")
        rows[name] = {"seconds": times[name], "error": error, **account}
    return rows
