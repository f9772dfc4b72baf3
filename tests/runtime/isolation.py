"""Runs a test in a process of its own, where an abort or a hang fails it and nothing else."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run_python(code, timeout=120, **environment):
    return subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", code],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def isolated(test=None, *, timeout=120, quiet=True):
    """Decorates a test to run in a new process. The test cannot use fixtures.

    The process must exit cleanly and, if `quiet`, write nothing to stderr.
    """
    if test is None:
        return functools.partial(isolated, timeout=timeout, quiet=quiet)
    module = f"tests.runtime.{Path(test.__code__.co_filename).stem}"

    @functools.wraps(test)
    def run(**parameters):
        call = f"tests.{test.__name__}.__wrapped__(**{parameters!r})"
        done = run_python(f"import {module} as tests; kept = {call}; print('end')", timeout)
        if skipped := done.stderr.partition("\nSkipped: ")[2]:
            pytest.skip(skipped.strip())
        assert (done.returncode, done.stdout[-4:]) == (0, "end\n"), done.stderr
        assert not (quiet and done.stderr), done.stderr

    return run
