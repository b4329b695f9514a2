"""The part of a filter that Polars applies as it scans. It may pass more rows than the filter, and never fewer."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING

import pyarrow as pa

from airflow_provider_ariadne.core.expressions.functions import Call, before_case_change
from airflow_provider_ariadne.core.expressions.leaves import ColumnLeaf, Compare, In, InRange, IsNull, KeyRows
from airflow_provider_ariadne.core.expressions.patterns import Like
from airflow_provider_ariadne.core.expressions.tree import TRUE, And, ColumnRef, Expression, Leaf, Or, weakened
from airflow_provider_ariadne.core.schema.arrow import to_arrow
from airflow_provider_ariadne.core.schema.model import INTEGERS, TIMES
from airflow_provider_ariadne.core.segments.keys import Ordinal, from_ordinals, stored_type

if TYPE_CHECKING:
    import polars

# The types whose Parquet statistics are sound. Floats' omit NaN, and old writers ordered strings by signed bytes.
WITH_STATISTICS = (*INTEGERS, *TIMES)
# Polars orders floats as Spark does, with NaN last.
_ORDERED = (*WITH_STATISTICS, "string", "float", "double")
_OPERATORS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def narrowing(filter_: Expression) -> Expression:
    """Return what the filter implies in leaves that `to_polars` takes, or `TRUE` if that is nothing."""
    return weakened(filter_, _narrowing_leaf)


def _narrowing_leaf(leaf: Leaf) -> Expression:
    match leaf:
        case KeyRows():
            return narrowing(And(tuple(leaf.by_column)))
        case Compare():
            is_known = leaf.left.type == leaf.right.type and leaf.type in _ORDERED and all(map(_is_top, leaf.columns))
        case In() | Like():
            is_known = _is_top(before_case_change(leaf.column)) and leaf.column.type in (*WITH_STATISTICS, "string")
        case InRange():
            is_known = _is_top(leaf.column) and leaf.column.type in _ORDERED
        case _:
            is_known = isinstance(leaf, IsNull) and _is_top(leaf.column)
    return leaf if is_known else TRUE


def _is_top(column: ColumnRef) -> bool:
    return len(column.path) == 1 and column.is_plain


def to_polars(expression: Expression, column_named: Callable[[str], "polars.Expr"]) -> "polars.Expr":
    """Translate a `narrowing`."""
    import polars

    if isinstance(expression, And | Or):
        parts = [to_polars(part, column_named) for part in expression.parts]
        combine = operator.and_ if isinstance(expression, And) else operator.or_
        return reduce(combine, parts) if parts else polars.lit(isinstance(expression, And))
    if isinstance(expression, Compare):
        return _OPERATORS[expression.operator](*(column_named(each.path[0]) for each in expression.columns))
    assert isinstance(expression, ColumnLeaf)
    column = expression.column
    stored = column_named(before_case_change(column).path[0])
    if not isinstance(column.formula, Call):
        return _test(stored, expression)
    changed = stored.str.to_lowercase() if column.formula.function == "lower" else stored.str.to_uppercase()
    # Only in ASCII is it certain how case is mapped.
    return _test(changed, expression) | (stored.str.len_bytes() != stored.str.len_chars())


def _test(values: "polars.Expr", leaf: ColumnLeaf) -> "polars.Expr":
    import polars

    type_ = leaf.column.type
    dtype = polars.Series(pa.array([], to_arrow(type_))).dtype
    match leaf:
        case IsNull():
            return values.is_not_null() if leaf.is_negated else values.is_null()
        case Like():
            longest = max((piece for piece in leaf.pattern if isinstance(piece, str)), key=len, default="")
            return values.str.contains(longest, literal=True)
        case In():
            keys = leaf.selection.keys
            keys = keys.cast(pa.large_string()) if type_ == "string" else from_ordinals(keys, stored_type(type_))
            series = polars.Series(keys).cast(dtype, strict=False).drop_nulls()
            return values == series[0] if len(series) == 1 and type_ not in TIMES else values.is_in(series.implode())
    assert isinstance(leaf, InRange)

    def bound(ordinal: Ordinal) -> "polars.Expr":
        if type_ in ("float", "double"):
            return polars.lit(from_ordinals(pa.array([ordinal]), pa.float64())[0].as_py(), polars.Float64)
        return polars.lit(ordinal, polars.Int64).cast(dtype) if type_ in TIMES else polars.lit(ordinal)

    # A string's bound need not be valid UTF-8.
    values = (
        values.cast(polars.Binary if type_ == "string" else polars.Float64) if type_ in ("string", "float") else values
    )
    span = leaf.selection
    ends = ((">" if span.low_open else ">=", span.low), ("<" if span.high_open else "<=", span.high))
    tests = [_OPERATORS[symbol](values, bound(ordinal)) for symbol, ordinal in ends if ordinal is not None]
    return reduce(operator.and_, tests) if tests else values.is_not_null()
