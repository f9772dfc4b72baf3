"""The messages so far, kept within the model's length."""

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
    """A prompt, and what has come of it so far."""

    ids: list[int]
    max_length: int
    max_new_tokens: int
    # How many earlier exchanges the prompt holds, and how many have just been dropped for it.
    remembered: int
    forgotten: int
    started: float = field(default_factory=time.perf_counter)
    # When each token of the reply arrived.
    arrivals: list[float] = field(default_factory=list)


class Conversation:
    """Each prompt starts with the one before, so the model reuses its cache."""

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
        """The reply streams from the generator. If it is cut short, that much is remembered."""
        if self._history and not self._history[-1]["content"]:
            # An exchange with no reply would teach the model to give none.
            del self._history[-2:]
        question = {"role": "user", "content": words}
        ids, dropped = self._fit(question)
        kept = self._history[dropped:]
        turn = Turn(ids, self._model.max_length, self._max_new_tokens, len(kept) // 2, dropped // 2)
        tokens = self._model.generate(ids, self._max_new_tokens, **self._sampling)
        answer = {"role": "assistant", "content": ""}
        if self._tokenizer.template:
            self._history = [*kept, question, answer]
        return turn, self._stream(self._timed(tokens, turn), turn, answer)

    def _fit(self, question: Message) -> tuple[list[int], int]:
        """The prompt, and how many of the oldest messages it leaves out."""
        length = self._model.max_length
        budget = length - min(self._max_new_tokens, length // 4)
        for dropped in range(0, len(self._history) + 1, 2):
            ids = self._tokenizer.encode([*self._system, *self._history[dropped:], question])
            if len(ids) <= budget:
                break
            # Forgetting anything spoils the cache, so forget enough to last for some turns.
            budget = length // 2
        if len(ids) >= length:
            raise PromptError(
                f"The prompt takes {len(ids):,} tokens, which leaves none of the {length:,} for a "
                "reply. Shorten it, or raise --max-length if the model has more positions."
            )
        return ids, dropped

    def _timed(self, tokens: Iterator[int], turn: Turn) -> Iterator[int]:
        for token in tokens:
            if token == self._tokenizer.end_id:
                return
            turn.arrivals.append(time.perf_counter())
            yield token

    def _stream(self, tokens: Iterator[int], turn: Turn, answer: Message) -> Iterator[str]:
        # A continuation keeps its leading space, which some decoders drop at the start of a text.
        for piece in self._tokenizer.decode(tokens, () if self._tokenizer.template else turn.ids):
            answer["content"] += piece
            yield piece
