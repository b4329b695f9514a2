"""The store on S3, Azure and GCS, through obstore."""

import re
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from threading import Lock
from typing import Any

import obstore
import pyarrow as pa
from obstore import exceptions
from obstore.store import AzureStore, GCSStore, S3Store

from airflow_provider_ariadne.core.errors import AriadneError, FilesChangedError, StorageError
from airflow_provider_ariadne.core.forks import require_usable
from airflow_provider_ariadne.core.storage.base import (
    ATTEMPTS,
    IMMUTABLE,
    KEYS_PER_LIST_RANGE,
    DataFile,
    MergedRange,
    RangeReader,
    Stat,
    back_off,
    nearby_ranges,
)
from airflow_provider_ariadne.core.storage.options import is_express, obstore_arguments, with_bucket_region
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel
from airflow_provider_ariadne.core.storage.urls import split_bucket

# S3 refuses to copy over 5 GB in one request, and far less can outlast a request's time limit.
MAX_SERVER_COPY_BYTES = 512 * 2**20
PART_BYTES = 16 * 2**20
_MAX_PARTS = 10_000
_NEVER_ENCODED = re.compile(r"[A-Za-z0-9/_.=-]+")
# obstore's name for any 409, which a store also sends when two writes of one key overlap.
_CONFLICT = exceptions.AlreadyExistsError


@contextmanager
def _as_storage_error(url: str) -> Iterator[None]:
    try:
        yield
    except exceptions.PreconditionError:
        raise FilesChangedError(f"{url} changed while it was being read.") from None
    except (FileNotFoundError, FileExistsError, AriadneError):
        raise
    except (exceptions.BaseError, OSError, ValueError) as error:
        raise StorageError(f"Can't access {url}: {without_secrets(str(error))}") from None


def without_secrets(message: str) -> str:
    """Strip debug output, session tokens and query strings (such as a SAS) from a store's error message."""
    message = re.sub(r"<Token-\d+>[^<]*", "<Token>", message.partition("\n\nDebug source")[0])
    return " ".join(word.partition("?")[0] for word in message.split())


def _with_retries(url: str, request: Callable[[], object], *retried: type[Exception]) -> None:
    """Send a request, retrying on these errors, which obstore doesn't retry itself."""
    with _as_storage_error(url):
        for attempt in range(ATTEMPTS - 1):
            with suppress(*retried):
                request()
                return
            back_off(attempt)
        request()


def _to_stat(meta: Mapping[str, Any]) -> Stat:
    return Stat(meta["size"], meta["e_tag"].strip('"'), meta["last_modified"].timestamp())


class RemoteStore:
    """A `Store` for one bucket or container."""

    def __init__(self, bucket: str, options: Mapping[str, Any]) -> None:
        self._bucket, self._options = bucket, options
        self._connecting, self._connected = Lock(), None

    @property
    def _client(self) -> Any:
        """The obstore client, created on first use. Not a `cached_property`, whose lock all instances would share."""
        require_usable("obstore", f"access {self._bucket}")
        with self._connecting:
            if self._connected is None:
                arguments = obstore_arguments(with_bucket_region(self._options, self._bucket), self._bucket)
                # Not `from_url`, which loses the option that overrides AWS_ENDPOINT_URL_S3.
                kind: Any = {"s3": S3Store, "gs": GCSStore}.get(self._bucket.partition(":")[0], AzureStore)
                self._connected = kind(**arguments)
            return self._connected

    def list(
        self, folder: str, skip: Callable[[str, str], bool] | None = None, expected: Sequence[str] = ()
    ) -> dict[str, Stat]:
        prefix = split_bucket(folder)[1]

        def list_range(bounds: tuple[str | None, str | None]) -> dict[str, Any]:
            after, until = bounds
            found: dict[str, Any] = {}
            with _as_storage_error(folder):
                for page in self._client.list(prefix, offset=after):
                    found |= {f"{self._bucket}/{meta['path']}": meta for meta in page}
                    # S3 and GCS list in order, but obstore doesn't promise it of their clones.
                    if until is not None and page[-1]["path"] >= until and list(found) == sorted(found):
                        break
            return found

        splits = self._splits(folder, expected)
        ranges = requests_in_parallel(list_range, zip([None, *splits], [*splits, None], strict=True), folder)
        listed = {url: meta for listing in ranges for url, meta in listing.items()}

        def is_skipped(url: str) -> bool:
            parts = url[len(folder) + 1 :].split("/")
            return skip is not None and any(
                skip("/".join([folder, *parts[:depth]]), name) for depth, name in enumerate(parts)
            )

        def is_marker(url: str) -> bool:
            """Return whether this is a Hadoop folder marker: an empty `name/`, which obstore lists with no slash."""
            following = bisect(in_order, f"{url}/")
            return url == folder or (following < len(in_order) and in_order[following].startswith(f"{url}/"))

        in_order = sorted(listed)
        markers = {url for url, meta in listed.items() if not meta["size"] and is_marker(url)}
        return {url: _to_stat(meta) for url, meta in listed.items() if url not in markers and not is_skipped(url)}

    def _splits(self, folder: str, expected: Sequence[str]) -> Sequence[str]:
        # Azure may skip to an offset only by listing up to it, and S3 Express lists in no order.
        if not self._bucket.startswith(("s3://", "gs://")) or is_express(self._bucket):
            return []
        inside = sorted(url for url in expected if url.startswith(folder + "/"))
        keys = (split_bucket(url)[1] for url in inside[KEYS_PER_LIST_RANGE::KEYS_PER_LIST_RANGE])
        return [key for key in keys if _NEVER_ENCODED.fullmatch(key)]

    def folders(self, folder: str) -> set[str]:
        return self.children(folder)[1]

    def children(self, folder: str) -> tuple[dict[str, Stat], set[str]]:
        """Return a folder's direct files and the names of its direct subfolders."""
        with _as_storage_error(folder):
            listed = self._client.list_with_delimiter(split_bucket(folder)[1])
        files = {f"{self._bucket}/{meta['path']}": _to_stat(meta) for meta in listed["objects"]}
        files.pop(folder, None)
        return files, {prefix.rpartition("/")[2] for prefix in listed["common_prefixes"]}

    def stat(self, url: str) -> Stat | None:
        key = split_bucket(url)[1]
        with suppress(FileNotFoundError), _as_storage_error(url):
            return _to_stat(self._client.head(key)) if key else None
        return None

    def read(self, url: str, start: int = 0, length: int | None = None, token: str | None = None) -> bytes:
        return bytes(self._get(url, start, length, token))

    def _get(self, url: str, start: int, length: int | None, token: str | None) -> obstore.Bytes:
        options: Any = {"if_match": f'"{token}"'} if token and not token.startswith(IMMUTABLE) else {}
        if start or length is not None:
            options["range"] = {"offset": start} if length is None else (start, start + length)
        with _as_storage_error(url):
            return self._client.get(split_bucket(url)[1], options=options).bytes()

    def read_ranges(self, file: DataFile, starts: Sequence[int], buffers: Sequence[memoryview]) -> None:
        def fetch(merged: MergedRange) -> None:
            data = memoryview(self._get(file.url, merged.start, merged.stop - merged.start, file.token))
            for each in merged.members:
                buffers[each][:] = data[starts[each] - merged.start :][: len(buffers[each])]

        requests_in_parallel(fetch, nearby_ranges(starts, [*map(len, buffers)]), file.url)

    def open(self, file: DataFile, whole_bytes: int) -> pa.NativeFile:
        if file.size <= whole_bytes:
            return pa.BufferReader(self.read(file.url, token=file.token))
        return pa.PythonFile(RangeReader(partial(self.read, file.url, token=file.token), file.size), mode="r")

    def create(self, url: str, data: bytes) -> None:
        with _as_storage_error(url):
            try:
                self._client.put(split_bucket(url)[1], data, mode="create")
            except exceptions.AlreadyExistsError:
                raise FileExistsError("another request is writing it") from None

    def put(self, url: str, data: bytes | bytearray) -> None:
        _with_retries(url, lambda: self._client.put(split_bucket(url)[1], data), _CONFLICT)

    def move(self, url: str, target: str) -> None:
        if (found := self.stat(url)) is None:
            raise FileNotFoundError(url)
        file = DataFile(url, found.size, found.token)
        _with_retries(url, lambda: self._copy(file, split_bucket(target)[1]), _CONFLICT)
        self.delete(url)

    def _copy(self, file: DataFile, key: str) -> None:
        if file.size <= MAX_SERVER_COPY_BYTES:
            return self._client.copy(split_bucket(file.url)[1], key)
        part = max(PART_BYTES, file.size // _MAX_PARTS + 1)
        # No `with`, which would publish the first parts after a failure.
        writer = obstore.open_writer(self._client, key, buffer_size=part, max_concurrency=2)
        for start in range(0, file.size, part):
            writer.write(self.read(file.url, start, min(part, file.size - start), file.token))
        writer.close()

    def delete(self, url: str) -> None:
        # GenericError too: a server may have dropped the pooled connection after refusing a create.
        with suppress(FileNotFoundError):
            _with_retries(url, lambda: self._client.delete(split_bucket(url)[1]), _CONFLICT, exceptions.GenericError)

    def tidy(self, folder: str) -> None:
        """Do nothing, since an object store has no empty folders."""
