"""Runs mutated models in a separate process, with limits on time and memory."""

import json
import subprocess
import sys

import pytest

pytest.importorskip("resource", reason="the cap on memory needs POSIX")


@pytest.mark.parametrize(
    ("first", "count"), [(0, 250), pytest.param(250, 4000, marks=pytest.mark.slow)]
)
def test_a_mutated_model_gives_the_right_result_or_a_refusal(first, count, pytestconfig):
    command = [
        sys.executable,
        "-X",
        "faulthandler",
        "-m",
        "tests.onnx.mutation",
        str(first),
        str(count),
    ]
    done = subprocess.run(
        command, cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=count
    )
    assert done.returncode == 0, done.stderr
    tally = json.loads(done.stdout)
    assert "faults" not in tally, done.stderr
    assert min(tally["right"], tally["refused"]) > count / 8
