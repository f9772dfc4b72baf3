"""Images as a model's inputs. The models copy their input, so `-o` shows what they were fed."""

import io
import json
import os
import random
import struct
import weakref
import zlib
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = PIXELS[..., 0]
RED_AND_CLEAR = np.where(GREY[..., None] > 127, [255, 0, 0, 255], [0, 0, 255, 0]).astype("u1")
RED_ON_WHITE = np.where(GREY[..., None] > 127, [255, 0, 0], 255)
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def save_model(graph):
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> g {graph}'), "m.onnx"
    )


def save_identity(form):
    save_model(f"({form} x) => ({form} y) {{ y = Identity(x) }}")


@pytest.fixture
def fed(gpuact):
    """What a model with an input of this form is fed, and what the command printed."""
    Image.fromarray(PIXELS).save("cat.png")

    def run(form, line):
        save_identity(form)
        done = gpuact("run", "m.onnx", *line.split(), "-o", "y.npy")
        assert (done.status, done.err) == (0, "")
        return np.load("y.npy"), done.out

    return run


def palette_with_transparency():
    image = Image.fromarray((GREY > 127).astype("u1"))
    image.putpalette([0, 0, 255, 255, 0, 0])
    return image


def rotation_tag():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


def thrice(grey):
    return np.dstack([grey] * 3)


@pytest.mark.parametrize(
    ("name", "image", "options", "expected"),
    [
        ("CAT.PNG", Image.fromarray(PIXELS), {}, PIXELS),
        ("cat", Image.fromarray(PIXELS), {"format": "BMP"}, PIXELS),
        ("cat.WebP", Image.fromarray(PIXELS), {"lossless": True}, PIXELS),
        ("grey.png", Image.fromarray(GREY), {}, thrice(GREY)),
        ("bits.png", Image.fromarray(GREY > 127), {}, thrice(255 * (GREY > 127))),
        ("deep.png", Image.fromarray(GREY.astype("u2") * 200), {}, thrice(GREY / 257 * 200)),
        ("deep.tif", Image.fromarray((GREY * 257.0).astype(">u2")), {}, thrice(GREY)),
        ("float.tif", Image.fromarray(GREY / np.float32(255)), {}, thrice(GREY)),
        ("alpha.png", Image.fromarray(RED_AND_CLEAR), {}, RED_ON_WHITE),
        ("palette.png", palette_with_transparency(), {"transparency": 0}, RED_ON_WHITE),
        ("palette.gif", palette_with_transparency(), {"transparency": 0}, RED_ON_WHITE),
        ("cmyk.tif", Image.fromarray(PIXELS).convert("CMYK"), {}, PIXELS),
        # Orientation 6 means that the stored picture must be turned clockwise.
        ("turned.png", Image.fromarray(np.rot90(PIXELS)), {"exif": rotation_tag()}, PIXELS),
        ("turned.tif", Image.fromarray(np.rot90(PIXELS)), {"exif": rotation_tag()}, PIXELS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_reads_images_as_people_have_them(fed, name, image, options, expected):
    image.save(name, **options)
    x, _ = fed("float[1, 6, 8, 3]", f"{name} --normalize none")
    assert_allclose(x[0], expected, atol=1e-3)


def test_a_phones_jpeg_is_turned_upright_and_the_command_says_so(fed):
    Image.fromarray(PIXELS).save("IMG_1.JPG", exif=rotation_tag())
    x, printed = fed("uint8[1, h, w, 3]", "IMG_1.JPG")
    with Image.open("IMG_1.JPG") as stored:
        assert_array_equal(x[0], np.rot90(np.asarray(stored), -1))
    assert "EXIF" in printed and "not resized" in printed


CHW = PIXELS.transpose(2, 0, 1)
LUMA = np.asarray(Image.fromarray(PIXELS).convert("L"))


@pytest.mark.parametrize(
    ("form", "flags", "expected"),
    [
        ("float[1, 3, 6, 8]", "", CHW[None] / 255),
        ("float[n, 3, h, w]", "--normalize signed --bgr", CHW[None, ::-1] / 127.5 - 1),
        ("float[n, 6, 8, 3]", "--normalize ImageNet", (PIXELS[None] / 255 - MEAN) / STD),
        ("float[6, 8, 3]", "--normalize caffe", PIXELS[..., ::-1] - [103.939, 116.779, 123.68]),
        ("float16[3, 6, 8]", "", (CHW / 255).astype("f2")),
        ("uint8[2, 3, 6, 8]", "", np.stack([CHW, CHW])),
        ("int32[1, 6, 8, 3]", "", PIXELS[None]),
        ("float[1, 1, 6, 8]", "--normalize 0.25/0.5", (LUMA[None, None] / 255 - 0.25) / 0.5),
        ("uint8[n, 6, 8]", "--layout nhw", LUMA[None]),
        ("uint8[1, 6, 8, 4]", "", np.dstack([PIXELS, np.full((6, 8), 255)])[None]),
        ("uint8[n, num_channels, h, w]", "", CHW[None]),
        ("uint8[?, ?, ?, ?]", "--layout NHWC", PIXELS[None]),
        ("uint8[]", "--layout NCHW", CHW[None]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_layout_and_the_type_come_from_the_model(fed, form, flags, expected):
    x, _ = fed(form, f"{flags} cat.png")
    assert x.shape == expected.shape
    assert_allclose(x, expected, atol=2e-5)


def resized(size, box=None):
    return np.asarray(Image.fromarray(PIXELS).resize(size, Image.Resampling.BICUBIC, box))


@pytest.mark.parametrize(
    ("sides", "flags", "expected", "said"),
    [
        ("5, 5", "", resized((5, 5), (1, 0, 7, 6)), "cropped to its central 6x6"),
        ("5, 5", "--resize stretch", resized((5, 5)), "stretched"),
        ("8, 8", "--resize pad", np.pad(PIXELS, [(1, 1), (0, 0), (0, 0)]), "padded"),
        ("12, w", "", resized((16, 12)), "not cropped"),
        ("side, side", "", PIXELS[:, 1:7], "cropped"),
        ("h, w", "--size w=16", resized((16, 12)), "16x12"),
        ("h, w", "--size 5", resized((5, 5), (1, 0, 7, 6)), "5x5"),
        ("12, w", "--size 16x12", resized((16, 12)), "16x12"),
        ("h, w", "", PIXELS, "as in --size 224"),
        ("?, ?", "--size x=1,12,16,3", resized((16, 12)), "16x12"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_size_comes_from_the_model_or_else_the_image(fed, sides, flags, expected, said):
    x, printed = fed(f"uint8[1, {sides}, 3]", f"cat.png {flags}")
    assert_array_equal(x[0], expected)
    assert said in printed and "NHWC" in printed and "--normalize none" in printed


def test_several_photos_are_a_batch_with_the_size_of_the_first(fed):
    Image.new("RGB", (30, 20), (1, 2, 3)).save("dog.png")
    x, _ = fed("uint8[n, h, w, 3]", "cat.png dog.png")
    assert_array_equal(x, [PIXELS, np.broadcast_to([1, 2, 3], PIXELS.shape)])


def test_a_batch_holds_few_decoded_photos_at_once(fed, monkeypatch):
    from gpuact._cli import image_files

    decode, images, alive = image_files.read_photo, [], []

    def counting(*arguments):
        photo = decode(*arguments)
        images.append(weakref.ref(photo.image))
        alive.append(sum(image() is not None for image in images))
        return photo

    monkeypatch.setattr(image_files, "read_photo", counting)
    x, _ = fed("uint8[n, 12, 16, 3]", "cat.png " * 10)
    assert len(x) == len(alive) == 10 and max(alive) <= 2


@pytest.mark.parametrize(
    "line",
    ["cat.png one.npy black.png", "b=black.png a=cat.png k=one.npy", "b.png cat.png one.npy"],
)
def test_images_and_arrays_find_their_inputs(gpuact, line):
    image = "float[1, 3, 6, 8]"
    save_model(f"({image} a, float k, {image} b) => ({image} y) {{ d = Sub(a, b) y = Add(d, k) }}")
    Image.fromarray(PIXELS).save("cat.png")
    for name in ("black.png", "b.png"):
        Image.new("L", (8, 6)).save(name)
    np.save("one.npy", 1.0)
    assert gpuact("run", "m.onnx", *line.split(), "-o", "y.npy").status == 0
    assert_allclose(np.load("y.npy")[0], CHW / 255 + 1, rtol=1e-6)


def test_an_array_is_an_array_under_any_name(fed):
    with open("array.png", "wb") as file:
        np.save(file, PIXELS)
    x, printed = fed("uint8[6, 8, 3]", "array.png")
    assert_array_equal(x, PIXELS)
    assert printed == f"y: uint8 (6, 8, 3), from {PIXELS.min()} to {PIXELS.max()}\n"


def test_explain_takes_an_image(gpuact, fed):
    save_model("(float[n, 3, h, w] x) => (float[] y) { y = Relu(x) }")
    done = gpuact("explain", "m.onnx", "cat.png", "--normalize", "imagenet")
    assert done.status == 0 and "Inputs: 'x' float32 (1, 3, 6, 8)" in done.out


@pytest.fixture
def classified(gpuact):
    """Runs a model that averages each colour and then applies `last`, and parses the table."""
    Image.new("RGB", (8, 6), (1, 3, 2)).save("green.png")
    Image.new("RGB", (8, 6), (9, 0, 0)).save("red.png")

    def run(last, line):
        save_model(
            f"(float[n, 3, 6, 8] x) => (float[] y) {{ m = GlobalAveragePool(x) y = {last} }}"
        )
        done = gpuact("run", "m.onnx", *line.split(), "--normalize", "none")
        done.rows = [row.split() for row in done.out.splitlines() if row[:7].strip().isdigit()]
        return done

    return run


@pytest.mark.parametrize("last", ["Flatten(m)", "Softmax<axis=1>(m)"])
def test_logits_and_probabilities_give_the_same_top_classes(classified, last):
    chances = np.exp([3, 2, 1]) / np.exp([3, 2, 1]).sum()
    rows = classified(last, "green.png").rows
    assert [(row[0], row[2]) for row in rows] == [(n, f"{p:.1%}") for n, p in zip("120", chances)]


def test_independent_scores_get_no_softmax(classified):
    assert classified("Sigmoid(m)", "green.png --top 1").rows == [["1", "0.95257"]]


def test_an_output_that_is_an_image_has_no_top_classes(classified):
    assert "Top" not in classified("Identity(x)", "green.png").out
    assert "--top needs" in classified("Identity(x)", "green.png --top 3").err


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "red\nvért\nblue".encode()),
        ("labels.txt", "red \r\nvért\r\nblue\r\n\r\n".encode("utf-8-sig")),
        ("labels.txt", "red\r\nvért\r\nblue\r\n".encode("utf-16")),
        ("labels.json", json.dumps(["red", "vért", "blue"]).encode()),
        ("config.json", json.dumps({"id2label": {2: "blue", 0: "red", 1: "vért"}}).encode()),
    ],
)
def test_each_photo_gets_its_label(classified, name, content):
    Path(name).write_bytes(content)
    done = classified("Flatten(m)", f"green.png red.png --top 1 --labels {name}")
    assert [row[-1] for row in done.rows] == ["vért", "red"]
    assert done.out.index("for green.png") < done.out.index("vért") < done.out.index("for red.png")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("labels.txt", b"Colours\nred\ngreen\nblue", "4 names, and the model scores 3"),
        ("labels.txt", b"red\nv\xe9rt\nblue", "UTF-8"),
        ("labels.json", b'{"1": "red"}', "holds no labels"),
        ("labels.json", b'["red",', "not valid JSON"),
    ],
)
def test_labels_that_do_not_fit_are_refused(classified, name, content, cause):
    Path(name).write_bytes(content)
    done = classified("Flatten(m)", f"green.png --labels {name}")
    assert done.refused_in_one_line and cause in done.err and not done.rows


@pytest.mark.no_adapter
def test_labels_are_counted_before_the_model_runs_if_it_declares_its_classes(gpuact):
    save_model("(float[n, 3, 6, 8] x) => (float[n, 3, 1, 1] y) { y = GlobalAveragePool(x) }")
    Image.fromarray(PIXELS).save("cat.png")
    Path("labels.txt").write_text("red\ngreen")
    done = gpuact("run", "m.onnx", "cat.png", "--labels", "labels.txt")
    assert done.refused_in_one_line and "2 names, and the model scores 3" in done.err


@pytest.mark.no_adapter
@pytest.mark.parametrize(
    ("form", "line", "cause"),
    [
        ("float[1, 3, 3, 3]", "cat.png", "--layout NCHW or --layout NHWC"),
        ("float[n, c, h, w]", "cat.png", "ambiguous"),
        ("float[]", "cat.png", "--layout"),
        ("float[1, 3, 6, 8]", "cat.png --layout NHWC", "That is NCHW"),
        ("float[1, 64, 6, 8]", "cat.png --layout NHWC", "1, 3 or 4 channels"),
        ("int8[1, 6, 8, 3]", "cat.png", "How pixels become int8"),
        ("int64[batch, tokens]", "cat.png", "Give it .npy files."),
        ("float[1, 3, 6, 8]", "cat.png --size 224", "already has another size"),
        ("float[1, 3, 6, 8]", "x.npy --size 224", "no NAME= applies to images"),
        ("int64[batch, tokens]", "cat.png", "no image input"),
        ("float[batch, tokens, 768]", "cat.png", "no image input"),
        ("float[1, 1, samples]", "cat.png", "no image input"),
        ("float[1, 64, 6, 8]", "x=cat.png", "does not take an image"),
        ("float[1, 3, 6, 8]", "cat.png cat.png", "1 image(s) at a time"),
        ("float[1, 1, 6, 8]", "cat.png --normalize imagenet", "three channels"),
        ("uint8[1, 3, 6, 8]", "cat.png --normalize imagenet", "Leave out --normalize"),
        ("float[1, 3, 6, 8]", "cat.png --normalize 0.5/0", "MEAN/STD"),
        ("float[1, 3, h, w]", "cat.png --size h=0", "no room"),
        ("float[1, 3, h, w]", "cat.png --size h=99999", "--size"),
        ("float[1, 3, 6, 8]", "x.npy --normalize imagenet", "applies to images"),
        ("float[1, 3, 6, 8]", "x.npy x=cat.png", "twice"),
    ],
)
def test_an_image_that_does_not_fit_the_model_gets_one_line(gpuact, form, line, cause):
    save_identity(form)
    Image.fromarray(PIXELS).save("cat.png")
    np.save("x.npy", CHW[None])
    done = gpuact("run", "m.onnx", *line.split())
    assert done.refused_in_one_line and cause in done.err and not done.out


def encoded(kind, **options):
    Image.fromarray(np.tile(PIXELS, (4, 4, 1))).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def png_that_claims(side):
    png = encoded("PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.no_adapter
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.png", b"", "is empty"),
        ("a.png", b"<html>Not found</html>", "damaged, or in a format"),
        ("a.csv", b"1,2,3\n", "not a .npy file"),
        ("a.eps", encoded("EPS"), "not a .npy file"),
        ("a.png", encoded("PNG")[:-40], "damaged"),
        ("a.jpg", encoded("JPEG")[:-200], "damaged"),
        ("a.png", png_that_claims(10_000), "too large"),
        ("a.png", png_that_claims(2**30), "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_gets_one_line(gpuact, recwarn, name, content, cause):
    save_identity("float[1, 3, 6, 8]")
    Path(name).write_bytes(content)
    done = gpuact("run", "m.onnx", name, "-o", "y.npy")
    assert done.refused_in_one_line and name in done.err and cause in done.err
    assert not recwarn and sorted(os.listdir()) == [name, "m.onnx"]


@pytest.mark.no_adapter
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"])
def test_a_mutated_image_is_read_or_refused_and_its_decoder_prints_nothing(kind, capfd):
    from gpuact._cli.files import FileError
    from gpuact._cli.image_files import read_photo

    rng, refused = random.Random(0), 0
    sample = encoded(kind, compression="tiff_lzw", exif=rotation_tag())
    for _ in range(40):
        content = bytearray(sample)
        for _ in range(4):
            content[rng.randrange(rng.choice([60, len(content)]))] = rng.randrange(64)
        try:
            read_photo(io.BytesIO(content), "a")
        except FileError:
            refused += 1
    assert refused and capfd.readouterr() == ("", "")
