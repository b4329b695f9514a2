"""A cache with a limit in bytes, for the parts of immutable files."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class SizedCache(Generic[V]):
    """Keeps the most recently used values, in two generations of half the limit each.

    It has no lock, which a forked child could inherit in a locked state. A race can only lose an entry.
    """

    def __init__(self, limit: int) -> None:
        self._limit, self._bytes = limit // 2, 0
        self._new: dict[Hashable, tuple[V, int]] = {}
        self._old = self._new.copy()

    def load(self, owner: Hashable, keys: Sequence[K], fetch: Callable[[list[K]], Iterable[tuple[V, int]]]) -> list[V]:
        """Return the values of an owner's keys. `fetch` gives the missing ones, each with its size in bytes."""
        found = {}
        for key in keys:
            if entry := self._new.get((owner, key)):
                found[key] = entry[0]
            elif entry := self._old.get((owner, key)):
                found[key] = self._keep((owner, key), entry)
        if missing := [key for key in keys if key not in found]:
            for key, entry in zip(missing, fetch(missing), strict=True):
                found[key] = self._keep((owner, key), entry)
        return [found[key] for key in keys]

    def _keep(self, key: Hashable, entry: tuple[V, int]) -> V:
        value, size = entry
        if size <= self._limit:
            if self._bytes + size > self._limit:
                self._old, self._new, self._bytes = self._new, {}, 0
            self._new[key] = entry
            self._bytes += size
        return value
