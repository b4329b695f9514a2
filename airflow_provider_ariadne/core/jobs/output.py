"""Replaces the contents of an output folder: new files are staged inside it, then swapped for the previous ones.

A marker file lists each file that we write before that file appears. Only listed files are ever deleted.
"""

import os
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import msgspec
import pyarrow.parquet as pq

from airflow_provider_ariadne.core.errors import CommitConflictError, InvalidArgumentError
from airflow_provider_ariadne.core.lake.folder import list_visible
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.threads import in_parallel, requests_in_parallel, workers
from airflow_provider_ariadne.core.storage.urls import is_local, is_within

_MARKER = "_ariadne_output"
_STAGING = "_ariadne_staging"
_CLAIM = "_claim"


class _Marker(msgspec.Struct, frozen=True):
    """The files that we wrote, those of the earlier output, and the staging folder while a swap is unfinished."""

    files: list[str]
    replaces: list[str]
    staged_in: str | None


@dataclass(frozen=True)
class Output:
    """A folder that a query writes to."""

    storage: Storage
    url: str
    # Raises if adding or deleting files of these names would affect an index or the query's input.
    guard: Callable[[Collection[str]], None]

    def check(self, typical_file: str) -> None:
        """Validate the folder before any work is done. `publish` validates it again."""
        self.guard([typical_file])
        self._own_files()

    def _own_files(self) -> set[str]:
        """Return the names of the folder's data files. Raise if we didn't write one of them."""
        if (found := self.storage.stat(self.url)) and (found[0] or is_local(self.url)):
            raise InvalidArgumentError(f"The output {self.url} is a file. Give a folder.")
        # List first: a marker that is read afterwards covers every listed file that a concurrent task moved in.
        present = self.data_files(self.url).keys()
        marker = self._read_marker()
        if foreign := sorted(present - {*marker.files, *marker.replaces}):
            raise InvalidArgumentError(
                f"The output {self.url} holds {len(foreign)} file(s) that Ariadne didn't write, such as {foreign[0]}. "
                "Move them away, or choose an empty folder."
            )
        return set(present)

    @contextmanager
    def staging(self) -> Iterator[str]:
        """Yield a new staging folder. Those of earlier attempts are deleted, even if an attempt is still running."""
        self._own_files()
        attempt = f"{self.url}/{_STAGING}/{uuid.uuid4().hex}"
        self.storage.put(f"{attempt}/{_CLAIM}", b"")
        try:
            others = [url for url in self.storage.list(f"{self.url}/{_STAGING}") if not is_within(url, attempt)]
            self._delete(url for url in others if url.endswith(f"/{_CLAIM}"))
            if (marker := self._read_marker()).staged_in:
                with suppress(CommitConflictError):
                    self._swap(marker)
            self._delete(others)
            yield f"{attempt}/data"
        finally:
            # Keep the staged files of an interrupted swap, so that a retry can finish it.
            if self._read_marker().staged_in != os.path.basename(attempt):
                self._delete(self.storage.list(attempt))
                self.storage.tidy(f"{self.url}/{_STAGING}")

    def publish(self, staged: str, rows: int | None = None) -> int:
        """Replace the output with the staged files, and return the row count: `rows`, or else that of the footers."""
        attempt = os.path.dirname(staged)
        files = self.data_files(staged)
        try:
            rows = sum(in_parallel(self._count_rows, files.values(), workers(staged))) if rows is None else rows
        except FileNotFoundError:
            raise self._conflict_error() from None
        # A newer attempt deletes our claim file before our data, so if the claim exists, the listing was complete.
        if not self.storage.stat(f"{attempt}/{_CLAIM}"):
            raise self._conflict_error()
        if not files:
            raise InvalidArgumentError(
                f"Spark wrote no file that this task can see in {self.url}. "
                "Put the output on an object store, or on a disk that the task and all of Spark share."
            )
        replaced = self._own_files()
        self.guard({*files, *replaced})
        marker = _Marker(sorted(files), sorted(replaced), os.path.basename(attempt))
        self._write_marker(marker)
        self._swap(marker)
        return rows

    def _swap(self, marker: _Marker) -> None:
        """Move the staged files in, then delete the previous ones. Safe to repeat after an interruption."""

        def move_in(name: str) -> None:
            with suppress(FileNotFoundError):
                self.storage.move(f"{self.url}/{_STAGING}/{marker.staged_in}/data/{name}", f"{self.url}/{name}")

        self.storage.delete(f"{self.url}/_SUCCESS")
        requests_in_parallel(move_in, marker.files, near=self.url)
        present = self.data_files(self.url).keys()
        if not present >= set(marker.files) or self._read_marker() != marker:
            raise self._conflict_error()
        self._delete(f"{self.url}/{name}" for name in (present & set(marker.replaces)) - set(marker.files))
        for partition in {name.partition("/")[0] for name in marker.replaces if "/" in name}:
            self.storage.tidy(f"{self.url}/{partition}")
        self.storage.put(f"{self.url}/_SUCCESS", b"")
        self._write_marker(_Marker(marker.files, [], None))

    def _read_marker(self) -> _Marker:
        try:
            return msgspec.json.decode(self.storage.read(f"{self.url}/{_MARKER}"), type=_Marker)
        except FileNotFoundError:
            return _Marker([], [], None)
        except (msgspec.DecodeError, UnicodeError):
            raise InvalidArgumentError(
                f"{self.url}/{_MARKER} is damaged, so we can't tell which files are ours. Empty the folder."
            ) from None

    def _write_marker(self, marker: _Marker) -> None:
        self.storage.put(f"{self.url}/{_MARKER}", msgspec.json.encode(marker))

    def data_files(self, folder: str) -> dict[str, DataFile]:
        listed = list_visible(self.storage, folder)
        return {url[len(folder) + 1 :]: DataFile(url, size, token) for url, (size, token, _) in listed.items()}

    def _count_rows(self, file: DataFile) -> int:
        with self.storage.open(file) as source:
            return pq.read_metadata(source).num_rows

    def _delete(self, urls: Iterable[str]) -> None:
        requests_in_parallel(self.storage.delete, urls, near=self.url)

    def _conflict_error(self) -> CommitConflictError:
        return CommitConflictError(
            f"Another task began to write {self.url}, so this one published nothing. "
            "Give each run its own output_path, or set max_active_runs=1."
        )
