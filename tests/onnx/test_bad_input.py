"""Each fault gets a GpuactError that names its cause."""

import numpy as np
import onnx
import pytest

import gpuact as ga
from tests.onnx.small_models import assert_agree, floats, ints, make_model, randoms, session_of

X, W = randoms(3, 16), randoms(16, 8)
FEEDS = {"x": X}


def refusal(pattern):
    return pytest.raises(ga.GpuactError, match=pattern)


@pytest.mark.no_adapter
def test_all_that_is_unsupported_is_named_at_load_in_one_message():
    nodes = """[first] a = TfIdfVectorizer(x)  [second] b = TfIdfVectorizer(a)
               [third] c = com.vendor.Fused(b)  [fourth] d = Cast<to=14>(c)
               y = If(d) <then_branch = t () => (float[] s) { [fifth] s = ImageDecoder(x) },
                          else_branch = e () => (float[] u) { u = Relu(x) }>"""
    with pytest.raises(ga.GpuactError) as raised:
        session_of(nodes, FEEDS)
    causes = "TfIdfVectorizer", "com.vendor.Fused", "complex64", "ImageDecoder"
    for word in ("2 nodes, such as 'first'", "third", "fourth", "fifth", *causes):
        assert word in str(raised.value)


@pytest.mark.no_adapter
@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("[p] a = Relu(y) [q] y = Relu(a)", "cycle: '[pq]' -> '[pq]'"),
        ("y = Add(x, ghost)", "'ghost', which nothing defines"),
        ("y = Relu(x) y = Neg(x)", "'y' twice"),
        ("y = Relu(x, x)", "2 inputs"),
        ("y = Elu<beta=1.0>(x)", "no attribute 'beta'"),
        ('y = Elu<alpha="one">(x)', "wrong type"),
        ("y = Concat(x, x)", "lacks the attribute axis"),
        ("y = ConstantOfShape(huge)", "limit of 2,147,483,647"),
        ("y = Range(zero, far, one)", "limit of 2,147,483,647"),
        ("y = local.f(x)", "call itself"),
    ],
)
def test_a_broken_graph_is_refused_at_load(nodes, cause):
    recursive = '<domain: "local", opset_import: ["local" : 1]> f (a) => (b) { b = local.f(a) }'
    numbers = {"huge": ints(2**20, 2**20), "zero": 0.0, "far": 1e15, "one": 1.0}
    with refusal(cause):
        session_of(nodes, FEEDS, functions=recursive, **numbers)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("[product] y = MatMul(x, x)", r"'product'.*\(3, 16\) and \(3, 16\)"),
        ("y = Add(x, huge)", "mixes float32 and int64"),
        ("y = Reshape(x, huge)", "do not fill"),
        ("y = Tile(x, huge)", "limit"),
        ("y = Resize(x, , scales)", "limit"),
        ("y = Gather(x, huge)", "index 1048576 is out of range"),
    ],
)
def test_a_node_that_does_not_fit_its_inputs_is_refused_before_any_allocation(
    nodes, cause, counted
):
    session = session_of(nodes, FEEDS, huge=ints(2**20, 2**20), scales=floats(1e6, 1e6), w=W)
    with counted() as used, refusal(cause):
        session.run(None, FEEDS)
    assert used.buffers_created == 0


def test_a_shape_that_a_layer_computed_must_fit_too():
    nodes = "t = MatMul(x, w) m = ArgMax<axis=1, keepdims=0>(t) [fold] y = Reshape(x, m)"
    with refusal("'fold'"):
        session_of(nodes, FEEDS, w=W).run(None, FEEDS)


@pytest.mark.parametrize("indices", ["i = Identity(k)", "i = Cast<to=7>(k)", "i = Add(k, k)"])
def test_an_index_out_of_range_is_an_error_wherever_it_comes_from(indices):
    good = np.array([0, -1, 1], np.int32)
    session = session_of(f"{indices} [lookup] y = Gather(w, i)", {"k": good}, w=W)
    for bad in (16, -17):
        with refusal("'lookup'.*out of range"):
            session.run(None, {"k": np.array([0, bad, 1], np.int32)})
    assert_agree(session.run(None, {"k": good}), [W[good * (2 if "Add" in indices else 1)]])


@pytest.mark.no_adapter
def test_a_file_that_is_no_model_is_told_apart(tmp_path):
    data = make_model("y = MatMul(x, w)", FEEDS, w=W).SerializeToString()
    # Stop before the last opset imports. The model is still valid without them.
    for length in range(data.index(b"local") - 4):
        with refusal("truncated|cut short"):
            ga.onnx.InferenceSession(data[:length])
    with refusal("Git LFS pointer"):
        ga.onnx.InferenceSession(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n")
    with pytest.raises(FileNotFoundError, match="absent") as raised:
        ga.onnx.InferenceSession(tmp_path / "absent.onnx")
    assert isinstance(raised.value, ga.GpuactError)
    with refusal("path or bytes, not int"):
        ga.onnx.InferenceSession(3)


@pytest.mark.parametrize(
    ("names", "feeds", "cause"),
    [
        (None, {}, r"no feed for \['image'\]"),
        (None, {"imgae": X}, "no input 'imgae'. Did you mean 'image'"),
        (None, {"image": X, "more": X}, "no input 'more'"),
        (None, {"image": X.astype(np.float64)}, "must be float32, not float64"),
        (None, {"image": X[0]}, "must have rank 2"),
        (None, {"image": X.T}, "Axis 1 is fixed at 16"),
        (None, {"image": [[1], [2, 3]]}, "cannot be converted to an array"),
        (None, {"image": None}, "must be float32"),
        (None, [X], "must be a dict"),
        (["z"], {"image": X}, "no output 'z'"),
        ("y", {"image": X}, "list of names"),
    ],
)
def test_a_wrong_feed_is_named(names, feeds, cause):
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[N, 16] image) => (float[N, 16] y)'
    session = ga.onnx.InferenceSession(onnx.parser.parse_model(text + "{ y = Relu(image) }"))
    session.run(None, {"image": X})
    with refusal(cause):
        session.run(names, feeds)


@pytest.mark.parametrize(
    ("names", "changes", "cause"),
    [
        (None, None, r"no feed for \['x0', .* and 292 more.*inputs are \['x0', .* and 292 more"),
        (None, {"z": X}, r"no input 'z'.*inputs are \['x0', .*'x7'\] and 292 more"),
        (["z"], {}, r"no output 'z'.*outputs are \['y0', .*'y7'\] and 292 more"),
    ],
)
def test_an_error_stays_short_for_a_model_with_hundreds_of_names(names, changes, cause):
    inputs, outputs = (", ".join(f"float[3, 16] {x}{n}" for n in range(300)) for x in "xy")
    nodes = " ".join(f"y{n} = Relu(x{n})" for n in range(300))
    text = f'<ir_version: 8, opset_import: ["" : 17]> g ({inputs}) => ({outputs}) {{ {nodes} }}'
    session = ga.onnx.InferenceSession(onnx.parser.parse_model(text))
    feeds = {} if changes is None else {f"x{n}": X for n in range(300)} | changes
    with refusal(cause) as raised:
        session.run(names, feeds)
    assert len(str(raised.value)) < 300


@pytest.fixture
def split_model(tmp_path):
    """A model in a folder of its own, with its weights in a file beside it."""
    path = tmp_path / "folder" / "model.onnx"
    path.parent.mkdir()
    model = make_model("y = MatMul(x, w)", FEEDS, w=W)
    onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    return path


def test_external_data_is_found_beside_the_model(split_model):
    assert_agree(ga.onnx.InferenceSession(split_model).run(None, FEEDS), [X @ W])
    with refusal(r"'w\.bin'.*by its path"):
        ga.onnx.InferenceSession(split_model.read_bytes())


def test_a_download_cache_may_link_both_the_model_and_its_data(split_model, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "w.bin"):
        (tmp_path / "snapshot" / name).symlink_to(split_model.with_name(name))
    session = ga.onnx.InferenceSession(tmp_path / "snapshot" / "model.onnx")
    assert_agree(session.run(None, FEEDS), [X @ W])


@pytest.mark.no_adapter
def test_short_or_missing_external_data_is_named(split_model):
    split_model.with_name("w.bin").write_bytes(W.tobytes()[:-1])
    with refusal(r"'w\.bin', which does not hold the expected 512 bytes"):
        ga.onnx.InferenceSession(split_model)
    split_model.with_name("w.bin").unlink()
    with refusal(r"'w\.bin', which is missing"):
        ga.onnx.InferenceSession(split_model)


@pytest.mark.no_adapter
@pytest.mark.parametrize("location", ["../outside.bin", "{folder}/outside.bin", "link.bin"])
def test_external_data_must_lie_in_the_models_folder(split_model, tmp_path, location):
    (tmp_path / "outside.bin").write_bytes(W.tobytes())
    split_model.with_name("link.bin").symlink_to(tmp_path / "outside.bin")
    model = onnx.load(split_model, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(folder=tmp_path)
    split_model.write_bytes(model.SerializeToString())
    with refusal("outside the model's folder"):
        ga.onnx.InferenceSession(split_model)
