"""A pytest plugin that keeps a seeded sample of the tests, as FXC is too slow for them all.

The run fails unless the sample has used every kernel template.

Run: python -m pytest -p tools.windows_sample
"""

import hashlib
from collections import defaultdict

import pytest

import gpuact as ga
from gpuact._core.linker import WGSL
from gpuact._kernels import templates

# How many tests to take from each file under these paths.
QUOTAS = {
    "tests/kernels/test_variants.py": 12,
    "tests/api/": 3,
    "tests/ops/": 3,
    "tests/onnx/test_float16.py": 2,
    "tests/onnx/test_operators.py": 2,
    "tests/onnx/test_session.py": 3,
    "tests/released/": 2,
    "tests/runtime/test_passes_on_metal.py": 3,
    "tests/runtime/test_stream.py": 4,
}

# Under Wine, listing adapters fails once ONNX Runtime has been imported.
ga.default_device()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    by_file = defaultdict(list)
    for item in items:
        if not item.get_closest_marker("no_adapter"):
            by_file[item.nodeid.partition("::")[0]].append(item)
    items.clear()
    for file, tests in by_file.items():
        quota = next((count for path, count in QUOTAS.items() if file.startswith(path)), 0)
        # By a hash of the name, so that a new test changes the sample by one test at most.
        tests.sort(key=lambda test: hashlib.sha256(test.nodeid.encode()).digest())
        items += tests[:quota]


def pytest_sessionfinish(session: pytest.Session) -> None:
    used = {name for _, name in templates._environment().cache or ()}
    # The counter's kernel is plain WGSL, which the tests of passes on Metal run.
    unused = {path.name for path in (WGSL / "kernels").iterdir()} - used - {"count_pass.wgsl"}
    if unused:
        print(f"\nThe sample does not reach {sorted(unused)}. Raise a quota in {__file__}.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
