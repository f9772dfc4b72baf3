from types import SimpleNamespace

import pytest

from gpuact.__main__ import main


@pytest.fixture
def gpuact(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*args):
        try:
            status = main(args)
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        refused = status != 0 and err.startswith("gpuact: ") and err.count("\n") == 1
        return SimpleNamespace(status=status, out=out, err=err, refused_in_one_line=refused)

    return run
