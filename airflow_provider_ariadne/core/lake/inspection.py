"""Inspects each data file once, for its schema and the options that an engine needs to read it."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

from airflow_provider_ariadne.core.errors import BadFileError, FilesChangedError, UnreadableFileError
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.formats.base import AmbiguousFileError, ReadSettings
from airflow_provider_ariadne.core.formats.typed import hive_acid_error
from airflow_provider_ariadne.core.lake.changes import digest_of
from airflow_provider_ariadne.core.lake.partitions import NO_PARTITION, Partition, check_partition, partition_of
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.log.file_table import FileRow
from airflow_provider_ariadne.core.log.layout import Pairs
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.threads import in_parallel, workers
from airflow_provider_ariadne.core.storage.urls import is_local

_CACHED_FILES = 100_000
_SETTLED_SECONDS = 2
# Hive pads a write's id to seven digits. The files of an insert-only table show nothing but these folders.
_IN_HIVE_TRANSACTION = re.compile(r"/(?:base|(?:delete_)?delta_\d{7})_\d{7}(?:_\d{4})?(?:_v\d{7})?/[^/]+$").search


@dataclass(frozen=True)
class Finding:
    """The result of reading one file. If its row has no layout and no error, the file changed or vanished."""

    row: FileRow
    conventions: Pairs = ()
    is_ambiguous: bool = False

    @property
    def has_moved(self) -> bool:
        return self.row.layout is None and self.row.error is None

    @classmethod
    def of_failure(cls, storage: Storage, file: DataFile, error: Exception) -> "Finding":
        # An object that changed and changed back has its old ETag again.
        is_bad = isinstance(error, BadFileError) and storage.is_unchanged(file)
        row = FileRow(-1, file, error=str(error) if is_bad else None)
        return cls(row, is_ambiguous=is_bad and isinstance(error, AmbiguousFileError))


@dataclass(frozen=True)
class Inspected:
    findings: dict[str, Finding]
    # The definition's conventions, plus those learned from these files.
    conventions: Pairs


@dataclass(frozen=True)
class InspectionTask:
    file: DataFile
    format: str
    settings: ReadSettings
    partition: Partition


# Runs a function on each task, here or elsewhere, and gives the results in order.
Mapper = Callable[[Callable[[InspectionTask], Finding], Sequence[InspectionTask]], Iterable[Finding]]
FILE_FAULTS = (BadFileError, FileNotFoundError, FilesChangedError)
_cache: dict[InspectionTask, Finding] = {}


def read_settings(definition: Definition) -> ReadSettings:
    options = _normalized_options(definition.format, definition.options)
    return ReadSettings(options, definition.conventions, definition.pinned)


@lru_cache(64)
def _normalized_options(format_: str, options: Pairs) -> Pairs:
    return (*format_named(format_).check_options(dict(options)).items(),)


def inspect_files(
    storage: Storage, definition: Definition, files: Sequence[DataFile], map_: Mapper | None = None
) -> Inspected:
    """Inspect the files, and then the ambiguous ones again under the conventions that the others agree on."""

    @cache
    def settings(conventions: Pairs) -> ReadSettings:
        return replace(read_settings(definition), conventions=conventions)

    def task_of(file: DataFile, conventions: Pairs) -> InspectionTask:
        # A table's log gives partition values, and its folder names don't.
        partition = NO_PARTITION if definition.is_table else partition_of(file.url, definition.sources)
        return InspectionTask(file, definition.format, settings(conventions), partition)

    def inspect(files: Sequence[DataFile], conventions: Pairs) -> dict[str, Finding]:
        tasks = [task_of(file, conventions) for file in files]
        found = (map_ or _in_threads)(partial(inspect_file, storage), tasks) if tasks else ()
        return {finding.row.file.url: finding for finding in found}

    findings = inspect(files, definition.conventions)
    learned = {pair for finding in findings.values() for pair in finding.conventions}
    names = Counter(name for name, _ in learned) + Counter(dict.fromkeys(dict(definition.conventions), 2))
    conventions = (*definition.conventions, *sorted(pair for pair in learned if names[pair[0]] == 1))
    if conventions != definition.conventions:
        for each in findings.values():
            # Cache it under the new conventions too, or the next query would read the file again.
            if not each.is_ambiguous and task_of(each.row.file, definition.conventions) in _cache:
                _cache[task_of(each.row.file, conventions)] = each
        findings |= inspect([each.row.file for each in findings.values() if each.is_ambiguous], conventions)
    return Inspected(findings, conventions)


def _in_threads(inspect: Callable[[InspectionTask], Finding], tasks: Sequence[InspectionTask]) -> list[Finding]:
    near = tasks[0].file.url
    # Reading a local footer is mostly Python, which threads would only slow down.
    is_cpu_bound = format_named(tasks[0].format).is_typed and is_local(near)
    return in_parallel(inspect, tasks, 1 if is_cpu_bound else workers(near))


def inspect_file(storage: Storage, task: InspectionTask) -> Finding:
    """Inspect one file. The result is cached, or every query would repeat it until the next update."""
    if found := _cache.get(task):
        return found
    # A local file keeps its token if it is rewritten within one tick of the file clock.
    stat = storage.stat(task.file.url) if is_local(task.file.url) else None
    is_settled = stat is None or stat.changed_at < time.time() - _SETTLED_SECONDS
    try:
        found = _inspect(storage, task)
    except FILE_FAULTS as error:
        found = Finding.of_failure(storage, task.file, error)
    if len(_cache) >= _CACHED_FILES:
        _cache.clear()
    if is_settled and not found.has_moved:
        _cache[task] = found
    return found


def _inspect(storage: Storage, task: InspectionTask) -> Finding:
    file, partition, settings, format_ = task.file, task.partition, task.settings, format_named(task.format)
    if not file.url.isascii() and any("\ud800" <= character <= "\udfff" for character in file.url):
        raise UnreadableFileError(f"The name of {file.url!r} is not UTF-8, so Spark can't read it. Rename it.")
    if ":" in file.url.rpartition("/")[2]:
        raise BadFileError("Spark can't read a file with a colon in its name")
    if not file.is_immutable and _IN_HIVE_TRANSACTION(file.url):
        raise hive_acid_error(file.url)
    check_partition(partition, settings.pinned)
    if settings.pinned and partition.pairs:
        settings = replace(settings, pinned=settings.pinned.without(partition.values))
    digest = None if format_.is_typed else digest_of(storage, file)
    found = format_.inspect(storage, file, settings)
    layout = replace(found.layout, partition=partition.schema) if partition.pairs else found.layout
    return Finding(FileRow(-1, file, layout, None, found.rows, found.dropped_records, digest), found.conventions)
