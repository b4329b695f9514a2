"""Validates a CSV file's rows with Arrow's parser. Quotes are checked first, as a stray one swallows rows."""

import re
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from airflow_provider_ariadne.core.errors import BadFileError
from airflow_provider_ariadne.core.formats.csv.columns import ColumnInference
from airflow_provider_ariadne.core.formats.csv.dialect import SEPARATORS, Preamble
from airflow_provider_ariadne.core.formats.spellings import ANYTHING
from airflow_provider_ariadne.core.formats.text import BLOCK_CHARS, MAX_RECORD_CHARS, count_lines, read_block, shown

# Past this, RE2 runs out of memory for its tables.
_MOST_COLUMNS_IN_A_PATTERN = 250
_ANY_END = r"(?:\r\n?|\n)"


class SplitError(BadFileError):
    """Under the quoting rules being tried, Spark would split the text wrongly from this line on."""

    def __init__(self, line: int, problem: str, may_be_quoting: bool = True) -> None:
        super().__init__(f"the record on line {line} {problem}")
        self.line, self.may_be_quoting = line, may_be_quoting


class RowScanner:
    """Makes one pass over a file, validating its rows and feeding their cells to type inference."""

    def __init__(self, preamble: Preamble, columns: Sequence[ColumnInference], options: Mapping[str, str]) -> None:
        self._preamble, self._dialect, self._columns, self._options = preamble, preamble.dialect, columns, options
        self._nulls, self._drops = ["", options.get("nullValue", "")], options["mode"] == "DROPMALFORMED"
        self._line, self.dropped = 1, 0
        self.has_escapes = self.has_escaped_quotes = self.repeats_header = False
        self._separator, self._quote = re.escape(preamble.dialect.delimiter), re.escape(preamble.dialect.quote)
        self._pad, self._opened, self._cell = preamble.dialect.patterns()
        # Where values hold line breaks, Spark accepts only one kind of line end.
        self._end = preamble.line_end if preamble.dialect.quoting.is_multiline else _ANY_END
        self._comment = f"{re.escape(preamble.dialect.comment)}[^\r\n]*|" if preamble.dialect.comment else ""
        self._cells = f"(?:{self._cell}{self._separator})*"

    def read(self, head: str, text: TextIO) -> None:
        """Scan the whole file. `head` is the text that was already read from the stream."""
        self._note_escapes(head)
        if self._preamble.has_header:
            self._complete_records(self._dialect.with_delimiter(self._preamble.text), is_last=True)
            self._line, head = 1 + count_lines(self._preamble.text), head[len(self._preamble.text) :]
        rest, block = "", head or read_block(text, BLOCK_CHARS)
        while block:
            following = read_block(text, max(BLOCK_CHARS, len(rest)))
            block, rest = rest + self._dialect.with_delimiter(block), ""
            self._note_escapes(block)
            if not self._can_skip(block):
                whole, rest = self._complete_records(block, is_last=not following)
                self._add(self._parse(whole))
            self._line += count_lines(block) - count_lines(rest)
            block = following

    def _can_skip(self, block: str) -> bool:
        """Tell whether the block can't change the inference. One regex match is quicker than parsing it."""
        dialect, quote, null = self._dialect, self._quote, re.escape(self._nulls[1])
        values = [each.skip_pattern(dialect.separator) for each in self._columns]
        is_usual = dialect.separator in SEPARATORS and dialect.quote == '"' and not self._preamble.titles
        if not is_usual or None in values or not 1 < len(values) <= _MOST_COLUMNS_IN_A_PATTERN or self._line < 3:
            return False
        typed = "{0}(?:{1}|{2}(?:{1}){2}|{3}|)".format
        cells = (self._cell if each == ANYTHING else typed(self._pad, each, quote, null) for each in values)
        return not _re2_replace(block, f"^(?:(?:{self._comment}{self._separator.join(cells)}|){self._end})*", "")

    def _complete_records(self, block: str, is_last: bool) -> tuple[str, str]:
        """Validate the quotes. Return the complete records, normalized for Arrow, and an unfinished last one."""
        dialect, quoting, rest = self._dialect, self._dialect.quoting, ""
        record = f"{self._cells}{self._cell}"
        if quoting.ends_with_line and dialect.quote:
            block = _re2_replace(block, rf"(?m)^({self._cells}{self._opened})\\?(\r?)$", rf"\1{dialect.quote}\2")
        if quoting.is_multiline or dialect.quote in block:
            rest = _re2_replace(block, f"^(?:(?:{self._comment}{record})(?:{self._end}|$))*", "")
            block = block[: len(block) - len(rest)]
        is_open = quoting.is_multiline and not is_last and len(rest) <= MAX_RECORD_CHARS
        if rest and (not is_open or _re2_replace(rest, f"^{self._cells}{self._opened}$", "")):
            problem = (
                "ends unlike the header, in a file with line breaks in values. Use one of LF, CRLF and CR throughout"
                if _re2_replace(rest, f"^{record}{_ANY_END}", "") != rest
                else "has a quote that is never closed, or is closed inside a value. Write a quote inside a quoted "
                f"value as {dialect.escape}{dialect.quote}, or set the read option mode to DROPMALFORMED"
            )
            raise SplitError(self._line + count_lines(block), problem)
        if self._comment and dialect.comment in block:
            block = _re2_replace(block, f"{self._comment}({record}(?:{self._end}|$))", r"\1")
        if self._pad and dialect.quote:
            block = _re2_replace(block, f"(^|[{self._separator}\r\n]){self._pad}({self._quote})", r"\1\2")
        return dialect.with_doubled_quotes(block), rest

    def _note_escapes(self, block: str) -> None:
        if self._dialect.escape not in ("", self._dialect.quote) and self._dialect.escape in block:
            self.has_escapes = True
            self.has_escaped_quotes |= self._dialect.escape + self._dialect.quote in block

    def _parse(self, block: str) -> list[pa.Array]:
        """Parse the block into columns. A row with the wrong number of fields is an error, or is dropped."""
        dialect, names, ragged = self._dialect, [str(at) for at in range(len(self._columns))], []
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data := f"\n{block}".encode()),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quote or False,
                newlines_in_values=True,
                invalid_row_handler=lambda row: [ragged.append(row), "skip"][1],  # type: ignore[func-returns-value]
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=self._nulls, strings_can_be_null=True
            ),
        )
        for row in ragged:
            if row.text.strip() and self._drops:
                self.dropped += 1
            elif row.text.strip() or dialect.quoting.is_multiline:
                found = re.search(rf"(?<![^\r\n]){re.escape(row.text)}(?![^\r\n])", block)
                raise SplitError(
                    self._line + count_lines(block[: found.start() if found else 0]),
                    f"has {row.actual_columns} field(s) and not {len(names)}: {shown(row.text)}. Fix it, put quotes "
                    f"around values that hold {dialect.separator!r}, or set the read option mode to DROPMALFORMED",
                    may_be_quoting=self.has_escapes,
                )
        cells = [each.combine_chunks() for each in table.columns]
        trims = {"ltrim": dialect.skips_space, "rtrim": self._options.get("ignoreTrailingWhiteSpace") == "true"}
        for trim in (getattr(pc, f"ascii_{side}_whitespace") for side, is_on in trims.items() if is_on):
            cells = [pc.if_else(pc.is_in(each, pa.array(self._nulls)), None, each) for each in map(trim, cells)]
        # Line by line, Spark skips a line of spaces.
        is_blank = pc.ascii_is_space(cells[0]) if len(cells) == 1 and not dialect.quoting.is_multiline else None
        return cells if is_blank is None else [cells[0].filter(pc.invert(is_blank))]

    def _add(self, cells: list[pa.Array]) -> None:
        titles, header, unwanted = self._preamble.titles, self._preamble.rows[-1], []
        columns = list(zip(self._columns, cells, strict=True))
        if self._drops:
            unwanted = [column.mismatches(values) for column, values in columns if column.pinned]
            self.dropped += reduce(pc.or_, unwanted).true_count if unwanted else 0
        if titles or (self._preamble.has_header and not unwanted and pc.equal(cells[-1], header[-1]).true_count):
            joined = pc.binary_join_element_wise(*cells, "", null_handling="replace")
            if pc.is_in(joined, pa.array(filter(None, titles), pa.string())).true_count:
                raise BadFileError(f"a row is the same as one of the titles {shown(titles)}. Remove the titles")
            # Concatenated files repeat their header. As in Spark, that doesn't make columns text.
            unwanted.append(pc.equal(joined, "".join(header)))
            self.repeats_header |= bool(unwanted[-1].true_count)
        is_kept = pc.invert(reduce(pc.or_, unwanted)) if unwanted else None
        for column, values in columns:
            column.add(values if is_kept is None else values.filter(is_kept))


def _re2_replace(text: str, pattern: str, replacement: str) -> str:
    """Replace a regex with RE2, which runs in linear time and releases the GIL."""
    return pc.replace_substring_regex(pa.scalar(text, pa.string()), pattern, replacement).as_py()
