"""Decodes chosen pages of a Parquet file with pyarrow, by appending a synthetic footer to them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from airflow_provider_ariadne.core.formats.parquet.page_map import BYTE_ARRAY, MAGIC, MappedColumn
from airflow_provider_ariadne.core.formats.parquet.thrift import (
    BINARY,
    I32,
    I64,
    LIST,
    STOP,
    STRUCT,
    binary,
    field,
    integer,
    list_of,
)
from airflow_provider_ariadne.core.formats.typed import parse_error

_NUMBER = field(I64) + b"%b"
# FileMetaData: version, schema, num_rows, row_groups, created_by.
_FILE = field(I32) + integer(1) + (field(LIST) + b"%b") + _NUMBER + (field(LIST) + b"%b") + field(BINARY, 2) + b"%b\0"
# SchemaElement: name, num_children.
_ROOT = field(BINARY, 4) + binary(b"schema") + field(I32) + b"%b" + STOP
# RowGroup: columns, total_byte_size, num_rows.
_GROUP = field(LIST) + b"%b" + field(I64) + integer(0) + _NUMBER + STOP
# ColumnChunk: file_offset, then ColumnMetaData: type, encodings, path_in_schema, codec, num_values, the sizes
# uncompressed and compressed, data_page_offset. A reader takes a dictionary page from that offset too.
_CHUNK = b"".join(
    [
        field(I64, 2) + integer(0) + field(STRUCT),
        field(I32) + b"%b" + field(LIST) + list_of(I32, []) + field(LIST) + list_of(BINARY, []),
        field(I32) + b"%b" + _NUMBER + field(I64) + integer(0) + _NUMBER + field(I64, 2) + b"%b" + STOP + STOP,
    ]
)
# SchemaElement: type, repetition (required), name.
_ENTRY = field(I32) + integer(BYTE_ARRAY) + field(I32, 2) + integer(0) + field(BINARY) + binary(b"entry") + STOP
# PageHeader: type, the sizes uncompressed and compressed, then DataPageHeader: num_values and three encodings.
_PLAIN_PAGE = (field(I32) + b"%b") * 3 + field(STRUCT, 2) + (field(I32) + b"%b") * 4 + STOP + STOP


@dataclass(slots=True)
class Excerpt:
    """Some pages of one column chunk, concatenated. `values` is an upper bound on their value count."""

    codec: int
    values: int
    start: int
    start_in_file: int
    size: int = 0
    rows: int = 0
    has_chunk_start: bool = False
    # Whether the page map marks any of its pages as needing the dictionary, and any as not.
    has_coded_pages: bool = False
    has_other_pages: bool = False
    # Of the whole chunk.
    uncompressed_size: int = 0


def footer_for(
    columns: Sequence[MappedColumn], groups: Iterable[Mapping[int, Excerpt]], writer: str, in_file: bool = False
) -> bytes:
    """Encode the footer of a file with these columns. Each row group has an excerpt for each leaf to read."""
    types = [type_ for column in columns for type_ in column.types]
    encoded, rows = [], 0
    for excerpts in groups:
        chunks, first = [], next(iter(excerpts.values()))
        for leaf, type_ in enumerate(types):
            each = excerpts.get(leaf, first)
            numbers = type_, each.codec, each.values, each.size, each.start_in_file if in_file else each.start
            chunks.append(_CHUNK % tuple(map(integer, numbers)))
        encoded.append(_GROUP % (list_of(STRUCT, chunks), integer(first.rows)))
        rows += first.rows
    schema = [_ROOT % integer(len(columns)), *(element for column in columns for element in column.elements)]
    footer = _FILE % (list_of(STRUCT, schema), integer(rows), list_of(STRUCT, encoded), binary(writer.encode()))
    return footer + len(footer).to_bytes(4, "little") + MAGIC


@contextmanager
def as_bad_file_error(url: str) -> Iterator[None]:
    """Convert pyarrow's errors about a file's contents to `BadFileError`."""
    try:
        yield
    except (FileNotFoundError, MemoryError):
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise parse_error(url, "Parquet", error) from None


def decoder(
    source: pa.NativeFile, footer: pq.FileMetaData | None = None, **options: int | Sequence[int]
) -> pq.ParquetReader:
    reader = pq.ParquetReader()
    reader.open(source, metadata=footer, coerce_int96_timestamp_unit="us", **{"pre_buffer": False, **options})
    return reader


def column_type(column: MappedColumn) -> pa.DataType:
    return decoder(pa.BufferReader(MAGIC + footer_for([column], [], ""))).schema_arrow.field(0).type


def dictionary_entries(page: memoryview, codec: int, size: int, entries: int) -> pa.ChunkedArray:
    """Decode a dictionary page of text, as the plain data page that it resembles. `size` is its uncompressed size."""
    head = _PLAIN_PAGE % tuple(map(integer, (0, size, len(page), entries, 0, 3, 3)))
    excerpt = Excerpt(codec, entries, len(MAGIC), 0, len(head) + len(page), entries)
    footer = footer_for([MappedColumn("entry", [_ENTRY], [BYTE_ARRAY], 0)], [{0: excerpt}], "")
    return decoder(pa.BufferReader(b"".join([MAGIC, head, page, footer]))).read_column(0)


def assembled(leaves: Sequence[pa.Array], type_: pa.DataType) -> pa.Array:
    """Rebuild a nested column from its leaves, each decoded alone inside its enclosing lists and structs."""
    first = leaves[0]
    if len(leaves) == 1:
        return first
    mask = first.is_null() if first.null_count else None
    if pa.types.is_struct(type_):
        inner = iter(leaves)
        fields = [assembled([next(inner).field(0) for _ in leaf_types(each.type)], each.type) for each in type_]
        return pa.StructArray.from_arrays(fields, fields=list(type_), mask=mask)
    offsets = pc.subtract(first.offsets, first.offsets[0])
    values = assembled([leaf.flatten() for leaf in leaves], type_.field(0).type)
    if pa.types.is_map(type_):
        return pa.MapArray.from_arrays(offsets, values.field(0), values.field(1), type_, mask=mask)
    return pa.ListArray.from_arrays(offsets, values, type_, mask=mask)


def leaf_types(type_: pa.DataType) -> list[pa.DataType]:
    type_ = getattr(type_, "storage_type", type_)
    return [leaf for place in range(type_.num_fields) for leaf in leaf_types(type_.field(place).type)] or [type_]
