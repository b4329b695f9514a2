"""Probes a text index term by term, for as long as that costs less than the reading it could save."""

from dataclasses import dataclass
from itertools import compress

from airflow_provider_ariadne.core.planning.ranges import NO_ROWS, RowRanges
from airflow_provider_ariadne.core.probing.columns import IndexedColumn
from airflow_provider_ariadne.core.segments.addresses import BLOCK_ROWS
from airflow_provider_ariadne.core.segments.selection import Selection
from airflow_provider_ariadne.core.segments.terms import Term, TextSearch

# A row group of entries is worth reading for this many bytes of candidate rows.
_BYTES_PER_GROUP = 64 * 1024
# Until something has pruned, a term is tried however small the lake is.
_FREE_GROUPS = 64
# A probe ends when no more than this is left to read.
_FEW_BLOCKS = 4
# A costly term is dropped once it is known to keep this share of the candidates.
_USELESS_SHARE = 0.7


@dataclass(frozen=True)
class TextProbe:
    column: IndexedColumn

    def rows(self, search: TextSearch) -> RowRanges | None:
        """Return the indexed rows that might match, or None if the index can't rule out enough to be worth it."""
        found = []
        for terms in search.alternatives:
            if (rows := self._rows_with_all(terms)) is None:
                return None
            found.append(rows)
        hits = self.column.hits(search.exceptions) if search.exceptions else ()
        return RowRanges.union([*found, *(RowRanges.at(each.files, each.blocks) for each in hits)])

    def _rows_with_all(self, terms: tuple[Term, ...]) -> RowRanges | None:
        candidates, has_pruned = RowRanges.whole(self.column.known), False
        size = self._bytes(candidates)
        for term in terms:
            if has_pruned and (candidates.stops - candidates.starts).sum() <= _FEW_BLOCKS * BLOCK_ROWS:
                break
            budget = max(size / _BYTES_PER_GROUP, len(term.selections) if has_pruned else _FREE_GROUPS)
            if (rows := self._rows_with(term, candidates, size, budget)) is not None:
                candidates, size, has_pruned = rows, self._bytes(rows), True
        return candidates if has_pruned else None

    def _rows_with(self, term: Term, candidates: RowRanges, size: float, budget: float) -> RowRanges | None:
        """Return the candidates that have the term, or None if it is too costly or too common."""
        groups, rows = [*map(self._groups, term.selections)], NO_ROWS
        if sum(groups) > budget:
            return None
        useless = size * (_USELESS_SHARE if sum(groups) > _FREE_GROUPS else 1)
        for selection in compress(term.selections, groups):
            for hits in self.column.hits(selection):
                rows = RowRanges.union([rows, RowRanges.at(hits.files, hits.blocks) & candidates])
                if self._bytes(rows) >= useless > 0:
                    return None
        return rows

    def _groups(self, selection: Selection) -> int:
        snapshot = self.column.dataset.snapshot
        return snapshot.stored.segments.count_groups(snapshot.runs_of(self.column.index), selection)

    def _bytes(self, rows: RowRanges) -> float:
        return rows.bytes_touched(self.column.dataset.files, BLOCK_ROWS)
