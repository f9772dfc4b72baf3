"""`gpuact tune`, from its arguments to what a later session runs."""

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import gpuact as ga
from gpuact._cli import tune, workloads
from gpuact._engine import race, winners
from gpuact._engine.replay import recording
from tests.conftest import open_device
from tests.onnx import tiny_decoders
from tests.tuning.conftest import Made

ONE_KERNEL = "(float[batch, 1000] x) => (float[batch, 1000] y) { y = Tanh(x) }"
TWO_SEGMENTS = """(float[1, 1000] x, int64[1] n) => (float[1, m] y) {
    a = Tanh(x)
    total = ReduceMax <keepdims=0> (a)
    rounded = Ceil(total)
    one = Cast <to=7> (rounded)
    count = Add(one, n)
    first = Constant <value_ints=[1]> ()
    repeats = Concat <axis=0> (first, count)
    tiled = Tile(a, repeats)
    y = Relu(tiled)
}"""


def save(graph):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> g {graph}')
    onnx.save(model, "m.onnx")


def later_plan(**feeds):
    session = ga.onnx.InferenceSession("m.onnx", device=open_device())
    return session.run(None, feeds)[0], session.explain(feeds).wgsl()


@pytest.fixture(autouse=True)
def whole_model(monkeypatch):
    """Fakes the whole model's time, untuned and tuned. Returns the times for a test to change."""
    said, real = {"untuned": 0.3, "tuned": 0.2}, tune._seconds
    monkeypatch.setattr(tune, "_LEAST_SECONDS", 0)

    def seconds(device, programs, task, choose):
        real(device, programs, task, choose)
        sources = [x.source for p in programs for group in p.plan.launches for x in group]
        return said["tuned" if any("Made to take 1" in x for x in sources) else "untuned"]

    monkeypatch.setattr(tune, "_seconds", seconds)
    return said


def test_the_fastest_right_variant_is_used_later_until_a_reset(gpuact, offer):
    offer(Made(2), Made(1.5), Made(1), Made(0.5, "short"), Made(0.5, "refused"))
    save(ONE_KERNEL)
    done = gpuact("tune", "m.onnx")
    assert done.status == 0 and "100%" in done.err
    assert "'x' float32 (1, 1000) (made up)" in done.out
    assert "A run: 300 ms untuned, 200 ms tuned, 1.50 times as fast." in done.out
    assert done.out.count("Left out") == 2
    x = np.linspace(-2, 2, 1000, dtype="f4")[None]
    y, wgsl = later_plan(x=x)
    assert "Made to take 1\n" in wgsl
    assert_allclose(y, np.tanh(x), 1e-6)

    (winners.root() / "notes").touch()
    assert "Removed 1 " in gpuact("tune", "--reset").out
    assert "Made to take 2" in later_plan(x=x)[1] and (winners.root() / "notes").exists()


def test_it_tunes_at_the_size_of_an_image(gpuact, offer):
    offer(Made(2), Made(1))
    save("(float[batch, 3, height, width] x) => (float[] y) { y = Tanh(x) }")
    Image.new("RGB", (20, 10), "teal").save("cat.png")
    done = gpuact("tune", "m.onnx", "cat.png", "--normalize", "imagenet")
    assert done.status == 0 and "Inputs: 'x' float32 (1, 3, 10, 20)\n" in done.out


def test_every_segment_is_tuned(gpuact, offer):
    offer(Made(2), Made(1))
    save(TWO_SEGMENTS)
    np.save("n.npy", [2])
    assert "(made up: 'x')" in gpuact("tune", "m.onnx", "n=n.npy").out
    y, wgsl = later_plan(x=np.ones((1, 1000), "f4"), n=np.array([2]))
    assert y.shape == (1, 3000) and "Made to take 1" in wgsl and "Made to take 2" not in wgsl


def test_winners_that_slow_the_whole_model_are_not_kept(gpuact, offer, whole_model):
    offer(Made(2), Made(1))
    save(ONE_KERNEL)
    whole_model["tuned"] = 0.4
    assert "not kept" in gpuact("tune", "m.onnx").out
    assert not winners.Winners(ga.default_device())


def test_ctrl_c_keeps_what_has_been_tuned(gpuact, offer, monkeypatch):
    offer(Made(2), Made(1))
    save("(float[500] x, float[2000] z) => (float[500] y, float[2000] w) { y=Tanh(x) w=Relu(z) }")
    real, started = race.race, []

    def interrupted(*args):
        started.append(args)
        if len(started) == 2:
            raise KeyboardInterrupt
        return real(*args)

    monkeypatch.setattr(race, "race", interrupted)
    done = gpuact("tune", "m.onnx")
    assert done.status == 130 and "after 1 of 2 kernels" in done.err
    assert len(winners.Winners(ga.default_device())) == 1


def test_a_cache_that_cannot_be_written_is_refused_before_the_model_is_read(gpuact, cache):
    cache.touch()
    done = gpuact("tune", "missing.onnx")
    assert done.refused_in_one_line and "Set GPUACT_CACHE_DIR" in done.err
    assert ga.relu(ga.tensor([-1.0], device=open_device())).numpy() == 0


@pytest.mark.parametrize(
    ("graph", "args", "advice"),
    [
        ("(float[b, tokens, 8] x) => (float[] y) { y = Relu(x) }", [], "as --size tokens=N,"),
        ("(float[?, 3, ?] x) => (float[] y) { y = Relu(x) }", [], "--size x=N,3,N"),
        ("(float[1] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }", [], "Give real ones"),
        (ONE_KERNEL, ["--size", "rows=2"], "neither the shape"),
        ("(float[n] x) => (float[] y) { y = Relu(x) }", ["--size", "n=0"], "no elements"),
        ("(float[2] x) => (float[] y) { y = Relu(x) }", ["nan.npy"], "all NaN"),
        (ONE_KERNEL, ["--max-length", "9"], "for a language model"),
    ],
)
def test_what_cannot_be_made_up_is_asked_for(gpuact, graph, args, advice):
    save(graph)
    np.save("nan.npy", np.full(2, np.nan))
    done = gpuact("tune", "m.onnx", *args)
    assert done.status == 1 and advice in done.err and done.err.count("\n") == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["", "model.onnx"])
def test_a_language_model_is_tuned_on_every_plan_that_generating_takes(tmp_path, name):
    tiny_decoders.grouped(tmp_path / "export")
    device = ga.default_device()

    def keys(work):
        with recording(device) as calls:
            work()
        schedule = race.Schedule(device, calls.values())
        return {key for _, chosen in schedule._groups for key in chosen.values()}

    def talk():
        model = ga.onnx.LanguageModel(tmp_path / "export", 400)
        for length in (1, 20, 150, 390):
            list(model.generate([length % 100] * length, 3))

    workload = workloads.load_workload(str(tmp_path / "export" / name), [], [], 400, print)
    assert keys(talk) <= keys(workload.exercise)
    for task in workload.tasks:
        task.run()
