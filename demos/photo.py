"""Filter a photo with chains of activations, then classify it with ResNet-18."""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageOps
from safetensors.numpy import load_file

import gpuact as ga
from resnet18 import ResNet18, Weights, central_crop

PANEL, CAPTION, COLUMNS = (450, 300), 30, 3

# Each chain takes pixel values between −1 and 1, and returns values in that range.
CHAINS = {
    "x": lambda x: x,
    "tanh(3 * x)": lambda x: ga.tanh(3 * x),
    "relu6(12 * x + 3) / 3 - 1": lambda x: ga.relu6(12 * x + 3) / 3 - 1,
    "tanh(4 * softshrink(x, 0.25))": lambda x: ga.tanh(4 * ga.softshrink(x, 0.25)),
    "-tanh(2 * mish(2 * x))": lambda x: -ga.tanh(2 * ga.mish(2 * x)),
    "1 - 2 * softsign(abs(6 * x))": lambda x: 1 - 2 * ga.softsign(ga.abs(6 * x)),
}


def open_photo(path: Path) -> Image.Image:
    with Image.open(path) as stored:
        photo = ImageOps.exif_transpose(stored)
    if photo.mode.startswith("I;16"):
        # Scale 16-bit grey to 8 bits first. `convert` would clip every value above 255 to white.
        photo = photo.point(lambda value: value / 256)
    on_white = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return on_white.convert("RGB")


def filtered(photo: Image.Image) -> Image.Image:
    """Returns a sheet of captioned panels, one for the result of each chain."""
    pixels = ga.tensor(np.asarray(ImageOps.contain(photo, PANEL)), "float32")
    with ga.batch():
        x = pixels / 127.5 - 1
        panels = [(ga.compile(chain)(x) * 127.5 + 128).astype("uint8") for chain in CHAINS.values()]
    width, height = PANEL[0], pixels.shape[0] + CAPTION
    sheet = Image.new("RGB", (COLUMNS * width, len(CHAINS) // COLUMNS * height), "white")
    for index, (caption, panel) in enumerate(zip(CHAINS, panels)):
        left, top = index % COLUMNS * width, index // COLUMNS * height
        sheet.paste(Image.fromarray(panel.numpy()), (left, top + CAPTION))
        ImageDraw.Draw(sheet).text((left + 8, top + 5), caption, "black", font_size=18)
    return sheet


def download() -> tuple[Weights, dict[str, str]]:
    """Returns the weights and the class names. Only the first run downloads them."""
    config = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    return weights, json.loads(config.read_text(encoding="utf-8"))["id2label"]


def classify(photo: Image.Image, weights: Weights, labels: dict[str, str]) -> None:
    model, images = ResNet18(weights), ga.tensor(central_crop(photo))
    predict = ga.compile(lambda x: ga.softmax(model(x)))
    for run in ("First run, compiling its shaders", "Second run"):
        print(f"  {run}: ", end="", flush=True)
        ga.synchronize()
        before, start = ga.stats(), time.perf_counter()
        with ga.batch():
            # Reading back inside the batch puts the work and the readback in one submit.
            probabilities = predict(images).numpy()[0]
        seconds, after = time.perf_counter() - start, ga.stats()
        dispatches, submits = after.dispatches - before.dispatches, after.submits - before.submits
        print(f"{seconds * 1000:,.0f} ms, {dispatches} dispatches, {submits} submit(s)")
    print()
    for index in np.argsort(-probabilities)[:5]:
        print(f"  {probabilities[index]:6.1%}  {labels[str(index)]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, default=Path(__file__).with_name("cat.jpg"))
    parser.add_argument("-o", "--output", type=Path, default=Path("out/activations.png"))
    args = parser.parse_args()
    try:
        photo = open_photo(args.photo)
    except (OSError, Image.DecompressionBombError) as error:
        sys.exit(f"Could not read {args.photo} as a photo: {error}")

    print(f"Adapter: {ga.default_device()}\n")
    args.output.parent.mkdir(parents=True, exist_ok=True)
    filtered(photo).save(args.output)
    print(f"1. Saved {args.photo.name} through {len(CHAINS) - 1} chains as {args.output}\n")

    print(f"2. Classifying {args.photo.name} with ResNet-18", flush=True)
    try:
        weights, labels = download()
    except Exception as error:
        # The Hub's client raises the errors of its HTTP library, which depends on its version.
        print(f"  Skipped: could not download the weights (47 MB) from huggingface.co. {error}")
    else:
        classify(photo, weights, labels)


if __name__ == "__main__":
    main()
