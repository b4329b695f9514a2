"""Streams a JSON file's records in bounded memory, from JSON Lines or from one multi-line document."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TextIO

from airflow_provider_ariadne.core.errors import BadFileError
from airflow_provider_ariadne.core.formats.text import (
    BLOCK_CHARS,
    FIRST_CHARS,
    MAX_RECORD_CHARS,
    count_lines,
    read_block,
    shown,
    splits_into_lines,
)

Record = dict[str, Any]

_SPACE = " \t\r\n"
_COMMA = re.compile(f"[{_SPACE}]*,[{_SPACE}]*").match
# Spark's options that relax JSON, each with a regex for what it permits and a rewrite to standard JSON.
_RELAXATIONS: dict[str, tuple[str, Callable[[str], str]]] = {
    "allowComments": (r"//[^\r\n]*|/\*.*?\*/", lambda text: re.sub(r"[^\r\n]", " ", text)),
    "allowSingleQuotes": (r"'(?:[^'\\]|\\.)*+'", lambda text: json.dumps(text[1:-1])),
    "allowUnquotedFieldNames": (r"[\w$@#*+-]++(?=\s*:)", json.dumps),
    "allowNumericLeadingZeros": (r"(?<![\w.])0+(?=\d)", lambda text: ""),
}


class InvalidJsonError(BadFileError):
    """A record that Spark would treat as malformed."""


class JsonRecords:
    """Parses a file once, with Python's parser. `is_document` tells whether Spark needs `multiLine` for it.

    `select` is given JSON texts, each a record or an array of them, and returns the indexes of those to parse.
    """

    def __init__(
        self,
        text: TextIO,
        options: Mapping[str, str],
        select: Callable[[list[str]], list[int]] = lambda texts: list(range(len(texts))),
        parse_float: Callable[[str], Any] | None = None,
    ) -> None:
        self._text, self._select, self._line = text, select, 1
        self._drops, self.dropped = options.get("mode") == "DROPMALFORMED", 0
        self._has_lines = splits_into_lines(options.get("encoding", "UTF-8"))
        strict = options.get("allowUnquotedControlChars") != "true"
        self._decode = json.JSONDecoder(strict=strict, parse_float=parse_float).raw_decode
        self._is_relaxed = "true" in map(options.get, _RELAXATIONS)
        on = {"allowSingleQuotes": "true", **options}
        allowed = [f"(?P<{name}>{rule[0]})" for name, rule in _RELAXATIONS.items() if on.get(name) == "true"]
        self._relaxed = re.compile("|".join([r'"(?:[^"\\]|\\.)*+"', *allowed]), re.DOTALL)
        head = text.read(FIRST_CHARS)
        # A long array is streamed as a document, though it may be one line.
        self._head = head + (text.readline(BLOCK_CHARS) if head.lstrip().startswith("[") else read_block(text, 0))
        standard = self._standardize(self._head) if self._is_relaxed else self._head
        first = re.split("[\r\n]", standard.lstrip(), maxsplit=1)
        try:
            self.is_document = bool(first[0]) and not self._parse(first[0])
        except (RecursionError, ValueError):
            self.is_document = True

    def __iter__(self) -> Iterator[Record]:
        return (record for batch in self.batches() for value in batch for record in value)

    def batches(self) -> Iterator[list[list[Record]]]:
        """Yield batches of records, grouped by top-level JSON value, since Spark drops a malformed value as a whole."""
        is_long_array = len(self._head) >= FIRST_CHARS and self._head.lstrip().startswith("[")
        try:
            if not self.is_document:
                yield from self._line_batches()
            elif is_long_array and not self._is_relaxed:
                yield from self._array_batches()
            else:
                yield [self._value(self._head + self._text.read(MAX_RECORD_CHARS), 1)]
                if self._text.read(1):
                    raise BadFileError(f"a record is longer than the limit of {MAX_RECORD_CHARS:,} characters")
        except (RecursionError, ValueError) as error:
            if isinstance(error, UnicodeError):
                raise
            raise BadFileError(f"a record is too deep, or a number too long ({error})") from None

    def _standardize(self, text: str) -> str:
        return self._relaxed.sub(lambda at: _RELAXATIONS[at.lastgroup][1](at[0]) if at.lastgroup else at[0], text)

    def _parse(self, text: str) -> tuple[Any, str]:
        """Parse the first value, and return it with the remaining text."""
        try:
            value, end = self._decode(text, len(text) - len(text.lstrip(_SPACE))) if text.strip(_SPACE) else ([], 0)
        except json.JSONDecodeError:
            if (standard := self._standardize(text)) == text:
                raise
            return self._parse(standard)
        return value, text[end:] and self._standardize(text[end:]).lstrip(_SPACE + ",")

    def _value(self, text: str, line: int) -> list[Record]:
        try:
            value, rest = self._parse(text)
        except json.JSONDecodeError as error:
            raise _syntax_error(error, line) from None
        records = _records(value, line)
        if rest and (not self._drops or "{" in rest):
            way = "one record a line" if self._has_lines else "one record a line in UTF-8"
            raise BadFileError(
                f"line {line + count_lines(text) - count_lines(rest)} goes on after the first JSON value, where Spark "
                f"would stop. Write {way}, or one array of records"
            )
        return records

    def _line_batches(self) -> Iterator[list[list[Record]]]:
        block = self._head if self._head.endswith(("\r", "\n")) else self._head + read_block(self._text, 0)
        while block:
            lines = (block.replace("\r\n", "\n").replace("\r", "\n") if "\r" in block else block).split("\n")
            batch = []
            for at in self._select(lines):
                try:
                    batch.append(self._value(lines[at], self._line + at))
                except InvalidJsonError:
                    if not self._drops:
                        raise
                    self.dropped += 1
            yield batch
            self._line += len(lines) - 1
            block = read_block(self._text, BLOCK_CHARS)

    def _array_batches(self) -> Iterator[list[list[Record]]]:
        # `between` is the text seen between two records. Its last occurrence suggests where a block's records end.
        block, between = self._head.replace("[", ",", 1), ""
        while True:
            cut = block.rfind(between) + 1 if between and block.startswith(",") else 0
            at, batch = cut if cut and not self._select([f"[{block[1:cut]}]"]) else 0, []
            try:
                while comma := _COMMA(block, at):
                    between = between or (block[at - 1 : comma.end() + 4] if at else "")
                    value, at = self._decode(block, comma.end())
                    batch.append([value] if type(value) is dict else _records([value], self._line))
                raise json.JSONDecodeError("Expecting ',' or a last ']'", block, at)
            except json.JSONDecodeError as error:
                problem = _syntax_error(error, self._line)
            yield batch
            self._line, block = self._line + count_lines(block[:at]), block[at:]
            if len(block) > MAX_RECORD_CHARS or not (more := self._text.read(max(BLOCK_CHARS, len(block)))):
                if block.strip(_SPACE) == "]":
                    return
                raise problem
            block += more


def _records(value: Any, line: int) -> list[Record]:
    records = value if type(value) is list else [value]
    if any(type(each) is not dict for each in records):
        raise InvalidJsonError(f"from line {line} it holds {shown(value)} where an object should be")
    return records


def _syntax_error(error: json.JSONDecodeError, first_line: int) -> InvalidJsonError:
    rest = error.doc[error.pos : error.pos + 30].strip()
    hint = " (a source takes comments with the read option allowComments)" if rest.startswith("/") else ""
    return InvalidJsonError(
        f"line {first_line + count_lines(error.doc[: error.pos])} isn't valid JSON: {error.msg.removesuffix(' at')} at "
        f"{repr(rest) if rest else 'its end'}{hint}"
    )
