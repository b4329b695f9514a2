"""Visits a predicate, and probes each leaf in the index or the partition column that claims it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.expressions.functions import Call, map_element
from airflow_provider_ariadne.core.expressions.leaves import NOT_WITH_A_CONSTANT, ColumnLeaf, Compare, In, KeyRows
from airflow_provider_ariadne.core.expressions.tree import And, ColumnRef, Expression, Opaque, Or, conjuncts
from airflow_provider_ariadne.core.kinds.base import Hits, why_no_index_answers
from airflow_provider_ariadne.core.lake.dataset import Dataset
from airflow_provider_ariadne.core.lake.files import Mask, is_addressed
from airflow_provider_ariadne.core.planning.composite import composite_columns, composite_probe
from airflow_provider_ariadne.core.planning.ranges import NO_ROWS, RowRanges
from airflow_provider_ariadne.core.probing.candidates import Candidates, intersection, union
from airflow_provider_ariadne.core.probing.columns import IndexedColumn, PartitionColumn, ProbedColumn
from airflow_provider_ariadne.core.probing.same_row import admitted_pairs
from airflow_provider_ariadne.core.probing.text import TextProbe
from airflow_provider_ariadne.core.segments.addresses import WHOLE_FILE
from airflow_provider_ariadne.core.segments.keys import Ordinal, is_key_type
from airflow_provider_ariadne.core.segments.selection import Points, Selection, Span
from airflow_provider_ariadne.core.segments.terms import TextSearch

# A long probe is abandoned once this share of the files' bytes, and this share of their pages, must be read anyway.
_FILES_TO_ABANDON, _PAGES_TO_ABANDON = 0.8, 0.5
_PAGE_ROWS = 20_000
_STEPS_BETWEEN_CHECKS = 2
_MOST_SAME_ROW_ROUNDS = 50
_NO_USEFUL_WORD = "its words are too common to rule anything out, or too short to seek"
_INDEXED_WHOLE = "Some large files are indexed whole. update(rebuild=True) would refine them to pages"


@dataclass(frozen=True)
class Prober:
    dataset: Dataset
    # The columns that must not prune, by their `ColumnRef`'s name, each with the reason.
    barred: dict[str, str]
    zone: str
    # Whether an index that knows versions may skip the superseded ones.
    latest_only: bool = False
    as_of: Ordinal | None = None
    _partitions: dict[ColumnRef, PartitionColumn] = field(default_factory=dict, init=False)

    def probe(self, predicate: Expression) -> Candidates:
        whole = composite_probe(conjuncts(predicate), composite := composite_columns(self.dataset.definition))
        if whole and not isinstance(key := self.column(composite[0]), str):
            return intersection(self._probe_selection(composite, key, whole.keys), *map(self.probe, whole.rest))
        match predicate:
            case And(parts):
                return intersection(*map(self.probe, parts))
            case Or(parts):
                return union(*map(self.probe, parts))
            case KeyRows(ordinals):
                return self.probe_rows(ordinals)
            case ColumnLeaf():
                return self._probe_leaf(predicate)
            case Compare():
                return Candidates.unpruned(NOT_WITH_A_CONSTANT, (each.name for each in predicate.columns))
            case Opaque(reason, columns):
                return Candidates.unpruned(reason, columns)
        return Candidates()

    def rows_that_may_pass(self, predicate: Expression) -> RowRanges:
        return self.probe(predicate).rows_among(self.dataset.files.present)

    def probe_rows(self, ordinals: Mapping[ColumnRef, pa.Array]) -> Candidates:
        """Probe for rows of keys, column by column."""
        sources = {column: self.column(column) for column in ordinals}
        unusable = [Candidates.unpruned(why, [column.name]) for column, why in sources.items() if isinstance(why, str)]
        usable = {column: source for column, source in sources.items() if not isinstance(source, str)}
        if len(usable) < 2:
            return intersection(*unusable, *(self._probe_leaf(In(each, ordinals[each])) for each in usable))
        ranks, hits = self._ranked_hits({column: ordinals[column] for column in usable})
        mask = np.zeros_like(self.dataset.files.present)
        for round_, (_, files) in enumerate(admitted_pairs(ranks, hits, mask)):
            mask[files] = True
            if round_ == _MOST_SAME_ROW_ROUNDS:
                mask = self.dataset.files.present
                break
        blocks = (RowRanges.at(each.files, each.blocks) for each in hits)
        return intersection(*unusable, self.matches(usable, reduce(RowRanges.__and__, blocks, RowRanges.whole(mask))))

    def pairs(self, ordinals: Mapping[ColumnRef, pa.Array], settled: Mask) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield batches of (key row, file) pairs, for each file that might hold a row of the keys."""
        return admitted_pairs(*self._ranked_hits(ordinals), settled)

    def column(self, column: ColumnRef) -> ProbedColumn | str:
        """Return what can find keys of the column, or the reason that nothing can."""
        claim = self._claim(In(column, pa.array([], pa.int64())), needs_keys=True)
        return claim if isinstance(claim, str) else claim[0]

    def matches(self, columns: Mapping[ColumnRef, ProbedColumn], rows: RowRanges) -> Candidates:
        """Return the rows that some columns have found, noting which files their indexes don't cover."""
        indexed = [each.known[rows.files] for each in columns.values() if isinstance(each, IndexedColumn)]
        unindexed = rows.files[~np.logical_and.reduce(indexed)] if indexed else rows.files[:0]
        return Candidates.matching((each.name for each in columns), rows, unindexed, self.dataset.files.count)

    def should_abandon(self, rows: RowRanges, share_done: float = 1, hits: int = 0) -> bool:
        """Return whether most data will have to be read, if the remaining keys hit as those so far have."""
        files = self.dataset.files
        has_most_files = files.sizes[rows.files].sum() >= _FILES_TO_ABANDON * files.total_bytes
        if not (has_most_files or _will_hit_most(files.count, len(rows.files), hits, share_done)):
            return False
        touched = rows.bytes_touched(files, _PAGE_ROWS) / max(files.total_bytes, 1)
        return 1 - max(1 - touched, 0) ** (1 / share_done) >= _PAGES_TO_ABANDON

    def _claim(
        self, leaf: ColumnLeaf, needs_keys: bool = False
    ) -> tuple[IndexedColumn, Selection | TextSearch] | tuple[PartitionColumn, None] | str:
        """Return the first of the column's indexes that claims the leaf, or else its folders, or else a reason."""
        column, definition, refusals = leaf.column, self.dataset.definition, []
        if barred := self.barred.get(column.name):
            return barred
        for index in definition.indexes_on(column):
            if needs_keys and not index.finds_keys:
                continue
            if not isinstance(claim := self.barred.get(index.name) or index.claim(leaf), str):
                return IndexedColumn(self.dataset, index, latest_only=self.latest_only, as_of=self.as_of), claim
            refusals.append(claim)
        is_partition = (
            len(column.path) == 1 and not column.array and column.top_name.lower() in definition.partition_columns
        )
        if is_partition and is_key_type(column.type):
            if column not in self._partitions:
                self._partitions[column] = PartitionColumn(self.dataset, column, self.zone)
            return self._partitions[column], None
        return next(iter(refusals), why_no_index_answers(leaf) or _why_unindexed(column))

    def _probe_leaf(self, leaf: ColumnLeaf) -> Candidates:
        match claim := self._claim(leaf):
            case source, _ if isinstance(leaf, In) and not len(leaf.ordinals):
                # An empty key list matches nothing, even in a file that isn't indexed.
                return self.matches({leaf.column: source}, NO_ROWS)
            case PartitionColumn() as folders, _:
                files = folders.might_pass(leaf) & self.dataset.files.present
                return self.matches({leaf.column: folders}, RowRanges.whole(files))
            case IndexedColumn() as index, Points() | Span() as selection:
                return self._probe_selection(leaf.columns, index, selection)
            case IndexedColumn() as index, TextSearch() as search:
                if (rows := TextProbe(index).rows(search)) is None:
                    return Candidates.unpruned(_NO_USEFUL_WORD, [leaf.column.name])
                unindexed = RowRanges.whole(self._uncovered(index))
                return self.matches({leaf.column: index}, RowRanges.union([rows, unindexed]))
        return Candidates.unpruned(str(claim), [leaf.column.name])

    def _probe_selection(self, columns: Iterable[ColumnRef], source: ProbedColumn, selection: Selection) -> Candidates:
        parts, is_coarse, count = [RowRanges.whole(self._uncovered(source))], False, 0
        for step, hits in enumerate(source.hits(selection), 1):
            parts.append(RowRanges.at(hits.files, hits.blocks))
            count += len(hits.files)
            is_coarse = is_coarse or self._has_large_whole_file(hits)
            if step % _STEPS_BETWEEN_CHECKS == 0:
                parts = [RowRanges.union(parts)]
                keys = len(selection.keys) if isinstance(selection, Points) and len(hits.above) else 0
                if self.should_abandon(parts[0], hits.above.max() / keys if keys else 1, count):
                    return Candidates.abandoned((each.name for each in columns), self.dataset.files.present)
        found = self.matches(dict.fromkeys(columns, source), RowRanges.union(parts))
        return replace(found, notes=(_INDEXED_WHOLE,)) if is_coarse else found

    def _ranked_hits(self, ordinals: Mapping[ColumnRef, pa.Array]) -> tuple[list[np.ndarray], list[Hits]]:
        ranks, hits = [], []
        for column, keys in ordinals.items():
            source, points = self.column(column), Points.of(keys)
            unknown = np.flatnonzero(self._uncovered(source))
            admit_all = Hits(unknown, *(np.full(len(unknown), each) for each in (WHOLE_FILE, -1, len(points.keys))))
            hits.append(Hits.concat([admit_all, *([] if isinstance(source, str) else source.hits(points))]))
            ranks.append(points.ranks(keys))
        return ranks, hits

    def _has_large_whole_file(self, hits: Hits) -> bool:
        largest = self.dataset.files.sizes[hits.files[hits.blocks == WHOLE_FILE]].max(initial=0)
        return is_addressed(self.dataset.definition, int(largest))

    def _uncovered(self, source: ProbedColumn | str) -> Mask:
        present = self.dataset.files.present
        return present if isinstance(source, str) else present & ~source.known


def _why_unindexed(column: ColumnRef) -> str:
    if isinstance(column.formula, Call) and column.formula.function == "bigint":
        return "type mismatch: it is string, and Spark casts it to a number. Write the constant as string"
    if element := map_element(column):
        return f"its map has no index. add_index({element[0].name!r}) and update() would help"
    if column.formula:
        return "it is an expression. add_computed_index() of it would help"
    if column.array:
        call = "add_exploded_field_index()" if column.path else f"add_index({column.name!r})"
        return f"its elements have no index. {call} and update() would help"
    return f"it has no index. add_index({column.name!r}) and update() would help"


def _will_hit_most(files: int, files_hit: int, hits: int, share_done: float) -> bool:
    """Return whether the hits so far look randomly scattered, and enough will follow to reach most files."""
    is_telling = 0 < files <= 2 * hits and hits >= 2 * files * share_done
    return is_telling and files_hit >= 0.95 * files * -math.expm1(-hits / files)
