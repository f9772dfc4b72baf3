"""Renders the kernels of `wgsl/kernels`. A line that starts with `$` is a Jinja statement."""

import re
from collections.abc import Hashable
from functools import cache, lru_cache

import jinja2

from gpuact._core.linker import WGSL, link


@cache
def _environment() -> jinja2.Environment:
    folder = WGSL / "kernels"
    return jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (folder / name).read_text(encoding="utf-8")),
        undefined=jinja2.StrictUndefined,
        line_statement_prefix="$",
        keep_trailing_newline=True,
        auto_reload=False,
        # A plain dict. Jinja's bounded cache takes a lock, which a fork or an interrupt could leak.
        cache_size=-1,
    )


@lru_cache(maxsize=1024)
def render(
    kernel: str,
    constants: tuple[tuple[str, int], ...],
    definitions: tuple[str, ...],
    **structure: Hashable,
) -> str:
    """Return the complete shader for the template `kernel`, linked with the library.

    `constants` become WGSL constants and Jinja variables, and `structure` holds the other Jinja
    variables. `definitions` is the WGSL source of any user-defined activations.
    """
    literals = [(name, str(x).lower() if isinstance(x, bool) else f"{x}u") for name, x in constants]
    frame = _environment().get_template("shader.wgsl")
    text = frame.render(dict(constants), kernel=kernel, constants=literals, **structure)
    return link("\n\n".join([re.sub(r"\n\s*\n", "\n\n", text).strip(), *definitions]))
