"""One task of a build or a verification: reads some files' keys into a sorter, and maps their pages."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import pyarrow as pa

from airflow_provider_ariadne.core.engines.arrow import build as arrow
from airflow_provider_ariadne.core.engines.sink import KeySink
from airflow_provider_ariadne.core.expressions.kernels import InexactError
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.formats.parquet.page_map import map_pages
from airflow_provider_ariadne.core.included.writer import write_included
from airflow_provider_ariadne.core.kinds.base import ColumnIndex
from airflow_provider_ariadne.core.lake.changes import digest_of
from airflow_provider_ariadne.core.lake.files import LakeFile
from airflow_provider_ariadne.core.lake.inspection import FILE_FAULTS, Finding
from airflow_provider_ariadne.core.log.definition import Definition, RunOwner
from airflow_provider_ariadne.core.log.file_table import FileRow
from airflow_provider_ariadne.core.segments.model import Run
from airflow_provider_ariadne.core.segments.sorting import shifted
from airflow_provider_ariadne.core.segments.writer import write_segments
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.folder import Blob, BlobPart, IndexFolder, checksum
from airflow_provider_ariadne.core.storage.threads import CORES, streamed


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

    folder: IndexFolder
    definition: Definition
    sink: KeySink
    # Whether this is the batch's only task, so that its runs need no merge.
    is_whole: bool
    rows: list[FileRow] = field(default_factory=list)
    # Encoded, by URL.
    page_maps: dict[str, bytes] = field(default_factory=dict)
    # Files on which Arrow failed, with the cause. The sink may hold some of their keys, so the task must run again.
    undecodable: dict[DataFile, str] = field(default_factory=dict)
    # Likewise, files with a value from which only Spark can compute a key. Arrow can still read them for queries.
    inexact: dict[DataFile, str] = field(default_factory=dict)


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
    is_whole: bool
    # The ids of the files that Spark's reader was given, by URL.
    staged_ids: dict[str, int] = field(default_factory=dict)
    # Files that are already known to be unreadable.
    failures: dict[DataFile, Exception] = field(default_factory=dict)

    def read(self, task: ExtractionTask, on_file: Callable[[], None] | None = None) -> ExtractedKeys:
        ids = self.staged_ids | {row.file.url: row.id for row in task.rows}
        read = ExtractedKeys(self.folder, self.definition, KeySink(self.columns, ids, self.addressed), self.is_whole)
        if task.staged:
            from airflow_provider_ariadne.core.engines.spark.build import load_staged

            threads = min(self.threads, CORES)
            load_staged(self.folder.storage, self.definition, task.staged, self.staged_ids, read.sink, threads)
        for row in streamed(
            lambda row: self._read_file(row, task.readable.get(row.file), read), task.rows, self.threads
        ):
            read.rows.extend([row] if row else [])
            if on_file:
                on_file()
        return read

    def _read_file(self, row: FileRow, readable: LakeFile | None, read: ExtractedKeys) -> FileRow | None:
        file, storage = row.file, self.folder.storage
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
            read.inexact[file] = str(error)
            return row
        except FILE_FAULTS as error:
            failed = Finding.of_failure(storage, file, error)
            if failed.row.error and file not in self.failures:
                read.undecodable[file] = str(error)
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
    folder, counts, runs = read.folder, read.sink.counts, []
    for column in read.sink.columns:
        shift = column.shift(max(counts[column.id].values(), default=0)) if read.is_whole else 0
        entries = (shifted(batch, shift) for batch in read.sink.sorted(column))
        if segments := write_segments(folder, entries, key_type(read.definition, column), not read.is_whole):
            runs.append(Run(column.id, segments, shift=shift))
    for covering in read.sink.coverings:
        if segments := write_included(folder, read.sink.sorted(covering)):
            runs.append(Run(covering.id, segments))
    maps = {row.file.url: data for row in read.rows if not row.page_map and (data := read.page_maps.get(row.file.url))}
    blobs = [folder.write(b"".join(maps.values()), "pages")] if maps else []
    starts = accumulate(map(len, maps.values()), initial=0)
    parts = {
        url: BlobPart(blobs[0].path, start, len(data), checksum(data))
        for (url, data), start in zip(maps.items(), starts, strict=False)
    }
    rows = [row._replace(page_map=parts.get(row.file.url, row.page_map)) for row in read.rows]
    return WrittenRuns(rows, runs, blobs, counts, read.is_whole)


def key_type(definition: Definition, column: ColumnIndex[Any]) -> pa.DataType:
    return column.segment_key_type(definition.extractions[column.id].type)
