"""An append's intent: the version that announced it and a random token, both carried in its files' names."""

import re
import uuid

from airflow_provider_ariadne.core.log.snapshot import Snapshot

FILE_PREFIX = "part-ariadne-"

_APPENDED_FILE = re.compile(rf"/{FILE_PREFIX}(\d+-[0-9a-f]{{16}})-[^/]+$")


def new_intent(version: int) -> str:
    return f"{version}-{uuid.uuid4().hex[:16]}"


def intent_of(url: str) -> str | None:
    found = _APPENDED_FILE.search(url)
    return found[1] if found else None


def is_unfinished(snapshot: Snapshot, intent: str) -> bool:
    """As of this version. An append by another index is not ours to hide."""
    version = int(intent.partition("-")[0])
    if version > snapshot.version:
        # It began after we read the manifest, so our listing may have caught half of it.
        return snapshot.stored.log.has_intent(version, intent)
    return intent in snapshot.state.intents or intent in snapshot.state.abandoned
