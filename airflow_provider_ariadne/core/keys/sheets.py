"""Parses a CSV key file as spreadsheets save it. The key columns' names identify the header and the separator."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.errors import BadFileError, ColumnNotFoundError
from airflow_provider_ariadne.core.keys.convert import BadKeyError, Zone, typed_keys

_SEPARATORS = (",", ";", "\t", "|")
_HEADER_WITHIN_LINES = 100
# What a column's values must all look like to be tried as each type. A leading zero or plus marks a code, and a
# double holds 15 whole digits.
_APPARENT_TYPES = {
    "long": r"-?(0|[1-9]\d*)",
    "double": r"[-(\x{2212}]?(0|[1-9]\d{0,14}|[1-9]\d{0,2}([.,'\pZ]\d{3}){1,4})([.,]\d+)?([eE][+-]\d+)?[-)]?",
    "boolean": r"(?i)true|false",
    "date": r"\d{1,4}[-/. ]\w{1,3}[-/. ]\d{1,4}",
    "timestamp": r"\d{1,4}[-/. ]\w{1,3}[-/. ]\d{1,4}([T ]\d\d?:.*)?",
}


@dataclass(frozen=True)
class Sheet:
    # All text. An empty cell is NULL.
    table: pa.Table
    # The line on which each row starts.
    lines: list[int]
    separator: str


def read_sheet(text: str, keys: Collection[str]) -> Sheet:
    lines = io.StringIO(text, newline="")
    top = list(islice(lines, _HEADER_WITHIN_LINES))
    skipped, separator = _find_header(top, keys)
    body = _without_padding("".join(top[skipped:]) + lines.read(), separator)
    records = _records(body, separator, skipped + 1)
    header = [name.strip() for name in next(records)[1]]
    numbers, rows = [], []
    for line, cells in records:
        if not any(cells):
            continue
        if len(cells) != len(header) and (any(cells[len(header) :]) or any(header[len(cells) :])):
            raise BadFileError(
                f"line {line} has {len(cells)} field(s) and the header has {len(header)}: {cells!r:.80}. "
                f"Remove the line, or put quotes around values that hold {separator!r}"
            )
        numbers.append(line)
        rows.append(cells if len(cells) == len(header) else (cells + [""] * len(header))[: len(header)])
    columns = [[row[at] or None for row in rows] for at in range(len(header))]
    kept = [at for at, name in enumerate(header) if name or any(columns[at])]
    arrays = [pa.array(columns[at], pa.string()) for at in kept]
    return Sheet(pa.table(arrays, [header[at] or f"_c{at}" for at in kept]), numbers, separator)


def with_apparent_type(texts: pa.ChunkedArray, zone: Zone, decimal_comma: bool) -> pa.Array | pa.ChunkedArray:
    """Infer the type of a column that is no key. It stays text if it is ambiguous, or if a value would be lost."""
    for type_, pattern in _APPARENT_TYPES.items():
        if pc.all(pc.match_substring_regex(texts, f"^(?:{pattern})$")).as_py():
            with suppress(BadKeyError):
                typed = typed_keys("", texts, type_, zone, decimal_comma=decimal_comma)
                if typed.null_count == texts.null_count:
                    return typed
    return texts


def _records(text: str, separator: str, first_line: int) -> Iterator[tuple[int, list[str]]]:
    """Yield each record with the line on which it starts."""
    reader, line = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=True), first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise BadFileError(f"a quote on line {line} is never closed, or has text after it ({error})") from None


def _find_header(lines: list[str], keys: Collection[str]) -> tuple[int, str]:
    """Find the header: of the lines that name every key, the one with most columns, since a title may name a key."""
    wanted = {key.lower() for key in keys}
    candidates = []
    for number, line in enumerate(lines):
        for rank, separator in enumerate(_SEPARATORS):
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                names = {cell.strip().lower() for cell in cells} - {""}
                if names and wanted <= names:
                    candidates.append((-len(names), number, rank))
    if not candidates:
        first = next((line.strip() for line in lines if line.strip()), "")
        raise ColumnNotFoundError(
            f"no header names all of the key columns ({', '.join(keys)}). The first line is {first!r:.80}. "
            "Add a header row, or name the file's own column as the key"
        )
    _, number, rank = min(candidates)
    return number, _SEPARATORS[rank]


def _without_padding(text: str, separator: str) -> str:
    """Strip the spaces around values, but not those inside quotes."""
    edge, space = re.escape(separator) + r"\r\n", r"[ \xa0]" if separator == "\t" else r"[ \t\xa0]"
    if not re.search(f"{space}(?:(?![^{edge}])|(?<![^{edge}].))", text):
        return text
    cell = f'(?<![^{edge}]){space}*+(?:("(?:[^"]|"")*+"){space}*+|([^{edge}]*+))'
    return re.sub(cell, lambda found: found[1] or found[2].rstrip(" \t\xa0"), text)
