"""The shapes in which users give keys: a mapping, records or a table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol, TypeAlias

import pyarrow as pa

from airflow_provider_ariadne.core.errors import InvalidArgumentError


class ArrowStream(Protocol):
    """A table of pyarrow, pandas, Polars or DuckDB."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


Keys: TypeAlias = Mapping[str, object] | Sequence[Mapping[str, object]] | ArrowStream
# Values by column name. A row of the dataset matches if it equals some row of every table.
KeyTables: TypeAlias = list[dict[str, object]]


def key_tables(keys: Keys) -> KeyTables:
    """Normalize keys of any shape. A mapping gives a table for each of its columns."""
    if isinstance(keys, Mapping) and keys:
        # A query that is retried reads them again.
        return [{name: [*values] if isinstance(values, Iterator) else values} for name, values in keys.items()]
    if isinstance(keys, list | tuple) and not keys:
        return [{}]
    if isinstance(keys, list | tuple) and all(isinstance(record, Mapping) and record for record in keys):
        if odd := next((record for record in keys if record.keys() != keys[0].keys()), None):
            raise InvalidArgumentError(f"Each record of keys needs the fields {[*keys[0]]}, unlike {odd!r:.80}.")
        return [{name: [record[name] for record in keys] for name in keys[0]}]
    if (table := to_key_table(keys)) is not None and table.num_columns:
        return [dict(zip(table.column_names, table.columns, strict=True))]
    raise InvalidArgumentError(
        "Give the keys as a mapping such as {'id': [7, 42]}, as records such as [{'id': 7}], "
        "or as a table of pyarrow, pandas, Polars or DuckDB."
    )


def to_key_table(keys: object) -> pa.Table | None:
    """Convert a pyarrow, pandas, Polars or DuckDB table. Returns None for anything else."""
    if hasattr(keys, "run_lookup"):
        # Another scan. Unlike its stream, this has a memory budget and raises our own errors.
        return keys.to_arrow()  # type: ignore[attr-defined]
    # A Series streams too, but not rows.
    if not hasattr(keys, "__arrow_c_stream__") or hasattr(keys, "dtype") or isinstance(keys, pa.ChunkedArray):
        return None
    try:
        # pandas would stream its row labels as one more column.
        return pa.Table.from_pandas(keys, preserve_index=False) if hasattr(keys, "iloc") else pa.table(keys)
    except (pa.ArrowException, TypeError, ValueError):
        raise InvalidArgumentError(
            "Each column of a table of keys needs its own name, and values of one type."
        ) from None
