"""What a query reads, and why."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from airflow_provider_ariadne.core.lake.files import LakeFile

if TYPE_CHECKING:
    from airflow_provider_ariadne.core.formats.parquet.page_map import PageMap

_WAYS = {"pages": "pages of {}", "row groups": "row groups of {}", "scan": "all rows of {}"}


@dataclass(frozen=True, eq=False)
class ReadTask:
    """One file's part in a query."""

    file: LakeFile
    # The bytes that will be fetched. Without a page map they aren't known, and count as the file's size.
    bytes: int
    # Sorted, disjoint [start, stop) pairs of the rows that might match. None is all of them.
    ranges: np.ndarray | None = None
    page_map: "PageMap | None" = None
    # "pages", "row groups" or "scan".
    method: str = "scan"


@dataclass(frozen=True)
class ColumnPlan:
    """Whether a column narrowed a query. `reason` says by how much, or why not and what would help."""

    pruned: bool
    reason: str


@dataclass(frozen=True, repr=False)
class Plan:
    """What a query reads of one index, and why. Printing it gives all of that.

    Attributes:
        index: The index's name.
        tasks: Each file that is read, with its rows, its bytes and the way in which it is read.
        files_total: How many files the dataset has.
        bytes_total: Their size.
        columns: For each column that the query tests, whether it pruned.
        notes: Whatever else decided the plan.
        unindexed: The files that are read only because no update has indexed them yet.
        route: How the rows are read: `pages` (by Arrow in this process), `polars` (a Polars scan in this process),
            `executors` (by pages on Spark's executors), `spark` (Spark's own scan) or `covering` (from the index's
            included columns, so that `tasks` has only the files that it doesn't cover).
        route_reason: Why that route was chosen.
        is_handed_over: Whether Spark gets fetched rows in place of a scan of the files.
    """

    index: str
    tasks: tuple[ReadTask, ...]
    files_total: int
    bytes_total: int
    columns: dict[str, ColumnPlan]
    notes: tuple[str, ...] = ()
    unindexed: tuple[str, ...] = ()
    route: str = ""
    route_reason: str = ""
    is_handed_over: bool = False

    @property
    def files(self) -> list[str]:
        """The URLs of the files that are read, in order."""
        return [task.file.url for task in self.tasks]

    @property
    def bytes_read(self) -> int:
        """The bytes that are fetched from those files. Before a read by pages, it is the most that they can be."""
        return sum(task.bytes for task in self.tasks)

    @property
    def summary(self) -> str:
        """The line that every query logs."""
        return (
            f"Index {self.index!r} reads {len(self.tasks):,} of {self.files_total:,} files "
            f"({self.bytes_read:,} of {self.bytes_total:,} bytes)"
        )

    def __repr__(self) -> str:
        lines = [
            f"{name}: {'pruned' if column.pruned else 'did not prune'}: {column.reason}"
            for name, column in self.columns.items()
        ]
        if any(task.page_map for task in self.tasks):
            counts = Counter(task.method for task in self.tasks)
            ways = (way.format(f"{counts[name]:,} file(s)") for name, way in _WAYS.items() if counts[name])
            lines.append(f"It fetches {', and '.join(ways)}")
        return "\n  ".join([self.summary, *lines, *self.notes, f"Route {self.route}: {self.route_reason}"])
