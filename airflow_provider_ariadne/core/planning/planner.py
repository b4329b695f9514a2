"""Chooses a query's route. It reads nothing itself: each route prices the same read, and the cheapest wins."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.expressions.tree import TRUE, Expression, columns_needed
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.formats.parquet.page_map import PageMap
from airflow_provider_ariadne.core.lake.files import LakeFile
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.planning.cover import Cover
from airflow_provider_ariadne.core.planning.plan import Plan, ReadTask
from airflow_provider_ariadne.core.planning.ranges import RowRanges
from airflow_provider_ariadne.core.segments.selection import Points

# The columns that give a row's position: its file, and two numbers that order the rows within that.
PATH, BLOCK, ROW_NUMBER = "__ariadne_path", "__ariadne_block", "__ariadne_row"
# In a join with a time for each row, the column of both sides that holds it.
AS_OF = "__ariadne_as_of"
SPARK_SCAN, COVERING = "spark", "covering"
# As the preferred route: `covering`, with a DataFrame's keys looked up on the executors however few they are.
COVERING_ON_EXECUTORS = "covering on executors"
# No probe and read of the files is cheaper than this, or than this many included rows for each key that is probed.
_LEAST_COST_OF_FILES, _ROWS_WORTH_A_PROBE = 4 * 2**20, 64


@dataclass(frozen=True)
class ReadSpec:
    """Which stored rows and columns a route has to deliver."""

    definition: Definition
    # The time zone of partition values with no offset. Empty while the session that decides it has yet to start.
    zone: str
    # Top-level columns, the filter's included.
    columns: tuple[str, ...]
    # Arrow can evaluate all of it. Routes that read in Arrow deliver exactly the rows that pass.
    filter: Expression
    # Whether to add each row's position.
    with_position: bool = False
    # Holds the rows of the files that it covers. The read's tasks are then only for the others.
    cover: Cover | None = None

    @cached_property
    def filter_columns(self) -> tuple[str, ...]:
        needed = columns_needed(self.filter)
        return tuple(name for name in self.columns if name.lower() in needed)


@dataclass(frozen=True)
class RouteRequest:
    """One way to get a query's rows, from included columns or from files, with all that its route depends on."""

    # The files and rows to read, priced as for a read by pages. It has no route yet.
    draft: Plan
    read: ReadSpec
    # What the query's rows must pass. For latest versions, that is more than the read may filter by.
    predicate: Expression
    # The temporal keys that a first pass found, if the read's filter lists those.
    matching_keys: pa.Table | None
    # Why Spark has to evaluate the rest of the query on the rows that are read. Empty if Arrow can.
    why_spark: str
    # Whether the query asks Spark where a row lies, which only Spark's own scan can tell.
    needs_file_scan: bool
    # Whether a cluster could take over the work.
    has_cluster: bool
    has_limit: bool
    is_stream: bool
    # Whether only each key's latest version is kept of the rows that are read.
    keeps_latest: bool
    # A route to take whenever it can answer, whatever it costs.
    preferred: str | None


@dataclass(frozen=True)
class Offer:
    """A route's price for a read. The unit is the time that this process takes to read one byte by pages."""

    cost: float
    tasks: tuple[ReadTask, ...]
    # Empty for the route of last resort, which is explained by why the others refused.
    reason: str


class Route(ABC):
    name: str
    # No offer costs less, so the route needn't be asked once a cheaper one is in hand.
    least_cost: float = 0

    @abstractmethod
    def offer(self, request: RouteRequest) -> Offer | str:
        """Return the route's price, or the reason that it can't give Spark's rows."""


def choose_route(
    requests: Iterable[RouteRequest], routes: Iterable[Route], failures: Mapping[str, str]
) -> tuple[Plan, RouteRequest]:
    """Return the plan of the cheapest route that can answer, and the request that it serves.

    The last of `requests` reads the files, which Spark's scan always can. `failures` has the errors of the routes that
    have already failed on this query.
    """
    request = _least_to_read(each for each in requests if not (each.read.cover and COVERING in failures))
    offers: dict[str, Offer] = {}
    refusals = []
    for route in (each for each in routes if (each.name == COVERING) == bool(request.read.cover)):
        if route.name != request.preferred and any(each.cost <= route.least_cost for each in offers.values()):
            continue
        offer = failures.get(route.name) or route.offer(request)
        if isinstance(offer, str):
            refusals.append(offer)
        else:
            offers[route.name] = offer
    name = request.preferred if request.preferred in offers else min(offers, key=lambda each: offers[each].cost)
    reason = offers[name].reason or next(iter(refusals), "it was asked for")
    is_handed_over = bool(request.why_spark) and name != SPARK_SCAN
    if is_handed_over:
        reason += f". Spark gets the fetched rows, since {request.why_spark}"
    plan = replace(
        request.draft, tasks=offers[name].tasks, route=name, route_reason=reason, is_handed_over=is_handed_over
    )
    return plan, request


def _least_to_read(requests: Iterable[RouteRequest]) -> RouteRequest:
    """Choose between included columns and the files. Each request takes a probe, so none is taken needlessly."""
    seen: list[RouteRequest] = []
    for request in requests:
        if request.read.cover and _is_surely_cheapest(request, request.read.cover):
            return request
        seen.insert(0, request)
    return min(seen, key=lambda each: each.read.cover.cost if each.read.cover else each.draft.bytes_read)


def _is_surely_cheapest(request: RouteRequest, cover: Cover) -> bool:
    if request.preferred or cover.keys or not format_named(request.read.definition.format).is_read_by_arrow:
        return True
    if not isinstance(cover.selection, Points):
        return cover.cost <= _LEAST_COST_OF_FILES
    is_all_answer = cover.rest == TRUE and not request.keeps_latest
    return is_all_answer or cover.estimate.rows <= _ROWS_WORTH_A_PROBE * len(cover.selection.keys)


def read_tasks(
    files: Sequence[LakeFile], rows: RowRanges, page_maps: Mapping[str, PageMap], names: Sequence[str]
) -> tuple[ReadTask, ...]:
    """Price reading some columns of the rows by pages, with a task for each of their files, in order of URL."""
    tasks = []
    for file, ranges in zip(files, rows.by_file(), strict=True):
        if (pages := page_maps.get(file.url)) is None:
            tasks.append(ReadTask(file, file.file.size, ranges))
        else:
            ranges = ranges if ranges is None else np.minimum(ranges, pages.rows)
            cost = pages.cost(ranges, file.stored_names(names))
            tasks.append(ReadTask(file, cost.bytes, ranges, pages, cost.method))
    return tuple(sorted(tasks, key=lambda task: task.file.url))
