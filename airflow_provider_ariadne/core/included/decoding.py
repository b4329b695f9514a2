"""Decodes chosen records of a segment's body into Arrow columns."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.included.chunks import CheckedBytes, Ranges
from airflow_provider_ariadne.core.included.layout import Bits, Records, StoredColumn
from airflow_provider_ariadne.core.segments.selection import concat_ranges

_TEXT_TYPES = (pa.string(), pa.binary())


def int64_array(numbers: np.ndarray) -> pa.Array:
    """Wrap contiguous int64 values. Unlike `pa.array`, this never imports pandas, which would slow a cold task."""
    return pa.Array.from_buffers(pa.int64(), len(numbers), [None, pa.py_buffer(numbers)])


def text_array(type_: pa.DataType, count: int, region: pa.Buffer) -> pa.Array:
    """Wrap `count + 1` offsets and the bytes that follow them."""
    return pa.Array.from_buffers(type_, count, [None, region, region[4 * count + 4 :]])


class RecordReader:
    """Reads one region of records. `rows` are positions in it, whose records the caller has required."""

    def __init__(self, body: CheckedBytes, records: Records) -> None:
        self.body, self.records = body, records

    def require(self, rows: Ranges, columns: Sequence[StoredColumn] = ()) -> None:
        """Check these rows' records. From an object store, fetch the columns' offsets in the same round of requests."""
        if self.body.is_all_checked:
            return
        start, stride = self.records.start, self.records.stride
        offsets = [_offset_bytes(each, rows) for each in _with_offsets(columns)] if self.body.is_remote else []
        self.body.require(Ranges(start + rows.starts * stride, start + rows.stops * stride), *offsets)

    def require_text(self, rows: Ranges, columns: Sequence[StoredColumn]) -> None:
        """Check the plain text of these rows in all the columns, with one round of requests."""
        if not self.body.is_all_checked:
            self._require_text(rows, [each for each in _with_offsets(columns) if not each.elements])

    def _require_text(self, rows: Ranges, columns: Sequence[StoredColumn]) -> None:
        self.body.require(*(_offset_bytes(each, rows) for each in columns))
        ranges = []
        for each in columns:
            offsets, start = self._offsets(each), np.int64(each.offsets + 4 * each.count + 4)
            ranges.append(Ranges(start + offsets[rows.starts], start + offsets[rows.stops]))
        self.body.require(*ranges)

    def unsigned(self, field: Bits, rows: np.ndarray) -> np.ndarray:
        """Return a field as it is stored, before its base or dictionary is applied."""
        records = self.records
        start = records.start + (field.offset >> 3)
        # Indexing, since `take` would first copy the whole strided array.
        words = np.ndarray(records.count, np.uint64, self.body.view, start, records.stride)[rows]
        if shift := field.offset & 7:
            words >>= shift
        words &= (1 << field.width) - 1
        return words

    def numbers(self, field: Bits, rows: np.ndarray) -> np.ndarray:
        numbers = self.unsigned(field, rows).view(np.int64) if field.width else np.zeros(len(rows), np.int64)
        if field.dictionary:
            return np.frombuffer(field.dictionary, np.int64).take(numbers)
        if field.base:
            numbers += field.base
        return numbers

    def column(self, column: StoredColumn, type_: pa.DataType, rows: np.ndarray) -> pa.Array:
        count, types = len(rows), pa.types
        if not count or types.is_null(type_):
            return pa.nulls(count, type_)
        validity = column.is_valid and _bitmap(self.numbers(column.is_valid, rows))
        if type_ in _TEXT_TYPES:
            values = self._text(column, type_, rows)
            return pa.Array.from_buffers(type_, count, [validity, *values.buffers()[1:]]) if validity else values
        if column.numbers:
            return pa.Array.from_buffers(type_, count, [validity, self._fixed_width(column, type_, rows)])
        if column.elements is None:
            fields = [self.column(each, field.type, rows) for each, field in zip(column.children, type_, strict=True)]
            return pa.Array.from_buffers(type_, count, [validity], children=fields)
        self.body.require(_offset_bytes(column, Ranges(rows, rows + 1)))
        offsets, inner = self._offsets(column), RecordReader(self.body, column.elements)
        elements = Ranges(offsets[rows].astype(np.int64), offsets[rows + 1].astype(np.int64))
        inner.require(elements, column.children)
        values = inner.column(column.children[0], type_.field(0).type, concat_ranges(*elements))
        bounds = np.append(0, (elements.stops - elements.starts).cumsum()).astype(np.int32)
        return pa.Array.from_buffers(type_, count, [validity, pa.py_buffer(bounds)], children=[values])

    def _fixed_width(self, column: StoredColumn, type_: pa.DataType, rows: np.ndarray) -> pa.Buffer:
        numbers, bits = self.numbers(column.numbers[0], rows), type_.bit_width
        if bits == 1:
            return _bitmap(numbers)
        if bits == 128:
            return pa.py_buffer(np.column_stack([numbers, self.numbers(column.numbers[1], rows) ^ (numbers >> 63)]))
        return pa.py_buffer(numbers if bits == 64 else numbers.astype(f"<i{bits // 8}"))

    def _text(self, column: StoredColumn, type_: pa.DataType, rows: np.ndarray) -> pa.Array:
        positions = self.numbers(column.numbers[0], rows) if column.numbers else rows
        if column.dictionary:
            return text_array(type_, column.count, pa.py_buffer(column.dictionary)).take(int64_array(positions))
        if not self.body.is_all_checked:
            self._require_text(Ranges(positions, positions + 1), [column])
        return self.checked_text(column, type_, positions)

    def checked_text(self, column: StoredColumn, type_: pa.DataType, positions: np.ndarray) -> pa.Array:
        """Return the values at these positions of a text region, whose bytes the caller has required."""
        # Arrow reads an array's first and last offset, so those must be among the checked ones.
        first, last, region = int(positions.min()), int(positions.max()), self.body.buffer[column.offsets :]
        buffers = [None, region[4 * first :], region[4 * column.count + 4 :]]
        return pa.Array.from_buffers(type_, last + 1 - first, buffers).take(int64_array(positions - first))

    def _offsets(self, column: StoredColumn) -> np.ndarray:
        return np.ndarray(column.count + 1, np.int32, self.body.view, column.offsets)


def _with_offsets(columns: Sequence[StoredColumn]) -> Iterator[StoredColumn]:
    """Yield the columns and struct fields that have an offset for each record."""
    for column in columns:
        if column.count and not column.numbers:
            yield column
        elif column.elements is None:
            yield from _with_offsets(column.children)


def _offset_bytes(column: StoredColumn, rows: Ranges) -> Ranges:
    return Ranges(column.offsets + 4 * rows.starts, column.offsets + 4 + 4 * rows.stops)


def _bitmap(flags: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags.astype(bool), bitorder="little"))
