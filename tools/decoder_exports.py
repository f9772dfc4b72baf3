"""ONNX exports of real language models, made on first use and cached with the benchmarks' models.

Each function that is named for a model returns a folder with `model.onnx` and the tokenizer's
files. Two exporters make them: onnxruntime-genai's model builder, and Hugging Face's Optimum.

Run: python -m tools.decoder_exports
"""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.models import CACHE

HOME = CACHE.resolve() / "decoders"
SMOLLM2, DISTILGPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
# The exporters are pinned, as each release writes different graphs. They need different versions of
# transformers, so each gets its own environment.
_GENAI = ("onnxruntime-genai==0.18.0", "transformers==5.27.1", "onnx", "onnx-ir", "requests")
_OPTIMUM = ("optimum-onnx==0.1.0", "optimum==2.1.0", "transformers==4.57.6", "onnxruntime")
# Hide timm. transformers would import it, and fail because we install it without torchvision.
_OPTIMUM_EXPORT = """
import sys
sys.modules["timm"] = None
from optimum.exporters.onnx import main_export
main_export(*sys.argv[1:], task="text-generation-with-past", do_validation=False)
"""


def run(*command: str | Path) -> None:
    """Runs a command silently. If it fails, raises a RuntimeError with the end of its output."""
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{(done.stdout + done.stderr)[-2000:]}")


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """Returns the path of a cached file or folder, and calls `make` to create it if it is missing.

    `make` writes to a temporary path, so an interrupted run leaves no partial result in the cache.
    """
    path = HOME / name
    if not path.exists():
        print(f"Making {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            make(Path(scratch, path.name))
            Path(scratch, path.name).rename(path)
    return path


def python_with(name: str, *requirements: str) -> Path:
    """Installs the requirements in a separate virtual environment, and returns its Python.

    That environment also sees the current one's packages, so PyTorch is not installed twice.
    """
    home = HOME / "environments" / name
    paths = sysconfig.get_paths("venv", {"base": home, "platbase": home})
    python = Path(paths["scripts"], "python.exe" if os.name == "nt" else "python")
    # This runs only before an export, so it can afford to check the environment each time.
    run(sys.executable, "-m", "venv", "--without-pip", home)
    Path(paths["purelib"], "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    run(python, "-m", "pip", "install", "torch==2.13.0", *requirements)
    return python


def checkpoint(repository: str) -> Path:
    """Downloads a model's weights and settings from the Hugging Face Hub, and returns their folder.

    It fetches one file at a time, because some mirrors do not support `snapshot_download`.
    """

    def fetch(folder: Path) -> None:
        from huggingface_hub import hf_hub_download, list_repo_files

        folder.mkdir()
        for name in list_repo_files(repository):
            if "/" not in name and name.endswith((".json", ".txt", ".safetensors")):
                shutil.copy(hf_hub_download(repository, name), folder / name)

    return cached(f"checkpoints/{repository}", fetch)


def _write_exact_twin(folder: Path) -> None:
    """Writes exact.onnx, a copy of model.onnx that ONNX Runtime must compute in float32.

    The builder sets accuracy_level=4, which lets ONNX Runtime round activations to int8 and moves
    its logits by 3 to 5%. The two models share one file of weights.
    """
    import onnx

    model = onnx.load(folder / "model.onnx", load_external_data=False)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 1
    onnx.save(model, folder / "exact.onnx")


def _by_genai(folder: Path, provider: str, options: tuple[str, ...] = ()) -> None:
    builder = (python_with("genai", *_GENAI), "-m", "onnxruntime_genai.models.builder")
    paths = ("-i", checkpoint(SMOLLM2), "-o", folder, "-c", folder.with_name("scratch"))
    run(*builder, *paths, "-p", "int4", "-e", provider, *options)
    _write_exact_twin(folder)


def _by_optimum(folder: Path, repository: str) -> None:
    run(python_with("optimum", *_OPTIMUM), "-c", _OPTIMUM_EXPORT, checkpoint(repository), folder)


def smollm2_int4() -> Path:
    """4-bit weights and float32 activations, as the builder writes them for WebGPU."""
    options = ("--extra_options", "use_webgpu_fp32=true")
    return cached("smollm2_int4", partial(_by_genai, provider="webgpu", options=options))


def smollm2_int4_for_cpu() -> Path:
    return cached("smollm2_int4_for_cpu", partial(_by_genai, provider="cpu"))


def smollm2_int4_half() -> Path:
    """4-bit weights and float16 activations."""
    return cached("smollm2_int4_half", partial(_by_genai, provider="webgpu"))


def smollm2_plain() -> Path:
    """float32 and only standard ONNX operators. A Concat extends the KV cache at each step."""
    return cached("smollm2_plain", partial(_by_optimum, repository=SMOLLM2))


def distilgpt2() -> Path:
    return cached("distilgpt2", partial(_by_optimum, repository=DISTILGPT2))


def exact_model(folder: Path) -> Path:
    """Returns the model file on which ONNX Runtime's CPU provider gives reference results."""
    twin = folder / "exact.onnx"
    return twin if twin.exists() else folder / "model.onnx"


if __name__ == "__main__":
    for export in (
        smollm2_int4,
        smollm2_int4_for_cpu,
        smollm2_int4_half,
        smollm2_plain,
        distilgpt2,
    ):
        print(export())
