"""Adds single files to the dataset, and removes files and sources from it."""

import os
from collections.abc import Iterable
from dataclasses import replace

from airflow_provider_ariadne.core.errors import InvalidArgumentError, SourceNotFoundError, UnsupportedSourceError
from airflow_provider_ariadne.core.lake.changes import digest_of
from airflow_provider_ariadne.core.lake.folder import is_hidden
from airflow_provider_ariadne.core.lake.listing import is_in_dataset, is_version
from airflow_provider_ariadne.core.log.commit import Change, commit
from airflow_provider_ariadne.core.log.membership import TakenOut
from airflow_provider_ariadne.core.log.snapshot import Snapshot, StoredIndex
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.urls import PathLike, canonical, is_local, is_within
from airflow_provider_ariadne.core.upkeep.evolution import definition_change


def tracked_url(snapshot: Snapshot, path: PathLike) -> str:
    """Return the URL under which the index tracks a file, resolving symbolic links if needed."""
    url = canonical(path)
    if not is_local(url) or _is_tracked(snapshot, url):
        return url
    real = os.path.realpath(url)
    for source in snapshot.definition.sources:
        if is_local(source.root) and not source.holds(url) and is_within(real, root := os.path.realpath(source.root)):
            return source.root + real[len(root) :]
    return real if _is_tracked(snapshot, real) else url


def _is_tracked(snapshot: Snapshot, url: str) -> bool:
    return url in snapshot.files.position_of or url in snapshot.membership.added


def has_file(snapshot: Snapshot, path: PathLike) -> bool:
    return _is_tracked(snapshot, tracked_url(snapshot, path))


def require_folders(snapshot: Snapshot, call: str) -> None:
    if snapshot.definition.is_table:
        raise UnsupportedSourceError(
            f"{call} isn't possible on index {snapshot.stored.name!r}: its table's log alone says which files it has, "
            "and Ariadne only reads it. Change or repair the table with its own writer, then call update()."
        )


def add_files(stored: StoredIndex, paths: Iterable[PathLike]) -> None:
    given = {canonical(path) for path in paths}
    for url in given:
        if is_hidden(url.rpartition("/")[2] or ".") or is_within(url, stored.catalog_url):
            raise InvalidArgumentError(
                f"Can't add {url}: Spark skips names that start with '_' or '.', and the storage path holds no data."
            )
    for url in given - stored.storage.stat_existing(given).keys():
        raise SourceNotFoundError(f"There is no file {url} to add to index {stored.name!r}. A folder goes in sources.")

    def describe(snapshot: Snapshot) -> Change | None:
        require_folders(snapshot, "add_file()")
        urls, before = {tracked_url(snapshot, url) for url in given}, snapshot.membership
        after = replace(before.without_taken_out(urls), added=before.added | urls)
        return None if after == before else Change(snapshot.state, membership=after)

    commit(stored, "add_file", describe)


def delete_files(stored: StoredIndex, paths: Iterable[PathLike]) -> int:
    given, taken_out = list(paths), set[str]()

    def describe(snapshot: Snapshot) -> Change | None:
        require_folders(snapshot, "delete_files()")
        urls, before = {tracked_url(snapshot, path) for path in given}, snapshot.membership
        watched = stored.storage.stat_existing(
            url for url in urls if is_in_dataset(url, snapshot.definition, frozenset())
        )
        versions = {
            url: TakenOut(stat.size, stat.token, digest_of(stored.storage, DataFile(url, stat.size, stat.token)))
            for url, stat in watched.items()
            if url not in before.taken_out or not is_version(stored.storage, url, stat, before.taken_out[url])
        }
        taken_out.clear()
        taken_out.update(versions, (url for url in urls if _is_tracked(snapshot, url)))
        if not taken_out:
            return None
        after = replace(before, added=before.added - urls, taken_out={**before.taken_out, **versions})
        files, state = snapshot.files, snapshot.state
        ids = [files.ids[files.position_of[url]] for url in urls if url in files.position_of]
        held = (each.url for each in snapshot.definition.sources if any(map(each.holds, taken_out)))
        state = replace(state, sources_seen=tuple(dict.fromkeys([*state.sources_seen, *held])))
        return Change(state, files.without(ids) if ids else None, None if after == before else after, removed=len(ids))

    commit(stored, "delete_files", describe)
    return len(taken_out)


def remove_source(stored: StoredIndex, path: PathLike) -> None:
    url = canonical(path)

    def describe(snapshot: Snapshot) -> Change | None:
        sources = snapshot.definition.sources
        kept = tuple(each for each in sources if each.url not in (url, os.fspath(path)))
        if kept == sources:
            watched = ", ".join(each.url for each in sources) or "none"
            raise SourceNotFoundError(f"Index {stored.name!r} has no source {url}. Its sources: {watched}.")
        return definition_change(snapshot, replace(snapshot.definition, sources=kept))

    commit(stored, "remove_source", describe)
