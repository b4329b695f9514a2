"""Decides when routine compaction and vacuum are due, from the index's own files. It stores nothing."""

import time
from datetime import datetime

from airflow_provider_ariadne.core.errors import CorruptIndexError
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.upkeep.compact import runs_to_compact


def is_compaction_due(snapshot: Snapshot, interval: float) -> bool:
    """Return whether compaction would rewrite a segment that is over `interval` seconds old.

    So the largest segments are rewritten at most once in an interval, however often files arrive.
    """
    folder = snapshot.stored.folder
    paths = (run.segments[0].blob.path for run in runs_to_compact(snapshot) if run.segments)
    stats = (folder.storage.stat(f"{folder.url}/{path}") for path in paths)
    return any(stat and (not interval or stat.changed_at <= time.time() - interval) for stat in stats)


def is_vacuum_due(snapshot: Snapshot, interval: float) -> bool:
    """Return whether `interval` seconds have passed since the index was created or a vacuum last deleted files."""
    try:
        last = snapshot.stored.log.read(max(snapshot.state.fence, snapshot.state.created_at)).commit
    except CorruptIndexError:
        return True
    return datetime.fromisoformat(last.time).timestamp() <= time.time() - interval
