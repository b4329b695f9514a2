"""Brings an index up to date with its files, committing batch by batch."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np

from airflow_provider_ariadne.core.errors import ColumnNotFoundError, UnreadableFileError
from airflow_provider_ariadne.core.kinds.coverings import missing_names
from airflow_provider_ariadne.core.lake.changes import wait_out_clock_tick
from airflow_provider_ariadne.core.lake.drift import follow_files, schema_changes
from airflow_provider_ariadne.core.lake.listing import list_files, warn_of_missing
from airflow_provider_ariadne.core.log.commit import Change, Staged, commit, repair_head, retry_on_conflict
from airflow_provider_ariadne.core.log.file_table import FileRow
from airflow_provider_ariadne.core.log.layout import Layout
from airflow_provider_ariadne.core.log.snapshot import Snapshot, StoredIndex
from airflow_provider_ariadne.core.reports import UpdateReport
from airflow_provider_ariadne.core.upkeep.batch import IndexedBatch
from airflow_provider_ariadne.core.upkeep.build import Builder
from airflow_provider_ariadne.core.upkeep.compact import merge_small_runs
from airflow_provider_ariadne.core.upkeep.evolution import definition_change, with_spark_analysis, with_table_schema
from airflow_provider_ariadne.core.upkeep.pending import (
    Completeness,
    PendingWork,
    files_to_backfill,
    unindexed_table_commit,
)

logger = logging.getLogger(__name__)


@dataclass
class IndexUpdate:
    """One call of `Index.update`, with the counts for its report."""

    stored: StoredIndex
    builder: Builder
    completeness: Completeness
    _counts: Counter[str] = field(default_factory=Counter)
    _errors: dict[str, str] = field(default_factory=dict)
    _missing_sources: Sequence[str] = ()
    # The source table's newest commit, unless an earlier update has seen it, and the last that was seen.
    _table_commit: str | None = None
    _table_commit_before: str = ""

    def run(self) -> UpdateReport:
        before = self.stored.snapshot().definition.schema
        snapshot = retry_on_conflict(self.stored, self._catch_up)
        if self._counts["commits"]:
            snapshot = merge_small_runs(snapshot, self.builder.workers)
        name, definition = self.stored.name, snapshot.definition
        report = UpdateReport(
            self._counts["added"],
            self._counts["changed"],
            self._counts["removed"],
            max(self.builder.engines_used, default="none"),
            snapshot.version,
            definition.left_out_columns if self._counts["commits"] else [],
            [*schema_changes(before, definition.schema)] if before.fields else [],
            self._counts["dropped"],
            [*self._missing_sources],
        )
        logger.info("Index %r: %s", name, report)
        if report.unknown_columns:
            logger.warning(
                "Files of index %r have columns that its schema leaves out: %s. To read them, call create() with "
                "schema='infer', or with a wider schema and allow_schema_mismatch=True.",
                name,
                ", ".join(report.unknown_columns[:20]),
            )
        if report.records_dropped:
            logger.warning("Index %r leaves out %d malformed record(s) of these files.", name, report.records_dropped)
        for key in map(definition.key_of, definition.coverings if self._counts["commits"] else ()):
            if missing := missing_names(key, definition.schema):
                logger.warning(
                    "Index %r includes columns that no file has with %r: %s.", name, key.name, ", ".join(missing)
                )
        warn_of_missing(name, report.missing_sources)
        if self._errors:
            raise UnreadableFileError.listing(name, self._errors)
        return report

    def count(self, change: Change) -> None:
        self._counts.update(commits=1, added=change.added, changed=change.changed, removed=change.removed)

    def _catch_up(self, origin: Snapshot) -> Snapshot:
        self._errors, listing = {}, list_files(origin)
        self._missing_sources = listing.missing_sources
        work = PendingWork.find(origin, listing, self.completeness)
        wait_out_clock_tick(listing.files[file.url] for file in work.arrived)
        self.builder.expect(origin, work.to_read)
        at, gone, removed = origin, work.outdated_ids, [row.id for row in work.removed]
        self._table_commit = unindexed_table_commit(origin, listing)
        self._table_commit_before = origin.state.table_version
        if listing.table:
            at = _follow_table_schema(at)
        if work.uninspected or work.touched:
            # In one step, since a schema inferred from only some files could invalidate entries needlessly.
            at, rows = inspect_and_commit_schema(at, work.uninspected, gone, self.builder)
            self._counts["dropped"] += sum(row.dropped_records or 0 for row in rows)
            by_id = {row.id: row for row in (*work.touched, *rows)}
            at = self._commit(IndexedBatch(origin, [*by_id.values()], False, Staged(at)))
        waiting = [FileRow(-1, file) for file in (*work.arrived, *(row.file for row in work.unreadable))]
        for batch in self.builder.batches(waiting):
            try:
                at, rows = inspect_and_commit_schema(at, batch, gone, self.builder)
            except ColumnNotFoundError:
                # An indexed column may exist only in files of later batches.
                at, _ = inspect_and_commit_schema(at, waiting, gone, self.builder)
                at, rows = inspect_and_commit_schema(at, batch, gone, self.builder)
            at = self._commit(new_batch(origin, at, self.builder, rows, removed))
            self._counts["dropped"] += sum(row.dropped_records or 0 for row in rows)
            removed = []
        if removed:
            at = self._commit(IndexedBatch(origin, [], False, Staged(at), removed_ids=removed))
        at, _ = inspect_and_commit_schema(at, [], gone, self.builder)
        # A widened type may have added files to backfill.
        backfills, start = files_to_backfill(at, ~np.isin(at.files.ids, gone)), at
        if backfills and at is not origin:
            self.builder.expect(at, [row.file for rows in backfills.values() for row in rows])
        for column_ids, lacking in backfills.items():
            columns = [column for column in start.definition.run_owners if column.id in column_ids]
            for batch in self.builder.batches(lacking):
                rows, staged = self.builder.build(start, batch, columns)
                ids_read = [row.id for row in batch]
                at = self._commit(IndexedBatch(start, rows, False, staged, column_ids, ids_read=ids_read))
        if self._table_commit and at.state.table_version == self._table_commit_before:
            at = commit(self.stored, "update", lambda newest: self._with_table_commit(newest, None))[0]
        if at is origin:
            repair_head(at)
        return at

    def _commit(self, batch: IndexedBatch) -> Snapshot:
        def describe(at: Snapshot) -> Change | None:
            change = batch.change(at)
            return change and self._with_table_commit(at, change)

        newest, change = commit(self.stored, "update", describe, batch.staged)
        if change:
            self.count(change)
        self._errors |= batch.errors
        return newest

    def _with_table_commit(self, at: Snapshot, change: Change | None) -> Change | None:
        """Add the table's new commit to a change. Any commit counts as new data, even one that only deletes rows."""
        # Another update may have recorded a later one.
        if not self._table_commit or at.state.table_version != self._table_commit_before:
            return change
        change, now = change or Change(at.state), datetime.now(UTC).isoformat()
        state = replace(change.state, table_version=self._table_commit, data_version=at.version + 1, last_update=now)
        return replace(change, state=state)


def _follow_table_schema(snapshot: Snapshot) -> Snapshot:
    """Store the table's schema, if it has changed."""

    def describe(at: Snapshot) -> Change | None:
        # Another update may have seen a later schema than ours.
        change = definition_change(at, with_table_schema(at, at.definition))
        return None if change.state.definition == at.definition else change

    return commit(snapshot.stored, "define", describe)[0] if describe(snapshot) else snapshot


def new_batch(
    origin: Snapshot, at: Snapshot, builder: Builder, rows: Sequence[FileRow], removed: Sequence[int] = ()
) -> IndexedBatch:
    """Read new files' keys for all indexed columns, and return them ready to commit."""
    columns = at.definition.run_owners if at.definition.schema.fields else ()
    built, staged = builder.build(at, [row._replace(id=place) for place, row in enumerate(rows)], columns)
    return IndexedBatch(origin, built, True, staged, [column.id for column in columns], removed, range(len(rows)))


def inspect_and_commit_schema(
    snapshot: Snapshot, rows: Sequence[FileRow], gone: Sequence[int], builder: Builder
) -> tuple[Snapshot, list[FileRow]]:
    """Inspect files, and commit the schema that results from adding them and dropping the ids in `gone`.

    Return the new snapshot, and the files' rows with their layouts or errors. Files that changed or vanished meanwhile
    are left out.
    """
    inspected = builder.inspect(snapshot, [row.file for row in rows])
    found = [
        finding.row._replace(id=row.id, page_map=row.page_map, digest=row.digest or finding.row.digest)
        for row in rows
        if not (finding := inspected.findings[row.file.url]).has_moved
    ]
    conflicts: dict[Layout, str] = {}

    def describe(at: Snapshot) -> Change | None:
        at.require_same_layouts(snapshot)
        followed = follow_files(at.definition, at.files, ~np.isin(at.files.ids, gone), found)
        conflicts.clear()
        conflicts.update(followed.conflicts)
        conventions = (*(dict(inspected.conventions) | dict(at.definition.conventions)).items(),)
        definition = followed.definition
        if dict(conventions) != dict(definition.conventions):
            definition = replace(definition, conventions=conventions)
        definition = with_spark_analysis(definition, builder.workers.spark) if found or len(at.files) else definition
        return None if definition == at.definition else definition_change(at, definition)

    newest = commit(snapshot.stored, "define", describe)[0] if describe(snapshot) else snapshot
    return newest, [row._replace(error=conflicts[row.layout]) if row.layout in conflicts else row for row in found]
