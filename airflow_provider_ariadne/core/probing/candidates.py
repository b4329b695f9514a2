"""The result of a probe: the rows that might pass a predicate, and how each column contributed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from airflow_provider_ariadne.core.lake.files import Mask
from airflow_provider_ariadne.core.planning.plan import ColumnPlan
from airflow_provider_ariadne.core.planning.ranges import RowRanges

_SPREAD = "the keys are spread over {} files. Files written with append(cluster_by={!r}) keep keys together"
_UNDER_OR = ColumnPlan(False, "it is under an OR with a condition that can't prune")


@dataclass(frozen=True)
class Candidates:
    # None if no column could prune.
    rows: RowRanges | None = None
    reasons: dict[str, ColumnPlan] = field(default_factory=dict)
    # The positions of the files that are included only because an index doesn't cover them yet.
    unindexed: frozenset[int] = frozenset()
    notes: tuple[str, ...] = ()

    @classmethod
    def matching(cls, columns: Iterable[str], rows: RowRanges, unindexed: np.ndarray, file_count: int) -> "Candidates":
        """Return the only rows that can pass a test of these columns."""
        reasons = {name: _reason(name, rows, len(unindexed), file_count) for name in columns}
        return cls(rows, reasons, frozenset(unindexed.tolist()))

    @classmethod
    def unpruned(cls, reason: str, columns: Iterable[str]) -> "Candidates":
        return cls(None, dict.fromkeys(columns, ColumnPlan(False, reason)))

    @classmethod
    def abandoned(cls, columns: Iterable[str], present: Mask) -> "Candidates":
        """Return every file, for a probe that stopped early because most of the data has to be read anyway."""
        causes = {name: "planning stopped early, as " + _SPREAD.format("most", name) for name in columns}
        return cls(RowRanges.whole(present), {name: ColumnPlan(False, why) for name, why in causes.items()})

    def rows_among(self, present: Mask) -> RowRanges:
        return self.rows or RowRanges.whole(present)


def intersection(*parts: Candidates) -> Candidates:
    known = [part.rows for part in parts if part.rows]
    return _merged(parts, reduce(RowRanges.__and__, known) if known else None)


def union(*parts: Candidates) -> Candidates:
    if len(known := [part.rows for part in parts if part.rows]) == len(parts):
        return _merged(parts, RowRanges.union(known))
    reasons = ({name: _UNDER_OR if why.pruned else why for name, why in part.reasons.items()} for part in parts)
    return _merged([replace(part, reasons=each) for part, each in zip(parts, reasons, strict=True)], None)


def _merged(parts: Sequence[Candidates], rows: RowRanges | None) -> Candidates:
    """Return the rows with the parts' reasons. A column that was tested twice keeps the reason that pruned."""
    reasons: dict[str, ColumnPlan] = {}
    for part in parts:
        for name, why in part.reasons.items():
            if name not in reasons or (part.rows and (why.pruned or not reasons[name].pruned)):
                reasons[name] = why
    if rows is None:
        return Candidates(None, reasons)
    notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
    return Candidates(rows, reasons, frozenset[int]().union(*(part.unindexed for part in parts)), notes)


def _reason(name: str, rows: RowRanges, unindexed: int, total: int) -> ColumnPlan:
    kept = len(rows.files)
    if not total:
        return ColumnPlan(False, "there are no files to skip")
    if kept == total > 1 and not (unindexed or rows.is_partial):
        return ColumnPlan(False, _SPREAD.format("all", name))
    reason = f"{kept:,} of {total:,} files might match"
    if rows.is_partial:
        reason += f", in {len(rows.starts):,} range(s) of rows"
    if unindexed:
        reason += f"; {unindexed:,} of them are not yet indexed, so update() would help"
    return ColumnPlan(kept < total or rows.is_partial, reason)
