"""The history of a chat, trimmed so that each prompt fits the model's context length."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gpuact._chat.errors import PromptError
from gpuact._chat.template import Message
from gpuact._chat.tokenizer import Tokenizer

if TYPE_CHECKING:
    from gpuact.onnx import LanguageModel


@dataclass
class Turn:
    """One prompt, and the progress of the reply to it."""

    ids: list[int]
    max_length: int
    max_new_tokens: int
    # The number of earlier exchanges (a question and its answer) that the prompt includes, and the
    # number that were just dropped to make it fit.
    remembered: int
    forgotten: int
    started: float = field(default_factory=time.perf_counter)
    # When each token of the reply arrived.
    arrivals: list[float] = field(default_factory=list)


class Conversation:
    """Sends each new message to the model, together with the earlier ones.

    A prompt normally starts with the previous prompt, so the model can reuse its key-value cache.
    """

    def __init__(
        self,
        model: "LanguageModel",
        tokenizer: Tokenizer,
        system: str | None,
        max_new_tokens: int,
        **sampling: Any,
    ) -> None:
        self._model, self._tokenizer = model, tokenizer
        self._max_new_tokens, self._sampling = max_new_tokens, sampling
        self._system = [] if system is None else [{"role": "system", "content": system}]
        self._history: list[Message] = []

    def ask(self, words: str) -> tuple[Turn, Iterator[str]]:
        """Sends a message, and returns its `Turn` and an iterator over the pieces of the reply.

        If the caller stops early, the history keeps the part of the reply that was generated.
        """
        if self._history and not self._history[-1]["content"]:
            # Drop the last exchange if its reply is empty. The model would imitate it.
            del self._history[-2:]
        question = {"role": "user", "content": words}
        ids, dropped = self._fit(question)
        kept = self._history[dropped:]
        turn = Turn(ids, self._model.max_length, self._max_new_tokens, len(kept) // 2, dropped // 2)
        tokens = self._model.generate(ids, self._max_new_tokens, **self._sampling)
        answer = {"role": "assistant", "content": ""}
        # A model with no chat template only continues text, so it keeps no history.
        if self._tokenizer.template:
            self._history = [*kept, question, answer]
        return turn, self._stream(self._timed(tokens, turn), turn, answer)

    def _fit(self, question: Message) -> tuple[list[int], int]:
        """Returns the prompt's token ids, and how many of the oldest messages it leaves out."""
        length = self._model.max_length
        # Leave room for the reply, up to a quarter of the context.
        budget = length - min(self._max_new_tokens, length // 4)
        for dropped in range(0, len(self._history) + 1, 2):
            ids = self._tokenizer.encode([*self._system, *self._history[dropped:], question])
            if len(ids) <= budget:
                break
            # Dropping any message invalidates the key-value cache. So drop enough at once to leave
            # room for several more turns.
            budget = length // 2
        if len(ids) >= length:
            raise PromptError(
                f"The prompt takes {len(ids):,} tokens, and the limit for prompt and reply "
                f"together is {length:,}. Shorten it, or raise --max-length if the model supports "
                "a longer context."
            )
        return ids, dropped

    def _timed(self, tokens: Iterator[int], turn: Turn) -> Iterator[int]:
        for token in tokens:
            if token == self._tokenizer.end_id:
                return
            turn.arrivals.append(time.perf_counter())
            yield token

    def _stream(self, tokens: Iterator[int], turn: Turn, answer: Message) -> Iterator[str]:
        # With no template, the reply continues the prompt, so decode it after the prompt's tokens.
        # Some decoders would otherwise drop its leading space.
        for piece in self._tokenizer.decode(tokens, () if self._tokenizer.template else turn.ids):
            answer["content"] += piece
            yield piece
