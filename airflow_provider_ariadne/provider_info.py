"""The provider's metadata for Airflow. Every Airflow process imports this, so it imports nothing heavy."""

from typing import Any

from airflow_provider_ariadne import __version__

_PACKAGE = "airflow_provider_ariadne"

CONNECTION_FIELDS = {
    "storage_path": ("Storage path", "Where the indexes are kept: a folder, or a URL on S3, Azure, GCS or HDFS."),
    "storage_conn_id": ("Storage connection", "An aws, Google Cloud, wasb or adls connection. Empty: the environment."),
    "spark_conn_id": ("Spark connection", "A spark or spark_connect connection. Empty: Spark starts inside the task."),
}
HIDDEN_FIELDS = ["host", "port", "schema", "login", "password"]


def _modules(*names: str) -> list[dict[str, Any]]:
    return [{"integration-name": "Ariadne", "python-modules": [f"{_PACKAGE}.{name}" for name in names]}]


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "airflow-provider-ariadne",
        "name": "Ariadne",
        "description": "Index which lake file holds which key, so that Spark joins read only those files.",
        "versions": [__version__],
        "hooks": _modules("hooks.ariadne"),
        "operators": _modules("operators.index", "operators.query", "operators.refresh"),
        "sensors": _modules("sensors.index"),
        "triggers": _modules("triggers.checks", "triggers.arrival_event"),
        "asset-uris": [
            {
                "schemes": ["ariadne"],
                "handler": f"{_PACKAGE}.asset_uris.sanitize_uri",
                "factory": f"{_PACKAGE}.asset_uris.create_asset",
                "to_openlineage_converter": f"{_PACKAGE}.asset_uris.convert_asset_to_openlineage",
            }
        ],
        "cli": [f"{_PACKAGE}.cli.main.airflow_commands"],
        "extra-links": [f"{_PACKAGE}.links.AriadneIndexLink"],
        "connection-types": [
            {
                "connection-type": "ariadne",
                "hook-class-name": f"{_PACKAGE}.hooks.ariadne.AriadneHook",
                "hook-name": "Ariadne",
                "ui-field-behaviour": {"hidden-fields": HIDDEN_FIELDS, "relabeling": {}},
                "conn-fields": {
                    name: {"label": label, "description": description, "schema": {"type": ["string", "null"]}}
                    for name, (label, description) in CONNECTION_FIELDS.items()
                },
            }
        ],
    }
