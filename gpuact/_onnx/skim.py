"""Parses a model file without reading its large weights into memory.

Protobuf's own parser needs the whole file in memory, and then copies it. This module walks the
outer levels of the wire format itself. It marks each large initializer as external data that is
stored in the model's own file, to be read later.
"""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, TensorProto

# A tensor of at least this many bytes stays in its file until it is needed.
DEFERRED_BYTES = 2**13
# An external data key that means "in the model's own file". It is used instead of `location`,
# because a protobuf string must be UTF-8 and a file name need not be.
IN_MODEL_FILE = "in_model_file"
# Field numbers in onnx.proto: ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
# Protobuf's wire types. `_FIXED_BYTES` maps the two fixed-width types to their sizes.
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


class _Field(NamedTuple):
    number: int
    # The file offsets of the field's tag, its contents and its end.
    start: int
    contents: int
    end: int

    def is_large(self, number: int) -> bool:
        return self.number == number and self.end - self.contents >= DEFERRED_BYTES


def skim(file: BinaryIO, size: int) -> ModelProto:
    model = ModelProto()
    for graph in _large_fields(file, 0, size, model, _GRAPH):
        for field in _large_fields(file, graph.contents, graph.end, model.graph, _INITIALIZER):
            tensor = model.graph.initializer.add()
            for data in list(_large_fields(file, field.contents, field.end, tensor, _RAW_DATA)):
                tensor.data_location = TensorProto.EXTERNAL
                tensor.external_data.add(key=IN_MODEL_FILE)
                tensor.external_data.add(key="offset", value=str(data.contents))
                tensor.external_data.add(key="length", value=str(data.end - data.contents))
    return model


def _large_fields(
    file: BinaryIO, start: int, end: int, message: Message, number: int
) -> Iterator[_Field]:
    """Yields the large fields with this field number, and parses all others into `message`."""
    unparsed = start
    while start < end:
        field = _field_at(file, start)
        if field.end > end:
            raise DecodeError("A field runs past the end of its message.")
        if field.is_large(number):
            _parse_into(message, file, unparsed, start)
            yield field
            unparsed = field.end
        start = field.end
    _parse_into(message, file, unparsed, end)


def _parse_into(message: Message, file: BinaryIO, start: int, end: int) -> None:
    file.seek(start)
    message.MergeFromString(file.read(end - start))


def _field_at(file: BinaryIO, start: int) -> _Field:
    file.seek(start)
    number, wire_type = divmod(_varint(file), 8)
    if number == 0 or wire_type not in (_VARINT, _DELIMITED, *_FIXED_BYTES):
        raise DecodeError("These bytes are not a protobuf field.")
    length = _FIXED_BYTES.get(wire_type) or _varint(file)
    contents = file.tell()
    return _Field(number, start, contents, contents + (0 if wire_type == _VARINT else length))


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)
        if not byte:
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError("A number is cut short.")
