"""An output folder: results are staged inside it, then swapped for the previous ones.

The marker names every file that we put there, before it appears. Nothing else is ever deleted.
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
    storage: Storage
    url: str
    # Raises unless the folder may gain or lose files of these names.
    guard: Callable[[Collection[str]], None]

    def check(self, typical_file: str) -> None:
        """Refuse the folder before any work is done. Publishing checks again."""
        self.guard([typical_file])
        self._own_files()

    def _own_files(self) -> set[str]:
        """The names of the data files here. Raises if any isn't ours."""
        if (found := self.storage.stat(self.url)) and (found[0] or is_local(self.url)):
            raise InvalidArgumentError(f"The output {self.url} is a file. Give a folder.")
        # Listed before the marker is read, which therefore knows of all that a racing task has moved in.
        present = self.data_files(self.url).keys()
        marker = self._marker()
        if foreign := sorted(present - {*marker.files, *marker.replaces}):
            raise InvalidArgumentError(
                f"The output {self.url} holds {len(foreign)} file(s) that Ariadne didn't write, such as {foreign[0]}. "
                "Move them away, or choose an empty folder."
            )
        return set(present)

    @contextmanager
    def staging(self) -> Iterator[str]:
        """A new folder to write into. Earlier attempts, dead or running, lose theirs."""
        self._own_files()
        attempt = f"{self.url}/{_STAGING}/{uuid.uuid4().hex}"
        self.storage.put(f"{attempt}/{_CLAIM}", b"")
        try:
            others = [url for url in self.storage.list(f"{self.url}/{_STAGING}") if not is_within(url, attempt)]
            self._delete(url for url in others if url.endswith(f"/{_CLAIM}"))
            if (marker := self._marker()).staged_in:
                with suppress(CommitConflictError):
                    self._swap(marker)
            self._delete(others)
            yield f"{attempt}/data"
        finally:
            # A swap that was cut short needs its files, for the retry to finish it.
            if self._marker().staged_in != os.path.basename(attempt):
                self._delete(self.storage.list(attempt))
                self.storage.tidy(f"{self.url}/{_STAGING}")

    def publish(self, staged: str, rows: int | None = None) -> int:
        """Replace the output by the staged files, and return their `rows`, which Parquet files can tell themselves."""
        attempt = os.path.dirname(staged)
        files = self.data_files(staged)
        try:
            rows = sum(in_parallel(self._count_rows, files.values(), workers(staged))) if rows is None else rows
        except FileNotFoundError:
            raise self._taken_over() from None
        # Claims go before files do, so a claim that still stands proves that the listing was whole.
        if not self.storage.stat(f"{attempt}/{_CLAIM}"):
            raise self._taken_over()
        if not files:
            raise InvalidArgumentError(
                f"Spark wrote no file that this task can see in {self.url}. "
                "Put the output on an object store, or on a disk that the task and all of Spark share."
            )
        replaced = self._own_files()
        self.guard({*files, *replaced})
        marker = _Marker(sorted(files), sorted(replaced), os.path.basename(attempt))
        self._put_marker(marker)
        self._swap(marker)
        return rows

    def _swap(self, marker: _Marker) -> None:
        def move_in(name: str) -> None:
            with suppress(FileNotFoundError):
                self.storage.move(f"{self.url}/{_STAGING}/{marker.staged_in}/data/{name}", f"{self.url}/{name}")

        self.storage.delete(f"{self.url}/_SUCCESS")
        requests_in_parallel(move_in, marker.files, near=self.url)
        present = self.data_files(self.url).keys()
        if not present >= set(marker.files) or self._marker() != marker:
            raise self._taken_over()
        self._delete(f"{self.url}/{name}" for name in (present & set(marker.replaces)) - set(marker.files))
        for partition in {name.partition("/")[0] for name in marker.replaces if "/" in name}:
            self.storage.tidy(f"{self.url}/{partition}")
        self.storage.put(f"{self.url}/_SUCCESS", b"")
        self._put_marker(_Marker(marker.files, [], None))

    def _marker(self) -> _Marker:
        try:
            return msgspec.json.decode(self.storage.read(f"{self.url}/{_MARKER}"), type=_Marker)
        except FileNotFoundError:
            return _Marker([], [], None)
        except (msgspec.DecodeError, UnicodeError):
            raise InvalidArgumentError(
                f"{self.url}/{_MARKER} is damaged, so we can't tell which files are ours. Empty the folder."
            ) from None

    def _put_marker(self, marker: _Marker) -> None:
        self.storage.put(f"{self.url}/{_MARKER}", msgspec.json.encode(marker))

    def data_files(self, folder: str) -> dict[str, DataFile]:
        listed = list_visible(self.storage, folder)
        return {url[len(folder) + 1 :]: DataFile(url, size, token) for url, (size, token, _) in listed.items()}

    def _count_rows(self, file: DataFile) -> int:
        with self.storage.open(file) as source:
            return pq.read_metadata(source).num_rows

    def _delete(self, urls: Iterable[str]) -> None:
        requests_in_parallel(self.storage.delete, urls, near=self.url)

    def _taken_over(self) -> CommitConflictError:
        return CommitConflictError(
            f"Another task began to write {self.url}, so this one published nothing. "
            "Give each run its own output_path, or set max_active_runs=1."
        )
