"""What inspecting a data file finds out about how to read it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from airflow_provider_ariadne.core.log.codec import decode_fields, encode_fields
from airflow_provider_ariadne.core.schema.columns import FieldIds
from airflow_provider_ariadne.core.schema.model import Schema

# Names and values, in a form that can be hashed.
Pairs = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Layout:
    """All that reading a file depends on. It holds nothing of one file alone, so thousands of files share one."""

    # The file's own columns, in its spelling and order, with observed types (see `schema/merging.py`).
    schema: Schema
    # The reader's options that this file needs, such as its separator.
    options: Pairs = ()
    # Whether Arrow would give other values than Spark, as for dates in the old calendar.
    needs_spark: bool = False
    # The columns that the file's folders give. The lake fills this in, not the format.
    partition: Schema = Schema()  # noqa: RUF009
    # CSV: how columns write numbers or dates, where Spark's reader doesn't know the way.
    spellings: Pairs = ()
    # CSV: the rows that Spark takes for data but are titles or the header, each as its cells joined.
    skipped_rows: tuple[str, ...] = ()
    # CSV: how many columns at the end have neither a name nor a value.
    blank_columns: int = 0
    # Parquet: by these a table finds its columns.
    field_ids: FieldIds = ()

    def to_json(self) -> dict[str, Any]:
        return encode_fields(self, schema=self.schema.type, partition=self.partition.type)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Layout":
        return decode_fields(cls, stored, **{name: Schema.from_json(stored[name]) for name in ("schema", "partition")})
