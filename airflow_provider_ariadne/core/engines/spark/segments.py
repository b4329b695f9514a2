"""Reads a column index's keys as a DataFrame, for probes that need Spark's casts."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from airflow_provider_ariadne.core.engines.spark.reader import STRICT_OPTIONS, escape_globs, struct_type
from airflow_provider_ariadne.core.engines.spark.session import spark_url
from airflow_provider_ariadne.core.lake.dataset import Dataset
from airflow_provider_ariadne.core.schema.arrow import to_spark
from airflow_provider_ariadne.core.schema.model import Field, Schema
from airflow_provider_ariadne.core.segments.keys import stored_type
from airflow_provider_ariadne.core.storage.threads import CORES, streamed

_OPTIONS = STRICT_OPTIONS | {"datetimeRebaseMode": "CORRECTED"}


def indexed_keys(spark: SparkSession, dataset: Dataset, name: str) -> DataFrame:
    """Return a DataFrame of an exact index's keys, as the column `key`. It includes the keys of removed files."""
    snapshot, column = dataset.snapshot, dataset.definition.column_named(name)
    folder, type_ = snapshot.stored.folder, dataset.definition.type_of(name)
    blobs = [segment.blob for run in (snapshot.runs_of(column) if column else []) for segment in run.segments]
    # Spark checks none of our checksums.
    for _ in streamed(folder.read, blobs, CORES):
        pass
    stored, wanted = (struct_type(Schema.of([Field("key", each)])) for each in (to_spark(stored_type(type_)), type_))
    paths = [escape_globs(spark_url(f"{folder.url}/{blob.path}", folder.storage)) for blob in blobs]
    keys = spark.read.schema(stored).options(**_OPTIONS).load(paths, "parquet")
    return keys.select(F.col("key").cast(wanted["key"].dataType))
