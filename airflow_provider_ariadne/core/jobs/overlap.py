"""Validates that an output folder overlaps neither the query's inputs nor an index that its files would break."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

from airflow_provider_ariadne.core.catalog import IndexCatalog
from airflow_provider_ariadne.core.errors import CorruptIndexError, IndexNotFoundError, InvalidArgumentError
from airflow_provider_ariadne.core.log.snapshot import StoredIndex
from airflow_provider_ariadne.core.log.source import SourcePath
from airflow_provider_ariadne.core.storage.folder import IndexFolder
from airflow_provider_ariadne.core.storage.options import azure_bucket
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel
from airflow_provider_ariadne.core.storage.urls import is_local, is_within, split_bucket


def refuse_overlap(
    catalog: IndexCatalog,
    output_url: str,
    format: str,
    keys_url: str | None,
    read: Collection[str],
    names: Iterable[str],
) -> None:
    """Raise if the output overlaps the catalog, the key file or protected data of an index.

    `read` names the indexes that the query reads. `names` are the output files to be added or deleted, which a source's
    glob might match.
    """
    protected = [("the storage path", SourcePath(catalog.storage_path))]
    protected += [("the keys", SourcePath(keys_url))] if keys_url else []
    paths_of = partial(_protected_paths, catalog, format, read)
    protected += chain(*requests_in_parallel(paths_of, catalog.list(), catalog.storage_path))
    output = _normalize(catalog, output_url)
    files = [f"{output}/{name}" for name in names]
    for role, source in protected:
        real = replace(source, root=_normalize(catalog, source.root))
        if is_within(real.root, output) or real.holds(output) or (real.glob and any(map(real.holds, files))):
            raise InvalidArgumentError(
                f"The output {output_url} overlaps {role}, {source.url}. Choose a folder outside it."
            )


def _protected_paths(
    catalog: IndexCatalog, format: str, read: Collection[str], name: str
) -> list[tuple[str, SourcePath]]:
    """Return the paths of one index that the output must avoid, each with a description for the error."""
    try:
        stored = StoredIndex(IndexFolder(catalog.storage, catalog.get(name).url))
        # Fall back to the manifest's backup, so that one damaged index doesn't block queries on all the others.
        snapshot = stored.snapshot_of(stored.log.recover())
        definition, is_read = snapshot.definition, name.lower() in map(str.lower, read)
        role = f"a source of index {name!r}, which " + ("the query reads" if is_read else f"is {definition.format}")
        sources = [(role, source) for source in definition.sources if is_read or definition.format != format]
        return sources + [(f"a file of index {name!r}", SourcePath(url)) for url in snapshot.membership.added]
    except IndexNotFoundError:
        return []
    except CorruptIndexError as error:
        raise CorruptIndexError(f"Can't tell whether the output overlaps the data of index {name!r}. {error}") from None


def _normalize(catalog: IndexCatalog, url: str) -> str:
    """Normalize a URL, resolving symbolic links and Azure's two schemes."""
    if is_local(url):
        return os.path.realpath(url)
    bucket, key = split_bucket(url)
    if bucket.startswith(("az://", "abfss://")):
        with suppress(InvalidArgumentError):
            bucket = azure_bucket(bucket, catalog.storage.options).partition(".")[0]
    return f"{bucket}/{key}".rstrip("/")
