"""Infers each CSV column's type and its spelling: the format of its numbers or dates."""

import re
from collections.abc import Mapping, Sequence
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.errors import BadFileError
from airflow_provider_ariadne.core.formats.base import AmbiguousFileError
from airflow_provider_ariadne.core.formats.spellings import (
    ANYTHING,
    COMMA,
    ISO,
    POINT,
    SPARK,
    TWO_WAY_DAYS,
    TypePattern,
    day_order,
    marks_of,
    spellings,
)
from airflow_provider_ariadne.core.formats.text import shown
from airflow_provider_ariadne.core.formats.textual import whole_decimal, wider
from airflow_provider_ariadne.core.schema.model import SparkType
from airflow_provider_ariadne.core.schema.scalars import LOCAL_TIMESTAMP

# Up to this many values, Python's `re` is quicker than compiling the pattern for RE2.
_PYTHON_CELLS = 300


class ColumnInference:
    """Infers one column's type, by eliminating the spellings that some value doesn't match."""

    def __init__(self, name: str, options: Mapping[str, str], pinned: SparkType | None = None) -> None:
        self.name, self.pinned, self._is_zoned = name, pinned, "timeZone" in options
        self._spellings = spellings(tuple(options.items()), pinned)
        # The inferred type under each remaining spelling. Empty for a column of text.
        self.types: dict[str, SparkType] = dict.fromkeys(self._spellings, "void")
        self._last = dict.fromkeys(self._spellings, TypePattern("void", "", True))
        self.example = ""

    def add(self, cells: pa.Array) -> None:
        """Narrow the candidate spellings to those that match these cells. NULLs are ignored."""
        if not self.types or not len(cells := cells.drop_null()):
            return
        first = cells[:_PYTHON_CELLS].to_pylist()

        @cache
        def fits(pattern: str) -> bool:
            if not all(map(re.compile(pattern, re.ASCII).fullmatch, first)):
                return False
            return len(cells) <= _PYTHON_CELLS or pattern == ANYTHING or pc.all(_matches(cells, pattern)).as_py()

        before, self.types = self.types, {}
        for name, so_far in before.items():
            if pattern := next((each for each in self._spellings[name] if fits(each.pattern)), None):
                type_ = _decimal_type(cells) if pattern.type == "decimal" else pattern.type
                if (type_ := wider(so_far, type_)) != "string" or self.pinned:
                    self.types[name], self._last[name] = type_, pattern
        if self.pinned and not self.types:
            raise BadFileError(
                f"the column {self.name!r} has {shown((cells.filter(self.mismatches(cells)) or cells)[0].as_py())}, "
                f"but its type is {self.pinned}. Fix the value, give a schema or read options (nullValue, dateFormat, "
                "ignoreLeadingWhiteSpace) that fit it, or set the read option mode to DROPMALFORMED"
            )
        self.example = next((cell for cell in (self.example, *first) if set(cell) & set(",./")), first[0])

    def mismatches(self, cells: pa.Array) -> pa.Array:
        """Return a mask of the cells that Spark's own reader can't convert."""
        fitting = _matches(cells, "|".join(each.pattern for each in self._spellings[SPARK]))
        return pc.invert(fitting.fill_null(True))

    def skip_pattern(self, separator: str) -> str | None:
        """Return a regex for values that can't change the inference, or None if it might match a separator."""
        if not self.types or self._last[SPARK].pattern == ANYTHING:
            return ANYTHING
        name, last = next((name, self._last[name]) for name in self.types)
        if name == SPARK:
            may_prove_marks = COMMA in self.types and last.type not in ("void", "integer", "long")
            return last.pattern if last.is_simple and not may_prove_marks else None
        has_commas = name in (POINT, COMMA) or "," in name
        is_safe = last.is_simple or (name != ISO and last.type != "decimal" and not (has_commas and separator == ","))
        return last.pattern if is_safe and len(self.types) == 1 else None

    @property
    def is_empty(self) -> bool:
        return self.types.get(SPARK) == "void"

    def type(self, spelling: str) -> SparkType:
        found = self.types.get(spelling, "string")
        if self.pinned and found != "void":
            found = LOCAL_TIMESTAMP if self.pinned == "timestamp" != found else self.pinned
        return "timestamp" if found == LOCAL_TIMESTAMP and self._is_zoned else found


def choose_spellings(
    columns: Sequence[ColumnInference], separator: str, options: Mapping[str, str], conventions: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Choose each column's spelling. Return those that aren't Spark's, and the conventions learned from the file."""
    proved = {f"text:{each.name.lower()}": "true" for each in columns if not each.types}

    def agreed(topic: str, shown_here: set[str], ways: Sequence[str], stored: str) -> str:
        """Return the one way that this file shows, or else the stored default, or else that other files show."""
        proved.update({f"{topic}:{way}": "true" for way in shown_here})
        found = shown_here or {stored} - {""} or {way for way in ways if f"{topic}:{way}" in conventions}
        return min(found) if len(found) == 1 else ""

    marks = {name for each in columns for name in (POINT, COMMA) if _is_only_candidate(each, name, (POINT, COMMA))}
    days = {name[0] for each in columns for name in TWO_WAY_DAYS if _is_only_candidate(each, name, TWO_WAY_DAYS)}
    # Files with another separator come from another program, so they say nothing about this one's numbers.
    stored = conventions.get("locale", "") if conventions.get("sep") == separator else ""
    locale = options.get("locale") or agreed(f"numbers{separator}", marks, (POINT, COMMA), stored)
    order = day_order(options) or agreed("first", days, "dM", day_order(conventions))

    def choose(column: ColumnInference) -> str:
        names = list(column.types) or [SPARK]
        # In a column that is text in other files, an ambiguous value stays text.
        is_text = not column.pinned and ("text" in conventions or f"text:{column.name.lower()}" in conventions)
        if {POINT, COMMA} <= set(names) and "double" in (column.types[POINT], column.types[COMMA]):
            if marks_of(locale):
                return COMMA if marks_of(locale)[0] == "," else names[0]
            # Semicolons are what spreadsheets write where the comma is the decimal mark.
            if not is_text and (SPARK not in names or (separator == ";" and not column.pinned)):
                raise AmbiguousFileError(
                    f"{shown(column.example)} in the column {column.name!r} may have a decimal mark or a thousands "
                    "mark. Set the read option locale to en-US (1,234.5) or de-DE (1.234,5)"
                )
            return SPARK
        if names[0] in TWO_WAY_DAYS and len(names) > 1:
            if not order and not is_text:
                raise AmbiguousFileError(
                    f"{shown(column.example)} in the column {column.name!r} may have the day or the month first. "
                    f"Set the read option dateFormat to {' or '.join(names)}"
                )
            return names[order == "M"] if order else SPARK
        return names[0]

    return {each.name: spelling for each in columns if (spelling := choose(each))}, proved


def _is_only_candidate(column: ColumnInference, name: str, rivals: Sequence[str]) -> bool:
    return [each for each in rivals if each in column.types] == [name]


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _decimal_type(cells: pa.Array) -> SparkType:
    """Return the decimal type that Spark infers, in which an int counts as 10 digits and a long as 20."""
    integer, long = (each.pattern for each in spellings((), None)[SPARK][:2])
    digits = pc.binary_length(pc.replace_substring_regex(cells, r"[eE].*|\D", ""))
    counted = pc.if_else(_matches(cells, integer), 10, pc.if_else(_matches(cells, long), 20, digits))
    return whole_decimal(pc.max(counted).as_py())
