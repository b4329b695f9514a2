"""A listing, held by columns: an object for each file would cost more than listing it does."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import compress

from airflow_provider_ariadne.core.storage.base import Stat

# Hashing all the URLs of a long list takes about as long as this many searches of it.
_MOST_SEARCHES, _LONG_LIST = 16, 20_000


class Positions(Mapping[str, int]):
    """Each URL's place in a list. A long list is searched for the first few, since a small update asks for no more."""

    def __init__(self, count: int, urls: Callable[[], list[str]], search: Callable[[str], int]) -> None:
        """`search` returns a URL's place, or -1."""
        self._count, self._urls, self._search = count, urls, search
        self._searched: dict[str, int] = {}

    def __getitem__(self, url: str) -> int:
        if url not in self._searched:
            if self._count < _LONG_LIST or len(self._searched) >= _MOST_SEARCHES:
                return self.by_url[url]
            self._searched[url] = self._search(url)
        if self._searched[url] < 0:
            raise KeyError(url)
        return self._searched[url]

    def __iter__(self) -> Iterator[str]:
        return iter(self._urls())

    def __len__(self) -> int:
        return self._count

    @cached_property
    def by_url(self) -> dict[str, int]:
        return dict(zip(self._urls(), range(self._count), strict=True))


@dataclass(frozen=True, eq=False)
class Listed(Mapping[str, Stat]):
    """Each file's `Stat` by its URL."""

    urls: list[str] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    tokens: list[str] = field(default_factory=list)
    changed_at: list[float] = field(default_factory=list)

    @classmethod
    def of(cls, files: Mapping[str, Stat]) -> "Listed":
        if isinstance(files, Listed):
            return files
        return cls([*files], *([stat[place] for stat in files.values()] for place in range(3)))  # type: ignore[arg-type]

    @classmethod
    def union(cls, listings: Iterable[Mapping[str, Stat]]) -> "Listed":
        parts = [cls.of(each) for each in listings if each]
        if len(parts) == 1:
            return parts[0]
        joined = cls()
        for part in parts:
            for column, values in zip(joined._columns, part._columns, strict=True):
                column.extend(values)
        return joined if len({*joined.urls}) == len(joined) else cls.of(dict(joined.items()))

    def where(self, is_kept: Sequence[object]) -> "Listed":
        """Return the files for which a value is true."""
        return self if all(is_kept) else Listed(*([*compress(column, is_kept)] for column in self._columns))

    def __getitem__(self, url: str) -> Stat:
        place = self._positions[url]
        return Stat(self.sizes[place], self.tokens[place], self.changed_at[place])

    def __iter__(self) -> Iterator[str]:
        return iter(self.urls)

    def __len__(self) -> int:
        return len(self.urls)

    @property
    def _columns(self) -> tuple[list, ...]:
        return self.urls, self.sizes, self.tokens, self.changed_at

    @cached_property
    def _positions(self) -> Positions:
        return Positions(len(self.urls), self.urls.copy, partial(_place_in, self.urls))


def _place_in(urls: list[str], url: str) -> int:
    try:
        return urls.index(url)
    except ValueError:
        return -1
