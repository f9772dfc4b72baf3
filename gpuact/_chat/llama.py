"""Converts a Llama checkpoint to a 4-bit ONNX model.

The model has the same form as those from onnxruntime-genai's model builder.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, TensorProto, helper, numpy_helper
from safetensors import SafetensorError, safe_open
from tqdm import tqdm

from gpuact._chat.errors import ModelFileError, damaged
from gpuact._chat.files import read_json
from gpuact._chat.quantize import BLOCK_SIZE, quantize
from gpuact._core.errors import UnsupportedError

# Increase this whenever the converter's output changes, so that cached models are converted again.
VERSION = 1

_BITS = 4
# The embedding table and the output layer use 8 bits. On SmolLM2-135M, that makes the converted
# model's error a fifth lower than with 4 bits everywhere.
_VOCABULARY_BITS = 8
_DATA_FILE = "model.onnx.data"
_ALIGNMENT = 64
# Importing ml_dtypes also lets safetensors load bfloat16 weights as NumPy arrays.
_FLOATS = (ml_dtypes.bfloat16, np.float16, np.float32)
_CONTRIB = "com.microsoft"


@dataclass(frozen=True)
class Llama:
    """The sizes and settings of a Llama model, from its config.json."""

    vocabulary: int
    hidden: int
    intermediate: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    positions: int
    rope_theta: float
    epsilon: float
    tied: bool


def read_config(path: Path, label: str) -> Llama:
    """Reads a config.json, and raises if the model uses a feature that `convert` does not handle.

    Missing settings take the same defaults as in the transformers library.
    """
    config = {key: value for key, value in read_json(path).items() if value is not None}
    try:
        rope = config | config.get("rope_parameters", {}) | config.get("rope_scaling", {})
        _require(label, "model_type", config.get("model_type"), "llama")
        _require(
            label, "rope scaling", rope.get("rope_type", rope.get("type", "default")), "default"
        )
        _require(label, "partial_rotary_factor", rope.get("partial_rotary_factor", 1), 1)
        _require(label, "hidden_act", config.get("hidden_act", "silu"), "silu")
        for name in ("attention_bias", "mlp_bias", "rope_interleaved", "quantization_config"):
            _require(label, name, bool(config.get(name)), False)
        hidden, heads = int(config["hidden_size"]), int(config["num_attention_heads"])
        llama = Llama(
            vocabulary=int(config["vocab_size"]),
            hidden=hidden,
            intermediate=int(config["intermediate_size"]),
            layers=int(config["num_hidden_layers"]),
            heads=heads,
            kv_heads=int(config.get("num_key_value_heads", heads)),
            head_size=int(config.get("head_dim", hidden // heads)),
            positions=int(config.get("max_position_embeddings", 2048)),
            rope_theta=float(rope.get("rope_theta", 10000)),
            epsilon=float(config.get("rms_norm_eps", 1e-6)),
            tied=bool(config.get("tie_word_embeddings")),
        )
    except KeyError as error:
        raise damaged(path, f"it has no {error}") from None
    except (TypeError, ValueError, ArithmeticError) as error:
        raise damaged(path, error) from None
    for name, size in vars(llama).items():
        if name != "tied" and not 0 < size < np.inf:
            raise damaged(path, f"{name} is {size}")
    for size in (llama.hidden, llama.intermediate, llama.heads * llama.head_size):
        _require(
            label,
            f"a layer width that is not a multiple of {BLOCK_SIZE}:",
            size,
            -(-size // BLOCK_SIZE) * BLOCK_SIZE,
        )
    return llama


def _require(label: str, name: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise UnsupportedError(
            f"{label} has no usable ONNX export, and gpuact can convert only plain Llama "
            f"checkpoints: it has {name} {found!r}, not {wanted!r}. Export it with `python -m "
            "onnxruntime_genai.models.builder` or `optimum-cli export onnx`, and pass the "
            "exported folder to `gpuact chat`."
        )


def convert(llama: Llama, shards: Sequence[Path], folder: Path) -> None:
    """Writes model.onnx and its data file to `folder`.

    The weights are read, quantized and written a few at a time, so the checkpoint need not fit in
    memory.
    """
    checkpoint = _Checkpoint(shards)
    with open(folder / _DATA_FILE, "wb") as data:
        graph = _Writer(llama, checkpoint, data).decoder()
    checkpoint.require_all_read()
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(_CONTRIB, 1)]
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets, producer_name="gpuact")
    (folder / "model.onnx").write_bytes(model.SerializeToString())


class _Checkpoint:
    """The weights in a set of safetensors files. Each weight can be read once."""

    def __init__(self, shards: Sequence[Path]) -> None:
        self._folder = shards[0].parent
        self._shards: dict[str, Any] = {}
        for path in shards:
            try:
                shard = safe_open(path, "np")
            except SafetensorError as error:
                raise damaged(path, error) from None
            self._shards |= dict.fromkeys(shard.keys(), shard)  # type: ignore[no-untyped-call]

    def read(self, module: str, *shape: int) -> NDArray[Any]:
        name = f"{module}.weight"
        if name not in self._shards:
            raise self._unfit(f"it has no {name}")
        weight: NDArray[Any] = self._shards.pop(name).get_tensor(name)
        if weight.shape != shape or weight.dtype not in _FLOATS:
            raise self._unfit(f"{name} is {weight.dtype} {weight.shape}, not floats of {shape}")
        if not np.isfinite(weight).all():
            raise self._unfit(f"{name} is not finite")
        return weight

    def require_all_read(self) -> None:
        """Raises if a layer has a weight that the conversion did not use."""
        for name in self._shards:
            # Other leftovers are harmless: a second copy of a tied matrix, or the rotary
            # frequencies.
            if name.startswith("model.layers.") and not name.endswith("inv_freq"):
                raise self._unfit(f"it has an unexpected weight, {name}")

    def _unfit(self, problem: str) -> ModelFileError:
        return ModelFileError(
            f"The checkpoint in {self._folder} is not the model that its config.json describes: "
            f"{problem}. Download or save the checkpoint and its config.json again."
        )


class _Writer:
    """Builds the ONNX graph, and appends its weights to the data file.

    The methods take and return the names of ONNX values.
    """

    def __init__(self, llama: Llama, checkpoint: _Checkpoint, data: IO[bytes]) -> None:
        self._llama, self._checkpoint, self._data = llama, checkpoint, data
        self._graph = GraphProto(name="llama")

    def decoder(self) -> GraphProto:
        llama, graph = self._llama, self._graph
        tokens = ["batch_size", "sequence_length"]
        mask = ["batch_size", "total_sequence_length"]
        graph.input.append(helper.make_tensor_value_info("input_ids", TensorProto.INT64, tokens))
        graph.input.append(helper.make_tensor_value_info("attention_mask", TensorProto.INT64, mask))
        logits = ("batch_size", "sequence_length", llama.vocabulary)
        graph.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT, logits))

        shared = [*self._lengths(), *self._rotary_tables()]
        table = self._vocabulary("model.embed_tokens")
        # `update` is the output of the latest attention or MLP block. The next norm adds it to
        # `residual`, because ONNX Runtime has one operator for both steps.
        residual, update = self._embed(table), None
        for layer in tqdm(range(llama.layers), "Converting to 4 bits", unit="layer", disable=None):
            prefix = f"model.layers.{layer}"
            x, residual = self._norm(f"{prefix}.input_layernorm", residual, update)
            update = self._attention(f"{prefix}.self_attn", x, layer, shared)
            x, residual = self._norm(f"{prefix}.post_attention_layernorm", residual, update)
            update = self._mlp(f"{prefix}.mlp", x)
        x, _ = self._norm("model.norm", residual, update)
        head = table if llama.tied else self._vocabulary("lm_head")
        self._product(x, head, llama.vocabulary, llama.hidden, _VOCABULARY_BITS)
        graph.node[-1].output[0] = "logits"
        return graph

    def _lengths(self) -> list[str]:
        """Computes GroupQueryAttention's `seqlens_k` and `total_sequence_length` from the mask."""
        one = self._constant([1])
        count = self._node("ReduceSum", ["attention_mask", one], keepdims=0)
        last = self._node("Sub", [count, one])
        total = self._node("Gather", [self._node("Shape", ["attention_mask"]), self._constant(1)])
        return [self._node("Cast", [value], to=TensorProto.INT32) for value in (last, total)]

    def _rotary_tables(self) -> list[str]:
        llama = self._llama
        frequencies = llama.rope_theta ** -(np.arange(0, llama.head_size, 2) / llama.head_size)
        angles = np.outer(np.arange(llama.positions), frequencies)
        return [
            self._weight("cos_cache", np.cos(angles).astype(np.float32)),
            self._weight("sin_cache", np.sin(angles).astype(np.float32)),
        ]

    def _vocabulary(self, module: str) -> list[str]:
        matrix = self._checkpoint.read(module, self._llama.vocabulary, self._llama.hidden)
        return self._quantized(module, matrix, _VOCABULARY_BITS)

    def _embed(self, table: list[str]) -> str:
        codes, *scales_and_zero_points = table
        shape = [self._llama.vocabulary, self._llama.hidden * _VOCABULARY_BITS // 8]
        rows = self._node("Reshape", [codes, self._constant(shape)])
        return self._node(
            "GatherBlockQuantized",
            [rows, "input_ids", *scales_and_zero_points],
            domain=_CONTRIB,
            bits=_VOCABULARY_BITS,
            block_size=BLOCK_SIZE,
            gather_axis=0,
            quantize_axis=1,
        )

    def _norm(self, module: str, residual: str, update: str | None) -> tuple[str, str]:
        """Adds `update` to `residual`, and returns the RMS norm of the sum, then the sum itself."""
        gain = self._checkpoint.read(module, self._llama.hidden).astype(np.float32)
        weight, epsilon = self._weight(f"{module}.weight", gain), self._llama.epsilon
        if update is None:
            inputs = [residual, weight]
            return self._node("SimplifiedLayerNormalization", inputs, epsilon=epsilon), residual
        inputs, total = [residual, update, weight], f"{module}.sum"
        operator = "SkipSimplifiedLayerNormalization"
        return self._node(operator, inputs, "", "", total, domain=_CONTRIB, epsilon=epsilon), total

    def _attention(self, module: str, x: str, layer: int, shared: list[str]) -> str:
        llama = self._llama
        past = [f"past_key_values.{layer}.{part}" for part in ("key", "value")]
        present = [f"present.{layer}.{part}" for part in ("key", "value")]
        for ports, names, length in (
            (self._graph.input, past, "past_sequence_length"),
            (self._graph.output, present, "total_sequence_length"),
        ):
            shape = ("batch_size", llama.kv_heads, length, llama.head_size)
            ports.extend(helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n in names)
        width, kv_width = llama.heads * llama.head_size, llama.kv_heads * llama.head_size
        qkv = self._linear(module, x, llama.hidden, q_proj=width, k_proj=kv_width, v_proj=kv_width)
        attended = self._node(
            "GroupQueryAttention",
            [qkv, "", "", *past, *shared],
            *present,
            domain=_CONTRIB,
            num_heads=llama.heads,
            kv_num_heads=llama.kv_heads,
            scale=llama.head_size**-0.5,
            do_rotary=1,
        )
        return self._linear(module, attended, width, o_proj=llama.hidden)

    def _mlp(self, module: str, x: str) -> str:
        hidden, width = self._llama.hidden, self._llama.intermediate
        gate = self._linear(module, x, hidden, gate_proj=width)
        up = self._linear(module, x, hidden, up_proj=width)
        silu = self._node("Mul", [gate, self._node("Sigmoid", [gate])])
        return self._linear(module, self._node("Mul", [silu, up]), width, down_proj=hidden)

    def _linear(self, module: str, x: str, columns: int, **rows: int) -> str:
        """Multiplies `x` by several of the module's matrices at once, stacked into one weight.

        Each keyword in `rows` names a matrix, and gives its number of rows.
        """
        parts = [self._checkpoint.read(f"{module}.{name}", rows[name], columns) for name in rows]
        weight = self._quantized(f"{module}.{'_'.join(rows)}", np.concatenate(parts), _BITS)
        return self._product(x, weight, sum(rows.values()), columns, _BITS)

    def _product(self, x: str, weight: list[str], rows: int, columns: int, bits: int) -> str:
        sizes = {"N": rows, "K": columns, "bits": bits, "block_size": BLOCK_SIZE}
        return self._node("MatMulNBits", [x, *weight], domain=_CONTRIB, **sizes)

    def _quantized(self, name: str, matrix: NDArray[Any], bits: int) -> list[str]:
        codes, scales, zero_points = quantize(matrix, bits)
        return [
            self._weight(f"{name}.weight_Q{bits}", codes.reshape(*scales.shape, -1)),
            self._weight(f"{name}.weight_scales", scales),
            self._weight(f"{name}.weight_zero_points", zero_points),
        ]

    def _weight(self, name: str, array: NDArray[Any]) -> str:
        tensor = self._graph.initializer.add(
            name=name,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=TensorProto.EXTERNAL,
        )
        self._data.write(bytes(-self._data.tell() % _ALIGNMENT))
        place = {"location": _DATA_FILE, "offset": self._data.tell(), "length": array.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self._data.write(array.tobytes())
        return name

    def _constant(self, value: int | list[int]) -> str:
        return self._node("Constant", [], value=numpy_helper.from_array(np.array(value, np.int64)))

    def _node(self, operator: str, inputs: list[str], *more_outputs: str, **attributes: Any) -> str:
        """Appends a node to the graph, and returns the name generated for its first output."""
        name = f"{operator}_{len(self._graph.node)}"
        node = helper.make_node(operator, inputs, [name, *more_outputs], name, **attributes)
        self._graph.node.append(node)
        return name
