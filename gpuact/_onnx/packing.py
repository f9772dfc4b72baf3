"""Packs a model's weight matrices at load time, and rewrites the steps that read them to match.

A packed weight is stored in the order in which its kernels read it (see `_ops/packed.py`).
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from gpuact._core.dtypes import is_float, stored_bytes
from gpuact._core.errors import GpuactError
from gpuact._graph.steps.graph import Graph, Step
from gpuact._graph.steps.lookup import Lookup
from gpuact._graph.steps.unused import drop_unused
from gpuact._onnx.build import build_step
from gpuact._onnx.knowledge import Knowledge
from gpuact._onnx.operators.quantized import GATHER, MATMUL, gather_blocks, matmul_blocks
from gpuact._onnx.panels import Matrix, pack, spans_of
from gpuact._ops.codes import Quantized
from gpuact._ops.constant import is_constant
from gpuact._ops.matmul import transposed
from gpuact._ops.node import Value
from gpuact._ops.packed import MAX_PACKED_DEPTH, MAX_PIECE_BYTES, PackedWeight

_ADD_OPSET = 14


class _Reader(NamedTuple):
    """Describes a step that multiplies by a weight matrix, or that gathers rows from one."""

    matrix: Matrix
    is_product: bool
    # The name of the product's other input or, for a gather, of the indices.
    operand: str
    # The name of the bias that is added to the product, if any.
    bias: str = ""


def pack_weights(graph: Graph, packs_floats: bool) -> None:
    """Packs block-quantised weights, and float weights that are too large for one buffer binding.

    A weight in a form that the packed kernels cannot read, such as 2-bit codes, is left as it is.

    `packs_floats` packs the other float weights too. That helps products with a single row, as in
    a language model that is generating text.
    """
    _Packer(packs_floats).rewrite(graph)


class _Packer:
    def __init__(self, packs_floats: bool) -> None:
        self._packs_floats = packs_floats
        # Tied weights are packed once.
        self._packed: dict[tuple[Matrix, ...], PackedWeight] = {}

    def rewrite(self, graph: Graph) -> None:
        for step in graph.steps:
            for body in step.bodies:
                self.rewrite(body)
        lookup = Lookup(graph)
        found = enumerate(self._reader(step, lookup) for step in graph.steps)
        readers = {at: reader for at, reader in found if reader}
        if not readers:
            return
        replacements: dict[int, list[Step]] = {}
        for group in _groups(readers):
            steps = [graph.steps[at] for at in group]
            replacements |= {at: [] for at in group}
            packed, *biases = self._steps(steps, [readers[at] for at in group], lookup)
            replacements[group[0]].append(packed)
            for at, bias in zip([at for at in group if readers[at].bias], biases):
                replacements[at].append(bias)
        graph.steps = [
            new for at, old in enumerate(graph.steps) for new in replacements.get(at, [old])
        ]
        drop_unused(graph)

    def _reader(self, step: Step, lookup: Lookup) -> _Reader | None:
        reader = None
        # Leave an invalid node as it is. It raises an error with its name when it is built.
        with suppress(GpuactError):
            reader = _as_reader(step, lookup)
        if (
            reader is None
            or not 0 < reader.matrix.depth <= MAX_PACKED_DEPTH
            or not reader.matrix.rows
        ):
            return None
        matrix = reader.matrix
        is_large = stored_bytes(matrix.dtype, matrix.rows * matrix.depth) > MAX_PIECE_BYTES
        return reader if matrix.packing.bits or is_large or self._packs_floats else None

    def _steps(self, old: Sequence[Step], readers: Sequence[_Reader], lookup: Lookup) -> list[Step]:
        """The steps that replace `old`: one packed product or gather, then an Add for each bias."""
        matrices = tuple(reader.matrix for reader in readers)
        if matrices not in self._packed:
            self._packed[matrices] = pack(matrices)
        weight = self._packed[matrices]
        names = [lookup.add_value(array) for piece in weight.pieces for array in piece]
        attributes = {
            "rows": weight.rows,
            "depth": weight.depth,
            "packing": weight.packing,
            "arrays_in_a_piece": len(weight.pieces[0]),
            "dtype": matrices[0].dtype,
            "spans": spans_of(matrices),
        }
        outputs, biases = [], []
        for step, reader in zip(old, readers):
            outputs.append(lookup.new_name() if reader.bias else step.outputs[0])
            if reader.bias:
                terms = (outputs[-1], reader.bias)
                bias = Step("Add", step.name, terms, step.outputs, opset=_ADD_OPSET)
                biases.append(replace(bias, sources=step.sources))
        op = "PackedMatMul" if readers[0].is_product else "PackedGather"
        inputs = (readers[0].operand, *names)
        sources = tuple(source for step in old for source in step.sources)
        for step, reader in zip(old, readers):
            # The packed step also replaces any Transpose or DequantizeLinear of its weight.
            sources += lookup.sources_between("", step.inputs[1 if reader.is_product else 0])
        return [Step(op, old[0].name, inputs, tuple(outputs), attributes, sources=sources), *biases]


def _groups(readers: dict[int, _Reader]) -> list[list[int]]:
    """Groups the products that share an input, such as a layer's queries, keys and values.

    Each group becomes one packed product. A group is a list of positions among the steps.
    """
    siblings: defaultdict[Hashable, list[int]] = defaultdict(list)
    for at, (matrix, is_product, operand, _) in readers.items():
        siblings[(operand, matrix.form) if is_product else at].append(at)
    return list(siblings.values())


def _as_reader(step: Step, lookup: Lookup) -> _Reader | None:
    """Describes how `step` uses a constant weight. None if it has none that can be packed."""
    names, get = (*step.inputs, "", "", "", ""), step.attributes.get
    first, second, third, fourth, *_ = map(lookup.constants.get, names)
    knows_zero_points = fourth or not names[3]
    if step.op == MATMUL and second and third and knows_zero_points and not names[4]:
        matrix = Matrix.of_blocks(matmul_blocks(step, second, third, fourth))
        return matrix and _Reader(matrix, True, names[0], names[5])
    if (
        step.op == GATHER
        and first
        and third
        and knows_zero_points
        and get("gather_axis") in (0, -2)
    ):
        matrix = Matrix.of_blocks(gather_blocks(step, first, third, fourth))
        return matrix and _Reader(matrix, False, names[1])
    if step.op == "Gather" and get("axis") in (0, -2):
        matrix = _matrix(names[0], lookup, is_transposed=False)
        return matrix and _Reader(matrix, False, names[1])
    is_plain = (get("alpha"), get("beta"), get("transA")) == (1, 1, 0)
    if step.op == "MatMul" or (step.op == "Gemm" and is_plain):
        matrix = _matrix(names[1], lookup, is_transposed=not get("transB"))
        return matrix and _Reader(matrix, True, names[0], names[2])
    return None


def _matrix(name: str, lookup: Lookup, is_transposed: bool) -> Matrix | None:
    """Returns the weight `name` with one row for each output, or None if it cannot be packed.

    The weight must be a float constant, or a DequantizeLinear of constants that cuts each row into
    blocks. A Transpose of either is also accepted. `is_transposed` says that `name` has one column
    for each output.
    """
    step = lookup.made_by(name, "Transpose")
    if step and step.attributes.get("perm", [1, 0]) == [1, 0]:
        name, is_transposed = step.inputs[0], not is_transposed

    def in_rows(x: Value) -> Value:
        return transposed(x) if is_transposed else x

    if weight := lookup.constants.get(name):
        return Matrix.of_floats(in_rows(weight)) if _is_matrix(weight) else None
    step = lookup.made_by(name, "DequantizeLinear")
    if step is None or step.attributes.get("block_size", 0) <= 0:
        return None
    given = [lookup.constants.get(name) for name in step.inputs if name]
    parts = [in_rows(x) for x in given if x and x.ndim == 2]
    along_rows = step.attributes["axis"] in ((0, -2) if is_transposed else (1, -1))
    if len(parts) < len(given) or not along_rows:
        return None
    block_size = step.attributes["block_size"]
    # Building the step checks it, and finds its type.
    (result,) = build_step(step, lookup.constants, Knowledge()).values()
    assert isinstance(result, Value)
    # A single block in each row is just a scale for each output. The ordinary product kernels
    # handle that, so it needs no packing.
    has_blocks = block_size < parts[0].shape[1]
    return Matrix.of_codes(Quantized(*parts), block_size, result.dtype) if has_blocks else None


def _is_matrix(x: Value) -> bool:
    return x.ndim == 2 and is_float(x.dtype) and is_constant(x.node) and not x.view.is_broadcast
