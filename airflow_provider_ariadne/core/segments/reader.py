"""Reads the row groups of index segments that may hold the selected keys, and verifies their checksums."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from airflow_provider_ariadne.core.schema.arrays import flat
from airflow_provider_ariadne.core.segments.addresses import whole_files
from airflow_provider_ariadne.core.segments.keys import to_ordinals
from airflow_provider_ariadne.core.segments.model import Run, Segment
from airflow_provider_ariadne.core.segments.selection import Selection, Span, as_numpy
from airflow_provider_ariadne.core.storage.base import WHOLE_BYTES
from airflow_provider_ariadne.core.storage.cache import SizedCache
from airflow_provider_ariadne.core.storage.folder import BlobPart, IndexFolder
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel, streamed, workers
from airflow_provider_ariadne.core.storage.urls import is_local

EVERYTHING = Span()

_GROUPS_OF_A_SHORT_PROBE = 256
_GROUPS_PER_PROBE_STEP = 64
_ENTRIES_PER_MERGE_STEP = 64 * 1024
# The checked row groups that probes have fetched from object stores.
_groups = SizedCache[bytes](64 * 2**20)


@dataclass(frozen=True)
class _Tail:
    footer: pq.FileMetaData
    lows: np.ndarray
    highs: np.ndarray
    starts: list[int]
    ends: list[int]
    checksums: list[str]
    # A small segment is fetched in one request, and kept decoded.
    entries: pa.Table | None


class _Read(NamedTuple):
    run: Run
    segment: Segment
    tail: _Tail
    groups: list[int]

    @property
    def parts(self) -> list[BlobPart]:
        path, starts, ends, checksums = self.segment.blob.path, self.tail.starts, self.tail.ends, self.tail.checksums
        return [BlobPart(path, starts[group], ends[group] - starts[group], checksums[group]) for group in self.groups]


class SegmentReader:
    def __init__(self, folder: IndexFolder) -> None:
        self.folder = folder
        self._tail = lru_cache(256)(self._read_tail)

    def prefetch(self, runs: list[Run], selection: Selection) -> None:
        """Fetch what a short probe on an object store will need, so that `find` needn't wait for it."""
        reads = self._reads(runs, selection)
        if sum(len(read.groups) for read in reads) <= _GROUPS_OF_A_SHORT_PROBE:
            self._cached_parts([part for read in reads if read.tail.entries is None for part in read.parts])

    def find(self, runs: list[Run], selection: Selection) -> Iterator[pa.Table]:
        """Return batches of the selected entries, with absolute file ids. A long probe is read lazily."""
        reads, near = self._reads(runs, selection), self.folder.url

        def pick(of_one_run: list[_Read]) -> pa.Table:
            entries = requests_in_parallel(partial(self._read_groups, is_cached=True), of_one_run, near)
            return _rebased(selection.pick(_with_ordinals(pa.concat_tables(entries))), of_one_run[0].run.base)

        # A short probe is one step, since each step has a cost of its own.
        if 0 < sum(len(read.groups) for read in reads) <= _GROUPS_OF_A_SHORT_PROBE:
            by_run = [list(each) for _, each in groupby(reads, lambda read: id(read.run))]
            return iter([pa.concat_tables(requests_in_parallel(pick, by_run, near))])
        return streamed(pick, [[read] for read in reads], workers(near))

    def count_groups(self, runs: list[Run], selection: Selection) -> int:
        """Return how many row groups `find` would read."""
        segments = [segment for run in runs for segment in run.overlapping(selection)]
        tails = requests_in_parallel(self._tail, segments, self.folder.url)
        return sum(int(selection.might_match(tail.lows, tail.highs).sum()) for tail in tails)

    def scan(self, run: Run, span: Span = EVERYTHING) -> Iterator[pa.Table]:
        """Yield all of a run's entries within the span, in key order and with absolute file ids."""
        for segment in run.overlapping(span):
            tail = self._read_tail(segment)
            size = max(_ENTRIES_PER_MERGE_STEP * len(tail.lows) // segment.entries, 1)
            for groups in _steps(tail, span, size):
                entries = _with_ordinals(self._read_groups(_Read(run, segment, tail, groups)))
                is_inside = span == EVERYTHING or span.contains(flat(entries["key"].take([0, len(entries) - 1]))).all()
                yield _rebased(entries if is_inside else span.pick(entries), run.base)

    def group_lows(self, segment: Segment) -> np.ndarray:
        """Return the first key of each row group, which is an evenly spaced sample of the segment's keys."""
        return self._read_tail(segment).lows

    def _reads(self, runs: list[Run], selection: Selection) -> list[_Read]:
        segments = [(run, segment) for run in runs for segment in run.overlapping(selection)]
        tails = requests_in_parallel(self._tail, [segment for _, segment in segments], self.folder.url)
        return [
            _Read(run, segment, tail, groups)
            for (run, segment), tail in zip(segments, tails, strict=True)
            for groups in _steps(tail, selection, _GROUPS_PER_PROBE_STEP)
        ]

    def _cached_parts(self, parts: list[BlobPart]) -> list[bytes]:
        return _groups.load(
            self.folder, parts, lambda missing: ((data, len(data)) for data in self.folder.read_parts(missing))
        )

    def _read_tail(self, segment: Segment) -> _Tail:
        blob, entries = segment.blob, None
        if blob.size <= WHOLE_BYTES and segment.entries <= 128 * 1024:
            whole = self.folder.read(blob)
            tail = whole[-segment.tail_size :]
            entries = _with_blocks(pq.ParquetFile(pa.BufferReader(whole)).read(use_threads=False).combine_chunks())
        else:
            tail = self.folder.read_unchecked(blob.path, blob.size - segment.tail_size, segment.tail_size)
            self.folder.check(blob.path, tail, segment.tail_checksum)
        directory = pa.ipc.open_stream(tail).read_all()
        return _Tail(
            pq.read_metadata(pa.BufferReader(tail)),
            as_numpy(directory["low"]),
            as_numpy(directory["high"]),
            directory["start"].to_pylist(),
            directory["end"].to_pylist(),
            directory["checksum"].to_pylist(),
            entries,
        )

    def _read_groups(self, read: _Read, is_cached: bool = False) -> pa.Table:
        if read.tail.entries is not None:
            return read.tail.entries
        parts = read.parts
        fetch = self._cached_parts if is_cached and not is_local(self.folder.url) else self.folder.read_parts
        # A sparse copy of the file: unwritten memory costs nothing, and the decoder sees only verified bytes.
        sparse = mmap.mmap(-1, read.segment.blob.size, mmap.MAP_PRIVATE)
        for part, data in zip(parts, fetch(parts), strict=True):
            sparse[part.start : part.start + part.size] = data
        reader = pq.ParquetReader()
        reader.open(pa.BufferReader(sparse), metadata=read.tail.footer, pre_buffer=False)
        return _with_blocks(reader.read_row_groups(read.groups, use_threads=False))


def _steps(tail: _Tail, selection: Selection, size: int) -> list[list[int]]:
    groups = np.flatnonzero(selection.might_match(tail.lows, tail.highs)).tolist()
    if tail.entries is not None:
        groups = groups[:1]
    return [groups[start : start + size] for start in range(0, len(groups), size)]


def _with_blocks(stored: pa.Table) -> pa.Table:
    """Add the `block` column if it is missing. A segment omits it when all its addresses are whole files."""
    if "block" in stored.column_names:
        return stored
    return stored.add_column(2, pa.field("block", pa.int32(), nullable=False), whole_files(len(stored)))


def _with_ordinals(stored: pa.Table) -> pa.Table:
    columns = [
        flat(stored[name]) if name in ("file", "block") else to_ordinals(stored[name]) for name in stored.column_names
    ]
    return pa.Table.from_arrays(columns, stored.column_names)


def _rebased(entries: pa.Table, base: int) -> pa.Table:
    return entries.set_column(1, "file", pa.array(as_numpy(entries["file"]) + np.int32(base))) if base else entries
