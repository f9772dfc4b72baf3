import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.no_adapter

ROOT = Path(__file__).resolve().parents[1]


def test_the_generated_docs_are_current():
    pages = runpy.run_path(str(ROOT / "tools" / "activation_docs.py"))["pages"]()
    on_disk = [ROOT / "docs" / "activations.md", *ROOT.glob("docs/curves/*.svg")]
    current = {path: path.read_text(encoding="utf-8") for path in on_disk}
    stale = {path.name for path in pages | current if pages.get(path) != current.get(path)}
    assert not stale, "Run python tools/activation_docs.py"
