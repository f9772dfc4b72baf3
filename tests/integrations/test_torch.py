"""PyTorch's eager results are the truth."""

import subprocess
import sys

import numpy as np
import pytest

import gpuact as ga

pytestmark = pytest.mark.torch


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()
    return torch


@pytest.fixture
def check(torch):
    def agrees(compiled, original, *args):
        with torch.no_grad():
            torch.testing.assert_close(compiled(*args), original(*args), rtol=1e-4, atol=1e-5)

    return agrees


def small_cnn(nn):
    norm = nn.BatchNorm2d(8)
    norm.running_mean.uniform_(-1, 1)
    norm.running_var.uniform_(0.5, 2)
    layers = [nn.Conv2d(3, 8, 3), norm, nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Mish()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)).eval()


def test_a_cnn_runs_on_the_device_at_any_batch_size(torch, check, counted):
    model = small_cnn(torch.nn)
    compiled = torch.compile(model, backend="gpuact", fullgraph=True)
    for batch in (2, 3, 5):
        check(compiled, model, torch.randn(batch, 3, 12, 12))
    with counted() as used:
        check(compiled, model, torch.randn(5, 3, 12, 12))
    assert used.dispatches > 0
    assert (used.uploads, used.submits, used.pipelines_compiled) == (1, 1, 0)


def test_a_transformer_layer_runs_in_inference_mode(torch, check):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)
    model = torch.nn.Sequential(torch.nn.Embedding(50, 16), layer).eval()
    with torch.inference_mode():
        check(torch.compile(model, backend="gpuact"), model, torch.randint(50, (2, 7)))


def test_results_keep_their_structure_and_numbers_may_change(torch, check):
    def function(x, unused, scale):
        y = torch.tanh(x.T * scale)
        return {"y": y, "again": y, "best": x.argmax(1), "sum": x.sum(), "rows": x.shape[0] + 1}

    compiled = torch.compile(function, backend="gpuact", dynamic=True)
    for rows, scale in [(3, 2), (4, 3)]:
        check(compiled, function, torch.randn(rows, 5), torch.ones(2), scale)


def test_changed_weights_and_other_instances_are_seen(torch, check):
    models = [torch.nn.Sequential(torch.nn.Linear(4, 3)) for _ in range(2)]
    compiled = [torch.compile(model, backend="gpuact") for model in models]
    x = torch.randn(2, 4)
    check(compiled[0], models[0], x)
    check(compiled[1], models[1], x)
    models[0][0].weight.data[1, 2] += 1
    check(compiled[0], models[0], x)


def test_frozen_weights_are_read_once(torch):
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 3)), torch.randn(2, 4)
    compiled = torch.compile(model, backend="gpuact", options={"frozen_weights": True})
    first = compiled(x)
    model[0].weight.data.zero_()
    assert torch.equal(compiled(x), first)


def test_a_write_to_an_argument_reaches_the_caller(torch):
    x = torch.tensor([-1.0, 2.0])
    y = torch.compile(lambda x: x.relu_() + 1, backend="gpuact")(x)
    assert (x.tolist(), y.tolist()) == ([0, 2], [1, 3])


def test_training_is_refused(torch):
    model, x = small_cnn(torch.nn), torch.randn(2, 3, 12, 12)
    with pytest.raises(ga.GpuactError, match="for inference"):
        torch.compile(model, backend="gpuact")(x).sum().backward()
    with pytest.raises(ga.GpuactError, match=r"model\.eval\(\)"):
        torch.compile(model.train(), backend="gpuact")(x)


@pytest.mark.parametrize(("op", "named"), [("lgamma", "lgamma"), ("digamma", "digamma")])
def test_an_unsupported_op_is_named(torch, op, named):
    function = getattr(torch, op)
    with pytest.raises(ga.GpuactError, match=named):
        torch.compile(lambda x: function(x) + 1, backend="gpuact")(torch.ones(3, 3))


def test_a_graph_break_is_not_silent(torch):
    def function(x):
        return x + 1 if x.sum() > 0 else x - 1

    with pytest.warns(UserWarning, match="PyTorch runs what lies between"):
        assert torch.compile(function, backend="gpuact")(torch.ones(2)).tolist() == [2, 2]


def test_the_backend_is_found_with_no_import_and_writes_nothing():
    script = """
import torch
model = torch.compile(torch.nn.Sequential(torch.nn.ReLU6()), backend="gpuact")
print(model(torch.tensor([-1.0, 7.0])).tolist())"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[0.0, 6.0]\n", "")


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int64", "bool"])
def test_tensor_takes_torch_views(torch, dtype):
    x = torch.arange(24).reshape(4, 6).to(getattr(torch, dtype))
    x = x.requires_grad_(x.is_floating_point()).T[1::2]
    t = ga.tensor(x)
    assert t.dtype == dtype.replace("float64", "float32")
    np.testing.assert_array_equal(t.numpy(), x.detach().numpy())


def test_tensor_refuses_torch_tensors_off_the_cpu(torch):
    with pytest.raises(ga.GpuactError, match="on the CPU"):
        ga.tensor(torch.ones(2, device="meta"))
