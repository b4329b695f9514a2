"""Thrift's compact protocol, in which Parquet's footers and page headers are written."""

from functools import lru_cache
from typing import Any

# A struct's values by field id.
Struct = dict[int, Any]

I32, I64, BINARY, LIST, STRUCT = 5, 6, 8, 9, 12
STOP = b"\0"
_TRUE, _FALSE, _BYTE, _I16, _DOUBLE, _SET, _UUID = 1, 2, 3, 4, 7, 10, 13
_FIXED_SIZES = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8, _UUID: 16}


def read_struct(data: bytes, at: int = 0, verbatim: int | None = None) -> tuple[Struct, int]:
    """Decode a struct, and return it with the offset after it. Raise `IndexError` if the data ends first.

    The elements of the list in field `verbatim` are left encoded.
    """
    fields: Struct = {}
    field_id = 0
    while head := data[at]:
        at += 1
        if head > 15:
            field_id += head >> 4
        else:
            field_id, at = _read_value(data, at, _I16)
        if (type_ := head & 15) <= _FALSE:
            fields[field_id] = type_ == _TRUE
        else:
            fields[field_id], at = _read_value(data, at, type_, field_id == verbatim)
    return fields, at + 1


def _read_value(data: bytes, at: int, type_: int, is_verbatim: bool = False) -> tuple[Any, int]:
    if _I16 <= type_ <= I64:
        number, at = read_varint(data, at)
        return (number >> 1) ^ -(number & 1), at
    if type_ == STRUCT:
        return read_struct(data, at)
    if type_ in (LIST, _SET):
        count, type_ = divmod(data[at], 16)
        count, at = read_varint(data, at + 1) if count == 15 else (count, at + 1)
        if count > len(data):
            raise IndexError("a list is longer than the data")
        values = []
        for _ in range(count):
            value, end = _read_value(data, at, type_)
            values.append(data[at:end] if is_verbatim else value)
            at = end
        return values, at
    size, at = read_varint(data, at) if type_ == BINARY else (_FIXED_SIZES[type_], at)
    return data[at : at + size], at + size


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while (byte := data[at]) > 127:
        number |= (byte & 127) << shift
        shift += 7
        at += 1
    return number | byte << shift, at + 1


def field(type_: int, step: int = 1) -> bytes:
    """Encode the header of a field whose id is `step` above the previous field's."""
    return bytes([step << 4 | type_])


@lru_cache(4096)
def integer(number: int) -> bytes:
    """Encode a non-negative integer of any width."""
    return _varint(number << 1)


def binary(data: bytes) -> bytes:
    return _varint(len(data)) + data


def list_of(type_: int, elements: list[bytes]) -> bytes:
    count = len(elements)
    return (bytes([count << 4 | type_]) if count < 15 else bytes([240 | type_]) + _varint(count)) + b"".join(elements)


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)
