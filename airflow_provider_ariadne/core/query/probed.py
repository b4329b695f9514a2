"""Runs the probe for a bound scan, and turns its result into the planner's input."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.expressions.leaves import all_of
from airflow_provider_ariadne.core.expressions.tree import TRUE, Expression, Opaque, is_stored, leaves_of, restrict
from airflow_provider_ariadne.core.formats.parquet.page_map import PageMap
from airflow_provider_ariadne.core.planning.cover import Cover
from airflow_provider_ariadne.core.planning.plan import Plan
from airflow_provider_ariadne.core.planning.planner import ReadSpec, read_tasks
from airflow_provider_ariadne.core.planning.ranges import RowRanges
from airflow_provider_ariadne.core.probing.candidates import Candidates, intersection
from airflow_provider_ariadne.core.probing.prober import Prober
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.storage.cache import SizedCache
from airflow_provider_ariadne.core.storage.folder import BlobPart, IndexFolder

_MOST_PAGE_MAPS_OF_WHOLE_FILES = 1000
_page_maps = SizedCache[PageMap](256 * 2**20)


@dataclass(frozen=True)
class Probed:
    candidates: Candidates
    # The scan's predicate, with the keys of its joins where the driver has them.
    predicate: Expression
    # What the read itself may filter by. Under an operator that needs other rows too, it is weaker than `predicate`.
    read_filter: Expression
    # With one, the candidates are only among the files that it doesn't cover.
    cover: Cover | None = None
    # The temporal keys that a first pass found, if `read_filter` lists those.
    matching_keys: pa.Table | None = None

    @classmethod
    def of(cls, scan: BoundScan, candidates: Candidates, predicate: Expression) -> "Probed":
        read_filter = restrict(predicate, scan.temporal_key.__contains__) if scan.latest else predicate
        return cls(candidates, predicate, read_filter)


def probe(scan: BoundScan, prober: Prober) -> Probed:
    """Find the rows that might pass the scan's predicate and joins."""
    found, predicate = prober.probe(scan.predicate), scan.predicate
    for keys in scan.joins:
        from airflow_provider_ariadne.core.probing.frames import FrameProbe

        join = FrameProbe(prober, scan.spec.spark, keys)
        found = intersection(found, join.run())
        predicate = all_of([predicate, join.predicate])
    return Probed.of(scan, found, predicate)


def read_spec(scan: BoundScan, filter_: Expression, cover: Cover | None = None) -> ReadSpec:
    with_position = bool(scan.latest or scan.source_columns)
    filter_ = restrict(all_of([filter_, scan.as_of or TRUE]), is_stored)
    return ReadSpec(scan.definition, scan.zone, scan.stored_columns, filter_, with_position, cover)


def draft_plan(scan: BoundScan, candidates: Candidates) -> Plan:
    """Load the candidate files' page maps, and return a plan that has its tasks but no route yet."""
    dataset, files, folder = scan.dataset, scan.dataset.files, scan.dataset.snapshot.stored.folder
    rows = candidates.rows_among(files.present)
    if files.unlisted is not None:
        rows &= RowRanges.whole(~files.padded(files.unlisted))
    needed = dataset.lake_files(rows.files)
    is_worth_loading = rows.is_partial or len(needed) <= _MOST_PAGE_MAPS_OF_WHOLE_FILES
    parts = {file.url: file.page_map for file in needed if file.page_map and is_worth_loading}
    page_maps = load_page_maps(folder, [*parts.values()])
    unindexed = np.array(sorted(candidates.unindexed.intersection(rows.files.tolist())), np.int64)
    return Plan(
        dataset.name,
        read_tasks(needed, rows, dict(zip(parts, page_maps, strict=True)), scan.stored_columns),
        files.count,
        files.total_bytes,
        candidates.reasons,
        candidates.notes + _advice_on_time(scan),
        tuple(sorted(row.file.url for row in files.at(unindexed))),
    )


def _advice_on_time(scan: BoundScan) -> tuple[str, ...]:
    """Return a note for a query that filters the latest rows by their time, which is usually meant as `as_of`."""
    if not scan.latest or scan.as_of or scan.spec.as_of_column or not scan.definition.schema.fields:
        return ()
    time = scan.time_column.name
    named = (
        leaf.columns if isinstance(leaf, Opaque) else [it.name for it in leaf.columns]
        for leaf in leaves_of(scan.predicate)
    )
    note = f"The filter on {time!r} tests each key's latest row. For each key's row at a past time, use as_of()"
    return (note,) * any(time in names for names in named)


def load_page_maps(folder: IndexFolder, parts: Sequence[BlobPart]) -> list[PageMap]:
    """Return these page maps, fetching those that aren't cached in one round of requests."""

    def load(missing: list[BlobPart]) -> Iterator[tuple[PageMap, int]]:
        return ((each, each.memory_bytes) for each in map(PageMap.decode, folder.read_parts(missing)))

    return _page_maps.load(folder, parts, load)
