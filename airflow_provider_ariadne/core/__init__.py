"""The index library. It knows no Airflow, and its names load on first use so that DAG files parse quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from airflow_provider_ariadne.core.errors import (
    AlreadyRunError,
    AriadneError,
    ColumnNotFoundError,
    CommitConflictError,
    CommitUnknownError,
    CorruptIndexError,
    FilesChangedError,
    ForkedProcessError,
    FormatMismatchError,
    IndexNotFoundError,
    IndexNotFoundInNewSchemaError,
    InvalidArgumentError,
    LimitExceededError,
    SchemaMismatchError,
    SourceNotFoundError,
    SparkUnavailableError,
    StorageError,
    UnreadableFileError,
    UnsupportedFormatVersionError,
    UnsupportedJoinTypeError,
    UnsupportedSourceError,
    UnsupportedTypeError,
)
from airflow_provider_ariadne.core.kinds.specs import Bloom, Computed, Exploded, Range, Regular, Temporal, Text
from airflow_provider_ariadne.core.reports import (
    Advice,
    AppendReport,
    ApplyReport,
    ColumnAdvice,
    ColumnStats,
    CompactReport,
    IncludeAdvice,
    IndexStats,
    IndexSummary,
    Pending,
    PurgeReport,
    UpdateReport,
    VacuumReport,
    VerifyReport,
)
from airflow_provider_ariadne.core.schema.model import Schema

if TYPE_CHECKING:
    from airflow_provider_ariadne.core.activation import Activation, activate
    from airflow_provider_ariadne.core.catalog import IndexCatalog
    from airflow_provider_ariadne.core.index import Index
    from airflow_provider_ariadne.core.log.manifest import Commit
    from airflow_provider_ariadne.core.planning.plan import ColumnPlan, Plan
    from airflow_provider_ariadne.core.scan import Scan, join

__all__ = [  # noqa: RUF022
    "IndexCatalog", "Index", "Scan", "Schema", "join", "activate", "Activation",
    "Regular", "Bloom", "Range", "Text", "Temporal", "Computed", "Exploded",
    "Advice", "AppendReport", "ApplyReport", "ColumnAdvice", "ColumnPlan", "ColumnStats", "Commit", "CompactReport",
    "IncludeAdvice", "IndexStats", "IndexSummary", "Pending", "Plan", "PurgeReport", "UpdateReport", "VacuumReport",
    "VerifyReport",
    "AlreadyRunError", "AriadneError", "ColumnNotFoundError", "CommitConflictError", "CommitUnknownError",
    "CorruptIndexError", "FilesChangedError", "FormatMismatchError", "IndexNotFoundError",
    "IndexNotFoundInNewSchemaError", "InvalidArgumentError", "LimitExceededError", "SchemaMismatchError",
    "SourceNotFoundError", "SparkUnavailableError", "StorageError", "UnreadableFileError",
    "UnsupportedFormatVersionError", "UnsupportedJoinTypeError", "UnsupportedSourceError", "UnsupportedTypeError",
    "ForkedProcessError",
]  # fmt: skip

_LOADED_ON_USE = {
    "activation": ("Activation", "activate"),
    "catalog": ("IndexCatalog",),
    "index": ("Index",),
    "scan": ("Scan", "join"),
    "log.manifest": ("Commit",),
    "planning.plan": ("ColumnPlan", "Plan"),
}


def __getattr__(name: str) -> Any:
    for module, names in _LOADED_ON_USE.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
