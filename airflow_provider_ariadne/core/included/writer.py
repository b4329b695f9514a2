"""Writes sorted entries with included columns as segments."""

from collections.abc import Iterable, Iterator
from functools import partial

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.included.chunks import chunk_checksums
from airflow_provider_ariadne.core.included.encoding import Body, RecordWriter, text_parts
from airflow_provider_ariadne.core.included.layout import Directory, StoredColumn
from airflow_provider_ariadne.core.schema.arrays import flat
from airflow_provider_ariadne.core.segments.model import Segment
from airflow_provider_ariadne.core.segments.selection import as_numpy
from airflow_provider_ariadne.core.segments.writer import lower_bound, upper_bound, write_in_background
from airflow_provider_ariadne.core.storage.folder import IndexFolder, checksum

# Of decoded entries. A lookup pays for each segment that it touches, and a build holds about three.
SEGMENT_BYTES = 96 * 2**20
# A lookup checks one block for each key, and the directory has a key for each block.
_BLOCK_BYTES = 4096
_MIN_BLOCK_BITS, _MAX_BLOCK_BITS = 4, 8


def write_included(folder: IndexFolder, batches: Iterable[pa.Table]) -> tuple[Segment, ...]:
    return write_in_background(_slices(batches), SEGMENT_BYTES, partial(_write, folder))


def _slices(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for batch in filter(len, batches):
        step = max(len(batch) * SEGMENT_BYTES // 8 // batch.nbytes, 1)
        yield from (batch.slice(start, step) for start in range(0, len(batch), step))


def _write(folder: IndexFolder, slices: list[pa.Table]) -> Segment:
    columns = dict(zip(slices[0].column_names, pa.concat_tables(slices).columns, strict=True))
    # Only `columns` now refers to the entries, so the encoder frees each column as it removes it.
    slices.clear()
    count, low, high = len(columns["key"]), columns["key"][0].as_py(), columns["key"][-1].as_py()
    data, tail = _encode(columns)
    blob = folder.write(data, "rows")
    return Segment(blob, count, len(tail), checksum(tail), lower_bound(low), upper_bound(high))


def _encode(columns: dict[str, pa.ChunkedArray]) -> tuple[bytearray, bytes]:
    """Return a segment's bytes, and the directory with which they end. This empties `columns`."""
    body, keys = Body(), flat(columns.pop("key"))
    records = RecordWriter(body, len(keys))
    files = as_numpy(columns.pop("file"))
    file, row = records.add_numbers(files), records.add_numbers(as_numpy(columns.pop("row")))
    schema = pa.schema((name, values.type) for name, values in columns.items())
    sizes = [values.nbytes for values in columns.values()]
    stored = [records.add_column(flat(columns.pop(name))) for name in schema.names]
    entry_bytes = records.stride + (2 if keys.type == pa.int64() else keys.nbytes // len(keys))
    block_bits = min(max((_BLOCK_BYTES // entry_bytes).bit_length() - 1, _MIN_BLOCK_BITS), _MAX_BLOCK_BITS)
    firsts = keys.take(np.arange(0, len(keys), 2**block_bits))
    if keys.type == pa.int64():
        distances = keys.to_numpy() - np.repeat(firsts.to_numpy(), 2**block_bits)[: len(keys)]
        key, fences = StoredColumn(numbers=[records.add_distances(distances)]), firsts.to_numpy().tobytes()
    else:
        key, fences = records.add_plain_text(keys), b"".join(text_parts(firsts))
    region = records.finish()
    data = bytearray().join(body.parts)
    body.parts.clear()
    with memoryview(data) as view:
        checksums = chunk_checksums(view).tobytes()
    directory = Directory(
        records=region,
        block_bits=block_bits,
        fences=fences,
        key=key,
        key_bytes=keys.nbytes,
        most_rows_per_key=_most_rows_per_key(keys),
        file_bounds=(int(files.min()), int(files.max())),
        file=file,
        row=row,
        schema=schema.serialize().to_pybytes(),
        columns=stored,
        column_bytes=sizes,
        checksums=checksums,
    )
    tail = msgspec.msgpack.encode(directory)
    data += tail
    return data, tail


def _most_rows_per_key(keys: pa.Array) -> int:
    changes = as_numpy(pc.not_equal(keys[1:], keys[:-1]))
    return 1 if changes.all() else int(np.diff(np.flatnonzero(changes), prepend=-1, append=len(changes)).max())
