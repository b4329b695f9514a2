"""Fetches from an object store what a lookup will need of its index, while the lake is being listed.

It only fills caches. Its errors are dropped, since the query meets them again if it needs those bytes.
"""

from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.errors import AriadneError
from airflow_provider_ariadne.core.expressions.leaves import all_of, key_lists
from airflow_provider_ariadne.core.expressions.tree import TRUE, Expression
from airflow_provider_ariadne.core.lake.dataset import Dataset
from airflow_provider_ariadne.core.lake.files import Files
from airflow_provider_ariadne.core.log.file_table import FileTable
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.probing.columns import IndexedColumn
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.probed import load_page_maps
from airflow_provider_ariadne.core.query.spec import ScanSpec
from airflow_provider_ariadne.core.segments.model import Run
from airflow_provider_ariadne.core.segments.selection import Points, Selection
from airflow_provider_ariadne.core.storage.threads import Background

# The keys are converted twice, which must cost far less than a request.
_MOST_KEYS, _MOST_CHARACTERS = 256, 4096
# All of an index's page maps come with the first probe if they are this few, and not in a round after it.
_MOST_PAGE_MAPS, _MOST_PAGE_MAP_BYTES = 256, 2**20


@contextmanager
def prefetching(spec: ScanSpec, snapshot: Snapshot) -> Iterator[None]:
    """Fetch the file table, the membership, and the segments' groups and page maps for a few keys, during the block."""
    fetches: list[Callable[[], object]] = []
    with suppress(AriadneError):
        fetches = [partial(snapshot.stored.segments.prefetch, *each) for each in _probes(spec, snapshot)]
    loads: list[Callable[[], object]] = [lambda: snapshot.files, lambda: snapshot.membership]
    started = [Background(each) for each in loads + fetches]
    try:
        yield
        if fetches:
            with suppress(AriadneError):
                snapshot.derived(_load_all_page_maps)
    finally:
        for each in started:
            with suppress(AriadneError):
                each.result()


@dataclass
class _Recorder(IndexedColumn):
    """Stands in for a column's entries, to learn what its index would look up in them."""

    probes: list[tuple[list[Run], Selection]] = field(default_factory=list)

    def find(self, selection: Selection, shift: int = 0) -> Iterator[pa.Table]:
        runs = self.dataset.snapshot.runs_of(self.index)
        self.probes.append(([run for run in runs if run.shift == shift], selection))
        return iter(())


def _early_predicate(spec: ScanSpec, without_files: Dataset) -> Expression:
    """Return what a few keys or a short filter test, as far as the manifest alone can tell."""
    keys, definition = spec.keys, without_files.definition
    if keys is None:
        if not 0 < sum(map(len, spec.predicates)) <= _MOST_CHARACTERS:
            return TRUE
        from airflow_provider_ariadne.core.predicates.binder import bind_predicate

        bound = (
            bind_predicate(sql, definition, spec.spark.setting, lambda it: [None] * len(it)) for sql in spec.predicates
        )
        return all_of(bound)
    if callable(keys.tables) or any(
        isinstance(each, Sized) and len(each) > _MOST_KEYS for table in keys.tables for each in table.values()
    ):
        return TRUE
    return keys.bind(BoundScan(spec, without_files).key_types).predicate(definition.column_ref)


def _probes(spec: ScanSpec, snapshot: Snapshot) -> list[tuple[list[Run], Selection]]:
    """Return what the query will probe first."""
    definition = snapshot.definition
    if spec.using is not None or not definition.schema.fields:
        return []
    without_files = Dataset(snapshot, definition, Files.as_indexed(FileTable.empty()))
    scan = BoundScan(spec, without_files)
    # Included columns have entries of their own.
    covering = {
        each.column_id for each in definition.coverings if spec.included and all(map(each.column_at, scan.output))
    }
    predicate = _early_predicate(spec, without_files)
    probes: list[tuple[list[Run], Selection]] = []
    for leaf in key_lists(predicate):
        for index in definition.indexes_on(leaf.column):
            if index.id not in covering and isinstance(claim := index.claim(leaf), Points):
                list(_Recorder(without_files, index, probes=probes).hits(claim))
                break
    return probes


def _load_all_page_maps(snapshot: Snapshot) -> None:
    table = snapshot.files
    if 0 < snapshot.state.page_map_bytes <= _MOST_PAGE_MAP_BYTES and len(table) <= _MOST_PAGE_MAPS:
        rows = table.at(np.arange(len(table)))
        load_page_maps(snapshot.stored.folder, [row.page_map for row in rows if row.page_map])
