"""A language model with no ONNX: Llama's layers under `ga.compile`, on a safetensors checkpoint.

python demos/llama.py "The capital of France is"
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import ml_dtypes  # noqa: F401 (Importing it lets NumPy load the checkpoint's bfloat16.)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import gpuact as ga

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The number of tokens that the key-value cache has room for.
CAPACITY = 256


class Llama:
    def __init__(self, folder: Path, bits: int = 8) -> None:
        self.config = config = json.loads((folder / "config.json").read_bytes())
        self.weights = {}
        for name, stored in load_file(folder / "model.safetensors").items():
            name, weight = name.removeprefix("model.").removesuffix(".weight"), np.float32(stored)
            self.weights[name] = ga.quantize(weight, bits) if weight.ndim > 1 else ga.tensor(weight)
        self.size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
        speeds = config["rope_theta"] ** -(np.arange(0, self.size, 2) / self.size)
        angles = np.outer(np.arange(CAPACITY), speeds)[:, None]
        # The sine is negated for the first half of each head, as `rotated` needs it.
        self.cos, self.sin = ga.tensor(np.cos(angles)), ga.tensor(np.sin(angles) * [[-1], [1]])
        empty = np.zeros((2, config["num_key_value_heads"], CAPACITY, self.size), np.float32)
        self.caches = [ga.tensor(empty) for _ in range(config["num_hidden_layers"])]
        # The positions are passed as a tensor, not as Python ints, so the function is compiled
        # once for the prompt and once for all the tokens of the reply.
        self.logits = ga.compile(self._logits)

    def _logits(self, ids: ga.Tensor, positions: ga.Tensor) -> ga.Tensor:
        """Adds these tokens to the cache, and returns the logits of the token after them."""
        table = self.weights["embed_tokens"]
        x = ga.embedding(ids, table)
        for n, cache in enumerate(self.caches):
            h = self._norm(x, f"layers.{n}.input_layernorm")
            x = x + self._attend(h, f"layers.{n}.self_attn", cache, positions)
            h = self._norm(x, f"layers.{n}.post_attention_layernorm")
            gate, up, down = (
                self.weights[f"layers.{n}.mlp.{w}_proj"] for w in ("gate", "up", "down")
            )
            x = x + ga.linear(ga.linear(h, gate, activation="silu") * ga.linear(h, up), down)
        return ga.linear(self._norm(x[-1], "norm"), self.weights.get("lm_head", table))

    def _norm(self, x: ga.Tensor, name: str) -> ga.Tensor:
        return ga.rms_norm(x, x.shape[-1], self.weights[name], self.config["rms_norm_eps"])

    def _attend(self, x: ga.Tensor, name: str, cache: ga.Tensor, positions: ga.Tensor) -> ga.Tensor:
        count = len(x)

        def heads(part: str) -> ga.Tensor:
            y = ga.linear(x, self.weights[f"{name}.{part}_proj"])
            return y.reshape(count, -1, self.size).transpose(0, 1)

        def rotated(y: ga.Tensor) -> ga.Tensor:
            """Applies the rotary position embedding."""
            halves = y.reshape(-1, count, 2, self.size // 2)
            turned = halves * self.cos[positions] + halves[:, :, ::-1] * self.sin[positions]
            return turned.reshape(y.shape)

        keys, values = cache
        keys[:, positions] = rotated(heads("k"))
        values[:, positions] = heads("v")
        query, length = rotated(heads("q")), positions[-1] + 1
        y = ga.scaled_dot_product_attention(
            query, keys, values, is_causal=True, enable_gqa=True, length=length
        )
        return ga.linear(y.transpose(0, 1).reshape(count, -1), self.weights[f"{name}.o_proj"])

    def generate(self, ids: Sequence[int], count: int) -> Iterator[int]:
        """Yields up to `count` tokens that follow `ids`, picking the likeliest each time."""
        every_id, start = ga.tensor(np.arange(self.config["vocab_size"])), 0
        for _ in range(min(count, CAPACITY - len(ids))):
            logits = self.logits(np.array(ids), np.arange(start, start + len(ids)))
            # The argmax of the logits, found on the device so that only one number is read back.
            token = ga.where(logits == logits.max(), every_id, 0).max().item()
            if token == self.config["eos_token_id"]:
                return
            yield token
            start, ids = start + len(ids), [token]


def main() -> None:
    parser = argparse.ArgumentParser(description="Continue a text with SmolLM2-135M.")
    parser.add_argument("text", nargs="?", default="The capital of France is")
    parser.add_argument("--tokens", type=int, default=20, help="how many to add (default: 20)")
    args = parser.parse_args()
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        folder = Path(hf_hub_download(REPOSITORY, name)).parent
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    # tokenizers 1.0 and later can encode only with a compiled tokenizer.
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    ids = tokenizer.encode(args.text).ids
    if not 0 < len(ids) < CAPACITY:
        parser.error(f"the text has {len(ids)} tokens, and must have 1 to {CAPACITY - 1}")
    print(tokenizer.decode([*ids, *Llama(folder).generate(ids, args.tokens)]))


if __name__ == "__main__":
    main()
