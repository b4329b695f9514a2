"""Runs the sensors' jobs. None of them needs Spark."""

import base64
import logging
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from airflow_provider_ariadne.core.catalog import IndexCatalog
from airflow_provider_ariadne.core.errors import InvalidArgumentError, SourceNotFoundError, SparkUnavailableError
from airflow_provider_ariadne.core.jobs import job as jobs
from airflow_provider_ariadne.core.jobs.results import ArrivalsResult, FreshnessResult, KeysPresentResult
from airflow_provider_ariadne.core.keys.binding import GivenKeys
from airflow_provider_ariadne.core.lake.listing import warn_of_missing
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.counting import proven_keys
from airflow_provider_ariadne.core.query.executor import run
from airflow_provider_ariadne.core.query.lookup import lookup
from airflow_provider_ariadne.core.reports import IndexSummary, Pending
from airflow_provider_ariadne.core.scan import spec_of
from airflow_provider_ariadne.core.schema.arrow import to_spark
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE
from airflow_provider_ariadne.core.segments.keys import shares_ordinals, to_ordinals

log = logging.getLogger(__name__)

_MAX_LISTED_FILES = 5


def arrivals(catalog: IndexCatalog, job: jobs.ArrivalsJob) -> ArrivalsResult:
    pending = catalog.get(job.index_name).pending(quiet_period=job.quiet_period, marker=job.marker)
    summary, tokens = catalog.describe(job.index_name), pending.tokens
    if pending.table_commit and not tokens:
        # A commit that adds no file, such as a delete, counts as one arrival.
        tokens = {summary.sources[0]: pending.table_commit}
    elif job.announced is not None and not pending.table_commit:
        tokens = tokens | dict.fromkeys(pending.removed, "removed")
    new, announced = sorted(tokens), []
    done = len(new) >= job.min_files
    if job.announced is not None:
        fingerprints, known = {url: _fingerprint(summary.uid, url, tokens[url]) for url in new}, set(job.announced)
        new = [url for url in new if fingerprints[url] not in known]
        backfill = [_fingerprint(summary.uid, repr(summary.columns))] if pending.backfill else []
        done = len(new) >= job.min_files or not known.issuperset(backfill)
        # Only pending changes are remembered, because the same bytes can arrive again under the same ETag.
        announced = [each for each in (*fingerprints.values(), *backfill) if done or each in known]
    backlog = _freshness_result(done, pending, summary)
    return ArrivalsResult(**vars(backlog), files=len(new), first_files=new[:_MAX_LISTED_FILES], announced=announced)


def freshness(catalog: IndexCatalog, job: jobs.FreshnessJob) -> FreshnessResult:
    pending = catalog.get(job.index_name).pending(quiet_period=job.quiet_period, marker=job.marker)
    summary = catalog.describe(job.index_name)
    is_current = pending.is_empty and not (pending.errors or pending.missing_sources)
    age = _data_age_seconds(pending, summary)
    is_recent = job.max_data_age is None or (age is not None and age <= job.max_data_age)
    if not is_recent:
        found = "it has no data" if age is None else f"its newest data is {timedelta(seconds=age)} old"
        log.warning("The feed of index %r may have stopped: %s.", summary.name, found)
    return _freshness_result(is_current and is_recent, pending, summary)


def keys_present(catalog: IndexCatalog, job: jobs.KeysPresentJob) -> KeysPresentResult:
    if not isinstance(job.keys, Mapping) or not job.keys:
        raise InvalidArgumentError(f"Give keys as a mapping such as {{'id': [7, 42]}}, not {job.keys!r:.80}.")
    index = catalog.get(job.index_name)
    try:
        return run(spec_of(index), partial(_keys_present, job.keys))
    except SourceNotFoundError:
        if not (missing := index.pending().missing_sources):
            raise
        warn_of_missing(index.name, missing)
        return KeysPresentResult(False, 0)


def _keys_present(given: Mapping[str, object], scan: BoundScan) -> KeysPresentResult:
    # A sensor doesn't start Spark to ask for its time zone.
    types, wanted = replace(scan.key_types, zone=scan.setting(TIME_ZONE)), {}
    for name, values in given.items():
        if types.of(name) == "void":
            return KeysPresentResult(False, 0)
        keys = wanted[name] = types.convert(name, values)
        if not len(keys) or keys.null_count or not shares_ordinals(scan.definition.type_of(name), to_spark(keys.type)):
            raise InvalidArgumentError(f"The keys for {name!r} must be values of its type, not {values!r:.80}.")
    total = sum(map(_count_distinct, wanted.values()))
    # With several columns, the indexes can't show that the keys share a row.
    found = proven_keys(scan, *next(iter(wanted.items()))) if len(wanted) == 1 else None
    if found != total:
        try:
            rows, _ = lookup(scan.with_spec(columns=tuple(wanted)).with_keys(GivenKeys.of(wanted)))
            found = sum(map(_count_distinct, rows.columns))
        except SparkUnavailableError:
            if found is None:
                raise InvalidArgumentError(
                    f"Only Spark can read {', '.join(wanted)} from the files of index {scan.dataset.name!r}, and a "
                    "sensor doesn't start it. Wait on one column that is indexed as Regular."
                ) from None
            log.info("Only Spark can read these files, so a key counts once an update has indexed it.")
    return KeysPresentResult(found == total, found or 0)


def age_seconds(summary: IndexSummary) -> int | None:
    """Return the seconds since the index's set of files last changed, or None if it never has."""
    return round((datetime.now(UTC) - summary.last_update).total_seconds()) if summary.last_update else None


def _data_age_seconds(pending: Pending, summary: IndexSummary) -> int | None:
    """Return the age of the newest data, or None if there is none.

    A rebuild or a removal moves the time of the last update, and a chmod moves a file's, so the older one counts.
    """
    if not (pending.newest_file_at and summary.last_update):
        return None
    return round((datetime.now(UTC) - min(pending.newest_file_at, summary.last_update)).total_seconds())


def _count_distinct(values: pa.Array | pa.ChunkedArray) -> int:
    return pc.count_distinct(to_ordinals(values)).as_py()


def _fingerprint(*parts: str) -> str:
    """Return a short hash that identifies one version of one file in one index."""
    return base64.b64encode(xxhash.xxh3_64_digest("\0".join(parts).encode(errors="surrogateescape"))[:6]).decode()


def _freshness_result(done: bool, pending: Pending, summary: IndexSummary) -> FreshnessResult:
    warn_of_missing(summary.name, pending.missing_sources)
    files = len(pending.added) + len(pending.changed) + len(pending.removed) + pending.backfill
    ages = age_seconds(summary), _data_age_seconds(pending, summary)
    return FreshnessResult(done, files, len(pending.waiting), len(pending.unreadable), summary.version, *ages)
