"""A watched folder or glob."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from airflow_provider_ariadne.core.storage.urls import is_within

_GLOB = re.compile(r"[*?\[{]")


@dataclass(frozen=True)
class SourcePath:
    """A source folder, glob or catalog table. It is path-like, so it can be passed wherever a path can."""

    root: str
    # Relative to the root. It matches a file, or a folder above it.
    glob: str = ""
    # For a table in a catalog, its name there. `root` is then its location when it was added.
    name: str = ""

    @classmethod
    def from_pattern(cls, url: str) -> "SourcePath":
        special = _GLOB.search(url)
        if special is None:
            return cls(url)
        root = url[: special.start()].rpartition("/")[0]
        return cls(root, url[len(root) + 1 :])

    @property
    def url(self) -> str:
        return self.name or (f"{self.root}/{self.glob}" if self.glob else self.root)

    def __fspath__(self) -> str:
        return self.url

    @cached_property
    def _patterns(self) -> list[list[str]]:
        return [pattern.replace("[^", "[!").split("/") for pattern in _without_braces(self.glob)]

    def holds(self, url: str) -> bool:
        if not is_within(url, self.root):
            return False
        names = url[len(self.root) + 1 :].split("/")
        return not self.glob or any(_matches(names, pattern) for pattern in self._patterns)


def _without_braces(glob: str) -> list[str]:
    choice = re.search(r"\{([^{}]*)\}", glob)
    if choice is None:
        return [glob]
    spelled = (glob[: choice.start()] + option + glob[choice.end() :] for option in choice[1].split(","))
    return [pattern for each in spelled for pattern in _without_braces(each)]


def _matches(names: list[str], pattern: list[str]) -> bool:
    if not pattern or not names:
        return not pattern
    if pattern[0] == "**":
        return any(_matches(names[skipped:], pattern[1:]) for skipped in range(len(names)))
    return fnmatchcase(names[0], pattern[0]) and _matches(names[1:], pattern[1:])
