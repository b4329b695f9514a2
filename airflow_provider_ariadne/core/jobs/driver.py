"""What spark-submit runs: `driver.py REQUEST`. It answers in `result.json`, in the request's exchange folder.

Until it has looked for its dependencies, it imports only the standard library.
"""

# An older Python must get as far as the message that says so.
from __future__ import annotations

import json
import logging
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from typing import Any

# Secrets travel in this variable. Command lines are public, and requests may be copied to a shared store.
SECRETS_VARIABLE = "ARIADNE_JOB_SECRETS"
_DEPENDENCIES = ("msgspec", "numpy", "obstore", "pandas", "polars", "pyarrow", "sqlglot", "xxhash")


def main(request_path: str) -> None:
    request = json.loads(Path(request_path).read_text())
    if problem := _unmet_needs():
        if Path(request["exchange"]).is_dir():
            reply = {"error": "SparkUnavailableError", "message": problem}
            Path(request["exchange"], "result.json").write_text(json.dumps(reply))
        sys.exit(problem)
    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    logging.getLogger("airflow_provider_ariadne").setLevel(logging.INFO)
    _serve(request, os.environ.pop(SECRETS_VARIABLE, "{}"))


def _unmet_needs() -> str | None:
    way_out = "or set spark.pyspark.driver.python to another Python."
    if sys.version_info < (3, 11):  # noqa: UP036
        return f"The Spark driver's Python, {sys.executable}, is older than 3.11. Upgrade it, {way_out}"
    if missing := " ".join(name for name in _DEPENDENCIES if not find_spec(name)):
        return f"The Spark driver's Python lacks packages. Run `{sys.executable} -m pip install {missing}`, {way_out}"
    return None


def _serve(request: dict[str, Any], secret_text: str) -> None:
    from pyspark.sql import SparkSession

    from airflow_provider_ariadne.core.catalog import IndexCatalog
    from airflow_provider_ariadne.core.jobs import lifeline, wire
    from airflow_provider_ariadne.core.jobs.job import Job
    from airflow_provider_ariadne.core.jobs.relay import Relay
    from airflow_provider_ariadne.core.jobs.runner import run
    from airflow_provider_ariadne.core.storage.role import Role
    from airflow_provider_ariadne.core.storage.storage import Storage

    def end_with_task() -> None:
        lifeline.wait_for_release(storage, f"{request['exchange']}/lifeline")
        os._exit(1)  # The JVM ends when its Python does.

    secrets = wire.loads(secret_text, dict)
    public, secret = request["storage_options"], secrets.get("storage_options", {})
    options = public | secret | {"client_options": public["client_options"] | secret.get("client_options", {})}
    if role := secrets.get("role"):
        options["credential_provider"] = Role(**role)
    elif relay := secrets.get("relay"):
        options["credential_provider"] = Relay(**relay)
    storage = Storage(options)
    Thread(target=end_with_task, daemon=True).start()
    spark = SparkSession.builder.getOrCreate()
    for name, value in secrets.get("conf", {}).items():
        spark.conf.set(name, value)
    try:
        catalog = IndexCatalog(request["storage_path"], spark=spark, storage_options=options)
        reply: dict[str, Any] = {"result": run(catalog, Job.from_json(request["job"]))}
    except Exception as error:
        reply = {"error": type(error).__name__, "message": str(error)}
        raise
    finally:
        storage.put(f"{request['exchange']}/result.json", wire.dumps(reply).encode())
        spark.stop()


if __name__ == "__main__":
    main(sys.argv[1])
