"""What a probe found for each leaf of a predicate, and the candidate rows that follow from all of it."""

from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from airflow_provider_ariadne.core.expressions.tree import Opaque
from airflow_provider_ariadne.core.lake.files import Mask
from airflow_provider_ariadne.core.planning.plan import ColumnPlan
from airflow_provider_ariadne.core.planning.ranges import RowRanges

_SPREAD = "the keys are spread over {} files. Files written with append(cluster_by={!r}) keep keys together"


@dataclass(frozen=True, eq=False)
class Matches:
    """The only rows that can pass a test of these columns."""

    columns: tuple[str, ...]
    rows: RowRanges
    # The positions of the files that are included only because an index doesn't cover them yet.
    unindexed: np.ndarray
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Abandoned:
    """The probe stopped early, because most of the data has to be read anyway."""

    columns: tuple[str, ...]


@dataclass(frozen=True)
class Intersection:
    parts: tuple["Evidence", ...]


@dataclass(frozen=True)
class Union:
    parts: tuple["Evidence", ...]


Evidence = Opaque | Matches | Abandoned | Intersection | Union


@dataclass(frozen=True)
class Candidates:
    """The rows that a query has to read, and how each column contributed."""

    # None if no column could prune.
    rows: RowRanges | None = None
    reasons: dict[str, ColumnPlan] = field(default_factory=dict)
    unindexed: frozenset[int] = frozenset()
    notes: tuple[str, ...] = ()

    def rows_among(self, present: Mask) -> RowRanges:
        return self.rows or RowRanges.whole(present)


def combine(evidence: Evidence, present: Mask) -> Candidates:
    """Intersect and unite the evidence, over the files that are present."""
    match evidence:
        case Opaque(reason, columns):
            return Candidates(None, dict.fromkeys(columns, ColumnPlan(False, reason)))
        case Abandoned(columns):
            causes = {name: "planning stopped early, as " + _SPREAD.format("most", name) for name in columns}
            return Candidates(RowRanges.whole(present), {name: ColumnPlan(False, why) for name, why in causes.items()})
        case Matches():
            reasons = {name: _reason(name, evidence, int(np.count_nonzero(present))) for name in evidence.columns}
            return Candidates(evidence.rows, reasons, frozenset(evidence.unindexed.tolist()), evidence.notes)
    parts = [combine(part, present) for part in evidence.parts]
    known = [part.rows for part in parts if part.rows is not None]
    is_useless = isinstance(evidence, Union) and len(known) < len(parts)
    useless = ColumnPlan(False, "it is under an OR with a condition that can't prune")
    merged: dict[str, ColumnPlan] = {}
    for part in parts:
        for name, why in part.reasons.items():
            why = useless if is_useless and why.pruned else why
            if name not in merged or (part.rows is not None and (why.pruned or not merged[name].pruned)):
                merged[name] = why
    if is_useless or (isinstance(evidence, Intersection) and not known):
        return Candidates(None, merged)
    rows = RowRanges.union(known) if isinstance(evidence, Union) else reduce(RowRanges.__and__, known)
    notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
    return Candidates(rows, merged, frozenset[int]().union(*(part.unindexed for part in parts)), notes)


def _reason(name: str, matches: Matches, total: int) -> ColumnPlan:
    kept, unindexed, is_partial = len(matches.rows.files), len(matches.unindexed), matches.rows.is_partial
    if not total:
        return ColumnPlan(False, "there are no files to skip")
    if kept == total > 1 and not (unindexed or is_partial):
        return ColumnPlan(False, _SPREAD.format("all", name) if total > 1 else f"{kept} of {total} files might match")
    reason = f"{kept:,} of {total:,} files might match"
    if is_partial:
        reason += f", in {len(matches.rows.starts):,} range(s) of rows"
    if unindexed:
        reason += f"; {unindexed:,} of them are not yet indexed, so update() would help"
    return ColumnPlan(kept < total or is_partial, reason)
