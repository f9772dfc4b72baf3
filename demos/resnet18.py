"""ResNet-18, written with gpuact's layers, for the weights of timm/resnet18.a1_in1k."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageOps

import gpuact as ga

SIZE, CROP_FRACTION = 224, 0.95
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Weights = Mapping[str, np.ndarray]


class Conv:
    """A convolution, with the batch norm after it folded into its weights."""

    def __init__(self, weights: Weights, conv: str, norm: str, stride: int = 1) -> None:
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        self.weight = ga.tensor(weights[f"{conv}.weight"] * scale[:, None, None, None])
        self.bias = ga.tensor(weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale)
        self.stride = stride

    def __call__(self, x: ga.Tensor, activation: str | None = None) -> ga.Tensor:
        padding = self.weight.width // 2
        return ga.conv2d(x, self.weight, self.bias, self.stride, padding, activation=activation)


class Block:
    def __init__(self, weights: Weights, name: str) -> None:
        shrinks = f"{name}.downsample.0.weight" in weights
        self.first = Conv(weights, f"{name}.conv1", f"{name}.bn1", stride=2 if shrinks else 1)
        self.second = Conv(weights, f"{name}.conv2", f"{name}.bn2")
        self.shortcut = None
        if shrinks:
            self.shortcut = Conv(weights, f"{name}.downsample.0", f"{name}.downsample.1", stride=2)

    def __call__(self, x: ga.Tensor) -> ga.Tensor:
        skipped = self.shortcut(x) if self.shortcut else x
        return ga.relu(self.second(self.first(x, "relu")) + skipped)


class ResNet18:
    """Takes (N, H, W, 3) pixels from 0 to 255, and returns logits for ImageNet's 1,000 classes."""

    def __init__(self, weights: Weights) -> None:
        self.mean, self.std = ga.tensor(MEAN), ga.tensor(STD)
        self.stem = Conv(weights, "conv1", "bn1", stride=2)
        self.blocks = [Block(weights, f"layer{i}.{j}") for i in (1, 2, 3, 4) for j in (0, 1)]
        self.head = ga.tensor(weights["fc.weight"]), ga.tensor(weights["fc.bias"])

    def __call__(self, images: ga.Tensor) -> ga.Tensor:
        x = ((images / 255 - self.mean) / self.std).permute(0, 3, 1, 2)
        x = ga.max_pool2d(self.stem(x, "relu"), 3, stride=2, padding=1)
        for block in self.blocks:
            x = block(x)
        return ga.linear(x.mean(axis=(2, 3)), *self.head)


def central_crop(photo: Image.Image) -> np.ndarray:
    """Crops and resizes the photo to the model's input size, and returns it as a batch of one."""
    margin = (1 - CROP_FRACTION) / 2
    square = ImageOps.fit(photo, (SIZE, SIZE), Image.Resampling.BICUBIC, bleed=margin)
    return np.asarray(square, np.float32)[None]
