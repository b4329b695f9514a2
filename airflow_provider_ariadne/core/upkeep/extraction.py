"""One task of a build or a verification: reads some files' keys into a sorter, and maps their pages."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import TypeVar

import pyarrow as pa

from airflow_provider_ariadne.core.engines.arrow import build as arrow
from airflow_provider_ariadne.core.engines.sink import KeySink
from airflow_provider_ariadne.core.expressions.kernels import InexactError
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.formats.parquet.page_map import map_pages
from airflow_provider_ariadne.core.included.model import Covering
from airflow_provider_ariadne.core.included.writer import write_included
from airflow_provider_ariadne.core.lake.changes import digest_of
from airflow_provider_ariadne.core.lake.files import LakeFile
from airflow_provider_ariadne.core.lake.inspection import FILE_FAULTS, Finding
from airflow_provider_ariadne.core.log.definition import Definition, RunOwner
from airflow_provider_ariadne.core.log.file_table import FileRow
from airflow_provider_ariadne.core.segments.model import Run, Segment
from airflow_provider_ariadne.core.segments.sorting import shifted
from airflow_provider_ariadne.core.segments.writer import write_segments
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.folder import Blob, BlobPart, IndexFolder, checksum
from airflow_provider_ariadne.core.storage.threads import CORES, streamed

T = TypeVar("T")


@dataclass(frozen=True)
class ExtractionTask:
    """The files that one task reads."""

    rows: Sequence[FileRow]
    # Of those, the ones that have a layout and no error.
    readable: Mapping[DataFile, LakeFile]
    # Parquet parts with keys that Spark's reader has staged. They may hold keys of any task's files.
    staged: Sequence[DataFile] = ()


@dataclass(frozen=True)
class ExtractedKeys:
    """What a task has read. Files that changed or vanished meanwhile are left out, and bad ones have their error."""

    extractor: "Extractor"
    sink: KeySink
    rows: list[FileRow] = field(default_factory=list)
    # Encoded, by URL.
    page_maps: dict[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class ArrowFailure:
    """The files on which Arrow failed, and why. The sink may hold some of their keys, so the task must run again."""

    task: ExtractionTask
    undecodable: dict[DataFile, str] = field(default_factory=dict)
    # Files with a value from which only Spark can compute a key. Arrow can still read them for queries.
    inexact: dict[DataFile, str] = field(default_factory=dict)

    def task_to_retry(self) -> ExtractionTask:
        """Return the task with `needs_spark` set on its undecodable files. That is stored, so queries use Spark too."""
        task, files = self.task, self.undecodable
        readable = {
            file: replace(each, layout=replace(each.layout, needs_spark=True)) if file in files else each
            for file, each in task.readable.items()
        }
        rows = [row._replace(layout=readable[row.file].layout) if row.file in files else row for row in task.rows]
        return replace(task, rows=rows, readable=readable)


@dataclass(frozen=True)
class Extractor:
    """Runs the tasks of one batch."""

    folder: IndexFolder
    definition: Definition
    zone: str
    columns: Sequence[RunOwner]
    # The URLs of the files whose entries address blocks of rows.
    addressed: Collection[str]
    threads: int
    # Whether the batch has only one task, so that its runs need no merge.
    is_whole: bool
    # The ids of the files that Spark's reader was given, by URL.
    staged_ids: dict[str, int] = field(default_factory=dict)
    # Files that are already known to be unreadable.
    failures: dict[DataFile, Exception] = field(default_factory=dict)

    def run(
        self, then: Callable[[ExtractedKeys], T], on_file: Callable[[], None] | None, task: ExtractionTask
    ) -> T | ArrowFailure:
        """Read a task's files, and return `then` of their keys unless Arrow failed on one."""
        ids = self.staged_ids | {row.file.url: row.id for row in task.rows}
        read, failure = ExtractedKeys(self, KeySink(self.columns, ids, self.addressed)), ArrowFailure(task)
        if task.staged:
            from airflow_provider_ariadne.core.engines.spark.build import load_staged

            load_staged(self.folder.storage, self.definition, task.staged, read.sink, min(self.threads, CORES))
        for row in streamed(partial(self._read_file, read, failure), task.rows, self.threads):
            read.rows.extend([row] if row else [])
            if on_file:
                on_file()
        return failure if failure.undecodable or failure.inexact else then(read)

    def _read_file(self, read: ExtractedKeys, failure: ArrowFailure, row: FileRow) -> FileRow | None:
        file, readable, storage = row.file, failure.task.readable.get(row.file), self.folder.storage
        try:
            if file in self.failures:
                raise self.failures[file]
            if readable is None:
                return row
            if self.columns and file.url not in self.staged_ids:
                arrow.read_keys(storage, self.definition, self.zone, readable, read.sink)
            has_pages = format_named(self.definition.format).is_read_by_arrow and not readable.layout.needs_spark
            if file.url in self.addressed and has_pages:
                read.page_maps[file.url] = map_pages(storage, file).encode()
        except InexactError as error:
            failure.inexact[file] = str(error)
            return row
        except FILE_FAULTS as error:
            failed = Finding.of_failure(storage, file, error)
            if failed.row.error and file not in self.failures:
                failure.undecodable[file] = str(error)
            return None if failed.has_moved else failed.row._replace(id=row.id)
        digest = row.digest or digest_of(storage, file)
        # The digest counts only if it is of the contents whose keys were read.
        return row._replace(digest=digest if digest and storage.is_unchanged(file) else None)


@dataclass(frozen=True)
class WrittenRuns:
    rows: list[FileRow]
    runs: list[Run]
    page_maps: list[Blob]
    # Entry counts by column and URL, which decide how many bits of a hashed key are kept.
    key_counts: dict[int, Counter[str]]
    # Whether the runs are ready to commit. Otherwise they are pieces to merge.
    is_whole: bool


def write_runs(read: ExtractedKeys) -> WrittenRuns:
    folder, definition, is_whole = read.extractor.folder, read.extractor.definition, read.extractor.is_whole
    runs = []
    for owner in read.sink.owners:
        shift = hash_shift(owner, read.sink.counts[owner.id]) if is_whole else 0
        entries = (shifted(batch, shift) for batch in read.sink.sorted(owner))
        if segments := write_entries(folder, definition, owner, entries, is_piece=not is_whole):
            runs.append(Run(owner.id, segments, shift=shift))
    maps = {row.file.url: data for row in read.rows if not row.page_map and (data := read.page_maps.get(row.file.url))}
    blobs = [folder.write(b"".join(maps.values()), "pages")] if maps else []
    starts = accumulate(map(len, maps.values()), initial=0)
    parts = {
        url: BlobPart(blobs[0].path, start, len(data), checksum(data))
        for (url, data), start in zip(maps.items(), starts, strict=False)
    }
    rows = [row._replace(page_map=parts.get(row.file.url, row.page_map)) for row in read.rows]
    return WrittenRuns(rows, runs, blobs, read.sink.counts, is_whole)


def hash_shift(owner: RunOwner, entries_by_file: Counter[str]) -> int:
    """Return how many low bits to drop from the keys of a run with these entry counts."""
    return 0 if isinstance(owner, Covering) else owner.shift(max(entries_by_file.values(), default=0))


def write_entries(
    folder: IndexFolder, definition: Definition, owner: RunOwner, entries: Iterable[pa.Table], is_piece: bool
) -> tuple[Segment, ...]:
    """Write sorted entries as segments of their owner's format."""
    if isinstance(owner, Covering):
        return write_included(folder, entries)
    return write_segments(folder, entries, owner.segment_key_type(definition.extractions[owner.id].type), is_piece)
