"""Finds what a Polars predicate implies about a scan's columns, as an expression tree.

The tree only prunes. Polars applies its predicate afterwards, with its own meaning, so any unknown part passes.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa

from airflow_provider_ariadne.core.expressions.leaves import In, InRange, all_of, any_of
from airflow_provider_ariadne.core.expressions.patterns import Like, Wildcard
from airflow_provider_ariadne.core.expressions.tree import TRUE, ColumnRef, Expression, Or, is_stored
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.schema.arrow import to_arrow
from airflow_provider_ariadne.core.schema.model import INTEGERS, Path, quoted
from airflow_provider_ariadne.core.segments.keys import after_prefix, is_key_type, to_ordinals
from airflow_provider_ariadne.core.segments.selection import Span

_MIRRORED = {"Eq": "Eq", "Lt": "Gt", "LtEq": "GtEq", "Gt": "Lt", "GtEq": "LtEq"}


def implied_by(predicate: pl.Expr, scan: BoundScan, paths: Mapping[str, Path]) -> Expression:
    """Return a test that every row passes for which the predicate is true. `paths` has the columns that may prune."""
    try:
        root = _Node(predicate, json.loads(predicate.meta.serialize(format="json")))
    except (pl.exceptions.PolarsError, ValueError):
        # A Python function may not be serializable.
        return TRUE
    return _Translator(scan, paths).test(root)


@dataclass(frozen=True)
class _Node:
    """An expression with its JSON form, which has the shape. JSON loses values such as NaN, so Polars gives those."""

    expression: pl.Expr
    shape: Any

    def child(self, shape: Any) -> "_Node":
        """Return the input that has this shape. Polars lists inputs in no documented order."""
        inputs = [it for it in self.expression.meta.pop() if json.loads(it.meta.serialize(format="json")) == shape]
        # NaN and the infinities all have one shape.
        return _Node(inputs[0], shape if len(inputs) == 1 else None)

    @property
    def values(self) -> pl.Series | None:
        """A literal's value, or the elements of a list."""
        match self.shape:
            case {"Literal": _} | {"Cast": {"expr": {"Literal": _}}} | {"Agg": {"Implode": {"Literal": _}}}:
                values = pl.select(self.expression).to_series()
                return values[0] if values.dtype == pl.List and len(values) == 1 else values
        return None


@dataclass(frozen=True)
class _Translator:
    scan: BoundScan
    paths: Mapping[str, Path]

    def test(self, node: _Node) -> Expression:
        match node.shape:
            case {"BinaryExpr": {"left": left, "op": "And" | "LogicalAnd", "right": right}}:
                return all_of(self.test(node.child(each)) for each in (left, right))
            case {"BinaryExpr": {"left": left, "op": "Or" | "LogicalOr", "right": right}}:
                return any_of(self.test(node.child(each)) for each in (left, right))
            case {"Ternary": {"truthy": one, "falsy": other}}:
                # DuckDB's IN comes within a test for NULL.
                return any_of(self.test(node.child(each)) for each in (one, other))
            case {"Literal": {"Scalar": {"Null": _} | {"Boolean": False}}}:
                return Or(())
            case {"BinaryExpr": {"left": left, "op": str(operator), "right": right}} if operator in _MIRRORED:
                if column := self._column(left):
                    return _compared(column, operator, node.child(right))
                return _compared(self._column(right), _MIRRORED[operator], node.child(left))
            case {"Function": {"input": [operand, *others], "function": function}} if column := self._column(operand):
                return _called(column, function, [*map(node.child, others)])
        return TRUE

    def _column(self, shape: Any) -> ColumnRef | None:
        path = self._path(shape)
        if not (path and self.scan.definition.path_of(quoted(path)) == path):
            return None
        column = self.scan.column_ref(quoted(path))
        return column if is_key_type(column.type) and is_stored(column) and not column.width else None

    def _path(self, shape: Any) -> Path:
        match shape:
            case {"Column": str(name)}:
                return self.paths.get(name, ())
            case {"Function": {"input": [struct], "function": {"StructExpr": {"FieldByName": str(name)}}}}:
                return (*path, name) if (path := self._path(struct)) else ()
            case {"Function": {"input": [time], "function": {"TemporalExpr": {"CastTimeUnit": "Microseconds"}}}}:
                # DuckDB adds this, and our times already have that unit.
                return self._path(time)
        return ()


def _called(column: ColumnRef, function: Any, arguments: list[_Node]) -> Expression:
    match function, arguments:
        case {"Boolean": {"IsIn": {"nulls_equal": False}}}, [values]:
            return TRUE if (keys := _ordinals(column, values)) is None else In(column, keys)
        case {"Boolean": {"IsBetween": _}}, [low, high]:
            return all_of([_compared(column, "GtEq", low), _compared(column, "LtEq", high)])
        case {"StringExpr": test}, [text] if column.type == "string" and (value := _ordinal(column, text)):
            assert isinstance(value, bytes)
            match test:
                case "StartsWith":
                    prefix = InRange(column, Span(value, after_prefix(value), high_open=True))
                    return all_of([prefix, Like(column, (value.decode(), Wildcard.ANY))])
                case "EndsWith":
                    return Like(column, (Wildcard.ANY, value.decode()))
                case {"Contains": {"literal": is_literal}} if is_literal or value.decode().replace(" ", "").isalnum():
                    return Like(column, (Wildcard.ANY, value.decode(), Wildcard.ANY))
    return TRUE


def _compared(column: ColumnRef | None, operator: str, constant: _Node) -> Expression:
    if column is None or (value := _ordinal(column, constant)) is None:
        return TRUE
    if operator == "Eq":
        return In(column, pa.array([value], pa.int64() if isinstance(value, int) else pa.large_binary()))
    is_open = not operator.endswith("Eq")
    return InRange(column, Span(value, None, is_open, False) if "Gt" in operator else Span(None, value, False, is_open))


def _ordinal(column: ColumnRef, constant: _Node) -> int | bytes | None:
    ordinals = _ordinals(column, constant)
    return ordinals[0].as_py() if ordinals is not None and len(ordinals) == 1 else None


def _ordinals(column: ColumnRef, constant: _Node) -> pa.Array | None:
    """Return a literal's values as ordinals, unless Polars would compare them with the column by a lossy cast."""
    values, ours = constant.values, pl.Series(pa.array([], to_arrow(column.type))).dtype
    if values is None:
        return None
    if column.type in INTEGERS and values.dtype.is_integer() and values.dtype != pl.UInt64:
        values = values.cast(pl.Int64, strict=False)
        return None if values.has_nulls() else values.to_arrow()
    is_instant = column.type == "timestamp" and isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone
    if is_instant and values.dtype.time_unit == "us":  # type: ignore[attr-defined]
        values = values.dt.convert_time_zone("UTC")
    return to_ordinals(values.to_arrow()) if values.dtype == ours else None
