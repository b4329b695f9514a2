"""Finds an Iceberg table's current metadata file, in its folder or through a catalog."""

import gzip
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
from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.utils.config import Config

from airflow_provider_ariadne.core.errors import AriadneError, SourceNotFoundError, StorageError, UnsupportedSourceError
from airflow_provider_ariadne.core.storage.base import Stat
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.tables.iceberg.manifests import (
    ManifestReader,
    all_data_files,
    file_url,
    with_manifest_lists,
)
from airflow_provider_ariadne.core.tables.snapshot import TableSnapshot, unsupported

# A Hadoop table's `v7` is committed by being there, and `00007-<uuid>` only once a catalog points to it. A bare
# `<uuid>` is a Hadoop table's uncommitted draft.
_METADATA_FILE = re.compile(r"(v\d+|(?!\d{8}(-\w{4}){3}-\w{12}\.)\d+-.*)(\.gz)?\.metadata\.json")
_USE_THE_CATALOG = (
    "Call create() with the table's name as the source and read_options={'catalog': <name>} "
    "(for an existing index, also its columns and sync=True)."
)
_STORAGE = "ariadne.storage"
_PUBLIC_SETTINGS = ("type", "py-catalog-impl")


class StorageIO(FileIO):
    """Lets pyiceberg read through our `Storage`, so that it needs no credentials of its own."""

    def new_input(self, location: str) -> InputFile:
        return _StorageInputFile(location, self.properties[_STORAGE])

    def new_output(self, location: str) -> NoReturn:
        raise NotImplementedError("Tables are only read.")

    def delete(self, location: object) -> NoReturn:
        raise NotImplementedError("Tables are only read.")


class _StorageInputFile(InputFile):
    def __init__(self, location: str, storage: Storage) -> None:
        super().__init__(location)
        self._storage, self._url = storage, file_url(location)

    def __len__(self) -> int:
        return len(self._storage.read(self._url))

    def exists(self) -> bool:
        return self._storage.stat(self._url) is not None

    def open(self, seekable: bool = True) -> InputStream:
        data = self._storage.read(self._url)
        if self._url.endswith(".gz.metadata.json"):
            data = gzip.compress(with_manifest_lists(gzip.decompress(data)), 0)
        elif self._url.endswith(".metadata.json"):
            data = with_manifest_lists(data)
        return io.BytesIO(data)


class IcebergFolderTable:
    """A table that is found by its folder, with a cache of its latest snapshot."""

    def __init__(self, url: str, guess_version: bool) -> None:
        self.url, self._guess_version = url, guess_version
        self._manifests = ManifestReader()
        self._cached: tuple[TableSnapshot, Mapping[str, Stat]] | None = None

    def current_snapshot(self, storage: Storage) -> TableSnapshot:
        """Return the latest snapshot. While nothing is committed, that takes one listing of the metadata folder."""
        listed, cached = self._list(storage), self._cached
        if cached is None or cached[1] != listed:
            files = StorageIO({_STORAGE: storage})
            with _unsupported_metadata(self.url):
                location, metadata = self._latest_metadata(files, listed)
            try:
                cached = self._cached = self._manifests.snapshot(files, location, metadata), listed
            except FileNotFoundError:
                if file_url(metadata.location) == self.url or storage.list(f"{file_url(metadata.location)}/metadata"):
                    raise
                raise UnsupportedSourceError(
                    f"The Iceberg table at {self.url} was moved from {metadata.location}, and its metadata still has "
                    "the old absolute paths. Move it back, and relocate it with Iceberg's rewrite_table_path."
                ) from None
        return cached[0]

    def past_files(self, storage: Storage) -> set[str]:
        files = StorageIO({_STORAGE: storage})
        return all_data_files(files, self._latest_metadata(files, self._list(storage))[1])

    def _list(self, storage: Storage) -> Mapping[str, Stat]:
        return storage.list(f"{self.url}/metadata", lambda _, name: not _METADATA_FILE.fullmatch(name))

    def _latest_metadata(self, files: FileIO, listed: Mapping[str, Stat]) -> tuple[str, TableMetadata]:
        if not listed:
            raise SourceNotFoundError(f"There is no Iceberg table at {self.url}. Give the folder that holds metadata/.")
        numbers = {url: int(re.findall(r"\d+", url.rpartition("/")[2])[0]) for url in listed}
        highest = max(numbers.values())
        latest, *ties = (url for url, number in numbers.items() if number == highest)
        metadata = FromInputFile.table_metadata(files.new_input(latest))
        is_hadoop_table = all(url.rpartition("/")[2].startswith("v") for url in listed)
        if not self._guess_version and (not is_hadoop_table or "write.metadata.path" in metadata.properties):
            raise UnsupportedSourceError(
                f"The Iceberg table at {self.url} belongs to a catalog, and only that knows its current version. "
                f"{_USE_THE_CATALOG} Or pass read_options={{'guess_version': 'true'}} to read the folder's highest "
                "version, which may be a commit that the catalog refused, or be out of date."
            )
        # A table that was dropped without a purge leaves higher numbers than its successor has.
        last_written = max(listed, key=lambda url: (listed[url].changed_at, numbers[url]))
        other = metadata if last_written == latest else FromInputFile.table_metadata(files.new_input(last_written))
        if ties or other.table_uuid != metadata.table_uuid:
            raise UnsupportedSourceError(
                f"Only its catalog knows whether {latest} or {(ties or [last_written])[0]} is the current metadata. "
                + _USE_THE_CATALOG
            )
        return latest, metadata


class IcebergCatalogTable:
    """A table that is found by its name in a catalog, with a cache of its latest snapshot."""

    def __init__(self, catalog: str, name: str) -> None:
        self.catalog, self.name = catalog, name
        self._manifests = ManifestReader()
        self._cached: TableSnapshot | None = None

    def current_snapshot(self, storage: Storage) -> TableSnapshot:
        """Return the latest snapshot. While nothing is committed, that takes one request to the catalog."""
        table, cached = self._load(storage), self._cached
        if cached is None or cached.version != table.metadata_location:
            files = StorageIO({_STORAGE: storage})
            cached = self._cached = self._manifests.snapshot(files, table.metadata_location, table.metadata)
        return cached

    def past_files(self, storage: Storage) -> set[str]:
        return all_data_files(StorageIO({_STORAGE: storage}), self._load(storage).metadata)

    def _load(self, storage: Storage) -> Table:
        with _catalog_failures(self.catalog, self.name), _unsupported_metadata(self.name):
            return _load_catalog(self.catalog, storage).load_table(self.name)


def _catalog_settings(catalog: str) -> dict[str, Any]:
    return Config().get_catalog_config(catalog.lower()) or {}


@lru_cache(8)
def _load_catalog(name: str, storage: Storage) -> Catalog:
    overrides: dict[str, Any] = {
        PY_IO_IMPL: f"{__name__}.{StorageIO.__name__}",
        _STORAGE: storage,
        "init_catalog_tables": "false",
    }
    return load_catalog(name, **_catalog_settings(name) | overrides)


@contextmanager
def _unsupported_metadata(table: str) -> Iterator[None]:
    try:
        yield
    except (exceptions.ValidationError, NotImplementedError) as error:
        cause = " ".join(str(error).partition("[type=")[0].split())
        raise unsupported(table, f"its metadata, of which pyiceberg says {cause!r},") from None


@contextmanager
def _catalog_failures(catalog: str, table: str) -> Iterator[None]:
    try:
        yield
    except (AriadneError, FileNotFoundError):
        raise
    except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
        raise SourceNotFoundError(f"The Iceberg catalog {catalog!r} has no table {table!r}.") from None
    except Exception as error:  # Each kind of catalog raises its own client's errors, which may quote its settings.
        cause = str(error).partition("\n")[0]
        for secret in sorted(_secret_values(_catalog_settings(catalog)), key=len, reverse=True):
            cause = cause.replace(secret, "***")
        raise StorageError(
            f"Can't load {table!r} from the Iceberg catalog {catalog!r} ({cause}). pyiceberg takes a catalog's "
            "settings from .pyiceberg.yaml and from PYICEBERG_CATALOG__<NAME>__<SETTING> variables."
        ) from None


def _secret_values(settings: Mapping[str, Any]) -> Iterator[str]:
    """Yield the catalog settings that an error message must not show."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _secret_values(value)
        elif value and name not in _PUBLIC_SETTINGS:
            yield str(value)
