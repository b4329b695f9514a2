"""Detects a table's format and opens its log."""

from functools import lru_cache
from importlib.util import find_spec
from typing import Protocol

from airflow_provider_ariadne.core.errors import UnsupportedSourceError
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.log.source import SourcePath
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.tables.snapshot import TableSnapshot

ICEBERG_METADATA = (".metadata.json", ".metadata.json.gz")
_MODULES = {"delta": ("deltalake", "pyroaring"), "iceberg": ("pyiceberg",)}
_REMEMBERED_TABLES = 32


class TableLog(Protocol):
    def newest(self, storage: Storage) -> TableSnapshot:
        """Raises `SourceNotFoundError` if there is no such table."""


def newest_table(storage: Storage, definition: Definition, path: SourcePath) -> TableSnapshot:
    catalog = dict(definition.options).get("catalog", "")
    return table_log(definition.format, path.url, catalog).newest(storage)


@lru_cache(_REMEMBERED_TABLES)
def table_log(format_: str, table: str, catalog: str) -> TableLog:
    """A process keeps it, so that a table which hasn't changed isn't read again."""
    if not all(map(find_spec, _MODULES[format_])):
        raise UnsupportedSourceError(
            f"The table {table} needs an extra: pip install 'airflow-provider-ariadne[{_MODULES[format_][0]}]'."
        )
    if format_ == "delta":
        from airflow_provider_ariadne.core.tables.delta import DeltaLog

        return DeltaLog(table)
    from airflow_provider_ariadne.core.tables.iceberg.location import IcebergFolder, IcebergName

    return IcebergName(catalog, table) if catalog else IcebergFolder(table)


def named_table(storage: Storage, catalog: str, name: str) -> SourcePath:
    """A table in an Iceberg catalog."""
    return SourcePath(table_log("iceberg", name, catalog).newest(storage).location, name=name)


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
