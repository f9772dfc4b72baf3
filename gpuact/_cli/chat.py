"""`gpuact chat`: talk to a language model."""

from __future__ import annotations

import argparse
import importlib
import io
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from gpuact._chat.errors import PromptError
from gpuact._cli.arguments import number, positive_count
from gpuact._cli.terminal import printable, tell
from gpuact._core.errors import GpuactError, ParameterError
from gpuact._core.interrupts import raise_if_interrupted, remembering_interrupts

if TYPE_CHECKING:
    from gpuact._chat.conversation import Conversation, Turn

_EXAMPLES = """examples:
  gpuact chat HuggingFaceTB/SmolLM2-135M-Instruct
  gpuact chat export/ --prompt "What is the capital of France?"
  gpuact chat export/onnx/model_q4.onnx --temperature 0.7 --top-p 0.9 --seed 1"""


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "chat",
        help="talk to a language model",
        description="Talk to a language model. Ctrl-C ends a reply, and Ctrl-D leaves.\n"
        "A model with no chat template continues your text instead of replying to it.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "model",
        metavar="PATH",
        help="an ONNX export's folder, an .onnx file or a Hub repository; a Llama checkpoint "
        "with no export is converted to 4 bits, and kept in GPUACT_CACHE_DIR",
    )
    add("--prompt", metavar="TEXT", help="print the reply to this text, and exit")
    add("--system", metavar="TEXT", help="the system prompt (default: the chat template's own)")
    add(
        "--max-new-tokens",
        type=positive_count,
        default=512,
        metavar="N",
        help="the most tokens in a reply (default: %(default)s)",
    )
    add(
        "--max-length",
        type=positive_count,
        default=2048,
        metavar="N",
        help="the most tokens to remember; the oldest exchanges are forgotten first "
        "(default: %(default)s)",
    )
    add(
        "--temperature",
        type=number(float, "a finite number, 0 or more", lambda t: 0 <= t < math.inf),
        metavar="T",
        help="0 takes the likeliest token (default: 0, or 1 with --top-k or --top-p)",
    )
    add("--top-k", type=positive_count, metavar="K", help="sample from the K likeliest tokens")
    add(
        "--top-p",
        type=number(float, "a number above 0, and at most 1", lambda p: 0 < p <= 1),
        metavar="P",
        help="sample from the likeliest tokens that add up to probability P",
    )
    add(
        "--seed",
        type=number(int, "a whole number from 0 to 2**64 - 1", lambda n: 0 <= n < 2**64),
        metavar="N",
        help="make sampling repeatable",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    if args.prompt is not None and not args.prompt.strip():
        raise ParameterError("The prompt is empty. Give --prompt some text, or leave it out.")
    try:
        from gpuact._chat.conversation import Conversation
        from gpuact._chat.load import load
    except ImportError as error:
        cause = f" ({error})" if error.name else ""
        raise GpuactError(f"Chat needs an extra{cause}: pip install 'gpuact[chat]'") from None

    model, tokenizer = load(args.model, args.max_length, tell)
    if not tokenizer.template:
        if args.system is not None:
            raise ParameterError("The model has no chat template to put --system in. Leave it out.")
        tell("The model has no chat template, so it continues your text.")
    implied = 1.0 if args.top_k or args.top_p else 0.0
    conversation = Conversation(
        model,
        tokenizer,
        args.system,
        args.max_new_tokens,
        temperature=implied if args.temperature is None else args.temperature,
        top_k=args.top_k,
        top_p=args.top_p,
        seed=args.seed,
    )
    for stream in (sys.stdin, sys.stdout):
        # A character that the locale lacks must not end the conversation.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    if args.prompt is None:
        _converse(conversation)
    else:
        _answer(conversation, args.prompt)
    return 0


def _converse(conversation: Conversation) -> None:
    for words in _typed_lines() if sys.stdin.isatty() else sys.stdin:
        try:
            if words.strip():
                _answer(conversation, words.rstrip("\r\n"))
        except KeyboardInterrupt:
            pass
        except PromptError as error:
            tell(str(error))


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        # Importing readline gives `input` line editing and a history. Windows lacks the module, but
        # its console has both.
        importlib.import_module("readline")
    leave = "Ctrl-Z and Enter" if os.name == "nt" else "Ctrl-D"
    tell(f"Ctrl-C ends a reply. {leave} leaves.")
    while True:
        try:
            if sys.stdout.isatty():
                line = input("> ")
            else:
                # stdout is redirected, and `input` would write its prompt there, among the replies.
                print("> ", end="", file=sys.stderr, flush=True)
                line = input()
        except KeyboardInterrupt:
            tell(f"\n{leave} leaves.")
        except EOFError:
            tell("")
            return
        else:
            yield line


def _answer(conversation: Conversation, words: str) -> None:
    turn, pieces = conversation.ask(words)
    if turn.forgotten:
        tell(
            f"The conversation has outgrown {turn.max_length:,} tokens, so the model forgets its "
            f"oldest {turn.forgotten} of {turn.forgotten + turn.remembered} exchanges."
        )
    try:
        with remembering_interrupts():
            for piece in pieces:
                print(printable(piece.replace("\r", "")), end="", flush=True)
                raise_if_interrupted()
    finally:
        print(flush=True)
        tell(_summary(turn))


def _summary(turn: Turn) -> str:
    count = len(turn.arrivals)
    parts = [f"{count} token{'s' * (count != 1)}"]
    if count:
        first, last = turn.arrivals[0], turn.arrivals[-1]
        # The time until the first token is spent on the prompt, so the rate leaves it out.
        rate = (count - 1) / (last - first) if last > first else count / (last - turn.started)
        parts += [f"{rate:.1f} tokens/s", f"the first after {first - turn.started:.1f} s"]
    if len(turn.ids) + count >= turn.max_length:
        parts.append(f"cut off at the length of {turn.max_length:,} (--max-length)")
    elif count == turn.max_new_tokens:
        parts.append("cut off by --max-new-tokens")
    return f"[{', '.join(parts)}]"
