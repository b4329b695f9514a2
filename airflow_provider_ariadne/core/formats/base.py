"""The base class of every file format, so that no other package branches on the format."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from airflow_provider_ariadne.core.errors import BadFileError
from airflow_provider_ariadne.core.log.layout import Layout, Pairs
from airflow_provider_ariadne.core.schema.model import Schema, SparkType
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage


@dataclass(frozen=True)
class ReadSettings:
    """The settings that apply to all of a dataset's files."""

    # The user's read options, normalized by `check_options`. They override whatever is detected in a file.
    options: Pairs = ()
    # Defaults learned from other files, such as the separator. They apply only where a file is ambiguous.
    conventions: Pairs = ()
    # The user's schema, without the file's partition columns. None if the schema is inferred.
    pinned: Schema | None = None
    # Whether the session's Parquet reader widens types, as in reading an int as a long.
    spark_widens: bool = True


@dataclass(frozen=True)
class Inspection:
    layout: Layout
    # The row count, if the file's metadata has one.
    rows: int | None = None
    # The conventions learned from this file: `31/01/2024` shows that the day comes first.
    conventions: Pairs = ()
    # Malformed records that `mode=DROPMALFORMED` leaves out.
    dropped_records: int = 0


class AmbiguousFileError(BadFileError):
    """The file can be parsed in two ways. It is inspected again once other files have shown their conventions."""


@dataclass(frozen=True)
class SparkScan:
    """The schema, options and SQL with which Spark reads some files. Files with equal scans share one read.

    Each wanted column is its entry in `columns`, or else the reader's column of that name, or else NULL, and is then
    cast to the wanted type. Spark casts structs by position, so they must have the wanted fields in the wanted order.
    """

    schema: Schema
    options: Pairs
    # Spark SQL over the reader's columns, by the wanted column's name.
    columns: Pairs = ()
    # Spark SQL that is true for the reader's rows that are records.
    condition: str = ""


class Format(ABC):
    # The name of Spark's data source.
    name: str
    # Whether a file states its types. If not, an inspection reads all of it, and a file may grow as it is read.
    is_typed = False
    # Whether Spark gives `_metadata.row_index`, so that the index can address blocks of rows.
    has_row_numbers = False
    is_read_by_arrow = False
    # Whether Spark sorts inferred fields by name.
    sorts_fields = False
    # The type that Spark gives a column in which no file has a value.
    empty_type: str

    @abstractmethod
    def check_options(self, given: Mapping[str, str]) -> dict[str, str]:
        """Validate and normalize the user's read options. Raise `InvalidArgumentError` for an unsafe one."""

    def check_schema(self, pinned: Schema) -> None:  # noqa: B027
        """Raise `InvalidArgumentError` for a user's schema that the format can't hold."""

    @abstractmethod
    def inspect(self, storage: Storage, file: DataFile, settings: ReadSettings) -> Inspection:
        """Infer one file's layout with no JVM, or raise `BadFileError`. Bytes past `file.size` are ignored.

        The layout has all of the file's columns, even those that a pinned schema leaves out. Under a pinned schema,
        a value that doesn't fit is an error. A file with no records is valid, and its columns are `void`.
        """

    @abstractmethod
    def widen(self, first: SparkType, second: SparkType) -> SparkType | None:
        """Return the observed type that holds the values of both, in either order, or None if they conflict.

        They differ, neither is `void`, and they are not both structs, both arrays or both maps.
        """

    @abstractmethod
    def spark_scan(self, layout: Layout, wanted: Schema, settings: ReadSettings) -> SparkScan:
        """Return the scan that gives the wanted columns, less partition columns, from files of this layout."""

    @abstractmethod
    def write_options(self, settings: ReadSettings) -> dict[str, str]:
        """Return the Spark writer options under which a file reads back as the same rows."""
