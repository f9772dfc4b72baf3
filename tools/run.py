"""Sets up a virtual environment, and runs the demo, a chat or the tests in it.

This script needs only Python. The Makefile calls it. On Windows, which has no `make`, run it
directly.

Run: python tools/run.py demo|chat|test [ARGUMENTS...]
     python tools/run.py install [EXTRA]
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = Path(os.environ.get("VENV", ROOT / ".venv")).resolve()
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
# Each command needs the extra of the same name in pyproject.toml.
COMMANDS = {
    "demo": [str(ROOT / "demos" / "photo.py")],
    "chat": ["-m", "gpuact", "chat", "HuggingFaceTB/SmolLM2-135M-Instruct"],
    "test": ["-m", "pytest", "--numprocesses=2", "--dist=loadfile"],
}


def run(*command: str | Path) -> None:
    if status := subprocess.call(command):
        sys.exit(status)


def install(extra: str = "") -> None:
    """Creates the environment, and installs gpuact with an extra. "core" means gpuact on its own.

    Each finished step leaves a stamp file, so that this script and the Makefile can skip it later.
    """
    if not (VENV / "created").exists():
        run(sys.executable, "-m", "venv", VENV)
        (VENV / "created").touch()
    stamp, project = VENV / f"has-{extra}", ROOT / "pyproject.toml"
    if extra and not (stamp.exists() and stamp.stat().st_mtime >= project.stat().st_mtime):
        print(f"Installing what {extra!r} needs into {VENV}", flush=True)
        package = ROOT if extra == "core" else f"{ROOT}[{extra}]"
        run(PYTHON, "-m", "pip", "install", "-qq", "--disable-pip-version-check", "-e", package)
        stamp.touch()
        (VENV / "has-core").touch()


def main(command: str = "", *arguments: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(
            "gpuact needs Python 3.11 or later. Run this with one, or pass make PYTHON=python3.12"
        )
    if command == "install":
        install(*arguments)
    elif command in COMMANDS:
        install(command)
        # Leave Ctrl-C to the command, because a chat carries on after it. Use an empty handler
        # rather than SIG_IGN, which the child process would inherit.
        signal.signal(signal.SIGINT, lambda *_: None)
        run(PYTHON, *COMMANDS[command], *arguments)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
