"""Chooses the rows to scan for a query on latest versions.

All versions of a key agree only in the key's columns. Pruning by any other could skip a row's successor and keep the
row. So other columns are used to find the keys that might match, and those keys then choose the rows.
"""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from airflow_provider_ariadne.core.expressions.leaves import IsNull, any_of, key_rows
from airflow_provider_ariadne.core.expressions.tree import TRUE, is_stored, restrict
from airflow_provider_ariadne.core.planning.ranges import RowRanges
from airflow_provider_ariadne.core.query.bound import BoundScan
from airflow_provider_ariadne.core.query.probed import Probed, probe
from airflow_provider_ariadne.core.segments.keys import to_ordinals

_NOT_THE_KEY = "the temporal key alone chooses the files"
# Runs a plain scan over some candidates, and returns its `temporal_key`. None if they can't be had.
ReadKeys = Callable[[BoundScan, Probed], pa.Table | None]


def matching_versions(scan: BoundScan) -> BoundScan:
    """Return the plain scan of the keys of all versions that might match, superseded or not."""
    columns = (*(each.name for each in scan.temporal_key), *(each.name for each in scan.exploded))
    plain = scan.with_spec(
        columns=columns, predicates=(), filters=(), all_versions=True, as_of_column=None, with_source=False
    )
    # A superseded row may fail an expression that the query never evaluates on it, so opaque parts are left out.
    return replace(plain, keys=None, pushed=restrict(scan.predicate, lambda _: True))


def probe_latest(scan: BoundScan, read_keys: ReadKeys, reads_twice_unpruned: bool) -> Probed:
    """Find rows that include the latest version of every key that can match.

    With `reads_twice_unpruned`, the matching keys are found first even if that takes a read of every file.
    """
    key, present = scan.temporal_key, scan.dataset.files.present
    barred = {name: _NOT_THE_KEY for name in scan.prunable if name not in (each.name for each in key)}
    by_key = probe(scan, replace(scan.latest_prober, barred=scan.prober.barred | barred))
    reasons = by_key.candidates.reasons
    others = [name for name, plan in reasons.items() if plan.reason == _NOT_THE_KEY]
    is_whole_key = len(key) == 1 or sum(plan.pruned for plan in reasons.values()) >= len(key)
    # Part of a composite key, such as a tenant, may choose far more than another column does.
    if by_key.candidates.rows is not None and (is_whole_key or not others):
        return by_key
    versions = probe(scan, scan.prober)
    found, rows = versions.candidates, versions.candidates.rows_among(present)
    if by_key.candidates.rows is not None and not any(found.reasons[name].pruned for name in others):
        return by_key
    is_pruned = len(rows.files) < present.sum() or rows.is_partial
    is_testable = versions.read_filter == TRUE and restrict(versions.predicate, is_stored) != TRUE
    if not len(rows.files) or not (is_pruned or (reads_twice_unpruned and is_testable)):
        return versions
    keys = read_keys(matching_versions(scan), replace(versions, read_filter=versions.predicate))
    names = ", ".join(repr(each.name) for each in key)
    if keys is None:
        note = f"All files are read: the matching values of {names} need Spark, or are too many"
        everything = replace(found, rows=None, notes=(note,))
        return by_key if by_key.candidates.rows else replace(versions, candidates=everything)
    wanted = key_rows(dict(zip(key, map(to_ordinals, keys.columns), strict=True)))
    latest = replace(scan.latest_prober, barred=scan.stale).probe(wanted).rows
    # Rows with a NULL in their key can't be probed for, and nothing supersedes them.
    if alone := [IsNull(column) for column, values in zip(key, keys.columns, strict=True) if values.null_count]:
        wanted, latest = any_of([wanted, *alone]), latest and RowRanges.union([latest, rows])
    note = f"{len(rows.files):,} files were read first, to find the matching values of {names}"
    return Probed(replace(found, rows=latest, notes=(note,)), versions.predicate, wanted, matching_keys=keys)
