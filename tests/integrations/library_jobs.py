"""One job for each library that is written for ONNX Runtime. None is given any other help.

Run: python library_jobs.py gpuact|onnxruntime JOB OUTPUT.npz [FILE...]
"""

import sys
from importlib.metadata import distribution
from pathlib import Path

import numpy as np


def piper(model):
    from piper import PiperVoice, SynthesisConfig

    quiet = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    sentences = PiperVoice.load(model).synthesize("Hello world. Goodbye.", quiet)
    return [sentence.audio_float_array for sentence in sentences]


def rapidocr():
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    page = Image.new("RGB", (256, 128), "white")
    ImageDraw.Draw(page).text((16, 16), "Portable GPU\nInvoice 2048", "black", font_size=32)
    # Name the models that RapidOCR ships with, so that it cannot download newer ones.
    folder = Path(distribution("rapidocr").locate_file("rapidocr/models"))
    settings = {
        f"{stage}.model_path": str(next(folder.glob(f"*_{stage.lower()}_*.onnx")))
        for stage in ("Det", "Cls", "Rec")
    }
    found = RapidOCR(params=settings | {"Det.limit_side_len": 128})(page)
    return [np.array(found.txts), np.int64(found.boxes), np.float32(found.scores)]


def fastembed(folder):
    from fastembed import TextEmbedding

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = TextEmbedding(name, cache_dir=folder, specific_model_path=folder)
    return list(model.embed(["The cat sat on the mat.", "They are fast."]))


def magika():
    from magika import Magika

    found = Magika().identify_bytes(Path(__file__).read_bytes())
    return [np.array(str(found.output.label)), np.float32(found.score)]


if __name__ == "__main__":
    engine, job, output, *files = sys.argv[1:]
    import gpuact as ga

    if engine == "gpuact":
        ga.onnx.replace_onnxruntime()
    np.savez(output, *globals()[job](*files))
    assert engine != "gpuact" or ga.stats().dispatches, "nothing ran on the device"
