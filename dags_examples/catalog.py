"""Keep every index of `indexes.yaml` defined, fresh and tidy: as files arrive, and once a night.

The watchers need Airflow 3.3. Before that, leave `on_arrival` out.
"""

from airflow_provider_ariadne.dags import AriadneDag

AriadneDag(
    "ariadne_catalog",
    indexes="indexes.yaml",
    source_root="{{ var.value.lake }}",
    schedule="30 2 * * *",
    on_arrival=True,
    # Short, to show something soon. Keep the defaults of a minute for slow writers and for listings that cost money.
    quiet_period=2,
    poke_interval=5,
    overrides={"shop_shipments": {"marker": "_SUCCESS"}},
    default_args={"retries": 2},
    doc_md=__doc__,
    tags=["ariadne"],
)
