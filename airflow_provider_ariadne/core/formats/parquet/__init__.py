"""The Parquet format: infers a file's layout from its footer, and says which types Spark's reader widens."""

from dataclasses import replace
from functools import lru_cache

from airflow_provider_ariadne.core.formats.base import Format, Inspection, ReadSettings
from airflow_provider_ariadne.core.formats.parquet.footer import inspect_footer
from airflow_provider_ariadne.core.formats.typed import TypedFormat, check_columns
from airflow_provider_ariadne.core.formats.widening import reads_natively
from airflow_provider_ariadne.core.log.layout import Layout, Pairs
from airflow_provider_ariadne.core.schema.columns import FieldIds
from airflow_provider_ariadne.core.schema.merging import declared
from airflow_provider_ariadne.core.schema.model import TIMES, Schema, SparkType, kind, leaves
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage

# Pinned, so that a session's own settings can't change what old dates mean.
_REBASE_MODES = {"datetimeRebaseMode": "CORRECTED", "int96RebaseMode": "CORRECTED"}


class Parquet(TypedFormat):
    name, title = "parquet", "Parquet"
    default_options = _REBASE_MODES
    has_row_numbers = is_read_by_arrow = True

    def inspect(self, storage: Storage, file: DataFile, settings: ReadSettings) -> Inspection:
        footer = inspect_footer(storage, file)
        options = dict(settings.options)
        is_rebased = footer.has_old_calendar or any(
            options.get(name, mode) != mode for name, mode in _REBASE_MODES.items()
        )
        layout = _layout(footer.schema, footer.field_ids, footer.problems, is_rebased, settings.pinned)
        return Inspection(layout if footer.is_read_by_arrow else replace(layout, needs_spark=True), footer.rows)

    def reads_as(self, stored: SparkType, wanted: SparkType, settings: ReadSettings) -> bool:
        return reads_natively(stored, wanted) if settings.spark_widens else super().reads_as(stored, wanted, settings)


@lru_cache(256)
def _layout(schema: Schema, ids: FieldIds, problems: Pairs, is_rebased: bool, pinned: Schema | None) -> Layout:
    check_columns(schema, problems, pinned)
    has_times = any(kind(declared(leaf)) in TIMES for _, leaf in leaves(schema))
    return Layout(schema, needs_spark=is_rebased and has_times, field_ids=ids)


FORMAT: Format = Parquet()
