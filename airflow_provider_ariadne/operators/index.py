"""Operators that create, maintain and remove an index. Each is safe to retry."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import timedelta
from typing import Any

from airflow.sdk import AssetAlias, Context

from airflow_provider_ariadne.arguments import as_list, seconds
from airflow_provider_ariadne.assets import index_asset
from airflow_provider_ariadne.core.definitions import GivenColumn, column_specs
from airflow_provider_ariadne.core.jobs import job as jobs
from airflow_provider_ariadne.core.jobs import results
from airflow_provider_ariadne.core.reports import Advice, CompactReport, PurgeReport, VacuumReport
from airflow_provider_ariadne.operators.announce import announce
from airflow_provider_ariadne.operators.base import AriadneBaseOperator, AriadneIndexOperator

_TEMPLATED_INDEXES = "ariadne-templated-indexes"


class AriadneAdviseOperator(AriadneBaseOperator[results.ReportResult[Advice]]):
    """Estimates from a sample what an index on each column would cost and save. It stores nothing.

    :param source: A folder or a glob.
    :param columns: Names or dotted paths; by default all that can be keys.
    :param format: The data's format; by default that of the Delta or Iceberg table at the source, or `parquet`.
    :param exclude: Globs of paths under the source that are never data.
    :param schema: DDL text; by default it is inferred.
    :param read_options: Options of Spark's reader.
    :return: The fields of `Advice`.
    :raises SourceNotFoundError: If the source has no files.
    """

    template_fields: Sequence[str] = (*AriadneBaseOperator.template_fields, "source")

    def __init__(
        self,
        *,
        source: Any,
        columns: str | Sequence[str] | None = None,
        format: str | None = None,
        exclude: str | Sequence[str] | None = None,
        schema: str | None = None,
        read_options: Mapping[str, object] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.source = source
        self.columns = columns
        self.format = format
        self.exclude = exclude
        self.schema = schema
        self.read_options = read_options

    def job(self) -> jobs.AdviseJob:
        columns, exclude = as_list(self.columns), as_list(self.exclude)
        return jobs.AdviseJob(self.source, columns, self.format, exclude, self.schema, self.read_options)


class AriadneCreateIndexOperator(AriadneIndexOperator[results.CreateResult]):
    """Creates the index, or adds sources and columns to it. Omitted arguments mean the stored ones.

    :param index_name: The index.
    :param format: The data's format. A new index takes that of the Delta or Iceberg table at its source, or `parquet`.
    :param sources: Folders or globs of data files.
    :param exclude: Globs of paths under a source that are never data, such as `**/manifest`.
    :param schema: DDL text, a `StructType` or a `pyarrow.Schema`. Without one, or after `infer`, it follows the files.
    :param read_options: Options of Spark's reader.
    :param columns: The column indexes: values such as `Bloom("url")`, mappings such as
        `{"kind": "bloom", "column": "url"}`, or names, which mean `Regular`.
    :param allow_schema_mismatch: Replace a stored schema that differs from `schema`.
    :param sync: Make the stored sources, exclusions and columns exactly those given. Without it, the task warns of
        any others, and keeps them.
    :return: `format`, `columns`, `version` and `not_named`.
    :raises SchemaMismatchError: If `schema` differs from the stored one.
    :raises FormatMismatchError: If `format` differs from the stored one.
    """

    template_fields: Sequence[str] = (*AriadneIndexOperator.template_fields, "sources", "exclude", "read_options")

    def __init__(
        self,
        *,
        format: str | None = None,
        sources: Any = (),
        exclude: str | Sequence[str] = (),
        schema: Any = None,
        read_options: Mapping[str, Any] | None = None,
        columns: Sequence[GivenColumn] = (),
        allow_schema_mismatch: bool = False,
        sync: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.format = format
        self.sources = sources
        self.exclude = exclude
        self.schema = schema
        self.read_options = read_options
        self.columns = columns
        self.allow_schema_mismatch = allow_schema_mismatch
        self.sync = sync

    def job(self) -> jobs.CreateJob:
        from airflow_provider_ariadne.core.schema.parse import parse_schema

        return jobs.CreateJob(
            self.index_name,
            format=self.format,
            sources=as_list(self.sources),
            schema=self.schema if self.schema is None or isinstance(self.schema, str) else parse_schema(self.schema),
            read_options=self.read_options,
            columns=column_specs(self.columns),
            allow_schema_mismatch=self.allow_schema_mismatch,
            exclude=as_list(self.exclude),
            sync=self.sync,
        )


class AriadneUpdateIndexOperator(AriadneIndexOperator[results.UpdateResult]):
    """Indexes new and changed files, and forgets removed ones.

    The index's asset is an outlet. An outlet gets an event only if a file changed since its last event.

    :param index_name: The index.
    :param engine: What reads the files: `arrow`, `spark`, or `auto` for whichever suits each.
    :param quiet_period: Leave files that changed more recently than this for a later update.
    :param marker: Leave files that have no such marker yet, as in `AriadneFileArrivalSensor`.
    :param rebuild: Build everything again, which restores a damaged index.
    :return: The fields of `UpdateReport`, with `file_count`, `index_age_seconds` and `announced`.
    :raises IndexNotFoundError: If there is no such index.
    :raises UnreadableFileError: If some files can't be read. The others are indexed first.
    """

    template_fields: Sequence[str] = (*AriadneIndexOperator.template_fields, "marker")

    def __init__(
        self,
        *,
        engine: str = "auto",
        quiet_period: float | timedelta = 0,
        marker: str | None = None,
        rebuild: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.engine = engine
        self.quiet_period = quiet_period
        self.marker = marker
        self.rebuild = rebuild
        # Assets are declared at parse time, before templates are rendered, so a templated name needs an alias.
        is_literal = all(isinstance(name, str) and "{" not in name for name in (self.index_name, self.ariadne_conn_id))
        own = index_asset(self.index_name, self.ariadne_conn_id) if is_literal else AssetAlias(_TEMPLATED_INDEXES)
        self.outlets = [own, *(outlet for outlet in self.outlets if outlet != own)]

    def job(self) -> jobs.UpdateJob:
        quiet_period = seconds(self.quiet_period, "quiet_period")
        return jobs.UpdateJob(self.index_name, self.engine, quiet_period, self.marker, self.rebuild)

    def report(self, result: results.UpdateResult, context: Context) -> dict[str, object]:
        event: dict[str, object] = {"index_name": self.index_name, "totals": asdict(result.totals)}
        event |= {"version": result.report.version, "file_count": result.file_count}
        # Airflow emits an event for each outlet that the task still has when it ends.
        self.outlets = announce(self.outlets, index_asset(self.index_name, self.ariadne_conn_id), event, context)
        return super().report(result, context) | {"announced": bool(self.outlets)}


class AriadneCompactIndexOperator(AriadneIndexOperator[results.ReportResult[CompactReport]]):
    """Merges the index's segments, and drops the keys of files that are gone.

    :param index_name: The index.
    :return: The fields of `CompactReport`.
    :raises IndexNotFoundError: If there is no such index.
    """

    def job(self) -> jobs.CompactJob:
        return jobs.CompactJob(self.index_name)


class AriadneVacuumIndexOperator(AriadneIndexOperator[results.ReportResult[VacuumReport]]):
    """Deletes the index's own files that nothing uses.

    :param index_name: The index.
    :param retention_hours: Keep unused files this long, for queries and writers that are still running.
    :return: The fields of `VacuumReport`.
    :raises IndexNotFoundError: If there is no such index.
    """

    def __init__(self, *, retention_hours: float = 168, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.retention_hours = retention_hours

    def job(self) -> jobs.VacuumJob:
        return jobs.VacuumJob(self.index_name, self.retention_hours)


class AriadnePurgeIndexOperator(AriadneIndexOperator[results.ReportResult[PurgeReport]]):
    """Immediately removes the stored keys of deleted and changed files, as a privacy request requires.

    :param index_name: The index.
    :return: The fields of `PurgeReport`.
    :raises IndexNotFoundError: If there is no such index.
    """

    def job(self) -> jobs.PurgeJob:
        return jobs.PurgeJob(self.index_name)


class AriadneVerifyIndexOperator(AriadneIndexOperator[results.VerifyResult]):
    """Checks the index against its checksums and the data.

    :param index_name: The index.
    :return: `ok`, which is true.
    :raises IndexNotFoundError: If there is no such index.
    :raises CorruptIndexError: With the problems found.
    """

    def job(self) -> jobs.VerifyJob:
        return jobs.VerifyJob(self.index_name)


class AriadneDeleteFilesOperator(AriadneIndexOperator[results.DeleteFilesResult]):
    """Takes files out of the dataset. They stay in storage.

    :param index_name: The index.
    :param paths: The data files.
    :return: `files_removed`.
    :raises IndexNotFoundError: If there is no such index.
    """

    template_fields: Sequence[str] = (*AriadneIndexOperator.template_fields, "paths")

    def __init__(self, *, paths: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.paths = paths

    def job(self) -> jobs.DeleteFilesJob:
        return jobs.DeleteFilesJob(self.index_name, as_list(self.paths))


class AriadneDropIndexOperator(AriadneIndexOperator[results.DropResult]):
    """Deletes the index, never its data files.

    :param index_name: The index.
    :param missing_ok: Succeed even if no index ever had this name. Dropping an index twice always succeeds.
    :return: `dropped`, which is false if it was gone already.
    :raises IndexNotFoundError: If no index ever had this name, unless `missing_ok`.
    """

    def __init__(self, *, missing_ok: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.missing_ok = missing_ok

    def job(self) -> jobs.DropJob:
        return jobs.DropJob(self.index_name, self.missing_ok)
