"""Caches a method's results on its immutable object, where `lru_cache` would hash the object and keep it alive."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import TypeVar

S = TypeVar("S")
K = TypeVar("K", bound=Hashable)
R = TypeVar("R")

_MOST_RESULTS = 4096


def memoized(method: Callable[[S, K], R]) -> Callable[[S, K], R]:
    """Decorate a pure method of one argument. Callers share its results, and must not change them."""
    name = f"_memo_{method.__name__}"

    @wraps(method)
    def cached(self: S, argument: K) -> R:
        try:
            return self.__dict__[name][argument]
        except KeyError:
            pass
        result, results = method(self, argument), self.__dict__.setdefault(name, {})
        if len(results) < _MOST_RESULTS:
            results[argument] = result
        return result

    return cached
