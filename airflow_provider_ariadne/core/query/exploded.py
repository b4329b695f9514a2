"""Exploded columns, which give a query one row for each element of an array."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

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
