"""Detects a table's format and opens its log."""

from collections.abc import Callable
from functools import lru_cache
from importlib.util import find_spec
from typing import Protocol, TypeVar

from airflow_provider_ariadne.core.errors import FilesChangedError, StorageError, UnsupportedSourceError
from airflow_provider_ariadne.core.log.definition import Definition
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


def current_snapshot(storage: Storage, definition: Definition, path: SourcePath) -> TableSnapshot:
    """Return the latest snapshot of an index's table."""
    options = dict(definition.options)
    log = _open_log(definition.format, path.url, options.get("catalog", ""), options.get("guess_version") == "true")
    return _read(path.url, lambda: log.current_snapshot(storage))


def named_table(storage: Storage, catalog: str, name: str) -> SourcePath:
    """Look up a table in an Iceberg catalog, and return it as a source."""
    log = _open_log("iceberg", name, catalog, False)
    return SourcePath(_read(name, lambda: log.current_snapshot(storage)).location, name=name)


def _read(table: str, read: Callable[[], T]) -> T:
    """Read from a log, starting again if the table's own cleanup deletes a file meanwhile."""
    try:
        return retrying(read, (FileNotFoundError, FilesChangedError), _ATTEMPTS)
    except FileNotFoundError as error:
        raise StorageError(f"The log of the table {table} is incomplete ({error}). Restore its files.") from None


@lru_cache(_CACHED_TABLES)
def _open_log(format_: str, table: str, catalog: str, guess_version: bool) -> TableLog:
    """Return the table's log. It is cached, so that a process doesn't read an unchanged table again."""
    module, extra = _REQUIREMENTS[format_]
    if not find_spec(module):
        raise UnsupportedSourceError(
            f"The table {table} needs an extra: pip install 'airflow-provider-ariadne[{extra}]'."
        )
    if format_ == "delta":
        from airflow_provider_ariadne.core.tables.delta.table import DeltaLog

        return DeltaLog(table)
    from airflow_provider_ariadne.core.tables.iceberg.location import IcebergFolder, IcebergName

    return IcebergName(catalog, table) if catalog else IcebergFolder(table, guess_version)


def table_format_at(storage: Storage, folder: str) -> str | None:
    names = storage.folders(folder)
    # Hudi can keep the other formats' logs too, which lag behind its own.
    if ".hoodie" in names:
        return None
    if "_delta_log" in names:
        return "delta"
    is_iceberg = "metadata" in names and any(
        url.endswith(ICEBERG_METADATA) for url in storage.list(f"{folder}/metadata")
    )
    return "iceberg" if is_iceberg else None
