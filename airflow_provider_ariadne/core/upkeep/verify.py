"""Checks everything stored against its checksum, and the entries against the data."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from airflow_provider_ariadne.core.errors import CorruptIndexError, SourceNotFoundError
from airflow_provider_ariadne.core.formats.parquet.page_map import PageMap
from airflow_provider_ariadne.core.included.encoding import words_of
from airflow_provider_ariadne.core.included.model import Covering
from airflow_provider_ariadne.core.kinds.encodings.range import RangeIndex
from airflow_provider_ariadne.core.lake.dataset import validate_finding
from airflow_provider_ariadne.core.lake.listing import compare_listing, list_files
from airflow_provider_ariadne.core.log.commit import retry_on_conflict
from airflow_provider_ariadne.core.log.definition import RunOwner
from airflow_provider_ariadne.core.log.file_table import FileRow
from airflow_provider_ariadne.core.log.log import HEAD
from airflow_provider_ariadne.core.log.snapshot import Snapshot, StoredIndex
from airflow_provider_ariadne.core.reports import VerifyReport
from airflow_provider_ariadne.core.schema.arrays import elements_of, flat
from airflow_provider_ariadne.core.segments.addresses import END
from airflow_provider_ariadne.core.segments.merging import KeyRange, LiveIds
from airflow_provider_ariadne.core.segments.selection import as_numpy
from airflow_provider_ariadne.core.segments.sorting import shifted
from airflow_provider_ariadne.core.storage.folder import Blob, IndexFolder
from airflow_provider_ariadne.core.upkeep.build import Builder
from airflow_provider_ariadne.core.upkeep.compact import run_reader
from airflow_provider_ariadne.core.upkeep.extraction import ExtractedKeys

# Single-core throughput.
_BYTES_CHECKED_PER_SECOND, _ENTRIES_CHECKED_PER_SECOND = 500e6, 3e6
_HASH_MULTIPLIERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)


def verify(stored: StoredIndex, builder: Builder) -> VerifyReport:
    try:
        # Caches would hide damage.
        problems, checked = retry_on_conflict(StoredIndex(stored.folder), partial(_check, builder))
    except (CorruptIndexError, SourceNotFoundError) as error:
        problems, checked = [str(error)], 0
    return VerifyReport(not problems, problems, checked)


class _Fingerprints(NamedTuple):
    """Per-file sums of entry hashes: `keys` ignores the entries' addresses, and `blocks` includes them."""

    positions: np.ndarray
    keys: np.ndarray
    blocks: np.ndarray
    # How many of the entries address the whole file.
    unaddressed: np.ndarray

    @classmethod
    def zeros(cls, files: int) -> "_Fingerprints":
        return cls(np.arange(files), *np.zeros((3, files), np.int64))

    def add(self, some: "_Fingerprints") -> None:
        for sums, more in zip(self[1:], some[1:], strict=True):
            sums[some.positions] += more


class _TaskResult(NamedTuple):
    """What one task found by reading its data files."""

    rows: list[FileRow]
    wrong_page_maps: list[str]
    # Keyed by column id.
    fingerprints: dict[int, _Fingerprints]


def _check(builder: Builder, snapshot: Snapshot) -> tuple[list[str], int]:
    stored, table, live = snapshot.stored, snapshot.files, LiveIds.of(snapshot.files.ids)
    problems = [] if stored.log.head() else [f"{stored.folder.url}/{HEAD} is missing or damaged. update() restores it."]
    files = compare_listing(snapshot, list_files(snapshot))
    columns = [column for column in snapshot.definition.run_owners if files.covered(column.id).any()]
    rows = files.table.at(np.flatnonzero(files.current))
    builder.expect(snapshot, [row.file for row in rows])
    blobs = list(snapshot.state.blobs)
    sizes = [blob.size for blob in blobs]
    pool = builder.workers.pool(snapshot, sum(sizes) / _BYTES_CHECKED_PER_SECOND)
    list(pool.map_items(partial(_check_blob, stored.folder), blobs, sizes, "/"))
    findings = builder.inspect(snapshot, [row.file for row in rows if not (row.layout or row.error)]).findings
    inspected = {url: validate_finding(snapshot.definition, each).row for url, each in findings.items()}
    rows = [inspected.get(row.file.url, row)._replace(id=row.id) for row in rows]
    shifts = {column.id: max((run.shift for run in snapshot.runs_of(column)), default=0) for column in columns}
    expected = {column.id: _Fingerprints.zeros(len(table)) for column in columns}
    rows_read, wrong = list[FileRow](), list[tuple[str, str, str]]()
    check = partial(_check_task, live, shifts)
    for batch in builder.batches(rows):
        for checked in builder.read(snapshot, batch, columns, check, keeps_files_whole=True):
            rows_read += checked.rows
            wrong += [("page map", "pages", url) for url in checked.wrong_page_maps]
            for column_id, some in checked.fingerprints.items():
                expected[column_id].add(some)
    problems += sorted(f"{row.file.url} is a bad file: {row.error}" for row in rows_read if row.error)
    was_read = {row.file.url: row.file for row in rows_read if row.layout and not row.error}
    for column in columns:
        wanted, found = expected[column.id], _stored_fingerprints(snapshot, builder, column, live, shifts[column.id])
        is_addressed = (found.unaddressed == 0) & (wanted.unaddressed == 0)
        differs = (wanted.keys != found.keys) | (is_addressed & (wanted.blocks != found.blocks))
        positions = np.flatnonzero(differs & table.covered(column.id))
        key = snapshot.definition.key_of(column) if isinstance(column, Covering) else column
        data = "keys" if key is column else "included values"
        wrong += [(f"column index on {key.spec.label!r}", data, table.urls[position]) for position in positions]
    problems += [
        f"The {what} differs from the {data} in {url}. Restore it with update(rebuild=True)."
        for what, data, url in wrong
        if url in was_read and stored.storage.is_unchanged(was_read[url])
    ]
    return problems, len(was_read)


def _check_blob(folder: IndexFolder, blob: Blob) -> None:
    folder.read(blob)


def _check_task(live: LiveIds, shifts: dict[int, int], read: ExtractedKeys) -> _TaskResult:
    folder = read.extractor.folder
    stored = {row.file.url: PageMap.decode(folder.read_parts([row.page_map])[0]) for row in read.rows if row.page_map}
    wrong = [url for url, data in read.page_maps.items() if url in stored and stored[url].encode() != data]
    fingerprints = {
        each.id: _fingerprints(each, live, (shifted(entries, shifts[each.id]) for entries in read.sink.sorted(each)))
        for each in read.sink.owners
    }
    return _TaskResult(read.rows, wrong, fingerprints)


def _stored_fingerprints(
    snapshot: Snapshot, builder: Builder, column: RunOwner, live: LiveIds, shift: int
) -> _Fingerprints:
    runs, found = snapshot.runs_of(column), _Fingerprints.zeros(len(live))
    pool = builder.workers.pool(snapshot, sum(run.entries for run in runs) / _ENTRIES_CHECKED_PER_SECOND)
    # A file's least and greatest key must be seen together.
    count = 1 if isinstance(column, RangeIndex) else pool.tasks
    ranges = KeyRange(runs, shift).cut(run_reader(snapshot.stored, column), count)
    for some in pool.map(partial(_range_fingerprints, snapshot.stored, column, live), ranges):
        found.add(some)
    return found


def _range_fingerprints(stored: StoredIndex, column: RunOwner, live: LiveIds, keys: KeyRange) -> _Fingerprints:
    return _fingerprints(column, live, keys.entries(run_reader(stored, column), live))


def _fingerprints(column: RunOwner, live: LiveIds, batches: Iterator[pa.Table]) -> _Fingerprints:
    found = _Fingerprints.zeros(len(live))
    for entries in batches if isinstance(column, Covering) else column.canonical(batches):
        positions = live.ranks(as_numpy(entries["file"]))
        extent = [name for name in ("start_min", "stop_max") if name in entries.column_names]
        hashes = row_hashes(entries.drop_columns(["file", *extent]))
        np.add.at(found.keys, positions, hashes)
        if extent:
            np.add.at(found.blocks, positions, row_hashes(entries.select(extent).append_column("key", [hashes])))
            np.add.at(found.unaddressed, positions[as_numpy(entries["stop_max"]) == END], 1)
    seen = np.flatnonzero(found.keys | found.blocks | found.unaddressed)
    return _Fingerprints(*(values[seen] for values in found))


def row_hashes(rows: pa.Table) -> np.ndarray:
    """Return an int64 for each row that depends on every bit of its values."""
    return _combined(len(rows), [_hashes(flat(column)) for column in rows.columns]).view(np.int64)


def _hashes(values: pa.Array) -> np.ndarray:
    type_, types, count = values.type, pa.types, len(values)
    if values.null_count == count:
        return np.zeros(count, np.uint64)
    if types.is_struct(type_):
        parts = [*map(_hashes, values.flatten())]
    elif types.is_list(type_) or types.is_map(type_):
        parents, elements = elements_of(values)
        places = np.arange(len(parents)) - parents.searchsorted(parents)
        parts = [np.zeros(count, np.uint64)]
        np.add.at(parts[0], parents, _combined(len(parents), [places, _hashes(elements)]))
    elif type_ in (pa.string(), pa.binary(), pa.large_binary()):
        encoded = (values.view(pa.binary()) if type_ == pa.string() else values).fill_null(b"").dictionary_encode()
        digests = np.fromiter(map(xxhash.xxh3_64_intdigest, as_numpy(encoded.dictionary)), np.uint64)
        parts = [digests[encoded.indices.to_numpy()]]
    else:
        parts = words_of(values)
    return _combined(count, parts) * as_numpy(values.is_valid())


def _combined(count: int, parts: list[np.ndarray]) -> np.ndarray:
    state = np.full(count, _HASH_MULTIPLIERS[0])
    for part in parts:
        state += part.astype(np.uint64)
        for multiplier in _HASH_MULTIPLIERS:
            state *= multiplier
            state ^= state >> 32
    return state
