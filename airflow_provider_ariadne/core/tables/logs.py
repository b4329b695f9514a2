"""Detects a table's format and opens its log."""

from collections.abc import Callable
from functools import lru_cache
from importlib.util import find_spec
from typing import Protocol, TypeVar

from airflow_provider_ariadne.core.errors import (
    FilesChangedError,
    InvalidArgumentError,
    StorageError,
    UnsupportedSourceError,
)
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.log.layout import Pairs
from airflow_provider_ariadne.core.log.source import SourcePath
from airflow_provider_ariadne.core.retry import retrying
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.tables.snapshot import TableSnapshot

T = TypeVar("T")
ICEBERG_METADATA = (".metadata.json", ".metadata.json.gz")
# The module that each format imports, and the extra that installs it.
_REQUIREMENTS = {"delta": ("pyroaring", "deltalake"), "iceberg": ("pyiceberg", "pyiceberg")}
_CACHED_TABLES = 32
_ATTEMPTS = 5


class TableLog(Protocol):
    def current_snapshot(self, storage: Storage) -> TableSnapshot:
        """Return the latest snapshot.

        Raises:
            SourceNotFoundError: There is no such table.
            FileNotFoundError: A part of the log is missing, perhaps because it was cleaned up during the read.
        """

    def past_files(self, storage: Storage) -> set[str]:
        """Return the URLs of the data files that the log remembers from earlier versions. Some may be current too."""


def current_snapshot(storage: Storage, definition: Definition, path: SourcePath) -> TableSnapshot:
    """Return the latest snapshot of an index's table."""
    if path.name and not dict(definition.options).get("catalog"):
        raise InvalidArgumentError(f"The table {path.name} is found by its name, so keep 'catalog' in read_options.")
    return _read(storage, path.url, _open_log(definition.format, path.url, definition.options).current_snapshot)


def dropped_files(storage: Storage, definition: Definition, table: TableSnapshot) -> list[str]:
    """Return the URLs of the table's data files that are still in storage, but not in its current snapshot.

    The log knows those outside the table's folder. The folder shows those that the log has forgotten, and change data.
    """

    def skip(parent: str, name: str) -> bool:
        is_hidden = name[0] == "." or (name[0] == "_" and "=" not in name and name != "_change_data")
        return is_hidden or (definition.format, parent, name) == ("iceberg", table.location, "metadata")

    path, current = definition.sources[0], table.files.keys() | table.delete_files
    past = _read(storage, path.url, _open_log(definition.format, path.url, definition.options).past_files) - current
    listed = {url for url in storage.list(table.location, skip) if url.endswith(".parquet")} - current
    return sorted(listed.union(storage.stat_existing(past - listed)))


def named_table(storage: Storage, catalog: str, name: str) -> SourcePath:
    """Look up a table in an Iceberg catalog, and return it as a source."""
    log = _open_log("iceberg", name, (("catalog", catalog),))
    return SourcePath(_read(storage, name, log.current_snapshot).location, name=name)


def _read(storage: Storage, table: str, read: Callable[[Storage], T]) -> T:
    """Read from a log, starting again if the table's own cleanup deletes a file meanwhile."""
    try:
        return retrying(lambda: read(storage), (FileNotFoundError, FilesChangedError), _ATTEMPTS)
    except FileNotFoundError as error:
        raise StorageError(f"The log of the table {table} is incomplete ({error}). Restore its files.") from None


@lru_cache(_CACHED_TABLES)
def _open_log(format_: str, table: str, options: Pairs) -> TableLog:
    """Return the table's log. It is cached, so that a process doesn't read an unchanged table again."""
    module, extra = _REQUIREMENTS[format_]
    if not find_spec(module):
        raise UnsupportedSourceError(
            f"The table {table} needs an extra: pip install 'airflow-provider-ariadne[{extra}]'."
        )
    if format_ == "delta":
        from airflow_provider_ariadne.core.tables.delta.table import DeltaLog

        return DeltaLog(table)
    from airflow_provider_ariadne.core.tables.iceberg.location import IcebergCatalogTable, IcebergFolderTable

    catalog, guess_version = dict(options).get("catalog"), ("guess_version", "true") in options
    return IcebergCatalogTable(catalog, table) if catalog else IcebergFolderTable(table, guess_version)


def table_format_at(storage: Storage, folder: str) -> str | None:
    """Return "delta" or "iceberg" if the folder is the root of such a table, and otherwise None."""
    names = storage.folders(folder)
    # Hudi can keep the other formats' logs too, which lag behind its own.
    if ".hoodie" in names:
        return None
    if "_delta_log" in names:
        return "delta"
    return "iceberg" if "metadata" in names and has_iceberg_metadata(storage, folder) else None


def has_iceberg_metadata(storage: Storage, folder: str) -> bool:
    return any(url.endswith(ICEBERG_METADATA) for url in storage.list(f"{folder}/metadata"))
