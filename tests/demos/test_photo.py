"""Tests of `make demo`. `make test` may lack the demo's packages, so each test imports its own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpuact as ga

pytestmark = pytest.mark.models

DEMOS = Path(__file__).parents[2] / "demos"


def run_demo(folder, *args, **environment):
    command = [sys.executable, DEMOS / "photo.py", *args]
    env = os.environ | environment
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.parametrize("prepare", [lambda model: model, ga.compile], ids=["eager", "compiled"])
def test_resnet18_gives_pytorchs_logits_in_one_submit(counted, prepare):
    import torch

    from benchmarks.models import resnet18_module
    from photo import download, open_photo
    from resnet18 import ResNet18, central_crop

    pixels = central_crop(open_photo(DEMOS / "cat.jpg"))
    model, images = prepare(ResNet18(download()[0])), ga.tensor(pixels)
    with counted() as used, ga.batch():
        logits = model(images).numpy()

    reference = resnet18_module()
    mean, std = (np.float32(reference.pretrained_cfg[key]) for key in ("mean", "std"))
    with torch.no_grad():
        expected = reference(torch.tensor((pixels / 255 - mean) / std).permute(0, 3, 1, 2)).numpy()
    assert np.abs(logits - expected).max() <= 1e-4 * expected.max()
    assert used.submits == 1


def test_the_demo_finds_the_cat(tmp_path):
    done = run_demo(tmp_path)
    assert done.returncode == 0, done.stderr
    assert str(ga.default_device()) in done.stdout and "1 submit" in done.stdout
    assert done.stdout.splitlines()[-5].endswith(" cat")


def test_offline_it_saves_the_picture_and_says_what_it_skipped(tmp_path):
    from PIL import Image

    from photo import CAPTION, PANEL

    done = run_demo(tmp_path, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path / "empty"))
    assert (done.returncode, done.stderr) == (0, "")
    assert "Skipped: could not download" in done.stdout
    sheet = np.asarray(Image.open(tmp_path / "out" / "activations.png"), float) / 127.5 - 1
    plain, steep = (sheet[CAPTION : len(sheet) // 2, i * PANEL[0] :][:, : PANEL[0]] for i in (0, 1))
    np.testing.assert_allclose(steep, np.tanh(3 * plain), atol=1 / 127.5)


@pytest.mark.parametrize(("mode", "grey"), [("L", 128), ("I;16", 128 * 256), ("LA", (128, 255))])
def test_photos_of_other_depths_keep_their_brightness(tmp_path, mode, grey):
    from PIL import Image

    from photo import open_photo

    Image.new(mode, (3, 2), grey).save(tmp_path / "grey.png")
    assert open_photo(tmp_path / "grey.png").getpixel((0, 0)) == (128, 128, 128)


def test_a_file_that_is_no_photo_is_one_line(tmp_path):
    done = run_demo(tmp_path, __file__)
    assert done.returncode == 1 and done.stderr.count("\n") == 1
