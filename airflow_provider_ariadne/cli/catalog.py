"""The commands that list, describe, define and remove indexes."""

import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import datetime
from decimal import Decimal

from rich.filesize import decimal as size

from airflow_provider_ariadne.cli.backend import Backend
from airflow_provider_ariadne.cli.several import Outcome, for_each
from airflow_provider_ariadne.cli.terminal import Terminal
from airflow_provider_ariadne.core.definitions import column_spec, default_source_root, read_definitions
from airflow_provider_ariadne.core.errors import (
    AriadneError,
    CorruptIndexError,
    InvalidArgumentError,
    SourceNotFoundError,
    UnsupportedFormatVersionError,
)
from airflow_provider_ariadne.core.jobs.job import AdviseJob, CreateJob
from airflow_provider_ariadne.core.kinds import specs
from airflow_provider_ariadne.core.reports import ApplyReport
from airflow_provider_ariadne.core.storage.urls import canonical
from airflow_provider_ariadne.core.yaml_file import parse_yaml
from airflow_provider_ariadne.wording import counted, pending_counts, pending_sentence

_DONE = {"create": "created", "change": "changed", "unchanged": "unchanged"}


def list_indexes(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    catalog, summaries, failures = backend.catalog, [], []
    for name in catalog.list():
        try:
            summaries.append(catalog.describe(name))
        except (CorruptIndexError, UnsupportedFormatVersionError) as error:
            failures.append(error)
    if terminal.as_json or not (summaries or failures):
        terminal.report([each.to_json() for each in summaries], f"There is no index in {catalog.storage_path}.")
    elif summaries:
        rows = [
            [
                each.name,
                each.format,
                ", ".join(name for names in each.columns.values() for name in names),
                f"{each.file_count:,}",
                size(each.data_bytes),
                size(each.index_bytes),
                _format_time(each.last_update),
            ]
            for each in summaries
        ]
        header = ["Name", "Format", "Columns", "Files", "Data", "Index", "Last update"]
        terminal.table(header, rows, numeric={"Files", "Data", "Index"})
    if failures:
        raise type(failures[0])(" ".join(map(str, failures)))


def describe(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    index = backend.catalog.get(arguments.name)
    stats, schema = index.stats(), index.schema
    try:
        with terminal.progress("Listing files"):
            backlog = index.pending()
        pending, missing = pending_counts(backlog), backlog.missing_sources
    except SourceNotFoundError as error:
        terminal.note(f"Warning: {error}", "yellow")
        pending, missing = None, []
    if terminal.as_json:
        terminal.report(
            stats.to_json() | {"schema": schema and str(schema), "pending": pending, "missing_sources": missing}
        )
        return
    terminal.fields(
        [
            ("Name", stats.name),
            ("Format", stats.format),
            *(("Source", f"{source} (doesn't exist)" if source in missing else source) for source in stats.sources),
            *(("Excluded", glob) for glob in stats.exclude),
            *(("Taken out", url) for url in stats.files_taken_out),
            ("Pinned schema" if stats.is_schema_pinned else "Schema", str(schema or "not inferred yet")),
            *([("Left out", ", ".join(stats.left_out_columns))] if stats.left_out_columns else []),
            *([("Dropped", counted(stats.records_dropped, "malformed record"))] if stats.records_dropped else []),
            ("Data", f"{counted(stats.file_count, 'file')}, {size(stats.data_bytes)}"),
            ("Index", f"{counted(stats.segment_count, 'segment')}, {size(stats.index_bytes)}"),
            ("Version", str(stats.version)),
            ("Last update", _format_time(stats.last_update)),
            ("Pending", pending_sentence(pending) or "nothing" if pending else "unknown"),
        ]
    )
    if stats.column_stats:
        rows = [
            [name, each.kind, f"{each.entries:,}", size(each.bytes), f"{each.files_covered:,}"]
            for name, each in stats.column_stats.items()
        ]
        rows += [
            [name, f"includes {', '.join(each.included)}", "", size(each.included_bytes), f"{each.included_files:,}"]
            for name, each in stats.column_stats.items()
            if each.included
        ]
        terminal.report(None, "")
        terminal.table(["Column", "Kind", "Entries", "Size", "Files"], rows, numeric={"Entries", "Size", "Files"})


def advise(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    source, options = canonical(arguments.source), dict(arguments.read_option) or None
    with terminal.progress("Sampling"):
        result = backend.run(
            AdviseJob(source, arguments.column, arguments.format, arguments.exclude, arguments.schema, options)
        )
    advice = result.report
    if advice.command:
        given = {"--storage-path": arguments.storage_path, "--conn-id": arguments.conn_id}
        where = "".join(f" {option} {shlex.quote(value)}" for option, value in given.items() if value)
        advice = replace(advice, command=advice.command + where)
    if not terminal.as_json:
        header = ["Column", "Type", "Kind", "Distinct", "Index", "1 key", "100 keys", "10,000 keys"]
        rows = [
            [
                each.name,
                each.type,
                each.kind,
                f"{each.distinct_keys:,}",
                size(each.index_bytes),
                *map(_format_percent, (each.share_1, each.share_100, each.share_10000)),
            ]
            for each in advice.columns
        ]
        terminal.table(header, rows, numeric=header[3:])
    lake = f"{counted(advice.file_count, 'file')} ({size(advice.data_bytes)})"
    terminal.note(f"The shares are of {lake}, estimated from {size(advice.sampled_bytes)}.", "dim")
    if advice.include:
        sizes = ", ".join(f"{name} {size(count)}" for name, count in advice.include.column_bytes.items())
        terminal.note(f"--include adds {size(advice.include.entry_bytes)}, and for each column: {sizes}.", "dim")
    terminal.report(asdict(advice), advice.command or "None of these columns is worth indexing.")


def _format_percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{Decimal(f'{100 * share:.2g}'):f}%"


def create(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    catalog, name = backend.catalog, arguments.name
    before = catalog.describe(name).version if catalog.exists(name) else None
    if before is None and not arguments.source:
        raise InvalidArgumentError(f"The new index {name!r} needs a --source: a folder or a glob of its data files.")
    if arguments.sync and not arguments.source:
        raise InvalidArgumentError("--sync keeps only what is given, so it needs every --source.")
    job = CreateJob(
        name,
        format=arguments.format,
        sources=[canonical(source) for source in arguments.source],
        schema=arguments.schema,
        read_options=dict(arguments.read_option) or None,
        columns=_column_specs(arguments),
        allow_schema_mismatch=arguments.allow_schema_mismatch,
        exclude=arguments.exclude,
        sync=arguments.sync,
    )
    with terminal.progress("Creating"):
        backend.run(job)
    summary = catalog.describe(name)
    done = "Created" if before is None else "Changed"
    terminal.report(
        summary.to_json(),
        f"Index {name!r} has that definition already."
        if summary.version == before
        else f"{done} index {name!r}. `ariadne update {name}` indexes its files.",
    )


def remove(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    catalog, name = backend.catalog, arguments.name
    if not arguments.yes:
        # A damaged index can be removed too.
        with suppress(CorruptIndexError):
            catalog.get(name)
        if not sys.stdin.isatty():
            raise InvalidArgumentError(f"There is no terminal on which to ask. Add --yes to remove index {name!r}.")
        terminal.note(f"Remove index {name!r} from {catalog.storage_path}? Its data files stay. [y/N] ", end="")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise AriadneError("Nothing was removed.")
    removed = catalog.remove(name)
    terminal.report({"removed": removed}, f"Removed index {name!r}." if removed else f"Index {name!r} is gone already.")


def _column_specs(arguments: Namespace) -> list[specs.ColumnSpec]:
    if arguments.deleted is not None and not arguments.temporal:
        raise InvalidArgumentError("--deleted needs --temporal, which says which row of a key is the latest.")
    exploded = [(name, *path.partition(":")[::2]) for name, path in arguments.exploded]
    given = [
        *map(specs.Regular, arguments.index),
        *map(specs.Bloom, arguments.bloom),
        *map(specs.Range, arguments.range),
        *map(specs.Text, arguments.text),
        *(
            specs.Temporal(_split_names(key), _split_names(order), arguments.deleted)
            for key, order in arguments.temporal
        ),
        *(specs.Computed(*pair) for pair in arguments.computed),
        *(specs.Exploded(array, field or None, name) for name, array, field in exploded),
        *(column_spec(parse_yaml(text)) for text in arguments.column),
    ]
    for key, names in arguments.include:
        keyed = [each for each in given if isinstance(each, specs.Regular | specs.Temporal)]
        found = next((each for each in keyed if each.name.lower() == _split_names(key)[0].lower()), None)
        if found is None:
            raise InvalidArgumentError(f"--include {key}=... needs --index {key}, or --temporal with that key.")
        given[given.index(found)] = specs.with_include(found, (*found.include, *_split_names(names)))
    return given


def _split_names(text: str) -> tuple[str, ...]:
    """Split column names at commas, except within backticks."""
    return tuple(name.strip() for name in re.findall(r"(?:`[^`]*`|[^,])+", text))


def _format_time(moment: datetime | None) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z") if moment else "never"


def apply(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    catalog, definitions, actions = backend.catalog, read_definitions(arguments.file), set()
    root = arguments.source_root or default_source_root(arguments.file)

    def apply_one(name: str) -> Outcome:
        with terminal.progress(f"Defining {name}"):
            [report] = catalog.apply({name: definitions[name]}, source_root=root, dry_run=arguments.dry_run)
        actions.add(report.action)
        return Outcome(asdict(report), [*_applied_lines(report, arguments.dry_run)])

    if others := [name for name in catalog.list() if name not in definitions]:
        terminal.note(f"Not in the file, and left as they are: {', '.join(others)}.", "dim")
    for_each(definitions, apply_one, terminal)
    if arguments.dry_run:
        terminal.note("This was a dry run, so nothing was changed.", "dim")
    elif actions != {"unchanged"}:
        terminal.note("`ariadne update --all` indexes the files.", "dim")


def _applied_lines(report: ApplyReport, dry_run: bool) -> Iterator[str]:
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
