"""The jobs that query through an index: join, lookup and SQL."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa

from airflow_provider_ariadne.core.catalog import IndexCatalog, spark_provider
from airflow_provider_ariadne.core.engines.budget import Budget
from airflow_provider_ariadne.core.engines.spark.compat import to_table
from airflow_provider_ariadne.core.errors import AlreadyRunError, InvalidArgumentError, LimitExceededError
from airflow_provider_ariadne.core.jobs import job as jobs
from airflow_provider_ariadne.core.jobs.job import Destination, KeyFile, KeyQuery, KeySource
from airflow_provider_ariadne.core.jobs.keys import (
    join_columns,
    join_keys,
    key_frame,
    key_reader,
    lookup_keys,
    parse_sql,
)
from airflow_provider_ariadne.core.jobs.output import Output
from airflow_provider_ariadne.core.jobs.overlap import refuse_overlap
from airflow_provider_ariadne.core.jobs.results import (
    FetchResult,
    JoinResult,
    Lineage,
    LookupResult,
    QueryResult,
    ReadStats,
    SqlResult,
)
from airflow_provider_ariadne.core.jobs.values import plain
from airflow_provider_ariadne.core.jobs.writing import Writer
from airflow_provider_ariadne.core.keys.other_side import require_spark_types
from airflow_provider_ariadne.core.planning.cover import Resources
from airflow_provider_ariadne.core.planning.plan import Plan
from airflow_provider_ariadne.core.planning.planner import COVERING
from airflow_provider_ariadne.core.query import lookup as lookups
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.executor import (
    SparkRequiredError,
    explain,
    require_unchanged_after_spark,
    retried,
    run,
)
from airflow_provider_ariadne.core.query.join_types import JoinType, join_type
from airflow_provider_ariadne.core.query.table_join import (
    in_memory,
    is_mostly_covered,
    join_chunks,
    join_in_memory,
    with_chunk,
)
from airflow_provider_ariadne.core.routes.covering import rebatched
from airflow_provider_ariadne.core.scan import Scan, at_each_time, spec_of
from airflow_provider_ariadne.core.schema.model import quoted
from airflow_provider_ariadne.core.storage.urls import canonical

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

log = logging.getLogger(__name__)

T = TypeVar("T")

# Fewer than the library's queries make, since each attempt writes the whole result.
_ATTEMPTS = 5
# Rows that are returned go into Airflow's database.
_RETURNED_BYTES = 1024 * 1024


@dataclass(frozen=True)
class LookupRows:
    """A lookup's rows, and the keys that none of them has."""

    rows: pa.Table
    # Those of `keys_sql`, and then the lookup's own.
    plans: Sequence[Plan]
    # One for each table of keys. None where only Spark's casts could tell.
    missing: list[pa.Table] | None

    @property
    def missing_count(self) -> int | None:
        return None if self.missing is None else sum(map(len, self.missing))

    def first_missing(self, count: int) -> list[dict[str, object]]:
        return plain([key for table in self.missing or () for key in table[:count].to_pylist()][:count])


def join(catalog: IndexCatalog, job: jobs.JoinJob) -> JoinResult:
    # A header or a field is a plain name, even with a dot in it.
    times = job.as_of_column and quoted([job.as_of_column])
    scan, how = at_each_time(scan_of(catalog, job), times), join_type(job.how, "right", job.index_name)
    writer, spec = _writer(catalog, job.output, job), spec_of(scan.select(*job.select) if job.select else scan)

    def joined(scan: BoundScan) -> "tuple[pa.Table | DataFrame, list[Plan]]":
        if scan.keys and (other_side := scan.keys.other_side) is not None:
            rows, plan = join_in_memory(scan, how, lambda frame: frame, job.engine)
            if not isinstance(rows, pa.Table):
                require_spark_types(other_side)
            return rows, [plan]
        if job.engine == "arrow":
            raise SparkRequiredError("only Spark holds the keys")
        frame, plans = key_frame(catalog, scan, job.keys)
        from airflow_provider_ariadne.core.keys.frames import FrameKeys
        from airflow_provider_ariadne.core.query.frame_join import join_frame

        frame, plan = join_frame(scan, FrameKeys(frame, join_columns(job.keys), as_of=times), how)
        return frame, [*plans, plan]

    def attempt() -> JoinResult:
        if isinstance(job.keys, KeyFile) and job.engine != "spark" and spec.stored.snapshot().definition.coverings:
            with suppress(SparkRequiredError, LimitExceededError):
                if done := run(spec, partial(_stream_join, catalog, job.keys, how, writer)):
                    return JoinResult(**vars(_result(catalog, *done, writer, job.keys)), engine="arrow")
        rows, plans = run(replace(spec, keys=join_keys(catalog, job.keys)), joined)
        if isinstance(rows, pa.Table):
            count, engine = writer.write_table(rows.rename_columns(_distinct_names(rows.column_names))), "arrow"
        else:
            count, engine = _write(catalog, rows.toDF(*_distinct_names(rows.columns)), plans, writer), "spark"
        return JoinResult(**vars(_result(catalog, count, plans, writer, job.keys)), engine=engine)

    try:
        return retried(attempt, _ATTEMPTS)
    except SparkRequiredError as cause:
        raise InvalidArgumentError(f"Arrow can't join index {scan.name!r}: {cause}. Use engine='auto'.") from None


def _stream_join(
    catalog: IndexCatalog, keys: KeyFile, how: JoinType, writer: Writer, scan: BoundScan
) -> tuple[int, list[Plan]] | None:
    """Join and write a chunk of keys at a time, if included columns answer the join. Returns the count and the plan."""
    scan, on = scan.with_spec(included=Resources(keeps_mapped=False)), join_columns(keys)
    chunks = rebatched(key_reader(catalog, keys, scan.key_types).stream())
    if (first := next(chunks, None)) is None:
        return None
    plan = explain(*in_memory(with_chunk(scan, first, on), how, Budget()))
    if plan.route != COVERING or plan.is_handed_over or not is_mostly_covered(plan):
        return None
    tables = join_chunks(scan, chain([first], chunks), on, how)
    return writer.write_stream(rows.rename_columns(_distinct_names(rows.column_names)) for rows in tables), [plan]


def lookup(catalog: IndexCatalog, job: jobs.LookupJob) -> LookupResult:
    writer = _writer(catalog, job.output, job) if job.output else None
    found = find(catalog, scan_of(catalog, job), job.keys, job.select)
    records = None if writer else _records(found.rows, job.max_rows)
    if writer:
        writer.write_table(found.rows)
    if found.missing_count:
        log.info("%d key(s) were not found.", found.missing_count)
    return LookupResult(
        **vars(_result(catalog, len(found.rows), found.plans, writer, job.keys)),
        keys_not_found=found.missing_count,
        missing_keys=found.first_missing(job.max_rows),
        records=records,
    )


def find(catalog: IndexCatalog, scan: Scan, source: KeySource | None, select: Sequence[str]) -> LookupRows:
    """Look the keys up. Their own columns are read even if they aren't selected, to tell which were found."""
    if source is None:
        rows, plan = run(spec_of(scan.select(*select) if select else scan), lookups.lookup)
        return LookupRows(rows, [plan], [])
    keys, plans = lookup_keys(catalog, source)
    require_unchanged_after_spark(catalog.storage, plans)

    def work(scan: BoundScan) -> LookupRows:
        assert scan.keys
        names = scan.key_names
        # The keys' columns come first, and are dropped again.
        columns = (*names, *(select or ("*", *(each.name for each in scan.exploded))))
        rows, plan = lookups.lookup(scan.with_spec(columns=columns))
        # Rows that were cut off may hold any of the keys.
        is_cut = len(rows) == scan.spec.limit
        missing = None if is_cut else scan.keys.missing(dict(zip(names, rows.columns, strict=False)), scan.definition)
        return LookupRows(rows.select(range(len(names), rows.num_columns)), [*plans, plan], missing)

    return run(replace(spec_of(scan), keys=keys), work)


def sql(catalog: IndexCatalog, job: jobs.SqlJob) -> SqlResult:
    writer = _writer(catalog, job.output, job) if job.output else None
    if not (writer or parse_sql(job.query, job.parameters).has_effects):
        raise InvalidArgumentError("This query only reads, so it needs an output_path for its rows.")

    def publish(frame: "DataFrame", plans: Sequence[Plan]) -> SqlResult:
        used = writer if frame.columns else None
        rows = _write(catalog, frame, plans, used) if used else None
        by_index = {plan.index: ReadStats.of([each for each in plans if each.index == plan.index]) for plan in plans}
        return SqlResult(**vars(_result(catalog, rows, plans, used, None)), indexes=by_index)

    return _run_statement(catalog, job, publish)


def fetch(catalog: IndexCatalog, job: jobs.FetchJob) -> FetchResult:
    def collect(frame: "DataFrame", plans: Sequence[Plan]) -> FetchResult:
        table = to_table(frame.limit(job.limit)) if frame.columns else pa.table({})
        require_unchanged_after_spark(catalog.storage, plans)
        return FetchResult(table)

    return _run_statement(catalog, job, collect)


def _run_statement(
    catalog: IndexCatalog, job: jobs.SqlJob | jobs.FetchJob, consume: Callable[["DataFrame", Sequence[Plan]], T]
) -> T:
    """Run a statement and consume its rows. A query is repeated if its files change, and one with effects never is."""
    if not parse_sql(job.query, job.parameters).has_effects:
        return retried(lambda: consume(*catalog.run_sql(job.query, job.parameters)), _ATTEMPTS)
    frame, plans = catalog.run_sql(job.query, job.parameters)
    try:
        require_unchanged_after_spark(catalog.storage, plans)
        return consume(frame, plans)
    except Exception as error:
        raise AlreadyRunError(f"The statement has run, so check its effects before you repeat it. {error}") from error


def scan_of(catalog: IndexCatalog, job: jobs.ScanJob) -> Scan:
    """Return the scan that a job's arguments describe. The caller applies `select`."""
    scan: Scan = catalog.get(job.index_name)
    scan = scan.where(job.where) if job.where else scan
    scan = scan.all_versions() if job.all_versions else scan
    scan = scan if job.as_of is None else scan.as_of(job.as_of)
    return scan.with_source() if job.with_source else scan


def _writer(
    catalog: IndexCatalog, destination: Destination, job: jobs.JoinJob | jobs.LookupJob | jobs.SqlJob
) -> Writer:
    """Return the writer of a job's output, after validating its folder."""
    keys_url, url = None, canonical(destination.path)
    if isinstance(job, jobs.SqlJob):
        read = _indexes_in(job.query)
    else:
        keys_url = canonical(job.keys.path) if isinstance(job.keys, KeyFile) else None
        read = [job.index_name, *(_indexes_in(job.keys.sql) if isinstance(job.keys, KeyQuery) else ())]
    output = Output(catalog.storage, url, partial(refuse_overlap, catalog, url, destination.format, keys_url, read))
    output.check(f"part-00000.{destination.format}")
    return Writer(output, spark_provider(catalog), destination)


def _indexes_in(text: str) -> list[str]:
    return [reference.name for reference in parse_sql(text, None).references]


def _write(catalog: IndexCatalog, rows: "DataFrame", plans: Sequence[Plan], writer: Writer) -> int:
    """Publish the rows and count them, unless a file changed meanwhile, which Spark may have misread."""
    return writer.write_frame(rows, partial(require_unchanged_after_spark, catalog.storage, plans))


def _distinct_names(names: Sequence[str]) -> list[str]:
    """Prefix `keys_` to each column of the keys whose name the data has too, since a file can't repeat a name."""
    chosen: list[str] = []
    for at, name in enumerate(names):
        while name.lower() in {other.lower() for other in [*chosen, *names[at + 1 :]]}:
            name = f"keys_{name}"
        chosen.append(name)
    return chosen


def _records(table: pa.Table, max_rows: int) -> list[dict[str, object]]:
    if len(table) > max_rows or table.nbytes > _RETURNED_BYTES:
        raise LimitExceededError(
            f"The lookup found {len(table):,} rows of {table.nbytes:,} bytes, and a task returns at most "
            f"max_rows={max_rows} and {_RETURNED_BYTES:,} bytes. Give an output_path."
        )
    return plain(table.to_pylist())


def _result(
    catalog: IndexCatalog, rows: int | None, plans: Sequence[Plan], writer: Writer | None, keys: KeySource | None
) -> QueryResult:
    indexes, url = map(catalog.get, sorted({plan.index for plan in plans})), writer.output.url if writer else None
    inputs = [each for index in indexes for each in (index.url, *(source.root for source in index.sources))]
    inputs += [canonical(keys.path)] if isinstance(keys, KeyFile) else []
    escaped = writer.cells_escaped if writer else 0
    return QueryResult(ReadStats.of(plans), rows, url, escaped, lineage=Lineage(inputs, [url] if url else []))
