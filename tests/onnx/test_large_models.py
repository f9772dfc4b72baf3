"""Weights past one binding, models past 2 GB, and the reading of a file a part at a time."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import gpuact as ga
from gpuact._onnx import model as loading
from gpuact._onnx import packing
from gpuact._ops import packed
from tests.conftest import WEBGPU_DEFAULT_LIMITS, open_device
from tests.onnx import tiny_decoders as tiny
from tests.onnx.small_models import assert_agree, check, make_model, on_cpu, randoms
from tests.onnx.test_quantized_operators import matmul

TIED = "x = Gather(table, ids)  t = Transpose(table)  y = MatMul(x, t)"


@pytest.fixture
def small_pieces(monkeypatch):
    for module in (packed, packing):
        monkeypatch.setattr(module, "MAX_PIECE_BYTES", 2**14)


@pytest.fixture
def skimmed(monkeypatch):
    """Makes the loader treat every file as large, and so leave its weights unread."""
    monkeypatch.setattr(loading, "_SKIMMED_BYTES", 0)


@pytest.fixture
def scratch(tmp_path):
    """A folder that is deleted after the test, since pytest would keep its gigabytes."""
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.mark.usefixtures("small_pieces")
def test_weights_in_several_pieces():
    feeds = {"ids": np.array([[0, 63, 64, 149, -1]])}
    session = check(TIED, feeds, outputs="x y", table=randoms(150, 50))
    assert str(session.explain(feeds)).count("matmul") == 3
    nodes, weights = matmul(150, 512, zero_points="codes")
    check(nodes, {"x": randoms(2, 512)}, **weights)


@pytest.mark.usefixtures("small_pieces", "skimmed")
def test_a_decoder_in_several_pieces_needs_its_file_only_to_load(tmp_path):
    folder = tiny.concatenating(tmp_path / "kept")
    model = ga.onnx.LanguageModel(shutil.copytree(folder, tmp_path / "gone"))
    shutil.rmtree(tmp_path / "gone")
    tiny.assert_greedy(folder, [99], list(model.generate([99], 4)))


@pytest.mark.usefixtures("skimmed")
@pytest.mark.parametrize("external", [False, True])
def test_a_session_keeps_the_weights_that_its_file_had(tmp_path, external):
    feeds, path = {"x": randoms(2, 70)}, tmp_path / "model.onnx"
    model = make_model("h = MatMul(x, w)  y = Add(h, b)", feeds, w=randoms(70, 90), b=randoms(90))
    expected = on_cpu(model, feeds)
    onnx.save(model, path, save_as_external_data=external, location="data")
    session = ga.onnx.InferenceSession(path)
    for file in tmp_path.iterdir():
        file.write_bytes(bytes(file.stat().st_size))
    assert_agree(session.run(None, feeds), expected)


@pytest.mark.no_adapter
@pytest.mark.usefixtures("skimmed")
@pytest.mark.parametrize("share", [0.001, 0.5, 0.99])
def test_a_large_file_that_is_cut_short_is_told_so(tmp_path, share):
    data = make_model("y = MatMul(x, w)", {"x": randoms(2, 70)}, w=randoms(70, 90))
    data = data.SerializeToString()
    (tmp_path / "model.onnx").write_bytes(data[: int(share * len(data))])
    with pytest.raises(ga.GpuactError, match="truncated"):
        ga.onnx.InferenceSession(tmp_path / "model.onnx")


def add_external(model, file, name, array):
    tensor = model.graph.initializer.add(name=name, dims=array.shape)
    tensor.data_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": "data", "offset": file.tell(), "length": array.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    array.tofile(file)


@pytest.mark.slow
def test_an_export_past_2_gb_at_webgpus_default_limits(scratch):
    """A float table and seven 4-bit weights, each larger than the largest buffer."""
    rows, depth, random = 66_000, 8192, np.random.default_rng(0)
    names, kept = [f"y{n}" for n in range(7)], [0, 32_767, 32_768, rows - 1]
    op = f"com.microsoft.MatMulNBits <K={depth}, N={rows}, bits=4, block_size=256>"
    nodes = "".join(f"{y} = {op} (x{n // 2}, {y}_codes, scales)  " for n, y in enumerate(names))
    feeds = {f"x{n}": randoms(4, 1, depth)[n] for n in range(4)}
    feeds["ids"] = np.array([0, 32_768, rows - 1])
    model = make_model(nodes + TIED, feeds, outputs=" ".join([*names, "y"]))
    table, scales = random.random((rows, 1024), np.float32), random.random((rows, 32), np.float32)
    expected = []
    with open(scratch / "data", "wb") as file:
        for n, name in enumerate(names):
            codes = random.integers(0, 2**63, (rows, 32, 16)).view(np.uint8)
            add_external(model, file, f"{name}_codes", codes)
            halves = np.stack([codes[kept] & 15, codes[kept] >> 4], 3).reshape(len(kept), 32, 256)
            weight = ((halves - 8.0) * scales[kept, :, None]).reshape(len(kept), depth)
            expected.append(np.float32(feeds[f"x{n // 2}"] @ weight.T))
        add_external(model, file, "table", table)
        add_external(model, file, "scales", scales)
        assert file.tell() > 2**31 and min(table.nbytes, codes.nbytes) > 2**28
    expected.append(np.float32(np.float64(table[feeds["ids"]]) @ table[kept].T))
    onnx.save(model, scratch / "model.onnx")
    device = open_device(WEBGPU_DEFAULT_LIMITS)
    found = ga.onnx.InferenceSession(scratch / "model.onnx", device=device).run(None, feeds)
    assert_agree([y[:, kept] for y in found], expected)
