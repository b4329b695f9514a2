"""The arguments of every job. DAG files import this, so nothing heavy is imported here."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Union, get_args

from msgspec import Struct

from airflow_provider_ariadne.core.errors import InvalidArgumentError, SparkUnavailableError
from airflow_provider_ariadne.core.jobs import results, wire
from airflow_provider_ariadne.core.reports import Advice, CompactReport, PurgeReport, VacuumReport

if TYPE_CHECKING:
    from airflow_provider_ariadne.core.definitions import IndexDefinition
    from airflow_provider_ariadne.core.keys.given import Keys
    from airflow_provider_ariadne.core.kinds.specs import ColumnSpec
    from airflow_provider_ariadne.core.schema.model import Schema
else:
    # `wire` restores these from their tags, so msgspec must pass them through.
    ColumnSpec = IndexDefinition = Keys = Schema = Any

OUTPUT_FORMATS = ("parquet", "csv", "json")


R = TypeVar("R", bound=results.Result)


class Job(Struct, Generic[R], frozen=True, tag=True):
    """A unit of work for `runner.run`, whose result has the type `R`."""

    @property
    def name(self) -> str:
        return type(self).__name__.removesuffix("Job").lower()

    def to_json(self) -> str:
        return wire.dumps(self)

    @staticmethod
    def from_json(text: str) -> "Job":
        any_job: Any = Union[*(job for base in (Job, IndexJob, ScanJob, UpdateJob) for job in base.__subclasses__())]
        return wire.loads(text, any_job)

    @classmethod
    def result_type(cls) -> type[R]:
        return get_args(cls.__orig_bases__[0])[0]  # type: ignore[attr-defined]


class NeedsSubmitError(SparkUnavailableError):
    """The job needs Spark, and the connection provides it only through spark-submit.

    If the job has already committed part of its work, `remaining` is the job that finishes it.
    """

    remaining: Job | None = None


class IndexJob(Job[R], frozen=True):
    index_name: str


class CreateJob(IndexJob[results.CreateResult], frozen=True):
    """The arguments of `IndexCatalog.create`."""

    format: str | None = None
    sources: Sequence[str] = ()
    schema: Schema | str | None = None
    read_options: Mapping[str, Any] | None = None
    columns: Sequence[ColumnSpec] = ()
    allow_schema_mismatch: bool = False
    exclude: Sequence[str] = ()
    sync: bool = False


class AdviseJob(Job[results.ReportResult[Advice]], frozen=True):
    """The arguments of `IndexCatalog.advise`."""

    source: str
    columns: Sequence[str] = ()
    format: str | None = None
    exclude: Sequence[str] = ()
    schema: str | None = None
    read_options: Mapping[str, Any] | None = None


class FileCounts(Struct, frozen=True):
    added: int = 0
    changed: int = 0
    removed: int = 0


class UpdateJob(IndexJob[results.UpdateResult], frozen=True):
    """The arguments of `Index.update`."""

    engine: str = "auto"
    quiet_period: float = 0
    marker: str | None = None
    rebuild: bool = False
    # Files that the task had already committed when it handed the rest to spark-submit.
    committed: FileCounts = FileCounts()


class RefreshJob(UpdateJob, frozen=True, kw_only=True):
    """Applies a definition, updates the index, and then vacuums and compacts it if that is due."""

    definition: IndexDefinition
    # In seconds. None means never.
    compact_interval: float | None
    vacuum_interval: float | None
    retention_hours: float
    # Changes to the definition that the task had already made when it handed the rest to spark-submit.
    applied: Sequence[str] = ()

    @classmethod
    def result_type(cls) -> type[results.RefreshResult]:
        return results.RefreshResult


class CompactJob(IndexJob[results.ReportResult[CompactReport]], frozen=True):
    pass


class VacuumJob(IndexJob[results.ReportResult[VacuumReport]], frozen=True):
    retention_hours: float


class PurgeJob(IndexJob[results.ReportResult[PurgeReport]], frozen=True):
    pass


class VerifyJob(IndexJob[results.VerifyResult], frozen=True):
    pass


class DeleteFilesJob(IndexJob[results.DeleteFilesResult], frozen=True):
    paths: Sequence[str]


class DropJob(IndexJob[results.DropResult], frozen=True):
    missing_ok: bool = False


class KeyFile(Struct, frozen=True, tag=True):
    """Keys in a Parquet, CSV or JSON file, or in a folder of them."""

    path: str
    # Maps each column of the index to a column of the key file.
    on: Mapping[str, str]
    format: str | None = None

    def __post_init__(self) -> None:
        if not self.on:
            raise InvalidArgumentError("`on` needs at least one column.")


Parameters = dict[str, Any] | list[Any] | None


class KeyQuery(Struct, frozen=True, tag=True):
    """Keys from a Spark SQL query. For a lookup, an empty `on` means all of its columns."""

    sql: str
    on: Mapping[str, str] = {}
    parameters: Parameters = None


class KeyValues(Struct, frozen=True, tag=True):
    """In-memory keys, as `Scan.lookup` takes them. For a lookup, an empty `on` means all of their columns."""

    values: Keys
    on: Mapping[str, str] = {}


KeySource = KeyFile | KeyQuery | KeyValues


class Destination(Struct, frozen=True):
    """Where and how a query's rows are written."""

    path: str
    format: str = "parquet"
    partition_by: Sequence[str] = ()
    escape_formulas: bool = True

    def __post_init__(self) -> None:
        if self.format not in OUTPUT_FORMATS:
            raise InvalidArgumentError(
                f"Unknown output format {self.format!r}. Use one of: {', '.join(OUTPUT_FORMATS)}."
            )


class ScanJob(IndexJob[R], frozen=True, kw_only=True):
    """The rows and columns of an index that a join or a lookup reads."""

    select: Sequence[str] = ()
    where: str | None = None
    all_versions: bool = False
    with_source: bool = False
    as_of: Any = None


class JoinJob(ScanJob[results.JoinResult], frozen=True):
    """Joins keys, as the left side, with an index's data, and writes the rows to `output`."""

    keys: KeySource
    output: Destination
    how: str = "inner"
    engine: str = "auto"
    as_of_column: str | None = None

    def __post_init__(self) -> None:
        if self.engine not in ("auto", "arrow", "spark"):
            raise InvalidArgumentError(f"Unknown engine {self.engine!r}. Use one of: auto, arrow, spark.")
        if not self.keys.on:
            raise InvalidArgumentError("`on` needs at least one column.")


class LookupJob(ScanJob[results.LookupResult], frozen=True):
    """Fetches the rows of some keys, or all that pass `where`. They are written to `output`, or else returned."""

    keys: KeySource | None
    output: Destination | None = None
    max_rows: int = 100


class SqlJob(Job[results.SqlResult], frozen=True):
    """Runs a Spark SQL statement. `output` is required unless the statement itself writes."""

    query: str
    parameters: Parameters = None
    output: Destination | None = None


class FetchJob(Job[results.FetchResult], frozen=True):
    """Runs a Spark SQL statement, and returns its first `limit` rows."""

    query: str
    parameters: Parameters
    limit: int


class ArrivalsJob(IndexJob[results.ArrivalsResult], frozen=True):
    """Checks whether at least `min_files` complete files are waiting to be indexed."""

    min_files: int = 1
    quiet_period: float = 0
    marker: str | None = None
    # Given by an asset watcher, for which removed files and new columns count too: the fingerprints of the changes for
    # which it has already fired.
    announced: Sequence[str] | None = None


class FreshnessJob(IndexJob[results.FreshnessResult], frozen=True):
    """Checks whether an update with these arguments would have nothing to do, and the data is recent enough."""

    quiet_period: float = 0
    marker: str | None = None
    max_data_age: float | None = None


class KeysPresentJob(IndexJob[results.KeysPresentResult], frozen=True):
    """Checks whether every value in `keys` occurs in the rows that a lookup of `keys` returns."""

    keys: Keys
