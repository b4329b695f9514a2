"""The interface of a route, which either streams Arrow batches in this process or returns a DataFrame."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.engines.arrow.reader import why_not_arrow
from airflow_provider_ariadne.core.errors import AriadneError, UnreadableFileError
from airflow_provider_ariadne.core.planning.plan import ReadTask
from airflow_provider_ariadne.core.planning.planner import PATH, ROW_NUMBER, ReadSpec, Route, RouteRequest
from airflow_provider_ariadne.core.storage.storage import Storage

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

# The cost of work on a cluster, which grows with the work. The driver alone reads about this much in the same time.
CLUSTER_COST = 2**30


class RouteError(AriadneError):
    """A route failed for a reason of its own, so the executor takes the next one."""


class DecodeError(UnreadableFileError):
    """Arrow couldn't decode a file. Spark's own reader may still be able to."""


class Sink(Protocol):
    """Receives a local route's batches, from any thread."""

    @property
    def rows_wanted(self) -> int:
        """How many more rows are of any use. A route may stop at 0."""

    def add(self, task: int, rows: pa.Table) -> None:
        """Take a batch. The number of its task puts it in order."""


class LocalRoute(Route):
    # Whether, given `with_position`, each batch is of one file, and each file's rows come in order.
    keeps_row_order = False

    @abstractmethod
    def read(self, storage: Storage, tasks: Sequence[ReadTask], spec: ReadSpec, sink: Sink) -> Mapping[str, int]:
        """Stream the rows that pass the filter into the sink. Returns the bytes fetched, for the files it counted."""


class SparkRoute(Route):
    @abstractmethod
    def frame(self, spark: "SparkSession", storage: Storage, tasks: Sequence[ReadTask], spec: ReadSpec) -> "DataFrame":
        """Return at least the rows that pass the filter. Columns that the spec doesn't name may be all NULL."""


def why_only_spark_reads(request: RouteRequest) -> str | None:
    """Return the reason that no route which decodes in Arrow can give Spark's rows, or None."""
    if request.needs_file_scan:
        return "the query may ask Spark for its rows' files"
    if not (read := request.read).columns and request.why_spark:
        return "rows with no columns can't be handed to Spark"
    return why_not_arrow(read.definition, read.zone, read.columns, (task.file for task in request.draft.tasks))


def with_position(table: pa.Table, rows: np.ndarray, files: np.ndarray, urls: pa.Array) -> pa.Table:
    """Add each row's number and its file's URL. `files` are indices into `urls`."""
    table = table.append_column(ROW_NUMBER, pa.array(rows, pa.int64()))
    return table.append_column(
        PATH, pa.DictionaryArray.from_arrays(pa.array(files, pa.int32()), urls.cast(pa.string()))
    )
