"""The exports of SmolLM2-135M that are timed, and what is timed on each."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from benchmarks.timing import seconds
from tools import decoder_exports

WEBGPU, VULKAN, ON_THE_CPU = "ONNX Runtime WebGPU", "llama.cpp Vulkan", "llama.cpp CPU"
FAMILIES = ("software", "gpu")

LAYERS, HEADS, SHARED_HEADS, HEAD_WIDTH = 30, 9, 3, 64
# How many weights each token is multiplied by: the matrices of all layers, and the output layer.
_WEIGHTS = LAYERS * 576 * (2 * (HEADS + SHARED_HEADS) * HEAD_WIDTH + 3 * 1536) + 576 * 49152

# "The capital of France is"
SHORT_PROMPT = (504, 3575, 282, 4649, 314)
_DECODED_TOKENS, _DECODE_SECONDS, _PROMPT_TOKENS = 16, 2.0, 128
_first_tokens = itertools.count(500)


class Decoder(Protocol):
    def generate(self, ids: Sequence[int], max_new_tokens: int) -> Iterator[int]: ...


class Job(NamedTuple):
    name: str
    tokens_a_second: Callable[[Decoder], float]
    # The arguments that make llama-bench do the same work. Empty if llama.cpp has no such model.
    llama_bench: tuple[str, ...]
    # The speed-up to reach over each peer.
    goals: dict[str, float]


class Export(NamedTuple):
    name: str
    folder: Callable[[], Path]
    # The bytes of weights that are read to decode one token.
    bytes_a_token: float
    # The first job must be the one that times decoding.
    jobs: tuple[Job, ...]


def ours(family: str) -> str:
    return f"gpuact, {family} kernels"


def _decode(decoder: Decoder) -> float:
    """Returns the tokens decoded per second.

    The clock starts at the first token, which leaves out the prompt. A slow engine is stopped
    early.
    """
    times = []
    for _ in decoder.generate(SHORT_PROMPT, 1 + _DECODED_TOKENS):
        times.append(time.perf_counter())
        if times[-1] - times[0] > _DECODE_SECONDS:
            break
    return (len(times) - 1) / (times[-1] - times[0])


def _read_prompt(decoder: Decoder) -> float:
    """Returns the prompt's tokens per second, timed until the first generated token.

    Each prompt starts with a different token, so that no engine can reuse a cached prefix.
    """
    ids = [next(_first_tokens), *range(1001, 1000 + _PROMPT_TOKENS)]
    return len(ids) / seconds(lambda: list(decoder.generate(ids, 1)))


INT4 = Export(
    "4 bits",
    decoder_exports.smollm2_int4,
    # Half a byte for each weight, and a float32 scale for each block of 32.
    _WEIGHTS * (1 / 2 + 4 / 32),
    (
        Job(
            "4 bits, decode",
            _decode,
            ("-p", "0", "-n", str(_DECODED_TOKENS)),
            {WEBGPU: 4, VULKAN: 2.5},
        ),
        Job(
            f"4 bits, prompt of {_PROMPT_TOKENS}",
            _read_prompt,
            ("-p", str(_PROMPT_TOKENS), "-n", "0"),
            {WEBGPU: 1.5, VULKAN: 2.5},
        ),
    ),
)
PLAIN = Export(
    "Plain export",
    decoder_exports.smollm2_plain,
    _WEIGHTS * 4,
    (Job("Plain export, decode", _decode, (), {WEBGPU: 3}),),
)
EXPORTS = (INT4, PLAIN)
