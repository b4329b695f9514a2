"""A data file's layout: the schema and reader options found by inspecting it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from airflow_provider_ariadne.core.log.codec import decode_fields, encode_fields
from airflow_provider_ariadne.core.schema.columns import FieldIds
from airflow_provider_ariadne.core.schema.model import Schema

# A hashable mapping.
Pairs = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Layout:
    """Everything needed to read a data file. It has no per-file values, so thousands of files share one instance."""

    # The file's own columns, in its spelling and order, with observed types (see `schema/merging.py`).
    schema: Schema
    # The reader's options that this file needs, such as its separator.
    options: Pairs = ()
    # Whether Arrow would give other values than Spark, as for dates in the old calendar.
    needs_spark: bool = False
    # The partition columns in the file's path. Set by `lake`, not by the format.
    partition: Schema = Schema()  # noqa: RUF009
    # CSV: each column's number or date format, where Spark's reader can't parse it.
    spellings: Pairs = ()
    # CSV: title and header rows that Spark would read as data, each with its cells joined.
    skipped_rows: tuple[str, ...] = ()
    # CSV: the number of trailing columns with no name and no values.
    blank_columns: int = 0
    # Parquet: the field ids by which Delta and Iceberg identify columns.
    field_ids: FieldIds = ()

    def to_json(self) -> dict[str, Any]:
        return encode_fields(self, schema=self.schema.type, partition=self.partition.type)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Layout":
        return decode_fields(cls, stored, **{name: Schema.from_json(stored[name]) for name in ("schema", "partition")})
