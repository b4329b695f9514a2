"""The bound expression tree: leaves on typed columns, under AND and OR.

A tree is true for exactly the rows where its SQL is true. Binding pushes each NOT into the leaves, so NULL and false
needn't be told apart. A part that only Spark understands is an `Opaque` leaf, which every visitor takes to pass.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.schema.arrays import column_at, elements_of, follow
from airflow_provider_ariadne.core.schema.model import Path, SparkType


@dataclass(frozen=True)
class ColumnRef:
    """A name that has been resolved to a typed column: stored, computed or exploded."""

    name: str
    type: SparkType
    # Where a stored row has the value. With `array`, where each element of that array has it.
    path: Path = ()
    array: Path = ()
    # The Spark SQL of a computed column.
    expression: str = ""
    # Whether queries see a row for each element. Otherwise a leaf on an array asks for any of its elements.
    is_exploded: bool = False
    # The n of CHAR(n).
    width: int = 0

    @property
    def top_name(self) -> str:
        """The top-level column, stored or computed, that holds its values."""
        return self.name if self.expression else (self.array or self.path)[0]

    def has_one_value(self, rows: pa.Table) -> bool:
        """Return whether each row has one value, which an array has only once it is exploded."""
        return not self.array or (self.is_exploded and self.name in rows.schema.names)

    def values(self, rows: pa.Table) -> pa.Array:
        """Return each row's one value."""
        return column_at(rows, (self.name,) if self.is_exploded or self.expression else self.path)

    def test(self, rows: pa.Table, matches: Callable[[pa.Array], np.ndarray]) -> np.ndarray:
        """Return whether each row's value matches, or any of its elements does."""
        if self.has_one_value(rows):
            return matches(self.values(rows))
        parents, elements = elements_of(column_at(rows, self.array))
        result = np.zeros(len(rows), bool)
        result[parents[matches(follow(elements, self.path))]] = True
        return result


class Leaf(ABC):
    """A test that Arrow can evaluate. Column indexes may claim it, to find the rows that can pass."""

    # Deterministic Spark SQL over the dataset's unqualified columns, true for every row that passes.
    sql: str

    @property
    @abstractmethod
    def columns(self) -> tuple[ColumnRef, ...]:
        """The columns that it tests."""

    @abstractmethod
    def evaluate(self, rows: pa.Table) -> np.ndarray:
        """Return whether each row passes."""

    def restricted(self, keep: Callable[[ColumnRef], bool]) -> "Expression":
        """Return what it implies about the kept columns alone."""
        return self if all(map(keep, self.columns)) else TRUE


@dataclass(frozen=True)
class Opaque:
    """A test that only Spark can evaluate. It prunes nothing, and plans give `reason` for each of `columns`."""

    reason: str = ""
    columns: tuple[str, ...] = ()
    # Any further top-level columns that Spark may need for it.
    reads: frozenset[str] = frozenset()


@dataclass(frozen=True)
class And:
    parts: tuple["Expression", ...]


@dataclass(frozen=True)
class Or:
    parts: tuple["Expression", ...]


Expression: TypeAlias = Leaf | Opaque | And | Or
TRUE = And(())


def leaves_of(expression: Expression) -> Iterator[Leaf | Opaque]:
    if isinstance(expression, And | Or):
        for part in expression.parts:
            yield from leaves_of(part)
    else:
        yield expression


def conjuncts(expression: Expression) -> tuple[Expression, ...]:
    """Return the parts that must all hold."""
    return expression.parts if isinstance(expression, And) else (expression,)


def columns_needed(expression: Expression) -> set[str]:
    """Return the top-level columns that evaluating it takes, in lower case."""
    names: set[str] = set()
    for leaf in leaves_of(expression):
        names.update(leaf.reads if isinstance(leaf, Opaque) else (each.top_name for each in leaf.columns))
    return {name.lower() for name in names}


def is_exact(expression: Expression) -> bool:
    """Return whether `evaluate` gives Spark's verdict on stored or exploded rows, and not just a superset."""
    return all(isinstance(leaf, Leaf) and all(map(is_stored, leaf.columns)) for leaf in leaves_of(expression))


def is_stored(column: ColumnRef) -> bool:
    """Return whether Arrow can get the column's values from the files."""
    return not column.expression


def restrict(expression: Expression, keep: Callable[[ColumnRef], bool]) -> Expression:
    """Return what the expression implies about the kept columns, with no opaque leaves. `TRUE` if nothing."""
    if not isinstance(expression, And | Or):
        return TRUE if isinstance(expression, Opaque) else expression.restricted(keep)
    parts = [restrict(part, keep) for part in expression.parts]
    if isinstance(expression, Or):
        return TRUE if TRUE in parts else Or(tuple(parts))
    return And(tuple(each for part in parts for each in conjuncts(part)))


def evaluate(expression: Expression, rows: pa.Table) -> np.ndarray:
    """Return whether each row passes, in Arrow. Opaque leaves pass."""
    if isinstance(expression, Leaf):
        return expression.evaluate(rows)
    if isinstance(expression, Opaque) or not expression.parts:
        return np.full(len(rows), not isinstance(expression, Or))
    combine = np.logical_and if isinstance(expression, And) else np.logical_or
    return reduce(combine, (evaluate(part, rows) for part in expression.parts))


def to_sql(expression: Expression) -> str:
    """Return Spark SQL that is true for every row that passes."""
    if isinstance(expression, Leaf):
        return f"({expression.sql})"
    if isinstance(expression, Opaque) or not expression.parts:
        return "true"
    return joined_sql("AND" if isinstance(expression, And) else "OR", map(to_sql, expression.parts))


def joined_sql(connector: str, parts: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(parts))
    return distinct[0] if len(distinct) == 1 else "(" + f" {connector} ".join(distinct) + ")"
