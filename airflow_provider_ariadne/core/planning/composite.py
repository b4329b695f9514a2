"""Combines a predicate's keys for single columns into the whole keys of a composite index."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.expressions.leaves import In, KeyRows, key_rows
from airflow_provider_ariadne.core.expressions.tree import ColumnRef, Expression
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.schema.model import quoted
from airflow_provider_ariadne.core.segments.composite import WholeKeys
from airflow_provider_ariadne.core.segments.keys import composite_ordinals, has_null_part
from airflow_provider_ariadne.core.segments.selection import Points, as_numpy

# Lists for single columns multiply. Past this, the first column alone is probed.
_MOST_COMBINATIONS = 1_000_000


@dataclass(frozen=True)
class CompositeProbe:
    keys: Points
    # What each conjunct implies beyond `keys`.
    rest: tuple[Expression, ...]


def composite_columns(definition: Definition) -> tuple[ColumnRef, ...]:
    """Return the columns of the dataset's composite key, if it has one."""
    extractions = definition.extractions.values() if definition.schema.fields else ()
    return tuple(definition.column_ref(quoted(path)) for each in extractions for path in each.parts)


def composite_probe(conjuncts: Sequence[Expression], parts: tuple[ColumnRef, ...]) -> CompositeProbe | None:
    """Return the whole keys to probe, or None unless the conjuncts list keys for every column of the composite key."""
    if len(parts) < 2:
        return None
    missing, tables, rest = set(parts), list[dict[ColumnRef, pa.Array]](), []
    for conjunct in conjuncts:
        listed = _listed_keys(conjunct)
        if taken := {column: keys for column, keys in listed.items() if column in missing}:
            missing -= taken.keys()
            tables.append(taken)
            conjunct = key_rows({column: keys for column, keys in listed.items() if column not in taken})
        rest.append(conjunct)
    sizes = [len(next(iter(table.values()))) for table in tables]
    if missing or math.prod(sizes) > max(_MOST_COMBINATIONS, *sizes):
        return None
    rows = np.indices(sizes).reshape(len(sizes), math.prod(sizes))
    columns = {part: keys.take(each) for table, each in zip(tables, rows, strict=True) for part, keys in table.items()}
    keys = composite_ordinals([columns[part] for part in parts]).drop_null()
    return CompositeProbe(WholeKeys.of(keys.filter(~as_numpy(has_null_part(keys)))), tuple(rest))


def _listed_keys(conjunct: Expression) -> Mapping[ColumnRef, pa.Array]:
    if isinstance(conjunct, In):
        return {conjunct.column: conjunct.ordinals}
    return conjunct.ordinals if isinstance(conjunct, KeyRows) else {}
