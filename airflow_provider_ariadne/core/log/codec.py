"""Converts the log's dataclasses to and from JSON values, with msgspec.

The `json` module writes the text, because msgspec rejects the surrogates that stand for file names that aren't UTF-8.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")


def encode_fields(value: Any, **encoded: Any) -> dict[str, Any]:
    """Return a dataclass's fields as JSON values. `encoded` gives those with a format of their own, such as schemas."""
    plain = {each.name: None if each.name in encoded else getattr(value, each.name) for each in fields(value)}
    return msgspec.to_builtins(plain, builtin_types=[bytes]) | encoded


def decode_fields(cls: type[T], stored: Mapping[str, Any], **decoded: Any) -> T:
    """Build a dataclass from JSON values. `decoded` gives the fields with a format of their own."""
    types = cls.__annotations__
    plain = {name: msgspec.convert(value, types[name]) for name, value in stored.items() if name not in decoded}
    return cls(**plain, **decoded)
