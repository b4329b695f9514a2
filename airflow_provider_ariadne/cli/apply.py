"""The command that makes a catalog's definitions match a file."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict

from rich.filesize import decimal as size

from airflow_provider_ariadne.cli.backend import Backend
from airflow_provider_ariadne.cli.several import Outcome, for_each
from airflow_provider_ariadne.cli.terminal import Terminal
from airflow_provider_ariadne.core.definitions import default_source_root, read_definitions
from airflow_provider_ariadne.core.reports import ApplyReport
from airflow_provider_ariadne.wording import counted

_DONE = {"create": "created", "change": "changed", "unchanged": "unchanged"}


def apply(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    catalog, definitions, actions = backend.catalog, read_definitions(arguments.file), set()
    root = arguments.source_root or default_source_root(arguments.file)

    def apply_one(name: str) -> Outcome:
        with terminal.progress(f"Defining {name}"):
            [report] = catalog.apply({name: definitions[name]}, source_root=root, dry_run=arguments.dry_run)
        actions.add(report.action)
        return Outcome(asdict(report), [*_lines(report, arguments.dry_run)])

    if others := [name for name in catalog.list() if name not in definitions]:
        terminal.note(f"Not in the file, and left as they are: {', '.join(others)}.", "dim")
    for_each(definitions, apply_one, terminal)
    if arguments.dry_run:
        terminal.note("This was a dry run, so nothing was changed.", "dim")
    elif actions != {"unchanged"}:
        terminal.note("`ariadne update --all` indexes the files.", "dim")


def _lines(report: ApplyReport, dry_run: bool) -> Iterator[str]:
    is_planned = dry_run and report.action != "unchanged"
    yield f"{report.name}: {'would be ' if is_planned else ''}{_DONE[report.action]}"
    yield from (f"  {change}" for change in report.changes)
    if report.files_removed:
        yield f"  Leaving the index: {counted(report.files_removed, 'file')}"
    work = [counted(report.files_added, "new file")] if report.files_added else []
    if report.files_reindexed:
        columns = f" for {', '.join(report.columns_reindexed)}" if report.columns_reindexed else ""
        work.append(f"{counted(report.files_reindexed, 'file')} again{columns}")
    if work:
        yield f"  To index: {', and '.join(work)} ({size(report.bytes_to_index)})"
