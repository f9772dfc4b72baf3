"""The functions that run in an engine's worker process. Each process loads one export."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from itertools import islice

import gpuact as ga
from benchmarks.language.jobs import INT4, SHORT_PROMPT, Decoder, Export, Job
from benchmarks.language.onnxruntime_decoder import OnnxRuntimeDecoder

COMPARED_TOKENS = 8
_COUNTED_TOKENS = 4

# The fastest decoder for each job, by the job's name.
_fastest: dict[str, Decoder] = {}


def start(family: str = "") -> ProcessPoolExecutor:
    """Starts a worker process in which gpuact uses this kernel family, or else its default."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _choose, (family,))


def _choose(family: str) -> None:
    if family:
        os.environ["GPUACT_KERNELS"] = family


def _warm_up(export: Export, *decoders: Decoder) -> list[int]:
    """Picks the fastest decoder for each job. Returns greedy tokens from the decode job's pick."""
    for job in export.jobs:
        for decoder in decoders:
            job.tokens_a_second(decoder)
        _fastest[job.name] = max(decoders, key=job.tokens_a_second) if decoders[1:] else decoders[0]
    return list(_fastest[export.jobs[0].name].generate(SHORT_PROMPT, COMPARED_TOKENS))


def load_gpuact(export: Export) -> list[int]:
    return _warm_up(export, ga.onnx.LanguageModel(export.folder()))


def load_webgpu(export: Export) -> list[int]:
    # Try exact.onnx too, if there is one. model.onnx lets ONNX Runtime round activations to int8,
    # but that is not faster on every adapter.
    files = sorted(export.folder().glob("*.onnx"))
    in_place = export.name == INT4.name
    return _warm_up(export, *(OnnxRuntimeDecoder(file, True, in_place) for file in files))


def turn(job: Job) -> float:
    return job.tokens_a_second(_fastest[job.name])


def counts_for_a_token(export: Export) -> dict[str, float]:
    """Returns the mean growth per token of each field of `ga.stats()`, after a few tokens."""
    tokens = _fastest[export.jobs[0].name].generate(SHORT_PROMPT, 3 * _COUNTED_TOKENS)
    list(islice(tokens, _COUNTED_TOKENS))
    before = asdict(ga.stats())
    counted = len(list(islice(tokens, _COUNTED_TOKENS)))
    return {name: (value - before[name]) / counted for name, value in asdict(ga.stats()).items()}
