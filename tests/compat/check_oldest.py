"""Fails unless each dependency is installed at exactly its declared minimum."""

import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

for text in tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]:
    needed = Requirement(text)
    minimum = next(Version(each.version) for each in needed.specifier if each.operator == ">=")
    if Version(version(needed.name)) != minimum:
        sys.exit(f"pyproject.toml has {text}, but {version(needed.name)} is pinned. Run tests/compat/pin_oldest.sh.")
