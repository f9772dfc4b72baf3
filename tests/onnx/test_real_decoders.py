"""Real exports of language models, against ONNX Runtime's CPU provider."""

from functools import cache

import numpy as np
import onnxruntime
import pytest

import gpuact as ga
from benchmarks.language.onnxruntime_decoder import (
    OnnxRuntimeDecoder,
    empty_past,
    present_of,
    token_feeds,
)
from tools import decoder_exports as exports

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("both_kernel_families")]

# "The capital of France is", and then " Paris. It is known" a token at a time. The tokens are
# fixed, so that a near tie cannot send the two engines down different texts.
STEPS = ((504, 3575, 282, 4649, 314), (7042,), (30,), (657,), (314,), (1343,))
NEW_TOKENS = 6


def logits_at_each_step(session):
    outputs = [port.name for port in session.get_outputs()]
    past, start, logits = empty_past(session), 0, []
    for ids in STEPS:
        results = dict(zip(outputs, session.run(None, past | token_feeds(session, ids, start))))
        past = {name: results[present_of(name)] for name in past}
        logits.append(results["logits"][0, -1])
        start += len(ids)
    return logits


@cache
def expected_logits(path):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return logits_at_each_step(session)


@cache
def expected_tokens(path, prompt):
    return list(OnnxRuntimeDecoder(path).generate(prompt, NEW_TOKENS))


@pytest.mark.parametrize(
    ("export", "tolerance"),
    [
        (exports.smollm2_int4, 1e-4),
        (exports.smollm2_int4_for_cpu, 1e-4),
        # Engines round to float16 at different places, over 30 layers.
        (exports.smollm2_int4_half, 5e-2),
        (exports.smollm2_plain, 1e-4),
    ],
)
def test_a_session_with_a_growing_past_gives_the_logits(export, tolerance):
    path = exports.exact_model(export())
    found = logits_at_each_step(ga.onnx.InferenceSession(path))
    for ours, theirs in zip(found, expected_logits(path), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        largest = float(np.abs(theirs).max())
        np.testing.assert_allclose(np.float64(ours), theirs, rtol=0, atol=tolerance * largest)


@pytest.mark.parametrize(
    ("export", "prompt"),
    [
        (exports.smollm2_int4, STEPS[0]),
        (exports.smollm2_int4_for_cpu, STEPS[0]),
        # "One, two, three, four, five". The other text has a tie that float16 may break either way.
        (exports.smollm2_int4_half, (2705, 28, 827, 28, 1296, 28, 1876, 28, 2531)),
        (exports.smollm2_plain, STEPS[0]),
        # "The capital of France is" in GPT-2's vocabulary.
        (exports.distilgpt2, (464, 3139, 286, 4881, 318)),
    ],
)
def test_a_language_model_picks_the_greedy_tokens(export, prompt):
    folder = export()
    tokens = ga.onnx.LanguageModel(folder).generate(prompt, NEW_TOKENS)
    assert list(tokens) == expected_tokens(exports.exact_model(folder), prompt)
