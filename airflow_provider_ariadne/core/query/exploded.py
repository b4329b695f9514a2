"""Exploded columns, which give a query one row for each element of an array."""

from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.expressions.tree import And, Expression, Opaque, Or
from airflow_provider_ariadne.core.kinds.base import ColumnIndex
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.schema.arrays import column_at, elements_of, follow


def explode(rows: pa.Table, definition: Definition, exploded: Sequence[ColumnIndex[Any]]) -> pa.Table:
    """Add the exploded columns in Arrow. Fields of one array share one explode."""
    columns = [definition.column_ref(each.name) for each in exploded]
    for array in dict.fromkeys(each.array for each in columns):
        parents, elements = elements_of(column_at(rows, array))
        rows = rows.take(parents)
        for each in (each for each in columns if each.array == array):
            rows = rows.append_column(each.name, follow(elements, each.path))
    return rows


def require_element_tested(predicate: Expression, definition: Definition, exploded: Sequence[ColumnIndex[Any]]) -> None:
    """Refuse a predicate that a row can pass whatever its elements are, for columns that only the predicate names.

    Exploding would drop such a row if its array were empty, and repeat it otherwise.
    """
    for column in (definition.column_ref(each.name) for each in exploded):
        fields = {each.name for each in definition.exploded if definition.column_ref(each.name).array == column.array}
        if not _always_tests(predicate, fields):
            array = ".".join(column.array + column.path)
            raise InvalidArgumentError(
                f"{column.name!r} is an exploded column, so this filter would lose the rows whose {array!r} is empty, "
                f"and repeat others. Write array_contains({array}, ...) or exists({array}, ...) to get each row once, "
                f"or select {column.name!r} to get a row for each element."
            )


def _always_tests(predicate: Expression, names: Collection[str]) -> bool:
    if isinstance(predicate, And | Or):
        return (any if isinstance(predicate, And) else all)(_always_tests(part, names) for part in predicate.parts)
    if isinstance(predicate, Opaque):
        return bool(predicate.columns) and all(name in names for name in predicate.columns)
    return any(column.is_exploded and column.name in names for column in predicate.columns)
