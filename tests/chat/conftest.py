"""Imports nothing from the `chat` extra, as pytest loads this file even if it skips the tests."""

import pytest

from tests.cli.conftest import gpuact  # noqa: F401


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUACT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "converted"


@pytest.fixture
def scripted(monkeypatch):
    """Stands in for LanguageModel. A reply is a list of bytes, ids and exceptions to raise."""

    class Scripted:
        replies, calls, paths = [], [], []

        def __init__(self, path, max_length):
            self.max_length = max_length
            self.paths.append(path)

        def generate(self, ids, max_new_tokens, **sampling):
            self.calls.append((ids, sampling))
            reply = self.replies.pop(0) if self.replies else b"ok"
            for token in reply[: min(max_new_tokens, self.max_length - len(ids))]:
                if not isinstance(token, int):
                    raise token
                yield token

    monkeypatch.setattr("gpuact.onnx.LanguageModel", Scripted, raising=False)
    return Scripted
