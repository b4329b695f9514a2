"""Answer a privacy request: gather every stored row about one customer from three datasets, with where each lies.

Once your own job has erased those rows from the files, `ariadne_privacy_purge` removes their keys from the indexes.
For a Delta or Iceberg table, the rows are gone only once that task's `retained_file_count` is 0.
The variable `lake` names the folder or bucket.
"""

from airflow.sdk import DAG, Param

from airflow_provider_ariadne.core import Temporal
from airflow_provider_ariadne.operators.index import (
    AriadneCreateIndexOperator,
    AriadnePurgeIndexOperator,
    AriadneUpdateIndexOperator,
)
from airflow_provider_ariadne.operators.query import AriadneLookupOperator

LAKE = "{{ var.value.lake }}"
ANSWER = LAKE + "/privacy/{{ params.customer_id }}"
KEYS = {"customers": Temporal("customer_id", "updated_at"), "orders": "customer_id", "shipments": "order_id"}


def gather(name, **keys):
    create = AriadneCreateIndexOperator(
        task_id=f"create_{name}", index_name=name, sources=f"{LAKE}/{name}", columns=[KEYS[name]]
    )
    update = AriadneUpdateIndexOperator(task_id=f"update_{name}", index_name=name)
    # The rows go to files, and not to XCom, which Airflow's database would keep.
    find = AriadneLookupOperator(
        task_id=name, index_name=name, all_versions=True, with_source=True, output_path=f"{ANSWER}/{name}", **keys
    )
    return create >> update >> find


with DAG(
    "ariadne_privacy_request",
    schedule=None,
    params={"customer_id": Param(3, type="integer")},
    doc_md=__doc__,
    tags=["ariadne"],
):
    customer = {"customer_id": "{{ params.customer_id }}"}
    gather("customers", keys=customer)
    # Shipments name no customer, so the orders that were found are their keys.
    gather("orders", keys=customer) >> gather("shipments", keys_path=f"{ANSWER}/orders", on="order_id")

with DAG("ariadne_privacy_purge", schedule=None, doc_md=__doc__, tags=["ariadne"]):
    AriadnePurgeIndexOperator.partial(task_id="purge").expand(index_name=list(KEYS))
