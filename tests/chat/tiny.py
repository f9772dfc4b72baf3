"""A tokenizer whose ids are UTF-8 bytes, a random Llama, and that Llama's logits in float64."""

import json

import numpy as np
from ml_dtypes import bfloat16
from safetensors.numpy import save_file

START, END, PAD = 256, 257, 258
CHATML = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
CONFIG = {
    "model_type": "llama",
    "vocab_size": 264,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-2,
    "rope_theta": 500,
    "rope_scaling": None,
    "tie_word_embeddings": True,
    "eos_token_id": END,
}


def chatml(*messages):
    """The ids that CHATML should give for these (role, content) pairs."""
    turns = [[START, *f"{role}\n{content}".encode(), END] for role, content in messages]
    return [token for turn in turns for token in turn] + [START, *b"assistant\n"]


def added(token_id, content, **rules):
    off = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": token_id, "content": content, "special": True} | off | rules


def write_tokenizer(folder, template=CHATML, spec=(), **config):
    # GPT-2's alphabet: a visible byte is itself, and the others count up from U+0100.
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    others = [byte for byte in range(256) if byte not in visible]
    vocabulary = {chr(b): b for b in visible} | {chr(256 + n): b for n, b in enumerate(others)}
    level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
    }
    tokenizer = {
        "version": "1.0",
        "added_tokens": [added(START, "<|start|>"), added(END, "<|end|>"), added(PAD, "<|pad|>")],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    config = {"bos_token": "<|start|>", "eos_token": "<|end|>", "chat_template": template} | config
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer | dict(spec)))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def write_checkpoint(folder, shards=1, seed=0, **changes):
    """Writes a random Llama. Each block of 32 weights has 16 levels, so 4 bits hold it exactly."""
    rng = np.random.default_rng(seed)

    def matrix(rows, columns):
        codes = rng.integers(0, 16, (rows, columns // 32, 32))
        codes[..., :2] = 0, 15
        zero_points = rng.integers(6, 10, (rows, columns // 32, 1))
        scales = 2.0 ** rng.integers(-6, -3, zero_points.shape)
        return ((codes - zero_points) * scales).reshape(rows, columns)

    config = CONFIG | changes
    weights = {"model.embed_tokens": matrix(264, 96) / 4, "model.norm": rng.normal(0, 1, 96)}
    if not config["tie_word_embeddings"]:
        weights["lm_head"] = matrix(264, 96)
    for layer in range(2):
        parts = {
            "input_layernorm": rng.uniform(0.5, 1, 96),
            "post_attention_layernorm": rng.uniform(0.5, 1, 96),
            "self_attn.q_proj": matrix(64, 96),
            "self_attn.k_proj": matrix(32, 96),
            "self_attn.v_proj": matrix(32, 96),
            "self_attn.o_proj": matrix(96, 64),
            "mlp.gate_proj": matrix(160, 96),
            "mlp.up_proj": matrix(160, 96),
            "mlp.down_proj": matrix(96, 160),
        }
        weights |= {f"model.layers.{layer}.{name}": part for name, part in parts.items()}
    stored = [(f"{name}.weight", weight.astype(bfloat16)) for name, weight in weights.items()]
    write_tokenizer(folder)
    (folder / "config.json").write_text(json.dumps(config))
    for shard in range(shards):
        suffix = f"-{shard + 1:05}-of-{shards:05}" if shards > 1 else ""
        save_file(dict(stored[shard::shards]), folder / f"model{suffix}.safetensors")
    return {name.removesuffix(".weight"): weight.astype("f8") for name, weight in stored}


def logits_of(weights, ids):
    """Llama, as its paper describes it, with transformers' pairing of rotated features."""
    count = len(ids)
    turns = np.exp(1j * np.outer(np.arange(count), 500.0 ** -(np.arange(8) / 8)))

    def norm(x, gain):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-2) * gain

    def heads(x):
        x = x.reshape(count, -1, 16).swapaxes(0, 1)
        return x.repeat(4 // len(x), axis=0)

    def rotated(x):
        z = (x[..., :8] + 1j * x[..., 8:]) * turns
        return np.concatenate([z.real, z.imag], -1)

    x = weights["model.embed_tokens"][ids]
    for layer in range(2):
        w = {n.split(".")[-1]: v for n, v in weights.items() if f".layers.{layer}." in n}
        h = norm(x, w["input_layernorm"])
        q, k, v = (heads(h @ w[f"{name}_proj"].T) for name in "qkv")
        shares = np.tril(np.exp(rotated(q) @ rotated(k).swapaxes(1, 2) / 4))
        attended = shares / shares.sum(-1, keepdims=True) @ v
        x = x + attended.swapaxes(0, 1).reshape(count, -1) @ w["o_proj"].T
        h = norm(x, w["post_attention_layernorm"])
        gate = h @ w["gate_proj"].T
        x = x + (gate / (1 + np.exp(-gate)) * (h @ w["up_proj"].T)) @ w["down_proj"].T
    return norm(x, weights["model.norm"]) @ weights.get("lm_head", weights["model.embed_tokens"]).T
