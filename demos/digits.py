"""Train a convolutional network on handwritten digits with each of several activations."""

import argparse
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import gpuact as ga

ACTIVATIONS = ("relu", "tanh", "gelu", "mish", "selu")
# Two convolutions of the 8 × 8 image, then a linear layer on their result after pooling to 4 × 4.
WEIGHT_SHAPES = ((16, 1, 3, 3), (32, 16, 3, 3), (10, 32 * 4 * 4))
EPOCHS, BATCH, RATE, MOMENTUM = 10, 64, 0.05, 0.9


class Result(NamedTuple):
    losses: list[float]
    held_out_accuracy: float


def initial_parameters(rng: np.random.Generator) -> list[NDArray[np.float32]]:
    """Returns a flat list: a random weight and a zero bias for each layer in turn."""
    arrays = []
    for shape in WEIGHT_SHAPES:
        arrays += [rng.normal(0, math.prod(shape[1:]) ** -0.5, shape), np.zeros(shape[0])]
    return [array.astype(np.float32) for array in arrays]


def logits(parameters: list[ga.Tensor], images: ga.Tensor, activation: str) -> ga.Tensor:
    *convolutions, last = zip(parameters[::2], parameters[1::2])
    x = images
    for weight, bias in convolutions:
        x = ga.conv2d(x, weight, bias, padding=1, activation=activation)
    return ga.linear(ga.max_pool2d(x, 2).reshape(len(x), -1), *last)


def loss(
    parameters: list[ga.Tensor], images: ga.Tensor, one_hot: ga.Tensor, activation: str
) -> ga.Tensor:
    return -(ga.log_softmax(logits(parameters, images, activation)) * one_hot).sum() / len(images)


@ga.compile
def step(
    parameters: list[ga.Tensor],
    velocities: list[ga.Tensor],
    images: ga.Tensor,
    one_hot: ga.Tensor,
    activation: str,
) -> tuple[list[ga.Tensor], list[ga.Tensor], ga.Tensor]:
    """One step of SGD with momentum. Returns the new parameters and velocities, and the loss.

    `ga.compile` fuses and plans the forward pass, the backward pass and the update together.
    """
    value, gradients = ga.value_and_grad(loss)(parameters, images, one_hot, activation)
    velocities = [MOMENTUM * v + g for v, g in zip(velocities, gradients)]
    return [p - RATE * v for p, v in zip(parameters, velocities)], velocities, value


def split_digits() -> list[NDArray[np.generic]]:
    """Returns the training images, held-out images, training labels and held-out labels.

    Pixels are scaled to lie between −1 and 1.
    """
    # Imported here, so that the benchmarks can import `step` without scikit-learn.
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    pixels, labels = load_digits(return_X_y=True)
    images = pixels.reshape(-1, 1, 8, 8) / 8 - 1
    return list(train_test_split(images, labels, test_size=0.25, stratify=labels, random_state=0))


def train(activation: str) -> Result:
    images, held_images, labels, held_labels = split_digits()
    one_hot, rng = np.eye(10)[labels], np.random.default_rng(0)
    parameters = [ga.tensor(array) for array in initial_parameters(rng)]
    velocities = [ga.tensor(np.zeros(parameter.shape)) for parameter in parameters]
    losses = []
    for _ in range(EPOCHS):
        order, values = rng.permutation(len(images))[: len(images) // BATCH * BATCH], []
        for rows in order.reshape(-1, BATCH):
            batch = ga.tensor(images[rows]), ga.tensor(one_hot[rows])
            parameters, velocities, value = step(parameters, velocities, *batch, activation)
            values.append(value)
        # Reading a loss waits for the device, so read them all at the end of the epoch.
        losses.append(float(np.mean([value.item() for value in values])))
    guesses = logits(parameters, ga.tensor(held_images), activation).numpy().argmax(axis=1)
    return Result(losses, float(np.mean(guesses == held_labels)))


def plot(results: dict[str, Result]) -> Figure:
    figure = Figure(figsize=(7, 4.2), dpi=130, layout="constrained")
    axes = figure.add_subplot(xlabel="epoch", ylabel="training loss", yscale="log")
    for name, (losses, accuracy) in results.items():
        axes.plot(range(1, len(losses) + 1), losses, label=f"{name}: {accuracy:.1%} held out")
    axes.set_title("Handwritten digits, with two convolutions and a linear layer")
    axes.legend(frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("activations", nargs="*", default=ACTIVATIONS)
    parser.add_argument("-o", "--output", type=Path, default=Path("out/digits.png"))
    args = parser.parse_args()
    try:
        names = [ga.activation(name).name for name in args.activations]
    except ga.GpuactError as error:
        parser.error(str(error))

    print(f"Adapter: {ga.default_device()}")
    results = {}
    for name in names:
        losses, accuracy = results[name] = train(name)
        print(f"{name:>12}: loss {losses[-1]:.4f}, {accuracy:.1%} of held-out digits", flush=True)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    plot(results).savefig(args.output)
    print(f"Saved the loss curves as {args.output}")


if __name__ == "__main__":
    main()
