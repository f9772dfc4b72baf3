"""A pytest plugin that saves each kernel that the tests compile, for check_portability.py.

Run: python -m pytest -p tools.kernel_collector --kernels=FOLDER
"""

import hashlib
import logging
from pathlib import Path

import pytest

# Below DEBUG, so that it can be told from a level that a test has set.
COLLECTING = 1
# The tuner's tests end a kernel with this, to see what happens when a driver refuses one.
BROKEN_ON_PURPOSE = "not WGSL"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--kernels", type=Path, required=True, help="the folder to save kernels in")


def pytest_configure(config: pytest.Config) -> None:
    folder = config.getoption("kernels").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    logger = logging.getLogger("gpuact")

    def save(record: logging.LogRecord) -> bool:
        heading, _, source = record.getMessage().partition("\n")
        if heading.startswith("Compiling") and not source.endswith(BROKEN_ON_PURPOSE):
            name = hashlib.sha256(source.encode()).hexdigest()[:16]
            (folder / f"{name}.wgsl").write_text(source, encoding="utf-8")
        return logger.level != COLLECTING or record.levelno >= logging.root.level

    logger.setLevel(COLLECTING)
    logger.addFilter(save)
