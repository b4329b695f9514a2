"""Describes what a change of definition does to an index: which settings differ, and which files must be read."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

import numpy as np

from airflow_provider_ariadne.core.kinds.specs import ColumnSpec
from airflow_provider_ariadne.core.lake.listing import is_in_dataset, open_source
from airflow_provider_ariadne.core.log.definition import Definition
from airflow_provider_ariadne.core.reports import ApplyReport
from airflow_provider_ariadne.core.upkeep.define import Redefinition


def report(redefinition: Redefinition) -> ApplyReport:
    before, change = redefinition.before, redefinition.change
    name, is_new = before.stored.name, redefinition.is_new
    if change is None or change.state.definition is None:
        return ApplyReport(name, "unchanged")
    old, new = before.definition, change.state.definition
    files = before.files if change.files is None else change.files
    ids = {column.spec.label: column.id for column in new.columns}
    ids |= {f"{new.key_of(covering).name} (included)": covering.id for covering in new.coverings}
    uncovered = {label: ~files.is_bad & ~files.covered(id_) for label, id_ in ids.items()}
    reread = np.logical_or.reduce([~files.is_bad & ~files.is_inspected, *uncovered.values()])
    after = replace(before, definition=new)
    sources = new.sources if (old.sources, old.exclude) != (new.sources, new.exclude) else ()
    listed = {url: stat for source in sources for url, stat in open_source(after, source).list(None).files.items()}
    added = [
        stat.size
        for url, stat in listed.items()
        if new.is_table or not is_in_dataset(url, old, before.membership.added)
    ]
    changes = [*([f"format {new.format}"] if is_new else []), *_differences(old, new)]
    return ApplyReport(
        name,
        # A table's schema may have moved on while its definition is as it was.
        "create" if is_new else "change" if changes else "unchanged",
        changes,
        files_added=len(added),
        files_removed=change.removed,
        files_reindexed=int(reread.sum()),
        columns_reindexed=[column for column, lacking in uncovered.items() if lacking.any()],
        bytes_to_index=sum(added) + int(files.sizes[reread].sum()),
    )


def _differences(old: Definition, new: Definition) -> Iterator[str]:
    before, after = _settings(old), _settings(new)
    yield from (f"drop {setting}" for setting in before if setting not in after)
    yield from (f"add {setting}" for setting in after if setting not in before)
    if old.pinned != new.pinned:
        yield f"pin schema {new.pinned}" if new.pinned else "infer schema"


def _settings(definition: Definition) -> Sequence[str]:
    return [
        *(f"source {source.url}" for source in definition.sources),
        *(f"exclusion {glob}" for glob in definition.exclude),
        *(f"read option {name}={value}" for name, value in definition.options),
        *(f"column {_described(column.spec)}" for column in definition.columns),
    ]


def _described(spec: ColumnSpec) -> str:
    """Format a spec without its default arguments, as in `url (bloom, fpr=0.001)`."""
    arguments = [
        f"{field.name}={value!r}"
        for field in fields(spec)
        if (value := getattr(spec, field.name)) not in (spec.name, None, field.default)
    ]
    return f"{spec.name} ({', '.join([spec.kind, *arguments])})"
