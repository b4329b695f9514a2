"""Canonical URLs: an absolute path for local disk, or `scheme://bucket/key` with no percent-encoding."""

import os
from urllib.parse import unquote

from airflow_provider_ariadne.core.errors import InvalidArgumentError

PathLike = str | os.PathLike[str]

_SCHEMES = {
    "s3": "s3",
    "s3a": "s3",
    "s3n": "s3",
    "gs": "gs",
    "gcs": "gs",
    "az": "az",
    "abfs": "abfss",
    "abfss": "abfss",
    "hdfs": "hdfs",
}


def canonical(path: PathLike) -> str:
    text = os.fspath(path)
    if not text or "\0" in text:
        raise InvalidArgumentError(f"{text!r} is not a path.")
    if text.startswith("file:"):
        text = "/" + unquote(text.removeprefix("file:").removeprefix("//localhost/")).lstrip("/")
    scheme, separator, rest = text.partition("://")
    if not separator:
        return "/" + os.path.abspath(os.path.expanduser(text)).lstrip("/")
    if scheme.lower() not in _SCHEMES:
        raise InvalidArgumentError(f"Unknown scheme {scheme!r}. Use a local path or one of: {', '.join(_SCHEMES)}.")
    scheme = _SCHEMES[scheme.lower()]
    parts = rest.rstrip("/").split("/")
    if scheme == "hdfs" and not parts[0]:
        raise InvalidArgumentError(
            f"{text!r} names no cluster. Write hdfs://namenode:port/... or hdfs://nameservice/..."
        )
    if (":" in parts[0] and scheme != "hdfs") or ("@" in parts[0] and scheme != "abfss"):
        raise InvalidArgumentError("A URL can't hold credentials or a port. Pass them in storage_options.")
    if {"", ".", ".."} & set(parts):
        raise InvalidArgumentError(f"{text!r} has an empty, '.' or '..' part.")
    return f"{scheme}://{'/'.join(parts)}"


def is_local(url: str) -> bool:
    return url.startswith("/")


def is_hdfs(url: str) -> bool:
    return url.startswith("hdfs://")


def is_within(url: str, folder: str) -> bool:
    return url == folder or url.startswith(folder.rstrip("/") + "/")


def split_bucket(url: str) -> tuple[str, str]:
    """Split `s3://bucket/a/b` into `s3://bucket` and `a/b`."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return f"{scheme}://{bucket}", key


def parents(url: str) -> list[str]:
    """Return the folders above a URL, nearest first, excluding the file system's root."""
    top = 1 if is_local(url) else 2
    parts = url.split("/")
    return ["/".join(parts[:end]) for end in range(len(parts) - 1, top, -1)]
