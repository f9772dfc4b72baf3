import re
from collections import Counter

import pytest

from gpuact._core.linker import WGSL, link, with_prefix
from tests.runtime.isolation import run_python

pytestmark = pytest.mark.no_adapter

DECLARED = re.compile(r"^(?:fn|struct|const|alias) (\w+)", re.MULTILINE)


def declared_in(*folders):
    paths = [path for folder in folders for path in (WGSL / folder).iterdir()]
    return [name for path in paths for name in DECLARED.findall(path.read_text(encoding="utf-8"))]


def test_library_names_are_unique_and_no_kernel_hides_one():
    library = declared_in("lib", "activations")
    assert [name for name, count in Counter(library).items() if count > 1] == []
    assert set(library).isdisjoint(declared_in("kernels"))


def test_linking_brings_what_is_mentioned_and_what_that_mentions():
    linked = link("fn f(x: f32) -> f32 {\n    return keep_nan(x, x); // not is_finite\n}")
    assert set(DECLARED.findall(linked)) == {
        "f",
        "keep_nan",
        "is_nan",
        "magnitude_bits",
        "INFINITY_BITS",
    }


def test_a_prefix_spares_members_and_the_kept_name():
    source = "const size = 1;\nfn entry() -> i32 {\n    return size + other.size;\n}"
    assert with_prefix(source, "my_", keep="entry") == (
        "const my_size = 1;\nfn entry() -> i32 {\n    return my_size + other.size;\n}"
    )


def test_library_functions_do_not_branch():
    """A fused kernel repeats these functions, and SwiftShader takes minutes on many branches."""
    for path in (WGSL / "lib").iterdir():
        code = re.sub(r"//.*", "", path.read_text(encoding="utf-8"))
        assert re.findall(r"&&|\|\||\bif\b", code) == [], path.name


def test_the_shaders_are_found_in_a_clone_that_shadows_the_install():
    """Python started in a clone's root imports the clone, which has no `gpuact._wgsl`."""
    done = run_python(
        "import sys; sys.modules['gpuact._wgsl'] = None\n"
        "from gpuact._core.linker import link; print(link('relu_value(1.0)'))",
        60,
    )
    assert "fn relu_value" in done.stdout, done.stderr
