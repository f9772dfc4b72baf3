"""The command, with a model whose replies are scripted."""

import io
import re
import sys
from itertools import pairwise

import pytest

from tests.chat.tiny import END, START, chatml, write_tokenizer
from tests.cli.test_messages import PYTHON

pytestmark = pytest.mark.no_adapter


@pytest.fixture
def chat(gpuact, scripted, tmp_path, monkeypatch):
    (write_tokenizer(tmp_path / "export") / "model.onnx").touch()

    def run(*args, typed=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        return gpuact("chat", "export", *args)

    return run


def test_the_reply_goes_to_stdout_and_the_rate_to_stderr(chat, scripted):
    scripted.replies.append([*"Olá".encode(), END, *b"more"])
    done = chat("--prompt", "hi", "--system", "Be brief.")
    assert (done.status, done.out) == (0, "Olá\n")
    assert re.fullmatch(r"\[4 tokens, [\d.]+ tokens/s, the first after [\d.]+ s]\n", done.err)
    assert scripted.calls[0][0] == chatml(("system", "Be brief."), ("user", "hi"))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", (0, None, None, None)),
        ("--top-k 5", (1, 5, None, None)),
        ("--temperature 0.5 --top-p 0.9 --seed 0", (0.5, None, 0.9, 0)),
    ],
)
def test_sampling_flags_reach_the_model(chat, scripted, flags, expected):
    chat("--prompt", "hi", *flags.split())
    assert scripted.calls[0][1] == dict(zip(("temperature", "top_k", "top_p", "seed"), expected))


@pytest.mark.parametrize(
    "flag",
    ["--prompt= ", "--top-k=0", "--top-p=2", "--temperature=nan", "--seed=-1", "--max-length=x"],
)
def test_a_bad_flag_is_refused_before_the_model_is_loaded(chat, scripted, flag):
    assert chat(flag).refused_in_one_line and not scripted.paths


def test_each_prompt_extends_the_last_and_its_reply(chat, scripted):
    scripted.replies += [b"one", b"two"]
    done = chat(typed="a\n\n \nb\r\n")
    assert (done.status, done.out) == (0, "one\ntwo\n")
    assert scripted.calls[1][0] == chatml(("user", "a"), ("assistant", "one"), ("user", "b"))


def test_ctrl_c_ends_the_reply_and_what_was_said_is_kept(chat, scripted):
    scripted.replies += [[*b"on", KeyboardInterrupt, *b"e"], b"two"]
    done = chat(typed="a\nb\n")
    assert (done.status, done.out) == (0, "on\ntwo\n")
    assert scripted.calls[1][0] == chatml(("user", "a"), ("assistant", "on"), ("user", "b"))


def test_a_question_that_ctrl_c_left_unanswered_is_forgotten(chat, scripted):
    scripted.replies.append([KeyboardInterrupt])
    chat(typed="a\nb\n")
    assert scripted.calls[1][0] == chatml(("user", "b"))


def test_ctrl_c_while_typing_drops_the_line_and_ctrl_d_leaves(chat, scripted, monkeypatch):
    class Terminal(io.StringIO):
        keys = iter([KeyboardInterrupt, "a\n", ""])

        def isatty(self):
            return True

        def readline(self):
            if isinstance(key := next(self.keys), str):
                return key
            raise key

    monkeypatch.setattr(io, "StringIO", Terminal)
    done = chat()
    assert (done.status, done.out) == (0, "ok\n")


def test_control_characters_never_reach_the_terminal(chat, scripted, tmp_path):
    scripted.replies.append("\x1b[2J\x07\x9b\ta\r\nb".encode())
    assert chat("--prompt", "hi").out == "\\x1b[2J\\x07\\x9b\ta\nb\n"
    write_tokenizer(tmp_path / "export", "{{ raise_exception('no\n\x1b[2J') }}")
    done = chat("--prompt", "hi")
    assert done.refused_in_one_line and "no \\x1b[2J" in done.err


def test_a_long_conversation_forgets_its_start_but_not_at_every_turn(chat, scripted):
    done = chat("--max-length=200", "--system=S", typed="".join(f"{n}\n" for n in range(20)))
    assert done.out == "ok\n" * 20
    prompts = [ids for ids, _ in scripted.calls]
    for n, ids in enumerate(prompts):
        assert len(ids) <= 150 and ids[:10] == [START, *b"system\nS", END]
        assert bytes(t for t in ids if t < 256).endswith(f"user\n{n}assistant\n".encode())
    restarts = sum(later[: len(ids)] != ids for ids, later in pairwise(prompts))
    assert 0 < restarts == done.err.count("forgets its oldest") < 7


def test_a_message_that_cannot_fit_is_refused_and_the_conversation_goes_on(chat, scripted):
    done = chat("--max-length=99", "--prompt", "x" * 81)
    assert done.refused_in_one_line and "takes 99 tokens" in done.err
    done = chat("--max-length=99", typed=f"a\n{'x' * 99}\nb\n")
    assert done.status == 0 and "Shorten it" in done.err
    assert scripted.calls[1][0] == chatml(("user", "a"), ("assistant", "ok"), ("user", "b"))


@pytest.mark.parametrize(("flag", "limit"), [("--max-new-tokens", "1"), ("--max-length", "21")])
def test_a_reply_that_is_cut_off_says_why(chat, flag, limit):
    done = chat("--prompt", "hi", flag, limit)
    assert done.out == "o\n" and "cut off" in done.err and flag in done.err


def test_a_model_with_no_template_continues_each_line(chat, scripted, tmp_path):
    write_tokenizer(tmp_path / "export", None)
    assert "continues your text" in chat(typed="a\nb\n").err
    assert [ids for ids, _ in scripted.calls] == [[*b"a"], [*b"b"]]
    assert chat("--system", "S").refused_in_one_line


def test_a_template_that_writes_nothing_is_refused(chat, tmp_path):
    write_tokenizer(tmp_path / "export", "{# #}")
    done = chat("--prompt", "hi")
    assert done.refused_in_one_line and "template" in done.err


@pytest.mark.parametrize("path", ["m", "m/onnx/model_q4.onnx"])
def test_the_tokenizer_may_be_above_the_export(gpuact, scripted, tmp_path, path):
    (write_tokenizer(tmp_path / "m") / "onnx").mkdir()
    for name in ("model.onnx", "model_q4.onnx", "model_q4f16.onnx"):
        (tmp_path / "m/onnx" / name).touch()
    assert gpuact("chat", path, "--prompt", "hi").out == "ok\n"
    assert scripted.paths[0].as_posix() == "m/onnx/model_q4.onnx"


@pytest.mark.parametrize(
    ("path", "missing", "cause"),
    [
        ("export", "tokenizer.json", "has no tokenizer.json. Copy it"),
        ("export", "model.onnx", "has no model.onnx"),
        ("export/model.onnx", "model.onnx", "is not a folder or an .onnx file"),
        ("export/tokenizer.json", "model.onnx", "is not an .onnx file"),
        ("./nowhere", "model.onnx", "is not a folder"),
        ("", "model.onnx", "is not a folder"),
    ],
)
def test_a_missing_file_is_named(gpuact, chat, tmp_path, path, missing, cause):
    (tmp_path / "export" / missing).unlink()
    done = gpuact("chat", path)
    assert done.refused_in_one_line and cause in done.err and not PYTHON.search(done.err)


def test_a_missing_extra_is_named(chat, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("gpuact._chat.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    done = chat()
    assert done.refused_in_one_line and "pip install 'gpuact[chat]'" in done.err
