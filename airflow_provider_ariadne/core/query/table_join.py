"""Joins a scan's rows with keys that are in this process's memory, in Arrow wherever that gives Spark's result."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.engines.budget import Budget
from airflow_provider_ariadne.core.errors import LimitExceededError
from airflow_provider_ariadne.core.keys.binding import GivenKeys
from airflow_provider_ariadne.core.keys.given import key_tables
from airflow_provider_ariadne.core.keys.other_side import path_in, without_stand_ins
from airflow_provider_ariadne.core.planning.plan import Plan
from airflow_provider_ariadne.core.planning.planner import AS_OF
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.executor import Consumer, execute
from airflow_provider_ariadne.core.query.join_types import JoinType
from airflow_provider_ariadne.core.schema.arrays import column_at, value_sizes
from airflow_provider_ariadne.core.schema.model import Path, lowered
from airflow_provider_ariadne.core.segments.keys import to_ordinals
from airflow_provider_ariadne.core.segments.selection import RowSet
from airflow_provider_ariadne.core.segments.versions import version_order

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

T = TypeVar("T")
# A worker runs other tasks too, and a join holds its rows about three times.
IN_MEMORY = Budget(bytes=512 * 2**20)
# Every chunk reads the files that aren't covered again.
_MOST_UNCOVERED_BYTES = 256 * 2**20
_CHUNK_BUDGET = Budget(rows=2_000_000, bytes=128 * 2**20)


def join_table(scan: BoundScan, join: JoinType) -> tuple[pa.Table, Plan]:
    """Join a scan whose keys are the other side of a join."""

    def collected(frame: "DataFrame") -> pa.Table:
        from airflow_provider_ariadne.core.engines.spark.rows import collect

        assert scan.keys
        return without_stand_ins(collect(frame), scan.keys.other_side)

    return join_in_memory(scan, join, collected)


def join_in_memory(
    scan: BoundScan, join: JoinType, use_frame: Callable[["DataFrame"], T], engine: str = "auto"
) -> tuple[pa.Table | T, Plan]:
    """Return the joined table, or what `use_frame` makes of the joined DataFrame if Spark has to join."""

    def from_frame(scan: BoundScan, rows: "DataFrame", plan: Plan) -> T:
        from airflow_provider_ariadne.core.query.frame_join import joined

        return use_frame(joined(join, scan, rows, plan))

    scan, in_arrow = in_memory(scan, join, IN_MEMORY)
    why_spark = "the engine is spark" if engine == "spark" else in_arrow.why_spark
    consumer: Consumer[Any] = replace(in_arrow, scales_out=True, why_spark=why_spark, may_start_spark=engine != "arrow")
    return execute(scan, replace(consumer, from_frame=from_frame, does_joins=True))


def in_memory(scan: BoundScan, join: JoinType, budget: Budget) -> tuple[BoundScan, Consumer[pa.Table]]:
    """Return the scan that a join needs, and the consumer that joins its rows in Arrow or not at all."""
    scan = drop_unused_columns(scan, join)
    in_arrow = _TableJoin(scan, join, budget)
    return scan, Consumer(None, in_arrow.run, budget, why_spark=in_arrow.why_spark(), may_start_spark=False)


def drop_unused_columns(scan: BoundScan, join: JoinType) -> BoundScan:
    """Leave out the index's columns if the join doesn't keep them."""
    is_unused = join.keeps_only_the_keys and scan.spec.columns == ("*",)
    return scan.with_spec(columns=tuple(scan.key_names)) if is_unused else scan


class _TableJoin:
    def __init__(self, scan: BoundScan, join: JoinType, budget: Budget) -> None:
        assert scan.keys and scan.keys.other_side is not None
        self._theirs, (self._keys,), self._join = scan.keys.other_side, scan.keys.tables, join
        self._times, self._budget = scan.keys.times, budget
        self._output, self._paths = scan.output, [*map(scan.path_of, scan.keys.on)]
        self._their_paths = [path_in(self._theirs, name) for name in scan.keys.on.values()]
        # With equal names, Spark keeps the kept side's copy of each join column, and puts it first.
        self._is_using = all(
            len(ours) == 1 and lowered(ours) == lowered(theirs)
            for ours, theirs in zip(self._paths, self._their_paths, strict=True)
        )

    def why_spark(self) -> str:
        ours = [path[-1] for path in (*set(self._paths) - set(self._output), *self._output)]
        is_ambiguous = any(
            len({name.lower() for name in names}) < len(names) for names in (self._theirs.column_names, ours)
        )
        return "two columns of one side have the same name" if self._is_using and is_ambiguous else ""

    def run(self, scan: BoundScan, rows: pa.Table) -> pa.Table:
        """Join the rows that the scan has found for the keys."""
        join, sides = self._join, []
        ours_at, theirs_at = (at[: scan.spec.limit] for at in self._matches(rows))
        if not join.keeps_only_the_keys:
            shared = [path for path in self._paths if join.how != "left_semi" or path in self._output]
            sides.append((_columns(rows, shared if self._is_using else [], self._output), ours_at))
        if not join.keeps_only_the_index:
            columns = _columns(
                self._theirs, self._their_paths if self._is_using else [], [*zip(self._theirs.column_names)]
            )
            sides.insert(len(sides) if join.side == "left" else 0, (columns, theirs_at))
        # One large row can match many keys, so the result is measured before it is built.
        self._budget.check(
            0, sum(int(value_sizes(values)[at[at >= 0]].sum()) for side, at in sides for _, values in side)
        )
        taken = [[(name, values.take(pa.array(at, mask=at < 0))) for name, values in side] for side, at in sides]
        shared_count = len(self._paths) if self._is_using and len(taken) == 2 else 0
        result = taken[join.how == "right"][:shared_count] + [each for side in taken for each in side[shared_count:]]
        return pa.table([values for _, values in result], [name for name, _ in result])

    def _matches(self, rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Return each result row's position in our rows and in theirs, or -1 for none."""
        if self._join.keeps_only_the_index:
            return np.arange(len(rows)), np.arange(0)
        theirs, columns = self._keys.columns, [column_at(rows, path) for path in self._paths]
        if self._times is not None:
            theirs, columns = [*theirs, version_order(self._times)], [*columns, rows[AS_OF]]
        keys = RowSet([*map(to_ordinals, theirs)])
        # A NULL key of theirs, and a row of ours that matches no key, both have the rank -1.
        ours, wanted = keys.ranks([*map(to_ordinals, columns)]), keys.own_ranks
        order, of_rank = np.argsort(ours, kind="stable"), np.bincount(ours + 1, minlength=len(wanted) + 1)
        starts, counts = of_rank.cumsum()[wanted], np.where(wanted < 0, 0, of_rank[wanted + 1])
        if self._join.is_semi_or_anti:
            return np.arange(0), np.flatnonzero((counts > 0) == (self._join.how == "left_semi"))
        repeats = counts if self._join.how == "inner" else np.maximum(counts, 1)
        self._budget.check(total := int(repeats.sum()), 0)
        theirs_at = np.repeat(np.arange(len(wanted)), repeats)
        places = np.arange(total) + (starts - (repeats.cumsum() - repeats))[theirs_at]
        return np.append(order, -1)[np.where(counts[theirs_at] > 0, places, -1)], theirs_at


def _columns(table: pa.Table, first: Sequence[Path], paths: Sequence[Path]) -> list[tuple[str, pa.Array]]:
    return [(path[-1], column_at(table, path)) for path in (*first, *(path for path in paths if path not in first))]


def is_mostly_covered(plan: Plan) -> bool:
    return plan.bytes_read <= _MOST_UNCOVERED_BYTES


def with_chunk(scan: BoundScan, chunk: pa.Table, on: Mapping[str, str]) -> BoundScan:
    return scan.with_keys(GivenKeys(key_tables(chunk), on, keeps_types=True))


def join_chunks(
    scan: BoundScan, chunks: Iterable[pa.Table], on: Mapping[str, str], join: JoinType
) -> Iterator[pa.Table]:
    """Join any number of keys in bounded memory, a chunk at a time. It pays only where included columns answer it.

    Where the result would be too large, fewer rows are taken at once.
    """
    step = sys.maxsize
    for chunk in chunks:
        while len(chunk):
            some = chunk[: min(step, len(chunk))]
            try:
                budget = _CHUNK_BUDGET if len(some) > 1 else Budget()
                result, _ = execute(*in_memory(with_chunk(scan, some, on), join, budget))
            except LimitExceededError:
                if len(some) == 1:
                    raise
                step = len(some) // 2
            else:
                yield result
                chunk, step = chunk[len(some) :], min(step + step // 8 + 1, sys.maxsize)
