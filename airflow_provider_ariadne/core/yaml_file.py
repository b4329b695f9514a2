"""Reads a YAML file without the guesses that would silently change a name or a read option."""

from pathlib import Path
from typing import Any

import yaml

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.storage.urls import PathLike

_MERGE, _NULL = "tag:yaml.org,2002:merge", "tag:yaml.org,2002:null"


class _Loader(yaml.SafeLoader):
    """Keeps every scalar but null as text, so that `no`, `007` and `2024-01-01` stay as written."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag in (_MERGE, _NULL)]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        # PyYAML would keep the last of two equal keys, and so drop an index or a field.
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is there twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return node


def read_yaml(path: PathLike) -> object:
    try:
        return parse_yaml(Path(path).read_bytes())
    except OSError as error:
        raise InvalidArgumentError(f"Can't read the file: {error.strerror}.") from None


def parse_yaml(text: str | bytes) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        place = f"Line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InvalidArgumentError(f"{place}{', '.join(filter(None, [error.context, error.problem]))}.") from None
    except yaml.YAMLError:
        raise InvalidArgumentError("This is not YAML text in UTF-8.") from None
