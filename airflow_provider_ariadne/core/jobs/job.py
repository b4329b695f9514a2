"""Every job, as a value. DAG files import this, so nothing heavy is imported here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, Self, TypeVar

from airflow_provider_ariadne.core.errors import InvalidArgumentError, SparkUnavailableError
from airflow_provider_ariadne.core.jobs import results, wire
from airflow_provider_ariadne.core.kinds.specs import ColumnSpec
from airflow_provider_ariadne.core.reports import Advice, CompactReport, PurgeReport, VacuumReport
from airflow_provider_ariadne.core.schema.model import Schema

if TYPE_CHECKING:
    from airflow_provider_ariadne.core.query.given_keys import Keys

OUTPUT_FORMATS = ("parquet", "csv", "json")


R = TypeVar("R", bound=results.Result)


@dataclass(frozen=True)
class Job(Generic[R]):
    """Work that `runner.run` turns into an `R`."""

    @property
    def name(self) -> str:
        return type(self).__name__.removesuffix("Job").lower()

    def to_json(self) -> str:
        return wire.dumps(self)

    @classmethod
    def from_json(cls, text: str) -> Self:
        return wire.loads(text)


class NeedsSubmitError(SparkUnavailableError):
    """A job needs Spark, which only spark-submit can give. One that has committed a part says what is `left`."""

    left: Job | None = None


@dataclass(frozen=True)
class IndexJob(Job[R]):
    index_name: str


@dataclass(frozen=True)
class CreateJob(IndexJob[results.CreateResult]):
    """The arguments of `IndexCatalog.create`."""

    format: str | None = None
    sources: Sequence[str] = ()
    schema: Schema | str | None = None
    read_options: Mapping[str, object] | None = None
    columns: Sequence[ColumnSpec] = ()
    allow_schema_mismatch: bool = False
    exclude: Sequence[str] = ()
    sync: bool = False


@dataclass(frozen=True)
class AdviseJob(Job[results.ReportResult[Advice]]):
    """The arguments of `IndexCatalog.advise`."""

    source: str
    columns: Sequence[str] = ()
    format: str | None = None
    exclude: Sequence[str] = ()
    schema: str | None = None
    read_options: Mapping[str, object] | None = None


@dataclass(frozen=True)
class FileCounts:
    added: int = 0
    changed: int = 0
    removed: int = 0


@dataclass(frozen=True)
class UpdateJob(IndexJob[results.UpdateResult]):
    """The arguments of `Index.update`."""

    engine: str = "auto"
    quiet_period: float = 0
    marker: str | None = None
    rebuild: bool = False
    # What the task committed before it found that the rest needs spark-submit.
    committed: FileCounts = FileCounts()


@dataclass(frozen=True)
class CompactJob(IndexJob[results.ReportResult[CompactReport]]):
    pass


@dataclass(frozen=True)
class VacuumJob(IndexJob[results.ReportResult[VacuumReport]]):
    retention_hours: float


@dataclass(frozen=True)
class PurgeJob(IndexJob[results.ReportResult[PurgeReport]]):
    pass


@dataclass(frozen=True)
class VerifyJob(IndexJob[results.VerifyResult]):
    pass


@dataclass(frozen=True)
class DeleteFilesJob(IndexJob[results.DeleteFilesResult]):
    paths: Sequence[str]


@dataclass(frozen=True)
class DropJob(IndexJob[results.DropResult]):
    missing_ok: bool = False


@dataclass(frozen=True)
class KeyFile:
    """A file, or a folder of Parquet, CSV or JSON."""

    path: str
    # The key file's column for each of the index's.
    on: Mapping[str, str]
    format: str | None = None

    def __post_init__(self) -> None:
        if not self.on:
            raise InvalidArgumentError("`on` needs at least one column.")


Parameters = dict[str, object] | list[object] | None


@dataclass(frozen=True)
class KeyQuery:
    """The rows of a Spark SQL query. For a lookup, no `on` means all of its columns."""

    sql: str
    on: Mapping[str, str] = field(default_factory=dict)
    parameters: Parameters = None


@dataclass(frozen=True)
class KeyValues:
    """Keys as `Scan.lookup` takes them. For a lookup, no `on` means all of their columns."""

    values: "Keys"
    on: Mapping[str, str] = field(default_factory=dict)


KeySource = KeyFile | KeyQuery | KeyValues


@dataclass(frozen=True)
class Destination:
    """The folder for a query's rows."""

    path: str
    format: str = "parquet"
    partition_by: Sequence[str] = ()
    escape_formulas: bool = True

    def __post_init__(self) -> None:
        if self.format not in OUTPUT_FORMATS:
            raise InvalidArgumentError(
                f"Unknown output format {self.format!r}. Use one of: {', '.join(OUTPUT_FORMATS)}."
            )


@dataclass(frozen=True)
class JoinJob(IndexJob[results.JoinResult]):
    """The keys are the left side."""

    keys: KeySource
    output: Destination
    how: str = "inner"
    select: Sequence[str] = ()
    where: str | None = None
    engine: str = "auto"
    all_versions: bool = False
    with_source: bool = False

    def __post_init__(self) -> None:
        if self.engine not in ("auto", "arrow", "spark"):
            raise InvalidArgumentError(f"Unknown engine {self.engine!r}. Use one of: auto, arrow, spark.")
        if not self.keys.on:
            raise InvalidArgumentError("`on` needs at least one column.")


@dataclass(frozen=True)
class LookupJob(IndexJob[results.LookupResult]):
    """With no `output`, the result holds the rows."""

    keys: KeySource
    output: Destination | None = None
    select: Sequence[str] = ()
    where: str | None = None
    max_rows: int = 100
    all_versions: bool = False
    with_source: bool = False


@dataclass(frozen=True)
class SqlJob(Job[results.SqlResult]):
    """A statement that writes needs no `output`."""

    query: str
    parameters: Parameters = None
    output: Destination | None = None


@dataclass(frozen=True)
class ArrivalsJob(IndexJob[results.ArrivalsResult]):
    """Done once `min_files` complete files are pending."""

    min_files: int = 1
    quiet_period: float = 0
    marker: str | None = None
    # A watcher's marks of the files that have had their event, which don't count.
    announced: Sequence[str] | None = None


@dataclass(frozen=True)
class FreshnessJob(IndexJob[results.FreshnessResult]):
    """Done once an update with these arguments would have nothing to do."""

    quiet_period: float = 0
    marker: str | None = None


@dataclass(frozen=True)
class KeysPresentJob(IndexJob[results.KeysPresentResult]):
    """Done once each value is in some row that matches `keys`, as a lookup means it."""

    keys: Mapping[str, object]
