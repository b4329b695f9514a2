"""An asset watcher's persistent state, kept in Airflow's asset state store. Every call blocks."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

# Airflow wants each value under 64 KB.
FINGERPRINTS_PER_PAGE = 6000


@dataclass(frozen=True)
class WatcherCursor:
    """Stores the fingerprints of the pending changes for which an event has already fired."""

    state: Any
    key: str

    def load(self) -> list[str]:
        pages = (self.state.get(self._page(number)) for number in count())
        return [each for page in takewhile(bool, pages) for each in page.split()]

    def save(self, fingerprints: Sequence[str]) -> None:
        """Replace the fingerprints. An interrupted save mixes old and new pages, all of whose events have fired."""
        starts = range(0, len(fingerprints), FINGERPRINTS_PER_PAGE)
        for number, start in enumerate(starts):
            self.state.set(self._page(number), " ".join(fingerprints[start : start + FINGERPRINTS_PER_PAGE]))
        for surplus in takewhile(self.state.get, map(self._page, count(len(starts)))):
            self.state.delete(surplus)
        self.state.delete(f"{self.key}.firing_since")

    def begin_event(self) -> None:
        """Record that an event is about to fire. `save` clears this."""
        self.state.set(f"{self.key}.firing_since", time.time())

    def unsaved_event_time(self) -> float:
        """Return the time of a `begin_event` that no `save` followed, or 0."""
        return self.state.get(f"{self.key}.firing_since", 0)

    def _page(self, number: int) -> str:
        return f"{self.key}.announced.{number}"
