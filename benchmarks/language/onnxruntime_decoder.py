"""Greedy decoding with ONNX Runtime: on WebGPU to be timed, and on the CPU for reference tokens."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.engines import onnxruntime_options

# The head width of both SmolLM2 and GPT-2. It cannot be read from the model, because the exports of
# onnxruntime-genai make it a symbolic dimension.
_HEAD_WIDTH = 64


def empty_past(session: Any) -> dict[str, Any]:
    return {
        port.name: np.zeros(
            (1, port.shape[1], 0, _HEAD_WIDTH), np.float16 if "16" in port.type else np.float32
        )
        for port in session.get_inputs()
        if port.name.startswith("past_key_values")
    }


def present_of(past: str) -> str:
    return past.replace("past_key_values", "present")


def token_feeds(session: Any, ids: Sequence[int], start: int) -> dict[str, Any]:
    """Returns the inputs other than the KV cache, for `ids` that follow `start` earlier tokens."""
    end = start + len(ids)
    feeds = {
        "input_ids": np.array([ids], np.int64),
        "attention_mask": np.ones((1, end), np.int64),
        "position_ids": np.arange(start, end, dtype=np.int64)[None],
    }
    return {port.name: feeds[port.name] for port in session.get_inputs() if port.name in feeds}


class OnnxRuntimeDecoder:
    """A greedy decoder that uses an I/O binding to keep the KV cache on the provider's device.

    With `in_place`, each past input shares a buffer with its present output, as in
    onnxruntime-genai. Only an export with GroupQueryAttention allows that.
    """

    def __init__(self, path: Path, webgpu: bool = False, in_place: bool = False) -> None:
        import onnxruntime as ort

        self._session = ort.InferenceSession(path, onnxruntime_options({} if webgpu else None))
        self._device, self._in_place = "webgpu" if webgpu else "cpu", in_place

    def _bind_cache(self, capacity: int) -> Any:
        binding = self._session.io_binding()
        # `get_outputs` follows the order of binding, so the logits come first.
        binding.bind_output("logits")
        for name, empty in empty_past(self._session).items():
            if self._in_place:
                shape = (*empty.shape[:2], capacity, _HEAD_WIDTH)
                cache = self._session.create_ortvalue_from_shape_and_type(
                    shape, empty.dtype, self._device
                )
                binding.bind_ortvalue_input(name, cache)
                binding.bind_ortvalue_output(present_of(name), cache)
            else:
                binding.bind_cpu_input(name, empty)
                binding.bind_output(present_of(name), self._device)
        return binding

    def generate(self, ids: Sequence[int], max_new_tokens: int) -> Iterator[int]:
        """Yields `max_new_tokens` tokens, without stopping at an end token."""
        binding, start = self._bind_cache(len(ids) + max_new_tokens), 0
        growing = [] if self._in_place else list(empty_past(self._session))
        for _ in range(max_new_tokens):
            for name, value in token_feeds(self._session, ids, start).items():
                binding.bind_cpu_input(name, value)
            self._session.run_with_iobinding(binding)
            logits, *presents = binding.get_outputs()
            token = int(logits.numpy()[0, -1].argmax())
            # Binding an output again lets it take a new shape.
            binding.bind_output("logits")
            for name, present in zip(growing, presents):
                binding.bind_ortvalue_input(name, present)
                binding.bind_output(present_of(name), self._device)
            start, ids = start + len(ids), [token]
            yield token
