"""Compile a folder of kernels with Dawn, and translate each to MSL and HLSL.

Run: tools/with_driver.sh mesa26 python -m tools.check_portability FOLDER

Dawn's WGSL compiler, Tint, is independent of wgpu's and stricter. Mesa dumps the SPIR-V that Dawn
gives it, and spirv-cross translates the dump. The device has WebGPU's default limits.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import wgpudawn

PROCESSES = 2
FEATURES = ["shader-f16", "subgroups"]
# Dawn requires this directive and wgpu rejects it, so kernels have it commented out.
SUBGROUPS = "enable subgroups;"
# WGSL forbids a barrier in divergent control flow. If this kernel seems to compile, then Dawn's
# errors are not reaching us.
MUST_FAIL = """@compute @workgroup_size(2) fn main(@builtin(local_invocation_index) i: u32) {
    if i == 0u { workgroupBarrier(); }
}"""


def open_dawn(dumps: Path) -> Any:
    os.environ.update(MESA_SPIRV_DUMP_PATH=str(dumps), MESA_SHADER_CACHE_DISABLE="true")
    return wgpudawn.gpu.request_adapter_sync().request_device_sync(required_features=FEATURES)


def targets(source: str) -> dict[str, list[str]]:
    metal = {"MSL": ["--msl", "--msl-version", "20100"]}
    if SUBGROUPS in source:
        # spirv-cross cannot translate `num_subgroups` to HLSL. Microsoft's FXC compiler has no
        # subgroups, so gpuact never gives it such a kernel.
        return metal
    return metal | {"HLSL": ["--hlsl", "--shader-model", "62" if "enable f16" in source else "51"]}


def fault_in(source: str, device: Any, dumps: Path) -> str | None:
    for stale in dumps.iterdir():
        stale.unlink()
    try:
        module = device.create_shader_module(code=source.replace(f"// {SUBGROUPS}", SUBGROUPS))
        device.create_compute_pipeline(layout="auto", compute={"module": module})
    except wgpudawn.GPUError as error:
        return f"Dawn: {error}"
    if not any(dumps.iterdir()):
        return "The driver dumped no SPIR-V. Run this on Mesa 26."
    for spirv in dumps.iterdir():
        for target, flags in targets(source).items():
            done = subprocess.run(["spirv-cross", *flags, spirv], capture_output=True, text=True)
            if done.returncode:
                return f"{target}: {done.stderr}"
    return None


def count_faults(kernels: list[Path]) -> int:
    failed = 0
    with tempfile.TemporaryDirectory() as dumps:
        device = open_dawn(Path(dumps))
        if not (fault_in(MUST_FAIL, device, Path(dumps)) or "").startswith("Dawn"):
            sys.exit("Dawn accepted a kernel that WGSL forbids, so this check shows nothing.")
        for kernel in kernels:
            if fault := fault_in(kernel.read_text(encoding="utf-8"), device, Path(dumps)):
                failed += 1
                print(f"{kernel}: {fault.strip()[:2000]}\n", flush=True)
    return failed


def main(folder: Path) -> int:
    kernels = sorted(folder.glob("*.wgsl"))
    # Each share of the kernels needs a new process, as Mesa reads MESA_SPIRV_DUMP_PATH only once.
    with ProcessPoolExecutor(PROCESSES, max_tasks_per_child=1) as pool:
        failed = sum(pool.map(count_faults, (kernels[n::PROCESSES] for n in range(PROCESSES))))
    print(f"kernels: {len(kernels) - failed} passed, {failed} failed")
    return 1 if failed or not kernels else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
