"""A listing, held by columns: an object for each file would cost more than listing it does."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

from airflow_provider_ariadne.core.storage.base import Stat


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
        return joined if len(joined._positions) == len(joined) else cls.of(dict(joined.items()))

    def where(self, is_kept: Sequence[object]) -> "Listed":
        """Return the files for which a value is true."""
        return self if all(is_kept) else Listed(*([*compress(column, is_kept)] for column in self._columns))

    def __getitem__(self, url: str) -> Stat:
        place = self._positions[url]
        return Stat(self.sizes[place], self.tokens[place], self.changed_at[place])

    def __contains__(self, url: object) -> bool:
        return url in self._positions

    def __iter__(self) -> Iterator[str]:
        return iter(self.urls)

    def __len__(self) -> int:
        return len(self.urls)

    @property
    def _columns(self) -> tuple[list, ...]:
        return self.urls, self.sizes, self.tokens, self.changed_at

    @cached_property
    def _positions(self) -> dict[str, int]:
        return dict(zip(self.urls, range(len(self.urls)), strict=True))
