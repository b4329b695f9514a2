"""Prints rows as a table, JSON or CSV."""

import json
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from airflow_provider_ariadne.cli.terminal import Terminal
from airflow_provider_ariadne.core.jobs.formulas import escape_table, warn_if_escaped
from airflow_provider_ariadne.core.jobs.values import plain, rows_of
from airflow_provider_ariadne.wording import printable

_TABLE_ROWS = 100


def row_limit(arguments: Namespace) -> int | None:
    return _TABLE_ROWS if arguments.limit is None and not (arguments.json or arguments.csv) else arguments.limit


def print_rows(table: pa.Table, arguments: Namespace, terminal: Terminal) -> None:
    shown = table[: row_limit(arguments)]
    names, output = _unique_names(table.column_names), terminal.output
    if arguments.json:
        output.write("[")
        for number, row in enumerate(rows_of(shown)):
            output.write(f"{',' if number else ''}\n  {json.dumps(plain(dict(zip(names, row, strict=True))))}")
        output.write("\n]\n")
    elif arguments.csv:
        shown = shown.rename_columns(names)
        shown, changed = escape_table(shown) if arguments.escape_formulas else (shown, 0)
        safe = printable if output.isatty() else str
        output.write(f"{safe(_csv_line(shown.column_names))}\n")
        output.writelines(f"{safe(_csv_line(row))}\n" for row in rows_of(shown))
        warn_if_escaped(changed)
    else:
        numeric = {name for name, each in zip(names, table.schema.types, strict=True) if _is_number(each)}
        terminal.table(names, ([_text(value) for value in row] for row in rows_of(shown)), numeric)
    if len(shown) < len(table) and arguments.limit is None:
        terminal.note(f"These are the first {len(shown)} rows. For more, use --limit, --csv or --json.", "yellow")


def _unique_names(names: Sequence[str]) -> list[str]:
    """Add a number to repeated column names. A join can produce them, and a JSON object would keep only the last."""
    chosen: list[str] = []
    for name in names:
        candidates = (f"{name}_{number}" for number in range(2, 2 * len(names) + 2))
        chosen.append(next(each for each in candidates if each not in {*names, *chosen}) if name in chosen else name)
    return chosen


def _is_number(type_: pa.DataType) -> bool:
    return pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_decimal(type_)


def _text(value: Any) -> str:
    shown = "NULL" if value is None else plain(value)
    return shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)


def _csv_line(row: Sequence[Any]) -> str:
    return ",".join(map(_csv_cell, row))


def _csv_cell(value: Any) -> str:
    """Format one CSV cell. Text is always quoted, so that an empty cell can mean NULL."""
    if value is None:
        return ""
    text = _text(value)
    if not isinstance(value, str | dict | list):
        return text
    return '"{}"'.format(text.replace('"', '""'))
