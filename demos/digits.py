"""Train a small network on handwritten digits with each of several activations."""

import argparse
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import gpuact as ga

ACTIVATIONS = ("relu", "tanh", "gelu", "mish", "selu")
WIDTHS = (64, 64, 32, 10)
EPOCHS, BATCH, RATE, MOMENTUM = 25, 64, 0.05, 0.9


class Result(NamedTuple):
    losses: list[float]
    held_out_accuracy: float


def initial_parameters(rng: np.random.Generator) -> list[ga.Tensor]:
    """Each layer's weight, then its bias."""
    arrays = []
    for inputs, outputs in pairwise(WIDTHS):
        arrays += [rng.normal(0, inputs**-0.5, (outputs, inputs)), np.zeros(outputs)]
    return [ga.tensor(array) for array in arrays]


def logits(parameters: list[ga.Tensor], pixels: ga.Tensor, activation: str) -> ga.Tensor:
    x = pixels / 8 - 1
    *hidden, last = zip(parameters[::2], parameters[1::2])
    for weight, bias in hidden:
        x = ga.linear(x, weight, bias, activation)
    return ga.linear(x, *last)


def loss(
    parameters: list[ga.Tensor], pixels: ga.Tensor, one_hot: ga.Tensor, activation: str
) -> ga.Tensor:
    return -(ga.log_softmax(logits(parameters, pixels, activation)) * one_hot).sum(axis=1).mean()


@ga.compile
def step(
    parameters: list[ga.Tensor],
    velocities: list[ga.Tensor],
    pixels: ga.Tensor,
    one_hot: ga.Tensor,
    activation: str,
) -> tuple[list[ga.Tensor], list[ga.Tensor]]:
    """The forward pass, the backward pass and the update, fused and planned as one program."""
    gradients = ga.grad(loss)(parameters, pixels, one_hot, activation)
    velocities = [MOMENTUM * v + g for v, g in zip(velocities, gradients)]
    return [p - RATE * v for p, v in zip(parameters, velocities)], velocities


def train(activation: str) -> Result:
    pixels, labels = load_digits(return_X_y=True)
    pixels, held_pixels, labels, held_labels = train_test_split(
        pixels, labels, test_size=0.25, stratify=labels, random_state=0
    )
    one_hot, rng = np.eye(10)[labels], np.random.default_rng(0)
    parameters = initial_parameters(rng)
    velocities = [ga.tensor(np.zeros(parameter.shape)) for parameter in parameters]
    losses = []
    for _ in range(EPOCHS):
        order = rng.permutation(len(pixels))[: len(pixels) // BATCH * BATCH]
        for rows in order.reshape(-1, BATCH):
            batch = ga.tensor(pixels[rows]), ga.tensor(one_hot[rows])
            parameters, velocities = step(parameters, velocities, *batch, activation)
        losses.append(loss(parameters, ga.tensor(pixels), ga.tensor(one_hot), activation).item())
    guesses = logits(parameters, ga.tensor(held_pixels), activation).numpy().argmax(axis=1)
    return Result(losses, float(np.mean(guesses == held_labels)))


def plot(results: dict[str, Result]) -> Figure:
    figure = Figure(figsize=(7, 4.2), dpi=130, layout="constrained")
    axes = figure.add_subplot(xlabel="epoch", ylabel="training loss", yscale="log")
    for name, (losses, accuracy) in results.items():
        axes.plot(range(1, len(losses) + 1), losses, label=f"{name}: {accuracy:.1%} held out")
    axes.set_title(f"Handwritten digits, with layers of {WIDTHS}")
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
        print(f"{name:>12}: loss {losses[-1]:.4f}, {accuracy:.1%} of held-out rows", flush=True)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    plot(results).savefig(args.output)
    print(f"Saved the loss curves as {args.output}")


if __name__ == "__main__":
    main()
