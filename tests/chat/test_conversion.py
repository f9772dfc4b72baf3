import json
import re

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import save_file

from gpuact._chat import llama
from gpuact._chat.quantize import quantize
from tests.chat.tiny import CONFIG, END, chatml, logits_of, write_checkpoint

no_adapter = pytest.mark.no_adapter


@pytest.fixture
def chat(gpuact):
    return lambda *flags: gpuact("chat", "llama", "--prompt", "hi", *flags)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "llama"


@no_adapter
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"tie_word_embeddings": False, "shards": 3},
        {"rope_theta": None, "rope_parameters": {"rope_type": "default", "rope_theta": 500}},
    ],
)
def test_onnx_runtime_gets_the_checkpoints_logits_from_the_export(chat, scripted, folder, changes):
    weights = write_checkpoint(folder, **changes)
    assert chat().status == 0
    session = onnxruntime.InferenceSession(scripted.paths[0] / "model.onnx")
    past = {port.name: np.zeros((1, 2, 0, 16), "f4") for port in session.get_inputs()[2:]}
    ids = np.random.default_rng(0).integers(0, 264, (1, 12))
    expected = logits_of(weights, ids[0])
    for start, end in ((0, 11), (11, 12)):
        feeds = {"input_ids": ids[:, start:end], "attention_mask": np.ones((1, end), np.int64)}
        logits, *present = session.run(None, feeds | past)
        past = dict(zip(past, present))
        np.testing.assert_allclose(logits[0], expected[start:end], atol=1e-4 * abs(expected).max())


def test_a_checkpoint_replies_with_its_likeliest_tokens(chat, folder, both_kernel_families):
    weights = write_checkpoint(folder)
    ids, reply = chatml(("user", "hi")), []
    while len(reply) < 8 and (token := logits_of(weights, ids + reply)[-1].argmax()) != END:
        reply.append(token)
    text = bytes(token for token in reply if token < 256).decode(errors="replace")
    assert len(set(text)) > 2
    done = chat("--max-new-tokens=8")
    assert (done.status, done.out) == (0, f"{text}\n")


@no_adapter
def test_rounding_beats_plain_steps_and_keeps_flat_blocks():
    matrix = np.random.default_rng(0).standard_normal((3000, 32))
    matrix[:3] = [[0], [5], [-1e-3]]
    codes, scales, zero_points = quantize(matrix, 4)
    unpacked = np.stack([codes & 15, codes >> 4], -1).reshape(matrix.shape)
    restored = (unpacked.astype("f8") - zero_points) * scales
    np.testing.assert_allclose(restored[:3], matrix[:3], rtol=1e-6)
    # Rounding to even steps gives a variance of a twelfth of the step's square.
    plain = np.mean((np.ptp(matrix, axis=1) / 15) ** 2) / 12
    assert np.mean((restored - matrix) ** 2) < 0.93 * plain


@no_adapter
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gpt2"}, "'gpt2'.*optimum-cli"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "rope scaling 'llama3'.*optimum-cli"),
        ({"rope_scaling": {"type": "linear"}}, "rope scaling 'linear'"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope scaling 'yarn'"),
        ({"attention_bias": True}, "attention_bias"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"hidden_size": 100}, "layer width.*multiple of 32: 100"),
        ({"hidden_size": None}, "config.json is damaged.*hidden_size"),
        ({"num_attention_heads": 0}, "config.json is damaged"),
        ({"rope_scaling": "none"}, "config.json is damaged"),
        ({"num_hidden_layers": 3}, "has no model.layers.2"),
        ({"num_hidden_layers": 1}, "unexpected weight, model.layers.1"),
        ({"intermediate_size": 32}, r"gate_proj.weight is bfloat16 \(160, 96\)"),
    ],
)
def test_what_cannot_be_converted_is_refused(chat, folder, cache, changes, cause):
    write_checkpoint(folder, **changes)
    done = chat()
    last = done.err.splitlines()[-1]
    assert done.status == 1 and re.match(f"gpuact: .*{cause}", last)
    assert not list(cache.glob("*/*"))


@no_adapter
def test_damaged_weights_are_refused(chat, folder):
    write_checkpoint(folder)
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-1])
    assert "model.safetensors is damaged" in chat().err
    save_file({"model.embed_tokens.weight": np.full((264, 96), np.nan, "f4")}, path)
    assert "is not finite" in chat().err


@no_adapter
def test_a_checkpoint_is_converted_once_until_it_changes(chat, scripted, folder):
    write_checkpoint(folder)
    assert "Converting" in chat().err and "Converting" not in chat().err
    assert json.loads((scripted.paths[0] / "config.json").read_text()) == CONFIG
    write_checkpoint(folder, seed=1)
    assert "Converting" in chat().err


@no_adapter
@pytest.mark.parametrize("file", ["model.onnx", "model.onnx.data", "config.json", "checksums"])
@pytest.mark.parametrize("deleted", [False, True])
def test_a_damaged_conversion_is_made_again(chat, scripted, folder, file, deleted):
    write_checkpoint(folder)
    chat()
    path = scripted.paths[0] / file
    whole = path.read_bytes()
    path.unlink()
    if not deleted:
        path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    assert chat().status == 0 and path.read_bytes() == whole


@no_adapter
def test_an_interrupted_conversion_leaves_nothing(chat, folder, cache, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    write_checkpoint(folder)
    monkeypatch.setattr(llama, "quantize", interrupt)
    assert chat().status == 130 and not list(cache.glob("*/*"))


@no_adapter
def test_the_cache_keeps_four_models(chat, scripted, folder, cache):
    for seed in range(6):
        write_checkpoint(folder, seed=seed, bos_token_id=seed)
        chat()
    assert len(list(cache.glob("*/model.onnx"))) == 4 and scripted.paths[-1].exists()


@no_adapter
def test_a_cache_that_cannot_be_written_names_its_variable(chat, folder, cache):
    write_checkpoint(folder)
    cache.parent.touch()
    done = chat()
    assert done.refused_in_one_line and "Set GPUACT_CACHE_DIR" in done.err


def test_the_checkpoint_stands_in_for_an_export_that_does_not_load(chat, folder):
    write_checkpoint(folder)
    (folder / "model.onnx").write_bytes(b"no model")
    done = chat("--max-new-tokens=1")
    assert done.status == 0 and "model.onnx cannot be used" in done.err
