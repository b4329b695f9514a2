"""What each job returns. DAG files import this, so nothing heavy is imported here."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from airflow_provider_ariadne.core.reports import UpdateReport

if TYPE_CHECKING:
    from airflow_provider_ariadne.core.planning.plan import Plan

T = TypeVar("T")

# Lists in results and messages are truncated to this length.
MAX_LISTED = 20
# Fields that only the provider reads. They stay out of XCom and `--json`.
_INTERNAL_FIELDS = ("lineage", "totals", "done", "announced")


@dataclass(frozen=True)
class Lineage:
    """The URLs that a job read and wrote."""

    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Result:
    """The base of all job results. Each is small enough for XCom."""

    lineage: Lineage = Lineage()

    def to_dict(self) -> dict[str, object]:
        """Return the fields for XCom, metrics and `--json`, with those of a nested `report` flattened in."""
        fields = {name: value for name, value in asdict(self).items() if name not in _INTERNAL_FIELDS}
        return fields.pop("report", {}) | fields


@dataclass(frozen=True)
class ReportResult(Result, Generic[T]):
    """The result of a job that only passes on the library's report."""

    report: T


@dataclass(frozen=True)
class CreateResult(Result):
    format: str
    columns: list[str]
    version: int
    # The stored sources, exclusions and columns that the job's arguments don't mention.
    not_named: list[str]


@dataclass(frozen=True)
class FileTotals:
    """How many files were added, changed and removed since the index with this `uid` was created."""

    uid: str
    data_version: int
    added: int
    changed: int
    removed: int


@dataclass(frozen=True)
class UpdateResult(Result):
    report: UpdateReport
    file_count: int
    index_age_seconds: int | None
    totals: FileTotals

    def to_dict(self) -> dict[str, object]:
        fields = super().to_dict()
        return {name: value[:MAX_LISTED] if isinstance(value, list) else value for name, value in fields.items()}


@dataclass(frozen=True)
class RefreshResult(UpdateResult):
    definition_changes: list[str]
    compacted: bool
    files_vacuumed: int


@dataclass(frozen=True)
class VerifyResult(Result):
    ok: bool


@dataclass(frozen=True)
class DeleteFilesResult(Result):
    files_removed: int


@dataclass(frozen=True)
class DropResult(Result):
    dropped: bool


@dataclass(frozen=True)
class ReadStats:
    """How much of the data a query read."""

    files_read: int
    files_total: int
    bytes_read: int
    bytes_total: int
    # Those of the last plan, which is the query's own. Empty for a statement that reads no index.
    route: str
    route_reason: str

    @classmethod
    def of(cls, plans: Sequence["Plan"]) -> Self:
        return cls(
            sum(len(plan.tasks) for plan in plans),
            sum(plan.files_total for plan in plans),
            sum(plan.bytes_read for plan in plans),
            sum(plan.bytes_total for plan in plans),
            *((plans[-1].route, plans[-1].route_reason) if plans else ("", "")),
        )


@dataclass(frozen=True)
class QueryResult(Result):
    report: ReadStats
    # None for a statement that returns no rows.
    rows: int | None
    output_path: str | None
    # CSV cells that `escape_formulas` changed.
    cells_escaped: int


@dataclass(frozen=True)
class JoinResult(QueryResult):
    engine: str


@dataclass(frozen=True)
class LookupResult(QueryResult):
    # None if telling which keys matched would need Spark's casts.
    keys_not_found: int | None
    # The first few of the keys that were not found.
    missing_keys: list[dict[str, object]]
    # None if the rows were written to `output_path`.
    records: list[dict[str, object]] | None

    def to_dict(self) -> dict[str, object]:
        return {name: value for name, value in super().to_dict().items() if name != "records" or value is not None}


@dataclass(frozen=True)
class SqlResult(QueryResult):
    indexes: dict[str, ReadStats]


@dataclass(frozen=True)
class FetchResult(Result):
    # A pyarrow table. It has no columns if the statement returns no rows.
    table: Any


@dataclass(frozen=True)
class CheckResult(Result):
    """The result of a sensor's check. `done` says whether the condition holds."""

    done: bool


@dataclass(frozen=True)
class FreshnessResult(CheckResult):
    pending_files: int
    incomplete_files: int
    unreadable_files: int
    version: int
    index_age_seconds: int | None
    data_age_seconds: int | None


@dataclass(frozen=True)
class ArrivalsResult(FreshnessResult):
    files: int
    first_files: list[str]
    # The fingerprints that an asset watcher passes to its next check.
    announced: list[str]


@dataclass(frozen=True)
class KeysPresentResult(CheckResult):
    keys_found: int
