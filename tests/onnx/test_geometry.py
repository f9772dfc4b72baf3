"""Seeded random attributes for the operators whose index arithmetic is easiest to get wrong."""

import random

import pytest

import gpuact as ga
from tests.onnx.small_models import (
    assert_agree,
    floats,
    ints,
    make_model,
    on_cpu,
    randoms,
)


def node(op, inputs, **attributes):
    spelled = ", ".join(f"{key}={value!r}" for key, value in attributes.items()).replace("'", '"')
    return f"y = {op}<{spelled}>({inputs})"


def window(rng):
    op = rng.choice(["Conv", "ConvTranspose", "ConvTranspose", "MaxPool", "AveragePool"])
    axes = rng.choice([1, 2, 2])
    taps, strides = ([rng.randint(1, 4) for _ in range(axes)] for _ in range(2))
    attributes = {"kernel_shape": taps, "strides": strides}
    if rng.random() < 0.4:
        attributes["auto_pad"] = rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
        if "Pool" in op:
            # ONNX Runtime pads by a negative amount where a stride is longer than the window.
            attributes["strides"] = list(map(min, strides, taps))
    else:
        attributes["pads"] = [rng.randrange(size) for size in taps * 2]
        attributes["dilations"] = [rng.choice([1, 1, 2]) for _ in taps]
    x = randoms(2, 4, *(rng.randint(7, 11) for _ in taps))
    if "Pool" in op:
        attributes |= {"ceil_mode": rng.randrange(2)} if "pads" in attributes else {}
        attributes |= {"count_include_pad": rng.randrange(2)} if op == "AveragePool" else {}
        return node(op, "x", **attributes), x, {}
    groups = rng.choice([1, 2, 4])
    if op == "ConvTranspose" and "pads" in attributes:
        attributes["output_padding"] = [rng.randrange(stride) for stride in strides]
    w = randoms(4, 4 // groups, *taps)
    return node(op, "x, w, b", group=groups, **attributes), x, {"w": w, "b": randoms(4)}


def resize(rng):
    mode = rng.choice(["nearest", "nearest", "linear", "cubic"])
    transforms = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    attributes = {"mode": mode, "coordinate_transformation_mode": rng.choice(transforms)}
    if mode == "nearest":
        # Not "ceil": ONNX Runtime's float32 error rounds a coordinate of exactly 3 up to 4.
        roundings = ["floor", "round_prefer_floor", "round_prefer_ceil"]
        attributes["nearest_mode"] = rng.choice(roundings)
    x = randoms(1, 2, rng.randint(4, 12), rng.randint(4, 12))
    if rng.random() < 0.5:
        scales = floats(1, 1, *rng.choices([0.3, 0.5, 0.6, 0.7, 1, 1.1, 1.5, 2, 3], k=2))
        return node("Resize", "x, , s", **attributes), x, {"s": scales}
    sizes = ints(1, 2, rng.randint(1, 20), rng.randint(1, 20))
    return node("Resize", "x, , , s", **attributes), x, {"s": sizes}


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_resize_that_keeps_the_shape_agrees_with_onnx_runtime(mode):
    feeds = {"x": randoms(1, 2, 8, 6)}
    nodes = node("Resize", "x, , s", mode=mode, nearest_mode="floor")
    model = make_model(nodes, feeds, opset=19, s=floats(1, 1, 1.1, 1.1))
    assert_agree(ga.onnx.InferenceSession(model).run(None, feeds), on_cpu(model, feeds))


def slice_(rng):
    starts, ends = (ints(*rng.choices([*range(-7, 8), -(2**63)], k=2)) for _ in range(2))
    steps = ints(*rng.choices([-3, -1, 1, 2, 2**40], k=2))
    return "y = Slice(x, a, b, , c)", randoms(5, 4), {"a": starts, "b": ends, "c": steps}


def pad(rng):
    mode = rng.choice(["constant", "edge", "reflect", "wrap"])
    pads = ints(*rng.choices([-1, 0, 1, 2], k=4))
    return node("Pad", "x, p", mode=mode), randoms(5, 6), {"p": pads}


@pytest.mark.parametrize("count", [12, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("draw", [window, resize, slice_, pad])
def test_random_attributes_agree_with_onnx_runtime(draw, count):
    faults, refused = [], 0
    for seed in range(count):
        nodes, x, constants = draw(random.Random(seed))
        model = make_model(nodes, {"x": x}, opset=19, **constants)
        try:
            assert_agree(
                ga.onnx.InferenceSession(model).run(None, {"x": x}), on_cpu(model, {"x": x})
            )
        except NotImplementedError:
            refused += 1
        except AssertionError:
            faults.append(f"{nodes} on {x.shape}, {[c for c in constants.values() if c.ndim == 1]}")
    assert not faults, "\n".join(faults)
    assert refused <= count / 3
