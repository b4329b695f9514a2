"""Renders the page's HTML. The templates escape every value."""

import os
import re
from datetime import UTC, datetime
from typing import Any

import pendulum
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from rich.filesize import decimal

from airflow_provider_ariadne import wording
from airflow_provider_ariadne.core.catalog import IndexCatalog
from airflow_provider_ariadne.core.errors import AriadneError, CorruptIndexError, SourceNotFoundError
from airflow_provider_ariadne.core.index import Index
from airflow_provider_ariadne.core.reports import IndexSummary
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel
from airflow_provider_ariadne.core.storage.urls import is_local
from airflow_provider_ariadne.ui.chart import chart
from airflow_provider_ariadne.ui.search import prompts, search

MAX_FILES = 100
_MAX_COMMITS = 60
_BRIEF_FAILURES = {SourceNotFoundError: "Source is gone", CorruptIndexError: "Damaged", AriadneError: "Can't be listed"}

_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    # A file name can contain invalid UTF-8, and control characters that disguise it.
    finalize=lambda value: wording.printable(value) if type(value) is str else value,
)
_TEMPLATES.globals["max_files"] = MAX_FILES
_TEMPLATES.filters |= {
    "size": decimal,
    "number": "{:,}".format,
    "counted": wording.counted,
    "advice": lambda text: _as_html(wording.printable(wording.as_commands(text))),
    "ago": lambda moment: pendulum.instance(moment).diff_for_humans(),
    "utc": lambda moment: f"{datetime.fromisoformat(str(moment)).astimezone(UTC):%Y-%m-%d %H:%M} UTC",
}


def catalog_table(connection: str, catalog: IndexCatalog) -> str:
    def summary(name: str) -> IndexSummary | None:
        try:
            return catalog.describe(name)
        except AriadneError:
            return None  # Its own page gives the cause, and the other indexes still show.

    path, names = catalog.storage_path, catalog.list()
    indexes = dict(zip(names, requests_in_parallel(summary, names, path), strict=True))
    exists = bool(names) or (os.path.isdir(path) if is_local(path) else bool(catalog.storage.folders(path)))
    return render("catalog", connection=connection, path=path, indexes=indexes, exists=exists)


def index_page(connection: str, index: Index) -> str:
    stats, commits = index.stats(), {commit.version: commit for commit in index.history(_MAX_COMMITS)}
    # A version with no commit has a damaged manifest.
    versions = {version: commits.get(version) for version in range(max(commits), min(commits) - 1, -1)}
    return render(
        "index",
        connection=connection,
        stats=stats,
        prompts=prompts(index),
        versions=versions,
        chart=chart([*commits.values()][::-1]),
    )


def pending(index: Index, brief: bool) -> str:
    try:
        found = index.pending()
    except AriadneError as error:
        if not brief:
            raise
        # The list has room for a few words. The index's own view gives the cause.
        return render("tag", text=next(text for kind, text in _BRIEF_FAILURES.items() if isinstance(error, kind)))
    sentence = wording.pending_sentence(wording.pending_counts(found) | {"unreadable": 0})
    groups = {"new": found.added, "changed": found.changed, "removed": found.removed}
    return render(
        "pending",
        name=index.name,
        # A table's commit may delete rows and touch no file.
        sentence=sentence or ("new commit" if found.table_commit else ""),
        errors=sorted(found.errors.items()),
        missing_sources=found.missing_sources,
        files=[(state, url) for state, urls in groups.items() for url in urls],
        brief=brief,
    )


def located(index: Index, column: str, value: str) -> str:
    """Render the files that a query for one key or piece of text would read."""
    sought = search(index, column, value)
    plan = sought.plan
    unindexed = set(sought.in_files.unindexed)
    # Indexed files come first, so that a backlog of new files can't hide them.
    files = sorted((task.file.file for task in sought.in_files.tasks), key=lambda file: file.url in unindexed)
    # Rounded down, so that 100% means all.
    skipped = 1000 * (plan.bytes_total - plan.bytes_read) // max(plan.bytes_total, 1) / 10
    return render("located", sought=sought, plan=plan, files=files, unindexed=unindexed, skipped=skipped)


def _as_html(advice: str) -> Markup:
    return Markup(re.sub("`(ariadne [^`]*)`", r"<code>\1</code>", str(escape(advice))))


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(values)
