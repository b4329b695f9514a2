"""Lists a dataset's current files and merges their schema, as the first step of a query."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from airflow_provider_ariadne.core.errors import (
    BadFileError,
    FilesChangedError,
    SourceNotFoundError,
    UnreadableFileError,
)
from airflow_provider_ariadne.core.formats import format_named
from airflow_provider_ariadne.core.formats.widening import type_mismatch
from airflow_provider_ariadne.core.lake.drift import follow_files
from airflow_provider_ariadne.core.lake.files import Files, LakeFile, Mask
from airflow_provider_ariadne.core.lake.inspection import Finding, inspect_files
from airflow_provider_ariadne.core.lake.listing import compare_listing, list_files
from airflow_provider_ariadne.core.lake.partitions import NO_PARTITION, partition_of
from airflow_provider_ariadne.core.lake.sources import Listing, PartitionFilter
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.log.file_table import FileRow
from airflow_provider_ariadne.core.log.layout import Layout
from airflow_provider_ariadne.core.log.snapshot import Snapshot
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.tables.renames import follow_table
from airflow_provider_ariadne.core.tables.snapshot import TableSnapshot


@dataclass(frozen=True)
class Dataset:
    snapshot: Snapshot
    # The stored definition with the current files' schema. If that invalidates a column index, it covers no file.
    definition: Definition
    files: Files
    # The results of inspecting the files that no update has inspected, by URL.
    findings: Mapping[str, Finding] = field(default_factory=dict)
    conflicts: Mapping[Layout, str] = field(default_factory=dict)
    # Where the source is a table, the snapshot that the query sees.
    table: TableSnapshot | None = None

    @cached_property
    def with_deletes(self) -> Mask:
        """The files that have deleted rows. Their entries may be of rows that the dataset no longer has."""
        mask = np.zeros(len(self.files.present), bool)
        if self.table and self.table.with_deletes:
            mask[:] = [url in self.table.with_deletes for url in self.files.urls]
        return mask

    @property
    def name(self) -> str:
        return self.snapshot.stored.name

    @property
    def storage(self) -> Storage:
        return self.snapshot.stored.storage

    def lake_files(self, positions: np.ndarray) -> list[LakeFile]:
        """Return the files at these positions, ready to read. A bad file fails a query only if it is among them."""
        rows, definition = self.files.at(positions), self.definition
        unknown = [row.file for row in rows if not (row.layout or row.error or row.file.url in self.findings)]
        findings = inspect_files(self.storage, definition, unknown).findings if unknown else {}
        can_grow, errors, found = not format_named(definition.format).is_typed, {}, []
        for row in rows:
            url = row.file.url
            if finding := self.findings.get(url):
                if finding.has_moved:
                    raise FilesChangedError(f"{url} changed while index {self.name!r} was being queried.")
            # Without a listing, a file that has gone is noticed when it is read.
            elif (finding := findings.get(url)) and finding.has_moved:
                if self.table:
                    raise FilesChangedError(
                        f"The table of index {self.name!r} names {url}, which is missing or altered."
                    )
                finding = Finding(row._replace(layout=Layout(definition.schema)))
            elif finding:
                finding = validate_finding(definition, finding)
            row = finding.row._replace(page_map=row.page_map) if finding else row
            if row.layout is None or row.layout in self.conflicts:
                errors[url] = (self.conflicts[row.layout] if row.layout else row.error) or ""
            elif self.table:
                try:
                    found.append(_table_file(self.table, definition, row, row.layout, with_deletes=True))
                except BadFileError as error:
                    errors[url] = str(error)
            else:
                partition = partition_of(url, definition.sources)
                found.append(LakeFile(row.file, row.layout, partition, row.rows, row.page_map, row.digest, can_grow))
        if errors:
            raise UnreadableFileError.listing(self.name, errors)
        return found


def validate_finding(definition: Definition, finding: Finding) -> Finding:
    """Validate a file that schema inference did not include.

    Text formats need no check, since they are parsed with the schema. A table's files are checked later.
    """
    layout = finding.row.layout if format_named(definition.format).is_typed and not definition.is_table else None
    if layout and (problem := type_mismatch(layout.schema.without(layout.partition.names), definition.schema)):
        return Finding(finding.row._replace(layout=None, error=f"{problem}, and update() has yet to reconcile them"))
    return finding


def _table_file(
    table: TableSnapshot, definition: Definition, row: FileRow, layout: Layout, with_deletes: bool
) -> LakeFile:
    mapping = table.files[row.file.url].mapped(definition.table or table.schema, layout, with_deletes)
    return LakeFile(row.file, layout, NO_PARTITION, row.rows, row.page_map, mapping=mapping)


def to_index(snapshot: Snapshot, rows: Sequence[FileRow]) -> tuple[list[FileRow], dict[DataFile, LakeFile]]:
    """Return the file-table rows to index, and how to read each good file. Files that a table has dropped are left out.

    Deleted rows are indexed too, since a restore can bring them back.
    """
    definition, kept, files = snapshot.definition, [], {}
    table = list_files(snapshot).table if definition.is_table and rows else None
    for row in rows:
        if definition.is_table and not (table and table.has(row.file)):
            continue
        if row.layout and not row.error and table:
            try:
                files[row.file] = _table_file(table, definition, row, row.layout, with_deletes=False)
            except BadFileError as error:
                row = row._replace(layout=None, error=str(error))
        elif row.layout and not row.error:
            files[row.file] = LakeFile(row.file, row.layout, partition_of(row.file.url, definition.sources))
        kept.append(row)
    return kept, files


def as_indexed(snapshot: Snapshot) -> Dataset:
    """Return the dataset as the last update saw it, without listing its folders."""
    # Only a table's log knows which rows are deleted, so that is always read.
    return list_dataset(snapshot) if snapshot.definition.is_table else snapshot.derived(_as_indexed)


def _as_indexed(snapshot: Snapshot) -> Dataset:
    table = snapshot.files
    conflicts = {row.layout: row.error or "" for row in table.at(np.flatnonzero(table.is_bad)) if row.layout}
    return Dataset(snapshot, snapshot.definition, Files.as_indexed(table), conflicts=conflicts)


def list_dataset(snapshot: Snapshot, only: PartitionFilter | None = None) -> Dataset:
    listing, name = list_files(snapshot, only), snapshot.stored.name
    for url in listing.missing_sources:
        raise SourceNotFoundError(
            f"Source {url} of index {name!r} doesn't exist, and has never held a file. "
            "If it is mistyped, call remove_source() and create() with the right one. Otherwise wait for its files."
        )
    return dataset_of(snapshot, listing)


def dataset_of(snapshot: Snapshot, listing: Listing) -> Dataset:
    files = compare_listing(snapshot, listing)
    if listing.table:
        definition = follow_table(snapshot.definition, listing.table, snapshot.stored.name)
        return Dataset(snapshot, definition, files, table=listing.table)
    table = files.table
    is_as_indexed = table is snapshot.files and not files.fresh and files.unlisted is None and files.current.all()
    if is_as_indexed and (table.is_inspected | table.is_bad).all():
        # The usual case. Queries then share one dataset, and all that has been worked out about it.
        return snapshot.derived(_unchanged)
    return _with_schema(snapshot, files)


def _unchanged(snapshot: Snapshot) -> Dataset:
    return _with_schema(snapshot, Files.as_indexed(snapshot.files))


def _with_schema(snapshot: Snapshot, files: Files) -> Dataset:
    """Inspect the files that no update has, and merge the schema."""
    table = files.table
    uninspected = [row.file for row in table.at(np.flatnonzero(files.current & ~table.is_inspected & ~table.is_bad))]
    findings = inspect_files(snapshot.stored.storage, snapshot.definition, uninspected + files.fresh).findings
    followed = follow_files(snapshot.definition, table, files.current, (each.row for each in findings.values()))
    dataset = Dataset(snapshot, followed.definition, files, findings, followed.conflicts)
    if not followed.definition.schema.fields:
        # No file gives a schema, so any of them might have the columns that the query names.
        dataset.lake_files(np.flatnonzero(files.present))
    return dataset
