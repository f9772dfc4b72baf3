"""Converts chat messages to token ids, and token ids back to text."""

import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tokenizers

from gpuact._chat.errors import damaged
from gpuact._chat.files import read_json, read_text
from gpuact._chat.template import Message, find_template

# A decoder returns this when it has only the first bytes of a multi-byte character.
_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
# How many of the prompt's last tokens to decode before the reply. Four hold at least one whole
# character, so the reply's first token decodes as it would in the full text.
_CONTEXT = 4


class Tokenizer:
    """The tokenizer and the chat template in a folder.

    Only the template may produce special tokens, such as the end of a turn. If a user types the
    text of one, it must stay plain text. But the template returns one string, with the user's words
    mixed in, so the tokenizer cannot tell who wrote what.

    To separate the two, the text of a special token is always encoded as plain text. Each special
    token also gets a random *alias*, and only the alias encodes to the token's id. `encode` swaps
    tokens with their aliases twice: first in the messages, and then in the template's output. The
    user's words are swapped twice, and so come out unchanged. The template's own tokens are swapped
    once, and so become aliases.
    """

    def __init__(self, folder: Path) -> None:
        named = _named_tokens(folder)
        self.template = find_template(folder, named)
        path = folder / "tokenizer.json"
        source, added = read_text(path), read_json(path).get("added_tokens", [])
        try:
            special = {token["content"]: token for token in added if token["special"]}
            self._secret = secret = secrets.token_hex(16)
            aliases = {text: f"<{secret}{index}>" for index, text in enumerate(special)}
            new = [_alias(aliases[text], token) for text, token in special.items()]
            spares = {text: _spare(alias, secret) for text, alias in aliases.items()}
            new += [tokenizers.AddedToken(spare, normalized=False) for spare in spares.values()]
            self._tokenizer, self._options = _load(source, new)
        except Exception as error:
            # Before version 1, the `tokenizers` library raises a bare Exception.
            raise damaged(path, error) from None

        def id_of(text: str) -> Any:
            """Returns a token's id, falling back on the id that tokenizer.json gives for it.

            Version 1 of `tokenizers` finds a normalized token only by its normalized text.
            """
            found = self._tokenizer.token_to_id(text)
            return special.get(text, {}).get("id") if found is None else found

        pairs = (*aliases.items(), *spares.items())
        self._id_by_alias = {id_of(alias): id_of(text) for text, alias in pairs}
        self._swaps = aliases | {alias: text for text, alias in aliases.items()}
        longest_first = sorted(self._swaps, key=len, reverse=True)
        self._swappable = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self.end_id: int | None = id_of(named["eos_token"]) if "eos_token" in named else None

    def encode(self, messages: Sequence[Message]) -> list[int]:
        """Returns the token ids of the prompt. With no template, the prompt is the last message."""
        if self.template:
            hidden = [message | {"content": self._swap(message["content"])} for message in messages]
            text = self._swap(self.template.render(hidden))
        else:
            text = messages[-1]["content"]
        # Python turns undecodable bytes on the command line into lone surrogates. Replace them, as
        # they are not valid Unicode.
        text = text.encode(errors="replace").decode()
        ids = self._ids(text)
        if sum(token in self._id_by_alias for token in ids) < text.count(self._secret):
            # An alias inherits its token's matching rules, such as whole words only. Here an alias
            # failed to match, and would reach the model as plain text. So encode again with the
            # spare aliases, which have no such rules.
            ids = self._ids(_spare(text, self._secret))
        return [self._id_by_alias.get(token, token) for token in ids]

    def decode(self, ids: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """Yields the text of `ids` as they arrive, in whole characters, without special tokens.

        `after` holds the tokens that come before `ids`, which can affect how the first one decodes.
        """
        # A token's text can depend on the tokens before it. So decode a sliding window, and yield
        # only the new text. The window's first `context` tokens are already shown, as `shown`.
        window = list(after[-_CONTEXT:])
        shown = text = self._tokenizer.decode(window)
        context = len(window)
        for token in ids:
            # A model's vocabulary is often padded beyond its tokenizer's. Skip those extra ids,
            # which are either unknown to the tokenizer or taken by our aliases.
            if token in self._id_by_alias or self._tokenizer.id_to_token(token) is None:
                continue
            window.append(token)
            text = self._tokenizer.decode(window)
            if len(text) > len(shown) and not text.endswith(_INCOMPLETE):
                yield text[len(shown) :]
                del window[:context]
                shown = text = self._tokenizer.decode(window)
                context = len(window)
        if len(text) > len(shown):
            yield text[len(shown) :]

    def _ids(self, text: str) -> list[int]:
        # A template writes the start token itself.
        found = self._tokenizer.encode(text, add_special_tokens=not self.template, **self._options)
        return list(found.ids)

    def _swap(self, text: str) -> str:
        return self._swappable.sub(lambda match: self._swaps[match[0]], text)


def _named_tokens(folder: Path) -> dict[str, str]:
    """Returns the special tokens that templates refer to by name, such as `bos_token`."""
    named = {}
    for file in ("special_tokens_map.json", "tokenizer_config.json"):
        for name, value in read_json(folder / file).items():
            match value:
                case str(text) | {"content": str(text)} if name.endswith("_token"):
                    named[name] = text
    return named


def _spare(text: str, secret: str) -> str:
    """Replaces each alias in `text` with its spare: a second alias that matches in any context."""
    return text.replace(secret, secret[::-1])


def _alias(text: str, token: dict[str, Any]) -> tokenizers.AddedToken:
    rules = {name: token[name] for name in ("single_word", "lstrip", "rstrip", "normalized")}
    return tokenizers.AddedToken(text, **rules)


def _load(source: str, added: list[tokenizers.AddedToken]) -> tuple[Any, dict[str, Any]]:
    """Returns a tokenizer, and the options to pass to its `encode`.

    Together they turn off padding and truncation, and encode special tokens as plain text.
    """
    tokenizer: Any = tokenizers.Tokenizer.from_str(source)
    tokenizer.add_tokens(added)
    if hasattr(tokenizer, "compile"):
        options = {"encode_special_tokens": True, "padding": None, "truncation": None}
        return tokenizer.compile(), options
    # The API of `tokenizers` before version 1, which the transformers library still requires.
    tokenizer.encode_special_tokens = True
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer, {}
