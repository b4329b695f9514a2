"""Operators that query through an index and publish the rows as a folder of files."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from airflow.sdk import Context

from airflow_provider_ariadne import metrics
from airflow_provider_ariadne.arguments import as_list, validate_keys
from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.jobs import job as jobs
from airflow_provider_ariadne.core.jobs import results
from airflow_provider_ariadne.operators.base import AriadneBaseOperator, AriadneIndexOperator

On = str | Sequence[str] | Mapping[str, str]
Parameters = Mapping[str, Any] | Sequence[Any] | None


class AriadneKeysOperator(AriadneIndexOperator[jobs.R]):
    """The base of the join and lookup operators. Give exactly one of `keys`, `keys_path` and `keys_sql`.

    A lookup that has a `where` needs none.

    :param keys: Records such as `[{"id": 7}]`, or a table of pyarrow, pandas, Polars or DuckDB. Or a mapping such as
        `{"id": [7, 42]}`, which for a lookup may have several columns.
    :param keys_path: A file or a folder of Parquet, CSV or JSON.
    :param keys_format: Overrides the key file's extension.
    :param keys_sql: A Spark SQL query, which may read `ariadne.<name>` tables.
    :param parameters: Values for the markers in `keys_sql`.
    :param on: A name, names, or `{index_column: keys_column}`.
    :param select: The data's columns to keep; by default all.
    :param where: A Spark SQL predicate on the data.
    :param all_versions: Includes a temporal dataset's superseded and deleted rows.
    :param as_of: Reads a temporal dataset as it was at this time, such as `"{{ data_interval_end }}"`.
    :param with_source: Adds `_file`, and `_row` where the format has row numbers.
    :param output_path: The folder for the rows. It replaces what an earlier run wrote there.
    :param output_format: `parquet`, `csv` or `json`.
    :param partition_by: Columns that become Hive folders in the output.
    :param escape_formulas: In CSV, put an apostrophe before text that a spreadsheet would run as a formula.
    :return: `rows`, `output_path`, `cells_escaped`, `files_read`, `files_total`, `bytes_read` and `bytes_total`.
    :raises InvalidArgumentError: If a key doesn't fit its column's type, or the output holds others' files or overlaps
        what the query reads.
    :raises UnreadableFileError: If the key file, or a data file that the query needs, can't be read.
    """

    template_fields: Sequence[str] = (
        *AriadneIndexOperator.template_fields,
        *("keys", "keys_path", "keys_sql", "parameters", "where", "as_of", "output_path"),
    )
    template_fields_renderers = {"keys_sql": "sql"}  # noqa: RUF012
    may_be_keyless = False

    def __init__(
        self,
        *,
        keys: Any = None,
        keys_path: Any = None,
        keys_format: str | None = None,
        keys_sql: str | None = None,
        parameters: Parameters = None,
        on: On | None = None,
        select: str | Sequence[str] | None = None,
        where: str | None = None,
        all_versions: bool = False,
        as_of: Any = None,
        with_source: bool = False,
        output_path: Any = None,
        output_format: str = "parquet",
        partition_by: str | Sequence[str] | None = None,
        escape_formulas: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        given = sum(each is not None for each in (keys, keys_path, keys_sql))
        # Decided before rendering, so that keys which render as None fail, and don't select every row.
        self._is_keyless = self.may_be_keyless and not given and where is not None and not on
        if (given != 1 and not self._is_keyless) or (keys_path is not None and not on):
            ways = "keys, or keys_path with on, or keys_sql" + ", or only where" * self.may_be_keyless
            raise InvalidArgumentError(f"Task {self.task_id!r} needs either {ways}.")
        self.keys = keys
        self.keys_path = keys_path
        self.keys_format = keys_format
        self.keys_sql = keys_sql
        self.parameters = parameters
        self.on = on
        self.select = select
        self.where = where
        self.all_versions = all_versions
        self.as_of = as_of
        self.with_source = with_source
        self.output_path = output_path
        self.output_format = output_format
        self.partition_by = partition_by
        self.escape_formulas = escape_formulas

    def query_arguments(self) -> dict[str, Any]:
        """Return the rendered arguments that a join's job and a lookup's have in common."""
        as_given = {name: getattr(self, name) for name in jobs.ScanJob.__struct_fields__}
        return as_given | {"keys": self._key_source(), "select": as_list(self.select), "output": _destination(self)}

    def _key_source(self) -> jobs.KeySource | None:
        if self._is_keyless:
            if not self.where:
                raise InvalidArgumentError(f"Task {self.task_id!r} has no keys, and its where is empty.")
            return None
        on = dict(self.on) if isinstance(self.on, Mapping) else {name: name for name in as_list(self.on)}
        if self.keys_path is not None:
            return jobs.KeyFile(self.keys_path, on, self.keys_format)
        if self.keys_sql is not None:
            return jobs.KeyQuery(self.keys_sql, on, _parameters(self.parameters))
        return jobs.KeyValues(validate_keys(self.keys), on)


class AriadneJoinOperator(AriadneKeysOperator[results.JoinResult]):
    """Joins some keys, as the left side, with the index's data. `AriadneKeysOperator` has the other arguments.

    :param on: A name, names, or `{index_column: keys_column}`.
    :param output_path: The folder for the rows.
    :param how: inner, left, left_semi or left_anti.
    :param as_of_column: A column of the keys. Each row joins its key's version at that time.
    :param engine: `arrow`, which starts no JVM, or `spark`. `auto` uses Arrow if it supports the query and the
        result fits in memory.
    :return: `engine`, and the fields that `AriadneKeysOperator` lists.
    :raises UnsupportedJoinTypeError: For any other type of join.
    """

    def __init__(
        self,
        *,
        on: On,
        output_path: Any,
        how: str = "inner",
        as_of_column: str | None = None,
        engine: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(on=on, output_path=output_path, **kwargs)
        self.how = how
        self.as_of_column = as_of_column
        self.engine = engine

    def job(self) -> jobs.JoinJob:
        return jobs.JoinJob(**self.query_arguments(), how=self.how, engine=self.engine, as_of_column=self.as_of_column)


class AriadneLookupOperator(AriadneKeysOperator[results.LookupResult]):
    """Fetches the rows of some keys or a filter, on Parquet with no JVM. See `AriadneKeysOperator` for the rest.

    :param max_rows: The most `records` to return where there is no `output_path`, and the most `missing_keys`.
    :return: `keys_not_found`, `missing_keys`, perhaps `records`, and the fields that `AriadneKeysOperator` lists.
    :raises LimitExceededError: If there are too many rows to return.
    """

    may_be_keyless = True

    def __init__(self, *, max_rows: int = 100, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_rows = max_rows

    def job(self) -> jobs.LookupJob:
        return jobs.LookupJob(**self.query_arguments(), max_rows=self.max_rows)


class AriadneSqlOperator(AriadneBaseOperator[results.SqlResult]):
    """Runs a Spark SQL statement in which `ariadne.<name>` is a table.

    :param sql: The statement, or the name of a `.sql` template.
    :param parameters: Values for `:name` or `?` markers. They are bound, never interpolated.
    :param output_path: The folder for a query's rows. A statement that writes, such as INSERT, needs none.
    :param output_format: `parquet`, `csv` or `json`.
    :param partition_by: Columns that become Hive folders in the output.
    :param escape_formulas: In CSV, put an apostrophe before text that a spreadsheet would run as a formula.
    :return: `indexes`, and the fields that `AriadneKeysOperator` lists.
    :raises InvalidArgumentError: If a query has no output, or one that can't be used.
    :raises AirflowFailException: If something fails after a statement has written, so that no retry repeats it.
    """

    template_fields: Sequence[str] = (*AriadneBaseOperator.template_fields, "sql", "parameters", "output_path")
    template_ext: Sequence[str] = (".sql",)
    template_fields_renderers = {"sql": "sql"}  # noqa: RUF012

    def __init__(
        self,
        *,
        sql: str,
        parameters: Parameters = None,
        output_path: Any = None,
        output_format: str = "parquet",
        partition_by: str | Sequence[str] | None = None,
        escape_formulas: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.sql = sql
        self.parameters = parameters
        self.output_path = output_path
        self.output_format = output_format
        self.partition_by = partition_by
        self.escape_formulas = escape_formulas

    def job(self) -> jobs.SqlJob:
        return jobs.SqlJob(self.sql, _parameters(self.parameters), _destination(self))

    def report(self, result: results.SqlResult, context: Context) -> dict[str, object]:
        for index_name, stats in result.indexes.items():
            metrics.record(index_name, asdict(stats))
        return result.to_dict()


def _parameters(given: Parameters) -> jobs.Parameters:
    return dict(given) if isinstance(given, Mapping) else as_list(given) or None


def _destination(task: AriadneKeysOperator | AriadneSqlOperator) -> jobs.Destination | None:
    if task.output_path is None and (task.partition_by or task.output_format != "parquet"):
        raise InvalidArgumentError(f"Task {task.task_id!r} needs an output_path for its output_format or partition_by.")
    if task.output_path is None:
        return None
    return jobs.Destination(task.output_path, task.output_format, as_list(task.partition_by), task.escape_formulas)
