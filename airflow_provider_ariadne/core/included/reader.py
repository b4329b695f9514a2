"""Finds the entries of some keys in a covering's runs, with their values."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.batching import batched
from airflow_provider_ariadne.core.included.chunks import CHUNK_BYTES, Ranges
from airflow_provider_ariadne.core.included.decoding import RecordReader
from airflow_provider_ariadne.core.included.layout import StoredColumn
from airflow_provider_ariadne.core.included.model import Covering
from airflow_provider_ariadne.core.included.segment import OPEN_SEGMENTS, OpenSegment, Side
from airflow_provider_ariadne.core.schema.arrays import conform, follow
from airflow_provider_ariadne.core.schema.model import Path
from airflow_provider_ariadne.core.segments.composite import Prefixes, by_first_column
from airflow_provider_ariadne.core.segments.merging import LiveIds
from airflow_provider_ariadne.core.segments.model import Run, Segment
from airflow_provider_ariadne.core.segments.reader import EVERYTHING
from airflow_provider_ariadne.core.segments.selection import Points, Selection, Span, as_numpy, concat_ranges
from airflow_provider_ariadne.core.storage.folder import IndexFolder
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel, streamed, workers
from airflow_provider_ariadne.core.storage.urls import is_local

_BATCH_ROWS, _BATCH_BYTES = 128 * 1024, 16 * 2**20
# Bounds the segments' results that threads hold while they wait for the caller.
_READ_AHEAD_BYTES = 256 * 2**20
# With fewer keys for each local segment, threads only contend for the interpreter.
_MIN_KEYS_FOR_THREADS = 2000
# A merge holds one step of each of its inputs.
_SCAN_STEP_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class Matches:
    """A batch of matching entries."""

    # One for each wanted path.
    columns: list[pa.Array | pa.ChunkedArray]
    count: int
    # Absolute file ids and row numbers, if they were asked for.
    files: np.ndarray | None
    rows: np.ndarray | None
    # The estimated size of the columns.
    bytes: int


@dataclass(frozen=True)
class LookupSize:
    """Upper estimates of the entries that a selection matches, and of the stored bytes that finding them touches."""

    rows: int
    bytes: int


@dataclass(frozen=True, slots=True)
class _Probe:
    """The key intervals to find in one segment. None is no bound."""

    run: Run
    segment: Segment
    lows: np.ndarray | None
    highs: np.ndarray | None
    low_side: Side = "left"
    high_side: Side = "right"

    @property
    def count(self) -> int:
        return 1 if self.lows is None else len(self.lows)

    @property
    def is_points(self) -> bool:
        return self.lows is not None and self.lows is self.highs

    def blocks(self, opened: OpenSegment) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and the last block that each interval needs."""
        last = (
            np.array([len(opened.fences) - 1]) if self.highs is None else opened.blocks_of(self.highs, self.high_side)
        )
        if self.is_points and opened.directory.most_rows_per_key == 1:
            return last, last
        return np.zeros(1, np.int64) if self.lows is None else opened.blocks_of(self.lows, self.low_side), last


@dataclass(frozen=True)
class IncludedReader:
    folder: IndexFolder
    covering: Covering
    runs: tuple[Run, ...] = ()

    def find(
        self,
        selection: Selection,
        paths: Sequence[Path],
        live: LiveIds | None = None,
        with_positions: bool = False,
        release: bool = False,
        threads: int | None = None,
    ) -> Iterator[Matches]:
        """Yield the selected entries of the `live` files in bounded batches, with their values at `paths`.

        A composite key is selected by its first column, or by `WholeKeys`. With `release`, segments are unmapped after
        use, which keeps resident memory small and makes the next call slower.
        """
        positions, probes = self._positions(paths), self._probes(selection)
        inner = [path[len(self.covering.columns[at].path) :] for path, at in zip(paths, positions, strict=True)]

        def read(probe: _Probe) -> Iterator[Matches]:
            opened = OPEN_SEGMENTS.open(self.folder, probe.segment)
            records, stored = opened.records(self.folder, release), opened.stored(positions)
            row_bytes = _row_bytes(opened, positions)
            step = min(_BATCH_ROWS, _BATCH_BYTES // row_bytes + 1)
            matching = _matching_rows(opened, records, probe, stored)
            for start in range(0, len(matching), step):
                rows, files = matching[start : start + step], None
                if with_positions or not _are_all_live(opened, probe.run, live):
                    files = records.numbers(opened.directory.file, rows) + probe.run.base
                    if not (is_live := _is_live(files, probe.run, live)).all():
                        rows, files = rows[is_live], files[is_live]
                if len(rows):
                    columns = [*map(follow, self._values(opened, records, positions, rows), inner)]
                    numbers = records.numbers(opened.directory.row, rows) if with_positions else None
                    yield Matches(columns, len(rows), files if with_positions else None, numbers, len(rows) * row_bytes)

        threads = self._threads(probes, paths, threads)
        by_probe = streamed(lambda probe: list(read(probe)), probes, threads) if threads > 1 else map(read, probes)
        # The segments' small results are gathered, since a caller pays for each batch.
        found = chain.from_iterable(by_probe)
        groups = batched(found, lambda it: it.bytes, _BATCH_BYTES, lambda it: it.count, _BATCH_ROWS)
        return map(_concatenated, groups)

    def estimate(self, selection: Selection, paths: Sequence[Path]) -> LookupSize:
        estimates = self._estimates(self._probes(selection), paths)
        return LookupSize(sum(each.rows for each in estimates), sum(each.bytes for each in estimates))

    def scan(self, run: Run, span: Span = EVERYTHING) -> Iterator[pa.Table]:
        """Yield all of a run's entries in a span, in key order, with absolute file ids and today's types."""
        positions = [*self.covering.stored_positions]
        for probe in _span_probes(run, span):
            # Not from the cache, whose chunks may have been checked long ago.
            opened = OpenSegment.of(self.folder, probe.segment)
            directory, stored = opened.directory, opened.stored(positions)
            (start,), (stop,) = _intervals(opened, opened.records(self.folder, release=True), probe, [])
            step = _SCAN_STEP_BYTES // _row_bytes(opened, positions) + 1
            for first in range(start, stop, step):
                # Mapped for each step, as a merge has many segments open at once.
                records, rows = opened.records(self.folder, release=True), np.arange(first, min(first + step, stop))
                records.require(Ranges(rows[:1], rows[-1:] + 1), [directory.key, *stored])
                files = records.numbers(directory.file, rows) + run.base
                if run.excluded:
                    rows, files = (each[_is_live(files, run, None)] for each in (rows, files))
                keys = opened.keys(records, rows)
                entries = {
                    "key": keys if opened.has_integer_keys else keys.cast(pa.large_binary()),
                    "file": files.astype(np.int32),
                    "row": records.numbers(directory.row, rows),
                }
                values = self._values(opened, records, positions, rows)
                del records
                yield pa.table(entries | dict(zip(map(str, positions), values, strict=True)))

    def group_lows(self, segment: Segment) -> np.ndarray:
        """Return evenly spaced keys of a segment."""
        return OpenSegment.of(self.folder, segment).fences[::16]

    def _positions(self, paths: Sequence[Path]) -> list[int]:
        positions = [position for path in paths if (position := self.covering.position_of(path)) is not None]
        assert len(positions) == len(paths), "every path must be included"
        return positions

    def _probes(self, selection: Selection) -> list[_Probe]:
        selection = by_first_column(selection) if self.covering.is_composite else selection
        if isinstance(selection, Span):
            return [probe for run in self.runs for probe in _span_probes(run, selection)]
        return [probe for run in self.runs for probe in _point_probes(run, selection)]

    def _values(
        self, opened: OpenSegment, records: RecordReader, positions: list[int], rows: np.ndarray
    ) -> Iterator[pa.Array]:
        if records.body.is_remote:
            records.require_text(Ranges(rows, rows + 1), opened.stored(positions))
        for position in positions:
            type_ = self.covering.columns[position].arrow_type
            if position in opened.columns:
                yield conform(records.column(*opened.columns[position], rows), type_)
            elif position:
                # The column was added after these files were indexed, and they lack it.
                yield pa.nulls(len(rows), type_)
            else:
                yield _key_values(opened.keys(records, rows), type_)

    def _estimates(self, probes: list[_Probe], paths: Sequence[Path]) -> list[LookupSize]:
        positions = self._positions(paths)

        def estimate(probe: _Probe) -> LookupSize:
            opened = OPEN_SEGMENTS.open(self.folder, probe.segment)
            directory = opened.directory
            if probe.is_points and directory.most_rows_per_key >> directory.block_bits == 0:
                rows = probe.count * directory.most_rows_per_key
            else:
                starts, stops = opened.rows_of(*probe.blocks(opened))
                rows = int(np.maximum(stops - starts, 0).sum())
            rows = min(rows, opened.rows)
            apart = [at for at in positions if at in opened.columns and opened.columns[at][0].lies_outside_records]
            size = rows * (directory.records.stride + _row_bytes(opened, apart))
            return LookupSize(rows, min(size + probe.count * CHUNK_BYTES * (1 + len(apart)), probe.segment.blob.size))

        return requests_in_parallel(estimate, probes, self.folder.url)

    def _threads(self, probes: list[_Probe], paths: Sequence[Path], given: int | None) -> int:
        if len(probes) < 2:
            return 1
        # Requests to an object store mostly wait, so even a task with one core overlaps them.
        most = workers(self.folder.url)
        if is_local(self.folder.url):
            if given == 1 or sum(probe.count for probe in probes) < _MIN_KEYS_FOR_THREADS * len(probes):
                return 1
            most = given or most
        largest = max(each.bytes for each in self._estimates(probes, paths))
        return min(most, _READ_AHEAD_BYTES // (2 * largest))


def _point_probes(run: Run, points: Points) -> Iterator[_Probe]:
    firsts, aboves = points.ranks_between(*run.bounds())
    for place in np.flatnonzero(firsts < aboves).tolist():
        keys = points.values[own := slice(firsts[place], aboves[place])]
        yield _Probe(run, run.segments[place], keys, points.ends[own] if isinstance(points, Prefixes) else keys)


def _span_probes(run: Run, span: Span) -> list[_Probe]:
    dtype = object if isinstance(run.segments[0].low, bytes) else np.int64
    low, high = (None if bound is None else np.array([bound], dtype) for bound in (span.low, span.high))
    low_side: Side = "right" if span.low_open else "left"
    high_side: Side = "left" if span.high_open else "right"
    return [_Probe(run, segment, low, high, low_side, high_side) for segment in run.overlapping(span)]


def _intervals(opened: OpenSegment, records: RecordReader, probe: _Probe, wanted: list[StoredColumn]) -> Ranges:
    """Return the rows in each of the probe's intervals. Only the blocks at their ends are checked."""
    first, last = probe.blocks(opened)
    if not records.body.is_all_checked:
        ends = first if first is last else np.concatenate([first, last])
        blocks = opened.rows_of(ends, ends)
        records.require(blocks, [opened.directory.key, *wanted])
        records.require_text(blocks, [opened.directory.key])
    if probe.highs is None:
        stops = np.array([opened.rows])
    else:
        stops = opened.search(records, probe.highs, last, probe.high_side)
    if probe.lows is None:
        return Ranges(np.zeros(1, np.int64), stops)
    if first is not last:
        return Ranges(np.minimum(opened.search(records, probe.lows, first, probe.low_side), stops), stops)
    # No key repeats, so a key is either just before its upper bound or absent.
    rows = np.maximum(stops - 1, 0)
    if opened.has_integer_keys:
        return Ranges(stops - (opened.integer_keys(records, rows) == probe.lows), stops)
    held = records.checked_text(opened.directory.key, pa.binary(), rows)
    return Ranges(stops - as_numpy(pc.equal(held, pa.array(probe.lows, pa.binary()))), stops)


def _matching_rows(opened: OpenSegment, records: RecordReader, probe: _Probe, wanted: list[StoredColumn]) -> np.ndarray:
    """Return the matching rows, whose records are checked."""
    starts, stops = _intervals(opened, records, probe, wanted)
    if probe.is_points and opened.directory.most_rows_per_key == 1:
        return starts[starts < stops]
    records.require(Ranges(starts, stops), wanted)
    return concat_ranges(starts, stops)


def _are_all_live(opened: OpenSegment, run: Run, live: LiveIds | None) -> bool:
    """Return whether the directory alone shows that none of a segment's entries is to be dropped."""
    low, high = opened.directory.file_bounds
    return not run.excluded and (live is None or live.contains_all(low + run.base, high + run.base))


def _is_live(files: np.ndarray, run: Run, live: LiveIds | None) -> np.ndarray:
    is_live = np.ones(len(files), bool) if live is None else live.contains(files)
    return is_live & ~np.isin(files, run.excluded) if run.excluded else is_live


def _row_bytes(opened: OpenSegment, positions: Iterable[int]) -> int:
    """Return the average decoded size of an entry with these columns."""
    return 8 + (opened.directory.key_bytes + sum(opened.column_bytes.get(each, 0) for each in positions)) // opened.rows


def _key_values(ordinals: pa.Array, type_: pa.DataType) -> pa.Array:
    if ordinals.type == type_:
        return ordinals
    if ordinals.type == pa.binary() or type_.bit_width == 64:
        return ordinals.view(type_)
    return pa.Array.from_buffers(
        type_, len(ordinals), [None, pa.py_buffer(ordinals.to_numpy().astype(f"<i{type_.byte_width}"))]
    )


def _concatenated(found: list[Matches]) -> Matches:
    files = [each.files for each in found if each.files is not None]
    rows = [each.rows for each in found if each.rows is not None]
    return Matches(
        [pa.chunked_array(chunks) for chunks in zip(*(each.columns for each in found), strict=True)],
        sum(each.count for each in found),
        np.concatenate(files) if files else None,
        np.concatenate(rows) if rows else None,
        sum(each.bytes for each in found),
    )
