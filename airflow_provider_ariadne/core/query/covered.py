"""Finds the included columns that can answer a query, and the rows that they leave to the files."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from airflow_provider_ariadne.core.engines.arrow.reader import why_not_arrow
from airflow_provider_ariadne.core.expressions.tree import ColumnRef, Opaque, leaves_of
from airflow_provider_ariadne.core.included.model import Covering
from airflow_provider_ariadne.core.included.reader import IncludedReader
from airflow_provider_ariadne.core.kinds.encodings.temporal import TemporalIndex
from airflow_provider_ariadne.core.lake.dataset import Dataset
from airflow_provider_ariadne.core.lake.files import LakeFile
from airflow_provider_ariadne.core.memo import memoized
from airflow_provider_ariadne.core.planning.cover import Cover
from airflow_provider_ariadne.core.planning.plan import ColumnPlan
from airflow_provider_ariadne.core.planning.planner import COVERING, COVERING_ON_EXECUTORS
from airflow_provider_ariadne.core.planning.ranges import NO_ROWS
from airflow_provider_ariadne.core.probing.candidates import Candidates
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.probed import Probed, read_spec
from airflow_provider_ariadne.core.schema.arrow import is_arrow_type
from airflow_provider_ariadne.core.schema.model import Path, Schema, quoted
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE
from airflow_provider_ariadne.core.segments.keys import shares_ordinals
from airflow_provider_ariadne.core.segments.merging import LiveIds

if TYPE_CHECKING:
    from airflow_provider_ariadne.core.keys.frames import FrameKeys, JoinColumn

# Spark broadcasts a smaller dataset, which is quicker than passing the other side through Python.
LEAST_BYTES_FOR_EXECUTORS = 16 * 2**20


def probe_covered(scan: BoundScan, probe_files: Callable[[], Probed], preferred: str | None) -> Iterator[Probed]:
    """Yield the ways to read the query from included columns, and last the result of `probe_files`."""
    if not scan.spec.included or scan.spec.needs_file_scan or preferred not in (None, COVERING, COVERING_ON_EXECUTORS):
        yield probe_files()
        return
    covers, refusals = _covers(scan)
    unprobed = Probed.of(scan, Candidates(), scan.predicate)
    cover = _for_executors(scan, covers, preferred) if scan.joins else _selected(scan, covers, unprobed)
    if cover and (covered := _with_uncovered_files(scan, cover, unprobed)):
        yield covered
    # This brings a DataFrame's keys to the driver, and finds the keys of the latest versions that might match.
    probed = probe_files()
    cover = _selected(scan, covers, probed) if scan.joins or scan.latest else None
    if cover and (covered := _with_uncovered_files(scan, cover, probed)):
        yield covered
    notes = tuple(why for key, why in refusals.items() if key in probed.candidates.reasons)
    yield replace(probed, candidates=replace(probed.candidates, notes=probed.candidates.notes + notes))


def _covers(scan: BoundScan) -> tuple[list[Cover], dict[str, str]]:
    """Return the coverings that hold all that the query needs, and by their key's name what the others lack."""
    definition, dataset, covers, refusals = scan.definition, scan.dataset, [], {}
    needed = _needed_paths(scan)
    for covering in definition.coverings:
        index = definition.key_of(covering)
        key = tuple(definition.column_ref(quoted(each.path)) for each in covering.columns[: covering.key_count])
        # Only the temporal key gives all the versions that compete.
        is_of_use = isinstance(index, TemporalIndex) or not scan.latest
        if not is_of_use or not scan.prober.barred.keys().isdisjoint([index.name, *(each.name for each in key)]):
            continue
        if why := _why_not_held(scan, covering, needed):
            refusals[key[0].name] = f"The files are read, as the index on {index.name!r} {why}"
        elif not dataset.files.count_covered(covering.id):
            refusals[key[0].name] = f"The index on {index.name!r} has yet to store its columns. update() would help"
        else:
            assert scan.spec.included
            reader, live, with_deletes = _entries(dataset, covering.id)
            covers.append(Cover(reader, key, needed, dataset.files.table, live, with_deletes, scan.spec.included))
    return covers, refusals


class _Entries(NamedTuple):
    reader: IncludedReader
    live: LiveIds
    with_deletes: dict[int, LakeFile]


@memoized
def _entries(dataset: Dataset, covering_id: int) -> _Entries:
    """Return a covering's reader, and the files whose entries count. That takes time in proportion to the lake."""
    (covering,) = (each for each in dataset.definition.coverings if each.id == covering_id)
    table, is_covered = dataset.files.table, dataset.files.covered(covering_id)
    lossy = np.flatnonzero(is_covered & dataset.with_deletes)
    return _Entries(
        IncludedReader(dataset.snapshot.stored.folder, covering, tuple(dataset.snapshot.runs_of(covering))),
        LiveIds.of(table.ids[is_covered[: len(table)]]),
        dict(zip(table.ids[lossy].tolist(), dataset.lake_files(lossy), strict=True)),
    )


def _needed_paths(scan: BoundScan) -> tuple[Path, ...]:
    """Return the stored columns that the query reads. Of a struct, those may be only some fields."""
    schema, paths = scan.definition.schema, [*scan.output, *map(scan.path_of, scan.key_names)]
    whole = [name for each in (*scan.computed, *scan.exploded) for name in each.inputs(schema).names]
    if scan.latest:
        paths += [*scan.latest.key_paths(schema), *scan.latest.order_paths(schema)]
    for leaf in (leaf for test in (scan.predicate, scan.deleted, scan.as_of) if test for leaf in leaves_of(test)):
        if isinstance(leaf, Opaque):
            whole += leaf.reads
        else:
            paths += (each.array or each.path for column in leaf.columns for each in _sources(column))
    named = dict.fromkeys([*paths, *zip(schema.only(whole).names if whole else ())])
    stored = [path for path in named if path and path[0] in scan.stored_columns]
    return tuple(it for it in stored if len(it) == 1 or not any(it[:depth] in named for depth in range(1, len(it))))


def _sources(column: ColumnRef) -> Iterator[ColumnRef]:
    yield from [it for each in column.formula.columns for it in _sources(each)] if column.formula else [column]


def _why_not_held(scan: BoundScan, covering: Covering, needed: tuple[Path, ...]) -> str:
    held = {path: covering.column_at(path) for path in needed}
    if missing := [".".join(path) for path, column in held.items() if column is None]:
        names = [".".join(each.path) for each in covering.columns[covering.key_count :]]
        return f"doesn't include {missing[0]!r}. include={[*names, *missing]} and update() would help"
    for whole in scan.definition.schema.only(scan.stored_columns).fields:
        # An included field is put back into its struct.
        if not is_arrow_type(Schema((whole,))):
            return f"can't give fields of {whole.name!r}, whose type only Spark reads"
    for column in filter(None, held.values()):
        zone = scan.zone_of_build(column.path[:1]) or column.zone
        if zone and zone.lower() != scan.setting(TIME_ZONE).lower():
            return f"holds the times of {column.field.name!r} for a session with {TIME_ZONE}={zone}"
    return ""


def _selected(scan: BoundScan, covers: list[Cover], probed: Probed) -> Cover | None:
    filter_ = read_spec(scan, probed.read_filter).filter
    selected = [each for cover in covers if (each := cover.selecting(filter_))]
    return min(selected, key=lambda each: each.cost) if len(selected) > 1 else next(iter(selected), None)


def _for_executors(scan: BoundScan, covers: list[Cover], preferred: str | None) -> Cover | None:
    """Return a cover whose keys are those of a joined DataFrame, if the executors can and should look them up."""
    from airflow_provider_ariadne.core.engines.spark.executors import can_import, can_work

    files, is_preferred = scan.dataset.files, preferred == COVERING_ON_EXECUTORS
    if files.total_bytes < LEAST_BYTES_FOR_EXECUTORS and not is_preferred:
        return None
    for cover, keys in ((cover, keys) for cover in covers for keys in scan.joins):
        covering, spark = cover.reader.covering, keys.original.sparkSession
        is_covered = files.covered(covering.id)
        # During a backfill, the key's own index still narrows the files that a scan would read whole.
        is_behind = (files.covered(covering.column_id) & ~is_covered).any()
        columns = _join_columns(scan, cover, keys)
        if is_behind or not columns or (not is_preferred and keys.are_surely_few(columns)):
            continue
        if can_work(spark, scan.dataset.storage, [scan.dataset.snapshot.manifest_url]) and (
            not cover.with_deletes or can_import(spark, "pyroaring")
        ):
            return replace(cover, keys=partial(keys.values, columns))
    return None


def _join_columns(scan: BoundScan, cover: Cover, keys: "FrameKeys") -> "list[JoinColumn]":
    """Return the join's columns for the whole key, or else for the key's first column, or else none."""
    theirs = {
        ours: each
        for each in keys.columns
        if (ours := scan.definition.column_ref(each.name)) in cover.key
        if shares_ordinals(ours.type, each.type) and not (ours.width or each.width)
    }
    return [theirs[each] for each in (cover.key if len(theirs) == len(cover.key) else cover.key[:1]) if each in theirs]


def _with_uncovered_files(scan: BoundScan, cover: Cover, probed: Probed) -> Probed | None:
    """Find the rows that might match in the files that aren't covered. Returns None if the route can't read those."""
    dataset, files = scan.dataset, scan.dataset.files
    covered, rows, unindexed = files.count_covered(cover.reader.covering.id), NO_ROWS, frozenset[int]()
    reason = f"its index holds the rows of {covered:,} of {files.count:,} files"
    if covered < files.count:
        others = files.present & ~files.covered(cover.reader.covering.id)
        uncovered = replace(dataset, files=replace(files, current=others[: len(files.table)]))
        rows = replace(scan.prober, dataset=uncovered).rows_that_may_pass(probed.read_filter)
        needed = dataset.lake_files(rows.files)
        if cover.keys is None and needed and why_not_arrow(scan.definition, scan.zone, scan.stored_columns, needed):
            return None
        unindexed = frozenset(rows.files.tolist())
        reason += f"; {len(needed):,} others are not yet indexed, so update() would help" * bool(needed)
    reasons = {cover.key[0].name: ColumnPlan(True, reason)}
    return replace(probed, candidates=Candidates(rows, reasons, unindexed), cover=cover)
