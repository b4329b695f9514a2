"""Writes rows into the lake and indexes them as one step.

It first commits an intent. Its files carry the intent's number in their names, and queries ignore them until the final
commit. Vacuum deletes the files of an intent that never finishes.
"""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa

from airflow_provider_ariadne.core.engines.arrow.writer import WriteSpec, parquet_files
from airflow_provider_ariadne.core.engines.spark.session import SparkProvider
from airflow_provider_ariadne.core.engines.workers import Workers
from airflow_provider_ariadne.core.errors import (
    AriadneError,
    CommitConflictError,
    InvalidArgumentError,
    SchemaMismatchError,
    UnreadableFileError,
)
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.formats.widening import type_mismatch
from airflow_provider_ariadne.core.lake.changes import wait_out_clock_tick
from airflow_provider_ariadne.core.lake.dataset import dataset_of
from airflow_provider_ariadne.core.lake.listing import list_files
from airflow_provider_ariadne.core.lake.partitions import partition_of
from airflow_provider_ariadne.core.log.commit import Change, commit, repair_head, retry_on_conflict
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.log.file_table import FileRow
from airflow_provider_ariadne.core.log.intents import FILE_PREFIX, new_intent
from airflow_provider_ariadne.core.log.snapshot import Snapshot, StoredIndex
from airflow_provider_ariadne.core.reports import AppendReport
from airflow_provider_ariadne.core.schema.merging import left_out
from airflow_provider_ariadne.core.schema.model import Path, Schema, find_path, kind
from airflow_provider_ariadne.core.segments.keys import is_key_type
from airflow_provider_ariadne.core.storage.base import DataFile, Stat
from airflow_provider_ariadne.core.upkeep.build import Builder
from airflow_provider_ariadne.core.upkeep.compact import merge_small_runs
from airflow_provider_ariadne.core.upkeep.evolution import definition_change
from airflow_provider_ariadne.core.upkeep.tracking import require_folders
from airflow_provider_ariadne.core.upkeep.update import inspect_and_commit_schema, new_batch

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

logger = logging.getLogger(__name__)


def append(
    stored: StoredIndex,
    spark: SparkProvider,
    data: "DataFrame | pa.Table",
    cluster_by: str | Sequence[str] | None,
    append_id: str | None,
    rows_per_file: int,
) -> AppendReport:
    from airflow_provider_ariadne.core.schema.parse import parse_schema

    if not hasattr(data, "sparkSession") and not isinstance(data, pa.Table):
        raise InvalidArgumentError(
            f"append() takes a Spark DataFrame or a pyarrow.Table, not {type(data)}. pyarrow.table() converts most."
        )
    if not isinstance(data, pa.Table) and data.isStreaming:
        raise InvalidArgumentError("append() can't take a stream. Call it in foreachBatch, with the batch's id.")
    if rows_per_file < 1:
        raise InvalidArgumentError(f"rows_per_file must be 1 or more, not {rows_per_file}.")
    given, builder = parse_schema(data.schema), Builder(Workers(spark))

    def attempt(snapshot: Snapshot) -> AppendReport:
        require_folders(snapshot, "append()")
        if append_id in snapshot.membership.finished_appends:
            repair_head(snapshot)
            return AppendReport(0, snapshot.version)
        sources = snapshot.definition.sources
        if not sources or sources[0].glob or stored.storage.stat(sources[0].root):
            raise InvalidArgumentError(
                f"append() writes under the first source of {stored.name!r}, which must be a folder."
            )
        listing = list_files(snapshot)
        definition = dataset_of(snapshot, listing).definition
        schema = _schema_to_write(stored.name, given, definition)
        example = max(filter(sources[0].holds, listing.files), default="")
        partitioning = [
            schema.resolve(name)[0][0]
            for name in partition_of(example, sources).values
            if name in map(str.lower, schema.names)
        ]
        order = _sort_order(definition, schema, cluster_by)
        origin, _ = commit(stored, "append_intent", lambda at: _intent_change(at, schema))
        files = _write(origin, spark, data, WriteSpec(schema, partitioning, order, rows_per_file))
        return _index_and_commit(origin, builder, files, append_id)

    return retry_on_conflict(stored, attempt)


def _schema_to_write(name: str, given: Schema, definition: Definition) -> Schema:
    """Validate the data's schema against the index's, and return the schema to write.

    A column that is NULL in every existing file takes the data's type.
    """
    observed = () if definition.pinned else definition.observed.fields
    unknown = [each.name for each in observed if kind(each.type) == "void"]
    if not definition.pinned and not format_named(definition.format).is_typed:
        # Text formats store no integer width, so an inferred int column can take longs.
        longs = [each.name for each in given.fields if each.type == "long"]
        unknown += [each.name for each in definition.schema.only(longs).fields if each.type == "integer"]
    schema = Schema.of(
        replace(given.only(unknown).find(each.name) or each, default=each.default)
        for each in definition.schema.fields or given.fields
    )
    problems = [f"it lacks the column {each!r}" for each in schema.without(given.names).names]
    problems += [f"the index has no column {'.'.join(path)!r}" for path in left_out(given, schema)]
    problems += filter(None, (type_mismatch(Schema((each,)), schema, exactly=True) for each in given.fields))
    if problems:
        raise SchemaMismatchError(f"The data doesn't fit index {name!r}: {'; '.join(problems)}.")
    return schema


def _sort_order(definition: Definition, schema: Schema, cluster_by: str | Sequence[str] | None) -> list[Path]:
    if cluster_by is None:
        stored = (find_path(schema, column.name) for column in definition.columns if column.finds_keys)
        return [path for path, type_ in filter(None, stored) if is_key_type(type_)]
    return [schema.resolve(name)[0] for name in ([cluster_by] if isinstance(cluster_by, str) else cluster_by)]


def _intent_change(snapshot: Snapshot, schema: Schema) -> Change:
    definition, change = snapshot.definition, Change(snapshot.state)
    if not definition.schema.fields:
        # Text formats store no types, so the first append pins the schema.
        pinned = None if format_named(definition.format).is_typed or len(snapshot.files) else schema
        change = definition_change(snapshot, replace(definition, schema=schema, pinned=pinned))
    intent = new_intent(snapshot.version + 1)
    state = replace(change.state, intents=change.state.intents | {intent: time.time()})
    return replace(change, state=state, intent=intent)


def _write(origin: Snapshot, spark: SparkProvider, data: "DataFrame | pa.Table", spec: WriteSpec) -> dict[str, Stat]:
    storage, definition = origin.stored.storage, origin.definition
    root = definition.sources[0].root
    if isinstance(data, pa.Table) and format_named(definition.format).is_read_by_arrow and spec.is_writable_by_arrow:
        contents = parquet_files(data, spec)
    else:
        from airflow_provider_ariadne.core.engines.spark.writer import staged_files

        contents = staged_files(spark, origin, data, spec)
    written = {}
    for number, (folder, suffix, content) in enumerate(contents):
        url = f"{root}/{folder}{FILE_PREFIX}{origin.commit.intent}-{number:05d}{suffix}"
        storage.put(url, content)
        if (stat := storage.stat(url)) is None:
            raise CommitConflictError(f"A vacuum of index {origin.stored.name!r} gave up this append.")
        written[url] = stat
    return written


def _index_and_commit(
    announced: Snapshot, builder: Builder, written: dict[str, Stat], append_id: str | None
) -> AppendReport:
    stored, intent = announced.stored, announced.commit.intent
    wait_out_clock_tick(written.values())
    files = [DataFile(url, stat.size, stat.token) for url, stat in written.items()]
    builder.expect(announced, files)
    origin, rows = inspect_and_commit_schema(announced, [FileRow(-1, file) for file in files], (), builder)
    batch = new_batch(origin, origin, builder, rows)
    if batch.errors:
        raise UnreadableFileError(
            f"The appended rows can't be indexed, so none were added: {min(batch.errors.values())}", batch.errors
        )

    def describe(snapshot: Snapshot) -> Change:
        state, membership = snapshot.state, snapshot.membership
        if intent not in state.intents or len(batch.rows) < len(files):
            raise CommitConflictError(f"A vacuum of index {stored.name!r} gave up this append.")
        if append_id in membership.finished_appends:
            return Change(state.with_abandoned([intent]))
        change = batch.change(snapshot) or Change(state)
        intents = {each: started for each, started in state.intents.items() if each != intent}
        finished = None
        if append_id is not None:
            finished = replace(membership, finished_appends=membership.finished_appends | {append_id})
        return replace(change, state=replace(change.state, intents=intents), membership=finished)

    snapshot, change = commit(stored, "append", describe, batch.staged)
    # The rows are committed. Raising now could make the caller append them twice.
    try:
        snapshot = merge_small_runs(snapshot, builder.workers)
    except AriadneError as error:
        logger.warning("Index %r has the appended rows, but couldn't merge its segments: %s", stored.name, error)
    return AppendReport(change.added if change else 0, snapshot.version)
