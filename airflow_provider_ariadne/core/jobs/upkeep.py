"""Runs the jobs that create, maintain and remove an index."""

import logging
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from airflow_provider_ariadne.core.catalog import IndexCatalog
from airflow_provider_ariadne.core.errors import CorruptIndexError, IndexNotFoundError, UnreadableFileError
from airflow_provider_ariadne.core.index import Index
from airflow_provider_ariadne.core.jobs import job as jobs
from airflow_provider_ariadne.core.jobs.checks import age_seconds
from airflow_provider_ariadne.core.jobs.job import FileCounts, NeedsSubmitError
from airflow_provider_ariadne.core.jobs.results import (
    MAX_LISTED,
    CreateResult,
    DeleteFilesResult,
    DropResult,
    FileTotals,
    Lineage,
    RefreshResult,
    ReportResult,
    UpdateResult,
    VerifyResult,
)
from airflow_provider_ariadne.core.reports import Advice, CompactReport, PurgeReport, VacuumReport
from airflow_provider_ariadne.core.scan import spec_of
from airflow_provider_ariadne.core.upkeep.compact import is_compaction_due
from airflow_provider_ariadne.core.upkeep.define import stored_glob
from airflow_provider_ariadne.core.upkeep.vacuum import is_vacuum_due

log = logging.getLogger(__name__)

# An upper bound on the commits that one update makes.
_MAX_COMMITS = 1000


def advise(catalog: IndexCatalog, job: jobs.AdviseJob) -> ReportResult[Advice]:
    return ReportResult(catalog.advise(**structs.asdict(job)))


def create(catalog: IndexCatalog, job: jobs.CreateJob) -> CreateResult:
    arguments = structs.asdict(job)
    index = catalog.create(arguments.pop("index_name"), **arguments)
    summary, not_named = catalog.describe(index.name), _unmentioned_settings(index, job)
    # A call with neither sources nor columns only amends the index, so it needn't list everything.
    if not_named and (job.sources or job.columns):
        log.warning(
            "Index %r also has what this definition doesn't name: %s. That stays, unless sync=True is given.",
            index.name,
            ", ".join(not_named),
        )
    lineage = Lineage(_source_roots(index), [index.url])
    return CreateResult(summary.format, sorted(index.indexes), summary.version, not_named, lineage=lineage)


def update(catalog: IndexCatalog, job: jobs.UpdateJob) -> UpdateResult:
    index, start, before = catalog.get(job.index_name), 0, job.committed
    with suppress(CorruptIndexError):
        start = catalog.describe(index.name).version
    try:
        report = index.update(job.engine, quiet_period=job.quiet_period, marker=job.marker, rebuild=job.rebuild)
    except NeedsSubmitError as error:
        error.remaining = _remaining_update(job, index, catalog.describe(index.name).version - start)
        raise
    report = replace(
        report,
        files_added=report.files_added + before.added,
        files_changed=report.files_changed + before.changed,
        files_removed=report.files_removed + before.removed,
    )
    now = catalog.describe(index.name)
    totals = FileTotals(now.uid, now.data_version, now.total_added, now.total_changed, now.total_removed)
    return UpdateResult(
        report, now.file_count, age_seconds(now), totals, lineage=Lineage(_source_roots(index), [index.url])
    )


def refresh(catalog: IndexCatalog, job: jobs.RefreshJob) -> RefreshResult:
    [applied] = catalog.apply({job.index_name: job.definition})
    for change in applied.changes:
        log.info("Index %r: %s", job.index_name, change)
    job = structs.replace(job, applied=[*job.applied, *applied.changes])
    try:
        updated = update(catalog, job)
    except UnreadableFileError:
        # The good files are committed, and one bad file mustn't keep erased keys in the index.
        _tidy_if_due(catalog.get(job.index_name), job)
        raise
    try:
        files_vacuumed, compacted = _tidy_if_due(catalog.get(job.index_name), job)
    except NeedsSubmitError as error:
        counts = FileCounts(updated.report.files_added, updated.report.files_changed, updated.report.files_removed)
        error.remaining = structs.replace(job, committed=counts, rebuild=False)
        raise
    return RefreshResult(
        **vars(updated), definition_changes=[*job.applied], compacted=compacted, files_vacuumed=files_vacuumed
    )


def _tidy_if_due(index: Index, job: jobs.RefreshJob) -> tuple[int, bool]:
    """Vacuum and compact if due, and return how many files were deleted and whether it compacted."""
    snapshot, deleted = spec_of(index).stored.snapshot(), 0
    # Vacuum comes first, so that running queries keep the segments that this compaction replaces.
    if job.vacuum_interval is not None and is_vacuum_due(snapshot, job.vacuum_interval):
        deleted = index.vacuum(job.retention_hours).files_deleted
    if compacts := job.compact_interval is not None and is_compaction_due(snapshot, job.compact_interval):
        index.compact(job.engine)
    return deleted, compacts


def compact(catalog: IndexCatalog, job: jobs.CompactJob) -> ReportResult[CompactReport]:
    index = catalog.get(job.index_name)
    return ReportResult(index.compact(), lineage=Lineage([index.url], [index.url]))


def vacuum(catalog: IndexCatalog, job: jobs.VacuumJob) -> ReportResult[VacuumReport]:
    index = catalog.get(job.index_name)
    return ReportResult(index.vacuum(job.retention_hours), lineage=Lineage(outputs=[index.url]))


def purge(catalog: IndexCatalog, job: jobs.PurgeJob) -> ReportResult[PurgeReport]:
    index = catalog.get(job.index_name)
    report = index.purge()
    dropped, hidden = report.dropped_files[:MAX_LISTED], report.files_with_deleted_rows[:MAX_LISTED]
    report = replace(report, dropped_files=dropped, files_with_deleted_rows=hidden)
    return ReportResult(report, lineage=Lineage(_source_roots(index), [index.url]))


def verify(catalog: IndexCatalog, job: jobs.VerifyJob) -> VerifyResult:
    index = catalog.get(job.index_name)
    if problems := index.verify().problems:
        more = f"; and {len(problems) - MAX_LISTED} more" if len(problems) > MAX_LISTED else ""
        raise CorruptIndexError(
            f"Index {index.name!r} failed verification: {'; '.join(problems[:MAX_LISTED])}{more}. "
            "An update with rebuild=True restores it."
        )
    return VerifyResult(True, lineage=Lineage([index.url, *_source_roots(index)]))


def delete_files(catalog: IndexCatalog, job: jobs.DeleteFilesJob) -> DeleteFilesResult:
    index = catalog.get(job.index_name)
    return DeleteFilesResult(index.delete_files(*job.paths), lineage=Lineage(outputs=[index.url]))


def drop(catalog: IndexCatalog, job: jobs.DropJob) -> DropResult:
    try:
        return DropResult(catalog.remove(job.index_name))
    except IndexNotFoundError:
        if job.missing_ok:
            return DropResult(False)
        raise


def _unmentioned_settings(index: Index, job: jobs.CreateJob) -> list[str]:
    """List the stored sources, exclusions and columns that the job doesn't mention.

    A job that gives any source gives all of them, so sources are listed only if it gives none.
    """
    definition = spec_of(index).stored.snapshot().definition
    named = [definition.index_in_place_of(spec) for spec in job.columns]
    return [
        *(f"source {source.url}" for source in definition.sources if not job.sources),
        *(f"exclusion {glob}" for glob in definition.exclude if glob not in map(stored_glob, job.exclude)),
        *(f"column {column.spec.label}" for column in definition.columns if column not in named),
    ]


def _remaining_update(job: jobs.UpdateJob, index: Index, commits: int) -> jobs.UpdateJob:
    """Return the job that finishes an update which has already made `commits` commits. A rebuild isn't repeated."""
    for commit in index.history(min(commits, _MAX_COMMITS)) if commits else ():
        was = job.committed
        added, changed = was.added + commit.files_added, was.changed + commit.files_changed
        job = structs.replace(job, committed=FileCounts(added, changed, was.removed + commit.files_removed))
        if commit.operation == "rebuild":
            return structs.replace(job, rebuild=False)
    return job


def _source_roots(index: Index) -> list[str]:
    return [source.root for source in index.sources]
