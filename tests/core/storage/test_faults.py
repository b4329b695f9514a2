"""What real stores do now and then."""

import errno
import os
from collections import Counter

import pyarrow as pa
import pytest
from werkzeug import Response

from airflow_provider_ariadne.core import IndexCatalog, InvalidArgumentError, Regular
from airflow_provider_ariadne.core.errors import StorageError
from airflow_provider_ariadne.core.storage import base, remote
from airflow_provider_ariadne.core.storage.storage import Storage


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(base, "sleep", (taken := []).append)
    return taken


def test_writes_that_meet_a_conflict_wait_longer_each_time_and_succeed(aws, pauses):
    def conflict_thrice(request):
        if request.method in ("PUT", "POST", "DELETE"):
            attempts[request.path] += 1
            return Response(status=409) if attempts[request.path] % 4 else None

    attempts, aws.answer = Counter(), conflict_thrice
    storage, bucket = Storage(aws.options), aws.new_bucket()
    assert storage.create(f"{bucket}/a", b"one") == b"one"
    assert pauses == sorted(pauses) and len(pauses) == 3
    storage.put(f"{bucket}/a", b"two")
    storage.move(f"{bucket}/a", f"{bucket}/b")
    assert {url: storage.read(url) for url in storage.list(bucket)} == {f"{bucket}/b": b"two"}


def test_a_commit_stands_though_the_head_marker_keeps_conflicting(aws, pauses):
    bucket = aws.new_bucket()
    catalog = IndexCatalog(f"{bucket}/indexes", storage_options=aws.options)
    index = catalog.create("t", sources=[f"{bucket}/lake"], columns=[Regular("id")])
    aws.answer = lambda request: request.method == "PUT" and request.path.endswith("head.json") and Response(status=409)
    assert index.append(pa.table({"id": [1]})).files_added == 1
    assert index.lookup({"id": 1}).to_pydict() == {"id": [1]}
    assert pauses


def test_a_large_file_moves_in_parts_or_not_at_all(aws, monkeypatch):
    monkeypatch.setattr(remote, "MAX_SERVER_COPY_BYTES", 5 * 2**20)
    monkeypatch.setattr(remote, "PART_BYTES", 5 * 2**20)
    storage, bucket, data = Storage(aws.options), aws.new_bucket(), os.urandom(11 * 2**20)
    storage.put(f"{bucket}/a", data)
    aws.answer = lambda request: request.headers.get("Range", "").startswith("bytes=1048") and Response(status=403)
    with pytest.raises(StorageError):
        storage.move(f"{bucket}/a", f"{bucket}/b")
    assert list(storage.list(bucket)) == [f"{bucket}/a"]
    aws.answer = lambda request: "x-amz-copy-source" in request.headers and Response(status=400)
    storage.move(f"{bucket}/a", f"{bucket}/b")
    assert {url: storage.read(url) for url in storage.list(bucket)} == {f"{bucket}/b": data}


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.EPERM, errno.ENOTSUP])
def test_a_mount_without_hard_links_is_refused_at_once(monkeypatch, tmp_path, lake, code):
    def link(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "link", link)
    with pytest.raises(InvalidArgumentError, match="no hard links.*the bucket's URL"):
        IndexCatalog(tmp_path / "indexes").create("t", sources=[lake])
    assert Storage().list(str(tmp_path)) == {}


def test_folder_markers_are_no_files_but_empty_files_are(aws):
    bucket = aws.new_bucket()
    for key, data in {"t/": b"", "t/p=1/": b"", "t/p=1/q=2/": b"", "t/p=1/q=2/a": b"x", "t/p": b""}.items():
        aws.s3.test_client().put(f"/{bucket[5:]}/{key}", data=data)
    assert sorted(Storage(aws.options).list(f"{bucket}/t")) == [f"{bucket}/t/p", f"{bucket}/t/p=1/q=2/a"]
