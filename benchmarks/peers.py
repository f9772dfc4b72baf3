"""Times a workload on gpuact and on its peers, the other engines in engines.py.

Each engine runs in its own process, and the engines take turns.
"""

import multiprocessing
import re
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.engines import ENGINES, GPU_KERNELS, ON_THE_CPU, OURS, PEERS, Loaded
from benchmarks.timing import one_turn, take_turns
from benchmarks.workloads import Files, Workload

ROUNDS = 9
# The allowed errors, as fractions of the largest output. Peers approximate some activations, so
# their bound is loose: it only confirms that they did the same work.
_PEER_TOLERANCE, _OUR_TOLERANCE = 1e-2, 1e-4

_loaded: Loaded


def _load(engine: str, files: Files, tries: int) -> tuple[Any, dict[str, Any]]:
    """Loads the workload with the engine's fastest settings. This runs in the engine's process.

    Returns the workload's output, and a record of the settings and of where the engine ran.
    """
    global _loaded
    trials = []
    for settings in ENGINES[engine].settings:
        _loaded = ENGINES[engine].load(files, **settings)
        # tinygrad's JIT replays from the third call on.
        for _ in range(tries):
            result = np.array(_loaded.run())
        trials.append((min(_turn() for _ in range(tries)), settings, _loaded, result))
    _, settings, _loaded, result = min(trials, key=lambda trial: trial[0])
    return result, {
        "settings": settings,
        "drivers": vulkan_drivers(),
        **_loaded.placement()._asdict(),
    }


def _turn() -> float:
    return one_turn(_loaded.run)


def vulkan_drivers() -> list[str]:
    """Returns the Vulkan drivers that this process has loaded, or [] on a system with no /proc."""
    maps = Path("/proc/self/maps")
    pattern = r"\S*(?:libvulkan_|vk_swiftshader|nvidia-glcore)\S*"
    return sorted(set(re.findall(pattern, maps.read_text()))) if maps.exists() else []


def run_in_turns(
    files: Files, names: Sequence[str], rounds: int, tries: int
) -> dict[str, dict[str, Any]]:
    """Returns each engine's median time in seconds, its error, and where it ran.

    To pick an engine's settings, each alternative is run `tries` times to warm up, and then timed
    `tries` times.
    """
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
        loaded = {name: workers[name].submit(_load, name, files, tries).result() for name in names}
        timers = {
            name: partial(lambda w: w.submit(_turn).result(), workers[name]) for name in names
        }
        times = take_turns(timers, rounds)
    truth = loaded[ON_THE_CPU][0].ravel()
    return {
        name: {"seconds": times[name], "error": _error(result.ravel(), truth), **account}
        for name, (result, account) in loaded.items()
    }


def _error(result: Any, truth: Any) -> float:
    """Returns the largest error as a fraction of the largest output, or 1 if the sizes differ."""
    if result.size != truth.size:
        return 1.0
    return float(np.abs(result - truth).max() / np.abs(truth).max())


def require_our_adapter(rows: dict[str, dict[str, Any]], work: str) -> None:
    for name in rows.keys() & PEERS:
        row = rows[name]
        if row["drivers"] != rows[OURS]["drivers"] or row["on_adapter"] <= row["on_cpu"]:
            raise RuntimeError(f"{name} did not run {work} on our adapter: {row}")


def measure(workload: Workload, family: str) -> dict[str, dict[str, Any]]:
    files = workload.prepare()
    is_left_out = {"ncnn": not files.ncnn, GPU_KERNELS: family == "gpu"}
    names = [name for name in ENGINES if not is_left_out.get(name)]
    rows = run_in_turns(files, names, ROUNDS, tries=3)
    for name, row in rows.items():
        if not row["error"] <= (_OUR_TOLERANCE if name in (OURS, GPU_KERNELS) else _PEER_TOLERANCE):
            raise RuntimeError(f"{name} is off by {row['error']:.1e} on {workload.name}.")
    require_our_adapter(rows, workload.name)
    return rows
