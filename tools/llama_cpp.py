"""Runs llama.cpp's own benchmark on SmolLM2-135M-Instruct in Q4_0. It needs Debian and conda.

The model converter comes from conda-forge's build of llama.cpp. That build lacks Vulkan, so
llama-bench comes from Debian testing.

Run: python -m tools.llama_cpp [LLAMA-BENCH ARGUMENT...]
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tools.decoder_exports import SMOLLM2, cached, checkpoint, python_with, run


def _unpack(root: Path) -> None:
    packages = ("llama.cpp-tools", "libggml0-backend-vulkan", "libvulkan1")
    run(Path(__file__).with_name("debian_testing.sh"), root, *packages)


def _convert(path: Path) -> None:
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if not conda:
        raise RuntimeError("llama.cpp's converter needs micromamba or conda.")
    prefix, half = path.with_name("converter"), path.with_name("f16.gguf")
    run(conda, "create", "-qy", "-p", prefix, "-c", "conda-forge", "llama.cpp=8646")
    python = python_with("gguf", "gguf", "sentencepiece", "transformers==5.27.1", "requests")
    convert = (python, prefix / "bin" / "convert_hf_to_gguf.py", checkpoint(SMOLLM2))
    run(*convert, "--outtype", "f16", "--outfile", half)
    # --pure quantises the output layer to 4 bits too, to match the ONNX export.
    run(prefix / "bin" / "llama-quantize", "--pure", half, path, "Q4_0")


def bench(*arguments: str, software: bool = False) -> str:
    """Returns llama-bench's output. Raises RuntimeError or OSError if set-up or the run fails."""
    root, model = cached("llama_cpp", _unpack), cached("smollm2_q4_0.gguf", _convert)
    (loader,) = root.glob("usr/lib/*/ld-linux*")
    libraries = loader.parent
    # A program from Debian testing needs that release's libc, so start it with that libc's loader.
    program = (loader, "--library-path", f"{libraries}:{libraries / 'llama'}")
    # ggml hides a software adapter unless it is named. Mesa's software adapter only emulates
    # cooperative matrices, and processes a prompt 1.5 times faster without them.
    settings = {"GGML_VK_VISIBLE_DEVICES": "0", "GGML_VK_DISABLE_COOPMAT": "1"} if software else {}
    done = subprocess.run(
        [*program, root / "usr/bin/llama-bench", "-m", model, *arguments],
        # ggml looks for its backends in the working directory.
        cwd=libraries / "ggml" / "backends0",
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"llama-bench failed:\n{done.stderr[-2000:]}")
    return done.stdout


if __name__ == "__main__":
    import gpuact as ga

    print(bench(*sys.argv[1:], software=ga.default_device().is_software))
