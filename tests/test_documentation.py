"""The examples in docstrings and in the manual run, and the generated files are current.

A page's `python`, `pycon`, `sh` and `yaml` blocks run in order, in one folder that starts with the
files of `example_files`. Of `sh` and `yaml`, only the `gpuact` commands run. Sample output belongs
in a `text` block, which is not run.
"""

import doctest
import importlib
import io
import os
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import gpuact as ga
from gpuact.__main__ import main
from gpuact._api.custom import definitions
from gpuact._runtime import device
from tests import example_files
from tests.conftest import shared_device
from tools import activation_stub, api_docs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A block that contains one of these strings needs the pytest marker beside it. So do the blocks
# after it on the same page.
MARKERS = {"import torch": "torch", "hf_hub_download": "models", "LocalCluster": "slow"}
# These take minutes, so their arguments are only parsed. Each has tests of its own.
SLOW_COMMANDS = ("bench", "check", "report", "tune")
# A line of shell, or a step of a workflow, that calls gpuact. It may start by setting variables.
COMMAND = re.compile(
    r"^(?: *- run: )?((?:\w+=\S* +)*)(?:\S*/|python3? -m )?gpuact (.*)", re.MULTILINE
)


def docstrings():
    names = [module.name for module in pkgutil.walk_packages(ga.__path__, "gpuact.")]
    modules = [
        ga,
        *(
            importlib.import_module(name)
            for name in names
            if name not in ("gpuact.torch", "gpuact._aten")
        ),
    ]
    found = (test for module in modules for test in doctest.DocTestFinder().find(module))
    return [pytest.param(test, id=test.name) for test in found if test.examples]


def runs_of(page):
    """Yields up to two test cases for a page.

    The first has the blocks before any that needs a marker. If some block does need one, a second
    case has all the blocks, and carries the markers.
    """
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    blocks = [
        (language, code)
        for language, code in fenced
        if language in ("python", "pycon") or (language in ("sh", "yaml") and COMMAND.search(code))
    ]
    needs = [{marker for text, marker in MARKERS.items() if text in code} for _, code in blocks]
    plain = next((index for index, needed in enumerate(needs) if needed), len(blocks))
    if plain:
        yield pytest.param(blocks[:plain], id=page.name)
    if plain < len(blocks):
        marks = [getattr(pytest.mark, marker) for marker in set().union(*needs)]
        yield pytest.param(blocks, id=f"{page.name} in full", marks=marks)


def check_examples(test):
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    assert not runner.run(test, out=report.append, clear_globs=False).failed, "".join(report)


def run_python(code, names):
    if code.startswith(">>>"):
        test = doctest.DocTestParser().get_doctest(code, names, "block", None, 0)
        check_examples(test)
        names.update(test.globs)
    elif "replace_onnxruntime" in code:
        # Use a new process, or the replacement would stay in force for all later tests.
        subprocess.run([sys.executable, "-c", code], check=True)
    else:
        exec(compile(code, code.partition("\n")[0], "exec"), names)
        for test in re.findall(r"^def (test_\w+)", code, re.M):
            names[test]()


def run_commands(script):
    for assignments, line in COMMAND.findall(script.replace("\\\n", " ")):
        variables = dict(word.split("=", 1) for word in shlex.split(assignments))
        # The adapter that an example names may not be on this machine.
        variables.pop("GPUACT_ADAPTER", None)
        words = shlex.split(line, comments=True)
        with ExitStack() as stack:
            stack.enter_context(mock.patch.dict(os.environ, variables))
            stack.enter_context(mock.patch.object(sys, "stdin", io.StringIO("Hello.\n")))
            if family := variables.get("GPUACT_KERNELS"):
                chosen = shared_device(family=family)
                stack.enter_context(mock.patch.object(device, "_default", chosen))
            if words[-2:-1] == [">"]:
                *words, _, path = words
                file = stack.enter_context(open(path, "w", encoding="utf-8"))
                stack.enter_context(redirect_stdout(file))
            if words[0] in SLOW_COMMANDS:
                stack.enter_context(mock.patch(f"gpuact._cli.{words[0]}.run", return_value=0))
            try:
                status = main(words)
            except SystemExit as stop:
                status = stop.code
        assert status == 0, f"gpuact {line}"


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    example_files.write_all(folder := tmp_path_factory.mktemp("stand_ins"))
    return folder


@pytest.fixture
def in_folder_of_examples(stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "examples"))


@pytest.fixture(autouse=True)
def _own_activations_are_forgotten():
    with mock.patch.dict(definitions):
        yield


@pytest.mark.parametrize("test", docstrings())
def test_a_docstring_example_gives_what_it_shows(test):
    test.globs = {"ga": ga, "np": np}
    check_examples(test)


@pytest.mark.parametrize("blocks", [run for page in PAGES for run in runs_of(page)])
def test_the_examples_of_a_page_run(blocks, in_folder_of_examples, capfd):
    names = {"__name__": "__main__"}
    # Pages that need a marker use libraries that write progress bars and logs to stderr.
    is_quiet = not any(text in code for text in MARKERS for _, code in blocks)
    for language, code in blocks:
        if language in ("sh", "yaml"):
            run_commands(code)
            # A command's notices go to stderr.
            capfd.readouterr()
        else:
            run_python(code, names)
            assert capfd.readouterr().err == "" or not is_quiet


@pytest.mark.parametrize(
    "script",
    [
        "gpuact run missing.onnx",
        "GPUACT_KERNELS=gpu gpuact run model.onnx \\\n    missing.npy",
        "python -m gpuact check --no-such-flag > out.txt",
        "      - run: gpuact no-such-command",
    ],
)
def test_a_wrong_shell_example_is_caught(script, in_folder_of_examples):
    with pytest.raises(AssertionError, match="gpuact "):
        run_commands(script)


@pytest.mark.no_adapter
@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "demos" / "README.md"],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_links_lead_to_files_that_exist(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", prose):
        text = (page.parent / target if target else page).read_text("utf-8")
        headings = re.findall(r"^#+ (.*)", text.lower(), flags=re.M)
        assert anchor in [re.sub(r"[^\w -]", "", line).replace(" ", "-") for line in headings]


@pytest.mark.no_adapter
def test_the_type_stub_is_current():
    assert activation_stub.STUB.read_text("utf-8") == activation_stub.stub(), "Run `make docs`."


@pytest.mark.no_adapter
def test_the_api_page_is_current():
    assert api_docs.PAGE.read_text("utf-8") == api_docs.page(), "Run `make docs`."
