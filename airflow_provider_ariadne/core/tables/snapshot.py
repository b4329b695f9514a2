"""What the log of a Delta or Iceberg table says about its newest snapshot."""

from collections.abc import Iterable, Mapping, Sequence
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
from airflow_provider_ariadne.core.tables.deletes import Deletes


@dataclass(frozen=True)
class TableFile:
    file: DataFile
    # Values that all its rows have, by the column's identity. They override what the file stores.
    partition: Mapping[str, pa.Scalar]
    deletes: tuple[Deletes, ...] = ()
    # Those of the values that are times with no offset. They are held as UTC.
    local_times: frozenset[str] = frozenset()

    def in_zone(self, zone: tzinfo) -> "TableFile":
        times = {each: self.partition[each].as_py().replace(tzinfo=zone) for each in self.local_times}
        moved = {each: pa.scalar(time.astimezone(UTC), self.partition[each].type) for each, time in times.items()}
        return replace(self, partition={**self.partition, **moved}) if moved else self

    def mapped(self, schema: TableSchema, layout: Layout, with_deletes: bool) -> "FileMapping":
        """Raises `BadFileError` if a file of that layout can't be one of the table's."""
        constants = {
            each.name: self.partition[each.identity].cast(to_arrow(each.type))
            for each in (schema.columns if self.partition else ())
            if each.identity in self.partition
        }
        return FileMapping(bind(schema, layout.schema, layout.field_ids), constants, self.deletes * with_deletes)


@dataclass(frozen=True)
class FileMapping:
    """How a data file's stored rows become the table's. Names are the table's top-level columns."""

    bindings: Mapping[str, Binding]
    constants: Mapping[str, pa.Scalar]
    deletes: tuple[Deletes, ...]

    def stored_name(self, name: str) -> str | None:
        """None if the column's values don't come from the file."""
        return None if name in self.constants else self.bindings[name].stored_name

    def stored_names(self, names: Sequence[str]) -> list[str]:
        return [stored for name in names if (stored := self.stored_name(name)) is not None]

    def column(self, stored: pa.Table, name: str) -> pa.Array | pa.ChunkedArray:
        """From rows under the file's own names."""
        if name in self.constants:
            return pa.repeat(self.constants[name], stored.num_rows)
        return project(stored, self.bindings[name])


@dataclass(frozen=True, eq=False)
class TableSnapshot:
    # It changes with every commit.
    version: str
    # The table's folder.
    location: str
    schema: TableSchema
    # By URL.
    files: Mapping[str, TableFile]
    # The URLs of Iceberg's current delete files.
    delete_files: frozenset[str] = frozenset()

    @cached_property
    def stats(self) -> dict[str, Stat]:
        return {url: Stat(each.file.size, each.file.token, 0) for url, each in self.files.items()}

    @cached_property
    def partition_columns(self) -> tuple[str, ...]:
        """In lower case: those that any file has one value for."""
        identities = {identity for each in self.files.values() for identity in each.partition}
        return tuple(each.name.lower() for each in self.schema.columns if each.identity in identities)

    @cached_property
    def with_deletes(self) -> frozenset[str]:
        """The URLs of the files that have deleted rows."""
        return frozenset(url for url, each in self.files.items() if each.deletes)

    @cached_property
    def local_time_columns(self) -> frozenset[str]:
        """In lower case: those whose values depend on the session's time zone."""
        identities = {identity for each in self.files.values() for identity in each.local_times}
        return frozenset(each.name.lower() for each in self.schema.columns if each.identity in identities)

    def in_zone(self, name: str) -> "TableSnapshot":
        """As a session in that time zone sees it."""
        if (zone := zone_named(name)) is None:
            raise UnsupportedSourceError(
                f"The table {self.location} has partition values in local time, and only Java knows the time zone "
                f"{name!r}. Set {TIME_ZONE} to a name such as 'America/Los_Angeles'."
            )
        if zone is UTC:
            return self
        return replace(self, files={url: each.in_zone(zone) for url, each in self.files.items()})

    def has(self, file: DataFile) -> bool:
        return file.url in self.files and self.files[file.url].file == file

    def partition_values(self, name: str, urls: Sequence[str]) -> list[pa.Scalar | None]:
        """None for a file whose rows may differ in the column."""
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
