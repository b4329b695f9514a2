"""Escapes text that a spreadsheet would run as a formula when it opens a CSV file, by prefixing an apostrophe."""

import logging
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

log = logging.getLogger(__name__)

# Both patterns must mean the same in Arrow (RE2) and Spark (Java). Some locales also run the full-width signs.
_FORMULA_START = r"\A[ \t\r\n]*[-+=@\x{FF0D}\x{FF0B}\x{FF1D}\x{FF20}]"
# A signed number, a phone number or a bare sign can't call a function or refer to a cell.
_HARMLESS = r"\A[ \t\r\n]*([-+][0-9.,]*[0-9]([eE][-+]?[0-9]+)?%? *|\+[0-9 ().-]*|-+|[=@])\z"


def escape_table(table: pa.Table, partition_columns: Collection[str] = ()) -> tuple[pa.Table, int]:
    """Return the table with formulas escaped in its text and header, and the number of cells that changed."""
    names, count = _escape_header(table.column_names, partition_columns)
    columns = table.columns
    for position, field in enumerate(table.schema):
        if field.type in (pa.string(), pa.large_string()) and field.name not in partition_columns:
            columns[position], changed = _escape(columns[position])
            count += changed
    return pa.table(columns, names), count


def escape_frame(rows: "DataFrame", partition_columns: Collection[str]) -> "tuple[DataFrame, Callable[[int], int]]":
    """Escape formulas in a DataFrame's text and header.

    Also returns a function to call after the write. Given the number of rows written, it counts the changed cells.
    """
    from pyspark.sql import Observation
    from pyspark.sql import functions as f
    from pyspark.sql.types import CharType, StringType, VarcharType

    names, in_header = _escape_header(rows.columns, partition_columns)
    # Positional names need no quoting. The cast drops a collation, under which `rlike` is refused.
    text = {
        f"c{position}": f.col(f"c{position}").cast("string")
        for position, field in enumerate(rows.schema)
        if isinstance(field.dataType, StringType | CharType | VarcharType) and field.name not in partition_columns
    }
    if not text:
        return rows.toDF(*names), lambda _: in_header
    is_formula = {name: value.rlike(_FORMULA_START) & ~value.rlike(_HARMLESS) for name, value in text.items()}
    escaped = {name: f.when(is_formula[name], f.concat(f.lit("'"), it)).otherwise(it) for name, it in text.items()}
    observation = Observation()
    rows = rows.toDF(*(f"c{position}" for position in range(len(names))))
    rows = rows.observe(observation, *(f.count_if(test).alias(name) for name, test in is_formula.items()))
    # Spark may optimize the observation out of an empty plan, and reading it would then block.
    return (
        rows.withColumns(escaped).toDF(*names),
        lambda written: in_header + (sum(observation.get.values()) if written else 0),
    )


def warn_if_escaped(count: int) -> None:
    if count:
        log.warning(
            "Put an apostrophe before %d CSV cell(s) that a spreadsheet would run as formulas. "
            "For the exact text, pass escape_formulas=False.",
            count,
        )


def _escape_header(names: list[str], partition_columns: Collection[str]) -> tuple[list[str], int]:
    escaped = _escape(pa.chunked_array([names], pa.string()))[0].to_pylist()
    header = [old if old in partition_columns else new for old, new in zip(names, escaped, strict=True)]
    return header, sum(old != new for old, new in zip(names, header, strict=True))


def _escape(text: pa.ChunkedArray) -> tuple[pa.ChunkedArray, int]:
    is_formula = pc.and_not(pc.match_substring_regex(text, _FORMULA_START), pc.match_substring_regex(text, _HARMLESS))
    count = pc.sum(is_formula).as_py() or 0
    return pc.if_else(is_formula, pc.binary_replace_slice(text, 0, 0, "'"), text) if count else text, count
