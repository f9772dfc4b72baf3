from types import SimpleNamespace

import cffi
import pytest

import gpuact as ga
from gpuact._runtime.type_names import parse_only_what_is_named

HEADER = """
enum { COUNT = 3 };
typedef struct Point { int x; double y; } Point;
typedef struct Line { Point ends[2]; } Line;
typedef Line *Handle;
typedef void (*Visit)(Handle, Point const *);
"""
NAMES = ["Point *", "Line[]", "Handle[COUNT]", "struct Line", "Visit", "void(*)(Handle, size_t)"]


def declared():
    ffi = cffi.FFI()
    ffi.cdef(HEADER)
    return ffi


@pytest.mark.parametrize("name", NAMES)
def test_a_name_gives_the_type_that_cffi_finds_by_itself(name):
    ffi = declared()
    expected = ffi.typeof(name)
    parse_only_what_is_named(ffi)
    # The added space bypasses cffi's cache of names.
    assert ffi.typeof(name + " ") is expected


def test_unknown_names_behave_as_before():
    ffi = declared()
    parse_only_what_is_named(ffi)
    assert ffi.typeof("struct Later *") is ffi.typeof("struct Later*")
    with pytest.raises(cffi.CDefError):
        ffi.typeof("Circle *")


def test_wgpu_parses_no_typedef_that_a_name_does_not_need(monkeypatch):
    ga.devices()
    from wgpu.backends.wgpu_native import ffi

    parser, sources = cffi.cparser._get_parser(), []
    parse = parser.parse
    monkeypatch.setattr(parser, "parse", lambda text: sources.append(text) or parse(text))
    assert ffi.typeof("WGPULimits ***").cname == "WGPULimits * * *"
    assert [source.count("typedef int WGPU") for source in sources] == [1]


def test_an_ffi_with_other_insides_is_left_alone():
    ffi = SimpleNamespace(_parser=SimpleNamespace())
    parse_only_what_is_named(ffi)
    assert vars(ffi._parser) == {}
