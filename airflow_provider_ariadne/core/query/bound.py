"""The bind step: resolves a query's names, predicates and keys against the dataset as it is now."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from airflow_provider_ariadne.core.engines.arrow.reader import why_not_arrow
from airflow_provider_ariadne.core.errors import ColumnNotFoundError, InvalidArgumentError
from airflow_provider_ariadne.core.expressions.leaves import AtOrBefore, all_of
from airflow_provider_ariadne.core.expressions.tree import (
    TRUE,
    ColumnRef,
    Expression,
    Opaque,
    columns_needed,
    is_exact,
    leaves_of,
)
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.keys.binding import BoundKeys, GivenKeys, KeyTypes
from airflow_provider_ariadne.core.keys.convert import typed_times
from airflow_provider_ariadne.core.keys.other_side import path_in
from airflow_provider_ariadne.core.kinds.base import ColumnIndex
from airflow_provider_ariadne.core.kinds.encodings.temporal import TemporalIndex
from airflow_provider_ariadne.core.lake.dataset import Dataset
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.planning.planner import AS_OF
from airflow_provider_ariadne.core.probing.prober import Prober
from airflow_provider_ariadne.core.query.spec import ScanSpec
from airflow_provider_ariadne.core.schema.arrays import column_at
from airflow_provider_ariadne.core.schema.model import Field, Path, Schema, describe, quoted
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE
from airflow_provider_ariadne.core.segments.keys import shares_ordinals

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from airflow_provider_ariadne.core.keys.frames import FrameKeys
    from airflow_provider_ariadne.core.predicates.literals import Constant

# The columns that `with_source()` adds.
FILE, ROW = "_file", "_row"


@dataclass(frozen=True)
class BoundScan:
    """A query over one listing of the dataset. Each part is resolved when it is first needed."""

    spec: ScanSpec
    dataset: Dataset
    # Set once Spark takes part in the query.
    session: "SparkSession | None" = None
    keys: BoundKeys | None = None
    # The DataFrames that rows must join. Once Spark takes part, `keys` are among them.
    joins: "tuple[FrameKeys, ...]" = ()
    # A predicate that the caller applies itself, as a SQL statement does.
    pushed: Expression = TRUE
    # `deleted`, for a process that can't parse SQL.
    bound_deleted: Expression | None = None

    @property
    def definition(self) -> Definition:
        return self.dataset.definition

    @property
    def latest(self) -> TemporalIndex | None:
        """The index whose keys' latest versions are the query's rows, if any."""
        return None if self.spec.all_versions else self.definition.temporal

    @property
    def temporal_key(self) -> list[ColumnRef]:
        assert self.definition.temporal
        return [*map(self.definition.column_ref, self.definition.temporal.spec.key_columns)]

    @property
    def key_types(self) -> KeyTypes:
        return KeyTypes(self.dataset, self.spec.spark.zone_rules, self.path_of)

    def with_spec(self, **changes: Any) -> "BoundScan":
        return replace(self, spec=replace(self.spec, **changes))

    def with_keys(self, given: GivenKeys) -> "BoundScan":
        keys = given.bind(self.key_types)
        scan = replace(self if self.definition.schema.fields else self.assuming(keys.schema), keys=keys)
        if scan.spec.as_of_column and keys.other_side is not None:
            times = column_at(keys.other_side, path_in(keys.other_side, scan.spec.as_of_column))
            scan = replace(scan, keys=replace(keys, times=scan._times(times)))
            scan._require_whole_key(keys.schema.fields)
        return scan

    def with_join(self, keys: "FrameKeys") -> "BoundScan":
        scan = self.assuming(Schema.of(Field(each.name, each.type) for each in keys.columns))
        for name in keys.names:
            scan.path_of(name)
        if scan.spec.as_of_column:
            time = Field(scan.time_column.name, Schema.from_json(keys.frame.schema.jsonValue()).resolve(AS_OF)[1])
            scan._require_whole_key([*(Field(each.name, each.type) for each in keys.columns), time])
        return replace(scan, session=keys.frame.sparkSession, joins=(*self.joins, keys))

    def assuming(self, schema: Schema) -> "BoundScan":
        """Give these columns to an index that has never had files, and so has no schema and no rows."""
        if self.definition.schema.fields:
            return self
        definition = Definition(self.definition.format, self.definition.sources, schema=schema)
        dataset = replace(self.dataset, definition=definition)
        return replace(self, dataset=dataset, spec=ScanSpec(self.spec.stored, self.spec.spark))

    def in_spark(self) -> "BoundScan":
        """Start a session if need be, and bind to it: its settings decide what the predicates mean."""
        if self.session is not None:
            return self
        session = self.spec.spark.session()
        return replace(self, session=session, joins=self.keys.frames(session, self.definition) if self.keys else ())

    def setting(self, name: str) -> str:
        return self.spec.spark.setting(name, self.session)

    @cached_property
    def zone(self) -> str:
        """The time zone of partition values that have no offset."""
        partitions = map(self.definition.schema.find, self.definition.partition_columns)
        has_local_times = any(each and each.type == "timestamp" for each in partitions)
        return self.definition.time_zone or (self.setting(TIME_ZONE) if has_local_times else "")

    # The predicate

    @cached_property
    def predicate(self) -> Expression:
        """All that a row must pass, but for `joins`."""
        where = all_of(map(self._bind, self.spec.predicates))
        keys = self.keys.predicate(self.column_ref) if self.keys and not self.joins else TRUE
        # A Column may read any column.
        filters = Opaque(reads=frozenset(name for (name,) in self.all_columns())) if self.spec.filters else TRUE
        return all_of([where, self.pushed, keys, filters])

    @cached_property
    def deleted(self) -> Expression | None:
        """The test that a latest version is a delete, if the dataset has one."""
        sql = self.latest and self.latest.spec.deleted
        return self.bound_deleted or (self._bind(sql) if sql else None)

    def _bind(self, sql: str) -> Expression:
        # sqlglot is slow to import, and a plain lookup doesn't need it.
        from airflow_provider_ariadne.core.predicates.binder import bind_predicate

        return bind_predicate(sql, self.definition, self.setting, self._evaluate)

    def _evaluate(self, texts: Sequence[str]) -> Sequence["Constant | None"]:
        """Ask Spark for the values of constant expressions, if a session is running."""
        session = self.session or self.spec.spark.running()
        if session is None:
            return [None] * len(texts)
        from airflow_provider_ariadne.core.engines.spark.constants import evaluate

        return evaluate(session.sql, texts)

    @cached_property
    def why_spark(self) -> str:
        """The reason that Arrow can't evaluate the whole query, or "" if it can."""
        if self.joins:
            return "it joins a DataFrame"
        if self.spec.filters:
            return "only Spark evaluates a Column"
        if only_spark := [each.name for each in self.computed if not self.column_ref(each.name).formula]:
            return f"only Spark evaluates the computed column {only_spark[0]!r}"
        for test in (self.predicate, self.deleted or TRUE):
            if not is_exact(test):
                causes = (
                    f"{', '.join(leaf.columns)}: {leaf.reason}"
                    for leaf in leaves_of(test)
                    if isinstance(leaf, Opaque) and leaf.columns
                )
                return f"only Spark evaluates the predicate ({next(causes, 'it is more than a plain comparison')})"
        # Included columns are read in Arrow whatever the files' format, so there the routes decide.
        if self.definition.coverings:
            return ""
        return why_not_arrow(self.definition, self.zone, self.stored_columns, []) or ""

    @property
    def hands_over_all_versions(self) -> bool:
        """Whether only Spark can choose among fetched versions, since it alone has a join's times or keys."""
        return bool(self.latest and (self.spec.as_of_column or any(each.collected is None for each in self.joins)))

    # Times

    @property
    def time_column(self) -> ColumnRef:
        """The first ordering column of a temporal dataset."""
        if not self.definition.temporal:
            raise InvalidArgumentError(
                f"as_of needs a temporal dataset, and index {self.dataset.name!r} has no Temporal column. "
                "Add one with add_temporal_index(), or filter with where()."
            )
        return self.definition.column_ref(self.definition.temporal.spec.order_columns[0])

    @cached_property
    def as_of(self) -> AtOrBefore | None:
        """The test of the stored rows that count at all, if the query has a time."""
        if self.spec.as_of is None or not self.definition.schema.fields:
            return None
        if len(time := self._times(self.spec.as_of)) != 1 or time.null_count:
            raise InvalidArgumentError(f"as_of() takes one time, not {self.spec.as_of!r:.80}.")
        return AtOrBefore(self.time_column, time)

    def _times(self, given: object) -> pa.Array:
        return typed_times(self.time_column.name, given, self.time_column.type, self.spec.spark.zone_rules)

    def _require_whole_key(self, theirs: Sequence[Field]) -> None:
        """Validate the columns of a join in which each row has its own time."""
        if not self.latest:
            raise InvalidArgumentError(
                "A join with as_of finds one version for each row, so it can't take all_versions()."
            )
        types = {self.definition.column_ref(each.name): each.type for each in theirs}
        for ours in [*self.temporal_key, self.time_column]:
            if ours != self.time_column and ours not in types:
                raise InvalidArgumentError(
                    f"A join with as_of must be on the whole temporal key. Add {ours.name!r} to `on`."
                )
            if not shares_ordinals(ours.type, types.get(ours, ours.type)):
                raise InvalidArgumentError(
                    f"A join with as_of compares {ours.name!r}, which is {describe(ours.type)}, with a column that is "
                    f"{describe(types[ours])}. Cast that to {describe(ours.type)}."
                )

    # The columns

    def path_of(self, name: str) -> Path:
        """Resolve a name among the result's columns, or raise `ColumnNotFoundError`."""
        if name.lower() in self.source_columns:
            return (name.lower(),)
        if path := self.definition.path_of(name):
            return path
        names = [name for (name,) in self.all_columns(self.definition.exploded)]
        raise ColumnNotFoundError(
            f"Index {self.dataset.name!r} has no column {name!r}. Its columns: {', '.join(names)}."
        )

    def column_ref(self, name: str) -> ColumnRef:
        """Resolve a column. A computed one gets its formula, if Arrow can compute it."""
        if not (column := self.definition.column_ref(name)).expression:
            return column
        from airflow_provider_ariadne.core.predicates.binder import computed_column

        return computed_column(self.definition, self.setting, name)

    def all_columns(self, exploded: Sequence[ColumnIndex[Any]] = ()) -> list[Path]:
        derived = (each.name for each in (*self.definition.computed, *exploded))
        return [(name,) for name in (*self.definition.schema.names, *derived, *self.source_columns)]

    @cached_property
    def key_names(self) -> list[str]:
        return self.keys.names if self.keys else [name for keys in self.joins for name in keys.names]

    @cached_property
    def source_columns(self) -> tuple[str, ...]:
        has_rows = format_named(self.definition.format).has_row_numbers
        names = (FILE, ROW)[: 1 + has_rows] if self.spec.with_source else ()
        if taken := [name for name in names if self.definition.path_of(name)]:
            raise InvalidArgumentError(f"with_source() adds a column {taken[0]!r}, which the dataset already has.")
        return names

    @cached_property
    def exploded(self) -> tuple[ColumnIndex[Any], ...]:
        """The exploded columns that the query names."""
        named = {name.strip("`").lower() for name in (*self.key_names, *self.spec.columns)}
        if self.definition.exploded and self.spec.predicates:
            from airflow_provider_ariadne.core.predicates.binder import exploded_by

            named |= exploded_by(self.spec.predicates, self.definition, named)
        return tuple(column for column in self.definition.exploded if column.name.lower() in named)

    @cached_property
    def output(self) -> list[Path]:
        """The result's columns. Without a `select`, the exploded columns that the query names follow the others."""
        if self.spec.columns == ("*",):
            return self.all_columns(self.exploded)
        star = self.all_columns()[: len(self.definition.schema.fields) + len(self.definition.computed)]
        paths = [path for name in self.spec.columns for path in (star if name == "*" else [self.path_of(name)])]
        return paths + [(name,) for name in self.source_columns if (name,) not in paths]

    @cached_property
    def _needed(self) -> set[str]:
        paths = (*self.output, *map(self.path_of, self.key_names))
        return {path[0].lower() for path in paths} | columns_needed(all_of([self.predicate, self.as_of or TRUE]))

    @cached_property
    def computed(self) -> tuple[ColumnIndex[Any], ...]:
        """The computed columns that the query needs."""
        return tuple(each for each in self.definition.computed if each.name.lower() in self._needed)

    @cached_property
    def stored_columns(self) -> tuple[str, ...]:
        """The top-level columns that have to be read from the files."""
        schema, derived = self.definition.schema, (*self.computed, *self.exploded, *filter(None, [self.latest]))
        return tuple(
            schema.only([*self._needed, *(name for each in derived for name in each.inputs(schema).names)]).names
        )

    # What may prune

    @cached_property
    def stale(self) -> dict[str, str]:
        """The indexed columns whose entries don't describe the values that this session sees, with the reasons."""
        definition, reasons = self.definition, {}
        for column in definition.columns if definition.schema.fields else ():
            if definition.type_of(column.name) == "void":
                reasons[column.name] = "it is not yet indexed, so update() would help"
            zone = self.dataset.table and self.zone_of_build(column.inputs(definition.schema).names)
            for setting, value in (*column.settings.items(), *([(TIME_ZONE, zone)] if zone else [])):
                if (now := self.setting(setting)).lower() != value.lower():
                    reasons[column.name] = (
                        f"it was indexed with {setting}={value}, and this session has {now or 'yet to start'}"
                    )
        return reasons

    def zone_of_build(self, names: Sequence[str]) -> str:
        """Return UTC if a column is a table's partition time with no offset, since a build reads those so."""
        table = self.dataset.table
        return "UTC" if table and self.definition.schema.only(names).only(table.local_time_columns).fields else ""

    @cached_property
    def prunable(self) -> list[str]:
        """The indexed and partition columns, as plans name them."""
        definition = self.definition
        partitions = (quoted([name]) for name in definition.schema.only(definition.partition_columns).names)
        return [*(each.name for each in definition.columns), *(definition.column_ref(name).name for name in partitions)]

    @cached_property
    def prober(self) -> Prober:
        """The prober of a plain scan, which sees every stored row."""
        barred = dict(self.stale)
        if self.spec.using is not None:
            used = {*map(self.path_of, self.spec.using)}
            barred |= {name: "using() leaves it out" for name in self.prunable if self.path_of(name) not in used}
        return Prober(self.dataset, barred, self.zone, as_of=self.as_of.bound if self.as_of else None)

    @property
    def latest_prober(self) -> Prober:
        """The prober that skips superseded versions, unless each row of a join has its own time."""
        return replace(self.prober, latest_only=bool(self.latest) and not self.spec.as_of_column)
