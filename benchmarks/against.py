"""Compares the working tree with another commit, for `python -m benchmarks --against COMMIT`.

Each version of gpuact gets a process, which runs this module in that version's source tree. The two
processes take turns to measure each row of the table.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import gpuact as ga
from benchmarks import footprint, overhead, report
from benchmarks.timing import one_turn, take_turns
from benchmarks.workloads import WORKLOADS

_ROOT = Path(__file__).parent.parent
_ROUNDS = {"peers": 21, "overhead": 5, "footprint": 3}
_MEASURES = {"overhead": overhead.MEASURES, "footprint": footprint.MEASURES}


@cache
def _warm_run(index: int) -> Callable[[], object]:
    files = WORKLOADS[index].prepare()
    run = partial(ga.onnx.InferenceSession(files.onnx).run, None, files.feeds)
    run()
    return run


def _serve() -> None:
    """For each [section, index] on stdin, measures that row and prints its name and its cost."""
    for line in sys.stdin:
        section, index = json.loads(line)
        if section == "peers":
            answer = WORKLOADS[index].name, one_turn(_warm_run(index))
        else:
            target = _MEASURES[section][index]()
            answer = target.name, target.cost
        print(json.dumps(answer), flush=True)


@contextmanager
def _tree_at(commit: str) -> Iterator[Path]:
    """Yields a temporary folder with the commit's gpuact and the working tree's benchmarks."""
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder)
        archive = ["git", "archive", f"--output={tree / 'old.tar'}", commit, "gpuact", "wgsl"]
        subprocess.run(archive, cwd=_ROOT, check=True)
        shutil.unpack_archive(tree / "old.tar", tree)
        (tree / "wgsl").rename(tree / "gpuact" / "_wgsl")
        shutil.copytree(_ROOT / "benchmarks", tree / "benchmarks")
        yield tree


def _server(tree: Path) -> subprocess.Popen[str]:
    command, pipe = [sys.executable, "-m", "benchmarks.against"], subprocess.PIPE
    return subprocess.Popen(command, cwd=tree, stdin=pipe, stdout=pipe, text=True)


def _compare(servers: dict[str, subprocess.Popen[str]], section: str, index: int) -> list[str]:
    names = []

    def ask(server: subprocess.Popen[str]) -> float:
        print(json.dumps([section, index]), file=server.stdin, flush=True)
        name, cost = json.loads(next(server.stdout))
        names.append(name)
        return cost

    timers = {side: partial(ask, server) for side, server in servers.items()}
    now, then = take_turns(timers, _ROUNDS[section]).values()
    print(f"Compared {names[0]}", file=sys.stderr)
    return [names[0], f"{now:.4g}", f"{then:.4g}", f"{now / then:.2f}×"]


def table(commit: str, sections: Sequence[str], work: str) -> str:
    chosen = {"peers": [n for n, x in enumerate(WORKLOADS) if work.lower() in x.name.lower()]}
    chosen |= {section: list(range(len(each))) for section, each in _MEASURES.items()}
    with _tree_at(commit) as tree, _server(_ROOT) as now, _server(tree) as then:
        servers = {"now": now, "then": then}
        rows = [_compare(servers, section, n) for section in sections for n in chosen[section]]
    return report.table(["gpuact's seconds or bytes", "Now", commit, "Ratio"], rows)


if __name__ == "__main__":
    _serve()
