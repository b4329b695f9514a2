"""The current snapshot of a Delta or Iceberg table, in a form that both formats share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, tzinfo
from functools import cached_property

import pyarrow as pa

from airflow_provider_ariadne.core.errors import UnsupportedSourceError
from airflow_provider_ariadne.core.log.layout import Layout
from airflow_provider_ariadne.core.schema.arrow import to_arrow
from airflow_provider_ariadne.core.schema.columns import Binding, TableSchema, bind, project
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE, zone_named
from airflow_provider_ariadne.core.storage.base import DataFile, Stat
from airflow_provider_ariadne.core.storage.listed import Listed
from airflow_provider_ariadne.core.tables.deletes import Deletes


@dataclass(frozen=True)
class TableFile:
    """A data file of a table, with its partition values and deleted rows."""

    file: DataFile
    # Partition values by column identity. They override what the file stores.
    partition: Mapping[str, pa.Scalar]
    deletes: tuple[Deletes, ...] = ()
    # The identities of the partition timestamps that the log gives with no offset. Until `in_zone` they count as UTC.
    local_times: frozenset[str] = frozenset()

    def in_zone(self, rules: Callable[[int], tzinfo | None]) -> "TableFile":
        """Return the file with its local partition times converted by a time zone's rules for their years."""
        local = {each: self.partition[each].as_py() for each in self.local_times}
        times = {each: time.replace(tzinfo=rules(time.year)) for each, time in local.items()}
        converted = {each: pa.scalar(time.astimezone(UTC), self.partition[each].type) for each, time in times.items()}
        return replace(self, partition={**self.partition, **converted}) if converted else self

    def mapped(self, schema: TableSchema, layout: Layout, with_deletes: bool) -> "FileMapping":
        """Return how to read the file as the table's rows. Raise `BadFileError` if its columns don't fit the table."""
        constants = {
            each.name: self.partition[each.identity].cast(to_arrow(each.type))
            for each in (schema.columns if self.partition else ())
            if each.identity in self.partition
        }
        return FileMapping(bind(schema, layout.schema, layout.field_ids), constants, self.deletes * with_deletes)


@dataclass(frozen=True)
class FileMapping:
    """Maps a data file's columns to the table's top-level columns, by the table's names."""

    bindings: Mapping[str, Binding]
    constants: Mapping[str, pa.Scalar]
    deletes: tuple[Deletes, ...]

    def stored_name(self, name: str) -> str | None:
        """Return the file's name for a column, or None if it is a partition value or the file lacks it."""
        return None if name in self.constants else self.bindings[name].stored_name

    def stored_names(self, names: Sequence[str]) -> list[str]:
        return [stored for name in names if (stored := self.stored_name(name)) is not None]

    def column(self, stored: pa.Table, name: str) -> pa.Array | pa.ChunkedArray:
        """Return one of the table's columns, from rows that were read under the file's own names."""
        if name in self.constants:
            return pa.repeat(self.constants[name], stored.num_rows)
        return project(stored, self.bindings[name])


@dataclass(frozen=True, eq=False)
class TableSnapshot:
    # Opaque, and different after every commit.
    version: str
    # The table's folder.
    location: str
    schema: TableSchema
    # By URL.
    files: Mapping[str, TableFile]
    # The URLs of Iceberg's current delete files.
    delete_files: frozenset[str] = frozenset()
    # When the newest data was written, in epoch seconds.
    written_at: float = 0

    @cached_property
    def stats(self) -> Listed:
        return Listed.of({url: Stat(each.file.size, each.file.token, 0) for url, each in self.files.items()})

    @cached_property
    def partition_columns(self) -> tuple[str, ...]:
        """The lower-case names of the columns that at least one file is partitioned by."""
        identities = {identity for each in self.files.values() for identity in each.partition}
        return tuple(each.name.lower() for each in self.schema.columns if each.identity in identities)

    @cached_property
    def with_deletes(self) -> frozenset[str]:
        """The URLs of the files that have deleted rows."""
        return frozenset(url for url, each in self.files.items() if each.deletes)

    @cached_property
    def local_time_columns(self) -> frozenset[str]:
        """The lower-case names of the partition columns whose values depend on the session's time zone."""
        identities = {identity for each in self.files.values() for identity in each.local_times}
        return frozenset(each.name.lower() for each in self.schema.columns if each.identity in identities)

    def in_zone(self, name: str, rules: Callable[[int], tzinfo | None]) -> "TableSnapshot":
        """Return the snapshot as a Spark session in that time zone reads it."""
        if (zone := zone_named(name)) is None:
            raise UnsupportedSourceError(
                f"The table {self.location} has partition values in local time, and only Java knows the time zone "
                f"{name!r}. Set {TIME_ZONE} to a name such as 'America/Los_Angeles'."
            )
        if zone is UTC:
            return self
        return replace(self, files={url: each.in_zone(rules) for url, each in self.files.items()})

    def has(self, file: DataFile) -> bool:
        return file.url in self.files and self.files[file.url].file == file

    def partition_values(self, name: str, urls: Sequence[str]) -> list[pa.Scalar | None]:
        """Return each file's value of a partition column, or None where the file isn't partitioned by it."""
        identity = next(each.identity for each in self.schema.columns if each.name.lower() == name.lower())
        return [each.partition.get(identity) if each else None for each in map(self.files.get, urls)]


def files_by_url(table: str, files: Iterable[TableFile]) -> dict[str, TableFile]:
    """Return a snapshot's files by URL. Both formats forbid listing a file twice, and an index can't represent it."""
    by_url: dict[str, TableFile] = {}
    for each in files:
        if by_url.setdefault(each.file.url, each) is not each:
            raise UnsupportedSourceError(
                f"The table {table} lists the data file {each.file.url} twice, so its connector repeats those rows. "
                "Roll back the commit that added it again, or overwrite the table with the rows that it should have."
            )
    return by_url


def unsupported(table: str, feature: str) -> UnsupportedSourceError:
    return UnsupportedSourceError(
        f"Can't read the table {table}: {feature} is not supported. Read the table with its own Spark connector."
    )
