"""Merges runs, dropping the entries of files that are gone."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import pyarrow.compute as pc

from airflow_provider_ariadne.core.engines.workers import Workers
from airflow_provider_ariadne.core.errors import CommitConflictError, CorruptIndexError
from airflow_provider_ariadne.core.included.model import Covering
from airflow_provider_ariadne.core.included.reader import IncludedReader
from airflow_provider_ariadne.core.log.commit import Change, Staged, commit, retry_on_conflict
from airflow_provider_ariadne.core.log.definition import Definition, RunOwner
from airflow_provider_ariadne.core.log.snapshot import Snapshot, StoredIndex
from airflow_provider_ariadne.core.reports import CompactReport
from airflow_provider_ariadne.core.segments.merging import KeyRange, LiveIds, RunReader
from airflow_provider_ariadne.core.segments.model import Run, Segment
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel
from airflow_provider_ariadne.core.upkeep.erasure import fold_layers
from airflow_provider_ariadne.core.upkeep.extraction import write_entries

MAX_RUNS = 4
# A run isn't merged while it is this many times larger than all the smaller ones together.
_SIZE_RATIO = 8
# Bounds a merge's memory, since it buffers entries from every input run.
MAX_MERGE_INPUTS = 64
# Single-core throughput, from the `cluster` benchmarks.
ENTRIES_PER_SECOND, _INCLUDED_BYTES_PER_SECOND = 10e6, 150e6
# Runs with included columns are merged only into one this many times as large as each, unless they are tiny.
_INCLUDED_GROWTH, _TINY_BYTES = 3, 4 * 2**20


def compact(stored: StoredIndex, workers: Workers) -> CompactReport:
    before, after = stored.snapshot(), fold_layers(stored)
    # Only the groups that exist now, so that concurrent updates can't keep this running forever.
    for group in _run_groups(before):
        after = retry_on_conflict(stored, partial(_merge_group, workers, group, _all_unless_compact))
    return CompactReport(before.segment_count, after.segment_count, after.version)


def is_compaction_due(snapshot: Snapshot, interval: float) -> bool:
    """Return whether `compact` would rewrite a segment that is over `interval` seconds old.

    So the largest segments are rewritten at most once in an interval, however often files arrive.
    """
    folder = snapshot.stored.folder
    runs = (run for group in _run_groups(snapshot).values() for run in _all_unless_compact(snapshot, group))
    stats = (folder.storage.stat(f"{folder.url}/{run.segments[0].blob.path}") for run in runs if run.segments)
    return any(stat and (not interval or stat.changed_at <= time.time() - interval) for stat in stats)


def _all_unless_compact(snapshot: Snapshot, runs: list[Run]) -> list[Run]:
    """Return a group's runs if there are several, or if they may hold entries of files that are gone."""
    return runs if len(runs) > 1 or any(run.excluded or run.clean_at < snapshot.retired_ids for run in runs) else []


def merge_small_runs(snapshot: Snapshot, workers: Workers) -> Snapshot:
    """Merge each column's smallest runs if it has too many, which bounds a probe's cost with few rewrites."""
    for group, runs in _run_groups(snapshot).items():
        if len(runs) > MAX_RUNS or _have_included_columns(snapshot, runs):
            # Another writer has merged them first.
            with suppress(CommitConflictError):
                snapshot = snapshot.stored.reading(partial(_merge_group, workers, group, _small_runs))
    return snapshot


def _have_included_columns(snapshot: Snapshot, runs: list[Run]) -> bool:
    return bool(runs) and any(each.id == runs[0].column_id for each in snapshot.definition.coverings)


def _small_runs(snapshot: Snapshot, runs: list[Run]) -> list[Run]:
    if _have_included_columns(snapshot, runs):
        return runs if _are_mostly_dead(snapshot, runs) else similar_runs(runs)
    runs, kept = sorted(runs, key=lambda run: -run.entries), 0
    sizes = [run.entries for run in runs]
    while kept < MAX_RUNS - 1 < len(runs) and sizes[kept] > _SIZE_RATIO * sum(sizes[kept + 1 :]):
        kept += 1
    return runs[kept:] if len(runs) > MAX_RUNS else []


def _are_mostly_dead(snapshot: Snapshot, runs: list[Run]) -> bool:
    """Return whether most included rows are of files that are gone, so that a rewrite is worth its cost."""
    counts = snapshot.files.rows["rows"].filter(snapshot.files.covered(runs[0].column_id))
    return not counts.null_count and sum(run.entries for run in runs) > 2 * pc.sum(counts, min_count=0).as_py()


def similar_runs(runs: list[Run]) -> list[Run]:
    """Choose runs with included columns to merge. Each merge triples a row's run, so a row is rewritten few times."""
    runs = sorted(runs, key=lambda run: run.size)
    for count in range(len(runs), 1, -1):
        total = sum(run.size for run in runs[:count])
        if total <= _TINY_BYTES or (count >= MAX_RUNS and total >= _INCLUDED_GROWTH * runs[count - 1].size):
            return runs[:count]
    return []


def _run_groups(snapshot: Snapshot) -> dict[tuple[int, int], list[Run]]:
    """Group the runs that can be merged with each other, by column id and hash shift."""
    groups: dict[tuple[int, int], list[Run]] = {}
    for run in snapshot.state.runs:
        groups.setdefault((run.column_id, run.shift), []).append(run)
    return groups


def merge_pieces(snapshot: Snapshot, workers: Workers, pieces: list[Run], shift: int) -> list[Run]:
    """Merge the temporary runs written by a build's tasks into one run, and delete them."""
    folder, count = snapshot.stored.folder, math.ceil(len(pieces) / MAX_MERGE_INPUTS)
    groups = [KeyRange(pieces[start::count], shift) for start in range(count)]
    try:
        merged = _write_merged(snapshot, workers, groups, None)
    except CorruptIndexError:
        snapshot.require_no_vacuum()
        raise
    urls = [f"{folder.url}/{segment.blob.path}" for run in pieces for segment in run.segments]
    requests_in_parallel(folder.storage.delete, urls, folder.url)
    return merged if count == 1 else merge_pieces(snapshot, workers, merged, shift)


def _write_merged(snapshot: Snapshot, workers: Workers, groups: Sequence[KeyRange], live: LiveIds | None) -> list[Run]:
    """Merge each group of runs into one new run, with a task per key range. Empty results are left out."""
    stored, first = snapshot.stored, groups[0]
    column = next(each for each in snapshot.definition.run_owners if each.id == first.runs[0].column_id)
    runs = [run for group in groups for run in group.runs]
    if isinstance(column, Covering):
        seconds = sum(run.size for run in runs) / _INCLUDED_BYTES_PER_SECOND
    else:
        seconds = sum(run.entries for run in runs) / ENTRIES_PER_SECOND
    workers.expect(snapshot, seconds)
    pool = workers.pool(snapshot, seconds)
    cuts = [group.cut(run_reader(stored, column), math.ceil(pool.tasks / len(groups))) for group in groups]
    write = partial(_write_range, stored, snapshot.definition, column, live, len(groups) > 1)
    written = iter(pool.map(write, [*chain.from_iterable(cuts)]))
    segments = (tuple(chain.from_iterable(islice(written, len(ranges)))) for ranges in cuts)
    return [Run(column.id, each, shift=first.shift) for each in segments if each]


def run_reader(stored: StoredIndex, owner: RunOwner) -> RunReader:
    return IncludedReader(stored.folder, owner) if isinstance(owner, Covering) else stored.segments


def _write_range(
    stored: StoredIndex, definition: Definition, owner: RunOwner, live: LiveIds | None, is_piece: bool, keys: KeyRange
) -> tuple[Segment, ...]:
    return write_entries(stored.folder, definition, owner, keys.entries(run_reader(stored, owner), live), is_piece)


def _merge_group(
    workers: Workers, group: tuple[int, int], choose: Callable[[Snapshot, list[Run]], list[Run]], origin: Snapshot
) -> Snapshot:
    """Merge the runs that `choose` picks from a group, if any, and commit the result."""
    stored, runs = origin.stored, choose(origin, _run_groups(origin).get(group, []))
    if not runs:
        return origin
    merged = _write_merged(origin, workers, [KeyRange(runs, runs[0].shift)], LiveIds.of(origin.files.ids))
    staged = Staged(origin, [replace(run, clean_at=origin.retired_ids) for run in merged])

    def describe(snapshot: Snapshot) -> Change:
        others = [run for run in snapshot.state.runs if run not in runs]
        if len(others) + len(runs) != len(snapshot.state.runs):
            raise CommitConflictError(f"Another writer of index {stored.name!r} replaced the segments being merged.")
        return Change(replace(snapshot.state, runs=(*others, *staged.runs)))

    return commit(stored, "compact", describe, staged)[0]
