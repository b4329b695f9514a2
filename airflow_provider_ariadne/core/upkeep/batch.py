"""Turns a batch of indexed files into a change to whichever version is newest at commit time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from airflow_provider_ariadne.core.errors import LimitExceededError
from airflow_provider_ariadne.core.included.model import Covering
from airflow_provider_ariadne.core.lake.listing import is_in_dataset
from airflow_provider_ariadne.core.log.commit import Change, Staged
from airflow_provider_ariadne.core.log.file_table import FileRow, FileTable
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.log.source import SourcePath
from airflow_provider_ariadne.core.segments.model import Run

_MAX_FILE_IDS = 2**31 - 1


@dataclass(frozen=True)
class IndexedBatch:
    # The snapshot from which the update chose these files.
    origin: Snapshot
    rows: Sequence[FileRow]
    # If true, the rows' ids count from 0 and are offset at commit time. Otherwise they are final.
    is_new: bool
    staged: Staged
    column_ids: Sequence[int] = ()
    removed_ids: Sequence[int] = ()
    # The ids of all the files that were read. That includes skipped files, whose entries may be in the runs.
    ids_read: Sequence[int] = ()

    @property
    def errors(self) -> dict[str, str]:
        return {row.file.url: row.error for row in self.rows if row.error}

    def change(self, snapshot: Snapshot) -> Change | None:
        definition, state, table = snapshot.definition, snapshot.state, snapshot.files
        snapshot.require_same_layouts(self.origin)
        base = state.next_file_id if self.is_new else 0
        rows = [self._committed(row, base, table) for row in self.rows if self._still_applies(snapshot, row)]
        removed = table.ids[[at for at in table.positions(np.array(self.removed_ids, np.int64)) if at >= 0]].tolist()
        if not (rows or removed):
            return None
        ids_taken = len(self.ids_read) if self.is_new and rows else 0
        if state.next_file_id + ids_taken > _MAX_FILE_IDS:
            raise LimitExceededError(f"Index {snapshot.stored.name!r} has used up its file ids. Create it anew.")
        good = [row.file.url for row in rows if row.error is None]
        replaced = [id_ for row in rows if self.is_new and (id_ := table.id_of(row.file.url)) is not None]
        columns = {column.id for column in definition.run_owners}.intersection(self.column_ids)
        runs = [replace(run, base=base) for run in self.staged.runs if run.column_id in columns and good]
        after = table.without([*removed, *replaced]).with_rows(rows, columns)
        ids = np.array([*(base + id_ for id_ in self.ids_read), *(row.id for row in rows)], np.int64)
        runs = _with_exclusions(definition.coverings, state.runs, runs, np.unique(ids), table, after)
        unseen = (each for each in definition.sources if each.url not in state.sources_seen)
        state = replace(
            state,
            runs=tuple(runs),
            next_file_id=state.next_file_id + ids_taken,
            sources_seen=(*state.sources_seen, *(each.url for each in unseen if _holds_any(each, table, rows))),
        )
        change = Change(state, after, removed=len(removed))
        if not self.is_new:
            return change
        changed = sum(url in table.position_of and not table.is_bad[table.position_of[url]] for url in good)
        if restored := snapshot.membership.taken_out.keys() & {row.file.url for row in rows}:
            change = replace(change, membership=snapshot.membership.without_taken_out(restored))
        return replace(change, added=len(good) - changed, changed=changed)

    def _committed(self, row: FileRow, base: int, table: FileTable) -> FileRow:
        # Prefer the table's current page map: one that another writer replaced may have been vacuumed.
        known = None if self.is_new else table.row_of(row.file.url)
        part = (known and known.page_map) or row.page_map
        if part and part.path in self.staged.page_maps:
            part = part._replace(path=self.staged.page_maps[part.path].path)
        return row._replace(id=row.id + base, page_map=part)

    def _still_applies(self, snapshot: Snapshot, row: FileRow) -> bool:
        """Return False if another writer has already indexed the file, or it has left the dataset."""
        table, membership, url = snapshot.files, snapshot.membership, row.file.url
        if (
            membership.taken_out.get(url) not in (None, self.origin.membership.taken_out.get(url))
            or not is_in_dataset(url, snapshot.definition, membership.added)
            or table.id_of(url) != self.origin.files.id_of(url)
        ):
            return False
        if row.error and (known := table.row_of(url)):
            return (known.file, known.error) != (row.file, row.error)
        if self.is_new or not self.column_ids:
            return True
        return not all(table.covered(each)[table.position_of[url]] for each in self.column_ids)


def _with_exclusions(
    coverings: Sequence[Covering],
    old: Sequence[Run],
    new: Sequence[Run],
    ids: np.ndarray,
    before: FileTable,
    after: FileTable,
) -> list[Run]:
    """Return all the runs, such that a file's included rows count only in the run whose commit made it covered."""
    ids, lost, surplus = ids[after.positions(ids) >= 0], {}, {}
    for covering in coverings:
        was, now = (np.append(each.covered(covering.id), False)[each.positions(ids)] for each in (before, after))
        lost[covering.id], surplus[covering.id] = ids[was & ~now].tolist(), ids[was | ~now].tolist()
    return [
        replace(run, excluded=(*run.excluded, *excluded[run.column_id])) if excluded.get(run.column_id) else run
        for runs, excluded in ((old, lost), (new, surplus))
        for run in runs
    ]


def _holds_any(source: SourcePath, table: FileTable, rows: Sequence[FileRow]) -> bool:
    return any(source.holds(row.file.url) for row in rows) or any(map(source.holds, table.urls))
