"""Joins any number of keys in bounded memory, a chunk at a time. It pays only where included columns answer it."""

import sys
from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa

from airflow_provider_ariadne.core.engines.budget import Budget
from airflow_provider_ariadne.core.errors import LimitExceededError
from airflow_provider_ariadne.core.keys.binding import GivenKeys
from airflow_provider_ariadne.core.keys.given import key_tables
from airflow_provider_ariadne.core.planning.plan import Plan
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.executor import execute
from airflow_provider_ariadne.core.query.join_types import JoinType
from airflow_provider_ariadne.core.query.table_join import in_memory

# Every chunk reads the files that aren't covered again.
_MOST_UNCOVERED_BYTES = 256 * 2**20
_CHUNK_BUDGET = Budget(rows=2_000_000, bytes=128 * 2**20)


def leaves_little_to_files(plan: Plan) -> bool:
    return plan.bytes_read <= _MOST_UNCOVERED_BYTES


def with_chunk(scan: BoundScan, chunk: pa.Table, on: Mapping[str, str]) -> BoundScan:
    return scan.with_keys(GivenKeys(key_tables(chunk), on, keeps_types=True))


def join_chunks(
    scan: BoundScan, chunks: Iterable[pa.Table], on: Mapping[str, str], join: JoinType
) -> Iterator[pa.Table]:
    """Join each chunk of the other side in Arrow. Where the result would be too large, fewer rows are taken at once."""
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
