"""Real quantised models, against ONNX Runtime's CPU provider."""

import numpy as np
import pytest

import gpuact as ga
from benchmarks.footprint import weight_bytes
from tests.onnx.small_models import assert_agree, on_cpu
from tools import quantized_models

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("both_kernel_families")]

_IDS = np.int64(
    [
        [101, 1996, 4937, 2938, 2006, 1996, 13523, 1012, 102],
        [101, 2027, 2024, 3435, 1012, 102, 0, 0, 0],
    ]
)
SENTENCES = {"input_ids": _IDS, "attention_mask": np.sign(_IDS), "token_type_ids": 0 * _IDS}


@pytest.mark.parametrize(
    ("fetch", "feeds", "dispatches"),
    [
        (quantized_models.minilm_int8, SENTENCES, 153),
        (quantized_models.resnet18_qdq, quantized_models.squares(), 36),
        (quantized_models.resnet18_qoperator, quantized_models.squares(), 36),
    ],
    ids=["MiniLM", "QDQ", "QOperator"],
)
def test_a_quantised_model(fetch, feeds, dispatches):
    """ResNet-18's budget allows 11 dispatches for the `gpu` family to add up split-K sums."""
    path = fetch()
    session = ga.onnx.InferenceSession(path)
    assert_agree(session.run(None, feeds), on_cpu(path, feeds), quantized_models.TOLERANCE)
    assert session.explain(feeds).dispatches <= dispatches
    assert weight_bytes(session) <= 1.2 * path.stat().st_size
