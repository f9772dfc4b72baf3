"""Measures tokens per second. Each engine runs in its own process, and the engines take turns."""

import json
import sys
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import gpuact as ga
from benchmarks.language import worker
from benchmarks.language.jobs import (
    FAMILIES,
    ON_THE_CPU,
    SHORT_PROMPT,
    VULKAN,
    WEBGPU,
    Export,
    Job,
    ours,
)
from benchmarks.language.onnxruntime_decoder import OnnxRuntimeDecoder
from benchmarks.peers import vulkan_drivers
from benchmarks.timing import take_turns
from tools import llama_cpp
from tools.decoder_exports import exact_model

_ROUNDS = 3
_LLAMA_DEVICES = {VULKAN: ("--split-mode", "none"), ON_THE_CPU: ("--device", "none", "-ngl", "0")}


class Measured(NamedTuple):
    # By job, then by engine.
    tokens_a_second: dict[str, dict[str, float]]
    # By engine: how many of its greedy tokens match those of ONNX Runtime on the CPU.
    agreeing: dict[str, int]
    # By family of kernels.
    counts_for_a_token: dict[str, dict[str, float]]
    # By peer: why it could not be timed.
    missing: dict[str, str]


def _llama_bench(engine: str, *work: str) -> float:
    """Returns the tokens per second of one repetition, after llama-bench's own warm-up."""
    device = ga.default_device()
    arguments = (*work, *_LLAMA_DEVICES[engine], "--repetitions", "1", "--output", "json")
    (result,) = json.loads(llama_cpp.bench(*arguments, software=device.is_software))
    if engine == VULKAN and not result["gpu_info"].startswith(device.name):
        raise RuntimeError(f"It took {result['gpu_info'] or 'the CPU'}, and not our adapter.")
    return float(result["avg_ts"])


def _llama_turn(engine: str, job: Job) -> float:
    return _llama_bench(engine, *job.llama_bench)


def _worker_turn(process: Executor, job: Job) -> float:
    return process.submit(worker.turn, job).result()


def _load_webgpu(process: Executor, export: Export) -> list[int]:
    tokens = process.submit(worker.load_webgpu, export).result()
    if (drivers := process.submit(vulkan_drivers).result()) != vulkan_drivers():
        raise RuntimeError(f"It loaded {drivers}, and not our adapter's driver.")
    return tokens


def measure(export: Export) -> Measured:
    oracle = OnnxRuntimeDecoder(exact_model(export.folder()))
    expected = list(oracle.generate(SHORT_PROMPT, worker.COMPARED_TOKENS))
    turns: dict[str, Callable[[Job], float]] = {}
    tokens, counts, missing, speeds = {}, {}, {}, {}
    with ExitStack() as stack:
        for family in FAMILIES:
            process = stack.enter_context(worker.start(family))
            tokens[ours(family)] = process.submit(worker.load_gpuact, export).result()
            counts[family] = process.submit(worker.counts_for_a_token, export).result()
            turns[ours(family)] = partial(_worker_turn, process)
        # ONNX Runtime's errors have no common base class other than Exception.
        try:
            process = stack.enter_context(worker.start())
            tokens[WEBGPU] = _load_webgpu(process, export)
            turns[WEBGPU] = partial(_worker_turn, process)
        except Exception as error:
            missing[WEBGPU] = str(error)
        for engine in _LLAMA_DEVICES if export.jobs[0].llama_bench else ():
            try:
                _llama_bench(engine, "-p", "0", "-n", "1")
                turns[engine] = partial(_llama_turn, engine)
            except (RuntimeError, OSError) as error:
                missing[engine] = str(error)
        for job in export.jobs:
            print(f"Timing {job.name}", file=sys.stderr)
            timers = {engine: partial(turn, job) for engine, turn in turns.items()}
            speeds[job.name] = take_turns(timers, _ROUNDS)
    agreeing = {name: sum(a == b for a, b in zip(each, expected)) for name, each in tokens.items()}
    return Measured(speeds, agreeing, counts, missing)
