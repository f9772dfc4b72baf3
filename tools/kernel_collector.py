"""A pytest plugin that saves each kernel that the tests compile, for check_portability.py.

Run: python -m pytest -p tools.kernel_collector --kernels=FOLDER
"""

import hashlib
import logging
from pathlib import Path

import pytest

# The log level that this plugin sets. It is below DEBUG, so it differs from any that a test sets.
COLLECTING = 1
# The tuner's tests append this text to a kernel, to make the driver refuse it.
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
        # Drop the records that would not have been logged without this plugin.
        return logger.level != COLLECTING or record.levelno >= logging.root.level

    logger.setLevel(COLLECTING)
    logger.addFilter(save)
