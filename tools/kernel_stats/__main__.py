"""Compiles gpuact's kernels with Mesa for an absent GPU, and counts instructions and registers.

Each case is planned as usual, so it gets the kernels that the real GPU would get. Nothing executes:
the counts are static, and repeat exactly for one version of Mesa. If a case has several kernels,
its row shows the kernel with the most multiply-adds in a loop, or else the most instructions.
Spills are summed over all of the case's kernels.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from tools.kernel_stats.cases import MARK, NAMES
from tools.kernel_stats.listings import Counts, compiler_of

_ABSENT_GPU = Path(__file__).parents[1] / "absent_gpu.sh"


def compile_case(gpu: str, name: str) -> tuple[str, int]:
    """Returns the compiler's output for a case, and the case's number of dispatches.

    Each case runs in a new process, so that none of its kernels is already in the pipeline cache.
    """
    done = subprocess.run(
        [_ABSENT_GPU, gpu, sys.executable, "-m", "tools.kernel_stats.cases", name],
        env=os.environ | compiler_of(gpu).settings | {"GPUACT_KERNELS": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{name} did not compile for {gpu}:\n{done.stdout[-2000:]}")
    _, log, rest = done.stdout.split(MARK)
    return log, int(rest.split()[0])


def measure(gpu: str, name: str) -> Counts:
    log, dispatches = compile_case(gpu, name)
    kernels = list(compiler_of(gpu).read(log))
    chief = max(kernels, key=lambda counts: (counts.get("loop_fma", 0), counts["alu"]))
    return chief | {"spills": sum(x["spills"] for x in kernels), "dispatches": dispatches}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.kernel_stats", description=__doc__)
    parser.add_argument("gpus", nargs="*", help="apple or an AMD chip (default: navi21 apple)")
    parser.add_argument("--only", default="", help="just the cases with this in their name")
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    parser.add_argument("--listing", action="store_true", help="print the compiler's own output")
    args = parser.parse_args()
    gpus, names = args.gpus or ["navi21", "apple"], [x for x in NAMES if args.only in x]
    if not names:
        parser.error(f"no case matches {args.only!r}. There are: {', '.join(NAMES)}")
    if args.json:
        print(json.dumps({gpu: {name: measure(gpu, name) for name in names} for gpu in gpus}))
        return
    for gpu in gpus:
        for name in names:
            if args.listing:
                print(compile_case(gpu, name)[0])
                continue
            counts = measure(gpu, name)
            if name == names[0]:
                print(f"\n{gpu:16}", *(f"{key:>11}" for key in counts))
            print(f"{name:16}", *(f"{x:11}" for x in counts.values()), flush=True)


if __name__ == "__main__":
    main()
