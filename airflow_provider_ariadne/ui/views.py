"""Renders the page's HTML. The templates escape every value."""

import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import pendulum
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from rich.filesize import decimal

from airflow_provider_ariadne import wording
from airflow_provider_ariadne.core.catalog import IndexCatalog
from airflow_provider_ariadne.core.errors import AriadneError
from airflow_provider_ariadne.core.index import Index
from airflow_provider_ariadne.core.reports import IndexSummary
from airflow_provider_ariadne.core.storage.threads import requests_in_parallel
from airflow_provider_ariadne.core.storage.urls import is_local
from airflow_provider_ariadne.ui.chart import chart

MAX_FILES = 100
_MAX_COMMITS = 60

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


def overview(connections: Sequence[str]) -> str:
    return _render("overview", connections=connections)


def catalog_table(connection: str, catalog: IndexCatalog) -> str:
    def summary(name: str) -> IndexSummary | None:
        try:
            return catalog.describe(name)
        except AriadneError:
            return None  # Its own page gives the cause, and the other indexes still show.

    path, names = catalog.storage_path, catalog.list()
    indexes = dict(zip(names, requests_in_parallel(summary, names, path), strict=True))
    exists = bool(names) or (os.path.isdir(path) if is_local(path) else bool(catalog.storage.folders(path)))
    return _render("catalog", connection=connection, path=path, indexes=indexes, exists=exists)


def index_page(connection: str, index: Index) -> str:
    commits = index.history(_MAX_COMMITS)[::-1]
    return _render("index", connection=connection, stats=index.stats(), commits=commits, chart=chart(commits))


def pending(index: Index, brief: bool) -> str:
    found = index.pending()
    groups = {"new": found.added, "changed": found.changed, "removed": found.removed}
    return _render(
        "pending",
        name=index.name,
        sentence=wording.pending_sentence(wording.pending_counts(found) | {"unreadable": 0}),
        errors=sorted(found.errors.items()),
        missing_sources=found.missing_sources,
        files=[(state, url) for state, urls in groups.items() for url in urls],
        brief=brief,
    )


def located(index: Index, column: str, value: str) -> str:
    """Render the files that a lookup of one key would read."""
    plan = index.explain({column: [value]})
    unindexed = set(plan.unindexed)
    # Indexed files come first, so that a backlog of new files can't hide them.
    files = sorted((task.file.file for task in plan.tasks), key=lambda file: file.url in unindexed)
    # Rounded down, so that 100% means all.
    skipped = 1000 * (plan.bytes_total - plan.bytes_read) // max(plan.bytes_total, 1) / 10
    return _render("located", plan=plan, files=files, unindexed=unindexed, skipped=skipped)


def failure(message: str, whole_page: bool) -> str:
    return _render("failure" if whole_page else "problem", message=message)


def _as_html(advice: str) -> Markup:
    return Markup(re.sub("`(ariadne [^`]*)`", r"<code>\1</code>", str(escape(advice))))


def _render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(values)
