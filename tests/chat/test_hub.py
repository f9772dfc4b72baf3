"""The Hub's own client, against a server that stands in for the Hub."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, file_download

from tests.chat.tiny import write_checkpoint, write_tokenizer

pytestmark = pytest.mark.no_adapter

COMMIT = "c" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves `hub.folder` as the repository org/tiny. It lists `hub.absent` too, but lacks them."""
    folder, sent, absent = write_tokenizer(tmp_path / "served"), [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*.*")}
            name = self.path.removeprefix("/org/tiny/resolve/main/")
            status, body = 200, b""
            if self.path.partition("?")[0] == "/api/models/org/tiny":
                siblings = [{"rfilename": name} for name in [*files, *absent]]
                body = json.dumps({"id": "org/tiny", "siblings": siblings}).encode()
            elif name in files:
                body = files[name].read_bytes()
            else:
                status = 404
            self.send_response(status)
            self.send_header("Content-Length", len(body))
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.end_headers()
            if self.command == "GET":
                sent.extend({name} & set(files))
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    def add(*names):
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(json.dumps({"name": name}))

    def stop():
        server.shutdown()
        server.server_close()

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    settings = {
        "ENDPOINT": url,
        "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
        # Older versions of huggingface_hub copy these constants into `file_download`.
        monkeypatch.setattr(file_download, name, value, raising=False)
    yield SimpleNamespace(folder=folder, sent=sent, absent=absent, add=add, stop=stop)
    stop()


@pytest.fixture
def chat(gpuact, scripted, hub):
    return lambda name="org/tiny": gpuact("chat", name, "--prompt", "hi")


def test_only_the_four_bit_export_and_its_files_are_downloaded(chat, hub, scripted):
    wanted = ["config.json", "onnx/model_q4.onnx", "onnx/model_q4.onnx_data"]
    hub.add(*wanted, "model.safetensors", "onnx/model.onnx", "onnx/model_q4f16.onnx")
    assert chat().out == "ok\n"
    assert sorted(hub.sent) == [*wanted, "tokenizer.json", "tokenizer_config.json"]
    assert scripted.paths[0].with_name("model_q4.onnx_data").exists()


def test_an_export_may_have_a_folder_and_a_tokenizer_of_its_own(chat, hub, scripted):
    write_tokenizer(hub.folder / "cpu_and_mobile/cpu-int4-rtn", "own")
    hub.add("cpu_and_mobile/cpu-int4-rtn/phi.onnx", "cuda/cuda-int4-rtn/phi.onnx")
    assert chat().status == 0 and scripted.calls[0][0] == [*b"own"]


@pytest.mark.parametrize("converted", [False, True])
def test_what_was_downloaded_starts_without_the_network(chat, hub, scripted, converted):
    write_checkpoint(hub.folder) if converted else hub.add("onnx/model_q4.onnx")
    hub.add("README.md")
    assert chat().status == 0
    hub.stop()
    done = chat()
    assert done.out == "ok\n" and "Converting" not in done.err
    assert scripted.paths[0] == scripted.paths[1]


def test_the_checkpoint_stands_in_for_an_export_that_is_only_listed(chat, hub):
    write_checkpoint(hub.folder)
    hub.absent.append("onnx/model_q4.onnx")
    done = chat()
    assert done.out == "ok\n" and "Converting" in done.err


def test_another_architecture_is_refused_before_its_weights_are_downloaded(chat, hub):
    write_checkpoint(hub.folder, model_type="mamba")
    assert "'mamba'" in chat().err and "model.safetensors" not in hub.sent


def test_an_unknown_repository_and_no_network_are_told_apart(chat, hub):
    done = chat("org/other")
    assert done.refused_in_one_line and "Check the name" in done.err
    hub.stop()
    done = chat()
    assert done.refused_in_one_line and "Check the network" in done.err


def test_an_unfinished_download_asks_for_the_network(chat, hub):
    hub.absent.append("onnx/model_q4.onnx")
    assert chat().status == 1
    hub.stop()
    done = chat()
    assert done.refused_in_one_line and "Check the network" in done.err
