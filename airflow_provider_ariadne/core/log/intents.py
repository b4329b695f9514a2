"""Append intents. An intent is a version number and a random token, and is part of each appended file's name."""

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
    """Return whether this index has an append with this intent that wasn't committed as of the snapshot."""
    version = int(intent.partition("-")[0])
    if version > snapshot.version:
        # The append began after the snapshot was read, so the listing may hold only some of its files.
        return snapshot.stored.log.has_intent(version, intent)
    return intent in snapshot.state.intents or intent in snapshot.state.abandoned
