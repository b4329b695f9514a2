"""Reads one batch of files with the engine that suits each, and writes their runs and page maps."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from airflow_provider_ariadne.core.batching import batched
from airflow_provider_ariadne.core.engines.arrow import build as arrow
from airflow_provider_ariadne.core.engines.workers import TaskPool, Workers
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
        rows, readable = to_index(snapshot, rows)
        with_keys = readable if columns else {}
        addressed = {file.url for file in with_keys if is_addressed(definition, file.size)}
        for_spark = {file: each for file, each in with_keys.items() if self._needs_spark(snapshot, zone, columns, each)}
        weights = _read_seconds([row.file for row in rows])
        pool = self.workers.pool(snapshot, sum(weights), force_remote=bool(with_keys))
        if with_keys:
            self.engines_used.add("spark" if pool.is_remote else "arrow")
        # A task with no files of its own can still load a share of the keys that Spark stages.
        tasks = [
            ExtractionTask(some, {row.file: readable[row.file] for row in some if row.file in readable})
            for some in pool.split(rows, weights)
            if some or for_spark
        ]
        threads = pool.threads(rows[0].file.url if rows else "/")
        extractor = Extractor(stored.folder, definition, zone, columns, addressed, threads, len(tasks) == 1)
        results: list[T] = []
        self._advance(stored.name, 0)
        with ExitStack() as cleanup:
            while tasks:
                if for_spark:
                    tasks = cleanup.enter_context(self._staged(pool, extractor, tasks, for_spark, keeps_files_whole))
                outcomes = [*self._run(pool, extractor, then, tasks)]
                results += [each for each in outcomes if not isinstance(each, ArrowFailure)]
                failures = [each for each in outcomes if isinstance(each, ArrowFailure)]
                tasks = [failure.task_to_retry() for failure in failures]
                for_spark = {file: readable[file] for file in self._fall_back(extractor, failures)}
        return results

    @contextmanager
    def _staged(
        self,
        pool: TaskPool,
        extractor: Extractor,
        tasks: list[ExtractionTask],
        files: dict[DataFile, LakeFile],
        keeps_files_whole: bool,
    ) -> Iterator[list[ExtractionTask]]:
        """Have Spark stage these files' keys, and yield the tasks with a share of the staged parts added to each."""
        session = self.workers.spark.session([extractor.folder.url, *(file.url for file in files)])
        from airflow_provider_ariadne.core.engines.spark.build import Staging, staged_keys

        self.engines_used.add("spark")
        needs_shuffle = keeps_files_whole and pool.tasks > 1
        staging = Staging(extractor.columns, bool(extractor.addressed), pool.is_remote, needs_shuffle)
        with staged_keys(session, pool.snapshot, [*files.values()], staging) as staged:
            extractor.failures.update(staged.failures)
            extractor.staged_ids.update({row.file.url: row.id for it in tasks for row in it.rows if row.file in files})
            parts = replace(pool, tasks=len(tasks)).split(staged.parts, _read_seconds(staged.parts))
            yield [replace(task, staged=[*task.staged, *own]) for task, own in zip(tasks, parts, strict=True)]

    def _run(
        self, pool: TaskPool, extractor: Extractor, then: Callable[[ExtractedKeys], T], tasks: list[ExtractionTask]
    ) -> Iterator[T | ArrowFailure]:
        """Run the tasks that have work. Progress is logged for each file, or on executors for each task."""
        index, tasks = extractor.folder.name, [task for task in tasks if task.rows or task.staged]
        on_file = None if pool.is_remote else partial(self._advance, index, 1)
        for task, outcome in zip(tasks, pool.map(partial(extractor.run, then, on_file), tasks), strict=True):
            if not isinstance(outcome, ArrowFailure):
                self._advance(index, len(task.rows) if pool.is_remote else 0)
            yield outcome

    def _fall_back(self, extractor: Extractor, failures: Sequence[ArrowFailure]) -> list[DataFile]:
        """Return the files on which Arrow failed, for Spark to read. Without Spark, record them as bad files."""
        undecodable = {file: cause for each in failures for file, cause in each.undecodable.items()}
        inexact = {file: cause for each in failures for file, cause in each.inexact.items()}
        files = [file for file in undecodable | inexact if file.url not in extractor.staged_ids]
        if not files or not (obstacle := self._why_no_fallback()):
            return files
        if inexact:
            # These files are sound, so they mustn't be recorded as bad.
            index, (file, cause) = extractor.folder.name, min(inexact.items())
            error = InvalidArgumentError if self.workers.engine == "arrow" else SparkUnavailableError
            raise error(f"Arrow can't compute the keys of index {index!r} in {file.url}: {cause}. {obstacle}.")
        extractor.failures.update({file: BadFileError(f"{undecodable[file]}. {obstacle}") for file in files})
        return []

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


def _read_seconds(files: Sequence[DataFile]) -> list[float]:
    return [1 / _FILES_A_SECOND + file.size / _BYTES_A_SECOND for file in files]


def _inspection_seconds(snapshot: Snapshot, files: Sequence[DataFile]) -> list[float]:
    """Estimate each file's inspection time. Text files are read whole, and others only for the footer."""
    rate = math.inf if format_named(snapshot.definition.format).is_typed else _TEXT_BYTES_A_SECOND
    return [0.5 / _FILES_A_SECOND + file.size / rate for file in files]
