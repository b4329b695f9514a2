"""An index's definition: its sources, read options, schema and column indexes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from airflow_provider_ariadne.core.expressions.tree import ColumnRef
from airflow_provider_ariadne.core.included.model import Covering
from airflow_provider_ariadne.core.kinds.base import ColumnIndex, Extraction
from airflow_provider_ariadne.core.kinds.coverings import SchemaChange, evolved, has_covering, new_covering
from airflow_provider_ariadne.core.kinds.encodings.temporal import TemporalIndex
from airflow_provider_ariadne.core.kinds.registry import column_from_json, column_to_json, new_column
from airflow_provider_ariadne.core.kinds.sources.computed import ComputedIndex
from airflow_provider_ariadne.core.kinds.sources.exploded import ExplodedIndex
from airflow_provider_ariadne.core.kinds.specs import ColumnSpec, Text
from airflow_provider_ariadne.core.log import version1
from airflow_provider_ariadne.core.log.codec import decode_fields, encode_fields
from airflow_provider_ariadne.core.log.layout import Pairs
from airflow_provider_ariadne.core.log.source import SourcePath
from airflow_provider_ariadne.core.memo import memoized
from airflow_provider_ariadne.core.schema.columns import TableSchema
from airflow_provider_ariadne.core.schema.merging import left_out
from airflow_provider_ariadne.core.schema.model import Path, Schema, SparkType, find_path, quoted
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE

NO_SCHEMA = Schema()
TABLE_FORMATS = ("delta", "iceberg")
# What has runs, and a column in the file table that says which files they cover.
RunOwner = ColumnIndex[Any] | Covering
_SCHEMA_FIELDS, _OPTION_FIELDS = ("schema", "pinned", "observed"), ("options", "conventions")


@dataclass(frozen=True)
class Definition:
    format: str
    sources: tuple[SourcePath, ...] = ()
    # Globs of paths under the sources that are never data.
    exclude: tuple[str, ...] = ()
    # The dataset's columns. Empty until a schema is given or a file shows one.
    schema: Schema = NO_SCHEMA
    # The schema that the user gave, if any. Without one, `schema` is inferred from the files.
    pinned: Schema | None = None
    # The merge of the files' own schemas, before unresolved types get their defaults.
    observed: Schema = NO_SCHEMA
    partition_columns: tuple[str, ...] = ()
    options: Pairs = ()
    # Reader options inferred from earlier files, used for files that are ambiguous on their own.
    conventions: Pairs = ()
    columns: tuple[ColumnIndex[Any], ...] = ()
    next_column_id: int = 1
    # For a Delta or Iceberg table: `schema`, with each column's field id and physical name.
    table: TableSchema | None = None
    # One for each column index with `include`. `with_coverings` keeps them in step with the columns and the schema.
    coverings: tuple[Covering, ...] = ()

    @property
    def is_table(self) -> bool:
        return self.format in TABLE_FORMATS

    @cached_property
    def temporal(self) -> TemporalIndex | None:
        return next((column for column in self.columns if isinstance(column, TemporalIndex)), None)

    @cached_property
    def computed(self) -> list[ComputedIndex]:
        return [column for column in self.columns if isinstance(column, ComputedIndex)]

    @cached_property
    def exploded(self) -> list[ExplodedIndex]:
        return [column for column in self.columns if isinstance(column, ExplodedIndex)]

    @property
    def build_settings(self) -> dict[str, str]:
        zones = [(TIME_ZONE, column.zone) for each in self.coverings for column in each.columns if column.zone]
        return dict([*zones, *(setting for column in self.columns for setting in column.settings.items())])

    @property
    def run_owners(self) -> tuple[RunOwner, ...]:
        return (*self.columns, *self.coverings)

    def key_of(self, covering: Covering) -> ColumnIndex[Any]:
        return next(column for column in self.columns if column.id == covering.column_id)

    @property
    def time_zone(self) -> str | None:
        """The read option `timeZone`, which overrides the session's zone for timestamps with no offset."""
        return next((value for name, value in self.options if name.lower() == "timezone"), None)

    @property
    def parsed_columns(self) -> Schema:
        """The columns that are parsed from text: all those of CSV and JSON files, or else the partition columns."""
        return self.schema if self.format in ("csv", "json") else self.schema.only(self.partition_columns)

    @property
    def left_out_columns(self) -> list[str]:
        """The fields that exist in the files but not in the pinned schema."""
        return sorted(".".join(path) for path in left_out(self.observed, self.schema) if self.pinned)

    def excludes(self, url: str) -> bool:
        return any(path.holds(url) for path in self._excluded)

    @cached_property
    def _excluded(self) -> list[SourcePath]:
        """The `exclude` globs as paths. A glob is relative to each source unless it is an absolute URL."""
        whole = [glob for glob in self.exclude if glob.startswith("/") or "://" in glob]
        inside = [
            SourcePath(source.root, glob) for source in self.sources for glob in self.exclude if glob not in whole
        ]
        return [*inside, *map(SourcePath, whole), *map(SourcePath.from_pattern, whole)]

    def type_of(self, name: str) -> SparkType:
        """Return a column's type. A computed column is `void` until Spark has analysed it."""
        return self.column_ref(name).type

    @cached_property
    def extractions(self) -> dict[int, Extraction]:
        return {column.id: column.extraction(self.schema) for column in self.columns}

    @memoized
    def path_of(self, name: str) -> Path:
        """Resolve a name to a stored, computed or exploded column's path. Return () if there is none."""
        if found := find_path(self.schema, name):
            return found[0]
        return (column.name,) if (column := self.column_named(name)) else ()

    @memoized
    def column_ref(self, name: str) -> ColumnRef:
        """Resolve a stored, computed or exploded column. Every spelling of its name gives an equal result."""
        column = next(iter(self.indexes_named(name)), None)
        if isinstance(column, ComputedIndex | ExplodedIndex):
            at = self.extractions[column.id]
            return ColumnRef(column.name, at.type, at.path, at.array, at.expression, bool(at.array))
        path, type_ = self.schema.resolve(name)
        spelling = ".".join(path) if self.path_of(".".join(path)) == path else quoted(path)
        return ColumnRef(column.name if column else spelling, type_, path, width=self.width_of(name))

    def indexes_on(self, column: ColumnRef) -> list[ColumnIndex[Any]]:
        """Return the indexes whose keys come from the column, with a text index last."""
        return [each for each in sorted(self.columns, key=_is_text) if each.serves(column, self.extractions[each.id])]

    def width_of(self, name: str) -> int:
        """Return the n of a CHAR(n) column, or 0 for any other column."""
        return self.schema.widths.get(self.path_of(name), 0) if self.schema.widths else 0

    def column_named(self, name: str) -> ColumnIndex[Any] | None:
        """Return the index on a column's values, ignoring case and backticks in the name. It is never a text index."""
        return self._by_identity.get((self._identity(name), False))

    def indexes_named(self, name: str) -> list[ColumnIndex[Any]]:
        """Return a column's indexes: at most one on its values, and one on its words."""
        return [each for is_text in (False, True) if (each := self._by_identity.get((self._identity(name), is_text)))]

    def index_in_place_of(self, spec: ColumnSpec) -> ColumnIndex[Any] | None:
        """Return the index that a spec is for, or that it can't be added beside."""
        return self._by_identity.get((self._identity(spec.name), isinstance(spec, Text)))

    @cached_property
    def _by_identity(self) -> dict[tuple[tuple[str, ...], bool], ColumnIndex[Any]]:
        return {(self._identity(column.name), _is_text(column)): column for column in self.columns}

    def _identity(self, name: str) -> tuple[str, ...]:
        found = find_path(self.schema, name)
        return found[0] if found else (name.strip("`").lower(),)

    def validate(self) -> None:
        """Raise if the schema, once it is known, can't give the keys of a column index."""
        if self.schema.fields:
            self.extractions  # noqa: B018

    def with_column(self, column: ColumnIndex[Any]) -> "Definition":
        """Return a copy with this column index in place of the one that has its id."""
        return replace(self, columns=tuple(column if each.id == column.id else each for each in self.columns))

    def renewed(self, stale: Iterable[ColumnIndex[Any]], observed: Schema | None = None) -> "Definition":
        """Return a copy in which the stale columns have new ids, which invalidates their entries."""
        ids = {column.id: self.next_column_id + place for place, column in enumerate(stale)}
        columns = tuple(new_column(ids[each.id], each.spec) if each.id in ids else each for each in self.columns)
        return replace(self, columns=columns, next_column_id=self.next_column_id + len(ids)).with_coverings(observed)

    def with_coverings(self, observed: Schema | None = None) -> "Definition":
        """Return a copy whose coverings match its columns and schema. One whose entries can't follow gets a new id.

        `observed` has all the columns of the indexed files, if those are known.
        """
        keys = [column for column in self.columns if has_covering(column, self.schema)]
        if not (keys or self.coverings):
            return self
        change = SchemaChange(observed, frozenset(self.parsed_columns.names))
        old, coverings, next_id = {each.column_id: each for each in self.coverings}, [], self.next_column_id
        for key in keys:
            wanted = new_covering(next_id, key, self.schema)
            kept = evolved(old[key.id], wanted, change) if key.id in old else None
            coverings.append(kept or wanted)
            next_id += kept is None
        return replace(self, coverings=tuple(coverings), next_column_id=next_id)

    def with_schema(self, schema: Schema) -> "Definition":
        """Return a copy with a new schema, invalidating the column indexes whose keys it changes."""
        changed = self.columns if self.schema.fields and schema != self.schema else ()
        stale = [column for column in changed if not column.is_valid_after(self.schema, schema)]
        return replace(self, schema=schema).renewed(stale, None if self.pinned or self.is_table else self.observed)

    def to_json(self) -> dict[str, Any]:
        return encode_fields(
            self,
            **{name: getattr(self, name) and getattr(self, name).type for name in _SCHEMA_FIELDS},
            **{name: dict(getattr(self, name)) for name in _OPTION_FIELDS},
            columns=[*map(column_to_json, self.columns)],
            table=self.table and self.table.to_json(),
            coverings=[each.to_json() for each in self.coverings],
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Definition":
        schemas = {name: stored[name] and Schema.from_json(stored[name]) for name in _SCHEMA_FIELDS}
        return decode_fields(
            cls,
            stored,
            **schemas,
            options=tuple(stored["options"].items()),
            conventions=tuple(version1.conventions(stored["conventions"]).items()),
            columns=tuple(map(column_from_json, stored["columns"])),
            table=stored.get("table") and TableSchema.from_json(stored["table"], schemas["schema"]),
            coverings=tuple(map(Covering.from_json, stored.get("coverings", ()))),
        )


def _is_text(column: ColumnIndex[Any]) -> bool:
    return isinstance(column.spec, Text)
