"""Parses the output of Mesa's compilers into counts for each kernel."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

Counts: TypeAlias = dict[str, int]

_MULTIPLY_ADD = r"v_(dual_|pk_)?(fma|mac|mad_f|mad_mix|dot)"


def _count(pattern: str, code: Sequence[str]) -> int:
    return sum(re.match(pattern, line) is not None for line in code)


def _last_number(pattern: str, listing: str) -> int:
    return int(re.findall(pattern, listing, re.MULTILINE)[-1])


def _code_and_loops(listing: str) -> tuple[list[str], list[list[str]]]:
    """Returns all instructions, and those of each loop: from a label to a branch back to it."""
    code: list[str] = []
    loops, labels = [], {}
    for line in listing.splitlines():
        if label := re.match(r"(BB\d+):", line):
            labels[label[1]] = len(code)
        elif line.startswith("\t"):
            code.append(line.strip())
            branch = re.match(r"s_c?branch\w* (BB\d+)", code[-1])
            if branch and branch[1] in labels:
                loops.append(code[labels[branch[1]] :])
    return code, loops


def _amd(log: str) -> Iterator[Counts]:
    """Yields the counts of each kernel in the output of Mesa's compiler for AMD GPUs.

    The `loop_` counts are for the outermost loop that holds the most multiply-adds. The
    instructions of an inner loop are counted once, however often that loop repeats.
    """
    for listing in re.split(r"^\*{20}$", log, flags=re.MULTILINE)[:-1]:
        code, loops = _code_and_loops(listing)
        loop = max(loops, key=lambda x: (_count(_MULTIPLY_ADD, x), len(x)), default=[])
        in_loop, multiply_adds = _count("v_", loop), _count(_MULTIPLY_ADD, loop)
        spills = (_last_number(rf"^{x}: (\d+)", listing) for x in ("Spilled VGPRs", "Scratch size"))
        yield {
            "registers": _last_number(r"^VGPRs: (\d+)", listing),
            "spills": sum(spills),
            "waves": _last_number(r"^Subgroups per SIMD: (\d+)", listing),
            "barriers": _count("s_barrier", code),
            "alu": _count("v_", code),
            "loop_alu": in_loop,
            "loop_fma": multiply_adds,
            "fma_percent": round(100 * multiply_adds / max(in_loop, 1)),
        }


def _apple(log: str) -> Iterator[Counts]:
    for line in log.splitlines():
        if " instrs" in line:
            yield {
                "registers": _last_number(r"(\d+) gprs", line),
                "spills": _last_number(r"(\d+):\d+ spills", line),
                "threads": _last_number(r"(\d+) threads", line),
                "alu": _last_number(r"(\d+) instrs", line),
            }


class Compiler(NamedTuple):
    # The environment variables that make the compiler print its statistics.
    settings: dict[str, str]
    read: Callable[[str], Iterator[Counts]]


def compiler_of(gpu: str) -> Compiler:
    if gpu == "apple":
        return Compiler({"AGX_MESA_DEBUG": "shaderdb"}, _apple)
    return Compiler({"RADV_DEBUG": "shaderstats,asm,cs"}, _amd)
