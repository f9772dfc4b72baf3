"""`LanguageModel`, which generates tokens and tracks which tokens its KV cache holds."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpuact._core.dtypes import stored_bytes
from gpuact._core.errors import (
    DTypeError,
    IndexingError,
    LimitError,
    OutOfMemoryError,
    ParameterError,
)
from gpuact._core.lock import Lock
from gpuact._engine.weights import Weights
from gpuact._onnx.knowledge import raise_if_flagged
from gpuact._onnx.language.adapt import adapt
from gpuact._onnx.language.decoders import FixedCacheDecoder, GrowingCacheDecoder, NoFixedCache
from gpuact._onnx.language.interface import find_interface
from gpuact._onnx.language.sampler import Sampler, Sampling
from gpuact._onnx.language.settings import model_file, read_settings
from gpuact._onnx.model import Model, constant_nodes, open_model
from gpuact._ops.constant import Constant
from gpuact._ops.indexing import as_int
from gpuact._runtime.device import Device, default_device
from gpuact._runtime.storage import download


class LanguageModel:
    """Generates tokens with the ONNX export of a decoder, with 4-bit or float weights.

    `path` is the `.onnx` file, or a folder that holds `model.onnx` or `onnx/model.onnx`.
    `max_length` limits the number of tokens in the prompt and the reply together. The KV cache
    starts small, and grows towards that limit as needed. Threads may share a model: they take
    turns, one token at a time.
    """

    def __init__(
        self, path: str | os.PathLike[str], max_length: int = 2048, *, device: Device | None = None
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise DTypeError(f"LanguageModel takes a path, not {type(path).__name__}.")
        if not isinstance(device, Device | None):
            raise DTypeError(f"device must be one of gpuact.devices(), not {device!r}.")
        if as_int("LanguageModel", "max_length", max_length) < 1:
            raise ParameterError(f"LanguageModel: max_length must be 1 or more, not {max_length}.")
        self._path = model_file(Path(path).absolute())
        model = open_model(self._path, packs_floats=True)
        settings = read_settings(self._path)
        adapt(model, settings.head_size)
        # Upload lazily, so that a model that is not a decoder is refused before any upload.
        uploaded = cache(lambda: _uploaded(model, device or default_device()))
        interface = find_interface(model, uploaded)
        self._thresholds = interface.thresholds
        self._asked_length = int(max_length)
        self._max_length = min(
            filter(None, (self._asked_length, interface.max_length, settings.max_length))
        )
        self._vocabulary, self._end_tokens = interface.vocabulary, settings.end_tokens
        weights = uploaded()
        self._decoder: FixedCacheDecoder | GrowingCacheDecoder
        try:
            self._decoder = FixedCacheDecoder(model, interface, weights, self._max_length)
        except NoFixedCache:
            self._decoder = GrowingCacheDecoder(model, interface, weights)
        self._sampler = Sampler(weights.device)
        # The tokens whose keys and values the cache holds.
        self._cached: list[int] = []
        self._turn = Lock()

    @property
    def max_length(self) -> int:
        """The limit on prompt plus reply: the `max_length` argument, or the model's if lower."""
        return self._max_length

    def generate(
        self,
        ids: Sequence[int] | Any,
        max_new_tokens: int,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Iterator[int]:
        """Yields the token ids that follow the prompt `ids`.

        It stops after `max_new_tokens`, at the model's end token, or at `max_length`.

        A `temperature` of 0 always picks the likeliest token. A higher one samples: `top_k` first
        keeps that many of the likeliest tokens, and `top_p` then keeps the fewest of them whose
        probabilities add up to `top_p`. The same `seed` gives the same samples.

        If `ids` begins with tokens from the previous call, that prefix is not computed again.
        """
        tokens = self._checked_prompt(ids)
        if as_int("generate", "max_new_tokens", max_new_tokens) < 0:
            raise ParameterError(
                f"generate: max_new_tokens must be 0 or more, not {max_new_tokens}."
            )
        end = min(len(tokens) + int(max_new_tokens), self._max_length)
        return self._tokens_after(tokens, end, Sampling.checked(temperature, top_k, top_p, seed))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._path, self._asked_length)

    def __repr__(self) -> str:
        return f"LanguageModel({str(self._path)!r}, max_length={self._max_length})"

    def _tokens_after(self, tokens: list[int], end: int, sampling: Sampling) -> Iterator[int]:
        while len(tokens) < end:
            token = self._turn.hold_once(self._next_token, tokens, sampling)
            if token in self._end_tokens:
                return
            tokens.append(token)
            yield token

    def _next_token(self, tokens: list[int], sampling: Sampling) -> int:
        """Returns the token that follows `tokens`, reusing the prefix that the cache holds.

        The prefix is found again at every call, because another generator may have used the cache.
        """
        last = len(tokens) - 1
        shared = min(_shared_length(self._cached, tokens), last)
        # Rotary tables change at a length threshold, so keys that were cached on the other side of
        # a threshold cannot be reused.
        if any((len(self._cached) > length) != (last >= length) for length in self._thresholds):
            shared = 0
        # Drop the entries that are about to be overwritten, and record the new tokens only at the
        # end. `_cached` then stays correct if the work is interrupted.
        del self._cached[shared:]
        try:
            if shared < last:
                self._decoder.read(tokens[shared:last], shared)
            scores = self._decoder.logits(tokens[last], last)
            token, *flags = download(
                [self._sampler.pick(scores.logits, sampling, last), *scores.flags]
            )
        except (OutOfMemoryError, LimitError) as error:
            raise type(error)(
                f"The device has no room for a context of {len(tokens):,} tokens. Shorten it, or "
                f"use a smaller model. {error}"
            ) from None
        raise_if_flagged(scores.checks, flags)
        self._cached += tokens[shared:]
        return int(token.item())

    def _checked_prompt(self, ids: Any) -> list[int]:
        try:
            array = np.asarray(list(ids) if isinstance(ids, Iterator) else ids)
        except ValueError:
            array = np.array(None)
        if array.size == 0:
            raise ParameterError("generate: the prompt is empty. Pass at least one token id.")
        if array.dtype.kind not in "iu" or array.shape not in ((array.size,), (1, array.size)):
            raise DTypeError(
                "generate: ids must be one list of integers. Encode text with its tokenizer."
            )
        if array.size > self._max_length:
            can_raise = self._max_length == self._asked_length
            raise LimitError(
                f"generate: the prompt has {array.size:,} tokens, and max_length is "
                f"{self._max_length:,}. Shorten it, "
                + ("or raise max_length." if can_raise else "since the model allows no more.")
            )
        for token in (array.min(), array.max()):
            if not 0 <= token < self._vocabulary:
                raise IndexingError(
                    f"token id {token} is outside the vocabulary, 0 to {self._vocabulary - 1}. "
                    "Use the tokenizer that belongs to this model."
                )
        return list(array.reshape(-1).tolist())


def _shared_length(cached: list[int], tokens: list[int]) -> int:
    if tokens[: len(cached)] == cached:
        return len(cached)
    return next((n for n, (a, b) in enumerate(zip(cached, tokens)) if a != b), len(tokens))


def _uploaded(model: Model, device: Device) -> Weights:
    """Streams each weight from its file to the device. The files are not needed afterwards."""
    weights, nodes = Weights(device), list(dict.fromkeys(constant_nodes(model.graph)))
    try:
        for node in nodes:
            if isinstance(node.op, Constant) and node.op.is_deferred:
                weights.storage_of(node)
    except (OutOfMemoryError, LimitError) as error:
        size = sum(stored_bytes(node.dtype, node.size) for node in nodes)
        raise type(error)(
            f"The model is too large for {device}: its weights take {size:,} bytes. Use a 4-bit "
            f"export, a smaller model, or a device with more memory. {error}"
        ) from None
    return weights
