"""Real quantised models, fetched or made on first use.

There is one for each form that ONNX Runtime's quantiser writes: dynamic, QDQ and QOperator.

Run: python -m tools.quantized_models
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.models import IMAGE_SHAPE, resnet18
from tools.decoder_exports import cached

# The allowed error, as a fraction of the largest output. Every activation is rounded to 8 bits, so
# two correct engines can differ by this much.
TOLERANCE = 5e-2
_CALIBRATION_IMAGES = 4
_SQUARE = 32


def minilm_int8() -> Path:
    """all-MiniLM-L6-v2 in the dynamic form, as Xenova quantised it."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))


def squares(seed: int = 0) -> dict[str, NDArray[Any]]:
    """An image of coloured squares. Noise would be averaged away in the first layers."""
    batch, channels, height, width = IMAGE_SHAPE
    shape = (batch, channels, height // _SQUARE, width // _SQUARE)
    colours = np.random.default_rng(seed).standard_normal(shape, np.float32)
    return {"input": colours.repeat(_SQUARE, 2).repeat(_SQUARE, 3)}


def _quantize_resnet(path: Path, form: str, activations: str) -> None:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = map(squares, range(_CALIBRATION_IMAGES))

        def get_next(self) -> Any:
            return next(self.feeds, None)

    quantization.quantize_static(
        resnet18(),
        path,
        Reader(),
        quantization.QuantFormat[form],
        per_channel=True,
        # Without this, ONNX Runtime's own 8-bit products saturate on some processors.
        reduce_range=True,
        activation_type=quantization.QuantType[activations],
    )


def resnet18_qdq() -> Path:
    return cached("resnet18_qdq.onnx", partial(_quantize_resnet, form="QDQ", activations="QInt8"))


def resnet18_qoperator() -> Path:
    make = partial(_quantize_resnet, form="QOperator", activations="QUInt8")
    return cached("resnet18_qoperator.onnx", make)


if __name__ == "__main__":
    for fetch in (minilm_int8, resnet18_qdq, resnet18_qoperator):
        print(fetch())
