import pytest

from tests.onnx.operator_table import PAGE, table

pytestmark = pytest.mark.no_adapter


def test_the_table_in_the_docs_is_current():
    assert table() in PAGE.read_text("utf-8"), "Run python -m tests.onnx.operator_table"
