"""Libraries that are written for ONNX Runtime give its answers on gpuact, unmodified."""

import os
import shutil
import subprocess
import wave
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.onnx.small_models import assert_agree
from tools import real_models
from tools.decoder_exports import python_with

pytestmark = pytest.mark.models

ROOT = Path(__file__).parents[2]
LIBRARIES = ("piper-tts==1.8.0", "rapidocr==3.10.0", "fastembed==0.10.0", "magika==1.0.3")


@pytest.fixture(scope="module")
def python():
    """Runs Python in a separate environment, as fastembed needs an older tokenizers than ours."""
    interpreter = python_with("libraries", *LIBRARIES)

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(ROOT), "ORT_DISABLE_TELEMETRY": "1"}
        command = [interpreter, *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]
        return done.stdout

    return run


@pytest.fixture
def on_both(python, tmp_path):
    def results(engine, job, files):
        output = tmp_path / f"{engine}.npz"
        python(Path(__file__).with_name("library_jobs.py"), engine, job, output, *files)
        with np.load(output) as arrays:
            return list(arrays.values())

    return lambda job, *files: [results(x, job, files) for x in ("gpuact", "onnxruntime")]


def test_piper_speaks_two_sentences(on_both):
    ours, theirs = on_both("piper", real_models.piper())
    assert len(ours) == 2
    assert_agree(ours, theirs, 2e-3)


def test_rapidocr_reads_a_page(on_both):
    ours, theirs = on_both("rapidocr")
    assert_array_equal(ours[0], ["Portable GPU", "Invoice 2048"])
    assert_agree(ours, theirs, 1e-4)


def test_fastembed_embeds_sentences(on_both, tmp_path):
    from huggingface_hub import hf_hub_download

    settings = ("config", "tokenizer", "tokenizer_config", "special_tokens_map")
    for name in ("onnx/model.onnx", *(f"{x}.json" for x in settings)):
        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), tmp_path / Path(name).name)
    ours, theirs = on_both("fastembed", tmp_path)
    assert np.shape(ours) == (2, 384)
    assert_agree(ours, theirs, 1e-4)


def test_magika_names_a_file(on_both):
    ours, theirs = on_both("magika")
    assert ours[0] == "python"
    assert_agree(ours, theirs, 1e-4)


def test_the_speaking_demo_writes_a_sound(python, tmp_path):
    path = tmp_path / "hello.wav"
    assert str(path) in python(ROOT / "demos" / "speak.py", "Hello world.", "-o", path)
    with wave.open(str(path)) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), "<i2") / 2**15
        assert 0.5 < samples.size / sound.getframerate() < 2
    # Speech is loud, and unlike noise it changes little from one sample to the next.
    assert samples.std() > 0.05 and np.diff(samples).std() < samples.std() / 2
