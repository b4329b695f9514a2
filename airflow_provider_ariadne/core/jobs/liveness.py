"""Lets a submitted driver detect that its Airflow task has ended, even if the task was killed outright.

On a disk the task holds a file lock, which the kernel releases with the process. On an object store it writes a
heartbeat.
"""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from airflow_provider_ariadne.core.errors import StorageError
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.urls import is_local

HEARTBEAT_SECONDS = 5.0
_MAX_MISSED_HEARTBEATS = 12


@contextmanager
def signal_alive(storage: Storage, url: str) -> Iterator[None]:
    """Signal at `url` that this process is alive, until the context exits."""

    def beat() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with suppress(StorageError):
                storage.put(url, str(time.time()).encode())

    released = Event()
    storage.put(url, b"")
    if is_local(url):
        with open(url, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
        return
    thread = Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        released.set()
        thread.join()


def wait_for_task_end(storage: Storage, url: str) -> None:
    """Block until the task releases its lock, deletes its file or stops its heartbeat."""
    with suppress(FileNotFoundError):
        if is_local(url):
            with open(url, "rb") as file:
                return fcntl.flock(file, fcntl.LOCK_SH)
        last, missed = None, 0
        while missed < _MAX_MISSED_HEARTBEATS:
            missed += 1
            with suppress(StorageError):
                if (beat := storage.read(url)) != last:
                    last, missed = beat, 0
            time.sleep(HEARTBEAT_SECONDS)
