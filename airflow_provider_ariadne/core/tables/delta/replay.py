"""Replays a Delta log, as under "Action Reconciliation" in Delta's protocol.

deltalake can't do this for us. It parses partition values by its own rules, so it fails on a partition column that was
widened, reads an empty string as NULL, and takes every time to be in UTC.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

import msgspec

from airflow_provider_ariadne.core.errors import BadFileError, SourceNotFoundError
from airflow_provider_ariadne.core.formats.parquet.footer import opened
from airflow_provider_ariadne.core.storage.base import IMMUTABLE, DataFile
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.threads import streamed, workers
from airflow_provider_ariadne.core.storage.urls import canonical

_LOG_FILE = re.compile(
    r"(?P<version>\d{20})\.(json|(?P<checkpoint>checkpoint)(\.\d{10}\.(?P<parts>\d{10})|\.[\da-fA-F-]{36})?\.(parquet|json))"
)
# Files' statistics are most of a checkpoint, and are not read.
_CHECKPOINT_COLUMNS = [
    *(f"add.{name}" for name in ("path", "size", "modificationTime", "partitionValues", "deletionVector")),
    *("remove.path", "remove.deletionVector", "metaData", "protocol", "sidecar"),
]
_BATCH_ROWS = 4096
# A map is an object in JSON, and pairs in Parquet. Having pyarrow make dicts takes four times as long.
_TextMap = dict[str, str | None] | tuple[tuple[str, str | None], ...]


class _LogRecord(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    """An action, or a part of one. Unknown fields are ignored."""


class DeletionVector(_LogRecord, frozen=True):
    storage_type: str
    path_or_inline_dv: str
    size_in_bytes: int
    offset: int | None = None


class RemoveAction(_LogRecord, frozen=True):
    path: str
    deletion_vector: DeletionVector | None = None


class AddAction(_LogRecord, frozen=True):
    path: str
    size: int
    modification_time: int
    partition_values: _TextMap | None = None
    deletion_vector: DeletionVector | None = None


class MetadataAction(_LogRecord, frozen=True):
    id: str
    schema_string: str
    partition_columns: list[str] | None = None
    configuration: _TextMap | None = None


class ProtocolAction(_LogRecord, frozen=True):
    min_reader_version: int
    reader_features: list[str] | None = None


class _SidecarAction(_LogRecord, frozen=True):
    path: str
    size_in_bytes: int


class _Action(_LogRecord, frozen=True):
    add: AddAction | None = None
    remove: RemoveAction | None = None
    meta_data: MetadataAction | None = None
    protocol: ProtocolAction | None = None
    sidecar: _SidecarAction | None = None


@dataclass(frozen=True)
class LogState:
    """A table at its latest version."""

    version: int
    # The JSON file of that version. None if only a checkpoint of it is left.
    commit: DataFile | None
    metadata: MetadataAction
    protocol: ProtocolAction
    files: list[AddAction]
    # The URLs of the files that the log has a tombstone for.
    removed: set[str]


@dataclass(frozen=True)
class _Checkpoint:
    version: int
    parts: int = 1
    files: list[DataFile] = field(default_factory=list)


def replay(storage: Storage, table: str) -> LogState:
    """Read the latest checkpoint and the commits after it. Raise `FileNotFoundError` if a part of the log is gone."""
    listed = storage.list(f"{table}/_delta_log", lambda _, name: not _LOG_FILE.fullmatch(name))
    if not listed:
        raise SourceNotFoundError(f"There is no Delta table at {table}. Give the folder that holds _delta_log.")
    files = [DataFile(url, stat.size, stat.token) for url, stat in sorted(listed.items())]
    commits, checkpoints = _commits_and_checkpoints(files)
    latest, damage = max([*commits, *(each.version for each in checkpoints)], default=0), ""
    for checkpoint in [*checkpoints, _Checkpoint(-1)]:
        versions = range(checkpoint.version + 1, latest + 1)
        if (missing := next((each for each in versions if each not in commits), None)) is not None:
            damage = damage or f"commit {missing} is missing"
            break
        try:
            actions = _read_all(storage, table, [*checkpoint.files, *(commits[each] for each in versions)])
            return _reconcile(table, latest, commits.get(latest), actions)
        except BadFileError as error:
            # A checkpoint may be half written. An older one and more commits give the same state.
            damage = str(error)
    raise FileNotFoundError(damage)


def resolve(folder: str, path: str) -> str:
    """Return the URL of a path in the log, which is a URI, and is absolute in a shallow clone."""
    if path.startswith("file:"):
        return canonical(path)
    return canonical(unquote(path)) if "://" in path or path.startswith("/") else f"{folder}/{unquote(path)}"


def _commits_and_checkpoints(files: Iterable[DataFile]) -> tuple[Mapping[int, DataFile], list[_Checkpoint]]:
    """Return the commits by version, and the checkpoints that have all their parts, latest first."""
    commits, checkpoints = {}, dict[str, _Checkpoint]()
    for file in files:
        name = _LOG_FILE.fullmatch(file.url.rpartition("/")[2])
        if name and not name["checkpoint"]:
            commits[int(name["version"])] = file
        elif name and file.size:
            key = name["version"] + name["parts"] if name["parts"] else file.url
            checkpoints.setdefault(key, _Checkpoint(int(name["version"]), int(name["parts"] or 1))).files.append(file)
    complete = (each for each in checkpoints.values() if len(each.files) == each.parts)
    return commits, sorted(complete, key=lambda each: -each.version)


def _read_all(storage: Storage, table: str, files: list[DataFile]) -> Iterator[_Action]:
    """Yield the files' actions in order, with those of a checkpoint's sidecar files."""
    for actions in streamed(lambda file: _read(storage, file), files, workers(table)):
        yield from actions
        if sidecars := [each.sidecar for each in actions if each.sidecar]:
            folder = f"{table}/_delta_log/_sidecars"
            files = [DataFile(resolve(folder, each.path), each.size_in_bytes, IMMUTABLE) for each in sidecars]
            yield from _read_all(storage, table, files)


def _read(storage: Storage, file: DataFile) -> list[_Action]:
    try:
        if file.url.endswith(".json"):
            return msgspec.json.Decoder(_Action).decode_lines(storage.read(file.url))
        with opened(storage, file) as parquet:
            batches = parquet.iter_batches(_BATCH_ROWS, columns=_CHECKPOINT_COLUMNS, use_threads=False)
            return [each for batch in batches for each in msgspec.convert(batch.to_pylist(), list[_Action])]
    except (BadFileError, msgspec.DecodeError) as error:
        raise BadFileError(f"{file.url} is damaged: {error}") from None


def _reconcile(table: str, version: int, commit: DataFile | None, actions: Iterable[_Action]) -> LogState:
    """Apply the actions in order. A file is identified by its path together with its deletion vector."""

    def identity(file: AddAction | RemoveAction) -> tuple[str, str | None]:
        vector = file.deletion_vector
        return resolve(table, file.path), f"{vector.path_or_inline_dv}@{vector.offset or 0}" if vector else None

    metadata, protocol, files, removed = None, None, {}, set()
    for each in actions:
        metadata, protocol = each.meta_data or metadata, each.protocol or protocol
        if each.add:
            files[identity(each.add)] = each.add
        elif each.remove:
            files.pop(identity(each.remove), None)
            removed.add(resolve(table, each.remove.path))
    if not (metadata and protocol):
        raise BadFileError("it has no metadata or no protocol")
    return LogState(version, commit, metadata, protocol, list(files.values()), removed)
