"""Converts the URLs that a job read and wrote to OpenLineage datasets."""

from contextlib import suppress
from typing import Any

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.jobs.results import Lineage
from airflow_provider_ariadne.core.storage.options import Options, azure_bucket
from airflow_provider_ariadne.core.storage.urls import split_bucket


def qualify_azure_urls(urls: Lineage, storage_options: Options) -> Lineage:
    """Add the storage account to Azure URLs, so that our dataset names match those that Spark's jobs report."""

    def qualify(url: str) -> str:
        if url.startswith("az://"):
            bucket, key = split_bucket(url)
            with suppress(InvalidArgumentError):
                return f"{azure_bucket(bucket, storage_options)}/{key}"
        return url

    return Lineage([*map(qualify, urls.inputs)], [*map(qualify, urls.outputs)])


def operator_lineage(urls: Lineage) -> Any:
    # Only the OpenLineage provider calls this, so it is installed.
    from airflow.providers.openlineage.extractors import OperatorLineage
    from openlineage.client.event_v2 import Dataset

    def dataset(url: str) -> Dataset:
        scheme, separator, rest = url.partition("://")
        bucket, _, key = rest.partition("/")
        name = f"/{key}" if scheme == "hdfs" or not key else key
        return Dataset(f"{scheme}://{bucket}", name) if separator else Dataset("file", url)

    inputs, outputs = ([*map(dataset, dict.fromkeys(side))] for side in (urls.inputs, urls.outputs))
    return OperatorLineage(inputs=inputs, outputs=outputs)
