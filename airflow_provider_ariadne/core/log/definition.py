"""What the user asked for, and the schema under which the columns are indexed."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from airflow_provider_ariadne.core.kinds.base import ColumnIndex, Extraction
from airflow_provider_ariadne.core.kinds.registry import column_from_json, column_to_json, new_column
from airflow_provider_ariadne.core.kinds.transforms.computed import ComputedIndex
from airflow_provider_ariadne.core.kinds.transforms.exploded import ExplodedIndex
from airflow_provider_ariadne.core.kinds.transforms.temporal import TemporalIndex
from airflow_provider_ariadne.core.log.codec import decode_fields, encode_fields
from airflow_provider_ariadne.core.log.layout import Pairs
from airflow_provider_ariadne.core.log.source import SourcePath
from airflow_provider_ariadne.core.schema.columns import TableSchema
from airflow_provider_ariadne.core.schema.merging import left_out
from airflow_provider_ariadne.core.schema.model import Path, Schema, SparkType, find_path

NO_SCHEMA = Schema()
TABLE_FORMATS = ("delta", "iceberg")
_SCHEMA_FIELDS, _OPTION_FIELDS = ("schema", "pinned", "observed"), ("options", "conventions")


@dataclass(frozen=True)
class Definition:
    format: str
    sources: tuple[SourcePath, ...] = ()
    # Globs of paths under the sources that are never data.
    exclude: tuple[str, ...] = ()
    # The dataset's columns. Empty until a schema is given or a file shows one.
    schema: Schema = NO_SCHEMA
    # The user's schema. Without one, `schema` follows the files.
    pinned: Schema | None = None
    # The merge of the files' own schemas, in observed types.
    observed: Schema = NO_SCHEMA
    partition_columns: tuple[str, ...] = ()
    options: Pairs = ()
    # Reader options that files have proved, for those that leave them open.
    conventions: Pairs = ()
    columns: tuple[ColumnIndex[Any], ...] = ()
    next_column_id: int = 1
    # Where the source is a table: `schema`, with how its files store each column.
    table: TableSchema | None = None

    @property
    def is_table(self) -> bool:
        return self.format in TABLE_FORMATS

    @property
    def temporal(self) -> TemporalIndex | None:
        return next((column for column in self.columns if isinstance(column, TemporalIndex)), None)

    @property
    def computed(self) -> list[ComputedIndex]:
        return [column for column in self.columns if isinstance(column, ComputedIndex)]

    @property
    def exploded(self) -> list[ExplodedIndex]:
        return [column for column in self.columns if isinstance(column, ExplodedIndex)]

    @property
    def build_settings(self) -> dict[str, str]:
        return {name: value for column in self.columns for name, value in column.settings.items()}

    @property
    def time_zone(self) -> str | None:
        """The read option that overrides the session's zone for times with no offset."""
        return next((value for name, value in self.options if name.lower() == "timezone"), None)

    @property
    def left_out_columns(self) -> list[str]:
        """The fields that files have, and that the pinned schema lacks."""
        return sorted(".".join(path) for path in left_out(self.observed, self.schema) if self.pinned)

    def excludes(self, url: str) -> bool:
        return any(path.holds(url) for path in self._excluded)

    @cached_property
    def _excluded(self) -> list[SourcePath]:
        """A glob counts from each source's folder, unless it is a whole URL."""
        whole = [glob for glob in self.exclude if glob.startswith("/") or "://" in glob]
        inside = [
            SourcePath(source.root, glob) for source in self.sources for glob in self.exclude if glob not in whole
        ]
        return [*inside, *map(SourcePath, whole), *map(SourcePath.from_pattern, whole)]

    def type_of(self, name: str) -> SparkType:
        """Of a stored, computed or exploded column. `void` for a computed one that Spark has yet to analyse."""
        column = self.column_named(name)
        return self.extractions[column.id].type if column else self.schema.resolve(name)[1]

    @cached_property
    def extractions(self) -> dict[int, Extraction]:
        return {column.id: column.extraction(self.schema) for column in self.columns}

    def path_of(self, name: str) -> Path:
        """Where a name leads among the stored, computed and exploded columns, if anywhere."""
        if found := find_path(self.schema, name):
            return found[0]
        return (column.name,) if (column := self.column_named(name)) else ()

    def width_of(self, name: str) -> int:
        """0 unless the column is CHAR(n)."""
        return self.schema.widths.get(self.path_of(name), 0) if self.schema.widths else 0

    def column_named(self, name: str) -> ColumnIndex[Any] | None:
        """The column's index, however the name is cased or quoted."""
        return self._by_identity.get(self._identity(name))

    @cached_property
    def _by_identity(self) -> dict[tuple[str, ...], ColumnIndex[Any]]:
        return {self._identity(column.name): column for column in self.columns}

    def _identity(self, name: str) -> tuple[str, ...]:
        found = find_path(self.schema, name)
        return found[0] if found else (name.strip("`").lower(),)

    def inspects_like(self, other: "Definition") -> bool:
        """Whether both find the same layout in a file."""
        return (self.pinned, self.options, self.sources) == (other.pinned, other.options, other.sources)

    def renewed(self, stale: Iterable[ColumnIndex[Any]]) -> "Definition":
        """With new ids for these columns, so that no entry or coverage counts for them."""
        ids = {column.id: self.next_column_id + place for place, column in enumerate(stale)}
        columns = tuple(new_column(ids[each.id], each.spec) if each.id in ids else each for each in self.columns)
        return replace(self, columns=columns, next_column_id=self.next_column_id + len(ids))

    def with_schema(self, schema: Schema) -> "Definition":
        """Without the entries that the change makes stale."""
        changed = self.columns if self.schema.fields and schema != self.schema else ()
        stale = [column for column in changed if not column.is_valid_after(self.schema, schema)]
        return replace(self, schema=schema).renewed(stale)

    def to_json(self) -> dict[str, Any]:
        return encode_fields(
            self,
            **{name: getattr(self, name) and getattr(self, name).type for name in _SCHEMA_FIELDS},
            **{name: dict(getattr(self, name)) for name in _OPTION_FIELDS},
            columns=[*map(column_to_json, self.columns)],
            table=self.table and self.table.to_json(),
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Definition":
        schemas = {name: stored[name] and Schema.from_json(stored[name]) for name in _SCHEMA_FIELDS}
        return decode_fields(
            cls,
            stored,
            **schemas,
            **{name: tuple(stored[name].items()) for name in _OPTION_FIELDS},
            columns=tuple(map(column_from_json, stored["columns"])),
            table=stored.get("table") and TableSchema.from_json(stored["table"], schemas["schema"]),
        )
