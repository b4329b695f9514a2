"""Explicit changes to the set of files: those added or taken out one by one, and the ids of finished appends."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from airflow_provider_ariadne.core.log.manifest import layers_kept


class TakenOut(NamedTuple):
    """The version of a file that `delete_files` excluded. The file is included again once it changes."""

    size: int
    token: str
    digest: str | None
    # Format version 1 recorded no token. Such a file stays out unless it has changed since this time.
    before: float = 0


# For each of the membership's fields, the entries that a commit set, with None for those that it removed.
Layer = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Membership:
    added: frozenset[str] = frozenset()
    taken_out: Mapping[str, TakenOut] = field(default_factory=dict)
    finished_appends: frozenset[str] = frozenset()

    @classmethod
    def of(cls, layers: Sequence[Layer]) -> "Membership":
        entries: Layer = {"added": {}, "taken_out": {}, "finished_appends": {}}
        for layer in layers:
            for name, changes in layer.items():
                entries[name] |= changes
        added, taken_out, finished = ({key: value for key, value in each.items() if value} for each in entries.values())
        return cls(frozenset(added), {url: TakenOut(*each) for url, each in taken_out.items()}, frozenset(finished))

    def without_taken_out(self, urls: Collection[str]) -> "Membership":
        """Return a copy in which these files are no longer taken out."""
        return replace(self, taken_out={url: each for url, each in self.taken_out.items() if url not in urls})

    def next_layer(self, layers: Sequence[Layer]) -> tuple[int, bytes]:
        """Serialize the changes as a new layer. Return how many stored layers to keep under it, and its bytes."""
        old, new = Membership.of(layers)._entries(), self._entries()
        changed = {name: {key for key, _ in old[name].items() ^ new[name].items()} for name in new}
        kept = layers_kept([sum(map(len, layer.values())) for layer in layers], sum(map(len, changed.values())))
        for name in changed:
            changed[name].update(*(layer[name] for layer in layers[kept:]))
        layer = {name: {key: new[name].get(key) for key in sorted(keys)} for name, keys in changed.items()}
        return kept, json.dumps(layer if kept else new).encode()

    def _entries(self) -> Layer:
        return {
            "added": dict.fromkeys(self.added, True),
            "taken_out": dict(self.taken_out),
            "finished_appends": dict.fromkeys(self.finished_appends, True),
        }
