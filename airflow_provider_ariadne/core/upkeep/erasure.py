"""Removes what an index stores about deleted or changed files. Their paths, errors and CSV titles can hold keys too."""

import logging
from dataclasses import replace

from airflow_provider_ariadne.core.lake.changes import wait_out_clock_tick
from airflow_provider_ariadne.core.lake.listing import compare_listing, list_files
from airflow_provider_ariadne.core.log.commit import Change, Staged, commit, retry_on_conflict
from airflow_provider_ariadne.core.log.file_table import FileRow
from airflow_provider_ariadne.core.log.snapshot import Snapshot, StoredIndex
from airflow_provider_ariadne.core.reports import PurgeReport, VacuumReport
from airflow_provider_ariadne.core.tables.logs import dropped_files
from airflow_provider_ariadne.core.upkeep.batch import IndexedBatch

logger = logging.getLogger(__name__)
_ERASING_COMMANDS = {
    "delta": "REORG TABLE ... APPLY (PURGE) and VACUUM",
    "iceberg": "rewrite_data_files, expire_snapshots and remove_orphan_files",
}


def forget_outdated(stored: StoredIndex) -> None:
    """Drop the entries of deleted and changed files, reading no data. Queries scan changed files until an update."""

    def forget(origin: Snapshot) -> None:
        listing = list_files(origin)
        files = compare_listing(origin, listing)
        changed = [file for file in files.fresh if file.url in files.table.position_of]
        wait_out_clock_tick(listing.files[file.url] for file in changed)
        rows = [FileRow(place, file) for place, file in enumerate(changed)]
        gone = [id_ for id_, url in zip(files.table.ids, files.table.urls, strict=True) if url not in listing.files]
        batch = IndexedBatch(origin, rows, True, Staged(origin), removed_ids=gone, ids_read=range(len(rows)))
        commit(stored, "purge", batch.change, batch.staged)

    retry_on_conflict(stored, forget)


def report_purge(snapshot: Snapshot, vacuumed: VacuumReport) -> PurgeReport:
    """Add to the vacuum's report the files in which the index's table still stores deleted rows, and warn of them."""
    stored, definition = snapshot.stored, snapshot.definition
    table = list_files(snapshot).table if definition.is_table else None
    dropped = dropped_files(stored.storage, definition, table) if table else []
    with_deletes = sorted(table.with_deletes) if table else []
    if dropped or with_deletes:
        logger.warning(
            "The table of index %r still stores deleted rows, in %d dropped file(s) and %d current one(s). "
            "To erase them, run %s, and purge again.",
            *(stored.name, len(dropped), len(with_deletes), _ERASING_COMMANDS[definition.format]),
        )
    count = len(dropped) + len(with_deletes)
    return PurgeReport(vacuumed.files_deleted, vacuumed.bytes_deleted, vacuumed.version, dropped, with_deletes, count)


def fold_layers(stored: StoredIndex) -> Snapshot:
    """Merge the layers of the file table and of the membership, since a later layer only hides earlier rows."""

    def describe(snapshot: Snapshot) -> Change | None:
        change = Change(snapshot.state)
        if sum(len(stored.file_layer(blob)) for blob in snapshot.state.file_table) > len(snapshot.files):
            change = replace(change, files=replace(snapshot.files, touched=None))
        if (deleted := _deleted_since_taken_out(snapshot)) or len(snapshot.state.membership) > 1:
            state = replace(snapshot.state, membership=())
            change = replace(change, state=state, membership=snapshot.membership.without_taken_out(deleted))
        return None if change.files is None and change.membership is None else change

    return commit(stored, "compact", describe)[0]


def _deleted_since_taken_out(snapshot: Snapshot) -> set[str]:
    """Return the files that `delete_files` took out and that are now gone from storage too."""
    storage, urls = snapshot.stored.storage, snapshot.membership.taken_out.keys()
    missing = urls - storage.stat_existing(urls).keys()
    for source in snapshot.definition.sources:
        held = {*filter(source.holds, missing)}
        # A source that has lost every file may be an unmounted disk.
        if held and not any(map(storage.stat, filter(source.holds, snapshot.files.urls))):
            missing -= held
    return missing
