"""An index's folder, which holds immutable blobs under random names and verifies their checksums on read."""

import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import xxhash

from airflow_provider_ariadne.core.errors import CorruptIndexError, StorageError
from airflow_provider_ariadne.core.storage.base import GAP_BYTES, MergedRange, Stat, nearby_ranges
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel
from airflow_provider_ariadne.core.storage.urls import is_local

# Vacuum and remove delete nothing but files with these names.
_OWN_FILE = re.compile(
    r"data/[0-9a-f]{32}\.(parquet|json|pages|rows)|staging/[0-9a-f]{32}/.+|(data/|log/)?\.[0-9a-f]{32}\.tmp"
)


def checksum(data: bytes | bytearray | memoryview) -> str:
    return xxhash.xxh3_64_hexdigest(data)


@dataclass(frozen=True)
class Blob:
    path: str
    size: int
    checksum: str


class BlobPart(NamedTuple):
    """A byte range of a blob, with its own checksum."""

    path: str
    start: int
    size: int
    checksum: str


@dataclass(frozen=True)
class IndexFolder:
    storage: Storage
    url: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def write(self, data: bytes | bytearray, suffix: str) -> Blob:
        path = f"data/{uuid.uuid4().hex}.{suffix}"
        self.storage.put(f"{self.url}/{path}", data)
        return Blob(path, len(data), checksum(data))

    def read(self, blob: Blob) -> bytes:
        data = self.read_unchecked(blob.path)
        self.check(blob.path, data, blob.checksum)
        return data

    def read_parts(self, parts: Sequence[BlobPart]) -> list[bytes]:
        """Read and check parts of any blobs in one round of requests."""
        by_path: dict[str, list[BlobPart]] = {}
        for part in parts:
            by_path.setdefault(part.path, []).append(part)
        gap, found = 0 if is_local(self.url) else GAP_BYTES, {}

        def fetch(request: tuple[str, MergedRange]) -> None:
            path, merged = request
            data = self.read_unchecked(path, merged.start, merged.stop - merged.start)
            for part in map(by_path[path].__getitem__, merged.members):
                found[part] = data[part.start - merged.start : part.start - merged.start + part.size]
                self.check(path, found[part], part.checksum)

        requests = [
            (path, merged)
            for path, own in by_path.items()
            for merged in nearby_ranges([part.start for part in own], [part.size for part in own], gap)
        ]
        requests_in_parallel(fetch, requests, self.url)
        return [found[part] for part in parts]

    def read_unchecked(self, path: str, start: int = 0, length: int | None = None) -> bytes:
        try:
            return self.storage.read(f"{self.url}/{path}", start, length)
        except FileNotFoundError:
            raise self.damaged(path, "is missing") from None

    def check(self, path: str, data: bytes | memoryview, expected: str) -> None:
        if checksum(data) != expected:
            raise self.damaged(path, "fails its checksum")

    def damaged(self, path: str, problem: str) -> CorruptIndexError:
        return CorruptIndexError(
            f"Index {self.name!r} is damaged: {self.url}/{path} {problem}. Restore it with update(rebuild=True)."
        )

    def require_atomic_create(self) -> None:
        """Check that the store honours conditional writes. Some S3 clones don't, and would lose racing commits."""
        url = f"{self.url}/.{uuid.uuid4().hex}.tmp"
        self.storage.put(url, b"first")
        is_kept = self.storage.create(url, b"second") == b"first"
        self.storage.delete(url)
        if not is_kept:
            raise StorageError(f"The store at {self.url} ignores conditional writes, so it can't hold an index.")

    def new_staging_url(self) -> str:
        return f"{self.url}/staging/{uuid.uuid4().hex}"

    def clear_staging(self, url: str) -> None:
        requests_in_parallel(self.storage.delete, self.storage.list(url), near=url)
        self.storage.tidy(url)

    def list(self) -> dict[str, Stat]:
        """List every file, keyed by its path relative to the folder."""
        return {url[len(self.url) + 1 :]: stat for url, stat in self.storage.list(self.url).items()}

    @staticmethod
    def is_disposable(path: str) -> bool:
        return _OWN_FILE.fullmatch(path) is not None
