"""Stores each key with its latest time at each address, so that a probe can skip superseded versions."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.kinds.base import ColumnIndex, Entries, Extraction, Hits
from airflow_provider_ariadne.core.kinds.sources.computed import columns_named_in, require_columns
from airflow_provider_ariadne.core.kinds.specs import Temporal
from airflow_provider_ariadne.core.schema.model import Path, Schema, SparkType, describe, find_path
from airflow_provider_ariadne.core.segments.addresses import addressed
from airflow_provider_ariadne.core.segments.composite import by_first_column
from airflow_provider_ariadne.core.segments.keys import has_null_part, keeps_ordinals
from airflow_provider_ariadne.core.segments.selection import Selection, as_numpy
from airflow_provider_ariadne.core.segments.versions import at_or_before, latest_rows, version_order

_MOST_VERSIONS_HELD = 4_000_000


class TemporalIndex(ColumnIndex[Temporal]):
    """An index of versioned keys, whose entries hold the timestamp but no tie-break columns.

    A composite key is probed whole or by its first column.
    """

    # Version 2 added the entries for earliest times.
    newest_encoding = 2

    @property
    def is_composite(self) -> bool:
        return len(self.spec.key_columns) > 1

    @property
    def holds_every_key(self) -> bool:
        return not self.is_composite

    def key_paths(self, schema: Schema) -> tuple[Path, ...]:
        return self._paths(self.spec.key_columns, schema, "key")

    def order_paths(self, schema: Schema) -> tuple[Path, ...]:
        return self._paths(self.spec.order_columns, schema, "timestamp")

    def extraction(self, schema: Schema) -> Extraction:
        if deleted := self.spec.deleted:
            require_columns(deleted, schema)
            if (flag := find_path(schema, deleted)) and flag[1] != "boolean":
                raise InvalidArgumentError(
                    f"deleted must be true or false, and {deleted!r} is {describe(flag[1])}. "
                    f"Compare it with the value that marks a delete, as in \"{deleted} = 'true'\"."
                )
        parts = self.key_paths(schema) if self.is_composite else ()
        return replace(super().extraction(schema), time=self.order_paths(schema)[0], parts=parts)

    def inputs(self, schema: Schema) -> Schema:
        names = [path[0] for path in (*self.key_paths(schema), *self.order_paths(schema))]
        return schema.only([*names, *self.deleted_inputs(schema).names])

    def deleted_inputs(self, schema: Schema) -> Schema:
        return columns_named_in(self.spec.deleted or "", schema)

    def is_valid_after(self, old: Schema, new: Schema) -> bool:
        self.extraction(new)
        time = self.spec.order_columns[0]
        return (
            self._keeps_padding(old, new)
            and old.resolve(time)[1] == new.resolve(time)[1]
            and all(keeps_ordinals(old.resolve(name)[1], new.resolve(name)[1]) for name in self.spec.key_columns)
        )

    def segment_key_type(self, type_: SparkType) -> pa.DataType:
        return pa.large_binary() if self.is_composite else super().segment_key_type(type_)

    def entries(self, keys: pa.Array, rows: np.ndarray | None, times: pa.Array | None) -> pa.Table:
        return addressed(keys, rows, version_order(times))

    def hits(self, entries: Entries, selection: Selection) -> Iterator[Hits]:
        selection = by_first_column(selection) if self.is_composite else selection
        found = entries.find(selection)
        return (Hits.of(each, selection) for each in (self._latest(entries, found) if entries.latest_only else found))

    def _latest(self, entries: Entries, batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """Drop the superseded entries. Past a memory bound some of them stay, which only costs reads."""
        held: list[pa.Table] = []
        # An address's two entries are certain to be held together only until the first flush.
        has_both_ends = self.encoding_version > 1

        def flush() -> Iterator[pa.Table]:
            versions = pa.concat_tables(held)
            held.clear()
            if entries.as_of is not None:
                is_early = at_or_before(versions["time"], entries.as_of)
                yield _straddling(versions, is_early) if has_both_ends else versions.filter(~is_early)
                versions = versions.filter(is_early)
            order = [versions["time"]]
            if len(self.spec.order_columns) == 1:
                order.append(entries.urls(as_numpy(versions["file"])))
            yield versions.take(latest_rows(versions["key"], order))

        for found in batches:
            # A row with no time may be a delete, which the query has to notice.
            is_kept = as_numpy(found["time"].is_null()) & bool(self.spec.deleted)
            if self.is_composite:
                is_kept |= as_numpy(has_null_part(found["key"]))
            if is_kept.any():
                yield found.filter(is_kept)
                found = found.filter(~is_kept)
            held.append(found)
            if sum(map(len, held)) > _MOST_VERSIONS_HELD:
                has_both_ends = False
                yield from flush()
        if held:
            yield from flush()

    def _paths(self, names: tuple[str, ...], schema: Schema, role: str) -> tuple[Path, ...]:
        for name in names:
            self._key_type(schema.resolve(name)[1], f"its {role} column {name!r}")
        paths = tuple(schema.resolve(name)[0] for name in names)
        if len(set(paths)) < len(paths):
            raise InvalidArgumentError(f"The {role} columns {names!r} name one column twice.")
        return paths


def _straddling(entries: pa.Table, is_early: np.ndarray) -> pa.Table:
    """Return the addresses at which a key has versions on both sides of a bound, and so perhaps more in between."""
    addresses = entries.select(["key", "file", "block"]).append_column("early", [is_early])
    sides = addresses.group_by(["key", "file", "block"], use_threads=False).aggregate([("early", "count_distinct")])
    return sides.filter(pc.field("early_count_distinct") == 2)
