"""The part of Python's DB-API that common.sql's operators use, over Spark SQL in which `ariadne.<name>` is a table."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from airflow_provider_ariadne.core.errors import InvalidArgumentError, LimitExceededError
from airflow_provider_ariadne.core.jobs.job import FetchJob
from airflow_provider_ariadne.core.jobs.results import FetchResult
from airflow_provider_ariadne.core.jobs.values import rows_of

# The rows pass through the task's memory, and usually into XCom.
MAX_ROWS = 100_000

Row = tuple[Any, ...]


class Cursor:
    """Runs statements, and holds the rows of the last one."""

    arraysize = 1
    rowcount = -1

    def __init__(self, run: Callable[[FetchJob], FetchResult]) -> None:
        self._run = run
        self._rows: Iterator[Row] = iter(())
        self.description: list[Row] | None = None

    def __iter__(self) -> Iterator[Row]:
        return self._rows

    def execute(self, sql: str, parameters: Mapping[str, Any] | Iterable[Any] | None = None) -> None:
        """Run a statement, binding `parameters` to its `:name` or `?` markers."""
        if isinstance(parameters, str):
            raise InvalidArgumentError(f"parameters must be a dict or a list, not the text {parameters!r:.80}.")
        values = dict(parameters) if isinstance(parameters, Mapping) else [*(parameters or ())]
        table = self._run(FetchJob(sql, values or None, MAX_ROWS + 1)).table
        self._rows = _limited_rows(table)
        self.description = [(each.name, str(each.type), None, None, None, None, True) for each in table.schema] or None

    def fetchone(self) -> Row | None:
        return next(self._rows, None)

    def fetchmany(self, size: int | None = None) -> list[Row]:
        return [*islice(self._rows, self.arraysize if size is None else size)]

    def fetchall(self) -> list[Row]:
        return [*self._rows]

    def close(self) -> None:
        self._rows = iter(())


@dataclass(frozen=True)
class SqlConnection:
    """A connection whose statements share a Spark session. Each takes effect at once, as Spark has no transactions."""

    run: Callable[[FetchJob], FetchResult]
    close: Callable[[], None]

    def cursor(self) -> Cursor:
        return Cursor(self.run)

    def commit(self) -> None:
        pass

    def rollback(self) -> None:
        pass


def _limited_rows(table: Any) -> Iterator[Row]:
    """Yield an Arrow table's rows. Only a caller that asks for more than the limit fails, so `get_first` never does."""
    yield from rows_of(table[:MAX_ROWS], 1024)
    if len(table) > MAX_ROWS:
        raise LimitExceededError(
            f"The query has over {MAX_ROWS:,} rows. Add a LIMIT, or write them to a folder with AriadneSqlOperator."
        )
