"""The topology of docker/compose.yaml as plain processes, with its settings, a second worker and a Connect server."""

import json
import os
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tests.integration.servers.airflow import Airflow, airflow_servers
from tests.integration.servers.postgres import postgres_server
from tests.integration.servers.process import REPOSITORY, TOOLS
from tests.integration.servers.spark import Cluster, Connect, connect_server, spark_cluster, spark_environment


@dataclass(frozen=True)
class Deployment:
    folder: Path
    airflow: Airflow
    cluster: Cluster
    connect: Connect
    metrics: list
    command_lines: set


@pytest.fixture(scope="module")
def compose(s3):
    command = [TOOLS / "conda/bin/docker-compose", "-f", REPOSITORY / "docker/compose.yaml", "config", "--format=json"]
    return json.loads(subprocess.check_output(command, env=os.environ | {"ARIADNE_SECRET": s3.secret_key}))


@contextmanager
def repeating(step):
    stopped = threading.Event()

    def repeat():
        while not stopped.wait(0.5):
            step()

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, s3, compose):
    def observe():
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                command_lines.add(" ".join(process.cmdline()))
        with suppress(BlockingIOError):
            while True:
                metrics.append(statsd.recv(4096).decode())

    folder, metrics, command_lines = tmp_path_factory.mktemp("deployment"), [], set()
    (folder / "dags").mkdir()
    for dag in [*(REPOSITORY / "dags_examples").glob("*.*"), *Path(__file__).parent.glob("dags/*.py")]:
        (folder / "dags" / dag.name).write_bytes(dag.read_bytes())
    s3.client().create_bucket(Bucket="lake")
    with ExitStack() as stack:
        statsd = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK))
        statsd.bind(("127.0.0.1", 0))
        stack.enter_context(repeating(observe))
        cluster = stack.enter_context(spark_cluster(folder / "cluster"))
        connect = stack.enter_context(connect_server(folder / "connect"))
        text = json.dumps(compose["services"]["scheduler"]["environment"])
        text = text.replace("http://s3:9000", s3.endpoint).replace("ariadne-examples", s3.access_key)
        env = json.loads(text.replace("spark-master:7077", f"127.0.0.1:{cluster.port}"))
        del env["AIRFLOW__CORE__EXECUTION_API_SERVER_URL"]
        env |= spark_environment(folder / "driver") | {
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": stack.enter_context(postgres_server()),
            "AIRFLOW__METRICS__STATSD_ON": "true",
            "AIRFLOW__METRICS__STATSD_HOST": "127.0.0.1",
            "AIRFLOW__METRICS__STATSD_PORT": str(statsd.getsockname()[1]),
            "AIRFLOW__METRICS__METRICS_ALLOW_LIST": "^ariadne",
            "AIRFLOW__OPENLINEAGE__DISABLED": "false",
            "AIRFLOW__OPENLINEAGE__SELECTIVE_ENABLE": "true",
            "AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps({"type": "file", "log_file_path": f"{folder}/lineage"}),
            "TMPDIR": str(folder / "driver"),
        }
        connections = {"server": connect.connection}
        for place, spark_conn_id in {"embedded": None, "connect": "server", "submit": "cluster"}.items():
            extra = {"storage_path": f"s3://lake/_{place}", "storage_conn_id": "lake", "spark_conn_id": spark_conn_id}
            connections[place] = {"conn_type": "ariadne", "extra": extra}
        airflow = stack.enter_context(airflow_servers(folder / "airflow", folder / "dags", connections, env))
        yield Deployment(folder, airflow, cluster, connect, metrics, command_lines)


@pytest.fixture(scope="module")
def airflow(deployment):
    return deployment.airflow


@pytest.fixture(scope="module")
def storage(s3):
    from airflow_provider_ariadne.core.storage.storage import Storage

    return Storage(s3.storage_options)
