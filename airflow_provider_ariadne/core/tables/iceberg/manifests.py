"""A table's data files, each with its partition values and the delete files that apply to it.

pyiceberg's own scan planning refuses equality deletes and drops the offsets of deletion vectors, so delete files are
matched to data files here, by the rules under "Scan Planning" in Iceberg's specification.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import pyarrow as pa
from pyiceberg import manifest
from pyiceberg.avro.file import AvroFile
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFileContent, ManifestEntry
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import IdentityTransform, VoidTransform

from airflow_provider_ariadne.core.errors import StorageError
from airflow_provider_ariadne.core.storage.base import IMMUTABLE, DataFile
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel
from airflow_provider_ariadne.core.storage.urls import canonical
from airflow_provider_ariadne.core.tables.deletes import Deletes, EqualityDeletes, PositionDeletes, StoredVector
from airflow_provider_ariadne.core.tables.iceberg.schema import compared_columns, current_schema, scalar
from airflow_provider_ariadne.core.tables.snapshot import TableFile, TableSnapshot, files_by_url, unsupported

_PLACES = {each.name: place for place, each in enumerate(manifest.DATA_FILE_TYPE[3].fields)}
_PATH_FIELD_ID = 2147483546


@dataclass(frozen=True)
class _Manifest:
    """An entry of a manifest list. The defaults are for a snapshot that has no list."""

    path: str
    spec_id: int | None = None
    snapshot_id: int | None = None
    sequence_number: int = 0
    live_files: int = 0


@dataclass(frozen=True)
class _Partition:
    spec_id: int
    values: tuple[object, ...]


@dataclass(frozen=True)
class _Entry:
    """A live data file or delete file."""

    content: DataFileContent
    path: str
    file: DataFile
    partition: _Partition
    sequence_number: int
    equality_ids: tuple[int, ...]
    vector: StoredVector | None
    # Bounds on the paths of the data files that a position delete is about.
    lowest_path: bytes
    highest_path: bytes


def file_url(location: str) -> str:
    """Iceberg's locations look like URIs, but nothing in them is encoded."""
    return canonical(re.sub(r"^file:(//localhost)?/*", "/", location))


def with_manifest_lists(metadata: bytes) -> bytes:
    """Rewrite a metadata file so that pyiceberg, which requires a manifest list, accepts every version 1 snapshot.

    Such a snapshot may name its manifests itself. They become a JSON array in place of the list's location.
    """
    if b'"manifests"' not in metadata:
        return metadata
    parsed = json.loads(metadata)
    for snapshot in parsed.get("snapshots", ()):
        snapshot.setdefault("manifest-list", json.dumps(snapshot.get("manifests")))
    return json.dumps(parsed).encode()


class Manifests:
    """Builds snapshots, and caches the entries of the current manifests, most of which the next snapshot has too."""

    def __init__(self) -> None:
        self._entries: dict[str, list[_Entry]] = {}

    def snapshot(self, files: FileIO, location: str, metadata: TableMetadata) -> TableSnapshot:
        """Return the current snapshot of the metadata file at `location`."""
        current, cached, table = metadata.current_snapshot(), self._entries, file_url(metadata.location)
        listed = _manifests_of(files, current) if current else []
        found = requests_in_parallel(
            lambda each: cached.get(each.path) or _live_entries(files, each, table), listed, file_url(location)
        )
        self._entries = {each.path: entries for each, entries in zip(listed, found, strict=True)}
        entries = [entry for each in found for entry in each]
        matcher = _Matcher(metadata, entries)
        data = (matcher.table_file(each) for each in entries if each.content == DataFileContent.DATA)
        delete_files = frozenset(each.file.url for each in entries if each.content != DataFileContent.DATA)
        return TableSnapshot(location, table, matcher.schema, files_by_url(table, data), delete_files)


def all_data_files(files: FileIO, metadata: TableMetadata) -> set[str]:
    """Return the URL of every data file that a manifest of any snapshot mentions, even as deleted."""

    def urls_in(path: str) -> list[str]:
        with _open_manifest(files, path) as reader:
            stored = (each.data_file for each in reader)
            return [file_url(each.file_path) for each in stored if each.content == DataFileContent.DATA]

    table = file_url(metadata.location)
    lists = requests_in_parallel(lambda each: _manifests_of(files, each), metadata.snapshots, table)
    return set().union(*requests_in_parallel(urls_in, {each.path for listed in lists for each in listed}, table))


def _manifests_of(files: FileIO, snapshot: Snapshot) -> list[_Manifest]:
    if snapshot.manifest_list.startswith("["):
        return [*map(_Manifest, json.loads(snapshot.manifest_list))]
    return [
        _Manifest(
            each.manifest_path,
            each.partition_spec_id,
            each.added_snapshot_id,
            each.sequence_number,
            (each.added_files_count or 0) + (each.existing_files_count or 0),
        )
        for each in manifest.read_manifest_list(files.new_input(snapshot.manifest_list))
    ]


def _open_manifest(files: FileIO, path: str) -> AvroFile[ManifestEntry]:
    schema = manifest.MANIFEST_ENTRY_SCHEMAS[3]
    return AvroFile[ManifestEntry](files.new_input(path), schema, {-1: ManifestEntry, 2: manifest.DataFile})


def _live_entries(files: FileIO, listed: _Manifest, table: str) -> list[_Entry]:
    with _open_manifest(files, listed.path) as reader:
        live = [each for each in reader if each.status != manifest.ManifestEntryStatus.DELETED]
        spec_id = int(reader.header.meta.get("partition-spec-id", 0)) if listed.spec_id is None else listed.spec_id
    # pyiceberg reads a truncated file as a shorter one, with no error.
    if len(live) < listed.live_files:
        raise StorageError(f"The manifest {listed.path} is cut short.")
    return [_entry(each, listed, spec_id, table) for each in live]


def _entry(entry: ManifestEntry, listed: _Manifest, spec_id: int, table: str) -> _Entry:
    stored = entry.data_file
    format_, url = str(stored.file_format).upper(), file_url(stored.file_path)
    if format_ not in ("PARQUET", "PUFFIN"):
        raise unsupported(table, f"the file format {format_}")
    if stored.key_metadata:
        raise unsupported(table, "encryption")
    about, start, size = (
        stored[_PLACES[name]] for name in ("referenced_data_file", "content_offset", "content_size_in_bytes")
    )
    values = (stored.partition[place] for place in range(len(stored.partition)))
    has_bounds = stored.content == DataFileContent.POSITION_DELETES and stored.lower_bounds and stored.upper_bounds
    lowest, highest = (stored.lower_bounds, stored.upper_bounds) if has_bounds else ({}, {})
    return _Entry(
        DataFileContent(stored.content),
        stored.file_path,
        DataFile(url, stored.file_size_in_bytes, f"{IMMUTABLE}{entry.snapshot_id or listed.snapshot_id}"),
        # Tuples are equal if they hold the very same NaN.
        _Partition(spec_id, tuple(each if each == each else math.nan for each in values)),
        listed.sequence_number if entry.sequence_number is None else entry.sequence_number,
        tuple(stored.equality_ids or ()),
        StoredVector(url, start, size) if format_ == "PUFFIN" else None,
        about.encode() if about else lowest.get(_PATH_FIELD_ID, b""),
        about.encode() if about else highest.get(_PATH_FIELD_ID, b"\xff"),
    )


class _Matcher:
    def __init__(self, metadata: TableMetadata, entries: Iterable[_Entry]) -> None:
        self.schema, self._specs = current_schema(metadata), metadata.specs()
        self._compared = cache(lambda ids: compared_columns(metadata, ids))
        self._constants, self._by_equality = cache(self._find_constants), cache(self._find_by_equality)
        # By the path of one data file, or by partition. None is the whole table.
        self._positions: dict[bytes | _Partition, list[_Entry]] = defaultdict(list)
        self._equalities: dict[_Partition | None, list[_Entry]] = defaultdict(list)
        for each in entries:
            if each.content == DataFileContent.POSITION_DELETES:
                is_about_one = each.lowest_path == each.highest_path
                self._positions[each.lowest_path if is_about_one else each.partition].append(each)
            elif each.content == DataFileContent.EQUALITY_DELETES:
                fields = self._specs[each.partition.spec_id].fields
                is_global = all(isinstance(field.transform, VoidTransform) for field in fields)
                self._equalities[None if is_global else each.partition].append(each)

    def table_file(self, data: _Entry) -> TableFile:
        path = data.path.encode()
        by_position = (
            each.vector or PositionDeletes(each.file, data.path)
            for each in self._positions.get(path, []) + self._positions.get(data.partition, [])
            if each.sequence_number >= data.sequence_number and each.lowest_path <= path <= each.highest_path
        )
        deletes = (*by_position, *self._by_equality(data.partition, data.sequence_number))
        return TableFile(data.file, self._constants(data.partition), deletes)

    def _find_constants(self, partition: _Partition) -> dict[str, pa.Scalar]:
        return {
            column.identity: scalar(value, column)
            for field, value in zip(self._specs[partition.spec_id].fields, partition.values, strict=True)
            for column in self.schema.columns
            if column.field_id == field.source_id and isinstance(field.transform, IdentityTransform)
        }

    def _find_by_equality(self, partition: _Partition, sequence_number: int) -> list[Deletes]:
        by_ids: dict[tuple[int, ...], list[DataFile]] = defaultdict(list)
        for each in self._equalities[None] + self._equalities[partition]:
            if each.sequence_number > sequence_number:
                by_ids[each.equality_ids].append(each.file)
        constants = self._constants(partition)
        return [
            EqualityDeletes(tuple(files), columns, tuple(constants.get(each.identity) for each in columns))
            for files, columns in zip(by_ids.values(), map(self._compared, by_ids), strict=True)
        ]
