"""The commands that maintain an index."""

from argparse import Namespace
from dataclasses import asdict

from rich.filesize import decimal as size

from airflow_provider_ariadne.cli.backend import Backend
from airflow_provider_ariadne.cli.terminal import Terminal
from airflow_provider_ariadne.core.errors import CorruptIndexError
from airflow_provider_ariadne.core.jobs.job import PurgeJob, UpdateJob
from airflow_provider_ariadne.core.reports import VacuumReport
from airflow_provider_ariadne.wording import as_commands, counted


def update(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    job = UpdateJob(arguments.name, arguments.engine, arguments.quiet_period, arguments.marker, arguments.rebuild)
    with terminal.progress("Indexing"):
        result = backend.run(job)
    report = result.report
    changes = f"{report.files_added:,} added, {report.files_changed:,} changed, {report.files_removed:,} removed"
    terminal.report(
        result.to_dict(),
        f"Index {arguments.name!r} has {counted(result.file_count, 'file')}: {changes}.",
        *(f"Schema: {change}" for change in report.schema_changes),
        *([f"Dropped {counted(report.records_dropped, 'malformed record')}."] if report.records_dropped else []),
    )
    if not result.file_count and not (arguments.quiet_period or arguments.marker or report.missing_sources):
        summary = backend.catalog.describe(arguments.name)
        terminal.note(f"Warning: Found no {summary.format} file in: {', '.join(summary.sources)}.", "yellow")


def drop_column(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    backend.catalog.get(arguments.name).drop_column_index(arguments.column)
    summary = backend.catalog.describe(arguments.name)
    terminal.report(summary.to_json(), f"Index {arguments.name!r} no longer indexes {arguments.column}.")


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
    with terminal.progress("Compacting"):
        report = backend.catalog.get(arguments.name).compact()
    before = counted(report.segments_before, "segment")
    terminal.report(asdict(report), f"Index {arguments.name!r} had {before}, and has {report.segments_after:,}.")


def vacuum(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    with terminal.progress("Vacuuming"):
        report = backend.catalog.get(arguments.name).vacuum(arguments.retention_hours)
    _report_deleted(report, arguments.name, terminal)


def purge(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    with terminal.progress("Purging"):
        report = backend.run(PurgeJob(arguments.name)).report
    dropped = (f"Dropped, but still stored: {url}" for url in report.dropped_files)
    hidden = (f"Still holds deleted rows: {url}" for url in report.files_with_deleted_rows)
    _report_deleted(report, arguments.name, terminal, *dropped, *hidden)


def _report_deleted(report: VacuumReport, name: str, terminal: Terminal, *more: str) -> None:
    deleted = counted(report.files_deleted, "unused file")
    terminal.report(asdict(report), f"Deleted {deleted} ({size(report.bytes_deleted)}) of index {name!r}.", *more)


def verify(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    with terminal.progress("Verifying"):
        report = backend.catalog.get(arguments.name).verify()
    all_clear = f"Index {arguments.name!r} agrees with its {counted(report.files_checked, 'file')}."
    terminal.report(asdict(report), *map(as_commands, report.problems or [all_clear]))
    if not report.ok:
        raise CorruptIndexError(f"Index {arguments.name!r} has {counted(len(report.problems), 'problem')}.")
