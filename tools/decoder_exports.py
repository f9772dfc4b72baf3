"""Real exports of language models, made on first use and kept with the benchmarks' other models.

Each function gives a folder with `model.onnx` and the tokenizer's files.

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
# Pinned, as each release writes other graphs. The two need different versions of transformers.
_GENAI = ("onnxruntime-genai==0.18.0", "transformers==5.27.1", "onnx", "onnx-ir", "requests")
_OPTIMUM = ("optimum-onnx==0.1.0", "optimum==2.1.0", "transformers==4.57.6", "onnxruntime")
# transformers imports timm where it finds it, and ours is installed without its torchvision.
_OPTIMUM_EXPORT = """
import sys
sys.modules["timm"] = None
from optimum.exporters.onnx import main_export
main_export(*sys.argv[1:], task="text-generation-with-past", do_validation=False)
"""


def run(*command: str | Path) -> None:
    """Keeps quiet unless the command fails."""
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{(done.stdout + done.stderr)[-2000:]}")


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """`make` writes the file or folder under another name, so an interrupted run leaves none."""
    path = HOME / name
    if not path.exists():
        print(f"Making {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            make(Path(scratch, path.name))
            Path(scratch, path.name).rename(path)
    return path


def python_with(name: str, *requirements: str) -> Path:
    """The Python of an environment of its own, which borrows ours for PyTorch and the like."""
    home = HOME / "environments" / name
    paths = sysconfig.get_paths("venv", {"base": home, "platbase": home})
    python = Path(paths["scripts"], "python.exe" if os.name == "nt" else "python")
    # This runs only before an export, so it can afford to check the environment each time.
    run(sys.executable, "-m", "venv", "--without-pip", home)
    Path(paths["purelib"], "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    run(python, "-m", "pip", "install", "torch==2.13.0", *requirements)
    return python


def checkpoint(repository: str) -> Path:
    """File by file, as some mirrors of the Hub do not answer `snapshot_download`."""

    def fetch(folder: Path) -> None:
        from huggingface_hub import hf_hub_download, list_repo_files

        folder.mkdir()
        for name in list_repo_files(repository):
            if "/" not in name and name.endswith((".json", ".txt", ".safetensors")):
                shutil.copy(hf_hub_download(repository, name), folder / name)

    return cached(f"checkpoints/{repository}", fetch)


def _write_exact_twin(folder: Path) -> None:
    """The builder's accuracy_level=4 lets ONNX Runtime round activations to int8, which moves its
    logits by 3 to 5%. exact.onnx forbids that, and shares the file of weights."""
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
    """float32 in ONNX's own operators, with a past that is concatenated at each step."""
    return cached("smollm2_plain", partial(_by_optimum, repository=SMOLLM2))


def distilgpt2() -> Path:
    return cached("distilgpt2", partial(_by_optimum, repository=DISTILGPT2))


def exact_model(folder: Path) -> Path:
    """The file of an export for which ONNX Runtime's CPU provider can be the oracle."""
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
