"""Detects a CSV file's separator and header row from its first lines."""

import csv
import io
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import islice
from statistics import mode
from typing import NamedTuple

from airflow_provider_ariadne.core.formats.base import AmbiguousFileError
from airflow_provider_ariadne.core.formats.text import MAX_RECORD_CHARS, shown

# The first wins a tie: commas occur in names and numbers more often than tabs or semicolons do.
SEPARATORS = ("\t", ";", ",", "|")
_FIRST_ROWS = 30
_is_numeric = re.compile(r"\s*[+\-(]?\.?\d[\d\s.,:/+\-TZ)]*").fullmatch


@dataclass(frozen=True)
class Quoting:
    """One candidate set of quoting rules. Only the whole file can confirm it, so candidates are tried in turn."""

    escape: str
    is_multiline: bool = False
    # Whether any character may follow the escape. Spark doubles its backslashes, so a lone one means another writer.
    has_lone_escapes: bool = True
    # Whether text may follow the closing quote, and whether a line's end closes an open one.
    is_lenient: bool = False
    ends_with_line: bool = False


@dataclass(frozen=True)
class Dialect:
    """The rules that split text into cells."""

    separator: str
    quote: str
    quoting: Quoting
    comment: str
    skips_space: bool

    @property
    def escape(self) -> str:
        return self.quoting.escape

    @property
    def delimiter(self) -> str:
        """The one-byte stand-in for the separator, because the parsers take only one byte."""
        return self.separator if len(self.separator.encode()) == 1 else "\x1f"

    def with_delimiter(self, text: str) -> str:
        return text if self.delimiter == self.separator else text.replace(self.separator, self.delimiter)

    def with_doubled_quotes(self, text: str) -> str:
        """Rewrite escaped quotes as RFC 4180's doubled ones. Spark unescapes only a quote or the escape itself."""
        if self.escape in ("", self.quote):
            return text
        pairs = text.split(self.escape * 2)
        return self.escape.join(each.replace(self.escape + self.quote, self.quote * 2) for each in pairs)

    def patterns(self) -> list[str]:
        """Return regexes for a cell's leading padding, a quoted cell less its closing quote, and a whole cell."""
        quote, escape, ends = re.escape(self.quote), re.escape(self.escape), re.escape(self.delimiter) + "\r\n"
        spaces, breaks = " \t".replace(self.delimiter, "") * self.skips_space, "\r\n" * (not self.quoting.is_multiline)
        inside = [f"[^{quote}{escape}{breaks}]", *[quote * 2] * (escape == quote or self.quoting.is_lenient)]
        if escape not in ("", quote):
            # Redshift also escapes separators and line breaks.
            escapable = f"{escape}{quote}{re.escape(self.delimiter)}"
            inside.append(escape + ("[^\r\n]" if self.quoting.has_lone_escapes else f"[{escapable}]"))
            inside += [escape + "[\r\n]"] * self.quoting.is_multiline
        pad = f"[{spaces}]*" if spaces else ""
        opened, bare = f"{pad}{quote}(?:{'|'.join(inside)})*", f"{pad}(?:[^{quote}{ends}{spaces}][^{ends}]*)?"
        tail = f"(?:[^{quote}{ends}][^{ends}]*)?" * self.quoting.is_lenient
        return [pad, opened, f"(?:{bare}|{opened}{quote}{tail})"] if quote else [pad, "", bare]


@dataclass(frozen=True)
class Preamble:
    """The start of a file: its title rows and header, or only its first row if it has no header."""

    dialect: Dialect
    has_header: bool
    rows: list[list[str]]
    text: str

    @property
    def titles(self) -> list[str]:
        """The title rows that Spark would read as data, each with its cells joined. It skips the first itself."""
        return ["".join(row[: len(self.rows[-1])]) for row in self.rows[1:-1]]

    @property
    def line_end(self) -> str:
        return next((end for end in ("\r\n", "\r") if self.text.endswith(end)), "\n")


class _SeparatorScore(NamedTuple):
    """How well a separator fits the first rows. Scores compare field by field, so the first matters most."""

    known_names: int
    is_table: bool
    evenness: float
    has_no_title: bool
    has_no_stray_quote: bool
    width: int
    is_usual: bool


def find_preamble(
    head: str, options: Mapping[str, str], quoting: Quoting, conventions: Mapping[str, str], known: Collection[str]
) -> Preamble:
    """Detect the separator and the header. `known` has the pinned schema's names in lower case."""
    try:
        return _find_preamble(head, options, quoting, conventions.get("sep", ""), known)
    except AmbiguousFileError:
        if not {"header", "sep"} <= conventions.keys():
            raise
        defaults = {name: conventions[name] for name in ("header", "sep")}
        return _find_preamble(head, {**defaults, **options}, quoting, "", known)


def _find_preamble(
    head: str, options: Mapping[str, str], quoting: Quoting, usual: str, known: Collection[str]
) -> Preamble:
    given = options.get("sep", "").replace("\\t", "\t").replace("\\\\", "\\")
    declared = re.match(r'"?sep=(.)"?[\r\n]+.', head)
    present = [each for each in dict.fromkeys((*SEPARATORS, usual)) if each and (each in head or each in (",", usual))]
    quote, skips_space = options.get("quote", '"').strip("\0"), options.get("ignoreLeadingWhiteSpace") == "true"
    has_header, candidates = options.get("header") != "false", []
    first = int(has_header and bool(declared))
    for separator in [given] if given else [declared[1]] if declared else present:
        dialect = Dialect(separator, quote, quoting, options.get("comment", ""), skips_space)
        rows, ends = _first_rows(head, dialect)
        if not rows:
            return Preamble(dialect, has_header, [], head)
        at = first + _header_row(rows[first:], known) if has_header and len(rows) > first else 0
        width, evenness = len(rows[at]), sum(len(row) == len(rows[at]) for row in rows[at:]) / len(rows[at:])
        named = sum(name.strip().lower() in known for name in rows[at])
        if not has_header or options.get("enforceSchema") == "true":
            named = width == len(known)
        is_usual = separator == usual or (separator == "," and width == 1 and not usual)
        has_paired_quotes, is_table = not any(name.count('"') % 2 for name in rows[at]), width > 1 and evenness > 0.5
        score = _SeparatorScore(named, is_table, evenness, at <= first, has_paired_quotes, width, is_usual)
        candidates.append((score, dialect, at, rows, ends))
    score, dialect, at, rows, ends = max(candidates, key=lambda each: each[0])
    has_numbers = any(_is_numeric(cell) for row in rows[at + 1 :] for cell in row)
    is_set_apart = re.search(r"(?:\n|\r(?!\n))[\s,;|]*[\r\n].", head[: ends[at]].strip())
    is_ambiguous = not (score.has_no_title or has_numbers or is_set_apart)
    # A single column is ambiguous if another separator splits all the later rows.
    is_ambiguous |= score.width == 1 and any(min(map(len, each[3][1:] or [[]])) > 1 for each in candidates)
    if has_header and is_ambiguous and not score.known_names:
        if not (given and "header" in options):
            raise AmbiguousFileError(
                f"its first row, {shown(rows[0])}, may be the header or a title above {shown(rows[at or 1])}. "
                "For a title, give a schema. For a header, set the read options header and sep"
            )
        at = 0
    if has_header and rows[at + 1 :] and not known and "header" not in options:
        columns = zip(*rows[at:], strict=False)
        if any(_is_numeric(name) and all(map(_is_numeric, filter(None, cells))) for name, *cells in columns):
            raise AmbiguousFileError(
                f"its first row, {shown(rows[at])}, looks like data and not like a header. "
                "Set the read option header to true or false"
            )
    # A header written as `a, b, c` shows that the space belongs to the separator.
    is_spaced = has_header and rows[at][1:] and all(name.startswith(" ") for name in rows[at][1:])
    if is_spaced and "ignoreLeadingWhiteSpace" not in options:
        return _find_preamble(head, {**options, "ignoreLeadingWhiteSpace": "true"}, quoting, usual, known)
    trim = str.rstrip if options.get("ignoreTrailingWhiteSpace") == "true" else str
    return Preamble(dialect, has_header, [list(map(trim, row)) for row in rows[: at + 1]], head[: ends[at]])


def _first_rows(head: str, dialect: Dialect) -> tuple[list[list[str]], list[int]]:
    """Parse the first rows that aren't blank or comments, and return them with their end offsets."""
    # The limit belongs to the process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARS))
    source = io.StringIO(head, newline="")
    lines = (line for line in source if not (dialect.comment and line.startswith(dialect.comment)))
    reader = csv.reader(
        (dialect.with_doubled_quotes(dialect.with_delimiter(line)) for line in lines),
        delimiter=dialect.delimiter,
        quotechar=dialect.quote or None,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        skipinitialspace=dialect.skips_space,
    )
    found = list(islice(((row, source.tell()) for row in reader if dialect.delimiter.join(row).strip()), _FIRST_ROWS))
    return [row for row, _ in found], [end for _, end in found]


def _header_row(rows: list[list[str]], known: Collection[str]) -> int:
    """Return the header's row number: 0, unless title rows of a cell or two come before a full row of words."""
    width, filled = mode(map(len, reversed(rows))), [[cell for cell in row if cell.strip()] for row in rows]
    most = min(max(map(len, filled)), 3)
    for at, (row, cells) in enumerate(zip(rows, filled, strict=True)):
        is_known = len(row) == width and any(cell.strip().lower() in known for cell in cells)
        if cells and (is_known or len(cells) >= most or not row[0].strip()):
            is_header = len(row) == width and (is_known if known else not any(map(_is_numeric, cells)))
            return at if is_header else 0
    return 0
