"""The one opt-in that patches PySpark, so that `df.join`, `spark.sql` and `spark.table` take indexes."""

import string
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from importlib import import_module
from typing import Any

from pyspark.sql import DataFrame

from airflow_provider_ariadne.core.catalog import IndexCatalog
from airflow_provider_ariadne.core.engines.spark.compat import is_spark_3
from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.expressions.lexer import dotted_name, split
from airflow_provider_ariadne.core.scan import Scan, join
from airflow_provider_ariadne.core.sql.runner import SqlRunner
from airflow_provider_ariadne.core.sql.statement import NAMESPACE, mentions_indexes

_CLASSIC_DATAFRAME = "pyspark.sql.dataframe" if is_spark_3() else "pyspark.sql.classic.dataframe"
# The modules of DataFrame, SparkSession and the formatter of `spark.sql`'s keywords.
_PYSPARK_MODULES = (
    (_CLASSIC_DATAFRAME, "pyspark.sql.session", "pyspark.sql.sql_formatter"),
    ("pyspark.sql.connect.dataframe", "pyspark.sql.connect.session", "pyspark.sql.connect.sql_formatter"),
)

_lock = threading.Lock()
_activations: list["Activation"] = []
_originals: dict[tuple[type, str], Callable[..., Any]] = {}
# Set while our own code calls `spark.sql`.
_inside = threading.local()


class Activation:
    """An active patch of PySpark, until `deactivate()` or the end of a `with` block. The newest one wins."""

    def __init__(self, catalog: IndexCatalog) -> None:
        self.catalog = catalog

    def __enter__(self) -> "Activation":
        return self

    def __exit__(self, *_: object) -> None:
        self.deactivate()

    def deactivate(self) -> None:
        """End this activation. PySpark is restored when the last one ends."""
        with _lock:
            with suppress(ValueError):
                _activations.remove(self)
            while _originals and not _activations:
                (owner, name), original = _originals.popitem()
                setattr(owner, name, original)


def activate(catalog: IndexCatalog) -> Activation:
    """Let `df.join(index, ...)` and `spark.sql` take indexes, in every session of this process.

    Calls that involve no index go to PySpark unchanged.

    Args:
        catalog: The indexes that `ariadne.<name>` names.

    Returns:
        The activation, which can be a `with` block.

    Raises:
        InvalidArgumentError: `catalog` is not an `IndexCatalog`.
    """
    if not isinstance(catalog, IndexCatalog):
        raise InvalidArgumentError(f"activate() takes an IndexCatalog, not {catalog!r}.")
    with _lock:
        for modules in () if _activations else _PYSPARK_MODULES:
            # A Connect-only client has no classic DataFrame, and Spark's own distribution may lack gRPC.
            with suppress(ImportError):
                frames, sessions, formatters = map(import_module, modules)
                _patch(frames.DataFrame, "join", _join(frames.DataFrame.join))
                _patch(sessions.SparkSession, "sql", _sql(sessions.SparkSession.sql, formatters.SQLStringFormatter))
                _patch(sessions.SparkSession, "table", _table(sessions.SparkSession.table))
        _activations.append(Activation(catalog))
        return _activations[-1]


def _patch(owner: type, name: str, replacement: Callable[..., Any]) -> None:
    _originals[owner, name] = getattr(owner, name)
    setattr(owner, name, replacement)


def _join(original: Callable[..., DataFrame]) -> Callable[..., DataFrame]:
    @wraps(original)
    def patched(self: DataFrame, other: Any, on: Any = None, how: str | None = None) -> DataFrame:
        return join(self, other, on, how or "inner") if isinstance(other, Scan) else original(self, other, on, how)

    return patched


def _table(original: Callable[..., DataFrame]) -> Callable[..., DataFrame]:
    @wraps(original)
    def patched(self: Any, tableName: str) -> DataFrame:
        parts = dotted_name([*split(tableName)]) if isinstance(tableName, str) else ()
        is_index = len(parts) == 2 and parts[0].lower() == NAMESPACE
        return self.sql(f"SELECT * FROM {tableName}") if is_index else original(self, tableName)

    return patched


def _sql(original: Callable[..., DataFrame], formatter: Any) -> Callable[..., DataFrame]:
    @wraps(original)
    def patched(self: Any, sqlQuery: str, args: Any = None, **kwargs: Any) -> DataFrame:
        newest = _activations[-1:]
        if getattr(_inside, "sql", False) or not (newest and isinstance(sqlQuery, str) and mentions_indexes(sqlQuery)):
            return original(self, sqlQuery, args, **kwargs)
        runner = SqlRunner(newest[0].catalog, self)

        class Formatter(formatter):
            def get_field(self, *field: Any) -> Any:
                value, first = string.Formatter.get_field(self, *field)
                return (runner.views.add(value), first) if isinstance(value, DataFrame) else super().get_field(*field)

        _inside.sql = True
        try:
            return runner.run(Formatter(self).format(sqlQuery, **kwargs) if kwargs else sqlQuery, args)[0]
        finally:
            _inside.sql = False

    return patched
