"""Runs one statement against a catalog's indexes."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Protocol

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from airflow_provider_ariadne.core.engines.spark.compat import to_table
from airflow_provider_ariadne.core.engines.spark.reader import from_arrow
from airflow_provider_ariadne.core.engines.spark.views import Views
from airflow_provider_ariadne.core.errors import CorruptIndexError, FilesChangedError, IndexNotFoundError
from airflow_provider_ariadne.core.expressions.leaves import any_of
from airflow_provider_ariadne.core.expressions.tree import TRUE, Expression
from airflow_provider_ariadne.core.index import Index
from airflow_provider_ariadne.core.log.definition import NO_SCHEMA
from airflow_provider_ariadne.core.planning.plan import Plan
from airflow_provider_ariadne.core.predicates.syntax.parsed import Arguments
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.executor import retried, run
from airflow_provider_ariadne.core.query.spark_rows import no_rows
from airflow_provider_ariadne.core.query.views import can_skip_folders
from airflow_provider_ariadne.core.scan import spec_of
from airflow_provider_ariadne.core.sql.pruning import Pruning, RewriteOptions
from airflow_provider_ariadne.core.sql.rewriting import Rewriting
from airflow_provider_ariadne.core.sql.statement import NAMESPACE, Reference, Statement, table_pattern


class Indexes(Protocol):
    def get(self, name: str) -> Index: ...

    def list(self) -> Sequence[str]: ...


class SqlRunner:
    def __init__(self, indexes: Indexes, spark: SparkSession) -> None:
        self.views, self._indexes = Views(spark), indexes

    def run(self, query: str, arguments: Arguments) -> tuple[DataFrame, list[Plan]]:
        statement = Statement.of(query, arguments)
        if (pattern := table_pattern(statement.parsed.tokens)) is not None:
            return self._tables(pattern), []
        if not statement.references or statement.is_description:
            rewriting = Rewriting(statement, self.views)
            for reference, scan in self._open(self._indexes_of(statement), {}).items():
                rewriting.replace_reference(reference, no_rows(scan.assuming(NO_SCHEMA)))
            return rewriting.whole(), []
        options = RewriteOptions()
        while True:
            pruning, plans = retried(partial(self._prune, statement, options))
            try:
                return pruning.rewriting.whole(), plans
            except AnalysisException as error:
                if (other := pruning.options_after(error)) is None:
                    raise
                options = other

    def explain(self, query: str, arguments: Arguments) -> list[Plan]:
        statement = Statement.of(query, arguments)
        if statement.is_query:
            return self.run(query, arguments)[1]
        if not statement.references or statement.is_description:
            return []
        return retried(partial(self._prune, statement, RewriteOptions()))[1]

    def _prune(self, statement: Statement, options: RewriteOptions) -> tuple[Pruning, list[Plan]]:
        indexes = self._indexes_of(statement)
        snapshots = {reference: spec_of(index).stored.snapshot() for reference, index in indexes.items()}
        stored = {reference: snapshot.definition for reference, snapshot in snapshots.items()}
        try:
            if any(map(can_skip_folders, stored.values())):
                # List only the partitions that the statement can match. If a schema has changed, list all below.
                pruning = Pruning(statement, stored, self.views, options)
                scans = self._open(indexes, pruning.predicates)
                if all(scan.definition == stored[reference] for reference, scan in scans.items()):
                    return pruning, pruning.run(scans)
            scans = self._open(indexes, {})
            pruning = Pruning(statement, {it: scan.definition for it, scan in scans.items()}, self.views, options)
            return pruning, pruning.run(scans)
        except CorruptIndexError as error:
            if all(each.stored.snapshot().state.fence == each.state.fence for each in snapshots.values()):
                raise
            raise FilesChangedError("An index was vacuumed while the statement was being planned.") from error

    def _open(
        self, indexes: Mapping[Reference, Index], predicates: Mapping[Reference, Expression]
    ) -> dict[Reference, BoundScan]:
        """List each index once, so that all references to it see the same commit and files."""

        def scan(index: Index) -> BoundScan:
            own = [predicate for each, predicate in predicates.items() if indexes[each].name == index.name]
            return run(spec_of(index), lambda scan: scan, self.views.spark, any_of(own) if own else TRUE)

        scans = {name: scan(index) for name, index in {it.name: it for it in indexes.values()}.items()}
        return {reference: self._at_its_time(reference, scans[index.name]) for reference, index in indexes.items()}

    def _at_its_time(self, reference: Reference, scan: BoundScan) -> BoundScan:
        if reference.time is None:
            return scan
        time = to_table(self.views.sql(f"SELECT {reference.time.sql}", reference.time.arguments))
        return scan.with_spec(as_of=time[0])

    def _indexes_of(self, statement: Statement) -> dict[Reference, Index]:
        return {reference: self._index(reference.name) for reference in statement.references}

    def _index(self, name: str) -> Index:
        """Find an index, ignoring case as SQL does."""
        try:
            return self._indexes.get(name)
        except IndexNotFoundError:
            alike = [each for each in self._indexes.list() if each.lower() == name.lower()]
            if len(alike) != 1:
                raise
            return self._indexes.get(alike[0])

    def _tables(self, pattern: str) -> DataFrame:
        names = pa.array(self._indexes.list(), pa.string())
        view = self.views.add(from_arrow(self.views.spark, pa.table({"tableName": names})))
        # Spark's own rule: `|` separates alternatives, `*` matches any text, and case is ignored.
        regex = f"concat('(?i)^(', replace(regexp_replace(trim({pattern}), ' *[|] *', '|'), '*', '.*'), ')$')"
        columns = f"'{NAMESPACE}' AS namespace, tableName, false AS isTemporary"
        return self.views.sql(f"SELECT {columns} FROM {view} WHERE tableName RLIKE {regex}")
