"""Resolves an operand in SQL to a column of the dataset, and builds the leaves that compare it with constants."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import pyarrow as pa
from sqlglot import exp

from airflow_provider_ariadne.core.expressions.functions import Call, call
from airflow_provider_ariadne.core.expressions.leaves import In, InRange
from airflow_provider_ariadne.core.expressions.lexer import Token, tokenize
from airflow_provider_ariadne.core.expressions.tree import ColumnRef, Expression, Opaque, Or
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.predicates.coercion import Bounds
from airflow_provider_ariadne.core.predicates.literals import DAY, Setting
from airflow_provider_ariadne.core.predicates.syntax.parsed import Parsed, columns_in, is_operand, names_of
from airflow_provider_ariadne.core.predicates.terms import TermReader
from airflow_provider_ariadne.core.schema.arrow import is_arrow_type
from airflow_provider_ariadne.core.schema.model import Array, Path, SparkType, find_path, kind, lowered, quoted
from airflow_provider_ariadne.core.schema.scalars import DecimalType
from airflow_provider_ariadne.core.schema.zones import instant_of
from airflow_provider_ariadne.core.segments.keys import after_prefix, stored_type, to_ordinals
from airflow_provider_ariadne.core.segments.selection import Span

# Clocks may go back across midnight, and Spark's copy of a zone's rules may be older than ours.
_LONGEST_CLOCK_CHANGE = DAY // 8
_CONTINUOUS = ("float", "double", "string", "binary")
_LITERALS = {
    "date": "date_from_unix_date({})",
    "timestamp": "timestamp_micros({}L)",
    "timestamp_ntz": "TIMESTAMP_NTZ '1970-01-01 00:00:00' + INTERVAL {} MICROSECOND",
    "boolean": "({} = 1)",
}
# Takes a column reference and the names that it spells. Gives its path in the index's rows, or () if it isn't there.
Resolver = Callable[[exp.Expr, Path], Path]


def _decimal(steps: int, type_: DecimalType) -> Decimal:
    return Decimal(f"{steps}e-{type_.scale}")


@dataclass(frozen=True)
class Operand:
    """A column in a comparison. Its methods take constants as `Bounds`, and return leaves."""

    column: ColumnRef
    # The type in which constants are given.
    type: SparkType
    # How Spark SQL names it. For a test of an array's elements, that is the array.
    sql: str

    @property
    def name(self) -> str:
        return self.column.name

    def equal_to(self, bounds: Sequence[Bounds]) -> Expression:
        if not all(each.is_point for each in bounds):
            spans = Or(tuple(self._span(bound.low, bound.high, False, False) for bound in bounds))
            # Ranges of one column get intersected, and two tests of an array may find different elements.
            return Opaque("the constant's time zone is unknown", (self.name,)) if self.column.is_array else spans
        values = [value for value in map(self._value_at, bounds) if value is not None]
        test = f"IN ({', '.join(map(self._literal, values))})"
        return In(self.column, self._ordinals(values), sql=self._sql(test) if values else "false")

    def ordinals_at(self, bounds: Sequence[Bounds]) -> pa.Array:
        """Return the ordinal of each constant, or NULL where the column's type can't hold it."""
        return self._ordinals([*map(self._value_at, bounds)])

    def compared(self, operator: str, bound: Bounds) -> Expression:
        is_open = "=" not in operator
        if operator.startswith("<"):
            return self._span(None, bound.high, False, is_open)
        return self._span(bound.low, None, is_open, False)

    def starting_with(self, prefix: bytes) -> Expression:
        span = Span(prefix, after_prefix(prefix), high_open=True)
        return InRange(self.column, span, sql=f"startswith({self.sql}, {self._literal(prefix)})")

    def _value_at(self, bound: Bounds) -> Any:
        value: Any = bound.low
        if self.type in _CONTINUOUS:
            return value
        least, most = self._extremes
        return int(value) if least <= value <= most and value == int(value) else None

    def _span(self, low: Any, high: Any, low_open: bool, high_open: bool) -> Expression:
        if self.type in _CONTINUOUS:
            return self._within(low, high, low_open, high_open)
        least, most = self._extremes
        low = low if low is None else max(math.floor(low) + 1 if low_open else math.ceil(low), least)
        high = high if high is None else min(math.ceil(high) - 1 if high_open else math.floor(high), most)
        is_empty = (least if low is None else low) > (most if high is None else high)
        return self.equal_to([]) if is_empty else self._within(low, high, False, False)

    def _within(self, low: Any, high: Any, low_open: bool, high_open: bool) -> Expression:
        ends = ((">" if low_open else ">=", low), ("<" if high_open else "<=", high))
        tests = [self._sql(f"{operator} {self._literal(value)}") for operator, value in ends if value is not None]
        low, high = (value if value is None else self._ordinals([value])[0].as_py() for _, value in ends)
        return InRange(self.column, Span(low, high, low_open, high_open), sql=" AND ".join(tests))

    @property
    def _extremes(self) -> tuple[int, int]:
        if isinstance(self.type, DecimalType):
            most = 10**self.type.precision - 1
            return -most, most
        return {"boolean": (0, 1), "date": (-(2**31), 2**31 - 1)}.get(kind(self.type), (-(2**63), 2**63 - 1))

    def _ordinals(self, values: Sequence[Any]) -> pa.Array:
        if isinstance(self.type, DecimalType):
            decimals = [value and _decimal(value, self.type) for value in values]
            return to_ordinals(pa.array(decimals, stored_type(self.type)))
        if self.type in ("float", "double"):
            return to_ordinals(pa.array(values, pa.float64()))
        return pa.array(values, pa.large_binary() if self.type in _CONTINUOUS else pa.int64())

    def _literal(self, value: Any) -> str:
        if self.type in ("float", "double"):
            return f"CAST('{value + 0.0!r}' AS DOUBLE)"
        if self.type in _CONTINUOUS:
            return f"CAST(X'{value.hex()}' AS {self.type})"
        if isinstance(self.type, DecimalType):
            return f"CAST('{_decimal(value, self.type):f}' AS {self.type})"
        return _LITERALS.get(kind(self.type), "{}L").format(value)

    def _sql(self, test: str) -> str:
        value = "element" if self.column.is_array else self.sql
        # The sum turns -0.0 into 0.0, and keeps the test from Parquet's statistics, which omit NaN.
        test = f"{value} + 0D {test}" if self.type in ("float", "double") else f"{value} {test}"
        return f"exists({self.sql}, element -> {test})" if self.column.is_array else test


@dataclass(frozen=True, kw_only=True)
class DayOperand(Operand):
    """The date of a timestamp column. Each day is a range of that column."""

    time: Operand
    # How far the session's time zone may move a day's ends, in microseconds.
    slack: int
    zone: str

    def equal_to(self, bounds: Sequence[Bounds]) -> Expression:
        days = tuple(self._span(bound.low, bound.high, False, False) for bound in bounds)
        return Or(days) if days else self.time.equal_to([])

    def _within(self, low: Any, high: Any, low_open: bool, high_open: bool) -> Expression:
        start = None if low is None else self._midnight(low, -1)
        end = None if high is None else self._midnight(high + 1, 1)
        return self.time._span(start, end, False, True)

    def _midnight(self, day: int, side: int) -> int:
        """Return a bound on one side of the day's start."""
        instant = instant_of(day * DAY, self.zone) if self.slack else None
        return day * DAY + side * self.slack if instant is None else instant + side * _LONGEST_CLOCK_CHANGE


@dataclass(frozen=True)
class Operands:
    """Resolves the operands in one SQL text against one dataset."""

    parsed: Parsed
    definition: Definition
    resolve: Resolver
    setting: Setting
    # An outer join may supply a row of NULLs, for which an expression can have a value that no file holds.
    may_be_absent: bool = False
    # Returns a computed column, with its formula if Arrow can compute it.
    computed: Callable[[str], ColumnRef] | None = None

    def of(self, node: exp.Expr) -> Operand | None:
        """Resolve a column's name, a call that Arrow evaluates, or the expression of a computed column."""
        if (names := self.parsed.name_of(node)) and (key := self.at(self.resolve(node, names))):
            return key
        if not is_operand(node) or not node.find(exp.Column):
            return None
        return self._operand(self.term(node)) or self._spelled(node)

    def term(self, node: exp.Expr) -> ColumnRef | None:
        """Resolve a column or a call, without looking for a computed column that has its values."""
        columns = {each.parts[0].meta.get("start"): each for each in columns_in(node)}

        def resolve(first: Token, names: Path) -> Path:
            return self.resolve(columns[first.start], names) if first.start in columns else ()

        term = TermReader(self.parsed, self.setting, resolve, self._readable).read(self.parsed.tokens_of(node))
        return term if isinstance(term, ColumnRef) else None

    def called(self, function: str, key: Operand) -> Operand | None:
        """Apply a function that doesn't depend on the time zone."""
        return self._operand(call(function, [key.column]))

    def _operand(self, column: ColumnRef | None) -> Operand | None:
        if column is None or not isinstance(column.formula, Call):
            return self.at(column.path) if column else None
        if self.may_be_absent and not column.formula.keeps_nulls:
            return None
        computed = (self._column(each.name) for each in self.definition.computed)
        same = (each for each in computed if each.formula and each.sql == column.sql)
        return Operand(next(same, column), column.type, column.sql)

    def _readable(self, path: Path) -> ColumnRef | None:
        key = self.at(path)
        # Only a whole column's type tells whether it holds collated strings.
        return key.column if key and is_arrow_type(self.definition.schema.only(path[:1])) else None

    def _column(self, name: str) -> ColumnRef:
        column = self.definition.column_ref(name)
        return self.computed(name) if column.expression and self.computed else column

    def at(self, path: Path) -> Operand | None:
        """Resolve a path among the stored, computed and exploded columns."""
        # A column's own name may hold dots.
        for name in (".".join(path), quoted(path)):
            if path and lowered(found := self.definition.path_of(name)) == lowered(path):
                column = self._column(name)
                return Operand(column, column.type, quoted(found))
        return None

    def elements_of(self, node: exp.Expr) -> Operand | None:
        """Resolve an array's elements, or a field of each."""
        names = self.parsed.name_of(node)
        path = self.resolve(node, names) if names else ()
        for column in (self.definition.column_ref(each.name) for each in self.definition.exploded):
            if lowered(column.array + column.path) == lowered(path):
                return Operand(replace(column, is_exploded=False), column.type, quoted(path))
        for depth in range(1, len(path) + 1):
            array = self._readable(path[:depth])
            if array and array.is_plain and array.path and isinstance(array.type, Array):
                element = array.type.element
                if found := find_path(element, quoted(path[depth:])) if path[depth:] else ((), element):
                    column = ColumnRef(".".join(array.path + found[0]), found[1], found[0], array.path)
                    return Operand(column, column.type, quoted(path))
        return None

    def named_in(self, node: exp.Expr) -> tuple[str, ...]:
        """Return the dataset's columns within a node, as plans name them."""
        paths = (self.resolve(column, names_of(column)) for column in columns_in(node))
        return tuple(dict.fromkeys(key.name if (key := self.at(path)) else ".".join(path) for path in paths if path))

    def _spelled(self, node: exp.Expr) -> Operand | None:
        """Return the computed column whose expression has the node's tokens."""
        if not self.definition.computed or self.may_be_absent:
            return None
        tokens = self.parsed.tokens_of(self.parsed.unwrapped(node))
        for column in columns_in(node):
            names = names_of(column)
            path, starts = self.resolve(column, names), [part.meta.get("start", -1) for part in column.parts]
            if not path or -1 in starts or names[-len(path) :] != path:
                return None
            tokens = [token for token in tokens if not starts[0] <= token.start < starts[-len(path)]]
        for computed in self.definition.computed:
            if _spelling(tokens) == _spelling(tokenize(computed.spec.sql_expression)):
                return self.at((computed.name,))
        return None


def _spelling(tokens: Sequence[Token]) -> list[str]:
    return [token.keyword or token.text for token in tokens]
