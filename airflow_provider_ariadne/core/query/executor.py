"""Runs a query's route. The retry loop, the check for changed files and the fallback to Spark's scan are all here."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import tee
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pyarrow as pa

from airflow_provider_ariadne.core.engines.budget import Budget
from airflow_provider_ariadne.core.engines.spark.session import explaining_spark, is_cluster
from airflow_provider_ariadne.core.errors import (
    FilesChangedError,
    InvalidArgumentError,
    LimitExceededError,
    SparkUnavailableError,
    UnreadableFileError,
)
from airflow_provider_ariadne.core.expressions.kernels import InexactError
from airflow_provider_ariadne.core.expressions.tree import TRUE, Expression, is_stored, restrict
from airflow_provider_ariadne.core.lake.changes import require_unchanged
from airflow_provider_ariadne.core.planning.cover import Cover
from airflow_provider_ariadne.core.planning.plan import Plan
from airflow_provider_ariadne.core.planning.planner import SPARK_SCAN, ReadSpec, RouteRequest, choose_route
from airflow_provider_ariadne.core.query.arrow_rows import Collector, project, read_locally
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.covered import probe_covered
from airflow_provider_ariadne.core.query.latest.pruning import probe_latest
from airflow_provider_ariadne.core.query.probed import Probed, draft_plan, probe, read_spec
from airflow_provider_ariadne.core.query.spec import ScanSpec
from airflow_provider_ariadne.core.query.views import with_view
from airflow_provider_ariadne.core.retry import retrying
from airflow_provider_ariadne.core.routes import ROUTES
from airflow_provider_ariadne.core.routes.base import DecodeError, LocalRoute, RouteError
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.urls import is_local

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

T = TypeVar("T")

logger = logging.getLogger(__name__)
# Past this, Spark scans the files sooner than it takes their rows from the driver.
HANDED_OVER = Budget(rows=200_000, bytes=32 * 2**20)
_ATTEMPTS = 12
# A route to take whenever it can answer. Tests and benchmarks set it to compare the routes.
preferred_route: ContextVar[str | None] = ContextVar("preferred_route", default=None)
_is_retried = ContextVar("is_retried", default=False)


class SparkRequiredError(InvalidArgumentError):
    """The query needs Spark, and its consumer's engine is `arrow`."""


@dataclass(frozen=True)
class Consumer(Generic[T]):
    """What a caller does with the rows that pass the scan's predicates, in either form that they may come in."""

    # None if Spark may not start.
    from_frame: Callable[[BoundScan, "DataFrame", Plan], T] | None
    # None if it needs a DataFrame.
    from_table: Callable[[BoundScan, pa.Table], T] | None = None
    budget: Budget = field(default_factory=Budget)
    # How many rows `from_table` needs at most.
    limit: int | None = None
    # Whether `from_frame` can take more than the budget, and could use a cluster.
    scales_out: bool = False
    # Why this caller needs Spark, even though it could take a table.
    why_spark: str = ""
    may_start_spark: bool = True
    # Whether `from_frame` takes all columns, and does the scan's joins itself. Otherwise it takes the final result.
    does_joins: bool = False
    # Does the scan's one join on the executors, which look up their own rows. Returns None if it can't.
    join_directly: Callable[[BoundScan, Cover, Plan], T | None] | None = None
    # Makes what takes a local route's batches and gives `from_table` its table, if that isn't simply all of them.
    collector: Callable[[BoundScan, Plan], Collector] | None = None
    # Whether those batches go straight to a reader. They then come with each row's position.
    is_stream: bool = False


def run(
    spec: ScanSpec, work: Callable[[BoundScan], T], session: "SparkSession | None" = None, pushed: Expression = TRUE
) -> T:
    """Bind a query to its view of the lake, and do some work with it."""
    try:
        return retried(partial(with_view, spec, work, session, pushed), _ATTEMPTS if spec.lists_files else 1)
    except FilesChangedError as error:
        if spec.lists_files:
            raise
        raise FilesChangedError(f"{error} With indexed_only(), run update() first.") from None


def retried(work: Callable[[], T], attempts: int = _ATTEMPTS) -> T:
    """Do the work again while files change under it. Where calls nest, only the outermost repeats."""
    if _is_retried.get() or attempts == 1:
        return work()
    token = _is_retried.set(True)
    try:
        return retrying(work, FilesChangedError, attempts)
    except FilesChangedError as error:
        raise FilesChangedError(
            f"{error} That happened {attempts} times in a row. Run this when the writer is done."
        ) from None
    finally:
        _is_retried.reset(token)


def explain(scan: BoundScan, consumer: Consumer[Any]) -> Plan:
    """Return the plan that `execute` would start with."""
    requests = map(partial(_request, scan, consumer), _probes(scan, consumer, is_executed=False))
    return _logged(choose_route(requests, ROUTES.values(), {})[0])


def execute(scan: BoundScan, consumer: Consumer[T], probed: Probed | None = None) -> tuple[T, Plan]:
    """Answer a query by its cheapest route. If that fails, take the next, down to Spark's scan."""
    failures: dict[str, str] = {}
    requests: Iterator[RouteRequest] | None = None
    while True:
        if requests is None:
            if why_spark := _why_spark(scan, consumer):
                if not consumer.may_start_spark:
                    raise SparkRequiredError(why_spark)
                with explaining_spark(why_spark):
                    scan = scan.in_spark()
            probes = [probed] if probed else _probes(scan, consumer, is_executed=True)
            requests = map(partial(_request, scan, consumer), probes)
        # The planner takes a copy, so that no probe is repeated if its route fails.
        requests, copy = tee(requests)
        plan, request = choose_route(copy, ROUTES.values(), failures)
        if plan.route == SPARK_SCAN and not request.why_spark:
            # The session may start only now, so the query is bound again.
            consumer, requests = replace(consumer, why_spark=plan.route_reason), None
            continue
        try:
            result, plan = _run_route(scan, consumer, request, plan)
            return result, _logged(plan)
        except RouteError as error:
            failures[plan.route] = str(error)
        except LimitExceededError:
            if not _is_local(plan, request.read) or not (plan.is_handed_over or _can_spill(scan, consumer)):
                raise
            local = (name for name, route in ROUTES.items() if isinstance(route, LocalRoute))
            failures |= dict.fromkeys(local, "the answer is too large for this process's memory")
        except InexactError as error:
            failures |= dict.fromkeys(ROUTES.keys() - {SPARK_SCAN}, f"only Spark evaluates the query, as {error}")
        except (DecodeError, pa.ArrowException) as error:
            if plan.route == SPARK_SCAN:
                raise
            if isinstance(error, DecodeError):
                _require_readable_by_spark(scan, consumer, plan, error.files)
            failures |= dict.fromkeys(ROUTES.keys() - {SPARK_SCAN}, f"Arrow couldn't read the files: {error}")


def require_unchanged_after_spark(storage: Storage, plans: Sequence[Plan], may_grow: bool = True) -> None:
    """Check the files that an action has just scanned. The other routes check their files as they read."""
    require_unchanged(
        storage, (task.file for plan in plans if plan.route == SPARK_SCAN for task in plan.tasks), may_grow
    )


def _why_spark(scan: BoundScan, consumer: Consumer[Any]) -> str:
    return consumer.why_spark or (scan.why_spark if consumer.from_table else "the result is a DataFrame")


def _can_spill(scan: BoundScan, consumer: Consumer[Any]) -> bool:
    """Return whether Spark could still answer a query that has passed the budget."""
    if consumer.scales_out or not (scan.latest and consumer.from_frame):
        return consumer.scales_out
    # Latest versions are held before they are filtered, so the answer itself may be within the budget.
    is_by_key = {*map(scan.definition.column_ref, scan.key_names)} <= {*scan.temporal_key}
    return bool(scan.spec.predicates or scan.deleted or consumer.limit is not None or not is_by_key)


def _probes(scan: BoundScan, consumer: Consumer[Any], is_executed: bool) -> Iterable[Probed]:
    in_files = partial(_probe_files, scan, consumer, is_executed)
    return probe_covered(scan, in_files, preferred_route.get()) if scan.definition.coverings else [in_files()]


def _probe_files(scan: BoundScan, consumer: Consumer[Any], is_executed: bool) -> Probed:
    if not scan.latest:
        return probe(scan, scan.prober)
    is_in_arrow = not _why_spark(scan, consumer)
    may_start_spark = consumer.may_start_spark and not (is_in_arrow and is_executed)
    return probe_latest(scan, partial(_read_keys, may_start_spark), is_executed and is_in_arrow)


def _request(scan: BoundScan, consumer: Consumer[Any], probed: Probed) -> RouteRequest:
    why_spark, read = _why_spark(scan, consumer), read_spec(scan, probed.read_filter, probed.cover)
    return RouteRequest(
        draft_plan(scan, probed.candidates),
        replace(read, with_position=True) if consumer.is_stream and not why_spark else read,
        probed.predicate,
        probed.matching_keys,
        why_spark,
        scan.spec.needs_file_scan,
        has_cluster=is_cluster(scan.session) if scan.session else consumer.scales_out and scan.spec.spark.has_cluster(),
        has_limit=consumer.limit is not None and not (why_spark or scan.latest),
        is_stream=consumer.is_stream,
        keeps_latest=bool(scan.latest),
        preferred=preferred_route.get(),
    )


def _is_local(plan: Plan, read: ReadSpec) -> bool:
    return isinstance(ROUTES[plan.route], LocalRoute) and not (read.cover and read.cover.keys)


def _run_route(scan: BoundScan, consumer: Consumer[T], request: RouteRequest, plan: Plan) -> tuple[T, Plan]:
    route, cover, table = ROUTES[plan.route], request.read.cover, None
    joined = consumer.join_directly(scan, cover, plan) if cover and cover.keys and consumer.join_directly else None
    if joined is not None:
        return joined, plan
    if _is_local(plan, request.read):
        assert isinstance(route, LocalRoute)
        budget, limit = (HANDED_OVER, None) if plan.is_handed_over else (consumer.budget, consumer.limit)
        makes_own = None if plan.is_handed_over else consumer.collector
        collector = makes_own(scan, plan) if makes_own else Collector(budget, limit)
        # Our own requests to an object store are conditional on the file's token, so only local files can slip through.
        with _checking_files(scan, plan, is_local):
            table, plan = read_locally(scan, route, plan, request.read, request.predicate, budget, collector)
        if consumer.from_table and not plan.is_handed_over:
            return consumer.from_table(scan, table), plan
    from airflow_provider_ariadne.core.query import spark_rows

    if table is None and scan.spec.max_age is not None:
        # Spark may read the files later, when an outdated listing can no longer be refreshed.
        require_unchanged(scan.dataset.storage, (task.file for task in plan.tasks))
    assert consumer.from_frame
    if table is None:
        rows = spark_rows.of_route(scan, plan, request.read, request.matching_keys)
    else:
        rows = spark_rows.of_table(scan, table)
    rows = rows if consumer.does_joins else spark_rows.result(scan, rows)
    if consumer.from_table is None or table is not None:
        return consumer.from_frame(scan, rows, plan), plan
    # A consumer that could have taken a table runs its action at once.
    with _checking_files(scan, plan, lambda _: True):
        return consumer.from_frame(scan, rows, plan), plan


@contextmanager
def _checking_files(scan: BoundScan, plan: Plan, needs_check: Callable[[str], bool]) -> Iterator[None]:
    """Raise `FilesChangedError` if a file changed during a read, which gives garbage or any kind of error."""
    storage, name = scan.dataset.storage, scan.dataset.name
    try:
        yield
    except Exception as error:
        require_unchanged(storage, (task.file for task in plan.tasks), may_grow=False)
        if isinstance(error, FileNotFoundError):
            raise FilesChangedError(f"A file vanished while index {name!r} was being read.") from error
        if plan.route == SPARK_SCAN or plan.is_handed_over:
            from airflow_provider_ariadne.core.query.spark_rows import raise_if_file_is_to_blame

            raise_if_file_is_to_blame(scan, plan, error)
        raise
    require_unchanged(storage, (task.file for task in plan.tasks if needs_check(task.file.url)))


def _require_readable_by_spark(scan: BoundScan, consumer: Consumer[Any], plan: Plan, causes: dict[str, str]) -> None:
    """Raise `UnreadableFileError` unless Spark can read the files that Arrow couldn't."""
    try:
        if consumer.may_start_spark:
            scan = scan.in_spark()
            from airflow_provider_ariadne.core.query.spark_rows import can_read

            if can_read(scan, [task for task in plan.tasks if task.file.url in causes]):
                return
    except SparkUnavailableError:
        causes = {url: f"{cause}. Spark may be able to, but it can't start here" for url, cause in causes.items()}
    raise UnreadableFileError.listing(scan.dataset.name, causes) from None


def _read_keys(may_start_spark: bool, versions: BoundScan, probed: Probed) -> pa.Table | None:
    """Run the first pass of a query on latest versions. Returns None if it fails, so that every file is read."""

    def from_table(scan: BoundScan, rows: pa.Table) -> pa.Table:
        return project(rows, [each.path for each in scan.temporal_key])

    def from_frame(scan: BoundScan, rows: "DataFrame", _: Plan) -> pa.Table | None:
        from airflow_provider_ariadne.core.query.latest.spark import collect_keys

        return collect_keys(scan, rows)

    consumer = Consumer(from_frame, from_table, may_start_spark=may_start_spark, does_joins=True)
    if not may_start_spark:
        versions = replace(versions, pushed=restrict(versions.pushed, is_stored))
    try:
        return execute(versions, consumer, probed)[0]
    except (SparkRequiredError, LimitExceededError):
        return None


def _logged(plan: Plan) -> Plan:
    """Log a plan's summary and route, or all of it if it skips little."""
    scanned = sum(task.file.file.size if task.ranges is None else task.bytes for task in plan.tasks)
    if 2 * scanned > plan.bytes_total:
        logger.info("%s", plan)
    else:
        logger.info("%s by route %s: %s", plan.summary, plan.route, plan.route_reason)
    return plan
