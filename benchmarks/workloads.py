"""The work that every engine is given, as an ONNX file and, for ncnn, in its own format."""

import subprocess
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks import models

CHAIN = ("leaky_relu", "elu", "tanh", "gelu", "hardswish", "softplus", "sigmoid", "relu")
_LARGE, _SMALL = (1, 64, 256, 256), (1, 4, 16, 16)


class Files(NamedTuple):
    onnx: str
    # The path of ncnn's files, without .param or .bin. None if ncnn's converter fails on the model.
    ncnn: str | None
    feeds: dict[str, NDArray[Any]]


class Workload(NamedTuple):
    name: str
    prepare: Callable[[], Files]
    # The speed-ups to reach over ONNX Runtime WebGPU, ncnn and tinygrad, with the `software`
    # kernel family. 0 means no goal.
    goals: tuple[float, float, float]
    # The speed-up to reach over ONNX Runtime WebGPU with the `gpu` family. 0 means no goal.
    goal_of_gpu_kernels: float = 0


def _activations(names: tuple[str, ...]) -> Any:
    from torch import nn

    classes = {name.lower(): getattr(nn, name) for name in nn.modules.activation.__all__}
    return nn.Sequential(*(classes[name.replace("_", "")]() for name in names)).eval()


def _square_product() -> Any:
    import torch

    torch.manual_seed(0)
    return torch.nn.Linear(512, 512, bias=False).eval()


def _converted(
    stem: str, build: Callable[[], Any], shape: tuple[int, ...], onnx: Callable[[], Path] | None
) -> Files:
    base = models.CACHE / "benchmarks" / stem
    onnx_path = onnx() if onnx else base.with_suffix(".onnx")
    if not base.with_suffix(".ncnn.bin").exists():
        import torch

        base.parent.mkdir(parents=True, exist_ok=True)
        module, example = build(), (torch.zeros(shape),)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if onnx is None:
                options: dict[str, Any] = {"input_names": ["input"], "opset_version": 20}
                torch.onnx.export(module, example, onnx_path, dynamo=False, **options)
            torch.jit.trace(module, example).save(base.with_suffix(".pt"))
        pnnx = Path(sys.executable).with_name("pnnx")
        arguments = [f"{stem}.pt", f"inputshape={list(shape)}".replace(" ", ""), "fp16=0"]
        subprocess.run([pnnx, *arguments], cwd=base.parent, check=True, capture_output=True)
    feeds = {"input": np.random.default_rng(0).standard_normal(shape, np.float32)}
    return Files(str(onnx_path), f"{base}.ncnn", feeds)


def _pointwise(stem: str, names: tuple[str, ...], shape: tuple[int, ...]) -> Callable[[], Files]:
    return partial(_converted, stem, partial(_activations, names), shape, None)


def _image_model(name: str) -> Callable[[], Files]:
    module, onnx = getattr(models, f"{name}_module"), getattr(models, name)
    return partial(_converted, name, module, models.IMAGE_SHAPE, onnx)


LARGE_CHAIN = Workload("chain of eight, 4M", _pointwise("chain", CHAIN, _LARGE), (2.5, 2, 1.5))
RESNET = Workload("ResNet-18", _image_model("resnet18"), (2.5, 2.2, 2.5), 1.8)
WORKLOADS = (
    Workload("relu, 4M", _pointwise("relu", ("relu",), _LARGE), (1.3, 1.5, 1.5)),
    Workload("mish, 4M", _pointwise("mish", ("mish",), _LARGE), (2, 1.2, 1.5)),
    LARGE_CHAIN,
    Workload("chain of eight, 1k", _pointwise("small_chain", CHAIN, _SMALL), (1.2, 1, 10)),
    Workload(
        "matmul 512³",
        partial(_converted, "matmul", _square_product, (512, 512), None),
        (2.5, 1, 1.5),
    ),
    RESNET,
    Workload("MobileNetV3-small", _image_model("mobilenetv3_small"), (2.5, 3.5, 5), 3),
    Workload(
        "MiniLM, 128 tokens",
        lambda: Files(str(models.minilm()), None, models.token_feeds()),
        (4.5, 0, 2),
        1.3,
    ),
)
