import pytest

from tests.integration.servers.s3 import s3_server
from tests.integration.servers.spark import connect_server
from tests.support.aws import aws, no_cloud_environment  # noqa: F401
from tests.support_airflow import connect, indexes, no_spark, orders  # noqa: F401


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def spark_server(tmp_path_factory):
    with connect_server(tmp_path_factory.mktemp("connect")) as server:
        yield server
