"""Reads the newest snapshot of a Delta table, through deltalake."""

import base64
import json
import re
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, exceptions

from airflow_provider_ariadne.core.errors import SourceNotFoundError, StorageError
from airflow_provider_ariadne.core.forks import require_usable
from airflow_provider_ariadne.core.schema.arrow import to_spark
from airflow_provider_ariadne.core.schema.columns import Column, TableSchema
from airflow_provider_ariadne.core.schema.model import DECLARED_TYPE, Schema, type_from_json
from airflow_provider_ariadne.core.storage.base import IMMUTABLE, DataFile, Stat
from airflow_provider_ariadne.core.storage.options import frozen, located, obstore_arguments
from airflow_provider_ariadne.core.storage.remote import without_secrets
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.urls import canonical, is_hdfs, is_local, split_bucket
from airflow_provider_ariadne.core.tables.deletes import Deletes, InlineVector, StoredVector
from airflow_provider_ariadne.core.tables.snapshot import TableFile, TableSnapshot, unsupported

READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview", "variantType", "variantType-preview"),
}
_Z85_TO_BASE85 = bytes.maketrans(
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)
_LOG_FILE = re.compile(r"/_delta_log/\d{20}\..*(json|parquet)$")
_SIDECAR = re.compile(r"/_delta_log/_sidecars/[^.].*\.parquet$")
_ADD_COLUMNS = ["add.path", "add.partitionValues"]
_OFFSET = re.compile(r":[\d.]+\s*(Z|[+-][\d:]+)$")
_UUID_CHARACTERS = 20
_LENGTH_AND_CHECKSUM_BYTES = 8


class DeltaLog:
    """A table's log, and the snapshot that was last read from it."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._last: tuple[TableSnapshot, int, Stat | None] | None = None

    def newest(self, storage: Storage) -> TableSnapshot:
        """Costs two `stat` calls while nothing is committed."""
        if self._last:
            snapshot, version, commit = self._last
            # A log is cleaned from its start, so the next commit can't have gone while this one is there.
            if commit and not self._commit(storage, version + 1) and self._commit(storage, version) == commit:
                return snapshot
        snapshot, version = _read(self.url, storage)
        self._last = snapshot, version, self._commit(storage, version)
        return snapshot

    def _commit(self, storage: Storage, version: int) -> Stat | None:
        return storage.stat(f"{self.url}/_delta_log/{version:020}.json")


def _read(url: str, storage: Storage) -> tuple[TableSnapshot, int]:
    require_usable("deltalake", f"read the log of {url}")
    bucket, key = ("file://", url[1:]) if is_local(url) else split_bucket(url)
    try:
        table = DeltaTable(f"{bucket}/{quote(key)}", storage_options=_options(storage, url))
        protocol = table.protocol()
        if unknown := sorted(set(protocol.reader_features or ()) - READER_FEATURES):
            raise unsupported(url, f"the reader feature {', '.join(unknown)}")
        if protocol.min_reader_version > 3:
            raise unsupported(url, f"reader version {protocol.min_reader_version}")
        added = pa.table(table.get_add_actions(flatten=False))
    except exceptions.TableNotFoundError:
        raise SourceNotFoundError(f"There is no Delta table at {url}. Give the folder that holds _delta_log.") from None
    except (exceptions.DeltaError, OSError) as error:
        if refused := re.search(r"feature '(.*?)'|(catalog.managed)", str(error), re.IGNORECASE):
            raise unsupported(url, f"the reader feature {refused[1] or 'catalogManaged'}") from None
        raise StorageError(f"Can't read the Delta log of {url}: {without_secrets(str(error))}") from None
    metadata, struct = table.metadata(), json.loads(table.schema().to_json())
    mode = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
    schema = TableSchema(
        str(metadata.id), Schema.from_json(struct), _column({"name": "", "type": struct}, mode).members
    )
    for each in struct["fields"]:
        if re.search(r"<.*\bchar\(", each.get("metadata", {}).get(DECLARED_TYPE, "")):
            raise unsupported(url, f"CHAR inside the nested column {each['name']!r}")
    files = _as_spark_reads(storage, url, {each.file.url: each for each in _files(url, schema, added)})
    return TableSnapshot(f"{metadata.id}/{table.version()}", url, schema, files), table.version()


def _options(storage: Storage, url: str) -> dict[str, str]:
    """Our settings as deltalake takes them. It builds on the same Rust library as obstore."""
    if is_local(url) or is_hdfs(url):
        return {}
    bucket = split_bucket(url)[0]
    arguments = obstore_arguments(frozen(located(storage.options, bucket)), bucket)
    options = frozen(arguments) | (arguments.get("client_options") or {})
    if url.startswith("gs:") and "bearer_token" in options:
        # It would sign in as whoever the environment names.
        raise StorageError(
            f"deltalake can't read the log of {url} with a Google access token. Give a service account's key, "
            "or no identity so that the worker's own is used."
        )
    plain = {name: value for name, value in options.items() if isinstance(value, str | int)}
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in plain.items()}


def _column(field: Mapping[str, Any], mode: str) -> Column:
    type_, notes = field["type"], {} if mode == "none" else field.get("metadata", {})
    inner = [] if isinstance(type_, str) else type_.get("fields", [])
    if not isinstance(type_, str) and type_["type"] != "struct":
        inner = [{"name": "", "type": type_[each]} for each in ("elementType", "keyType", "valueType") if each in type_]
    physical = notes.get("delta.columnMapping.physicalName", field["name"])
    return Column(
        field["name"],
        type_from_json(type_),
        identity=physical.lower(),
        field_id=notes.get("delta.columnMapping.id") if mode == "id" else None,
        stored_names=(physical,),
        members=tuple(_column(each, mode) for each in inner),
    )


def _files(url: str, schema: TableSchema, added: pa.Table) -> Iterator[TableFile]:
    def optional(name: str) -> pa.ChunkedArray | pa.Array:
        return added[name] if name in added.column_names else pa.nulls(len(added))

    if not len(added):
        return
    identities = {each.name.lower(): each.identity for each in schema.columns}
    logged = (added[name].to_pylist() for name in ("path", "size_bytes", "modification_time"))
    for path, size, time, vector, partition in zip(
        *logged, optional("deletion_vector").to_pylist(), optional("partition"), strict=True
    ):
        values = {identities[name.lower()]: value for name, value in partition.items()} if partition.is_valid else {}
        file = DataFile(_resolved(url, path), size, f"{IMMUTABLE}{schema.table_id}/{time}")
        yield TableFile(file, values, _deletes(url, vector))


def _as_spark_reads(storage: Storage, url: str, files: Mapping[str, TableFile]) -> dict[str, TableFile]:
    """To deltalake a partition's empty text is NULL, and its time with no offset is UTC. Only the log's text tells."""
    doubtful = {name: each for name, each in files.items() if any(map(_is_doubtful, each.partition.values()))}
    settled, actions = dict(files), _add_actions(storage, url)
    while doubtful and (action := next(actions, None)):
        if each := doubtful.pop(_resolved(url, action["path"]), None):
            logged = {name.lower(): text for name, text in dict(action["partitionValues"]).items()}
            values = {name: value for name, value in each.partition.items() if _is_doubtful(value)}
            empty = {name: pa.scalar("") for name in values if logged.get(name) == ""}
            local = (name for name, value in values.items() if value.is_valid and not _OFFSET.search(logged[name]))
            settled[each.file.url] = replace(each, partition={**each.partition, **empty}, local_times=frozenset(local))
    return settled


def _is_doubtful(value: pa.Scalar) -> bool:
    return to_spark(value.type) == ("timestamp" if value.is_valid else "string")


def _add_actions(storage: Storage, url: str) -> Iterator[dict[str, Any]]:
    """The newest first, and those of a checkpoint's sidecars before the commits that it replaces."""
    listed = storage.list(f"{url}/_delta_log")
    sidecars = [each for each in listed if _SIDECAR.match(each, len(url))]
    for log in sorted((each for each in listed if _LOG_FILE.match(each, len(url))), reverse=True):
        for part in [log, *sidecars] if ".checkpoint." in log[len(url) :] else [log]:
            data = storage.read(part)
            actions = (
                pq.ParquetFile(pa.BufferReader(data)).read(_ADD_COLUMNS, use_threads=False).to_pylist()
                if part.endswith(".parquet")
                else map(json.loads, filter(bytes.strip, data.splitlines()))
            )
            yield from (each["add"] for each in actions if each.get("add"))


def _resolved(url: str, path: str) -> str:
    """A path in the log is a URI, and is absolute in a shallow clone."""
    if path.startswith("file:"):
        return canonical(path)
    return canonical(unquote(path)) if "://" in path or path.startswith("/") else f"{url}/{unquote(path)}"


def _deletes(url: str, vector: Mapping[str, Any] | None) -> tuple[Deletes, ...]:
    if vector is None:
        return ()
    text, size = vector["pathOrInlineDv"], vector["sizeInBytes"]
    match vector["storageType"]:
        case "i":
            return (InlineVector(_from_z85(text)[:size]),)
        case "u":
            folder, name = text[:-_UUID_CHARACTERS], uuid.UUID(bytes=_from_z85(text[-_UUID_CHARACTERS:]))
            path = "/".join(filter(None, (url, folder, f"deletion_vector_{name}.bin")))
        case "p":
            path = _resolved(url, text)
        case other:
            raise unsupported(url, f"the deletion vector storage type {other!r}")
    return (StoredVector(path, vector["offset"] or 0, size + _LENGTH_AND_CHECKSUM_BYTES),)


def _from_z85(text: str) -> bytes:
    return base64.b85decode(text.encode().translate(_Z85_TO_BASE85))
