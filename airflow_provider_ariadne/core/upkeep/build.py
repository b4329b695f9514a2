"""Reads one batch of files with the engine that suits each, and writes their runs and page maps."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from airflow_provider_ariadne.core.batching import batched
from airflow_provider_ariadne.core.engines.arrow import build as arrow
from airflow_provider_ariadne.core.engines.workers import Workers
from airflow_provider_ariadne.core.errors import BadFileError, InvalidArgumentError, SparkUnavailableError
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.lake.dataset import to_index
from airflow_provider_ariadne.core.lake.files import LakeFile, is_addressed
from airflow_provider_ariadne.core.lake.inspection import Inspected, InspectionTask, inspect_files
from airflow_provider_ariadne.core.log.commit import Staged
from airflow_provider_ariadne.core.log.definition import RunOwner
from airflow_provider_ariadne.core.log.file_table import FileRow
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE
from airflow_provider_ariadne.core.segments.model import Run
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.upkeep.compact import merge_pieces
from airflow_provider_ariadne.core.upkeep.extraction import (
    ArrowFailure,
    ExtractedKeys,
    ExtractionTask,
    Extractor,
    hash_shift,
    write_runs,
)

T = TypeVar("T")

logger = logging.getLogger(__name__)
# Past this, a cluster's own readers outrun one machine's, even if its executors can't run our code.
LARGE_WORK_BYTES = 50 * 2**30
BATCH_FILES = 4096
_BATCH_BYTES = 4 * 2**30
# Each commit adds runs that must later be merged, so a huge build takes larger batches.
_MOST_BATCHES = 64
_CORES_FOR_A_BATCH = 4
# What one core does, as the `cluster` benchmarks measure it.
_FILES_A_SECOND, _BYTES_A_SECOND, _TEXT_BYTES_A_SECOND = 1000, 200e6, 20e6
_SECONDS_BETWEEN_LOGS = 5


@dataclass
class Builder:
    workers: Workers
    engines_used: set[str] = field(default_factory=set)
    _done: int = 0
    _total: int = 0
    _is_large: bool = False
    _logged_at: float = 0

    def expect(self, snapshot: Snapshot, files: Sequence[DataFile]) -> None:
        self._done, self._total = 0, len(files)
        self._is_large = sum(file.size for file in files) > LARGE_WORK_BYTES
        seconds = sum(_read_seconds(files)) + sum(_inspection_seconds(snapshot, files))
        self.workers.expect(snapshot, seconds, [file.url for file in files[:1]])

    def batches(self, rows: Sequence[FileRow]) -> Iterator[list[FileRow]]:
        scale = max(self.workers.cores() // _CORES_FOR_A_BATCH, 1) if len(rows) > 1 else 1
        most_files = max(scale * BATCH_FILES, len(rows) // _MOST_BATCHES)
        most_bytes = max(scale * _BATCH_BYTES, sum(row.file.size for row in rows) // _MOST_BATCHES)
        return batched(rows, lambda row: row.file.size, most_bytes, most_count=most_files)

    def inspect(self, snapshot: Snapshot, files: Sequence[DataFile]) -> Inspected:
        pool = self.workers.pool(snapshot, sum(_inspection_seconds(snapshot, files)))

        def on_executors(inspect: Callable[[InspectionTask], T], tasks: Sequence[InspectionTask]) -> Iterator[T]:
            weights = _inspection_seconds(snapshot, [task.file for task in tasks])
            return pool.map_items(inspect, tasks, weights, files[0].url)

        mapper = on_executors if pool.is_remote else None
        return inspect_files(snapshot.stored.storage, snapshot.definition, files, mapper)

    def build(
        self, snapshot: Snapshot, rows: Sequence[FileRow], columns: Sequence[RunOwner]
    ) -> tuple[list[FileRow], Staged]:
        """Index these inspected files, and return their rows with the staged runs. Entries carry the rows' ids."""
        written, runs = self.read(snapshot, rows, columns, write_runs), list[Run]()
        for column in columns:
            own = [run for each in written for run in each.runs if run.column_id == column.id]
            if own and not written[0].is_whole:
                counts = Counter[str]()
                for each in written:
                    counts.update(each.key_counts[column.id])
                own = merge_pieces(snapshot, self.workers, own, hash_shift(column, counts))
            runs += [replace(run, clean_at=snapshot.retired_ids) for run in own]
        page_maps = [blob for each in written for blob in each.page_maps]
        return [row for each in written for row in each.rows], Staged(snapshot, runs, page_maps)

    def read(
        self,
        snapshot: Snapshot,
        rows: Sequence[FileRow],
        columns: Sequence[RunOwner],
        then: Callable[[ExtractedKeys], T],
        keeps_files_whole: bool = False,
    ) -> list[T]:
        """Read the files' keys in parallel tasks, and return `then` of each task's keys.

        A task in which Arrow fails on a file runs again, and Spark then reads that file.
        """
        definition, stored = snapshot.definition, snapshot.stored
        zone = definition.time_zone or definition.build_settings.get(TIME_ZONE, "")
        rows, files = to_index(snapshot, rows)
        addressed = {file.url for file in files if columns and is_addressed(definition, file.size)}
        weights = _read_seconds([row.file for row in rows])
        pool = self.workers.pool(snapshot, sum(weights), force_remote=bool(columns and files))
        for_spark = {
            file: each for file, each in files.items() if columns and self._needs_spark(snapshot, zone, columns, each)
        }
        if columns and files:
            self.engines_used.add("spark" if pool.is_remote else "arrow")
        tasks = [
            ExtractionTask(some, {row.file: files[row.file] for row in some if row.file in files})
            for some in pool.split(rows, weights)
            if some or for_spark
        ]
        threads = pool.threads(rows[0].file.url if rows else "/")
        extractor = Extractor(stored.folder, definition, zone, columns, addressed, threads, len(tasks) == 1)
        on_file = None if pool.is_remote else partial(self._advance, stored.name, 1)
        results: list[T] = []
        self._advance(stored.name, 0)
        with ExitStack() as stack:
            while tasks:
                if for_spark:
                    session = self.workers.spark.session([stored.folder.url, *(file.url for file in for_spark)])
                    from airflow_provider_ariadne.core.engines.spark.build import Staging, staged_keys

                    self.engines_used.add("spark")
                    staging = Staging(columns, bool(addressed), pool.is_remote, keeps_files_whole and pool.tasks > 1)
                    staged = stack.enter_context(staged_keys(session, snapshot, [*for_spark.values()], staging))
                    extractor.failures.update(staged.failures)
                    extractor.staged_ids.update({row.file.url: row.id for row in rows if row.file in for_spark})
                    parts = replace(pool, tasks=len(tasks)).split(staged.parts, _read_seconds(staged.parts))
                    tasks = [replace(task, staged=[*task.staged, *own]) for task, own in zip(tasks, parts, strict=True)]
                running, tasks = [task for task in tasks if task.rows or task.staged], []
                causes: dict[DataFile, str] = {}
                outcomes = pool.map(partial(extractor.run, then, on_file), running)
                for task, result in zip(running, outcomes, strict=True):
                    if isinstance(result, ArrowFailure):
                        tasks.append(_marked_for_spark(task, result.undecodable))
                        causes |= result.undecodable | result.inexact
                        self._require_spark_for(stored.name, result.inexact)
                    else:
                        results.append(result)
                        self._advance(stored.name, len(task.rows) if pool.is_remote else 0)
                for_spark = {file: files[file] for file in causes if file.url not in extractor.staged_ids}
                if for_spark and (obstacle := self._why_no_fallback()):
                    extractor.failures.update({file: BadFileError(f"{causes[file]}. {obstacle}") for file in for_spark})
                    for_spark = {}
        return results

    def _require_spark_for(self, index: str, inexact: dict[DataFile, str]) -> None:
        """Raise if Spark can't compute these files' keys. They mustn't be recorded as bad files."""
        if inexact and (obstacle := self._why_no_fallback()):
            file, cause = min(inexact.items())
            error = InvalidArgumentError if self.workers.engine == "arrow" else SparkUnavailableError
            raise error(f"Arrow can't compute the keys of index {index!r} in {file.url}: {cause}. {obstacle}.")

    def _why_no_fallback(self) -> str | None:
        """Return the reason why Spark can't try the files on which Arrow failed, or None if it can."""
        if self.workers.engine == "arrow":
            return "Spark may read it: use engine='auto'"
        try:
            self.workers.spark.session()
        except SparkUnavailableError as error:
            return f"Spark may read it. {error}".rstrip(".")
        return None

    def _needs_spark(self, snapshot: Snapshot, zone: str, columns: Sequence[RunOwner], file: LakeFile) -> bool:
        obstacle, engine = arrow.why_not_built(snapshot.definition, zone, columns, file), self.workers.engine
        if obstacle and engine == "arrow":
            raise InvalidArgumentError(
                f"Arrow can't build index {snapshot.stored.name!r}: {obstacle}. Use engine='auto'."
            )
        wants_cluster = engine == "spark" or (engine == "auto" and self._is_large and self.workers.spark.has_cluster())
        return bool(obstacle) or (wants_cluster and self.workers.lacks_executors)

    def _advance(self, index: str, files: int) -> None:
        self._done = min(self._done + files, self._total)
        level, progress = logging.DEBUG, (self._done, self._total)
        if time.monotonic() - self._logged_at > _SECONDS_BETWEEN_LOGS or (files and self._done == self._total):
            level, self._logged_at = logging.INFO, time.monotonic()
        logger.log(level, "Index %r: read %d of %d files", index, *progress, extra={"progress": progress})


def _marked_for_spark(task: ExtractionTask, files: Collection[DataFile]) -> ExtractionTask:
    """Set `needs_spark` in these files' layouts. It is stored, so that queries don't try Arrow on them either."""
    readable = {
        file: replace(each, layout=replace(each.layout, needs_spark=True)) if file in files else each
        for file, each in task.readable.items()
    }
    rows = [row._replace(layout=readable[row.file].layout) if row.file in files else row for row in task.rows]
    return replace(task, rows=rows, readable=readable)


def _read_seconds(files: Sequence[DataFile]) -> list[float]:
    return [1 / _FILES_A_SECOND + file.size / _BYTES_A_SECOND for file in files]


def _inspection_seconds(snapshot: Snapshot, files: Sequence[DataFile]) -> list[float]:
    """Estimate each file's inspection time. Text files are read whole, and others only for the footer."""
    rate = math.inf if format_named(snapshot.definition.format).is_typed else _TEXT_BYTES_A_SECOND
    return [0.5 / _FILES_A_SECOND + file.size / rate for file in files]
