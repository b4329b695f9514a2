"""The Parquet format: infers a file's layout from its footer, and says which types Spark's reader widens."""

from airflow_provider_ariadne.core.formats.base import Inspection, ReadSettings
from airflow_provider_ariadne.core.formats.parquet.footer import inspect_footer
from airflow_provider_ariadne.core.formats.typed import TypedFormat
from airflow_provider_ariadne.core.formats.widening import reads_natively
from airflow_provider_ariadne.core.schema.model import SparkType
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage

# Pinned, so that a session's own settings can't change what old dates mean.
_REBASE_MODES = {"datetimeRebaseMode": "CORRECTED", "int96RebaseMode": "CORRECTED"}


class Parquet(TypedFormat):
    name, title = "parquet", "Parquet"
    default_options = _REBASE_MODES
    has_row_numbers = is_read_by_arrow = True

    def inspect(self, storage: Storage, file: DataFile, settings: ReadSettings) -> Inspection:
        options = dict(settings.options)
        is_rebased = any(options.get(name, mode) != mode for name, mode in _REBASE_MODES.items())
        return inspect_footer(storage, file, settings.pinned, is_rebased)

    def reads_as(self, stored: SparkType, wanted: SparkType, settings: ReadSettings) -> bool:
        return reads_natively(stored, wanted) if settings.spark_widens else super().reads_as(stored, wanted, settings)


FORMAT = Parquet()
