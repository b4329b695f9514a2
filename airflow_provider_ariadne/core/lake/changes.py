"""Tells a rewritten file from one whose rows are intact, as after `chmod` or an append to a log."""

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

import xxhash

from airflow_provider_ariadne.core.errors import FilesChangedError
from airflow_provider_ariadne.core.lake.files import LakeFile
from airflow_provider_ariadne.core.storage.base import DataFile, Stat
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel
from airflow_provider_ariadne.core.storage.urls import is_local

_CLOCK_TICK_SECONDS = 0.012
_CHUNK_BYTES = 2**20


def digest_of(storage: Storage, file: DataFile) -> str | None:
    """Hash a local file's first `size` bytes. Return None for an object, whose ETag already tracks its contents."""
    if not is_local(file.url) or file.is_immutable:
        return None
    digest, left = xxhash.xxh3_128(), file.size
    with suppress(FileNotFoundError), storage.open(file) as stream:
        while left and (chunk := stream.read_buffer(min(left, _CHUNK_BYTES))):
            digest.update(chunk)
            left -= len(chunk)
    return None if left else digest.hexdigest()


def has_same_contents(storage: Storage, before: DataFile, now: DataFile, digest: str | None) -> bool:
    """Tell whether a file's contents are unchanged. It is hashed only if its size and mtime are the same."""
    if before == now:
        return True
    is_alike = before.size == now.size and before.token.rpartition("-")[0] == now.token.rpartition("-")[0]
    return bool(digest) and is_alike and _cached_digest(storage, now) == digest


@lru_cache(2**16)
def _cached_digest(storage: Storage, file: DataFile) -> str | None:
    wait_out_clock_tick(filter(None, [storage.stat(file.url)]))
    return digest_of(storage, file)


def require_unchanged(storage: Storage, files: Iterable[LakeFile], may_grow: bool = True) -> None:
    """Raise `FilesChangedError` if a file changed while it was read. With `may_grow`, appends are allowed."""

    def check(each: LakeFile) -> None:
        if storage.is_unchanged(each.file):
            return
        if not (may_grow and each.can_grow and each.digest and digest_of(storage, each.file) == each.digest):
            raise FilesChangedError(f"{each.url} changed while it was being read.")

    if files := list(files):
        requests_in_parallel(check, files, files[0].url)


def wait_out_clock_tick(stats: Iterable[Stat]) -> None:
    """Sleep past the file clock's tick of the newest change. A rewrite within a tick keeps the token."""
    newest = max((stat.changed_at for stat in stats), default=0)
    time.sleep(min(max(newest + _CLOCK_TICK_SECONDS - time.time(), 0), _CLOCK_TICK_SECONDS))
