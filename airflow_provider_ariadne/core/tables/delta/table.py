"""Converts a replayed Delta log to a snapshot, with the types and partition values of Delta's Spark connector."""

import base64
import json
import re
import uuid
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

import pyarrow as pa

from airflow_provider_ariadne.core.schema.arrow import to_arrow
from airflow_provider_ariadne.core.schema.columns import Column, TableSchema
from airflow_provider_ariadne.core.schema.model import DECLARED_TYPE, Schema, SparkType, type_from_json
from airflow_provider_ariadne.core.storage.base import IMMUTABLE, DataFile
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.tables.deletes import Deletes, InlineVector, StoredVector
from airflow_provider_ariadne.core.tables.delta.replay import DeletionVector, LogState, replay, resolve
from airflow_provider_ariadne.core.tables.snapshot import TableFile, TableSnapshot, files_by_url, unsupported

READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview", "variantType", "variantType-preview"),
}
_Z85_TO_BASE85 = bytes.maketrans(
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)
_UTC_OFFSET = re.compile(r":[\d.]+\s*(Z|[+-][\d:]+)$")
_UUID_CHARACTERS = 20
_LENGTH_AND_CHECKSUM_BYTES = 8


class DeltaLog:
    """The log of a Delta table, with a cache of its latest snapshot."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._cached: tuple[TableSnapshot, int, DataFile] | None = None

    def current_snapshot(self, storage: Storage) -> TableSnapshot:
        """Return the latest snapshot. While nothing is committed, that takes two `stat` calls."""
        if cached := self._cached:
            snapshot, version, commit = cached
            # A log is cleaned from its start, so the next commit can't have gone while this one is there.
            if not storage.stat(f"{self.url}/_delta_log/{version + 1:020}.json") and storage.is_unchanged(commit):
                return snapshot
        state = replay(storage, self.url)
        schema = _schema(self.url, state)
        files = files_by_url(self.url, _files(self.url, schema, state))
        written_at = max((add.modification_time for add in state.files), default=0) / 1000
        snapshot = TableSnapshot(f"{schema.table_id}/{state.version}", self.url, schema, files, written_at=written_at)
        self._cached = (snapshot, state.version, state.commit) if state.commit else None
        return snapshot

    def past_files(self, storage: Storage) -> set[str]:
        return replay(storage, self.url).removed


def _schema(url: str, state: LogState) -> TableSchema:
    """Return the table's schema, after refusing any reader feature that we lack."""
    if unknown := sorted(set(state.protocol.reader_features or ()) - READER_FEATURES):
        raise unsupported(url, f"the reader feature {', '.join(unknown)}")
    if state.protocol.min_reader_version > 3:
        raise unsupported(url, f"reader version {state.protocol.min_reader_version}")
    struct = json.loads(state.metadata.schema_string)
    for each in struct["fields"]:
        if re.search(r"<.*\bchar\(", each.get("metadata", {}).get(DECLARED_TYPE, "")):
            raise unsupported(url, f"CHAR inside the nested column {each['name']!r}")
    mode = (dict(state.metadata.configuration or {}).get("delta.columnMapping.mode") or "none").lower()
    return TableSchema(state.metadata.id, Schema.from_json(struct), _column({"name": "", "type": struct}, mode).members)


def _column(field: Mapping[str, Any], mode: str) -> Column:
    type_, metadata = field["type"], {} if mode == "none" else field.get("metadata", {})
    inner = [] if isinstance(type_, str) else type_.get("fields", [])
    if not isinstance(type_, str) and type_["type"] != "struct":
        inner = [{"name": "", "type": type_[each]} for each in ("elementType", "keyType", "valueType") if each in type_]
    physical = metadata.get("delta.columnMapping.physicalName", field["name"])
    return Column(
        field["name"],
        type_from_json(type_),
        identity=physical.lower(),
        field_id=metadata.get("delta.columnMapping.id") if mode == "id" else None,
        stored_names=(physical,),
        members=tuple(_column(each, mode) for each in inner),
    )


def _files(url: str, schema: TableSchema, state: LogState) -> Iterator[TableFile]:
    names = {name.lower() for name in state.metadata.partition_columns or ()}
    columns = [each for each in schema.columns if each.name.lower() in names]

    @cache
    def partition(logged: tuple[tuple[str, str | None], ...]) -> tuple[dict[str, pa.Scalar], frozenset[str]]:
        texts = {name.lower(): text for name, text in logged}
        values = {each.identity: _partition_value(texts.get(each.identity), each.type) for each in columns}
        return values, frozenset(it.identity for it in columns if _is_local_time(texts.get(it.identity), it.type))

    for add in state.files:
        file = DataFile(resolve(url, add.path), add.size, f"{IMMUTABLE}{schema.table_id}/{add.modification_time}")
        try:
            values, local_times = partition((*dict(add.partition_values or {}).items(),))
        except pa.ArrowException as error:
            raise unsupported(url, f"a partition value of {file.url} ({error})") from None
        yield TableFile(file, values, _deletes(url, add.deletion_vector), local_times)


@lru_cache(2**16)
def _partition_value(text: str | None, type_: SparkType) -> pa.Scalar:
    """Cast a value's text to the column's current type, which may be wider than the one it was written under."""
    if text is None or (not text and type_ not in ("string", "binary")):
        return pa.scalar(None, to_arrow(type_))
    value = pa.scalar(text).cast(pa.timestamp("us")) if _is_local_time(text, type_) else pa.scalar(text)
    return value.cast(to_arrow(type_))


def _is_local_time(text: str | None, type_: SparkType) -> bool:
    return bool(type_ == "timestamp" and text and not _UTC_OFFSET.search(text))


def _deletes(url: str, vector: DeletionVector | None) -> tuple[Deletes, ...]:
    if vector is None:
        return ()
    text, size = vector.path_or_inline_dv, vector.size_in_bytes
    match vector.storage_type:
        case "i":
            return (InlineVector(_from_z85(text)[:size]),)
        case "u":
            folder, name = text[:-_UUID_CHARACTERS], uuid.UUID(bytes=_from_z85(text[-_UUID_CHARACTERS:]))
            path = "/".join(filter(None, (url, folder, f"deletion_vector_{name}.bin")))
        case "p":
            path = resolve(url, text)
        case other:
            raise unsupported(url, f"the deletion vector storage type {other!r}")
    return (StoredVector(path, vector.offset or 0, size + _LENGTH_AND_CHECKSUM_BYTES),)


def _from_z85(text: str) -> bytes:
    return base64.b85decode(text.encode().translate(_Z85_TO_BASE85))
