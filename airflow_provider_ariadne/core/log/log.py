"""The numbered manifests: finding the newest, and claiming the next number.

A number is never freed. `head.json` is a copy of the newest manifest, written after each commit. It says where to
start looking, shows that a manifest is missing, and is the second copy from which a rebuild starts.
"""

import logging
import re
from functools import lru_cache

from airflow_provider_ariadne.core.errors import (
    CommitUnknownError,
    CorruptIndexError,
    StorageError,
    UnsupportedFormatVersionError,
)
from airflow_provider_ariadne.core.log.manifest import Manifest
from airflow_provider_ariadne.core.storage.folder import IndexFolder
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel

logger = logging.getLogger(__name__)

HEAD = "head.json"


def manifest_path(version: int) -> str:
    return f"log/{version:020d}.json"


def version_of(path: str) -> int | None:
    found = re.search(r"(?:^|/)log/(\d{20})\.json$", path)
    return int(found[1]) if found else None


class Log:
    def __init__(self, folder: IndexFolder) -> None:
        self.folder = folder
        # Only parsing is cached. The bytes are read from storage on every call.
        self._decode = lru_cache(4)(lambda data, path: Manifest.decode(data, folder, path))
        # The head marker's bytes as last seen: a guess at the newest manifest.
        self._last_head: bytes | None = None

    def newest(self) -> Manifest | None:
        """Return the newest manifest. Confirming a right guess takes one round of requests."""
        guess = self._last_head or self._bytes(HEAD)
        for _ in range(2):
            if (manifest := self._as_head(guess)) is None:
                break
            version = manifest.commit.version
            paths = HEAD, manifest_path(version), manifest_path(version + 1)
            head, own, following = requests_in_parallel(self._bytes, paths, self.folder.url)
            if head == guess:
                if own == guess and following is None and manifest.state:
                    return manifest
                break
            guess = head
        return self._walk_to_newest()

    def _walk_to_newest(self) -> Manifest | None:
        """Find the newest manifest by one request after another, which tells a race from damage."""
        head = self.head()
        version = head.commit.version if head else self._highest_listed()
        if version == 0:
            return None
        data = self._bytes(manifest_path(version))
        while (following := self._bytes(manifest_path(version + 1))) is not None:
            version, data = version + 1, following
        manifest = self._parse(data, version)
        if manifest.state is None:
            raise self.folder.damaged(manifest_path(version + 1), "is missing")
        return manifest

    def read(self, version: int) -> Manifest:
        return self._parse(self._bytes(manifest_path(version)), version)

    def has_intent(self, version: int, intent: str) -> bool:
        data = self._bytes(manifest_path(version))
        return data is not None and self._parse(data, version).commit.intent == intent

    def head(self) -> Manifest | None:
        """Return the head marker, or None if it is missing or damaged. The numbered manifests can replace it."""
        return self._as_head(self._bytes(HEAD))

    def _as_head(self, data: bytes | None) -> Manifest | None:
        self._last_head = None
        try:
            manifest = None if data is None else self._decode(data, HEAD)
        except CorruptIndexError:
            return None
        self._last_head = data
        return manifest

    def recover(self) -> Manifest | None:
        """Return the newest manifest, preferring the head marker's copy in case the original is damaged."""
        head = self.head()
        if head and self._bytes(manifest_path(head.commit.version + 1)) is None:
            return head
        try:
            return self.newest()
        except UnsupportedFormatVersionError:
            raise
        except CorruptIndexError as damage:
            raise CorruptIndexError(
                f"Index {self.folder.name!r} can't be rebuilt: both copies of its definition are lost. "
                f"Restore {self.folder.url} from a backup, or remove the index and create it again."
            ) from damage

    def last_version(self) -> int:
        """Return the highest version number in use, even if manifests are damaged."""
        head = self.head()
        return max(head.commit.version if head else 0, self._highest_listed())

    def claim(self, manifest: Manifest) -> bool:
        """Write the manifest unless its version exists, and return whether this writer got the version."""
        version, data = manifest.commit.version, manifest.encode()
        try:
            stored = self.folder.storage.create(f"{self.folder.url}/{manifest_path(version)}", data)
        except StorageError as error:
            raise CommitUnknownError(
                f"Index {self.folder.name!r} couldn't confirm version {version}: {error}. Repeating the call is safe."
            ) from error
        # A vacuum may have shrunk it before it was read back.
        return stored == data or self._parse(stored, version).commit.writer == manifest.commit.writer

    def advance_head(self, manifest: Manifest) -> None:
        data: bytes | None = manifest.encode()
        version = manifest.commit.version
        try:
            # A slow writer may overwrite a newer head, so each one looks for successors afterwards.
            while data is not None:
                self.folder.storage.put(f"{self.folder.url}/{HEAD}", data)
                self._last_head, data = data, None
                while (following := self._bytes(manifest_path(version + 1))) is not None:
                    version, data = version + 1, following
        except StorageError as error:
            logger.warning(
                "Index %r is committed, but its head marker lags until the next write: %s", self.folder.name, error
            )

    def _parse(self, data: bytes | None, version: int) -> Manifest:
        path = manifest_path(version)
        if data is None:
            raise self.folder.damaged(path, "is missing")
        manifest = self._decode(data, path)
        if manifest.commit.version != version:
            raise self.folder.damaged(path, "holds another version")
        return manifest

    def _bytes(self, path: str) -> bytes | None:
        try:
            return self.folder.storage.read(f"{self.folder.url}/{path}")
        except FileNotFoundError:
            return None

    def _highest_listed(self) -> int:
        return max((version_of(url) or 0 for url in self.folder.storage.list(f"{self.folder.url}/log")), default=0)
