"""Small random decoders, shaped as exporters shape them, and ONNX Runtime's decoding of them."""

import numpy as np
import onnx

from tests.onnx.small_models import cpu_session, ints, make_model

VOCABULARY, WIDTH, HEADS, SIZE, LAYERS, POSITIONS = 100, 64, 4, 16, 2, 700


class _Builder:
    def __init__(self, key_heads, dtype="float32", bits=0):
        self.lines, self.constants = [], {}
        self.key_heads, self.dtype, self.bits = key_heads, np.dtype(dtype), bits
        self._random = np.random.default_rng(0)

    def __call__(self, op, *inputs, name=None):
        """Adds a node, and gives its output's name. An array among the inputs is a constant."""
        names = [x or '""' if isinstance(x, str) else self._constant(x) for x in inputs]
        name = name or f"v{len(self.lines)}"
        self.lines.append(f"{name} = {op} ({', '.join(names)})")
        return name

    def _constant(self, array):
        array, name = np.asarray(array), f"c{len(self.constants)}"
        self.constants[name] = array.astype(self.dtype) if array.dtype.kind == "f" else array
        return name

    def normal(self, *shape):
        return self._random.standard_normal(shape)

    def linear(self, x, depth, rows, name=None):
        if not self.bits:
            return self("MatMul", x, self.normal(depth, rows) * 2 / depth**0.5, name=name)
        codes = self._random.integers(0, 256, (rows, depth // 32, 4 * self.bits), np.uint8)
        scales = self.normal(rows * depth // 32) * 6 / depth**0.5 / 2**self.bits
        op = f"com.microsoft.MatMulNBits <K={depth}, N={rows}, bits={self.bits}, block_size=32>"
        return self(op, x, codes, scales, name=name)

    def rms_norm(self, x):
        return self("SimplifiedLayerNormalization <epsilon=1e-5>", x, 1 + self.normal(WIDTH) / 8)

    def gated_layer(self, x):
        h = self.rms_norm(x)
        gate, up = (self.linear(h, WIDTH, 96) for _ in range(2))
        h = self("Mul", self("Mul", gate, self("Sigmoid", gate)), up)
        return self("Add", x, self.linear(h, 96, WIDTH))

    def save(self, folder, *inputs):
        caches = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
        # The text syntax has no dots in its names, so those are put in afterwards.
        plain = [name.replace(".", "_") for name in caches]
        feeds = {name: np.zeros((1, 1), np.int64) for name in ("input_ids", *inputs)}
        feeds |= {f"past_{name}": np.zeros((1, 1, 1, 1), self.dtype) for name in plain}
        outputs = " ".join(["logits", *(f"present_{name}" for name in plain)])
        model = make_model("\n".join(self.lines), feeds, outputs=outputs, **self.constants)
        dotted = {f"past_{old}": f"past_key_values.{new}" for old, new in zip(plain, caches)}
        dotted |= {f"present_{old}": f"present.{new}" for old, new in zip(plain, caches)}
        for node in model.graph.node:
            for names in (node.input, node.output):
                names[:] = [dotted.get(name, name) for name in names]
        for port in (*model.graph.input, *model.graph.output):
            port.name = dotted.get(port.name, port.name)
            if port.name.startswith("past"):
                sizes = port.type.tensor_type.shape.dim
                sizes[1].dim_value, sizes[3].dim_value = self.key_heads, SIZE
        folder.mkdir(exist_ok=True)
        onnx.save(model, folder / "model.onnx")
        return folder


def _angles():
    return np.outer(np.arange(POSITIONS), 100.0 ** -(np.arange(SIZE // 2) / (SIZE // 2)))


def grouped(folder, bits=4, dtype="float32", attributes="", long_from=None):
    """A Llama in onnxruntime-genai's style: GroupQueryAttention, with lengths from the mask.

    Past `long_from` tokens it takes other rotary tables, as Phi-3 does.
    """
    node = _Builder(2, dtype, bits)
    real = node("ReduceSum <keepdims=0>", "attention_mask", ints(1))
    last = node("Cast <to=6>", node("Sub", real, ints(1)))
    length = node("Gather", node("Shape", "attention_mask"), np.int64(1))
    total = node("Cast <to=6>", length)
    x = node("Gather", node.normal(VOCABULARY, WIDTH), "input_ids")
    op = f"com.microsoft.GroupQueryAttention <num_heads=4, kv_num_heads=2, do_rotary=1{attributes}>"
    tables = [node("Identity", turn(_angles())) for turn in (np.cos, np.sin)]
    if long_from:
        slower = [node("Identity", turn(_angles() / 8)) for turn in (np.cos, np.sin)]
        branch = "{}_branch = g () => (float[] c, float[] s) {{ c=Identity({}) s=Identity({}) }}"
        branches = f"If <{branch.format('then', *slower)}, {branch.format('else', *tables)}>"
        node(branches, node("Greater", length, np.int64(long_from)), name="cosines, sines")
        tables = "cosines", "sines"
    for n in range(LAYERS):
        h = node.rms_norm(x)
        qkv = [node.linear(h, WIDTH, heads * SIZE) for heads in (HEADS, 2, 2)]
        outputs = f"attended{n}, present_{n}_key, present_{n}_value"
        node(op, *qkv, f"past_{n}_key", f"past_{n}_value", last, total, *tables, name=outputs)
        x = node.gated_layer(node("Add", x, node.linear(f"attended{n}", WIDTH, WIDTH)))
    node.linear(node.rms_norm(x), WIDTH, VOCABULARY, "logits")
    return node.save(folder, "attention_mask")


def concatenating(folder, rotary=True, takes_positions=True, computes_angles=False):
    """A Llama in optimum's style or, with no `rotary`, a GPT-2. Lengths come from shapes."""
    node = _Builder(2 if rotary else HEADS)
    zero, one = np.int64(0), np.int64(1)
    past = node("Gather", node("Shape", "past_0_key"), np.int64(2))
    total = node("Add", past, node("Gather", node("Shape", "input_ids"), one))
    places = node("Range", past, total, one)
    causal = node(
        "LessOrEqual", node("Range", zero, total, one), node("Unsqueeze", places, ints(1))
    )
    mask = node("Where", node("And", causal, node("Cast <to=9>", "attention_mask")), 0.0, -3e38)
    positions = "position_ids" if takes_positions else node("Unsqueeze", places, ints(0))
    x = node("Gather", node.normal(VOCABULARY, WIDTH), "input_ids")
    cos, sin = (node("Gather", np.tile(turn(_angles()), 2), positions) for turn in (np.cos, np.sin))
    if computes_angles:
        turns = node("Cast <to=1>", node("Unsqueeze", positions, ints(2)))
        angles = node("MatMul", turns, np.tile(_angles()[1:2], 2))
        cos, sin = node("Cos", angles), node("Sin", angles)
    if not rotary:
        x = node("Add", x, node("Gather", node.normal(POSITIONS, WIDTH), positions))

    def heads(h, count, turns):
        y = node("Reshape", node.linear(h, WIDTH, count * SIZE), ints(0, 0, count, SIZE))
        y = node("Transpose <perm=[0,2,1,3]>", y)
        if not turns:
            return y
        low, high = (node("Slice", y, ints(n), ints(n + 8), ints(3)) for n in (0, 8))
        partners = node("Concat <axis=-1>", node("Neg", high), low)
        return node("Add", node("Mul", y, cos), node("Mul", partners, sin))

    def cached(name, new):
        y = node("Concat <axis=2>", f"past_{name}", new, name=f"present_{name}")
        if node.key_heads == HEADS:
            return y
        y = node("Expand", node("Unsqueeze", y, ints(2)), ints(1, 1, 2, 1, 1))
        return node("Reshape", y, ints(1, HEADS, -1, SIZE))

    for n in range(LAYERS):
        h = node.rms_norm(x)
        query = heads(h, HEADS, rotary)
        key = cached(f"{n}_key", heads(h, node.key_heads, rotary))
        value = cached(f"{n}_value", heads(h, node.key_heads, False))
        scores = node("MatMul", node("Mul", query, 0.25), node("Transpose <perm=[0,1,3,2]>", key))
        h = node("MatMul", node("Softmax", node("Add", scores, mask)), value)
        h = node("Reshape", node("Transpose <perm=[0,2,1,3]>", h), ints(0, 0, WIDTH))
        x = node.gated_layer(node("Add", x, node.linear(h, WIDTH, WIDTH)))
    node.linear(node.rms_norm(x), WIDTH, VOCABULARY, "logits")
    return node.save(folder, "attention_mask", *["position_ids"] * takes_positions)


def feeds_for(session, ids, start=0):
    """The feeds for a first run, with an empty KV cache."""
    end = start + len(ids)
    feeds = {
        "input_ids": np.int64([ids]),
        "attention_mask": np.ones((1, end), np.int64),
        "position_ids": np.arange(start, end, dtype=np.int64)[None],
    }
    for port in session.get_inputs():
        if port.name.startswith("past"):
            dtype = np.float16 if "16" in port.type else np.float32
            feeds[port.name] = np.zeros((1, port.shape[1], 0, SIZE), dtype)
    return {port.name: feeds[port.name] for port in session.get_inputs()}


def logits_on_cpu(folder, ids):
    """ONNX Runtime's logits at every position, from one run over the whole text with no cache."""
    session = cpu_session(folder / "model.onnx")
    return np.float64(session.run(["logits"], feeds_for(session, ids))[0][0])


def assert_greedy(folder, prompt, tokens, tolerance=1e-4):
    """Each token has the largest logit, or ties with it."""
    logits = logits_on_cpu(folder, [*prompt, *tokens])[len(prompt) - 1 : -1]
    behind = logits.max(1) - logits[np.arange(len(tokens)), tokens]
    assert tokens and behind.max() <= tolerance * np.abs(logits).max(), behind
