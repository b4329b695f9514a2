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
from airflow_provider_ariadne.core.schema.model import Path, SparkType, quoted


class Formula(ABC):
    """How Arrow computes a column from others."""

    type: SparkType

    @property
    @abstractmethod
    def columns(self) -> tuple["ColumnRef", ...]:
        """The columns that it is computed from."""

    @property
    @abstractmethod
    def sql(self) -> str:
        """Its Spark SQL, which is the same for every spelling of a call."""

    @abstractmethod
    def values(self, rows: pa.Table) -> pa.Array:
        """Return each row's value, or raise `InexactError`."""


@dataclass(frozen=True)
class ColumnRef:
    """A typed column: stored, computed or exploded, or the result of a function."""

    name: str
    type: SparkType
    # Where a stored row has the value. With `array`, where each element of that array has it.
    path: Path = ()
    array: Path = ()
    # The Spark SQL of a computed column.
    expression: str = ""
    # Whether queries see a row for each element.
    is_exploded: bool = False
    # The n of CHAR(n).
    width: int = 0
    # Set for a function's result, and for a computed column that Arrow can compute.
    formula: Formula | None = None

    @property
    def top_name(self) -> str:
        """The top-level column, stored or computed, that holds its values."""
        return self.name if self.expression or self.formula else (self.array or self.path)[0]

    @property
    def inputs(self) -> set[str]:
        """The top-level columns, stored or computed, that Arrow or Spark takes its values from."""
        own = {self.top_name} if self.expression or not self.formula else set()
        return own.union(*(each.inputs for each in (self.formula.columns if self.formula else ())))

    @property
    def is_plain(self) -> bool:
        """Whether Arrow has one value for each stored row, which Spark compares with no padding."""
        return is_stored(self) and not (self.array or self.width)

    @property
    def is_array(self) -> bool:
        """Whether it is an array that isn't exploded, so that a leaf asks for any of its elements."""
        return bool(self.array) and not self.is_exploded

    @property
    def sql(self) -> str:
        """Spark SQL for the value of a plain column."""
        return self.formula.sql if self.formula else quoted(self.path)

    def has_one_value(self, rows: pa.Table) -> bool:
        """Return whether each row has one value, which an array has only once it is exploded."""
        return not self.array or (self.is_exploded and self.name in rows.schema.names)

    def values(self, rows: pa.Table) -> pa.Array:
        """Return each row's one value."""
        if self.formula:
            return self.formula.values(rows)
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
    sql: str = "true"

    @property
    @abstractmethod
    def columns(self) -> tuple[ColumnRef, ...]:
        """The columns that it tests."""

    @property
    def is_total(self) -> bool:
        """Whether Arrow has a verdict on any value, so that `evaluate` never raises `InexactError`."""
        return not any(column.formula for column in self.columns)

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
        names.update(leaf.reads if isinstance(leaf, Opaque) else (it for each in leaf.columns for it in each.inputs))
    return {name.lower() for name in names}


def is_exact(expression: Expression) -> bool:
    """Return whether `evaluate` gives Spark's verdict on stored or exploded rows, and not just a superset."""
    return all(isinstance(leaf, Leaf) and all(map(is_stored, leaf.columns)) for leaf in leaves_of(expression))


def never_fails(expression: Expression) -> bool:
    """Return whether both Arrow and Spark have a verdict on any row, and the same one."""
    return is_exact(expression) and _is_total(expression)


def is_stored(column: ColumnRef) -> bool:
    """Return whether Arrow can get the column's values from the files."""
    return not column.expression or column.formula is not None


def restrict(expression: Expression, keep: Callable[[ColumnRef], bool]) -> Expression:
    """Return what the expression implies about the kept columns, with no opaque leaves. `TRUE` if nothing."""
    return weakened(expression, lambda leaf: leaf.restricted(keep))


def total_part(expression: Expression) -> Expression:
    """Return what the expression implies without the leaves that may raise `InexactError`."""
    return weakened(expression, lambda leaf: leaf if leaf.is_total else TRUE)


def weakened(expression: Expression, weaken: Callable[[Leaf], Expression]) -> Expression:
    """Replace each leaf by something that it implies, and drop the opaque ones."""
    if not isinstance(expression, And | Or):
        return TRUE if isinstance(expression, Opaque) else weaken(expression)
    parts = [weakened(part, weaken) for part in expression.parts]
    if isinstance(expression, Or):
        return TRUE if TRUE in parts else Or(tuple(parts))
    return And(tuple(each for part in parts for each in conjuncts(part)))


def evaluate(expression: Expression, rows: pa.Table) -> np.ndarray:
    """Return whether each row passes, in Arrow. Opaque leaves pass."""
    if isinstance(expression, Leaf):
        return expression.evaluate(rows)
    if isinstance(expression, Opaque) or not expression.parts:
        return np.full(len(rows), not isinstance(expression, Or))
    if isinstance(expression, Or):
        return reduce(np.logical_or, (evaluate(part, rows) for part in expression.parts))
    first, *others = sorted(expression.parts, key=lambda part: not _is_total(part))
    passes = evaluate(first, rows)
    for part in others:
        if _is_total(part) or passes.all():
            passes = passes & evaluate(part, rows)
        elif passes.any():
            # Functions are slow, and a row that has already failed mustn't make the query need Spark.
            kept, passes = np.flatnonzero(passes), np.zeros(len(rows), bool)
            passes[kept] = evaluate(part, rows.take(kept))
    return passes


def _is_total(expression: Expression) -> bool:
    return all(isinstance(leaf, Opaque) or leaf.is_total for leaf in leaves_of(expression))


def verdicts(results: pa.Array) -> np.ndarray:
    """Return where a kernel's results are true, and not false or NULL."""
    return results.fill_null(False).to_numpy(zero_copy_only=False)


def to_sql(expression: Expression) -> str:
    """Return Spark SQL that is true for every row that passes."""
    if isinstance(expression, Leaf):
        # A function may fail on a row that the query itself never applies it to.
        has_call = any(each.formula and not each.expression for each in expression.columns)
        return "true" if has_call else f"({expression.sql})"
    if isinstance(expression, Opaque) or not expression.parts:
        return "true"
    return joined_sql("AND" if isinstance(expression, And) else "OR", map(to_sql, expression.parts))


def joined_sql(connector: str, parts: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(parts))
    return distinct[0] if len(distinct) == 1 else "(" + f" {connector} ".join(distinct) + ")"
