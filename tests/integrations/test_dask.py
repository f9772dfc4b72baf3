"""Real worker processes on loopback, each with its own device."""

import os

import dask.array as da
import numpy as np
import onnx.parser
import onnxruntime
import psutil
import pytest
from distributed import Client, LocalCluster, wait

import gpuact as ga

X = np.random.default_rng(0).standard_normal((64, 3), "f4")
PATIENCE = 300

MODEL = onnx.parser.parse_model("""
<ir_version: 9, opset_import: ["": 20]>
dense (float[batch, 3] x) => (float[batch, 2] y) <float[3, 2] w = {1, -2, 3, 0.5, -1, 2}> {
    product = MatMul(x, w)
    y = Softplus(product)
}""").SerializeToString()


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    # With no dashboard the scheduler still serves HTTP, by default on a fixed port.
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster,
        Client(cluster, timeout=PATIENCE) as client,
    ):
        yield client


def test_an_activation_maps_over_an_array_and_each_worker_compiles_once(client):
    leaky = ga.activation("leaky_relu", negative_slope=0.25)
    compiled_before = client.run(lambda: ga.stats().pipelines_compiled)
    y = da.from_array(X, chunks=(4, 3)).map_blocks(lambda block: leaky(block).numpy(), meta=X[:0])
    np.testing.assert_array_equal(y.compute(), np.where(X > 0, X, X / 4))
    compiled = client.run(lambda: ga.stats().pipelines_compiled)
    assert max(compiled[worker] - compiled_before[worker] for worker in compiled) == 1


def test_a_compiled_function_travels_with_its_weights_and_own_activations(client, monkeypatch):
    monkeypatch.setattr("gpuact._api.descriptor.definitions", {})
    cube, weight = ga.define_activation("cube", "x * x * x"), ga.tensor([1.0, 2.0, 4.0])
    fused = ga.compile(lambda x: cube(x) * weight)
    fused(X)
    result = client.submit(lambda x: fused(x).numpy(), X).result(PATIENCE)
    np.testing.assert_allclose(result, X.astype("f8") ** 3 * [1, 2, 4], rtol=1e-6)


@pytest.mark.parametrize("source", ["path", "bytes"])
def test_a_session_maps_over_batches(client, tmp_path, source):
    (tmp_path / "dense.onnx").write_bytes(MODEL)
    session = ga.onnx.InferenceSession(MODEL if source == "bytes" else tmp_path / "dense.onnx")
    session.run(None, {"x": X})
    shared = client.scatter(session, broadcast=True)
    futures = client.map(lambda x, s: s.run(None, {"x": x})[0], np.array_split(X, 5), s=shared)
    (expected,) = onnxruntime.InferenceSession(MODEL).run(None, {"x": X})
    np.testing.assert_allclose(np.concatenate(client.gather(futures)), expected, atol=1e-5)


def test_killing_a_worker_loses_no_result(client, tmp_path):
    relu = ga.activation("relu")

    def work(block, marker):
        y = relu(block)
        if marker and not marker.exists():
            marker.write_text(str(os.getpid()))
            # Kill this worker while it has work pending on its device, and results in memory.
            psutil.Process().kill()
        return y.numpy()

    workers = set(client.run(os.getpid).values())
    *early, last = np.split(X, 8)
    futures = client.map(work, early, marker=None)
    wait(futures, PATIENCE)
    futures.append(client.submit(work, last, tmp_path / "killed"))
    results = [future.result(PATIENCE) for future in reversed(futures)][::-1]
    np.testing.assert_array_equal(np.concatenate(results), np.maximum(X, 0))
    assert int((tmp_path / "killed").read_text()) in workers
