"""The store's own tests, and the operators that need no JVM, on S3 and Azure servers."""

import io
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_provider_ariadne.core import CorruptIndexError, IndexCatalog, Regular
from airflow_provider_ariadne.core.included.segment import OPEN_SEGMENTS
from tests.integration.servers.azurite import azurite_server
from tests.integration.servers.process import REPOSITORY, wait_for
from tests.support.tables import check_tables_in_a_store
from tests.support_airflow import execute, orders_table


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    with azurite_server(tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.fixture(params=["s3", "s3a", "az", "abfss"])
def store(request, s3, azurite):
    """A server, and the URL of an empty bucket on it."""
    if request.param.startswith("s3"):
        return s3, s3.new_bucket().replace("s3", request.param, 1)
    url = azurite.new_container()
    return azurite, url if request.param == "az" else f"abfss{url[2:]}@{azurite.account}.dfs.core.windows.net"


@pytest.mark.parametrize("store", ["s3", "az"], indirect=True)
def test_the_storage_tests_pass(store):
    server, url = store
    env = os.environ | {"ARIADNE_TEST_STORE": url, "ARIADNE_TEST_STORE_OPTIONS": json.dumps(server.storage_options)}
    command = [sys.executable, "-m", "pytest", "-q", "tests/core/storage/test_store.py"]
    tests = subprocess.run(command, cwd=REPOSITORY, env=env, capture_output=True, text=True)
    assert tests.returncode == 0, tests.stdout[-5000:]


def test_a_connection_reaches_the_lake_the_index_and_the_output(store, connect, no_spark):
    from airflow_provider_ariadne.core.storage.urls import canonical
    from airflow_provider_ariadne.hooks.ariadne import AriadneHook
    from airflow_provider_ariadne.operators.index import AriadneCreateIndexOperator
    from airflow_provider_ariadne.operators.query import AriadneLookupOperator

    server, url = store
    connect("store", **server.connection)
    connect("ariadne_default", "ariadne", extra={"storage_path": f"{url}/_indexes", "storage_conn_id": "store"})
    storage, bucket = AriadneHook().get_catalog().storage, canonical(url)
    for number in range(3):
        pq.write_table(orders_table(number), buffer := io.BytesIO())
        storage.put(f"{bucket}/orders/{number}.parquet", buffer.getvalue())
    execute(AriadneCreateIndexOperator, index_name="orders", sources=f"{url}/orders", columns="id")
    AriadneHook().get_index("orders").update()
    for id in (3, 17):
        result = execute(AriadneLookupOperator, index_name="orders", keys={"id": id}, output_path=f"{url}/out")
        _success, _marker, part = sorted(storage.list(f"{bucket}/out"))
        assert pq.read_table(io.BytesIO(storage.read(part)))["id"].to_pylist() == [id]
        assert (result["files_read"], result["files_total"]) == (1, 3)
    (operator := AriadneLookupOperator(task_id="t", index_name="orders", keys={"id": 3})).execute({})
    namespace = (
        bucket
        if url.startswith("s3")
        else f"abfss://{url.split('/')[2].split('@')[0]}@{server.account}.dfs.core.windows.net"
    )
    inputs = operator.get_openlineage_facets_on_complete(None).inputs
    assert [(each.namespace, each.name) for each in inputs] == [(namespace, "_indexes/orders"), (namespace, "orders")]


def test_a_heartbeat_on_a_store_lasts_as_long_as_its_task(s3, monkeypatch):
    from airflow_provider_ariadne.core.jobs import liveness
    from airflow_provider_ariadne.core.storage.storage import Storage

    def sleep(_):
        """While the task lives, one of the driver's waits lasts until the next beat."""
        waits.append(last := storage.read(url))
        if len(waits) < 30:
            wait_for(lambda: storage.read(url) != last, "a beat", pause=0.01)
        else:
            task.close()

    storage, url, waits = Storage(s3.storage_options), f"{s3.new_bucket()}/liveness", []
    monkeypatch.setattr(liveness, "HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr(liveness, "time", SimpleNamespace(time=time.time, sleep=sleep))
    with ExitStack() as task:
        task.enter_context(liveness.signal_alive(storage, url))
        liveness.wait_for_task_end(storage, url)
    assert len(waits) in (42, 43)  # The last beat may come after the driver's 30th look.


@pytest.mark.parametrize("store", ["s3", "az", "abfss"], indirect=True)
def test_delta_and_iceberg_tables(store, tmp_path):
    server, url = store
    check_tables_in_a_store(tmp_path, url, server.storage_options)


@pytest.mark.parametrize("store", ["s3", "az"], indirect=True)
def test_included_columns_are_fetched_by_ranges_and_checked(store):
    server, url = store
    catalog = IndexCatalog(f"{url}/_indexes", storage_options=server.storage_options)
    numbers = range(200_000)
    rows = pa.table({"id": numbers, "name": [f"name {n}" for n in numbers], "tags": [[n] for n in numbers]})
    pq.write_table(rows, buffer := io.BytesIO())
    catalog.storage.put(f"{url}/lake/0.parquet", buffer.getvalue())
    index = catalog.create("t", sources=[f"{url}/lake"], columns=[Regular("id", include="*")])
    index.update()
    some = [*numbers[::1999]]
    assert index.explain({"id": some}).route == "covering"
    assert index.lookup({"id": some}).to_pylist() == rows.take(some).to_pylist() and index.verify().ok
    (segment,) = (each for each in catalog.storage.list(index.url) if each.endswith(".rows"))
    intact = catalog.storage.read(segment)
    for damaged in (bytes(50) + intact[50:], intact[: len(intact) // 2], intact[:10], None):
        catalog.storage.put(segment, damaged) if damaged else catalog.storage.delete(segment)
        for _ in ("with its directory cached", "afresh"):
            with pytest.raises(CorruptIndexError):
                index.lookup({"id": [0, 199_999]})
            OPEN_SEGMENTS.clear()
        catalog.storage.put(segment, intact)
        assert len(index.lookup({"id": [0, 199_999]})) == 2
