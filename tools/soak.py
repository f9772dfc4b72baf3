"""Runs mixed eager, compiled and ONNX work from many threads. Fails on a wrong value or a leak.

Run: python tools/soak.py 600
"""

import argparse
import resource
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
from numpy.testing import assert_allclose

import gpuact as ga

WIDTH = 16
MODEL = f"""<ir_version: 8, opset_import: ["": 17]>
soak (float[rows, {WIDTH}] x, float[{WIDTH}, {WIDTH}] weight) => (float[rows, {WIDTH}] y) {{
    product = MatMul(x, weight)
    y = Softmax(product)
}}"""
# Peak memory in the last third of the run may be this many times the peak in the middle third.
ALLOWED_GROWTH = 1.05

Array = np.ndarray[Any, Any]
# A job takes a random matrix and a random number. It returns gpuact's result and the float64 one.
Job = Callable[[Array, float], tuple[Array, Array]]


def make_jobs() -> list[Job]:
    weight = np.random.default_rng(0).normal(size=(WIDTH, WIDTH)).astype(np.float32)
    shared = ga.tensor(weight)
    layer = ga.compile(lambda x: ga.tanh(x @ shared) + 1)
    session = ga.onnx.InferenceSession(onnx.parser.parse_model(MODEL).SerializeToString())

    def eager(x: Array, slope: float) -> tuple[Array, Array]:
        return (ga.leaky_relu(x, slope) * 2).numpy(), np.where(x < 0, x * slope, x) * 2

    def in_place(x: Array, amount: float) -> tuple[Array, Array]:
        with ga.batch():
            y = ga.tensor(x) + amount
            ga.relu(y[::-1], out=y)
        return y.numpy(), np.maximum(x[::-1] + amount, 0)

    def compiled(x: Array, _: float) -> tuple[Array, Array]:
        return layer(ga.tensor(x)).numpy(), np.tanh(x @ weight) + 1

    def model(x: Array, _: float) -> tuple[Array, Array]:
        [y] = session.run(None, {"x": x.astype(np.float32), "weight": weight})
        powers = np.exp(x @ weight)
        return y, powers / powers.sum(-1, keepdims=True)

    return [eager, in_place, compiled, model]


def work(seed: int, jobs: list[Job], stop: threading.Event) -> int:
    random, calls = np.random.default_rng(seed), 0
    try:
        while not stop.is_set():
            x = random.normal(size=(int(2 ** random.uniform(0, 11)), WIDTH))
            assert_allclose(*jobs[random.integers(len(jobs))](x, random.normal()), atol=1e-4)
            calls += 1
            if calls % 100 == 0:
                (ga.synchronize, ga.stats, ga.empty_cache)[random.integers(3)]()
    finally:
        stop.set()
    return calls


def resident_bytes() -> int:
    """Returns resident memory on Linux. Elsewhere it returns the peak, which shows a leak too."""
    if sys.platform == "linux":
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, help="caches take a few minutes to fill")
    parser.add_argument("--threads", type=int, default=8)
    arguments = parser.parse_args()
    jobs, stop = make_jobs(), threading.Event()
    samples: list[float] = []
    print(f"{arguments.threads} threads on {ga.default_device()}")
    with ThreadPoolExecutor(arguments.threads) as pool:
        workers = [pool.submit(work, seed, jobs, stop) for seed in range(arguments.threads)]
        started = time.monotonic()
        try:
            while len(samples) < 30 and not stop.wait(arguments.seconds / 30):
                samples.append(resident_bytes() / 2**20)
                print(f"{time.monotonic() - started:6.0f} s {samples[-1]:6.0f} MiB", flush=True)
        finally:
            stop.set()
    calls = sum(worker.result() for worker in workers)
    middle, last = max(samples[10:20]), max(samples[20:])
    print(f"{calls:,} jobs, none wrong. Peak memory {middle:.0f} MiB, then {last:.0f} MiB.")
    return int(last > middle * ALLOWED_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
