"""A query as the user built it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from airflow_provider_ariadne.core.engines.spark.session import SparkProvider
from airflow_provider_ariadne.core.keys.binding import GivenKeys
from airflow_provider_ariadne.core.lake.recent import RecentDataset
from airflow_provider_ariadne.core.log.snapshot import StoredIndex
from airflow_provider_ariadne.core.planning.cover import Resources

if TYPE_CHECKING:
    from pyspark.sql import Column


@dataclass(frozen=True)
class ScanSpec:
    stored: StoredIndex
    spark: SparkProvider
    columns: tuple[str, ...] = ("*",)
    predicates: tuple[str, ...] = ()
    # Predicates given as PySpark Columns, which only Spark can read.
    filters: "tuple[Column, ...]" = ()
    keys: GivenKeys | None = None
    using: tuple[str, ...] | None = None
    lists_files: bool = True
    # How many seconds old the commit and the listing may be. All the scans of one `Index` share `recent`.
    max_age: float | None = None
    recent: RecentDataset = field(default_factory=RecentDataset)
    limit: int | None = None
    all_versions: bool = False
    # The time at which a temporal dataset is read, or the other side's column that has a time for each of its rows.
    as_of: object = None
    as_of_column: str | None = None
    with_source: bool = False
    # None if the rows must come from the files, and not from included columns.
    included: Resources | None = field(default_factory=Resources)
    # The SQL statement that the scan is part of, if any.
    sql: str = ""

    @property
    def needs_file_scan(self) -> bool:
        """Whether the query may ask Spark where a row lies, which only Spark's own scan can tell."""
        return bool(self.filters) or any(
            sign in text.lower() for text in (self.sql, *self.predicates) for sign in ("input_file_", "_metadata")
        )
