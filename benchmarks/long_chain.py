"""Measures how the time of a fused chain's first call grows with the length of the chain.

The first call compiles the kernel. The hard case is Microsoft's FXC compiler, on Windows.

Run: python -m benchmarks.long_chain
"""

import math
import time

import numpy as np

import gpuact as ga

SHORT, LONG, MAX_RATIO = 4, 40, 12
X = np.linspace(-3, 3, 1024, dtype=np.float32)


def first_call_seconds(links: int) -> float:
    """Times the first call of a chain of `links` GELUs, on a device that has compiled nothing."""

    def chain(x: ga.Tensor) -> ga.Tensor:
        for _ in range(links):
            x = ga.gelu(x) + 0.1
        return x

    device = ga.Device.from_wgpu(ga.default_device().wgpu.adapter.request_device_sync())
    x = ga.tensor(X, device=device)
    started = time.perf_counter()
    found = ga.compile(chain)(x).numpy()
    seconds = time.perf_counter() - started
    expected = X.astype(np.float64)
    for _ in range(links):
        expected = expected * (1 + np.vectorize(math.erf)(expected / math.sqrt(2))) / 2 + 0.1
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    return seconds


if __name__ == "__main__":
    # The first compile of a process also loads the compiler.
    first_call_seconds(1)
    short, long = first_call_seconds(SHORT), first_call_seconds(LONG)
    print(f"{ga.default_device()}: {SHORT} links in {short:.2f} s, {LONG} in {long:.2f} s.")
    print(f"That is {long / short:.1f} times as long; the target is at most {MAX_RATIO}.")
