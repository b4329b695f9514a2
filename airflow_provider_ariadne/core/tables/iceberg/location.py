"""Finds a table's newest metadata, in its folder or in a catalog."""

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NoReturn

from pyiceberg import exceptions
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.io import PY_IO_IMPL, FileIO, InputFile, InputStream
from pyiceberg.serializers import FromInputFile
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.utils.config import Config

from airflow_provider_ariadne.core.errors import (
    AriadneError,
    SourceNotFoundError,
    StorageError,
    UnsupportedSourceError,
)
from airflow_provider_ariadne.core.storage.base import Stat
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.tables.iceberg.manifests import Manifests, file_url
from airflow_provider_ariadne.core.tables.snapshot import TableSnapshot, unsupported

# `v7` is committed by being there. `00007-<uuid>` is only committed once a catalog points to it.
_METADATA_FILE = re.compile(r"(v\d+|\d+-.*)(\.gz)?\.metadata\.json")
_STORAGE = "ariadne.storage"
_PUBLIC_SETTINGS = ("type", "py-catalog-impl")


class StorageIO(FileIO):
    """Lets pyiceberg read through our `Storage`, so that it needs no credentials of its own."""

    def new_input(self, location: str) -> InputFile:
        return _Input(location, self.properties[_STORAGE])

    def new_output(self, location: str) -> NoReturn:
        raise NotImplementedError("Tables are only read.")

    def delete(self, location: object) -> NoReturn:
        raise NotImplementedError("Tables are only read.")


class _Input(InputFile):
    def __init__(self, location: str, storage: Storage) -> None:
        super().__init__(location)
        self._storage, self._url = storage, file_url(location)

    def __len__(self) -> int:
        return len(self._storage.read(self._url))

    def exists(self) -> bool:
        return self._storage.stat(self._url) is not None

    def open(self, seekable: bool = True) -> InputStream:
        return io.BytesIO(self._storage.read(self._url))


class IcebergFolder:
    """A table's folder, and the snapshot that was last read from it."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._manifests = Manifests()
        self._last: tuple[TableSnapshot, dict[str, Stat]] | None = None

    def newest(self, storage: Storage) -> TableSnapshot:
        """Costs one listing of the metadata folder while nothing is committed."""
        listed = storage.list(f"{self.url}/metadata", lambda _, name: not _METADATA_FILE.fullmatch(name))
        last = self._last
        if last is None or last[1] != listed:
            files = StorageIO({_STORAGE: storage})
            with _failures(self.url):
                location, metadata = self._newest_metadata(files, listed)
                last = self._last = self._manifests.snapshot(files, location, metadata), listed
        return last[0]

    def _newest_metadata(self, files: FileIO, listed: Mapping[str, Stat]) -> tuple[str, TableMetadata]:
        if not listed:
            raise SourceNotFoundError(f"There is no Iceberg table at {self.url}. Give the folder that holds metadata/.")
        numbers = {url: _number(url) for url in listed}
        highest = max(numbers.values())
        newest, *rivals = (url for url, number in numbers.items() if number == highest)
        metadata = FromInputFile.table_metadata(files.new_input(newest))
        # A table that was dropped without a purge leaves higher numbers than its successor has.
        last_written = max(listed, key=lambda url: (listed[url].changed_at, numbers[url]))
        other = metadata if last_written == newest else FromInputFile.table_metadata(files.new_input(last_written))
        if rivals or other.table_uuid != metadata.table_uuid:
            raise UnsupportedSourceError(
                f"Only its catalog knows whether {newest} or {(rivals or [last_written])[0]} is the current metadata. "
                "Create the index with the table's name as its source, and read_options={'catalog': <name>}."
            )
        return newest, metadata


class IcebergName:
    """A table in a catalog of pyiceberg's own configuration, and the snapshot that was last read from it."""

    def __init__(self, catalog: str, name: str) -> None:
        self.catalog, self.name = catalog, name
        self._manifests = Manifests()
        self._last: TableSnapshot | None = None

    def newest(self, storage: Storage) -> TableSnapshot:
        """Costs one request to the catalog while nothing is committed."""
        with _catalog_failures(self.catalog, self.name), _failures(self.name):
            table = _catalog(self.catalog, storage).load_table(self.name)
        last = self._last
        if last is None or last.version != table.metadata_location:
            with _failures(self.name):
                files = StorageIO({_STORAGE: storage})
                last = self._last = self._manifests.snapshot(files, table.metadata_location, table.metadata)
        return last


def _number(url: str) -> int:
    return int(re.findall(r"\d+", url.rpartition("/")[2])[0])


def _settings(catalog: str) -> dict[str, Any]:
    return Config().get_catalog_config(catalog.lower()) or {}


@lru_cache(8)
def _catalog(name: str, storage: Storage) -> Catalog:
    ours: dict[str, Any] = {
        PY_IO_IMPL: f"{__name__}.{StorageIO.__name__}",
        _STORAGE: storage,
        "init_catalog_tables": "false",
    }
    return load_catalog(name, **_settings(name) | ours)


@contextmanager
def _failures(table: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise SourceNotFoundError(f"A metadata file of the table {table} is missing: {error}") from None
    except (exceptions.ValidationError, NotImplementedError) as error:
        cause = " ".join(str(error).partition("[type=")[0].split())
        raise unsupported(table, f"its metadata, of which pyiceberg says {cause!r},") from None


@contextmanager
def _catalog_failures(catalog: str, table: str) -> Iterator[None]:
    try:
        yield
    except AriadneError:
        raise
    except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
        raise SourceNotFoundError(f"The Iceberg catalog {catalog!r} has no table {table!r}.") from None
    except Exception as error:  # Each kind of catalog raises its own client's errors, which may quote its settings.
        cause = str(error).partition("\n")[0]
        for secret in sorted(_private_values(_settings(catalog)), key=len, reverse=True):
            cause = cause.replace(secret, "***")
        raise StorageError(
            f"Can't load {table!r} from the Iceberg catalog {catalog!r} ({cause}). pyiceberg takes a catalog's "
            "settings from .pyiceberg.yaml and from PYICEBERG_CATALOG__<NAME>__<SETTING> variables."
        ) from None


def _private_values(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _private_values(value)
        elif value and name not in _PUBLIC_SETTINGS:
            yield str(value)
