"""The examples in docstrings and in the manual run, and the generated files are current."""

import doctest
import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnx.parser
import pytest

import gpuact as ga
from gpuact._api.custom import definitions
from tests.onnx import tiny_decoders
from tools import activation_stub, api_docs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Code that holds one of these needs that marker, and so does the rest of its page.
MARKERS = {"import torch": "torch", "hf_hub_download": "models", "LocalCluster": "slow"}
STAND_IN_MODEL = """
<ir_version: 9, opset_import: ["": 20]>
mean_colour (float[n, 3, h, w] input) => (float[n, 3] logits) {
    pooled = GlobalAveragePool(input)
    logits = Flatten(pooled)
}"""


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
    """The page's blocks up to the first that needs a marker, then all of them under the markers."""
    blocks = re.findall(r"^```py(?:thon|con)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    needs = [{marker for text, marker in MARKERS.items() if text in block} for block in blocks]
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


@pytest.fixture(autouse=True)
def _own_activations_are_forgotten():
    with mock.patch.dict(definitions):
        yield


@pytest.mark.parametrize("test", docstrings())
def test_a_docstring_example_gives_what_it_shows(test):
    test.globs = {"ga": ga, "np": np}
    check_examples(test)


@pytest.mark.parametrize("blocks", [run for page in PAGES for run in runs_of(page)])
def test_the_code_of_a_page_runs_with_nothing_on_stderr(blocks, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(STAND_IN_MODEL), "model.onnx")
    tiny_decoders.grouped(tmp_path / "export")
    names = {"__name__": "__main__"}
    for block in blocks:
        if block.startswith(">>>"):
            test = doctest.DocTestParser().get_doctest(block, names, "block", None, 0)
            check_examples(test)
            names.update(test.globs)
        elif "replace_onnxruntime" in block:
            # The replacement would last for the rest of the tests.
            subprocess.run([sys.executable, "-c", block], check=True)
        else:
            exec(compile(block, block.partition("\n")[0], "exec"), names)
    # The libraries behind the markers have their own progress bars and logs.
    if not any(text in block for text in MARKERS for block in blocks):
        assert capfd.readouterr().err == ""


@pytest.mark.no_adapter
@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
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
