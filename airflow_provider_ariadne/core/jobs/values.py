"""Converts row values to JSON types, for XCom and the command line."""

import json
import math
from datetime import date, time
from decimal import Decimal
from typing import Any


def plain(value: Any) -> Any:
    """Convert a value to JSON types without losing precision. Types that JSON lacks become strings."""
    match value:
        case dict():
            return {name: plain(each) for name, each in value.items()}
        case list() | tuple():
            return [plain(each) for each in value]
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case None | int() | float() | str():
            return value
        case bytes():
            return value.hex()
        case Decimal():
            return f"{value:f}"
        case date() | time():
            return value.isoformat()
    return str(value)
