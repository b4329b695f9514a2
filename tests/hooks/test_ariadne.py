import subprocess
import sys
from pathlib import Path

import pytest
from airflow.providers.common.compat.sdk import AirflowNotFoundException
from airflow.sdk import Connection

from airflow_provider_ariadne.core.errors import InvalidArgumentError, SparkUnavailableError
from airflow_provider_ariadne.hooks.ariadne import AriadneHook
from airflow_provider_ariadne.hooks.spark_conf import split_conf


def test_airflow_discovers_the_connection_type(indexes):
    from airflow.providers_manager import ProvidersManager

    assert "airflow-provider-ariadne" in ProvidersManager().providers
    assert isinstance(Connection.get("ariadne_default").get_hook(), AriadneHook)


def test_what_a_dag_file_imports_loads_neither_spark_nor_arrow():
    modules = ["assets", "dags", "hooks.ariadne", "operators.index", "operators.query", "sensors.index", "triggers"]
    code = "".join(f"import airflow_provider_ariadne.{module}\n" for module in modules)
    code += "from airflow_provider_ariadne.core import Regular\n"
    # There is no connection, so parsing couldn't reach any storage.
    file = Path(__file__).parents[2] / "dags_examples/indexes.yaml"
    code += f"airflow_provider_ariadne.dags.AriadneDag('catalog', {str(file)!r})\n"
    code += "import sys; print('loaded:', {'pyspark', 'pyarrow', 'obstore', 'duckdb', 'sqlglot'} & set(sys.modules))"
    assert "loaded: set()" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout


def test_it_opens_the_catalog_without_spark(orders, no_spark):
    hook = AriadneHook()
    assert hook.get_index("orders").lookup({"customer": [3]})["id"].to_pylist() == [15, 16, 17, 18, 19]
    assert hook.test_connection() == (True, f"Found 1 index(es) in {hook.get_catalog().storage_path}.")


@pytest.mark.parametrize(
    ("extra", "error", "words"),
    [
        (None, AirflowNotFoundException, "no connection 'mine'.*ariadne_conn_id"),
        ({"spark_conn_id": "typo"}, AirflowNotFoundException, "no connection 'typo'.*spark_conn_id"),
        ({"storage_conn_id": "typo"}, AirflowNotFoundException, "no connection 'typo'.*storage_conn_id"),
        ({"storage_path": ""}, InvalidArgumentError, "has no storage_path"),
        ({"spark_conn": "cluster"}, InvalidArgumentError, "unknown extra 'spark_conn'"),
        ({"spark_conn_id": "database"}, InvalidArgumentError, "spark or spark_connect"),
        ({"storage_conn_id": "database"}, InvalidArgumentError, "aws, google_cloud_platform, wasb"),
    ],
)
def test_a_wrong_connection_is_named(connect, tmp_path, extra, error, words):
    connect("database", "postgres", host="127.0.0.1")
    if extra:
        connect("mine", "ariadne", extra={"storage_path": str(tmp_path), **extra})
    with pytest.raises(error, match=words) as raised:
        AriadneHook("mine").get_catalog()
    assert AriadneHook("mine").test_connection() == (False, str(raised.value))


def test_spark_submit_gives_no_session_to_other_code(connect, tmp_path):
    connect("cluster", "spark", host="local[1]")
    connect("mine", "ariadne", extra={"storage_path": str(tmp_path), "spark_conn_id": "cluster"})
    with pytest.raises(SparkUnavailableError, match="Use the operators"):
        _ = AriadneHook("mine").get_catalog().spark


def test_a_connect_server_that_is_down_is_named(connect, tmp_path):
    from tests.integration.servers.process import free_port

    connect("server", "spark_connect", host="127.0.0.1", port=free_port())
    connect("mine", "ariadne", extra={"storage_path": str(tmp_path), "spark_conn_id": "server"})
    with pytest.raises(SparkUnavailableError, match="'server' doesn't answer"), AriadneHook("mine") as hook:
        _ = hook.get_catalog().spark


def test_a_session_that_was_running_gets_its_settings_back(indexes, spark):
    with AriadneHook(conf={"spark.sql.shuffle.partitions": 7, "fs.s3a.secret.key": "hidden"}) as hook:
        assert hook.get_catalog().spark.conf.get("spark.sql.shuffle.partitions") == "7"
    assert spark.conf.get("spark.sql.shuffle.partitions") == "2"
    assert spark.conf.get("fs.s3a.secret.key", None) is None


def test_file_system_secrets_stay_off_the_command_line():
    secrets = {"fs.s3a.session.token": "first-secret", "fs.azure.account.key.a.dfs.core.windows.net": "second-secret"}
    conf = {f"spark.hadoop.{name}": value for name, value in secrets.items()} | {"spark.ui.enabled": False}
    assert split_conf(conf) == ({"spark.ui.enabled": "false"}, secrets)


@pytest.mark.parametrize(
    "name", ["spark.authenticate.secret", "spark.ssl.keyPassword", "spark.executorEnv.AWS_SECRET_ACCESS_KEY"]
)
def test_a_secret_that_only_a_command_line_could_carry_is_refused(name):
    with pytest.raises(InvalidArgumentError, match=f"{name} is a secret.*spark-defaults.conf"):
        split_conf({name: "third-secret"})


def test_settings_that_only_name_a_secret_are_passed_on():
    conf = {
        "spark.kubernetes.driver.secretKeyRef.AWS_SECRET_ACCESS_KEY": "lake:key",
        "spark.kubernetes.container.image.pullSecrets": "registry",
        "spark.hadoop.fs.s3a.aws.credentials.provider": "com.example.Provider",
    }
    password = {"spark.sql.catalog.shop.password": "fourth-secret"}
    assert split_conf(conf | password) == (conf, password)
