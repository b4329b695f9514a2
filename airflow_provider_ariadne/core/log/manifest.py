"""The manifest, which records one version of an index, and its serialization."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from airflow_provider_ariadne.core.errors import CorruptIndexError, UnsupportedFormatVersionError
from airflow_provider_ariadne.core.log import version1
from airflow_provider_ariadne.core.log.codec import decode_fields, encode_fields
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.segments.model import Run
from airflow_provider_ariadne.core.storage.folder import Blob, IndexFolder, checksum

FORMAT_VERSION = 3

_OPENING, _MIDDLE = b'{"checksum":"', b'","manifest":'
_BODY_START = len(_OPENING) + 16 + len(_MIDDLE)


@dataclass(frozen=True)
class Commit:
    """One version's entry in `history()`. Vacuum shrinks an old manifest to this."""

    version: int
    writer: str
    time: str
    operation: str
    files_added: int = 0
    files_changed: int = 0
    files_removed: int = 0
    file_count: int = 0
    data_bytes: int = 0
    # The intent of the append that this commit started.
    intent: str = ""
    # The first few changes that this commit made to the schema.
    schema_changes: tuple[str, ...] = ()


@dataclass(frozen=True)
class State:
    """Everything that one version of an index consists of."""

    uid: str = ""
    created_at: int = 0
    # None in the tombstone that `remove` leaves.
    definition: Definition | None = None
    runs: tuple[Run, ...] = ()
    # Both are stored as layers, oldest first. Each membership layer has two copies.
    file_table: tuple[Blob, ...] = ()
    membership: tuple[tuple[Blob, ...], ...] = ()
    # Only the total size. The page maps' locations are in the file table.
    page_map_bytes: int = 0
    # The sources that have ever held a file.
    sources_seen: tuple[str, ...] = ()
    next_file_id: int = 0
    # The version of the last vacuum or removal. It may delete any file that was written but not committed before it.
    fence: int = 0
    # Appends whose files queries ignore: running ones, with their start times, and abandoned ones.
    intents: dict[str, float] = field(default_factory=dict)
    abandoned: tuple[str, ...] = ()
    # The commit of the source table that the last update saw.
    table_version: str = ""
    data_version: int = 0
    last_update: str | None = None
    total_added: int = 0
    total_changed: int = 0
    total_removed: int = 0

    @property
    def blobs(self) -> list[Blob]:
        segments = [segment.blob for run in self.runs for segment in run.segments]
        return [*segments, *self.file_table, *(blob for copies in self.membership for blob in copies)]

    def with_abandoned(self, intents: Collection[str]) -> "State":
        running = {each: started for each, started in self.intents.items() if each not in intents}
        return replace(self, intents=running, abandoned=(*self.abandoned, *intents))


def layers_kept(sizes: Sequence[int], change: int) -> int:
    """Return how many of a table's layers a commit keeps. The rest merge into its own, so sizes at least halve."""
    kept = len(sizes)
    while kept and sizes[kept - 1] <= 2 * change:
        kept -= 1
        change += sizes[kept]
    return kept


@dataclass(frozen=True)
class Manifest:
    commit: Commit
    state: State | None

    def encode(self) -> bytes:
        state = self.state
        encoded = state and encode_fields(state, definition=state.definition and state.definition.to_json())
        manifest = {"format_version": FORMAT_VERSION, "commit": encode_fields(self.commit), "state": encoded}
        body = json.dumps(manifest, default=bytes.hex).encode()
        return _OPENING + checksum(body).encode() + _MIDDLE + body + b"}"

    @classmethod
    def decode(cls, data: bytes, folder: IndexFolder, path: str) -> "Manifest":
        body = data[_BODY_START:-1]
        is_whole = data == _OPENING + checksum(body).encode() + _MIDDLE + body + b"}"
        try:
            stored = json.loads(body)
            version = stored["format_version"]
        except (ValueError, KeyError, TypeError):
            raise folder.damaged(path, "fails its checksum") from None
        if version not in range(1, FORMAT_VERSION + 1):
            raise (UnsupportedFormatVersionError if is_whole else _NewerOrDamagedError)(
                f"Index {folder.name!r} has format version {version} in {folder.url}/{path}, and this release reads "
                f"up to version {FORMAT_VERSION}. Upgrade airflow-provider-ariadne."
                + ("" if is_whole else " The file may be damaged instead: it fails its checksum.")
            )
        if not is_whole:
            raise folder.damaged(path, "fails its checksum")
        state = stored["state"] and _decode_state(version1.state(stored["state"]) if version == 1 else stored["state"])
        return cls(decode_fields(Commit, stored["commit"]), state)


def _decode_state(stored: dict[str, Any]) -> State:
    for run in stored["runs"]:
        for segment in run["segments"]:
            # Binary key bounds are stored in hexadecimal, where msgspec would expect base64.
            segment |= {
                name: bytes.fromhex(segment[name]) for name in ("low", "high") if isinstance(segment[name], str)
            }
    return decode_fields(State, stored, definition=stored["definition"] and Definition.from_json(stored["definition"]))


class _NewerOrDamagedError(UnsupportedFormatVersionError, CorruptIndexError):
    """An unknown format version with a bad checksum. A newer format may use another checksum, so it could be either."""
