"""Encodes Arrow columns of any type into a segment's body."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.included.layout import WORD_BYTES, Bits, Records, StoredColumn
from airflow_provider_ariadne.core.segments.selection import as_numpy

_SAMPLE_VALUES = 4096
_MAX_INLINE_DICTIONARY_BYTES = 64 * 1024
# The records that are packed at a time fit in the CPU cache.
_PACKED_BYTES = 256 * 1024


class Body:
    """The regions of a segment's body, in order."""

    def __init__(self) -> None:
        self.parts: list[memoryview] = []
        self.size = 0

    def add(self, *parts: memoryview) -> int:
        """Append one region, aligned to a word, and return where it starts."""
        start, size = self.size, sum(part.nbytes for part in parts)
        padding = WORD_BYTES + -size % WORD_BYTES
        self.parts += [*parts, memoryview(bytes(padding))]
        self.size += size + padding
        return start


class RecordWriter:
    """Collects the bit fields of `count` records, and packs them into the body."""

    def __init__(self, body: Body, count: int) -> None:
        self._body, self._count = body, count
        self._fields: list[tuple[Bits, np.ndarray]] = []
        self.bits = 0

    @property
    def stride(self) -> int:
        return -(-self.bits // 8)

    def add_numbers(self, numbers: np.ndarray, may_use_dictionary: bool = True) -> Bits:
        """Store integers in as few bits as their range needs, or their dictionary if that is much smaller."""
        base, dictionary = int(numbers.min()) if len(numbers) else 0, b""
        width = (int(numbers.max(initial=base)) - base).bit_length()
        if may_use_dictionary and width > 4 and len(np.unique(_sample(numbers))) < min(2 ** (width - 3), 2048):
            encoded = pa.array(numbers).dictionary_encode()
            size, code_width = 8 * len(encoded.dictionary), (len(encoded.dictionary) - 1).bit_length()
            if size <= min(_MAX_INLINE_DICTIONARY_BYTES, (width - code_width) * len(numbers) // 16):
                dictionary = encoded.dictionary.to_numpy().astype(np.int64).tobytes()
                numbers, base, width = encoded.indices.to_numpy(), 0, code_width
        return self._add_field(numbers, width, base, dictionary)

    def add_distances(self, distances: np.ndarray) -> Bits:
        """Store unsigned differences as they are, so that a search can compare them without decoding."""
        return self._add_field(distances, int(distances.view(np.uint64).max()).bit_length(), 0, b"")

    def _add_field(self, numbers: np.ndarray, width: int, base: int, dictionary: bytes) -> Bits:
        if not width:
            return Bits(base=base, dictionary=dictionary)
        if self.bits % 8 + width > 64:
            self.bits = 8 * self.stride
        field = Bits(self.bits, width, base, dictionary)
        self._fields.append((field, numbers))
        self.bits += width
        return field

    def add_column(self, values: pa.Array) -> StoredColumn:
        column, type_, types = StoredColumn(), values.type, pa.types
        if types.is_null(type_):
            return column
        is_valid = as_numpy(values.is_valid()) if values.null_count else None
        column.is_valid = None if is_valid is None else self.add_numbers(is_valid.view(np.int8))
        if types.is_struct(type_):
            column.children = [*map(self.add_column, values.flatten())]
        elif types.is_list(type_) or types.is_map(type_):
            self._add_lists(column, values.view(pa.list_(type_.field(0))))
        elif type_ in (pa.string(), pa.binary()):
            self._add_text(column, values.view(pa.binary()).fill_null(b""))
        else:
            for numbers in words_of(values):
                if is_valid is not None:
                    # What lies under a NULL is arbitrary. It would widen the field, and might be an erased value.
                    numbers = np.where(is_valid, numbers, numbers[is_valid.argmax()] * is_valid.any())
                column.numbers.append(self.add_numbers(numbers))
        return column

    def add_plain_text(self, values: pa.Array) -> StoredColumn:
        return StoredColumn(offsets=self._body.add(*text_parts(values)), count=len(values))

    def _add_text(self, column: StoredColumn, values: pa.Array) -> None:
        sample = values.take(_sample(np.arange(len(values))))
        # Even a few repeats in a sample suggest that a long column repeats most of its values.
        if len(pc.unique(sample)) < 0.99 * len(sample):
            encoded = values.dictionary_encode()
            if encoded.dictionary.nbytes + len(values) * len(encoded.dictionary).bit_length() // 8 < values.nbytes:
                values = encoded.dictionary
                column.numbers.append(self.add_numbers(encoded.indices.to_numpy(), may_use_dictionary=False))
        column.count = len(values)
        if column.numbers and values.nbytes <= _MAX_INLINE_DICTIONARY_BYTES:
            column.dictionary = b"".join(text_parts(values))
        else:
            column.offsets = self._body.add(*text_parts(values))

    def _add_lists(self, column: StoredColumn, lists: pa.Array) -> None:
        offsets = np.append(0, pc.list_value_length(lists).fill_null(0).to_numpy().cumsum()).astype(np.int32)
        column.offsets, column.count = self._body.add(offsets.data), len(lists)
        elements = RecordWriter(self._body, int(offsets[-1]))
        column.children = [elements.add_column(lists.flatten())]
        column.elements = elements.finish()

    def finish(self) -> Records:
        stride = self.stride
        records = np.frombuffer(pa.allocate_buffer(self._count * stride), np.uint8).reshape(self._count, stride)
        step = max(_PACKED_BYTES // (stride + WORD_BYTES), 1024)
        for start in range(0, self._count if stride else 0, step):
            count = min(step, self._count - start)
            # Whole aligned words are quicker to fill than fields that straddle them.
            words = np.zeros((-(-stride // WORD_BYTES), count), np.uint64)
            for field, numbers in self._fields:
                values = np.subtract(numbers[start : start + count], field.base, dtype=np.int64).view(np.uint64)
                word, shift = divmod(field.offset, 64)
                if shift + field.width > 64:
                    words[word + 1] |= values >> (64 - shift)
                values <<= shift
                words[word] |= values
            records[start : start + count] = np.ascontiguousarray(words.T).view(np.uint8)[:, :stride]
        self._fields.clear()
        return Records(self._body.add(records.reshape(-1).data), stride, self._count)


def encoded_size(sample: pa.Array, growth: float) -> int:
    """Estimate the stored bytes of a column that is `growth` times as long as a sample of it."""
    body = Body()
    records = RecordWriter(body, len(sample))
    column = records.add_column(sample)
    dictionaries = len(column.dictionary) + sum(len(each.dictionary) for each in column.numbers)
    return round((records.bits * len(sample) / 8 + body.size) * growth) + dictionaries


def text_parts(values: pa.Array) -> tuple[memoryview, memoryview]:
    """Return a binary array's int32 offsets, counted from 0, and its bytes."""
    _, offsets, data = values.buffers()
    width = np.int64 if values.type == pa.large_binary() else np.int32
    bounds = np.frombuffer(offsets, width)[values.offset :][: len(values) + 1] if len(values) else np.zeros(1, width)
    return (bounds - bounds[0]).astype(np.int32, copy=False).data, memoryview(data or b"")[bounds[0] : bounds[-1]]


def _sample(values: np.ndarray) -> np.ndarray:
    return values[:: len(values) // _SAMPLE_VALUES + 1]


def words_of(values: pa.Array) -> list[np.ndarray]:
    """Return fixed-width values as signed integers. A decimal takes two, of which the second is usually 0."""
    if pa.types.is_boolean(values.type):
        return [as_numpy(values.fill_null(False)).view(np.int8)]
    size = values.type.byte_width
    numbers = np.frombuffer(
        values.buffers()[1] or b"", f"<i{min(size, 8)}", len(values) * -(-size // 8), size * values.offset
    )
    return [numbers] if size <= 8 else [numbers[::2], numbers[1::2] ^ (numbers[::2] >> 63)]
