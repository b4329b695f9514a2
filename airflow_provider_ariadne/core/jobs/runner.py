"""Dispatches each job to the function that runs it."""

from collections.abc import Callable

from airflow_provider_ariadne.core.catalog import IndexCatalog
from airflow_provider_ariadne.core.jobs import checks, queries, upkeep
from airflow_provider_ariadne.core.jobs import job as jobs

_HANDLERS: dict[type[jobs.Job], Callable] = {
    jobs.AdviseJob: upkeep.advise,
    jobs.CreateJob: upkeep.create,
    jobs.UpdateJob: upkeep.update,
    jobs.RefreshJob: upkeep.refresh,
    jobs.CompactJob: upkeep.compact,
    jobs.VacuumJob: upkeep.vacuum,
    jobs.PurgeJob: upkeep.purge,
    jobs.VerifyJob: upkeep.verify,
    jobs.DeleteFilesJob: upkeep.delete_files,
    jobs.DropJob: upkeep.drop,
    jobs.JoinJob: queries.join,
    jobs.LookupJob: queries.lookup,
    jobs.SqlJob: queries.sql,
    jobs.FetchJob: queries.fetch,
    jobs.ArrivalsJob: checks.arrivals,
    jobs.FreshnessJob: checks.freshness,
    jobs.KeysPresentJob: checks.keys_present,
}


def run(catalog: IndexCatalog, job: jobs.Job[jobs.R]) -> jobs.R:
    """Run a job. It is serialized first, so that its values mean the same here as in a submitted driver."""
    return _HANDLERS[type(job)](catalog, jobs.Job.from_json(job.to_json()))
