"""The real models that the benchmarks and the tests share, built or downloaded on first use.

`python -m benchmarks.models` fetches them all. GPUACT_MODELS names the cache folder.
"""

import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

CACHE = Path(os.environ.get("GPUACT_MODELS", Path.home() / ".cache" / "gpuact" / "models"))
IMAGE_SHAPE = (1, 3, 224, 224)


def _timm() -> Any:
    # timm imports torchvision, which these models do not need. Mock it if it cannot be imported.
    try:
        import torchvision  # noqa: F401
    except (ImportError, RuntimeError):
        parts = ("", ".transforms", ".transforms.functional", ".datasets", ".ops", ".ops.misc")
        parts += (".models", ".models.feature_extraction")
        stubs = {f"torchvision{part}": mock.MagicMock() for part in parts}
        stubs["torchvision.ops.misc"].FrozenBatchNorm2d = type("FrozenBatchNorm2d", (), {})
        sys.modules.update(stubs)
    import timm

    return timm


def resnet18_module() -> Any:
    """ResNet-18 with timm's ImageNet weights, as a torch module."""
    return _timm().create_model("resnet18.a1_in1k", pretrained=True).eval()


def mobilenetv3_small_module() -> Any:
    """Has seeded random weights. Its batch norms are calibrated to keep activations in scale."""
    import torch

    torch.manual_seed(0)
    module = _timm().create_model("mobilenetv3_small_100").train()
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():
        module(torch.randn(8, *IMAGE_SHAPE[1:]))
    return module.eval()


def _exported(name: str, build: Callable[[], Any]) -> Path:
    path = CACHE / name
    if not path.exists():
        import torch

        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                build(),
                (torch.zeros(IMAGE_SHAPE),),
                f"{folder}/{name}",
                input_names=["input"],
                output_names=["output"],
                dynamic_axes={"input": {0: "batch"}, "output": {0: "batch"}},
                opset_version=17,
                dynamo=False,
            )
            os.replace(f"{folder}/{name}", path)
    return path


def resnet18() -> Path:
    return _exported("resnet18.onnx", resnet18_module)


def mobilenetv3_small() -> Path:
    return _exported("mobilenetv3_small.onnx", mobilenetv3_small_module)


def minilm() -> Path:
    """all-MiniLM-L6-v2 by Sentence Transformers, as Xenova exported it."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def image_feeds(batch: int = 1) -> dict[str, NDArray[Any]]:
    shape = (batch, *IMAGE_SHAPE[1:])
    return {"input": np.random.default_rng(0).standard_normal(shape, np.float32)}


def token_feeds(batch: int = 1, length: int = 128) -> dict[str, NDArray[Any]]:
    """Inputs for MiniLM. The first sentence fills its row. Later ones are shorter, and padded."""
    lengths = length // np.arange(1, batch + 1)
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, length)) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


if __name__ == "__main__":
    for fetch in (minilm, resnet18, mobilenetv3_small):
        print(fetch())
