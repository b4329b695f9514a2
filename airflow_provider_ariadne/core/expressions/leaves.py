"""The leaves that compare columns with keys, by their ordinals, and the constructors that merge them."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.expressions.functions import widened
from airflow_provider_ariadne.core.expressions.tree import (
    TRUE,
    And,
    ColumnRef,
    Expression,
    Formula,
    Leaf,
    Or,
    conjuncts,
    evaluate,
    joined_sql,
    leaves_of,
    verdicts,
)
from airflow_provider_ariadne.core.schema.arrays import column_at
from airflow_provider_ariadne.core.schema.model import SparkType
from airflow_provider_ariadne.core.segments.keys import Ordinal, to_ordinals
from airflow_provider_ariadne.core.segments.selection import Points, RowSet, Span, as_numpy
from airflow_provider_ariadne.core.segments.versions import at_or_before, version_order

NOT_WITH_A_CONSTANT = "it is not compared with a constant"
_COMPARISONS = {"=": "equal", "<>": "not_equal", "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}


@dataclass(frozen=True, eq=False)
class ColumnLeaf(Leaf):
    """A test of one column."""

    column: ColumnRef
    sql: str = field(default="true", kw_only=True)

    @property
    def columns(self) -> tuple[ColumnRef, ...]:
        return (self.column,)

    def evaluate(self, rows: pa.Table) -> np.ndarray:
        return self.column.test(rows, self.matches)

    @abstractmethod
    def matches(self, values: pa.Array) -> np.ndarray:
        """Return whether each of the column's values passes."""


@dataclass(frozen=True, eq=False)
class In(ColumnLeaf):
    """The column equals one of some keys."""

    ordinals: pa.Array

    @cached_property
    def selection(self) -> Points:
        return Points.of(self.ordinals)

    def matches(self, values: pa.Array) -> np.ndarray:
        return self.selection.contains(to_ordinals(values))


@dataclass(frozen=True, eq=False)
class InRange(ColumnLeaf):
    """The column lies between two bounds."""

    selection: Span

    def matches(self, values: pa.Array) -> np.ndarray:
        return self.selection.contains(to_ordinals(values))


@dataclass(frozen=True, eq=False)
class Fails(ColumnLeaf):
    """The negation of some tests of the column: all are false, and in an array for every element."""

    tests: tuple[ColumnLeaf, ...]

    @property
    def is_total(self) -> bool:
        return all(each.is_total for each in self.tests)

    def evaluate(self, rows: pa.Table) -> np.ndarray:
        if not self.column.is_array:
            return super().evaluate(rows)
        has_other = self.column.test(rows, lambda values: ~self.matches(values))
        return as_numpy(column_at(rows, self.column.array).is_valid()) & ~has_other

    def matches(self, values: pa.Array) -> np.ndarray:
        return reduce(np.logical_and, (~each.matches(values) for each in self.tests), as_numpy(values.is_valid()))


@dataclass(frozen=True, eq=False)
class Compare(Leaf):
    """Two columns compare in some way, once both are cast to one type."""

    left: ColumnRef
    # One of `=`, `<>`, `<`, `<=`, `>` and `>=`.
    operator: str
    right: ColumnRef
    type: SparkType

    @property
    def columns(self) -> tuple[ColumnRef, ...]:
        return self.left, self.right

    def evaluate(self, rows: pa.Table) -> np.ndarray:
        sides = [to_ordinals(widened(each.values(rows), self.type)) for each in self.columns]
        return verdicts(pc.call_function(_COMPARISONS[self.operator], sides))


@dataclass(frozen=True)
class Verdict(Formula):
    """The value of a predicate, which is NULL where it is neither true nor false."""

    is_true: Expression
    is_false: Expression
    text: str
    type = "boolean"

    @property
    def columns(self) -> tuple[ColumnRef, ...]:
        leaves = (*leaves_of(self.is_true), *leaves_of(self.is_false))
        return tuple(column for leaf in leaves if isinstance(leaf, Leaf) for column in leaf.columns)

    @property
    def sql(self) -> str:
        return f"({self.text}\n)"

    def values(self, rows: pa.Table) -> pa.Array:
        is_true = evaluate(self.is_true, rows)
        return pa.array(is_true, mask=~(is_true | evaluate(self.is_false, rows)))


@dataclass(frozen=True, eq=False)
class IsNull(ColumnLeaf):
    is_negated: bool = False

    def matches(self, values: pa.Array) -> np.ndarray:
        return as_numpy(values.is_valid() if self.is_negated else values.is_null())


@dataclass(frozen=True, eq=False)
class AtOrBefore(ColumnLeaf):
    """The leaf behind `as_of`: a version's time is at or before a given one, or it has none."""

    # One value of the column's type.
    time: pa.Array

    @cached_property
    def bound(self) -> Ordinal:
        bound: Ordinal = version_order(self.time)[0].as_py()
        return bound

    def matches(self, values: pa.Array) -> np.ndarray:
        return at_or_before(version_order(values), self.bound)


@dataclass(frozen=True, eq=False)
class KeyRows(Leaf):
    """Several columns equal one and the same row of keys."""

    # A NULL stands for a key that no row has.
    ordinals: Mapping[ColumnRef, pa.Array]

    @property
    def columns(self) -> tuple[ColumnRef, ...]:
        return tuple(self.ordinals)

    @cached_property
    def by_column(self) -> list[In]:
        """The test of each column's keys alone, which every passing row also passes."""
        return [In(column, keys) for column, keys in self.ordinals.items()]

    @cached_property
    def _row_set(self) -> RowSet:
        return RowSet([*self.ordinals.values()])

    def evaluate(self, rows: pa.Table) -> np.ndarray:
        if all(column.has_one_value(rows) for column in self.ordinals):
            return self._row_set.ranks([to_ordinals(column.values(rows)) for column in self.ordinals]) >= 0
        return reduce(np.logical_and, (each.evaluate(rows) for each in self.by_column))

    def restricted(self, keep: Callable[[ColumnRef], bool]) -> Expression:
        kept = {column: keys for column, keys in self.ordinals.items() if keep(column)}
        return self if len(kept) == len(self.ordinals) else key_rows(kept)


def key_rows(ordinals: Mapping[ColumnRef, pa.Array]) -> Expression:
    """Return the test that the columns equal some row of these keys."""
    if len(ordinals) > 1:
        return KeyRows(ordinals)
    return In(*next(iter(ordinals.items()))) if ordinals else TRUE


def key_lists(expression: Expression) -> list[In]:
    """Return the lists of keys that every passing row must match."""
    parts = (part.by_column if isinstance(part, KeyRows) else [part] for part in conjuncts(expression))
    return [leaf for leaves in parts for leaf in leaves if isinstance(leaf, In)]


def all_of(expressions: Iterable[Expression]) -> Expression:
    """Join expressions with AND, merging the ranges of each column.

    A file may hold keys above one bound and below the other, and none between them.
    """
    ranges: dict[ColumnRef, InRange] = {}
    others = []
    for part in (part for each in expressions for part in conjuncts(each)):
        if isinstance(part, InRange):
            ranges[part.column] = _overlap(ranges[part.column], part) if part.column in ranges else part
        else:
            others.append(part)
    parts = (*ranges.values(), *others)
    return parts[0] if len(parts) == 1 else And(parts)


def any_of(expressions: Iterable[Expression]) -> Expression:
    """Join expressions with OR, merging the keys of each column into one probe."""
    lists: dict[ColumnRef, list[In]] = {}
    others = []
    for part in (part for each in expressions for part in (each.parts if isinstance(each, Or) else [each])):
        if isinstance(part, In):
            lists.setdefault(part.column, []).append(part)
        else:
            others.append(part)
    merged = (
        In(column, pa.concat_arrays([each.ordinals for each in same]), sql=joined_sql("OR", (it.sql for it in same)))
        for column, same in lists.items()
    )
    parts = (*merged, *others)
    return parts[0] if len(parts) == 1 else Or(parts)


def _overlap(first: InRange, second: InRange) -> InRange:
    spans = (first.selection, second.selection)
    low, low_open = max(((span.low, span.low_open) for span in spans if span.low is not None), default=(None, False))
    high, high_closed = min(
        ((span.high, not span.high_open) for span in spans if span.high is not None), default=(None, True)
    )
    return replace(first, selection=Span(low, high, low_open, not high_closed), sql=f"{first.sql} AND {second.sql}")
