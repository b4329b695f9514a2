"""Describes an index without looking at its data."""

from dataclasses import replace
from datetime import datetime

import pyarrow.compute as pc

from airflow_provider_ariadne.core.errors import CorruptIndexError
from airflow_provider_ariadne.core.log.manifest import Commit
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.reports import ColumnStats, IndexStats, IndexSummary
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel


def summarise(snapshot: Snapshot) -> IndexSummary:
    state, definition = snapshot.state, snapshot.definition
    columns: dict[str, list[str]] = {}
    for column in definition.columns:
        names = column.spec.key_columns if column is definition.temporal else [column.name]
        columns.setdefault(column.spec.kind, []).extend(names)
    return IndexSummary(
        name=snapshot.stored.name,
        format=definition.format,
        sources=[source.url for source in definition.sources],
        columns=columns,
        file_count=snapshot.commit.file_count,
        data_bytes=snapshot.commit.data_bytes,
        index_bytes=sum(blob.size for blob in state.blobs) + state.page_map_bytes,
        segment_count=snapshot.segment_count,
        version=snapshot.version,
        last_update=datetime.fromisoformat(state.last_update) if state.last_update else None,
        data_version=state.data_version,
        uid=state.uid,
        total_added=state.total_added,
        total_changed=state.total_changed,
        total_removed=state.total_removed,
        exclude=[*definition.exclude],
        files_taken_out=sorted(snapshot.membership.taken_out),
        is_schema_pinned=definition.pinned is not None,
        left_out_columns=definition.left_out_columns,
    )


def stats(snapshot: Snapshot) -> IndexStats:
    columns = {}
    for column in snapshot.definition.columns:
        runs = snapshot.runs_of(column)
        columns[column.spec.label] = ColumnStats(
            kind=column.spec.kind,
            entries=sum(run.entries for run in runs),
            bytes=sum(run.size for run in runs),
            runs=len(runs),
            files_covered=int(snapshot.files.covered(column.id).sum()),
        )
    for covering in snapshot.definition.coverings:
        label = snapshot.definition.key_of(covering).spec.label
        columns[label] = replace(
            columns[label],
            included=tuple(".".join(column.path) for column in covering.columns[covering.key_count :]),
            included_bytes=sum(run.size for run in snapshot.runs_of(covering)),
            included_files=int(snapshot.files.covered(covering.id).sum()),
        )
    return IndexStats(
        **vars(summarise(snapshot)),
        column_stats=columns,
        unreadable_files=int(snapshot.files.is_bad.sum()),
        records_dropped=pc.sum(snapshot.files.rows["dropped_records"], min_count=0).as_py(),
    )


def history(snapshot: Snapshot, limit: int) -> list[Commit]:
    """Return the newest commits. One whose manifest is damaged is left out, since no rebuild can restore it."""

    def read(version: int) -> Commit | None:
        try:
            return stored.log.read(version).commit
        except CorruptIndexError:
            return None

    stored, versions = snapshot.stored, range(snapshot.version, snapshot.state.created_at - 1, -1)[:limit]
    return [commit for commit in requests_in_parallel(read, versions, stored.folder.url) if commit]
