"""Measures the peak memory of a language model and of attention, each in a new process."""

import re
from pathlib import Path

import numpy as np
from onnx import helper

import gpuact as ga
from benchmarks.footprint import BufferWatch
from benchmarks.language import worker
from benchmarks.language.jobs import HEAD_WIDTH, HEADS, LAYERS, SHARED_HEADS, SHORT_PROMPT, Export
from benchmarks.timing import Target
from gpuact._onnx.language.decoders import FIRST_CAPACITY

_STATUS = Path("/proc/self/status")
# The initial size of the KV cache, which holds float32.
_CACHE_BYTES = 2 * LAYERS * SHARED_HEADS * FIRST_CAPACITY * HEAD_WIDTH * 4
_PROMPTS = (200, 2000)


def _host_bytes(field: str) -> int:
    """Returns a field of /proc/self/status in bytes, or 0 if the system has no such file.

    `getrusage` would not do, because its peak includes the parent process's.
    """
    found = _STATUS.exists() and re.search(rf"{field}:\s*(\d+) kB", _STATUS.read_text())
    return int(found[1]) * 1024 if found else 0


def _load_and_generate(folder: Path) -> dict[str, int]:
    # Run one node first, so that the baseline includes what every model needs: ONNX's schemas, the
    # adapter and the driver's compiler.
    ga.onnx.Backend.run_node(helper.make_node("Relu", ["x"], ["y"]), [np.ones(4, np.float32)])
    buffers, baseline = BufferWatch(), _host_bytes("VmRSS")
    list(ga.onnx.LanguageModel(folder).generate(SHORT_PROMPT, 8))
    return {"device": buffers.peak, "host": _host_bytes("VmHWM") - baseline}


def peaks(export: Export) -> list[Target]:
    """Compares the peak memory on the device and on the host with the size of the model's files.

    The goal leaves room for the KV cache. On a software adapter, the host's figure includes the
    device's.
    """
    folder = export.folder()
    weights = sum(file.stat().st_size for file in folder.glob("model.onnx*"))
    with worker.start() as process:
        found = process.submit(_load_and_generate, folder).result()
    return [
        Target(
            f"{export.name}, peak on the {place}, over the weights' file",
            peak / weights,
            round(1.2 + _CACHE_BYTES / weights, 2),
            True,
            f"{peak / 1e6:.1f} MB against {weights / 1e6:.1f} MB",
            peak,
        )
        for place, peak in found.items()
        if peak
    ]


def _attention_bytes(length: int) -> int:
    """Returns the bytes that attention needs for its result and its scratch buffers.

    The recorded peak never falls, so call this with lengths in increasing order.
    """
    q, k, v = (
        ga.tensor(np.ones((1, heads, length, HEAD_WIDTH), np.float32))
        for heads in (HEADS, SHARED_HEADS, SHARED_HEADS)
    )
    before = ga.stats().bytes_in_use
    ga.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    ga.synchronize()
    return ga.stats().bytes_peak - before


def attention_growth(family: str) -> Target:
    """Measures how attention's memory grows when the prompt is ten times as long.

    If the whole matrix of scores were stored, memory would grow about a hundred times.
    """
    with worker.start(family) as process:
        short, long = process.map(_attention_bytes, _PROMPTS)
    name = f"Attention's memory, {_PROMPTS[1]:,} tokens over {_PROMPTS[0]}, {family} kernels"
    detail = f"{long / 1e6:.2f} MB against {short / 1e6:.2f} MB"
    return Target(name, long / short, 12, True, detail, long)
