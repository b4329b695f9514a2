from pathlib import Path

import pyarrow as pa
import pytest
from airflow.providers.common.compat.sdk import redact
from pyspark.sql.types import LongType, StructField, StructType

from airflow_provider_ariadne.core import Bloom, Computed, Exploded, Range, Regular, Temporal
from airflow_provider_ariadne.core.errors import CorruptIndexError, IndexNotFoundError, InvalidArgumentError
from airflow_provider_ariadne.operators.index import (
    AriadneCompactIndexOperator,
    AriadneCreateIndexOperator,
    AriadneDeleteFilesOperator,
    AriadneDropIndexOperator,
    AriadneUpdateIndexOperator,
    AriadneVacuumIndexOperator,
    AriadneVerifyIndexOperator,
)
from tests.support_airflow import dag_of, execute, land, run_dag


def update(**arguments):
    return run_dag(dag_of(AriadneUpdateIndexOperator, index_name="orders", **arguments))


def test_create_takes_every_kind_and_can_be_repeated(indexes, lake, spark):
    schema = "a INT, b STRING, c DATE, d INT, at TIMESTAMP, tags ARRAY<STRING>"
    columns = [
        "a",
        Bloom("b", 0.1),
        Range("c"),
        Temporal("d", "at"),
        Computed("e", "a + 1"),
        Exploded("tags", None, "f"),
    ]
    arguments = {"index_name": "all", "sources": lake, "schema": schema, "columns": columns}
    result = execute(AriadneCreateIndexOperator, **arguments)
    assert result["columns"] == list("abcdef")
    assert len(indexes.describe("all").columns) == 6
    assert execute(AriadneCreateIndexOperator, **arguments) == result


@pytest.mark.parametrize("schema", [StructType([StructField("id", LongType())]), pa.schema({"id": pa.int64()})])
def test_create_takes_schema_objects(indexes, lake, no_spark, schema):
    execute(AriadneCreateIndexOperator, index_name="ids", sources=[lake], schema=schema, columns=Regular("id"))
    assert indexes.get("ids").schema.type["fields"][0]["type"] == "long"


def test_create_names_a_wrong_column(indexes):
    with pytest.raises(InvalidArgumentError, match=r"columns\[0\]: 7 is not"):
        execute(AriadneCreateIndexOperator, index_name="ids", columns=[7])


def test_update_leaves_incomplete_files_for_later(orders, lake, no_spark):
    land(lake / "done", 4)
    (lake / "done/_SUCCESS").touch()
    (lake / "half.parquet").write_bytes(b"PAR1 still being written")
    assert update(quiet_period=3600).results["task"]["files_added"] == 0
    assert update(marker="_SUCCESS").results["task"]["files_added"] == 1


def test_delete_compact_and_vacuum(orders, lake, indexes, no_spark):
    assert execute(AriadneDeleteFilesOperator, index_name="orders", paths=lake / "0.parquet") == {"files_removed": 1}
    assert execute(AriadneDeleteFilesOperator, index_name="orders", paths=[lake / "0.parquet"]) == {"files_removed": 0}
    assert execute(AriadneCompactIndexOperator, index_name="orders")["segments_after"] == 1
    assert execute(AriadneVacuumIndexOperator, index_name="orders")["files_deleted"] == 0
    assert execute(AriadneVacuumIndexOperator, index_name="orders", retention_hours=0)["files_deleted"] > 0
    assert set(orders.lookup({"customer": [1, 2]})["customer"].to_pylist()) == {2}
    assert (lake / "0.parquet").exists()


def test_a_list_that_a_template_made_text_is_not_taken_for_one_path(orders, lake):
    with pytest.raises(InvalidArgumentError, match="render_template_as_native_obj"):
        execute(AriadneDeleteFilesOperator, index_name="orders", paths=str([str(lake / "0.parquet")]))


def test_a_secret_that_a_template_puts_in_conf_is_masked_before_airflow_stores_it():
    conf = {"spark.hadoop.fs.azure.account.key.acct.dfs.core.windows.net": "{{ value }}"}
    task = AriadneCompactIndexOperator(task_id="task", index_name="orders", conf=conf)
    task.render_template_fields({"value": "rendered-into-conf"})
    assert list(task.conf.values()) == ["rendered-into-conf"]
    assert redact("rendered-into-conf") == "***"


def test_verify_fails_on_damage_which_a_rebuild_restores(orders, no_spark):
    assert execute(AriadneVerifyIndexOperator, index_name="orders") == {"ok": True}
    for file in Path(orders.url).glob("data/*.parquet"):
        file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(CorruptIndexError, match="rebuild=True"):
        execute(AriadneVerifyIndexOperator, index_name="orders")
    assert update(rebuild=True).state == "success"
    assert execute(AriadneVerifyIndexOperator, index_name="orders") == {"ok": True}


def test_drop_can_be_retried_but_names_a_typo(orders, indexes, lake):
    assert execute(AriadneDropIndexOperator, index_name="orders") == {"dropped": True}
    assert execute(AriadneDropIndexOperator, index_name="orders") == {"dropped": False}
    assert (indexes.list(), len(list(lake.iterdir()))) == ([], 4)
    with pytest.raises(IndexNotFoundError):
        execute(AriadneDropIndexOperator, index_name="ordres")
    assert execute(AriadneDropIndexOperator, index_name="ordres", missing_ok=True) == {"dropped": False}


def test_the_dag_is_the_definition(orders, lake, caplog):
    definition = {"index_name": "orders", "sources": lake, "exclude": "0.parquet", "columns": "id"}
    assert execute(AriadneCreateIndexOperator, **definition)["not_named"] == ["column customer"]
    assert "doesn't name: column customer" in caplog.text
    result = execute(AriadneCreateIndexOperator, **definition, sync=True)
    assert (result["columns"], result["not_named"]) == (["id"], [])
    assert orders.lookup({"id": [5, 15]})["id"].to_pylist() == [15]
