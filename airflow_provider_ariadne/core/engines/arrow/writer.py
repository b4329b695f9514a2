"""Sorts and partitions an Arrow table into the Parquet files that Spark would write for it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from airflow_provider_ariadne.core.engines.arrow.reader import arrow_schema, conform_table
from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.lake.partitions import NULL_FOLDER
from airflow_provider_ariadne.core.schema.arrays import column_at
from airflow_provider_ariadne.core.schema.model import INTEGERS, Path, Schema, quoted
from airflow_provider_ariadne.core.segments.addresses import BLOCK_ROWS
from airflow_provider_ariadne.core.segments.selection import as_numpy

EMPTY_PARTITION = "An empty string in a partition column would be read back as NULL"
# A lookup fetches a column's whole dictionary with any of its pages.
DICTIONARY_BYTES = 256 * 1024
_GROUP_ROWS, _PAGE_BYTES = 128 * 1024, 2**20
_SAMPLE_ROWS, _SAMPLE_BYTES = 64 * 1024, 32 * 2**20
# A column gets a dictionary if that shrinks a sample to this share of its size.
_DICTIONARY_SHARE = 0.9
# The characters that Hive escapes in a partition folder's name.
_SPECIAL = re.compile(r"""[\x00-\x1f"#%'*/:=?\\\x7f{\[\]^]""")


@dataclass(frozen=True)
class WriteSpec:
    """How to write rows: their schema, partition columns, sort order and file size."""

    schema: Schema
    partitioning: list[str]
    order: list[Path]
    rows_per_file: int

    @property
    def is_writable_by_arrow(self) -> bool:
        # Spark takes defaults from the first footer that has the column, so every new file must repeat them.
        types = (self.schema.resolve(name)[1] for name in self.partitioning)
        return not self.schema.defaults and all(each in (*INTEGERS, "string", "date") for each in types)


def as_schema(table: pa.Table, schema: Schema) -> pa.Table:
    try:
        return conform_table(table, arrow_schema(schema, tuple(schema.names)), {})
    except pa.ArrowInvalid as error:
        raise InvalidArgumentError(f"The table doesn't fit the index's schema: {error}") from None


def parquet_files(table: pa.Table, spec: WriteSpec) -> Iterator[tuple[str, str, bytes]]:
    """Yield each output file's partition folder, suffix and Parquet bytes."""
    table = as_schema(table, spec.schema)
    options = _options_for_lookups(table.drop_columns(spec.partitioning))
    for folder, rows in partitioned(table, spec):
        # Each chunk would start a page.
        yield folder, ".parquet", _written(rows.combine_chunks(), **options).to_pybytes()


def worth_a_dictionary(table: pa.Table) -> list[str]:
    """Return the Parquet leaves that a dictionary shrinks, judging by the first rows."""
    sample = table[: min(_SAMPLE_ROWS, _SAMPLE_BYTES * len(table) // max(table.nbytes, 1) + 1)]
    plain, coded = (_leaf_sizes(_written(sample, use_dictionary=each)) for each in (False, True))
    return [path for path, size in coded.items() if size < _DICTIONARY_SHARE * plain[path]]


def _options_for_lookups(table: pa.Table) -> dict[str, Any]:
    """Return writer options under which a key takes one small page of each column, and seldom a dictionary."""
    page_rows, widest = BLOCK_ROWS, max((column.nbytes for column in table.columns), default=0) / max(len(table), 1)
    while page_rows > 1 and page_rows * widest > _PAGE_BYTES:
        page_rows //= 2
    return {
        "use_dictionary": worth_a_dictionary(table),
        "dictionary_pagesize_limit": DICTIONARY_BYTES,
        # A page ends after the first batch of values that reaches its size, and here each batch does.
        "data_page_size": 1,
        "write_batch_size": page_rows,
        "write_page_index": True,
    }


def _written(rows: pa.Table, **options: Any) -> pa.Buffer:
    pq.write_table(rows, sink := pa.BufferOutputStream(), row_group_size=_GROUP_ROWS, **options)
    return sink.getvalue()


def _leaf_sizes(file: pa.Buffer) -> dict[str, int]:
    footer = pq.read_metadata(pa.BufferReader(file))
    leaves = (footer.row_group(0).column(leaf) for leaf in range(footer.num_columns if footer.num_row_groups else 0))
    return {leaf.path_in_schema: leaf.total_compressed_size for leaf in leaves}


def partitioned(table: pa.Table, spec: WriteSpec) -> Iterator[tuple[str, pa.Table]]:
    """Sort and split the table, yielding each output file's partition folder and rows."""
    table, partitioning = as_schema(table, spec.schema), spec.partitioning
    paths = [*((name,) for name in partitioning), *spec.order]
    if paths:
        keys = pa.table({quoted(path): column_at(table, path) for path in paths})
        table = table.take(pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]))
    is_first = np.arange(len(table)) == 0
    for name in partitioning:
        codes = as_numpy(column_at(table, (name,)).dictionary_encode("encode").indices)
        is_first[1:] |= codes[1:] != codes[:-1]
    starts = np.flatnonzero(is_first).tolist()
    folders = ["".join(folder_name(name, table[name][start].as_py()) for name in partitioning) for start in starts]
    for folder, start, end in zip(folders, starts, [*starts[1:], len(table)], strict=False):
        for first in range(start, end, spec.rows_per_file):
            yield folder, table[first : min(first + spec.rows_per_file, end)].drop_columns(partitioning)


def folder_name(name: str, value: Any) -> str:
    if value == "":
        raise InvalidArgumentError(f"{EMPTY_PARTITION}: {name!r}.")
    name, text = (_SPECIAL.sub(lambda found: f"%{ord(found[0]):02X}", str(each)) for each in (name, value))
    return f"{name}={NULL_FOLDER if value is None else text}/"
