"""Writes sorted entries as segments.

A segment is a Parquet file with a directory between its last row group and its footer, which readers pass over.
The directory gives each row group's key bounds, byte range and checksum, so a probe verifies just what it reads.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from airflow_provider_ariadne.core.batching import batched
from airflow_provider_ariadne.core.schema.arrays import flat
from airflow_provider_ariadne.core.segments.addresses import WHOLE_FILE
from airflow_provider_ariadne.core.segments.keys import Ordinal, after_prefix, from_ordinals
from airflow_provider_ariadne.core.segments.model import Segment
from airflow_provider_ariadne.core.segments.sorting import release_freed_memory
from airflow_provider_ariadne.core.storage.folder import IndexFolder, checksum

GROUP_ENTRIES = 4096
# A piece is a temporary run that is only read sequentially, for which larger row groups are faster.
_PIECE_GROUP_FACTOR = 8
SEGMENT_BYTES = 32 * 2**20
_BOUND_BYTES = 256


def write_segments(
    folder: IndexFolder, batches: Iterable[pa.Table], key_type: pa.DataType, is_piece: bool = False
) -> tuple[Segment, ...]:
    group_entries = GROUP_ENTRIES * (_PIECE_GROUP_FACTOR if is_piece else 1)
    step = 32 * GROUP_ENTRIES
    slices = (batch.slice(start, step) for batch in batches for start in range(0, len(batch), step))
    return write_in_background(slices, SEGMENT_BYTES, partial(_write, folder, key_type, group_entries))


def write_in_background(
    slices: Iterable[pa.Table], segment_bytes: int, write: Callable[[list[pa.Table]], Segment]
) -> tuple[Segment, ...]:
    """Group slices of entries into segments, and write each in another thread while the next is being merged."""
    written: list[Future[Segment]] = []
    with ThreadPoolExecutor(1) as pool:
        for group in batched(slices, lambda entries: entries.nbytes, segment_bytes):
            if written:
                written[-1].result()
                release_freed_memory()
            written.append(pool.submit(write, group))
    return tuple(future.result() for future in written)


def _write(folder: IndexFolder, key_type: pa.DataType, group_entries: int, slices: list[pa.Table]) -> Segment:
    entries = pa.concat_tables(slices)
    keys = flat(entries["key"])
    parquet = encode_entries(entries.set_column(0, "key", keys), key_type, group_entries)
    body_size = len(parquet) - 8 - int.from_bytes(parquet[-8:-4], "little")
    footer = pq.read_metadata(pa.BufferReader(parquet))
    starts = [footer.row_group(group).column(0).data_page_offset for group in range(footer.num_row_groups)]
    ends = [*starts[1:], body_size]
    firsts = range(0, len(keys), group_entries)
    lows = [lower_bound(keys[first].as_py()) for first in firsts]
    highs = [upper_bound(keys[min(first + group_entries, len(keys)) - 1].as_py()) for first in firsts]
    directory = pa.table(
        {
            "low": pa.array(lows, keys.type),
            "high": pa.array(highs, keys.type),
            "start": starts,
            "end": ends,
            "checksum": [checksum(parquet[start:end]) for start, end in zip(starts, ends, strict=True)],
        }
    )
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, directory.schema) as writer:
        writer.write_table(directory)
    tail = sink.getvalue().to_pybytes() + parquet[body_size:]
    blob = folder.write(b"".join([parquet[:body_size], tail]), "parquet")
    return Segment(blob, len(keys), len(tail), checksum(tail), lows[0], max(highs))


def encode_entries(entries: pa.Table, key_type: pa.DataType, group_entries: int = GROUP_ENTRIES) -> memoryview:
    """Encode entries as a Parquet file: a segment without its directory."""
    if pc.max(entries["block"]).as_py() == WHOLE_FILE:
        entries = entries.drop_columns("block")
    entries = entries.set_column(0, "key", from_ordinals(flat(entries["key"]), key_type))
    sink = pa.BufferOutputStream()
    encodings = {column.name: _encoding(column.type) for column in entries.schema}
    required = pa.schema(column.with_nullable(column.name == "time") for column in entries.schema)
    pq.write_table(
        pa.Table.from_arrays(entries.columns, schema=required),
        sink,
        row_group_size=group_entries,
        use_dictionary=False,
        column_encoding=encodings,
        # Delta-packed integers leave a compressor nothing to gain.
        compression={name: "none" if how == "DELTA_BINARY_PACKED" else "zstd" for name, how in encodings.items()},
        write_statistics=False,
        store_decimal_as_integer=True,
        store_schema=False,
    )
    return memoryview(sink.getvalue()).cast("B")


def _encoding(type_: pa.DataType) -> str:
    if pa.types.is_integer(type_) or pa.types.is_temporal(type_):
        return "DELTA_BINARY_PACKED"
    return "DELTA_BYTE_ARRAY" if type_ in (pa.large_string(), pa.large_binary()) else "PLAIN"


def lower_bound(key: Ordinal) -> Ordinal:
    return key[:_BOUND_BYTES] if isinstance(key, bytes) else key


def upper_bound(key: Ordinal) -> Ordinal:
    if isinstance(key, bytes) and len(key) > _BOUND_BYTES:
        return after_prefix(key[:_BOUND_BYTES]) or key
    return key
