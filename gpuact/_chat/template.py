"""Loads and renders a model's chat template, which turns messages into the text of a prompt.

A template is untrusted code that comes with the model, so it runs in Jinja's sandbox.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gpuact._chat.errors import ModelFileError, damaged
from gpuact._chat.files import read_json, read_text

Message = dict[str, str]


class ChatTemplate:
    """A chat template, with the Jinja settings and helpers that it would get from transformers."""

    def __init__(self, source: str, path: Path, special_tokens: Mapping[str, str]) -> None:
        self._path = path
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(
            special_tokens, raise_exception=_raise_exception, strftime_now=_strftime_now
        )
        with self._blamed():
            self._template = environment.from_string(source)

    def render(self, messages: Sequence[Message]) -> str:
        """Returns the prompt that asks the model for its next reply to `messages`."""
        with self._blamed():
            text = self._template.render(
                messages=messages, add_generation_prompt=True, tools=None, documents=None
            )
            return text or _raise_exception("it wrote nothing")

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        """Turns any error into one that names the template's file."""
        try:
            yield
        except Exception as error:
            # A template can raise anything that Python's operators can.
            raise ModelFileError(
                f"The chat template in {self._path} failed ({type(error).__name__}: {error}). If "
                "it rejects your input, such as --system, change that input. Otherwise, put a "
                "working chat_template.jinja in the same folder."
            ) from None


def find_template(folder: Path, special_tokens: Mapping[str, str]) -> ChatTemplate | None:
    path = folder / "chat_template.jinja"
    if path.exists():
        return ChatTemplate(read_text(path), path, special_tokens)
    path = folder / "tokenizer_config.json"
    match read_json(path).get("chat_template"):
        case None | "":
            return None
        case str(source):
            return ChatTemplate(source, path, special_tokens)
        case list(entries):
            for entry in entries:
                match entry:
                    case {"name": "default", "template": str(source)}:
                        return ChatTemplate(source, path, special_tokens)
            raise ModelFileError(
                f"{path} has no chat template named 'default'. "
                "Save the one to use as chat_template.jinja in that folder."
            )
    raise damaged(path, "chat_template is neither text nor a list")


class _GenerationTag(Extension):
    """Accepts `{% generation %}`, which marks the assistant's text for training, and ignores it."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Replaces Jinja's `tojson` filter, which would escape HTML characters and sort the keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _strftime_now(form: str) -> str:
    return datetime.now().strftime(form)
