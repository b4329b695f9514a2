"""The part of a filter that Polars applies as it scans. It may pass more rows than the filter, and never fewer."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING

import pyarrow as pa

from airflow_provider_ariadne.core.expressions.functions import before_case_change
from airflow_provider_ariadne.core.expressions.leaves import ColumnLeaf, In, InRange, IsNull, KeyRows
from airflow_provider_ariadne.core.expressions.patterns import Like, Wildcard
from airflow_provider_ariadne.core.expressions.tree import TRUE, And, ColumnRef, Expression, Leaf, Or, weakened
from airflow_provider_ariadne.core.schema.arrow import to_arrow
from airflow_provider_ariadne.core.schema.model import INTEGERS, TIMES
from airflow_provider_ariadne.core.segments.keys import from_ordinals, stored_type

if TYPE_CHECKING:
    import polars

# The types whose Parquet statistics are sound. Floats' omit NaN, and old writers ordered strings by signed bytes.
WITH_STATISTICS = (*INTEGERS, *TIMES)


def narrowing(filter_: Expression) -> Expression:
    """Return what the filter implies in leaves that `to_polars` takes, or `TRUE` if that is nothing."""
    return weakened(filter_, _narrowing_leaf)


def _narrowing_leaf(leaf: Leaf) -> Expression:
    if isinstance(leaf, KeyRows):
        return narrowing(And(tuple(leaf.by_column)))
    if not isinstance(leaf, ColumnLeaf) or len((column := _tested(leaf)).path) != 1 or not column.is_plain:
        return TRUE
    types = (*WITH_STATISTICS, "string", *(("float", "double") if isinstance(leaf, InRange) else ()))
    return (
        leaf if isinstance(leaf, IsNull | Like) or (isinstance(leaf, In | InRange) and column.type in types) else TRUE
    )


def _tested(leaf: ColumnLeaf) -> ColumnRef:
    return before_case_change(leaf.column) if isinstance(leaf, Like) else leaf.column


def to_polars(expression: Expression, column_named: Callable[[str], "polars.Expr"]) -> "polars.Expr":
    """Translate a `narrowing`."""
    import polars

    if isinstance(expression, And | Or):
        parts = [to_polars(part, column_named) for part in expression.parts]
        combine = operator.and_ if isinstance(expression, And) else operator.or_
        return reduce(combine, parts) if parts else polars.lit(isinstance(expression, And))
    assert isinstance(expression, ColumnLeaf)
    values, type_ = column_named(_tested(expression).path[0]), expression.column.type
    match expression:
        case IsNull():
            return values.is_not_null() if expression.is_negated else values.is_null()
        case Like():
            return _like(values, expression)
        case In():
            keys = expression.selection.keys
            series = polars.Series(
                keys.cast(pa.large_string()) if type_ == "string" else from_ordinals(keys, stored_type(type_))
            )
            series = series.cast(polars.Series(pa.array([], to_arrow(type_))).dtype, strict=False).drop_nulls()
            return values == series[0] if len(series) == 1 and type_ not in TIMES else values.is_in(series.implode())
    assert isinstance(expression, InRange)
    span = expression.selection
    # A string's bound need not be valid UTF-8.
    wide = polars.Binary if type_ == "string" else polars.Float64 if type_ in ("float", "double") else None
    values, tests = values.cast(wide) if wide else values, [values.is_not_null()][: span.low is span.high is None]
    for bound, compare in (
        (span.low, operator.gt if span.low_open else operator.ge),
        (span.high, operator.lt if span.high_open else operator.le),
    ):
        if bound is not None:
            value = (
                pa.array([bound])
                if type_ == "string"
                else from_ordinals(pa.array([bound], pa.int64()), stored_type(type_))
            )
            tests.append(compare(values, polars.lit(polars.Series(value)).first()))
    return reduce(operator.and_, tests)


def _like(values: "polars.Expr", leaf: Like) -> "polars.Expr":
    longest = max((piece for piece in leaf.pattern if not isinstance(piece, Wildcard)), key=len, default="")
    if _tested(leaf) == leaf.column:
        return values.str.contains(longest, literal=True)
    # Only in ASCII is it certain how case is mapped.
    escaped = "".join(f"\\x{{{ord(character):x}}}" for character in longest)
    return values.str.contains(f"(?i){escaped}") | (values.str.len_bytes() != values.str.len_chars())
