"""The results of the calls that maintain and describe an index."""

from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any


@dataclass(frozen=True)
class UpdateReport:
    """What an update did.

    Attributes:
        files_added: Files that were new to the index.
        files_changed: Files that were indexed again, as their contents had changed.
        files_removed: Files that were gone.
        engine: "spark" if Spark read any file, else "arrow", or "none".
        version: The index's version afterwards.
        unknown_columns: Fields of the files, at any depth, that a pinned schema leaves out.
        schema_changes: A description of each column that was added, removed or retyped.
        records_dropped: Malformed records of the new files that `mode=DROPMALFORMED` leaves out.
        missing_sources: Sources that don't exist and have never held a file.
    """

    files_added: int
    files_changed: int
    files_removed: int
    engine: str
    version: int
    unknown_columns: list[str]
    schema_changes: list[str]
    records_dropped: int
    missing_sources: list[str]


@dataclass(frozen=True)
class ApplyReport:
    """What applying a definition did to an index, or would do.

    Attributes:
        name: The index's name.
        action: `create`, `change` or `unchanged`.
        changes: A description of each source, exclusion, option, column and schema that comes or goes.
        files_added: Files that the change brings into the dataset.
        files_removed: Indexed files that the change takes out of it.
        files_reindexed: Indexed files that the next update must read again.
        columns_reindexed: The columns whose keys it must read from those files.
        bytes_to_index: The size of the added and the reindexed files.
    """

    name: str
    action: str
    changes: list[str] = field(default_factory=list)
    files_added: int = 0
    files_removed: int = 0
    files_reindexed: int = 0
    columns_reindexed: list[str] = field(default_factory=list)
    bytes_to_index: int = 0


@dataclass(frozen=True)
class Pending:
    """What an update would do.

    Attributes:
        added: New files.
        changed: Files whose contents have changed.
        removed: Files that are gone.
        errors: The error of each unreadable file that hasn't changed since an update tried it.
        waiting: Files that are new or changed, but not yet complete.
        backfill: How many indexed files must be read again, for a new column or a new type.
        bytes: The size of all files that it would read.
        tokens: The change token of each added and changed file.
        missing_sources: Sources that don't exist and have never held a file.
        table_commit: The newest commit of a Delta or Iceberg table, unless an update has seen it.
        newest_file_at: When the newest data file, indexed or not, was written. None if there is no file.
    """

    added: list[str]
    changed: list[str]
    removed: list[str]
    errors: dict[str, str]
    waiting: list[str]
    backfill: int
    bytes: int
    tokens: dict[str, str]
    missing_sources: list[str]
    table_commit: str | None = None
    newest_file_at: datetime | None = None

    @property
    def unreadable(self) -> list[str]:
        """The files in `errors`."""
        return sorted(self.errors)

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to index or to forget."""
        return not (self.added or self.changed or self.removed or self.backfill or self.table_commit)


@dataclass(frozen=True)
class AppendReport:
    """How many files an append wrote, and the index's version afterwards."""

    files_added: int
    version: int


@dataclass(frozen=True)
class CompactReport:
    """The index's segments before and after a compaction, and its version afterwards."""

    segments_before: int
    segments_after: int
    version: int


@dataclass(frozen=True)
class VacuumReport:
    """What a vacuum deleted, and the index's version afterwards."""

    files_deleted: int
    bytes_deleted: int
    version: int


@dataclass(frozen=True)
class PurgeReport(VacuumReport):
    """What a purge deleted from the index, and where a Delta or Iceberg table still stores rows that no query returns.

    Attributes:
        dropped_files: Data files that are in storage, but not in the table's current snapshot.
        files_with_deleted_rows: Current data files whose deleted rows are only hidden. Their keys stay in the index.
        retained_file_count: The length of both lists together. A task or a command shortens the lists.
    """

    dropped_files: list[str]
    files_with_deleted_rows: list[str]
    retained_file_count: int


@dataclass(frozen=True)
class VerifyReport:
    """Whether an index matches its checksums and its data, the problems found, and the number of files read."""

    ok: bool
    problems: list[str]
    files_checked: int


@dataclass(frozen=True)
class IndexSummary:
    """An index as of its last commit.

    Attributes:
        name: The index's name.
        format: The file format.
        sources: The folders and globs that it watches.
        columns: The names of the indexed columns, by kind.
        file_count: The readable files that updates have seen.
        data_bytes: The total size of those files.
        index_bytes: The size of the index files that this version uses.
        segment_count: The number of segment files that hold its keys.
        version: The number of its newest commit.
        last_update: When the set of files last changed.
        data_version: The version in which the set of files last changed.
        uid: A unique id, which changes if the index is removed and created again.
        total_added: The files added over its life.
        total_changed: The files changed over its life.
        total_removed: The files removed over its life.
        exclude: Globs of the paths that are never data.
        files_taken_out: The files that `delete_files` took out. Each is included again if it changes.
        is_schema_pinned: Whether the schema was given by the user, rather than inferred from the files.
        left_out_columns: Fields of the files, at any depth, that a pinned schema leaves out.
    """

    name: str
    format: str
    sources: list[str]
    columns: dict[str, list[str]]
    file_count: int
    data_bytes: int
    index_bytes: int
    segment_count: int
    version: int
    last_update: datetime | None
    data_version: int
    uid: str
    total_added: int
    total_changed: int
    total_removed: int
    exclude: list[str]
    files_taken_out: list[str]
    is_schema_pinned: bool
    left_out_columns: list[str]

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return asdict(self) | {"last_update": self.last_update and self.last_update.isoformat()}


@dataclass(frozen=True)
class ColumnStats:
    """One column's index: its kind, entries, bytes and sorted runs, and the files whose keys it holds.

    Attributes:
        included: The columns that are stored with its keys, other than those that make up the key.
        included_bytes: Their size, on top of `bytes`.
        included_files: The number of files whose values it holds.
    """

    kind: str
    entries: int
    bytes: int
    runs: int
    files_covered: int
    included: tuple[str, ...] = ()
    included_bytes: int = 0
    included_files: int = 0


@dataclass(frozen=True)
class IndexStats(IndexSummary):
    """The summary, with each column's figures, the number of bad files, and the malformed records left out."""

    column_stats: dict[str, ColumnStats]
    unreadable_files: int
    records_dropped: int


@dataclass(frozen=True)
class ColumnAdvice:
    """Estimates for an index on one column.

    Attributes:
        name: The column, or a dotted path.
        type: The column's type.
        kind: `regular`, `bloom`, `range` or `text`. A `partition` column prunes with no index.
        distinct_keys: How many values it has. For a text index, this and the shares are about words.
        index_bytes: The size of its index of that kind.
        share_1: The share of the lake's bytes, from 0 to 1, that a lookup of one of those values reads on average.
        share_100: The same for 100 values taken at random.
        share_10000: The same for 10,000.
    """

    name: str
    type: str
    kind: str
    distinct_keys: int
    index_bytes: int
    share_1: float
    share_100: float
    share_10000: float


@dataclass(frozen=True)
class IncludeAdvice:
    """Estimates of what `include` adds to an index: `entry_bytes`, and the `column_bytes` of each included column.

    Attributes:
        entry_bytes: The size of the rows' positions and of an integer key. A string key adds its own column's bytes.
        column_bytes: The size of each top-level column's values.
    """

    entry_bytes: int
    column_bytes: dict[str, int]


@dataclass(frozen=True)
class Advice:
    """What an index on a source would cost and save.

    Attributes:
        source: The folder or glob.
        format: The file format.
        file_count: How many files it has.
        data_bytes: The total size of those files.
        sampled_bytes: The size of the sample behind the estimates.
        columns: Each column's estimates. The most selective column comes first.
        command: The `ariadne create` command for the columns that are worth an index. None if none is.
        include: The size of including columns. None if no rows were sampled.
    """

    source: str
    format: str
    file_count: int
    data_bytes: int
    sampled_bytes: int
    columns: list[ColumnAdvice]
    command: str | None
    include: IncludeAdvice | None = None
