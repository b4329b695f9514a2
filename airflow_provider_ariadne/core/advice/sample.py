"""Reads the keys of a random sample of a source, in the same batches as a build would read them."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, starmap

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.engines.arrow.reader import FileReader, why_not_arrow
from airflow_provider_ariadne.core.engines.spark.session import SparkProvider
from airflow_provider_ariadne.core.errors import BadFileError, SparkUnavailableError, UnreadableFileError
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.formats.parquet.batches import MOST_BATCH_ROWS, first_batch_rows
from airflow_provider_ariadne.core.formats.parquet.page_map import PageMap, map_pages
from airflow_provider_ariadne.core.formats.parquet.reader import Batch
from airflow_provider_ariadne.core.lake.dataset import Dataset, dataset_of
from airflow_provider_ariadne.core.lake.files import LakeFile, is_addressed
from airflow_provider_ariadne.core.lake.sources import Listing
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.planning.plan import ReadTask
from airflow_provider_ariadne.core.schema.arrays import column_at
from airflow_provider_ariadne.core.schema.model import Path
from airflow_provider_ariadne.core.segments.keys import to_ordinals
from airflow_provider_ariadne.core.storage.listed import Listed
from airflow_provider_ariadne.core.storage.threads import CORES, streamed

SAMPLE_BYTES, PIECE_BYTES = 48 * 2**20, 4 * 2**20
# Spark runs one job for each file, so it gets fewer.
_MAX_PIECES, _MAX_SPARK_PIECES = 512, 16
# Sampling stops at this many values over all columns, once there are enough pieces to show how keys are spread.
_MAX_VALUES, _MIN_PIECES = 24_000_000, 4
_MAX_PIECE_ROWS = 2 * MOST_BATCH_ROWS


@dataclass(frozen=True)
class FileSlice:
    """One of the equal slices that a file is divided into for sampling."""

    url: str
    # The file's position in the sorted listing.
    position: int
    part: int
    parts: int


@dataclass(frozen=True)
class SampledRows:
    """The rows that were read from one slice of a file: a piece of the sample."""

    file_slice: FileSlice
    file: LakeFile
    file_rows: int
    # Consecutive rows. `read_sample` gives each column's keys as ordinals.
    batches: list[Batch]
    is_addressed: bool
    page_map: PageMap | None = None

    @property
    def rows(self) -> int:
        return sum(len(batch.rows) for batch in self.batches)

    @property
    def bytes(self) -> float:
        return self.file.file.size * self.rows / self.file_rows


@dataclass(frozen=True)
class SamplePlan:
    """The slices to read, their files, and a dataset of only those files."""

    dataset: Dataset
    files: dict[str, LakeFile]
    slices: list[FileSlice]


def choose_sample(snapshot: Snapshot, listing: Listing) -> SamplePlan:
    """Choose the slices to sample. The seed is fixed, so the same files always give the same sample."""
    can_slice = format_named(snapshot.definition.format).is_read_by_arrow
    slices = []
    for position, (url, stat) in enumerate(sorted(listing.files.items())):
        parts = max(round(stat.size / PIECE_BYTES), 1) if can_slice else 1
        slices += [FileSlice(url, position, part, parts) for part in range(parts)]
    limit, chosen, size = _MAX_PIECES if can_slice else _MAX_SPARK_PIECES, list[FileSlice](), 0.0
    for each in random.Random(0).sample(slices, min(len(slices), limit)):
        if size < SAMPLE_BYTES or len(chosen) < 2:
            chosen.append(each)
            size += listing.files[each.url].size / each.parts
    listing = replace(listing, files=Listed.of({each.url: listing.files[each.url] for each in chosen}))
    try:
        dataset = dataset_of(snapshot, listing)
        files = dataset.lake_files(np.flatnonzero(dataset.files.present))
    except UnreadableFileError as error:
        way_out = "Fix them, or name them in advise's own exclude option."
        raise UnreadableFileError.listing(snapshot.stored.name, error.files, way_out) from None
    return SamplePlan(dataset, {file.url: file for file in files}, chosen)


def read_values(plan: SamplePlan, names: tuple[str, ...], spark: SparkProvider) -> Iterator[SampledRows]:
    """Yield these top-level columns of each slice."""
    dataset, definition, files = plan.dataset, plan.dataset.definition, plan.files
    zone = definition.time_zone or ""
    needs_spark = why_not_arrow(definition, zone, names, files.values())
    slices = plan.slices
    if needs_spark:
        spark.session(files)
        slices = [*{file_slice.url: file_slice for file_slice in slices}.values()][:_MAX_SPARK_PIECES]
    read_slice = partial(_read_with_spark, spark) if needs_spark else _read_with_arrow

    def read(file_slice: FileSlice) -> SampledRows:
        try:
            piece = read_slice(dataset, file_slice, files[file_slice.url], names)
        except BadFileError as error:
            from airflow_provider_ariadne.core.engines.spark.reader import SPARK_ERRORS

            # The file is bad only if Spark can't read it either.
            try:
                spark.session([file_slice.url])
                piece = _read_with_spark(spark, dataset, file_slice, files[file_slice.url], names)
            except (*SPARK_ERRORS, SparkUnavailableError):
                raise UnreadableFileError.listing(dataset.name, {file_slice.url: str(error)}) from None
        return piece

    return streamed(read, slices, CORES)


def read_sample(plan: SamplePlan, paths: Mapping[str, Path], spark: SparkProvider) -> list[SampledRows]:
    """Read the keys at `paths` from each slice. The batches' columns are named by the keys of `paths`."""
    pieces, values, seen = list[SampledRows](), 0, set[tuple[str, int]]()
    for piece in read_values(plan, tuple(dict.fromkeys(path[0] for path in paths.values())), spark):
        # Neighbouring slices may share a batch.
        batches = [each for each in piece.batches if len(each.rows) and (piece.file.url, each.rows[0]) not in seen]
        seen.update((piece.file.url, each.rows[0]) for each in batches)
        if batches:
            pieces.append(replace(piece, batches=[Batch(rows, _keys(table, paths)) for rows, table in batches]))
            values += pieces[-1].rows * len(paths)
        if values > _MAX_VALUES and len(pieces) >= _MIN_PIECES:
            break
    return pieces


def _keys(rows: pa.Table, paths: Mapping[str, Path]) -> pa.Table:
    return pa.table({name: to_ordinals(column_at(rows, path)) for name, path in paths.items()})


def _read_with_arrow(dataset: Dataset, file_slice: FileSlice, file: LakeFile, names: tuple[str, ...]) -> SampledRows:
    schema, zone = dataset.definition.schema, dataset.definition.time_zone or ""
    has_pages = file.rows and is_addressed(dataset.definition, file.file.size)
    page_map = map_pages(dataset.storage, file.file) if has_pages else None

    def scan(ranges: np.ndarray | None) -> Iterator[Batch]:
        with FileReader(dataset.storage, ReadTask(file, 0, ranges, page_map), schema, zone) as reader:
            yield from reader.scan(names)

    def batches() -> Iterator[Batch]:
        if page_map is None:
            yield from scan(None)
            return
        leaf = page_map.leaves(page_map.columns[0])[0]
        groups = [*starmap(range, pairwise([0, *np.bincount(leaf.groups, leaf.rows).cumsum().astype(int).tolist()]))]
        for bounds in _batch_bounds(groups, file_slice):
            if parts := list(scan(np.array([[bounds.start, bounds.stop]]))):
                rows, table = Batch.concat(parts)
                # A build starts each row group with a short batch.
                cut = next((first_batch_rows(len(group)) for group in groups if group.start == bounds.start), 0)
                yield from (Batch(rows[:cut], table[:cut]), Batch(rows[cut:], table[cut:]))

    taken: list[Batch] = []
    for batch in batches():
        taken.append(batch)
        if sum(len(each.rows) for each in taken) >= _MAX_PIECE_ROWS:
            break
    return SampledRows(file_slice, file, file.rows or 0, taken, page_map is not None, page_map)


def _batch_bounds(groups: Sequence[range], file_slice: FileSlice) -> list[range]:
    """Return the batches that start in the slice, or else the one that contains it. None spans two row groups."""
    first, above = (groups[-1].stop * part // file_slice.parts for part in (file_slice.part, file_slice.part + 1))
    # Wide rows come in smaller batches.
    step = min(MOST_BATCH_ROWS, 4 * max(above - first, 1))
    bounds = [group[at : at + step] for group in groups for at in range(0, len(group), step)]
    starting = [each for each in bounds if first <= each.start < above]
    return starting or [each for each in bounds if first in each]


def _read_with_spark(
    spark: SparkProvider, dataset: Dataset, file_slice: FileSlice, file: LakeFile, names: tuple[str, ...]
) -> SampledRows:
    from airflow_provider_ariadne.core.engines.spark.compat import to_table
    from airflow_provider_ariadne.core.engines.spark.reader import column, read_files

    rows = read_files(spark.session(), dataset.storage, dataset.definition, [file])
    table = to_table(rows.select(*(column((name,)) for name in names)).limit(MOST_BATCH_ROWS))
    total = file.rows or (rows.count() if len(table) == MOST_BATCH_ROWS else len(table))
    batches = [Batch(np.arange(len(table)), table)]
    return SampledRows(file_slice, file, total, batches, is_addressed(dataset.definition, file.file.size))
