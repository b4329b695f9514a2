"""Reads an Iceberg table's manifests: its data files, their partition values and the delete files that apply to each.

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
from pyiceberg.manifest import DataFileContent, ManifestEntry, ManifestFile
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import Snapshot, ancestors_of
from pyiceberg.transforms import IdentityTransform, VoidTransform

from airflow_provider_ariadne.core.errors import StorageError
from airflow_provider_ariadne.core.storage.base import IMMUTABLE, DataFile
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel
from airflow_provider_ariadne.core.storage.urls import canonical
from airflow_provider_ariadne.core.tables.deletes import Deletes, EqualityDeletes, PositionDeletes, StoredVector
from airflow_provider_ariadne.core.tables.iceberg.schema import current_schema, equality_columns, to_scalar
from airflow_provider_ariadne.core.tables.snapshot import TableFile, TableSnapshot, files_by_url, unsupported

_FIELD_POSITIONS = {each.name: place for place, each in enumerate(manifest.DATA_FILE_TYPE[3].fields)}
_PATH_FIELD_ID = 2147483546


@dataclass(frozen=True)
class _PartitionKey:
    spec_id: int
    values: tuple[object, ...]


@dataclass(frozen=True)
class _ContentFile:
    """A live data file or delete file."""

    content: DataFileContent
    path: str
    file: DataFile
    partition: _PartitionKey
    sequence_number: int
    equality_ids: tuple[int, ...]
    vector: StoredVector | None
    # Bounds on the paths of the data files that a position delete refers to.
    lowest_path: bytes
    highest_path: bytes


def file_url(location: str) -> str:
    """Convert an Iceberg location to a URL. Locations look like URIs, but are not percent-encoded."""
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


class ManifestReader:
    """Builds snapshots, and caches the entries of the current manifests, most of which the next snapshot has too."""

    def __init__(self) -> None:
        self._entries: dict[str, list[_ContentFile]] = {}

    def snapshot(self, files: FileIO, location: str, metadata: TableMetadata) -> TableSnapshot:
        """Return the current snapshot of the metadata file at `location`."""
        current, cached, table = metadata.current_snapshot(), self._entries, file_url(metadata.location)
        listed = _manifests_of(files, current) if current else []
        found = requests_in_parallel(
            lambda each: cached.get(each.manifest_path) or _live_entries(files, each, table), listed, file_url(location)
        )
        self._entries = {each.manifest_path: entries for each, entries in zip(listed, found, strict=True)}
        entries = [entry for each in found for entry in each]
        matcher = _DeleteMatcher(metadata, entries)
        data = (matcher.table_file(each) for each in entries if each.content == DataFileContent.DATA)
        delete_files = frozenset(each.file.url for each in entries if each.content != DataFileContent.DATA)
        files_now = files_by_url(table, data)
        return TableSnapshot(location, table, matcher.schema, files_now, delete_files, _written_at(metadata))


def _written_at(metadata: TableMetadata) -> float:
    """Return the time of the last snapshot that wrote rows. If those have expired, it is the oldest snapshot's."""
    history = [*ancestors_of(metadata.current_snapshot(), metadata)]
    writes = (each for each in history if each.summary and each.summary.operation.value in ("append", "overwrite"))
    return next(writes, history[-1]).timestamp_ms / 1000 if history else 0


def all_data_files(files: FileIO, metadata: TableMetadata) -> set[str]:
    """Return the URL of every data file that a manifest of any snapshot mentions, even as deleted."""

    def urls_in(path: str) -> list[str]:
        with _open_manifest(files, path) as reader:
            stored = (each.data_file for each in reader)
            return [file_url(each.file_path) for each in stored if each.content == DataFileContent.DATA]

    table = file_url(metadata.location)
    lists = requests_in_parallel(lambda each: _manifests_of(files, each), metadata.snapshots, table)
    paths = {each.manifest_path for listed in lists for each in listed}
    return set().union(*requests_in_parallel(urls_in, paths, table))


def _manifests_of(files: FileIO, snapshot: Snapshot) -> list[ManifestFile]:
    """Return the entries of a snapshot's manifest list. With no list, they have only a path."""
    if snapshot.manifest_list.startswith("["):
        return [ManifestFile.from_args(manifest_path=path) for path in json.loads(snapshot.manifest_list)]
    return list(manifest.read_manifest_list(files.new_input(snapshot.manifest_list)))


def _open_manifest(files: FileIO, path: str) -> AvroFile[ManifestEntry]:
    schema = manifest.MANIFEST_ENTRY_SCHEMAS[3]
    return AvroFile[ManifestEntry](files.new_input(path), schema, {-1: ManifestEntry, 2: manifest.DataFile})


def _live_entries(files: FileIO, listed: ManifestFile, table: str) -> list[_ContentFile]:
    with _open_manifest(files, listed.manifest_path) as reader:
        live = [each for each in reader if each.status != manifest.ManifestEntryStatus.DELETED]
        if (spec_id := listed.partition_spec_id) is None:
            spec_id = int(reader.header.meta.get("partition-spec-id", 0))
    # pyiceberg reads a truncated file as a shorter one, with no error.
    if len(live) < (listed.added_files_count or 0) + (listed.existing_files_count or 0):
        raise StorageError(f"The manifest {listed.manifest_path} is cut short.")
    return [_content_file(each, listed, spec_id, table) for each in live]


def _content_file(entry: ManifestEntry, listed: ManifestFile, spec_id: int, table: str) -> _ContentFile:
    stored = entry.data_file
    format_, url = str(stored.file_format).upper(), file_url(stored.file_path)
    if format_ not in ("PARQUET", "PUFFIN"):
        raise unsupported(table, f"the file format {format_}")
    if stored.key_metadata:
        raise unsupported(table, "encryption")
    referenced, start, size = (
        stored[_FIELD_POSITIONS[name]] for name in ("referenced_data_file", "content_offset", "content_size_in_bytes")
    )
    values = (stored.partition[place] for place in range(len(stored.partition)))
    has_bounds = stored.content == DataFileContent.POSITION_DELETES and stored.lower_bounds and stored.upper_bounds
    lowest, highest = (stored.lower_bounds, stored.upper_bounds) if has_bounds else ({}, {})
    return _ContentFile(
        DataFileContent(stored.content),
        stored.file_path,
        DataFile(url, stored.file_size_in_bytes, f"{IMMUTABLE}{entry.snapshot_id or listed.added_snapshot_id}"),
        # NaN differs from NaN, but tuples that hold the same NaN object are equal.
        _PartitionKey(spec_id, tuple(each if each == each else math.nan for each in values)),
        listed.sequence_number if entry.sequence_number is None else entry.sequence_number,
        tuple(stored.equality_ids or ()),
        StoredVector(url, start, size) if format_ == "PUFFIN" else None,
        referenced.encode() if referenced else lowest.get(_PATH_FIELD_ID, b""),
        referenced.encode() if referenced else highest.get(_PATH_FIELD_ID, b"\xff"),
    )


class _DeleteMatcher:
    """Finds each data file's partition values and the delete files that apply to it."""

    def __init__(self, metadata: TableMetadata, entries: Iterable[_ContentFile]) -> None:
        self.schema, self._specs = current_schema(metadata), metadata.specs()
        self._equality_columns = cache(lambda ids: equality_columns(metadata, ids))
        self._partition_values = cache(self._find_partition_values)
        self._equality_deletes = cache(self._find_equality_deletes)
        # Delete files by their scope: one data file's path, a partition, or None for the whole table.
        self._positions: dict[bytes | _PartitionKey, list[_ContentFile]] = defaultdict(list)
        self._equalities: dict[_PartitionKey | None, list[_ContentFile]] = defaultdict(list)
        for each in entries:
            if each.content == DataFileContent.POSITION_DELETES:
                is_file_scoped = each.lowest_path == each.highest_path
                self._positions[each.lowest_path if is_file_scoped else each.partition].append(each)
            elif each.content == DataFileContent.EQUALITY_DELETES:
                fields = self._specs[each.partition.spec_id].fields
                is_global = all(isinstance(field.transform, VoidTransform) for field in fields)
                self._equalities[None if is_global else each.partition].append(each)

    def table_file(self, data: _ContentFile) -> TableFile:
        path = data.path.encode()
        by_position = (
            each.vector or PositionDeletes(each.file, data.path)
            for each in self._positions.get(path, []) + self._positions.get(data.partition, [])
            if each.sequence_number >= data.sequence_number and each.lowest_path <= path <= each.highest_path
        )
        deletes = (*by_position, *self._equality_deletes(data.partition, data.sequence_number))
        return TableFile(data.file, self._partition_values(data.partition), deletes)

    def _find_partition_values(self, partition: _PartitionKey) -> dict[str, pa.Scalar]:
        return {
            column.identity: to_scalar(value, column)
            for field, value in zip(self._specs[partition.spec_id].fields, partition.values, strict=True)
            for column in self.schema.columns
            if column.field_id == field.source_id and isinstance(field.transform, IdentityTransform)
        }

    def _find_equality_deletes(self, partition: _PartitionKey, sequence_number: int) -> list[Deletes]:
        by_ids: dict[tuple[int, ...], list[DataFile]] = defaultdict(list)
        for each in self._equalities[None] + self._equalities[partition]:
            if each.sequence_number > sequence_number:
                by_ids[each.equality_ids].append(each.file)
        constants = self._partition_values(partition)
        return [
            EqualityDeletes(tuple(files), columns, tuple(constants.get(each.identity) for each in columns))
            for files, columns in zip(by_ids.values(), map(self._equality_columns, by_ids), strict=True)
        ]
