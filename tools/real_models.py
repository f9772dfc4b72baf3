"""Speech models and an optimised MiniLM, fetched or made on first use, and feeds for them.

Run: python -m tools.real_models
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.models import minilm
from tools.decoder_exports import cached, run

_VOICES, _VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
HELLO_WORLD = "həlˈoʊ wˈɜːld."


def piper() -> Path:
    """Piper's LJ Speech voice. Its settings are at the same path with ".json" appended."""
    from huggingface_hub import hf_hub_download

    hf_hub_download(_VOICES, f"{_VOICE}.json")
    return Path(hf_hub_download(_VOICES, _VOICE))


def piper_feeds(phonemes: str = HELLO_WORLD) -> dict[str, NDArray[Any]]:
    """Inputs for Piper, with both noise scales at 0 so that every engine gives the same audio."""
    table = json.loads(Path(f"{piper()}.json").read_text("utf-8"))["phoneme_id_map"]
    ids = [table[sound][0] for sound in "_".join(f"^{phonemes}$")]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def minilm_optimised() -> Path:
    """MiniLM with the fused nodes that ONNX Runtime's optimiser for transformers writes."""

    def optimise(path: Path) -> None:
        from onnxruntime.transformers.optimizer import optimize_model

        model = optimize_model(str(minilm()), "bert", num_heads=12, hidden_size=384, opt_level=0)
        model.save_model_to_file(str(path))

    return cached("minilm_optimised.onnx", optimise)


def silero() -> Path:
    """The folder with the ONNX files of the Silero voice detector, which come in its wheel."""

    def install(folder: Path) -> None:
        run(sys.executable, "-m", "pip", "install", "--no-deps", "-t", folder, "silero-vad==6.3")

    return cached("silero", install) / "silero_vad" / "data"


def minilm_optimised_int8() -> Path:
    """The optimised MiniLM, after ONNX Runtime's dynamic quantiser has rewritten its nodes."""

    def quantise(path: Path) -> None:
        from onnx import TensorProto
        from onnxruntime.quantization import quantize_dynamic

        # ONNX's shape inference cannot give the types of the fused nodes' results.
        options = {"DefaultTensorType": TensorProto.FLOAT}
        quantize_dynamic(minilm_optimised(), path, reduce_range=True, extra_options=options)

    return cached("minilm_optimised_int8.onnx", quantise)


if __name__ == "__main__":
    for fetch in (piper, minilm_optimised, minilm_optimised_int8, silero):
        print(fetch())
