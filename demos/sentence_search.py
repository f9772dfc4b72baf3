"""Search sentences by meaning, with all-MiniLM-L6-v2 (by Sentence Transformers; Xenova's export).

python demos/sentence_search.py "will it rain tonight?"
python demos/sentence_search.py "where do I park?" --file notes.txt
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import gpuact as ga

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH = 16
SENTENCES = (
    "The bakery on the corner sells warm rye bread.",
    "A thunderstorm is expected late this evening.",
    "The train to the coast leaves from platform four.",
    "Our cat sleeps on the radiator all winter.",
    "The compiler rejected the shader with a type error.",
    "She practises the cello for an hour each morning.",
    "Interest rates rose for the third month in a row.",
    "The goalkeeper saved a penalty in the last minute.",
)


class Embedder:
    def __init__(self) -> None:
        self._session = ga.onnx.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
        tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        # tokenizers 1.0 and later can encode only with a compiled tokenizer.
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def __call__(self, sentences: Sequence[str]) -> NDArray[np.float32]:
        """Returns one unit vector for each sentence."""
        starts = range(0, len(sentences), BATCH)
        return np.concatenate([self._embed(sentences[n : n + BATCH]) for n in starts])

    def _embed(self, sentences: Sequence[str]) -> NDArray[np.float32]:
        encodings = self._tokenizer.encode_batch(list(sentences))
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        # The tokenizer cuts or pads every sentence to 128 tokens. The model takes any length, so
        # drop the padding past the longest sentence.
        mask = mask[:, : mask.sum(axis=1).max()]
        ids = np.array([encoding.ids[: mask.shape[1]] for encoding in encodings], np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        (tokens,) = self._session.run(None, feeds)
        sums = (ga.tensor(tokens) * ga.tensor(mask[..., None], "float32")).sum(axis=1)
        return (sums / ga.sqrt((sums * sums).sum(axis=1, keepdims=True))).numpy()


def search(query: str, sentences: Sequence[str]) -> list[tuple[float, str]]:
    """Returns (cosine similarity to the query, sentence) for each sentence, best first."""
    vectors = Embedder()([query, *sentences])
    scores = ga.matmul(vectors[1:], vectors[0]).numpy()
    return sorted(zip(scores.tolist(), sentences), reverse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Search sentences by meaning.")
    parser.add_argument("query", nargs="?", default="will it rain tonight?")
    parser.add_argument(
        "--file", type=Path, help="a sentence on each line (default: eight examples)"
    )
    parser.add_argument("--top", type=int, default=3, help="how many to show (default: 3)")
    args = parser.parse_args()
    try:
        lines = args.file.read_text("utf-8", "replace").splitlines() if args.file else SENTENCES
    except OSError as error:
        parser.error(f"cannot read {args.file}: {error.strerror}")
    print(f"Nearest to {args.query!r}, on {ga.default_device()}:")
    for score, sentence in search(args.query, [x for x in lines if x.strip()])[: args.top]:
        print(f"{score:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
