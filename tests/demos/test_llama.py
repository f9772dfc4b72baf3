"""The Llama demo, which is written with the tensor API, against a float64 reference."""

import subprocess
import sys

import numpy as np
import pytest

import llama
from tests.chat.tiny import logits_of, write_checkpoint


def test_it_gives_llamas_logits_with_one_plan_for_every_position(tmp_path, counted):
    weights, ids = write_checkpoint(tmp_path), [7, 200, 31, 4, 99, 150]
    model, expected = llama.Llama(tmp_path, bits=4), logits_of(weights, ids)
    for start, end in ((0, 3), (3, 4), (4, 5), (5, 6)):
        with counted() as used:
            found = model.logits(np.array(ids[start:end]), np.arange(start, end)).numpy()
        np.testing.assert_allclose(found, expected[end - 1], atol=1e-5 * np.abs(expected).max())
    assert (used.pipelines_compiled, used.buffers_created, used.readbacks) == (0, 0, 1)
    tokens = list(model.generate(ids[:3], 3))
    assert tokens == logits_of(weights, ids[:3] + tokens)[2:-1].argmax(1).tolist() != []


@pytest.mark.models
def test_it_continues_a_text_with_the_real_checkpoint():
    command = [sys.executable, llama.__file__, "--tokens", "2"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.startswith("The capital of France is Paris"), done.stderr
