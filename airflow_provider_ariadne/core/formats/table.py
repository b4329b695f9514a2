"""The data files of Delta and Iceberg tables, which are Parquet."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.errors import BadFileError, InvalidArgumentError
from airflow_provider_ariadne.core.formats.base import Inspection, ReadSettings
from airflow_provider_ariadne.core.formats.parquet import Parquet
from airflow_provider_ariadne.core.formats.parquet.footer import opened
from airflow_provider_ariadne.core.schema.arrays import leaf_arrays
from airflow_provider_ariadne.core.schema.model import TIMES, Schema, kind, leaves
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage

# Spark rebases the dates and timestamps before these, in a file that was written in the Julian calendar.
_FIRST_SAFE_DATE, _FIRST_SAFE_TIMESTAMP = date(1582, 10, 15), date(1900, 1, 1)


class TableFiles(Parquet):
    """Parquet files whose schema comes from a table's log."""

    log_options: ClassVar[tuple[str, ...]] = ()

    def check_options(self, given: Mapping[str, str]) -> dict[str, str]:
        if unknown := [name for name in given if name not in self.log_options]:
            raise InvalidArgumentError(
                f"A table has no read option {unknown[0]!r}. Iceberg has 'catalog' and 'guess_version'. Read options "
                "are stored, so a catalog's settings go in pyiceberg's configuration, and a store's in storage_options."
            )
        if given.get("guess_version", "true") not in ("true", "false"):
            raise InvalidArgumentError(f"guess_version is 'true' or 'false', not {given['guess_version']!r}.")
        return dict(given)

    def check_schema(self, pinned: Schema) -> None:
        raise InvalidArgumentError("A table's log gives its schema. Leave the schema out.")


class IcebergFiles(TableFiles):
    """Iceberg's connector ignores a file's calendar, while Spark's Parquet reader can't be made to."""

    log_options = ("catalog", "guess_version")

    def inspect(self, storage: Storage, file: DataFile, settings: ReadSettings) -> Inspection:
        """Inspect the footer, and refuse a file in the Julian calendar if that changes any of its values."""
        inspection = super().inspect(storage, file, settings)
        if not inspection.layout.needs_spark:
            return inspection
        with opened(storage, file) as parquet:
            for name in {path[0] for path, leaf in leaves(inspection.layout.schema) if kind(leaf) in TIMES}:
                batches = parquet.iter_batches(columns=[name], use_threads=False)
                if any(_is_rebased(leaf) for batch in batches for leaf in leaf_arrays(batch.columns)):
                    raise BadFileError(
                        f"column {name!r} has dates before 1582 or timestamps before 1900 in the Julian calendar, "
                        "which Spark and Iceberg's connector read differently. Rewrite it with rewrite_data_files"
                    )
        return replace(inspection, layout=replace(inspection.layout, needs_spark=False))


def _is_rebased(values: pa.Array) -> bool:
    if pa.types.is_timestamp(values.type):
        return bool(pc.less(values.cast(pa.timestamp(values.type.unit)), _FIRST_SAFE_TIMESTAMP).true_count)
    return pa.types.is_date(values.type) and bool(pc.less(values, _FIRST_SAFE_DATE).true_count)


TABLE_FILES = {"delta": TableFiles(), "iceberg": IcebergFiles()}
