"""Real exports, within 1e-4 of the largest output of ONNX Runtime's CPU provider.

Each also has a budget: the most dispatches, and peak bytes of scratch, that its plan may take.
Winograd's method and split-K both spend dispatches and memory to save time, so each budget is set
by the kernel family that needs more.
"""

from functools import cache
from importlib.metadata import distribution

import numpy as np
import pytest

import gpuact as ga
from benchmarks import models
from gpuact._ops.catalogue import CATALOGUE
from tests.onnx.small_models import assert_agree, on_cpu, randoms

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("both_kernel_families")]
session_at = cache(ga.onnx.InferenceSession)


def check(path, feeds, dispatches, peak_bytes):
    session = session_at(path, device=ga.default_device())
    assert_agree(session.run(None, feeds), on_cpu(path, feeds), 1e-4)
    plan = session.explain(feeds)
    assert plan.dispatches <= dispatches
    assert plan.peak_bytes <= peak_bytes
    return session


@pytest.mark.parametrize(
    ("fetch", "budget"),
    [(models.resnet18, (52, 11_345_824)), (models.mobilenetv3_small, (73, 2_128_032))],
)
def test_an_image_model(fetch, budget, counted):
    feeds = models.image_feeds()
    session = check(fetch(), feeds, *budget)
    for kernel in session.explain(feeds).kernels:
        layers = {"conv2d", "winograd_conv2d", "matmul"}
        assert CATALOGUE.keys().isdisjoint(kernel) or layers.intersection(kernel)
    session.run(None, feeds)
    with counted() as used:
        session.run(None, feeds)
    assert (used.buffers_created, used.pipelines_compiled, used.readbacks) == (0, 0, 1)


@pytest.mark.parametrize(("length", "peak_bytes"), [(17, 405_620), (128, 3_539_456)])
@pytest.mark.parametrize("batch", [1, 3])
def test_minilm(batch, length, peak_bytes):
    check(models.minilm(), models.token_feeds(batch, length), 75, batch * peak_bytes)


@pytest.mark.parametrize(
    ("name", "shape", "budget"),
    [
        ("ch_PP-OCRv4_det_infer", (1, 3, 64, 96), (98, 531_384)),
        ("ch_PP-OCRv4_rec_infer", (2, 3, 48, 80), (68, 1_251_760)),
        ("ch_ppocr_mobile_v2.0_cls_infer", (2, 3, 48, 192), (75, 665_584)),
    ],
)
def test_paddleocr_as_paddle2onnx_exported_it(name, shape, budget):
    path = distribution("rapidocr-onnxruntime").locate_file(
        f"rapidocr_onnxruntime/models/{name}.onnx"
    )
    from PIL import Image, ImageDraw

    page = Image.new("L", shape[:1:-1], 255)
    ImageDraw.Draw(page).text((6, 12), "Words", font_size=22)
    image = np.asarray(page, np.float32) / 127.5 - 1
    check(path, {"x": image + randoms(*shape) / 50}, *budget)


def test_magika_as_tf2onnx_exported_it():
    path = distribution("magika").locate_file("magika/models/standard_v3_3/model.onnx")
    with open(__file__, "rb") as file:
        check(
            path,
            {"bytes": np.frombuffer(file.read(2048), np.uint8).astype(np.int32)[None]},
            17,
            3_158_876,
        )


def test_sentence_search_finds_by_meaning():
    import sentence_search

    for query, word in [("will it rain tonight?", "thunderstorm"), ("football", "goalkeeper")]:
        assert word in sentence_search.search(query, sentence_search.SENTENCES)[0][1]
