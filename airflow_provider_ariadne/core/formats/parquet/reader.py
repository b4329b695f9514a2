"""Reads rows of one Parquet file: by pages where it has a page map, and else by row groups."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from airflow_provider_ariadne.core.errors import BadFileError
from airflow_provider_ariadne.core.formats.parquet.batches import (
    BATCH_BYTES,
    DICTIONARY_BYTES,
    GroupRead,
    TextChunk,
    ranges_within,
    read_rows,
)
from airflow_provider_ariadne.core.formats.parquet.decoding import as_bad_file_error, decoder
from airflow_provider_ariadne.core.formats.parquet.footer import read_footer
from airflow_provider_ariadne.core.formats.parquet.page_map import PageMap
from airflow_provider_ariadne.core.formats.parquet.pages import PageReader, stream_bytes
from airflow_provider_ariadne.core.segments.selection import Points, as_numpy
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage

# From an object store, this much arrives sooner in one request than its footer, keys and other columns in three.
_WHOLE_FILE_BYTES = 2 * 2**20
# Parquet's numbers for the codecs, by pyarrow's names. It calls LZ4_RAW "LZ4", and has no name for Hadoop's LZ4.
_CODECS = {"UNCOMPRESSED": 0, "SNAPPY": 1, "GZIP": 2, "LZO": 3, "BROTLI": 4, "ZSTD": 6, "LZ4": 7, "LZ4_RAW": 7}
_HADOOP_LZ4 = 5


class Batch(NamedTuple):
    """Some rows of a file, with their row numbers in it."""

    rows: np.ndarray
    table: pa.Table

    @classmethod
    def concat(cls, batches: Sequence["Batch"]) -> "Batch":
        return cls(np.concatenate([each.rows for each in batches]), pa.concat_tables(each.table for each in batches))


class ParquetReader:
    """Reads a Parquet file in batches of bounded size. It is not thread-safe, and raises `BadFileError` on damage.

    Names are top-level columns, in any case. Those that the file lacks are left out. A read by pages returns
    Parquet's own types, as Spark sees them: it ignores the Arrow schema that some writers add.
    """

    def __init__(self, storage: Storage, file: DataFile, page_map: PageMap | None = None) -> None:
        self._url, self._stack = file.url, ExitStack()
        self._reader: PageReader | _RowGroupReader
        if page_map is not None:
            self._reader = PageReader(storage, file, page_map, self._stack)
            return
        with as_bad_file_error(self._url), ExitStack() as stack:
            self._reader = _RowGroupReader(storage, file, stack.enter_context(storage.open(file, _WHOLE_FILE_BYTES)))
            self._stack = stack.pop_all()

    @property
    def bytes_read(self) -> int | None:
        """The bytes fetched so far, or None if the file is read by row groups."""
        return self._reader.bytes_read if isinstance(self._reader, PageReader) else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def scan(
        self, names: Sequence[str], ranges: np.ndarray | None = None, keys: Mapping[str, Points] | None = None
    ) -> Iterator[Batch]:
        """Yield the rows in `ranges`, which are sorted, disjoint [start, stop) pairs. The default is all rows.

        With no page map, row groups are skipped whose statistics rule out `keys`. Give keys only for columns that
        the dataset has as integers, dates or strings.
        """
        ranges = np.array([[0, self._reader.rows]]) if ranges is None else np.minimum(ranges, self._reader.rows)
        ranges = ranges[ranges[:, 0] < ranges[:, 1]]
        if keys and isinstance(self._reader, _RowGroupReader):
            with as_bad_file_error(self._url):
                ranges = self._reader.narrowed(ranges, keys)
        waiting = ranges.tolist()[::-1]
        for table in self._read(names, ranges):
            yield Batch(_next_rows(waiting, len(table)), table)

    def take(self, names: Sequence[str], rows: np.ndarray) -> Iterator[pa.Table]:
        """Yield the rows with these ascending row numbers."""
        return self._read(names, _as_ranges(np.asarray(rows, np.int64)))

    def _read(self, names: Sequence[str], ranges: np.ndarray) -> Iterator[pa.Table]:
        if not len(ranges):
            return
        with as_bad_file_error(self._url):
            if (batches := self._reader.read(names, ranges)) is None:
                yield pa.table({"": pa.nulls(int(np.diff(ranges).sum()))}).select([])
            else:
                yield from (pa.Table.from_batches([batch]) for batch in batches)


def _next_rows(waiting: list[list[int]], count: int) -> np.ndarray:
    """Pop the next `count` row numbers from a stack of ranges."""
    parts = []
    while count:
        start, stop = waiting.pop()
        if stop - start > count:
            waiting.append([start + count, stop])
            stop = start + count
        parts.append(np.arange(start, stop))
        count -= stop - start
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _as_ranges(rows: np.ndarray) -> np.ndarray:
    if len(rows) < 64:
        return rows[:, None] + (0, 1)
    firsts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
    return np.column_stack([rows[firsts], rows[np.append(firsts[1:], len(rows)) - 1] + 1])


class _RowGroupReader:
    def __init__(self, storage: Storage, file: DataFile, source: pa.NativeFile) -> None:
        self._storage, self._file, self._source = storage, file, source
        if not (footer := read_footer(source)).is_read_by_arrow:
            raise BadFileError("Arrow can't read it (it has encrypted columns or optional map keys)")
        self._footer, self._groups = footer.metadata, footer.row_groups
        self._is_remote = isinstance(source, pa.PythonFile)
        self._bounds = [0, *accumulate(group.num_rows for group in self._groups)]
        self.rows = self._bounds[-1]
        self._leaves: dict[str, list[int]] = {}
        for leaf, path in enumerate(decoder(source, self._footer).column_paths):
            self._leaves.setdefault(path[0].lower(), []).append(leaf)

    def narrowed(self, ranges: np.ndarray, keys: Mapping[str, Points]) -> np.ndarray:
        """Drop the parts of `ranges` in row groups whose statistics rule out the keys."""
        if len(groups := self._candidate_groups(keys)) == len(self._groups):
            return ranges
        return np.concatenate([ranges[:0], *(self._within(ranges, group) + self._bounds[group] for group in groups)])

    def read(self, names: Sequence[str], ranges: np.ndarray) -> Iterator[pa.RecordBatch] | None:
        """Return the batches of the rows in `ranges`, or None if the file has none of the columns."""
        if not (leaves := self._leaves_of(names)):
            return None
        parts = ((group, self._within(ranges, group)) for group in range(len(self._groups)))
        return (batch for group, inside in parts if len(inside) for batch in self._read(group, leaves, inside))

    def _within(self, ranges: np.ndarray, group: int) -> np.ndarray:
        return ranges_within(ranges, *self._bounds[group : group + 2]) if self._groups[group].num_rows else ranges[:0]

    def _leaves_of(self, names: Sequence[str]) -> list[int]:
        return [leaf for name in dict.fromkeys(map(str.lower, names)) for leaf in self._leaves.get(name, [])]

    def _read(self, group: int, leaves: list[int], ranges: np.ndarray) -> Iterator[pa.RecordBatch]:
        rows, chunks = self._groups[group].num_rows, {leaf: self._groups[group].column(leaf) for leaf in leaves}
        size = sum(chunk.total_uncompressed_size for chunk in chunks.values())
        options = {"buffer_size": stream_bytes(len(leaves))} if size > BATCH_BYTES else {"pre_buffer": self._is_remote}
        read = GroupRead(group, rows, rows, size, self._text_chunks(chunks))

        # A decoder has one batch size, and a take may come in the middle of a scan, so each read opens its own.
        def open_decoder(coded: tuple[int, ...]) -> pq.ParquetReader:
            return decoder(self._source, self._footer, read_dictionary=coded, **options)

        return read_rows(open_decoder, leaves, [read], ranges, BATCH_BYTES)

    def _text_chunks(self, chunks: Mapping[int, pq.ColumnChunkMetaData]) -> list[TextChunk]:
        """Fetch the dictionary pages of the chunks that could expand to more than their share of a batch."""
        texts, starts = [], []
        for leaf, chunk in chunks.items():
            values, size = chunk.num_values, chunk.total_uncompressed_size
            may_expand = chunk.physical_type == "BYTE_ARRAY" and values * size * len(chunks) > BATCH_BYTES
            if may_expand and any("DICTIONARY" in each for each in chunk.encodings):
                # Some writers leave the dictionary's offset unset, and give it as that of the first data page.
                starts.append(min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset))
                length = min(chunk.data_page_offset - starts[-1] or DICTIONARY_BYTES, chunk.total_compressed_size)
                head = memoryview(pa.allocate_buffer(length)).cast("B")
                codec, has_deltas = _CODECS.get(chunk.compression, _HADOOP_LZ4), "DELTA" in str(chunk.encodings)
                texts.append(TextChunk(leaf, codec, head, values, size, has_deltas))
        if self._is_remote:
            self._storage.read_ranges(self._file, starts, [each.head for each in texts])
        else:
            for start, each in zip(starts, texts, strict=True):
                self._source.seek(start)
                self._source.readinto(each.head)
        return texts

    def _candidate_groups(self, keys: Mapping[str, Points]) -> list[int]:
        groups = list(range(len(self._groups)))
        for name, points in keys.items():
            if len(groups) > 1 and (leaf := self._leaf_with_ordinal_bounds(name, points)) is not None:
                statistics = {group: self._groups[group].column(leaf).statistics for group in groups}
                bounds = {group: (it.min_raw, it.max_raw) for group, it in statistics.items() if it and it.has_min_max}
                lows, highs = np.array(list(bounds.values()), as_numpy(points.keys[:0]).dtype).reshape(-1, 2).T
                might_match = dict(zip(bounds, points.might_match(lows, highs), strict=True))
                groups = [group for group in groups if might_match.get(group, True)]
        return groups

    def _leaf_with_ordinal_bounds(self, name: str, points: Points) -> int | None:
        leaves = self._leaves_of([name])
        if len(leaves) != 1:
            return None
        stored = self._footer.schema.column(leaves[0])
        logical = stored.logical_type
        if points.keys.type != pa.int64():
            return leaves[0] if logical.type == "STRING" else None
        # Unsigned values are stored with their top bit as a sign.
        is_signed = json.loads(logical.to_json()).get("isSigned", logical.type in ("NONE", "DATE"))
        return leaves[0] if is_signed and stored.physical_type in ("INT32", "INT64") else None
