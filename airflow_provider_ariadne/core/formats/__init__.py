"""The registry of file formats. To add one, write a module with a `FORMAT` and list its name here."""

from functools import cache
from importlib import import_module

from airflow_provider_ariadne.core.formats.base import Format
from airflow_provider_ariadne.core.log.definition import TABLE_FORMATS

FORMATS = ("parquet", "orc", "avro", "csv", "json", *TABLE_FORMATS)


@cache
def format_named(name: str) -> Format:
    if name in TABLE_FORMATS:
        return import_module(f"{__name__}.table").TABLE_FILES[name]
    return import_module(f"{__name__}.{name}").FORMAT
