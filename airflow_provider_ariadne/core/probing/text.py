"""Probes a text index term by term, for as long as that costs less than the reading it could save."""

from dataclasses import dataclass

import numpy as np

from airflow_provider_ariadne.core.planning.ranges import RowRanges
from airflow_provider_ariadne.core.probing.columns import IndexedColumn
from airflow_provider_ariadne.core.segments.addresses import BLOCK_ROWS
from airflow_provider_ariadne.core.segments.selection import Selection
from airflow_provider_ariadne.core.segments.terms import Term, TextSearch

# A row group of entries is worth reading for this many bytes of candidate rows.
_BYTES_PER_GROUP = 64 * 1024
# Until something has pruned, a term is tried however small the lake is.
_FREE_GROUPS = 64
# A term is dropped once it is known to keep this share of the candidates.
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
        candidates = everything = RowRanges.whole(self.column.known)
        size = self._bytes(candidates)
        for term in terms:
            budget = max(size / _BYTES_PER_GROUP, _FREE_GROUPS * (candidates is everything))
            if size and (rows := self._rows_with(term, candidates, size, budget)) is not None:
                candidates, size = rows, self._bytes(rows)
        return None if size and candidates is everything else candidates

    def _rows_with(self, term: Term, candidates: RowRanges, size: float, budget: float) -> RowRanges | None:
        """Return the candidates that have the term, or None if it is too costly or too common."""
        if sum(map(self._groups, term.selections)) > max(budget, len(term.selections)):
            return None
        rows = RowRanges.union([])
        for selection in term.selections:
            for hits in self.column.hits(selection):
                rows = RowRanges.union([rows, RowRanges.at(hits.files, hits.blocks) & candidates])
                is_last = selection is term.selections[-1] and self._groups(selection) <= _FREE_GROUPS
                if not is_last and self._bytes(rows) >= _USELESS_SHARE * size:
                    return None
        return rows

    def _groups(self, selection: Selection) -> int:
        snapshot = self.column.dataset.snapshot
        return snapshot.stored.segments.count_groups(snapshot.runs_of(self.column.index), selection)

    def _bytes(self, rows: RowRanges) -> float:
        """Estimate the stored size of some rows."""
        files = self.column.dataset.files
        counts = np.append(files.table.row_counts, np.zeros(len(files.fresh), np.int64))
        return float((files.sizes * rows.rows_touched(counts, BLOCK_ROWS) / np.maximum(counts, 1)).sum())
