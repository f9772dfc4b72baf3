"""Makes the phase of a Fourier coefficient 0, instead of NaN, where the coefficient is exactly 0.

Exporters write a phase as atan(imaginary / real), which is NaN if both parts are 0. Other engines
leave rounding noise in such a coefficient, so their phase is finite. In our FFT, the terms can
cancel to exactly 0. Vocoders such as Kokoro's rely on a finite phase, as one NaN would spread to
all their samples.
"""

from collections import defaultdict

from gpuact._graph.steps.graph import Graph, Step

_TRANSFORMS = frozenset({"DFT", "STFT"})
# Operators that only select or rearrange the elements of their first input.
_SELECTIONS = frozenset(
    {"Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
)
# ONNX's TensorProto.BOOL.
_BOOL = 9


def guard_phases(graph: Graph) -> None:
    spectra: set[str] = set()
    for step in graph.steps:
        if step.op in _TRANSFORMS or (step.op in _SELECTIONS and step.inputs[0] in spectra):
            spectra.update(step.outputs)
    if not spectra:
        return
    readers = defaultdict(set, {name: {"output"} for name in graph.outputs})
    for step in graph.steps:
        for name in step.reads:
            readers[name].add(step.op)
    steps = []
    for step in graph.steps:
        is_ratio = step.op == "Div" and spectra.issuperset(step.inputs)
        steps += _guarded(step) if is_ratio and readers[step.outputs[0]] == {"Atan"} else [step]
    graph.steps = steps


def _guarded(ratio: Step) -> list[Step]:
    """Steps for imaginary / real that give 0 where both are 0."""
    (imaginary, real), (result,) = ratio.inputs, ratio.outputs
    has_imaginary, has_real, has_either, quotient = (f"{result}\0{n}" for n in range(4))

    def step(op: str, inputs: tuple[str, ...], output: str, **attributes: int) -> Step:
        return Step(
            op, ratio.name, inputs, (output,), attributes, ratio.opset, sources=ratio.sources
        )

    return [
        step("Cast", (imaginary,), has_imaginary, to=_BOOL),
        step("Cast", (real,), has_real, to=_BOOL),
        step("Or", (has_imaginary, has_real), has_either),
        step("Div", ratio.inputs, quotient),
        step("Where", (has_either, quotient, imaginary), result),
    ]
