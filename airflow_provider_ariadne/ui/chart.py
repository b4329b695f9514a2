"""Computes the history chart's geometry, in percent of its area."""

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_provider_ariadne.core.log.manifest import Commit

# Bars are never wider than they would be with this many commits.
_MIN_SLOTS = 12
# Keeps one changed file among hundreds visible.
_MIN_HEIGHT = 4


@dataclass(frozen=True)
class Bar:
    commit: Commit
    x: float
    width: float
    # (kind of change, y, height), from the bottom up.
    pieces: tuple[tuple[str, float, float], ...]


@dataclass(frozen=True)
class Chart:
    max_files: int
    bars: list[Bar]


def chart(commits: Sequence[Commit]) -> Chart:
    """Lay out a stacked bar for each commit, oldest first."""
    max_files = max((commit.file_count + commit.files_removed for commit in commits), default=0)
    slot = 100 / max(len(commits), _MIN_SLOTS)
    bars = []
    for position, commit in enumerate(commits):
        counts = {
            "kept": commit.file_count - commit.files_added - commit.files_changed,
            "changed": commit.files_changed,
            "added": commit.files_added,
            "removed": commit.files_removed,
        }
        heights = {kind: 100 * count / max_files for kind, count in counts.items() if count > 0}
        raised = {kind: max(height, _MIN_HEIGHT) for kind, height in heights.items()}
        # Shrink the tallest piece by as much as the others were enlarged, to keep the bar's total height.
        if heights:
            tallest = max(heights, key=heights.__getitem__)
            raised[tallest] = max(raised[tallest] - sum(raised.values()) + sum(heights.values()), _MIN_HEIGHT)
        pieces, y = [], 100.0
        for kind, height in raised.items():
            y -= height
            pieces.append((kind, round(y, 2), round(height, 2)))
        bars.append(Bar(commit, round(slot * (position + 0.1), 2), round(slot * 0.8, 2), tuple(pieces)))
    return Chart(max_files, bars)
