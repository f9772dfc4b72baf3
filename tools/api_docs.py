"""Write docs/api.md from the signatures and docstrings. Run: python -m tools.api_docs"""

import builtins
import inspect
from pathlib import Path
from typing import Any

import gpuact as ga
from gpuact._api.profile import Profile
from gpuact._ops.catalogue import CATALOGUE
from tools.activation_docs import table

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.md"

INTRODUCTION = """\
<!-- Written by tools/api_docs.py. Run `make docs` instead of editing it. -->
# API

This page lists the public functions and classes, as you reach them after `import gpuact as ga`.
Call `help()` on a function to see its type annotations and, for most, an example.

- **Arguments.** Wherever a function takes a tensor, you may also pass anything that `ga.tensor`
  accepts, such as a NumPy array or a list.
- **Conventions.** Layers follow `torch.nn.functional`, with `axis` in place of `dim`. Most other
  functions follow the [array API standard](arrays.md).
- **Operators.** Tensors support Python's arithmetic, bitwise and comparison operators, and also
  `t[index]`, `t[index] = value`, `len`, `float` and `np.asarray`.

Two other pages complete the reference. [Activations](activations.md) lists the pointwise
activations, such as `ga.leaky_relu(x, negative_slope=0.01, *, out=None)`, together with `abs`,
`atan`, `clip`, `exp`, `log`, `sign`, `sqrt` and `tanh`. [Commands](commands.md) covers the `gpuact`
command line."""

# Each function goes in the section of the module that defines it.
SECTIONS = {
    "Making tensors": ("tensor", "interop", "creation"),
    "Layers and other functions": ("functions", "attention", "quantized", "layers"),
    "Elementwise functions": ("elementwise",),
    "Rearranging and selecting": ("manipulation",),
    "Reductions and running totals": ("statistics",),
    "Searching and sorting": ("searching", "sorting", "sets"),
    "Products": ("linear_algebra",),
    "Random numbers": ("random",),
    "Dtypes": ("data_types", "inspection"),
    "Activation objects": ("descriptor",),
    "Compiling and gradients": ("compile", "autodiff"),
    "Devices and batching": ("device", "control"),
    "Profiling": ("profile",),
}
CLASSES = {
    "Tensor": ga.Tensor,
    "QuantizedTensor": ga.QuantizedTensor,
    "Activation": ga.Activation,
    "Device": ga.Device,
    "profile()": Profile,
    "random.Generator": ga.random.Generator,
    "onnx.InferenceSession": ga.onnx.InferenceSession,
    "onnx.SessionOptions": ga.onnx.SessionOptions,
    "onnx.RunOptions": ga.onnx.RunOptions,
    "onnx.LanguageModel": ga.onnx.LanguageModel,
    "onnx.OrtValue": ga.onnx.OrtValue,
    "onnx.IOBinding": ga.onnx.IOBinding,
    "onnx.Backend": ga.onnx.Backend,
    "GpuactError": ga.GpuactError,
}
ONNX = {f"onnx.{name}": getattr(ga.onnx, name) for name in ga.onnx.__all__ if name.islower()}


def functions_and_constants() -> dict[str, Any]:
    """Returns everything public except the classes, by name.

    `ga.__all__` is not enough: it omits `ga.random`, and the names that would shadow a builtin.
    """
    unlisted = [name for name in dir(ga) if name in vars(builtins) and not name.startswith("_")]
    names = sorted({*ga.__all__, *unlisted, "__array_namespace_info__"})
    named = {name: getattr(ga, name) for name in names}
    named |= {f"random.{name}": getattr(ga.random, name) for name in ga.random.__all__}
    return {name: value for name, value in named.items() if name not in CLASSES}


def signature(name: str, value: Any) -> str:
    """Returns the name, followed for a function by its parameters without annotations."""
    if not callable(value):
        return name
    parameters = inspect.signature(value).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def members(cls: type) -> dict[str, Any]:
    ours = [base for base in cls.__mro__ if base.__module__.startswith("gpuact.")]
    names = [name for base in ours for name in vars(base) if not name.startswith("_")]
    return {name: getattr(cls, name) for name in names}


def description(value: Any) -> str:
    """Returns the docstring's prose, without its doctests and its indented blocks of code."""
    paragraphs = inspect.cleandoc(value.__doc__ or "").split("\n\n")
    return "\n\n".join(text for text in paragraphs if not text.startswith((">>>", "    ")))


def listing(values: dict[str, Any]) -> str:
    rows = [
        [f"`{signature(name, value)}`", " ".join(description(value).split())]
        for name, value in values.items()
    ]
    return table(["Name", "Description"], rows) if rows else ""


def page() -> str:
    everything = {f"ga.{n}": x for n, x in functions_and_constants().items() if n not in CATALOGUE}
    named = {name: value for name, value in everything.items() if callable(value)}
    grouped: dict[str, dict[str, Any]] = {title: {} for title in SECTIONS}
    for name, value in named.items():
        module = value.__module__.rpartition(".")[2]
        (title,) = (title for title, modules in SECTIONS.items() if module in modules)
        grouped[title][name] = value
    parts = [INTRODUCTION]
    for title, values in grouped.items():
        parts += [f"## {title}", listing(values)]
    parts += ["## Constants", ", ".join(f"`{name}`" for name in everything if name not in named)]
    parts += [
        "## Functions in `ga.onnx`",
        listing({f"ga.{n}": f for n, f in ONNX.items()}),
    ]
    for name, cls in CLASSES.items():
        # Skip a dataclass's fields. They have no docstrings, so the class's docstring covers them.
        fields = getattr(cls, "__dataclass_fields__", ())
        own = {f".{member}": x for member, x in members(cls).items() if member not in fields}
        parts += [f"## `ga.{name}`", description(cls), listing(own)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
