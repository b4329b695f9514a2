"""The library's query tests, on a Spark Connect server. ARIADNE_TEST_CONNECT=tests/core runs all of its tests there."""

import os
import subprocess
import sys

import pytest

from airflow_provider_ariadne.core.catalog import spark_provider
from airflow_provider_ariadne.core.errors import SparkUnavailableError
from tests.integration.servers.process import REPOSITORY
from tests.support_airflow import execute

QUERY_TESTS = """
    tests/core/query/test_join.py tests/core/kinds/test_kinds.py tests/core/sql/test_statements.py
    tests/core/routes/test_covering.py::test_executors_join_their_own_rows
    tests/core/kinds/test_as_of.py::test_spark_joins_at_each_time_in_a_log_with_no_deletes
"""


def test_the_librarys_query_tests_pass(spark_server):
    command = [sys.executable, "-m", "pytest", "-q", *os.environ.get("ARIADNE_TEST_CONNECT", QUERY_TESTS).split()]
    env = os.environ | {"ARIADNE_TEST_REMOTE": spark_server.url}
    tests = subprocess.run(command, cwd=REPOSITORY, env=env, capture_output=True, text=True)
    assert tests.returncode == 0, tests.stdout[-8000:]


def test_temporary_credentials_are_refused_unless_the_server_has_its_own(spark_server, s3, connect, tmp_path):
    from airflow_provider_ariadne.hooks.ariadne import AriadneHook

    def read(conf):
        with AriadneHook(conf=conf) as hook:
            return spark_provider(hook.get_catalog()).session([bucket]).read.text(f"s3a{bucket[2:]}/a.txt").first()[0]

    bucket = s3.new_bucket()
    s3.client().put_object(Bucket=bucket[5:], Key="a.txt", Body=b"found")
    connect("server", **spark_server.connection)
    connect("store", **s3.connection | {"extra": s3.connection["extra"] | {"aws_session_token": "short-lived"}})
    extra = {"storage_path": str(tmp_path), "storage_conn_id": "store", "spark_conn_id": "server"}
    connect("ariadne_default", "ariadne", extra=extra)
    with pytest.raises(SparkUnavailableError, match=r"are temporary.*credentials\.provider"):
        read({})
    own = {
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "access.key": s3.access_key,
        "secret.key": s3.secret_key,
    }
    assert read({f"spark.hadoop.fs.s3a.{name}": value for name, value in own.items()}) == "found"


def test_csv_formulas_are_escaped_and_counted(spark_server, connect, tmp_path):
    from airflow_provider_ariadne.operators.query import AriadneSqlOperator

    connect("server", **spark_server.connection)
    connect("ariadne_default", "ariadne", extra={"storage_path": str(tmp_path / "indexes"), "spark_conn_id": "server"})
    sql = "SELECT '=1' AS a, '-1' AS b"
    assert execute(AriadneSqlOperator, sql=sql, output_path=tmp_path / "out", output_format="csv")["cells_escaped"] == 1
    assert [part.read_text() for part in tmp_path.glob("out/*.csv")] == ["a,b\n'=1,-1\n"]
