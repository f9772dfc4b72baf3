"""Tiny stand-ins for the files that the manual's examples use. Add a new example's files here."""

import json
import shutil
from unittest import mock

import numpy as np
import onnx.parser
from PIL import Image

from tests.chat import tiny
from tests.onnx import tiny_decoders

IMAGE_SHAPE, CLASSES, TOKENS = (1, 3, 224, 224), 10, 8
CLASSIFIER = """
<ir_version: 9, opset_import: ["": 20]>
classifier (float[batch, 3, 224, 224] input) => (float[batch, 10] logits) {
    features = Conv <strides = [8, 8]> (input, filters)
    rectified = Relu(features)
    pooled = GlobalAveragePool(rectified)
    flat = Flatten(pooled)
    logits = MatMul(flat, head)
}"""
TEXT_ENCODER = """
<ir_version: 9, opset_import: ["": 20]>
encoder (int64[batch_size, sequence_length] input_ids,
         int64[batch_size, sequence_length] attention_mask,
         int64[batch_size, sequence_length] token_type_ids)
    => (float[batch_size, sequence_length, 4] last_hidden_state) <int64[1] last = {-1}> {
    rows = Add(input_ids, token_type_ids)
    embedded = Gather(table, rows)
    mask = Cast <to = 1> (attention_mask)
    column = Unsqueeze(mask, last)
    last_hidden_state = Mul(embedded, column)
}"""


def write_all(folder):
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    classifier = _model(CLASSIFIER, filters=normal(4, 3, 1, 1), head=normal(4, CLASSES))
    for name in ("model", "resnet18"):
        onnx.save(classifier, folder / f"{name}.onnx")
    for name in ("cat.png", "cat.jpg", "photo.jpg"):
        Image.fromarray(rng.integers(0, 256, (30, 45, 3), np.uint8)).save(folder / name)
    for name in ("image", "input", "x"):
        np.save(folder / f"{name}.npy", normal(*IMAGE_SHAPE))
    np.savez(folder / "inputs.npz", input=normal(*IMAGE_SHAPE))
    (folder / "labels.txt").write_text("".join(f"class {n}\n" for n in range(CLASSES)))

    onnx.save(_model(TEXT_ENCODER, table=normal(30522, 4)), folder / "minilm.onnx")
    ids, mask = rng.integers(0, 100, (1, TOKENS)), np.ones((1, TOKENS), np.int64)
    types = np.zeros_like(ids)
    np.save(folder / "ids.npy", ids)
    np.save(folder / "mask.npy", mask)
    np.save(folder / "types.npy", types)
    np.savez(folder / "tokens.npz", input_ids=ids, attention_mask=mask, token_type_ids=types)

    np.save(folder / "in.npy", normal(4, 8))
    _write_language_model(folder / "export")
    # A local folder takes priority over a Hub repository of that name, so nothing is downloaded.
    shutil.copytree(folder / "export", folder / "HuggingFaceTB" / "SmolLM2-135M-Instruct")


def _model(text, **weights):
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return model


def _write_language_model(folder):
    vocabulary = tiny.CONFIG["vocab_size"]
    with mock.patch.object(tiny_decoders, "VOCABULARY", vocabulary):
        tiny_decoders.grouped(folder)
    tiny.write_tokenizer(folder)
    # The weights are random. With this many stop tokens, a reply still ends soon.
    stops = {"eos_token_id": list(range(0, vocabulary, 8))}
    (folder / "generation_config.json").write_text(json.dumps(stops))
    (folder / "onnx").mkdir()
    shutil.copy(folder / "model.onnx", folder / "onnx" / "model_q4.onnx")
