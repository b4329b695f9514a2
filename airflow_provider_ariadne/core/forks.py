"""Tracks which native libraries still work after `os.fork()`, as Celery, gunicorn and data loaders call it.

A forked child has none of its parent's threads. A library that keeps a global thread pool hangs or panics there.
"""

import os
import sys

from airflow_provider_ariadne.core.errors import ForkedProcessError

# The process in which each library started its threads.
_started_in: dict[str, int] = {}


def polars_is_usable() -> bool:
    """Return False if this process was forked from one that had imported Polars, whose scans would hang here."""
    return _started_in.get("polars", os.getpid()) == os.getpid()


def require_usable(library: str, purpose: str) -> None:
    """Record that this process uses the library, or raise `ForkedProcessError` if an ancestor used it first."""
    if _started_in.setdefault(library, os.getpid()) != os.getpid():
        raise ForkedProcessError(
            f"Can't {purpose}: this process was forked after its parent had used {library}, which doesn't survive a "
            "fork. Start workers with multiprocessing's 'spawn' or 'forkserver' method, or use the index only after "
            "forking."
        )


def _record_polars() -> None:
    # The application may have used Polars itself, so the import alone counts.
    if "polars" in sys.modules:
        _started_in.setdefault("polars", os.getpid())


os.register_at_fork(before=_record_polars)
