"""Messages to ids, and ids to text."""

import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tokenizers

from gpuact._chat.errors import damaged
from gpuact._chat.files import read_json, read_text
from gpuact._chat.template import Message, find_template

# What a decoder gives for the first bytes of a character.
_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
# Enough earlier tokens to hold a whole character, so that the next one decodes as it will in place.
_CONTEXT = 4


class Tokenizer:
    """The tokenizer and the chat template in a folder.

    Only the template may write a special token, but its output is one string with the user's words
    in it. So special tokens are always encoded as plain text, and each has a secret alias, which is
    encoded as the token. Swapping tokens with aliases in the messages, and again in the template's
    output, restores the user's words and leaves aliases where the template wrote tokens.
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
            # Before its version 1, tokenizers raises a bare Exception.
            raise damaged(path, error) from None

        def id_of(text: str) -> Any:
            """Version 1 of tokenizers knows a normalized token only by its normalized text."""
            found = self._tokenizer.token_to_id(text)
            return special.get(text, {}).get("id") if found is None else found

        pairs = (*aliases.items(), *spares.items())
        self._id_by_alias = {id_of(alias): id_of(text) for text, alias in pairs}
        self._swaps = aliases | {alias: text for text, alias in aliases.items()}
        longest_first = sorted(self._swaps, key=len, reverse=True)
        self._swappable = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self.end_id: int | None = id_of(named["eos_token"]) if "eos_token" in named else None

    def encode(self, messages: Sequence[Message]) -> list[int]:
        """The prompt for the next reply. With no template, that is the last message alone."""
        if self.template:
            hidden = [message | {"content": self._swap(message["content"])} for message in messages]
            text = self._swap(self.template.render(hidden))
        else:
            text = messages[-1]["content"]
        # Python passes on undecodable bytes of the command line as lone surrogates.
        text = text.encode(errors="replace").decode()
        ids = self._ids(text)
        if sum(token in self._id_by_alias for token in ids) < text.count(self._secret):
            # The tokenizer's rules have missed an alias, and its secret would be read as text.
            ids = self._ids(_spare(text, self._secret))
        return [self._id_by_alias.get(token, token) for token in ids]

    def decode(self, ids: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """The text of `ids` as they arrive, in whole characters, without special tokens."""
        window = list(after[-_CONTEXT:])
        shown = text = self._tokenizer.decode(window)
        context = len(window)
        for token in ids:
            # A model's vocabulary is often padded past its tokenizer's, where the aliases now are.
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
    """`bos_token`, `eos_token` and their kin, which templates use by name."""
    named = {}
    for file in ("special_tokens_map.json", "tokenizer_config.json"):
        for name, value in read_json(folder / file).items():
            match value:
                case str(text) | {"content": str(text)} if name.endswith("_token"):
                    named[name] = text
    return named


def _spare(text: str, secret: str) -> str:
    """With each alias replaced by its second form, which matches wherever it stands."""
    return text.replace(secret, secret[::-1])


def _alias(text: str, token: dict[str, Any]) -> tokenizers.AddedToken:
    rules = {name: token[name] for name in ("single_word", "lstrip", "rstrip", "normalized")}
    return tokenizers.AddedToken(text, **rules)


def _load(source: str, added: list[tokenizers.AddedToken]) -> tuple[Any, dict[str, Any]]:
    """A tokenizer, and options for `encode` that keep the text whole and special tokens plain."""
    tokenizer: Any = tokenizers.Tokenizer.from_str(source)
    tokenizer.add_tokens(added)
    if hasattr(tokenizer, "compile"):
        options = {"encode_special_tokens": True, "padding": None, "truncation": None}
        return tokenizer.compile(), options
    # Before version 1, which transformers still holds its users to.
    tokenizer.encode_special_tokens = True
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer, {}
