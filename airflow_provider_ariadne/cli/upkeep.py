"""The commands that maintain an index."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict

from rich.filesize import decimal as size

from airflow_provider_ariadne.cli.backend import Backend
from airflow_provider_ariadne.cli.several import Outcome, for_each
from airflow_provider_ariadne.cli.terminal import Terminal
from airflow_provider_ariadne.core.errors import CorruptIndexError, InvalidArgumentError
from airflow_provider_ariadne.core.jobs.job import PurgeJob, UpdateJob
from airflow_provider_ariadne.core.log.definition import TABLE_FORMATS
from airflow_provider_ariadne.core.reports import VacuumReport
from airflow_provider_ariadne.wording import as_commands, counted


def update(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    def update_one(name: str) -> Outcome:
        job = UpdateJob(name, arguments.engine, arguments.quiet_period, arguments.marker, arguments.rebuild)
        with terminal.progress(f"Indexing {name}"):
            result = backend.run(job)
        report = result.report
        if not result.file_count and not (arguments.quiet_period or arguments.marker or report.missing_sources):
            summary = backend.catalog.describe(name)
            # A table's log says that it is empty. An empty folder may be the wrong one, or hold another format.
            if summary.format not in TABLE_FORMATS:
                terminal.note(f"Warning: Found no {summary.format} file in: {', '.join(summary.sources)}.", "yellow")
        changes = f"{report.files_added:,} added, {report.files_changed:,} changed, {report.files_removed:,} removed"
        lines = [f"Index {name!r} has {counted(result.file_count, 'file')}: {changes}."]
        lines += [f"Schema: {change}" for change in report.schema_changes]
        if report.records_dropped:
            lines.append(f"Dropped {counted(report.records_dropped, 'malformed record')}.")
        return Outcome(result.to_dict(), lines)

    _for_name_or_all(update_one, backend, arguments, terminal)


def drop_column(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    backend.catalog.get(arguments.name).drop_column_index(arguments.column, arguments.kind)
    summary = backend.catalog.describe(arguments.name)
    what = f"has a {arguments.kind} column index on" if arguments.kind else "indexes"
    terminal.report(summary.to_json(), f"Index {arguments.name!r} no longer {what} {arguments.column}.")


def add_files(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    name, files = arguments.name, counted(len(arguments.paths), "file")
    backend.catalog.get(name).add_file(*arguments.paths)
    summary = backend.catalog.describe(name)
    terminal.report(summary.to_json(), f"Added {files} to index {name!r}. `ariadne update {name}` indexes the keys.")


def delete_files(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    count = backend.catalog.get(arguments.name).delete_files(*arguments.paths)
    terminal.report({"files_removed": count}, f"Took {counted(count, 'file')} out of index {arguments.name!r}.")


def remove_source(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    backend.catalog.get(arguments.name).remove_source(arguments.source)
    summary = backend.catalog.describe(arguments.name)
    terminal.report(summary.to_json(), f"Index {arguments.name!r} no longer watches {arguments.source}.")


def compact(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    def compact_one(name: str) -> Outcome:
        with terminal.progress(f"Compacting {name}"):
            report = backend.catalog.get(name).compact()
        before = counted(report.segments_before, "segment")
        return Outcome(asdict(report), [f"Index {name!r} had {before}, and has {report.segments_after:,}."])

    _for_name_or_all(compact_one, backend, arguments, terminal)


def vacuum(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    def vacuum_one(name: str) -> Outcome:
        with terminal.progress(f"Vacuuming {name}"):
            report = backend.catalog.get(name).vacuum(arguments.retention_hours)
        return Outcome(asdict(report), [_deleted_sentence(report, name)])

    _for_name_or_all(vacuum_one, backend, arguments, terminal)


def _for_name_or_all(
    work: Callable[[str], Outcome], backend: Backend, arguments: Namespace, terminal: Terminal
) -> None:
    if (arguments.name is None) != arguments.all:
        raise InvalidArgumentError("Give either an index's NAME or --all.")
    if arguments.all:
        if not (names := backend.catalog.list()):
            terminal.note(f"There is no index in {backend.catalog.storage_path}.")
        for_each(names, work, terminal)
    else:
        outcome = work(arguments.name)
        terminal.report(outcome.value, *outcome.lines)


def purge(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    with terminal.progress("Purging"):
        report = backend.run(PurgeJob(arguments.name)).report
    dropped = (f"Dropped, but still stored: {url}" for url in report.dropped_files)
    hidden = (f"Still holds deleted rows: {url}" for url in report.files_with_deleted_rows)
    terminal.report(asdict(report), _deleted_sentence(report, arguments.name), *dropped, *hidden)


def _deleted_sentence(report: VacuumReport, name: str) -> str:
    return f"Deleted {counted(report.files_deleted, 'unused file')} ({size(report.bytes_deleted)}) of index {name!r}."


def verify(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    with terminal.progress("Verifying"):
        report = backend.catalog.get(arguments.name).verify()
    all_clear = f"Index {arguments.name!r} agrees with its {counted(report.files_checked, 'file')}."
    terminal.report(asdict(report), *map(as_commands, report.problems or [all_clear]))
    if not report.ok:
        raise CorruptIndexError(f"Index {arguments.name!r} has {counted(len(report.problems), 'problem')}.")
