"""Creating an index, and adding and dropping its columns."""

import logging
import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Literal

import numpy as np

from airflow_provider_ariadne.core.definitions import column_spec
from airflow_provider_ariadne.core.engines.spark.session import SparkProvider
from airflow_provider_ariadne.core.errors import (
    ColumnNotFoundError,
    FormatMismatchError,
    InvalidArgumentError,
    SourceNotFoundError,
    StorageError,
)
from airflow_provider_ariadne.core.formats import FORMATS, format_named
from airflow_provider_ariadne.core.kinds.coverings import require_includable
from airflow_provider_ariadne.core.kinds.specs import ColumnSpec, include_of
from airflow_provider_ariadne.core.lake.drift import follow_files
from airflow_provider_ariadne.core.lake.folder import is_hidden
from airflow_provider_ariadne.core.lake.inspection import inspect_files
from airflow_provider_ariadne.core.lake.listing import list_files, open_source, warn_of_missing
from airflow_provider_ariadne.core.log.commit import Change, commit, repair_head, retry_until_committed, try_commit
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.log.file_table import FileTable
from airflow_provider_ariadne.core.log.log import HEAD
from airflow_provider_ariadne.core.log.manifest import Commit, Manifest, State
from airflow_provider_ariadne.core.log.snapshot import Snapshot, StoredIndex
from airflow_provider_ariadne.core.log.source import SourcePath
from airflow_provider_ariadne.core.schema.model import Schema
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.urls import PathLike, canonical, is_local, is_within
from airflow_provider_ariadne.core.tables.logs import named_table, table_format_at
from airflow_provider_ariadne.core.upkeep.evolution import (
    definition_change,
    is_same_spec,
    with_columns,
    with_included,
    with_pinned,
    with_spark_analysis,
    with_table_schema,
)

logger = logging.getLogger(__name__)
# Options with which Spark would leave out files or rows that the index counts.
_RESERVED_OPTIONS = {
    "basepath", "ignorecorruptfiles", "ignoremissingfiles", "modifiedafter", "modifiedbefore", "path", "paths",
    "pathglobfilter", "recursivefilelookup",
}  # fmt: skip
_SAMPLE_FILES, _SAMPLE_TEXT_BYTES = 32, 64 * 2**20


@dataclass(frozen=True)
class CreateArguments:
    """The arguments of `create`. None or empty keeps the stored value, unless `sync` is set."""

    format: str | None = None
    sources: Sequence[PathLike] = ()
    exclude: Sequence[str] = ()
    schema: Schema | Literal["infer"] | None = None
    read_options: Mapping[str, object] | None = None
    columns: Sequence[ColumnSpec] = ()
    allow_schema_mismatch: bool = False
    sync: bool = False


@dataclass(frozen=True)
class Redefinition:
    """What `create` changed, or would change."""

    # For a new index, a snapshot that has only its format.
    before: Snapshot
    change: Change | None
    is_new: bool


def create(stored: StoredIndex, request: CreateArguments, spark: SparkProvider, dry_run: bool = False) -> Redefinition:
    format_, current = _requested_format(request), stored.log.newest()
    sources = _parsed_sources(stored, request, current.state.definition if current and current.state else None)

    def describe(snapshot: Snapshot) -> Change | None:
        if format_ not in (None, snapshot.definition.format):
            raise FormatMismatchError(
                f"Index {stored.name!r} is over {snapshot.definition.format} files, not {format_}. "
                "Use another name, or remove it first."
            )
        definition = _merged_definition(snapshot, request, sources)
        return _change_to(snapshot, definition, request.columns, spark, may_start_spark=False)

    def redefine(snapshot: Snapshot) -> Redefinition | None:
        change = describe(snapshot)
        if not dry_run:
            if change is None:
                repair_head(snapshot)
            elif not try_commit(stored, snapshot.commit, "define", change):
                return None
        return Redefinition(snapshot, change, is_new=False)

    def attempt() -> Redefinition | None:
        newest = stored.log.newest()
        if newest and newest.state and newest.state.definition:
            return stored.reading(redefine)
        parent = newest.commit if newest else Commit(0, "", "", "")
        left = newest.state if newest and newest.state else State()
        blank = Definition(format_ or _detect_format(stored.storage, sources))
        state = replace(left, uid=uuid.uuid4().hex, created_at=parent.version + 1, definition=blank)
        before = stored.snapshot_of(Manifest(parent, state))
        change = describe(before) or Change(state)
        if not (dry_run or is_local(stored.folder.url)):
            stored.folder.require_atomic_create()
        is_done = dry_run or try_commit(stored, parent, "create", change)
        return Redefinition(before, change, is_new=True) if is_done else None

    done = retry_until_committed(stored, attempt)
    after = stored.snapshot_of(Manifest(done.before.commit, (done.change or done.before).state))
    unseen = [each for each in sources if each.url not in after.state.sources_seen]
    warn_of_missing(stored.name, (each.url for each in unseen if not open_source(after, each).exists()))
    return done


def draft_snapshot(stored: StoredIndex, request: CreateArguments) -> Snapshot:
    """Return the snapshot that `create` would start from, without storing anything."""
    format_, sources = _requested_format(request), _parsed_sources(stored, request, None)
    blank = Definition(format_ or _detect_format(stored.storage, sources))
    snapshot = stored.snapshot_of(Manifest(Commit(0, "", "", ""), State(definition=blank)))
    return replace(snapshot, definition=_merged_definition(snapshot, request, sources))


def _requested_format(request: CreateArguments) -> str | None:
    format_ = request.format and request.format.lower()
    if format_ not in (None, *FORMATS):
        raise InvalidArgumentError(f"Unknown format {request.format!r}. Use one of: {', '.join(FORMATS)}.")
    return format_


def _parsed_sources(
    stored: StoredIndex, request: CreateArguments, current: Definition | None
) -> tuple[SourcePath, ...]:
    options = dict(current.options) if current and request.read_options is None else request.read_options or {}
    if (catalog := options.get("catalog")) and (request.format or "iceberg").lower() == "iceberg":
        return tuple(named_table(stored.storage, str(catalog), os.fspath(name)) for name in request.sources)
    return tuple(dict.fromkeys(_parse_source(stored, path) for path in request.sources))


def _detect_format(storage: Storage, sources: Sequence[SourcePath]) -> str:
    """Return the format of the Delta or Iceberg table at the source, or `parquet`."""
    if len(sources) == 1 and not sources[0].glob:
        with suppress(StorageError):
            return "iceberg" if sources[0].name else table_format_at(storage, sources[0].root) or "parquet"
    return "parquet"


def _parse_source(stored: StoredIndex, path: PathLike) -> SourcePath:
    url = canonical(path)
    source = SourcePath.from_pattern(url)
    # A folder that is really named `sales [2024]` is not a glob.
    if isinstance(path, SourcePath):
        source = path
    elif source.glob and (
        os.path.exists(url) if is_local(url) else stored.storage.stat(url) or stored.storage.list(url)
    ):
        source = SourcePath(url)
    if not source.root:
        raise InvalidArgumentError(f"The source {url} must start with a folder that is not a pattern.")
    if is_within(source.root, stored.catalog_url):
        raise InvalidArgumentError(
            f"The source {url} is inside the storage path {stored.catalog_url}. Give indexes a folder of their own."
        )
    return source


def _merged_definition(snapshot: Snapshot, request: CreateArguments, sources: tuple[SourcePath, ...]) -> Definition:
    """Apply the arguments of `create` to the stored definition, except for adding columns."""
    definition, name = snapshot.definition, snapshot.stored.name
    if request.read_options is not None:
        given = _validated_options(definition.format, request.read_options)
        if _lower_case_keys(given) != _lower_case_keys(dict(definition.options)):
            definition = replace(definition, options=(*given.items(),), conventions=())
            # They say how a table is found, so the sources are checked under them.
            snapshot = replace(snapshot, definition=definition)
    urls = {source.url for source in sources}
    missing = [source.url for source in definition.sources if source.url not in urls]
    if sources and missing and not request.sync:
        raise InvalidArgumentError(
            f"Index {name!r} also watches {', '.join(missing)}. Include that in sources, call remove_source() first, "
            "or pass sync=True."
        )
    new_sources = [source for source in sources if all(source.url != each.url for each in definition.sources)]
    for source in new_sources:
        open_source(snapshot, source).check()
        _refuse_visible_catalog(snapshot.stored, source)
    if not all(isinstance(glob, str) and glob.strip("/") for glob in request.exclude):
        raise InvalidArgumentError(f"exclude takes globs such as '**/manifest', not {request.exclude!r}.")
    exclude = [*map(stored_glob, request.exclude)]
    if request.sync:
        _refuse_missing_replacement(snapshot, sources, new_sources)
        definition = replace(
            definition,
            sources=tuple(each for each in definition.sources if each.url in urls),
            exclude=tuple(glob for glob in definition.exclude if glob in exclude),
            columns=tuple(
                each for each in definition.columns if any(is_same_spec(each.spec, spec) for spec in request.columns)
            ),
        )
        for column in definition.columns:
            if not any(include_of(spec) and is_same_spec(column.spec, spec) for spec in request.columns):
                definition = with_included(definition, column, ())
    definition = replace(
        definition,
        sources=(*definition.sources, *new_sources),
        exclude=tuple(dict.fromkeys([*definition.exclude, *exclude])),
    )
    if definition.is_table and (len(definition.sources) > 1 or definition.exclude):
        raise InvalidArgumentError("An index over a table has that table as its one source, and excludes no files.")
    if isinstance(request.schema, Schema):
        definition = with_pinned(name, definition, request.schema, request.allow_schema_mismatch)
    elif request.schema == "infer":
        definition = replace(definition, pinned=None)
    return definition


def _refuse_missing_replacement(snapshot: Snapshot, sources: Sequence[SourcePath], new: Sequence[SourcePath]) -> None:
    """Refuse to drop a source with indexed files in favour of one that doesn't exist, which is probably a typo."""
    definition, files, urls = snapshot.definition, snapshot.files, {source.url for source in sources}
    dropped = [
        source.url
        for source in definition.sources
        if source.url not in urls and any(definition.is_table or source.holds(url) for url in files.urls)
    ]
    missing = [source for source in sources if dropped and not open_source(snapshot, source).exists()]
    if missing and (len(missing) == len(sources) or any(source in new for source in missing)):
        raise SourceNotFoundError(
            f"These sources would drop {', '.join(dropped)} and its keys from index {snapshot.stored.name!r}, but the "
            f"source {', '.join(source.url for source in missing)} doesn't exist. Correct the path, or call "
            "remove_source() first."
        )


def stored_glob(glob: str) -> str:
    return canonical(glob) if "://" in glob else glob.removeprefix("./").rstrip("/")


def _refuse_visible_catalog(stored: StoredIndex, source: SourcePath) -> None:
    """Refuse a storage path inside the source, where plain Spark would read the index's files as data."""
    inner = stored.catalog_url[len(source.root) + 1 :].split("/")
    if source.holds(f"{stored.folder.url}/{HEAD}") and not any(map(is_hidden, inner)):
        advice = f"Use {source.root}/_{inner[-1]}, whose name Spark skips, or a folder outside the source."
        problem = f"The storage path {stored.catalog_url} is inside {source.url}, and breaks plain Spark's reads of it."
        if not any(
            stored.storage.stat(f"{stored.catalog_url}/{each}/{HEAD}")
            for each in stored.storage.folders(stored.catalog_url)
        ):
            raise InvalidArgumentError(f"{problem} {advice}")
        logger.warning("%s Move it. %s", problem, advice)


def _lower_case_keys(options: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): value for name, value in options.items()}


def _validated_options(format_: str, options: Mapping[str, object]) -> dict[str, str]:
    given = {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in options.items()}
    for name in _lower_case_keys(given):
        if name in _RESERVED_OPTIONS:
            raise InvalidArgumentError(f"The read option {name!r} isn't allowed: sources and globs choose the files.")
        if name.startswith(("fs.", "spark.")):
            raise InvalidArgumentError(f"Read options are stored with the index, so pass {name!r} in storage_options.")
    format_named(format_).check_options(given)
    return given


def _change_to(
    snapshot: Snapshot, definition: Definition, specs: Sequence[ColumnSpec], spark: SparkProvider, may_start_spark: bool
) -> Change | None:
    definition = with_table_schema(snapshot, definition)
    if with_columns(definition, specs) == snapshot.definition:
        return None
    known = definition if definition.observed.fields else _with_files_schema(snapshot, definition, is_sample=True)
    try:
        changed = _with_valid_columns(snapshot, known, specs)
    except ColumnNotFoundError:
        # Only some files may have the column, or only those that no update has seen.
        changed = _with_valid_columns(snapshot, _with_files_schema(snapshot, definition, is_sample=False), specs)
    if may_start_spark or spark.running():
        changed = with_spark_analysis(changed, spark)
    return definition_change(snapshot, changed)


def _with_valid_columns(snapshot: Snapshot, definition: Definition, specs: Sequence[ColumnSpec]) -> Definition:
    definition = with_columns(definition, specs)
    definition.validate()
    for column in definition.columns if definition.schema.fields else ():
        # A stored list may name a column that the files have since lost.
        if all(column.spec != each.spec for each in snapshot.definition.columns):
            require_includable(column, definition.schema)
    return definition


def _with_files_schema(snapshot: Snapshot, definition: Definition, is_sample: bool) -> Definition:
    """Infer the schema from the files, or a sample. Unreadable files are left for the first update to report."""
    listing = list_files(replace(snapshot, definition=definition))
    files = [DataFile(url, stat.size, stat.token) for url, stat in sorted(listing.files.items())]
    if is_sample:
        files = files[:: -(-len(files) // _SAMPLE_FILES) or 1]
        if not format_named(definition.format).is_typed:
            sizes = accumulate(file.size for file in files)
            files = [file for file, size in zip(files, sizes, strict=True) if size <= _SAMPLE_TEXT_BYTES]
    inspected = inspect_files(snapshot.stored.storage, definition, files)
    rows = (finding.row for finding in inspected.findings.values())
    followed = follow_files(definition, FileTable.empty(), np.zeros(0, bool), rows).definition
    return replace(followed, conventions=inspected.conventions) if len(files) == len(listing.files) else followed


def add_columns(stored: StoredIndex, specs: Iterable[ColumnSpec], spark: SparkProvider) -> None:
    checked = [*map(column_spec, specs)]
    commit(stored, "add_column", lambda at: _change_to(at, at.definition, checked, spark, may_start_spark=True))


def drop_column(stored: StoredIndex, name: str, kind: str | None = None) -> None:
    def describe(snapshot: Snapshot) -> Change:
        definition = snapshot.definition
        dropped = [each for each in definition.indexes_named(name) if kind in (None, each.spec.kind)]
        if not dropped:
            names = ", ".join(each.spec.label for each in definition.columns) or "none"
            what = f"{kind} " if kind else ""
            raise ColumnNotFoundError(
                f"Index {stored.name!r} has no {what}column index on {name!r}. Its indexed columns: {names}."
            )
        kept = tuple(each for each in definition.columns if each not in dropped)
        return definition_change(snapshot, replace(definition, columns=kept))

    commit(stored, "drop_column", describe)
