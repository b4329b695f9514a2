from datetime import timedelta

from airflow.providers.openlineage.utils.selective_enable import enable_lineage
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

from airflow_provider_ariadne.assets import arrival_asset
from airflow_provider_ariadne.core import Computed
from airflow_provider_ariadne.dags import AriadneDag
from airflow_provider_ariadne.operators.index import (
    AriadneCreateIndexOperator,
    AriadneUpdateIndexOperator,
    AriadneVerifyIndexOperator,
)
from airflow_provider_ariadne.operators.query import AriadneJoinOperator, AriadneLookupOperator, AriadneSqlOperator
from airflow_provider_ariadne.sensors.index import AriadneKeySensor

ENDLESS = "SELECT reflect('java.lang.Thread', 'sleep', 900000L) AS slept FROM range(0, 2, 1, 2)"

for place in ("embedded", "connect", "submit"):
    out = f"s3a://lake/out/{place}"
    zone = {"spark.sql.session.timeZone": "Asia/Tokyo"}
    # Each executor is a JVM to start, so only the update takes both workers.
    conf = zone | ({"spark.cores.max": 1} if place == "submit" else {})
    common = {"index_name": "orders", "ariadne_conn_id": place, "conf": conf}
    with DAG(f"every_job_{place}", default_args=common) as every_job:
        (
            # The computed column makes all that follows need Spark.
            AriadneCreateIndexOperator(
                task_id="create", sources="s3://lake/fixed", columns=["customer", Computed("bucket", "id DIV 10")]
            )
            >> AriadneUpdateIndexOperator(task_id="update", engine="spark", conf=zone)
            >> AriadneJoinOperator(
                task_id="join", keys_path="s3://lake/keys.csv", on="customer", output_path=f"{out}/join"
            )
            >> AriadneLookupOperator(task_id="lookup", keys={"bucket": 2}, where="id > 27", output_path=f"{out}/lookup")
            >> AriadneSqlOperator(
                task_id="sql",
                sql="SELECT id, current_timezone() AS zone FROM ariadne.orders WHERE customer = :customer",
                parameters={"customer": 7},
                output_path=f"{out}/sql",
            )
            >> AriadneVerifyIndexOperator(task_id="verify")
        )
    if place == "submit":
        enable_lineage(every_job.get_task("join"))
    with DAG(f"endless_{place}"):
        AriadneSqlOperator(
            task_id="sql",
            ariadne_conn_id=place,
            conf=conf,
            sql=ENDLESS,
            output_path=f"{out}/endless/{{{{ dag_run.conf.folder }}}}",
            execution_timeout=timedelta(hours=1),
        )

# Nothing updates this index, so only the watcher's cursor keeps its files from firing again.
with DAG("never_updated", schedule=[arrival_asset("watched", "embedded", quiet_period=0, poke_interval=1)]):
    EmptyOperator(task_id="nothing")

# Airflow fails a task that is queued again before its last process has ended, hence the retries.
sensing = {"index_name": "sensed", "ariadne_conn_id": "embedded", "poke_interval": 2, "retries": 5, "retry_delay": 10}
with DAG("key_sensors", default_args=sensing):
    AriadneKeySensor(task_id="deferred", keys={"id": 5}, deferrable=True)
    AriadneKeySensor(task_id="rescheduled", keys={"id": 5}, mode="reschedule", poke_interval=15)
    AriadneKeySensor(task_id="too_late", keys={"id": 999}, deferrable=True, timeout=5, soft_fail=True)

AriadneDag(
    "small_catalog",
    {name: {"sources": name, "columns": ["id"]} for name in ("feed", "broken")},
    schedule=None,
    quiet_period=0,
    on_arrival=True,
    poke_interval=2,
    source_root="s3://lake/catalog",
    ariadne_conn_id="embedded",
)
