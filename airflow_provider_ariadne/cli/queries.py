"""The commands that query through an index."""

import sys
from argparse import Namespace
from dataclasses import asdict, replace
from typing import Any

from rich.filesize import decimal as size

from airflow_provider_ariadne.cli.backend import Backend
from airflow_provider_ariadne.cli.rows import print_rows, row_limit
from airflow_provider_ariadne.cli.terminal import Terminal
from airflow_provider_ariadne.core.engines.budget import MOST_ROWS
from airflow_provider_ariadne.core.engines.spark.compat import to_table
from airflow_provider_ariadne.core.errors import InvalidArgumentError, LimitExceededError
from airflow_provider_ariadne.core.jobs import job as jobs
from airflow_provider_ariadne.core.jobs.job import Destination, KeyFile, KeyQuery, KeySource, KeyValues
from airflow_provider_ariadne.core.jobs.keys import lookup_keys
from airflow_provider_ariadne.core.jobs.queries import find, scan_of
from airflow_provider_ariadne.core.jobs.results import QueryResult, ReadStats
from airflow_provider_ariadne.core.planning.plan import Plan
from airflow_provider_ariadne.core.query import counting
from airflow_provider_ariadne.core.query.executor import require_unchanged_after_spark, run
from airflow_provider_ariadne.core.scan import Scan, in_files, spec_of
from airflow_provider_ariadne.wording import as_commands, counted

_MAX_LISTED_KEYS = 10
_KEY_OPTIONS = "COLUMN=VALUE, or --keys-path together with --on, or --keys-sql"


def locate(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    with terminal.progress("Locating"):
        scan = in_files(_scan(backend, arguments))
        plan = scan.explain(lookup_keys(backend.catalog, _required_keys(arguments))[0])
    terminal.report(plan.files, *plan.files)
    terminal.note(f"Found {_format_stats(ReadStats.of([plan]))}.", "dim")


def lookup(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    if (keys := _keys(arguments)) is None and not arguments.where and arguments.limit is None:
        raise InvalidArgumentError(f"Give --where, --limit or some keys: {_KEY_OPTIONS}.")
    if output := _destination(arguments):
        with terminal.progress("Looking up"):
            job = jobs.LookupJob(**_scan_arguments(arguments), keys=keys, output=output, max_rows=_MAX_LISTED_KEYS)
            result = backend.run(job)
        _report_written(result, terminal)
        _note_missing(result.keys_not_found, result.missing_keys, terminal)
        return
    with terminal.progress("Looking up"):
        scan, limit = _scan(backend, arguments), arguments.limit
        if limit is None and keys is None and (shown := row_limit(arguments)) is not None:
            # A filter may match the whole lake. One more row tells that the table is cut short.
            limit = shown + 1
        found = find(backend.catalog, scan if limit is None else scan.limit(limit), keys, arguments.select)
    print_rows(found.rows, arguments, terminal)
    _note_missing(found.missing_count, found.first_missing(_MAX_LISTED_KEYS), terminal)
    if arguments.limit is not None or len(found.rows) != limit:
        terminal.note(f"{counted(len(found.rows), 'row')} from {_format_stats(ReadStats.of(found.plans[-1:]))}.", "dim")


def count(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    with terminal.progress("Counting"):
        spec, keys = spec_of(_scan(backend, arguments)), _keys(arguments)
        rows, plan = run(replace(spec, keys=lookup_keys(backend.catalog, keys)[0] if keys else None), counting.count)
    terminal.report(rows, str(rows))
    terminal.note(f"Read {_format_stats(ReadStats.of([plan]))}.", "dim")


def join(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    keys, output = _required_keys(arguments), _destination(arguments)
    if output is None:
        raise InvalidArgumentError("A join needs an --output-path. `ariadne lookup` and `ariadne sql` print rows.")
    if isinstance(keys, KeyValues) and isinstance(keys.values, dict):
        keys = KeyValues(keys.values, {name: name for name in keys.values})
    options = {"how": arguments.how, "engine": arguments.engine, "as_of_column": arguments.as_of_column}
    job = jobs.JoinJob(keys=keys, output=output, **options, **_scan_arguments(arguments))
    with terminal.progress("Joining"):
        result = backend.run(job)
    _report_written(result, terminal)


def explain(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    with terminal.progress("Planning"):
        scan, keys = _scan(backend, arguments), _keys(arguments)
        scan = scan.select(*arguments.select) if arguments.select else scan
        plan = scan.explain(lookup_keys(backend.catalog, keys)[0] if keys else None)
    terminal.report(_plan_json(plan), *_plan_lines(plan))


def sql(backend: Backend, arguments: Namespace, terminal: Terminal) -> None:
    catalog, values = backend.catalog, dict(arguments.param) or None
    query = sys.stdin.buffer.read().decode("utf-8-sig") if arguments.query == "-" else arguments.query
    if arguments.explain:
        with terminal.progress("Planning"):
            plans = catalog.explain_sql(query, values)
        terminal.report([_plan_json(plan) for plan in plans], *(line for plan in plans for line in _plan_lines(plan)))
        return
    if output := _destination(arguments):
        with terminal.progress("Running"):
            result = backend.run(jobs.SqlJob(query, values, output))
        _report_written(result, terminal)
        return
    limit = row_limit(arguments)
    with terminal.progress("Running"):
        frame, plans = catalog.run_sql(query, values)
        table = to_table(frame.limit(min(MOST_ROWS, MOST_ROWS if limit is None else limit) + 1))
        require_unchanged_after_spark(catalog.storage, plans)
    if len(table) > MOST_ROWS:
        raise LimitExceededError(f"The command prints at most {MOST_ROWS:,} rows. AriadneSqlOperator writes more.")
    print_rows(table, arguments, terminal)
    for plan in plans:
        terminal.note(f"Index {plan.index!r}: read {_format_stats(ReadStats.of([plan]))}.", "dim")


def _scan(backend: Backend, arguments: Namespace) -> Scan:
    return scan_of(backend.catalog, jobs.ScanJob(**_scan_arguments(arguments)))


def _scan_arguments(arguments: Namespace) -> dict[str, Any]:
    """Return the fields of `ScanJob`. A command that lacks an option leaves that field at its default."""
    given = {name: value for name, value in vars(arguments).items() if name in jobs.ScanJob.__struct_fields__}
    return given | {"index_name": arguments.name}


def _keys(arguments: Namespace) -> KeySource | None:
    on = {ours: theirs or ours for ours, _, theirs in (each.partition("=") for each in arguments.on)}
    given = sum(map(bool, (arguments.keys, arguments.keys_path, arguments.keys_sql)))
    if given > 1 or (not arguments.keys_sql and bool(on) != bool(arguments.keys_path)):
        raise InvalidArgumentError(f"Give either {_KEY_OPTIONS}.")
    if arguments.keys_path:
        return KeyFile(arguments.keys_path, on, arguments.keys_format)
    if arguments.keys_sql:
        return KeyQuery(arguments.keys_sql, on)
    keys: dict[str, list[str]] = {}
    spellings: dict[str, str] = {}
    for column, value in arguments.keys or ():
        # Names ignore case, so `id=1 ID=2` means either value, not both.
        keys.setdefault(spellings.setdefault(column.lower(), column), []).append(value)
    return KeyValues(keys) if keys else None


def _required_keys(arguments: Namespace) -> KeySource:
    if (keys := _keys(arguments)) is None:
        raise InvalidArgumentError(f"Give some keys: {_KEY_OPTIONS}.")
    return keys


def _destination(arguments: Namespace) -> Destination | None:
    if arguments.output_path is None:
        if arguments.output_format or arguments.partition_by:
            raise InvalidArgumentError("--output-format and --partition-by need an --output-path.")
        return None
    if arguments.csv or vars(arguments).get("limit") is not None:
        raise InvalidArgumentError("--csv and --limit are for printed rows. With --output-path, use --output-format.")
    format = arguments.output_format or "parquet"
    return Destination(arguments.output_path, format, arguments.partition_by, arguments.escape_formulas)


def _report_written(result: QueryResult, terminal: Terminal) -> None:
    written = (
        "Ran the statement" if result.rows is None else f"Wrote {counted(result.rows, 'row')} to {result.output_path}"
    )
    terminal.report(result.to_dict(), f"{written}, from {_format_stats(result.report)}.")


def _note_missing(count: int | None, first: list[dict[str, object]], terminal: Terminal) -> None:
    if count:
        shown = ", ".join(" ".join(f"{name}={value}" for name, value in key.items()) for key in first)
        terminal.note(
            f"Found no row for {counted(count, 'key')}: {shown}{', ...' if count > len(first) else '.'}", "yellow"
        )


def _format_stats(stats: ReadStats) -> str:
    files = f"{stats.files_read:,} of {counted(stats.files_total, 'file')}"
    return f"{files} ({size(stats.bytes_read)} of {size(stats.bytes_total)})"


def _plan_lines(plan: Plan) -> list[str]:
    return [
        f"Index {plan.index!r} reads {_format_stats(ReadStats.of([plan]))}.",
        *as_commands(str(plan)).splitlines()[1:],
    ]


def _plan_json(plan: Plan) -> dict[str, Any]:
    figures = {
        name: getattr(plan, name)
        for name in ("index", "files", "files_total", "bytes_read", "bytes_total", "route", "route_reason")
    }
    figures["tasks"] = [{"file": task.file.url, "bytes": task.bytes, "method": task.method} for task in plan.tasks]
    return figures | {"columns": {name: asdict(each) for name, each in plan.columns.items()}, "notes": plan.notes}
