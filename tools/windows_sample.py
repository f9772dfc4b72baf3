"""A pytest plugin that runs a fixed sample of the tests, for Windows Python under Wine.

Microsoft's shader compiler, FXC, is too slow for the whole suite. The run fails unless the
sample has used every kernel template.

Run: python -m pytest -p tools.windows_sample -m "not (slow or torch)"
"""

import hashlib
from collections import defaultdict
from pathlib import Path

import pytest

import gpuact as ga
from gpuact._core.linker import WGSL
from gpuact._kernels import templates

# How many tests to take from each file under these paths.
QUOTAS = {
    "tests/kernels/test_variants.py": 25,
    "tests/api/": 3,
    "tests/ops/": 3,
    "tests/onnx/test_float16.py": 2,
    "tests/onnx/test_operators.py": 2,
    "tests/onnx/test_session.py": 3,
    "tests/released/": 2,
    "tests/runtime/test_passes_on_metal.py": 3,
    "tests/runtime/test_stream.py": 4,
}
# For each of these prefixes, the first matching test also runs. They cover each routine (an op with
# kernels of its own, such as a sort), a real model, and a convolution with as many filters as
# unrolled taps. naga's HLSL for such a convolution can define one array constructor twice.
ALWAYS = (
    "tests/array/test_sorting.py::test_a_long_sort_is_stable_and_nan_is_largest[gpu",
    "tests/onnx/test_attention_operators.py::test_group_query_attention_with_a_growing_past"
    "[gpu-decoding]",
    "tests/onnx/test_detection.py::test_max_roi_pool",
    "tests/onnx/test_detection.py::test_roi_align[",
    "tests/onnx/test_detection.py::test_ties_of_score_and_of_overlap",
    "tests/onnx/test_linear_attention.py::test_each_way_to_share_heads[gpu-linear",
    "tests/onnx/test_quantize_linear.py::test_dynamic_quantisation_gives_the_same_bits",
    "tests/onnx/test_recurrent.py::test_a_large_batch[gpu]",
    "tests/onnx/test_recurrent.py::test_a_state_that_many_workgroups_share[gpu-LSTM",
    "tests/onnx/test_recurrent.py::test_each_cell_with_every_input[gpu-RNN",
    "tests/onnx/test_resampling.py::test_an_affine_grid_that_changes_nothing",
    "tests/onnx/test_running_and_det.py::test_determinants[gpu-shape1]",
    "tests/onnx/test_scatters.py::test_every_repeat_of_an_index_is_added",
    "tests/onnx/test_signal.py::test_any_length[400]",
    "tests/onnx/test_real_models.py::test_magika_as_tf2onnx_exported_it[gpu]",
    "tests/ops/test_windows.py::test_same_padding_puts_the_odd_pixel_last_and_takes_a_lone_image",
)
# For each case of this test, one variant of each class also runs.
VARIANTS = "tests/kernels/test_variants.py::test_a_variant_agrees_with_numpy["

# Open the device first. Under Wine, listing adapters fails once ONNX Runtime has been imported.
ga.default_device()


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """Skips the files outside the sample, as some import packages that are missing under Wine."""
    name = collection_path.relative_to(config.rootpath).as_posix()
    is_sampled = name.startswith(tuple(QUOTAS)) or any(test.startswith(name) for test in ALWAYS)
    return True if collection_path.is_file() and not is_sampled else None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    classes = [x.nodeid.partition("(")[0] for x in items if x.nodeid.startswith(VARIANTS)]
    firsts = {
        start: next((x for x in items if x.nodeid.startswith(start)), None)
        for start in (*ALWAYS, *classes)
    }
    if missing := [start for start, item in firsts.items() if item is None]:
        raise pytest.UsageError(f"{missing} were not collected. Pass -m 'not (slow or torch)'.")
    by_file, always = defaultdict(list), [item for item in firsts.values() if item]
    for item in items:
        if not (item in always or item.get_closest_marker("no_adapter")):
            by_file[item.nodeid.partition("::")[0]].append(item)
    items[:] = always
    for file, tests in by_file.items():
        quota = next((count for path, count in QUOTAS.items() if file.startswith(path)), 0)
        # Sort by a hash of the name, so that a new test changes the sample by one test at most.
        tests.sort(key=lambda test: hashlib.sha256(test.nodeid.encode()).digest())
        items += tests[:quota]


def pytest_sessionfinish(session: pytest.Session) -> None:
    used = {name for _, name in templates._environment().cache or ()}
    # count_pass.wgsl is plain WGSL, so Jinja never loads it. test_passes_on_metal.py runs it.
    used.add("count_pass.wgsl")
    if not ga.default_device()._stream.capabilities.subgroups:
        # FXC has no subgroups, so no test can reach this template.
        used.add("rows_subgroups.wgsl")
    unused = {path.name for path in (WGSL / "kernels").iterdir()} - used
    if unused:
        print(f"\nThe sample does not reach {sorted(unused)}. Add a test to {__file__}.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
