"""A Piper voice and optimised forms of MiniLM, against ONNX Runtime's CPU provider."""

import numpy as np
import onnx
import onnxruntime
import pytest

import gpuact as ga
from benchmarks import models
from tests.onnx.small_models import assert_agree, on_cpu
from tools import real_models

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("both_kernel_families")]


def operators_in(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def check_encoder(path, tolerance):
    feeds = models.token_feeds(2, 9)
    assert_agree(ga.onnx.InferenceSession(path).run(None, feeds), on_cpu(path, feeds), tolerance)


def test_piper_speaks_and_draws_new_noise_at_each_run():
    path = real_models.piper()
    session = ga.onnx.InferenceSession(path)
    for phonemes in (real_models.HELLO_WORLD, "ɡʊdbˈaɪ."):
        feeds = real_models.piper_feeds(phonemes)
        assert_agree(session.run(None, feeds), on_cpu(path, feeds), 2e-3)
    # Add noise to the audio but not to the durations, so that both results are equally long.
    feeds["scales"][0] = 0.667
    (first,), (second,) = (session.run(None, feeds) for _ in range(2))
    assert np.abs(first - second).max() > 0.01


def test_minilm_from_the_optimiser_for_transformers():
    path = real_models.minilm_optimised()
    assert operators_in(path) >= {"Attention", "EmbedLayerNormalization", "BiasGelu"}
    check_encoder(path, 1e-4)


def test_minilm_optimised_and_then_quantised():
    """The tolerance is wide, because dynamic quantisation rounds each activation."""
    path = real_models.minilm_optimised_int8()
    assert operators_in(path) >= {"QAttention", "QEmbedLayerNormalization"}
    check_encoder(path, 5e-2)


def test_minilm_as_a_session_of_onnx_runtime_saves_it(tmp_path):
    options, path = onnxruntime.SessionOptions(), tmp_path / "model.onnx"
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(models.minilm(), options, ["CPUExecutionProvider"])
    assert "FusedMatMul" in operators_in(path)
    check_encoder(path, 1e-4)
