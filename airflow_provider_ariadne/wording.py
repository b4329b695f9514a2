"""Text formatting that the command line and the web page share."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from airflow_provider_ariadne.core.reports import Pending

# Control characters, line separators, bidirectional overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_INCLUDE = re.compile(r"(?P<cause>on '(?P<key>[^']*)' doesn't include '[^']*'\. )include=\['(?P<names>.*?)'\]")
# Maps Python calls in the library's messages to commands. Longer patterns must come first.
_COMMANDS = {
    r"update\(rebuild=True\)": "`ariadne update --rebuild`",
    r"An update with rebuild=True": "`ariadne update --rebuild`",
    r"add_index\(('[^']*')\)": r"`ariadne create --index \1`",
    r"add_text_index\(('[^']*')\)": r"`ariadne create --text \1`",
    r"add_(computed|exploded)(?:_field)?_index\(\)": r"`ariadne create --\1`",
    r"[Cc]all drop_column_index\(\) first, or pass sync=True": "Pass --sync, with every column that is to stay",
    r"call drop_column_index\(\)": "pass --sync without that column",
    r"Call drop_column_index\(('[^']*')\)": r"Run `ariadne drop-column` for \1",
    r"drop_column_index\(\)": "`ariadne drop-column`",
    r"add_index\(\)": "`ariadne create --index`",
    r"Files written with append\(cluster_by=('[^']*')\)": r"Files sorted by \1",
    r"select\(\) or limit\(\), or to_batches\(\) or join\(\)": "--select or --limit, or `ariadne join`",
    r"use exclude(?=\.)": "use `ariadne create --exclude`",
    r"call (?=(?:create|update|remove_source)\(\))": "run ",
    r"Call (?=create\(\))": "Run ",
    r"\(join with to_df\(\)\)": "(use `ariadne sql`)",
    r"(create|update)\(\)": r"`ariadne \1`",
    r"(delete|remove)_(files|source)\(\)": r"`ariadne \1-\2`",
    r"allow_schema_mismatch=True": "--allow-schema-mismatch",
    r"sync=True": "--sync",
    r"escape_formulas=False": "--no-escape-formulas",
    r"(schema|engine)='(\w+)'": r"--\1 \2",
}


def as_commands(text: str) -> str:
    """Replace the Python calls that a library message suggests with the equivalent `ariadne` commands."""
    for call, command in _COMMANDS.items():
        text = re.sub(rf"(?<!\S){call}", command, text)
    return _INCLUDE.sub(_include_option, text)


def _include_option(advice: re.Match[str]) -> str:
    names = advice["names"].replace("', '", ",")
    return f"{advice['cause']}--include '{advice['key']}={names}'"


def printable(text: str) -> str:
    """Escape the characters that could control a terminal or disguise the text around them."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def counted(number: int, noun: str) -> str:
    """Format a count with its noun, as in `1,200 files`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def pending_counts(pending: "Pending") -> dict[str, int]:
    files = {name: len(getattr(pending, name)) for name in ("added", "changed", "removed", "unreadable")}
    return files | {"backfill": pending.backfill}


def pending_sentence(counts: Mapping[str, int]) -> str:
    """Format counts of pending files, as in `3 new, 1 changed`. Return an empty string if all are zero."""
    words = {"added": "new", "backfill": "to backfill"}
    return ", ".join(f"{count:,} {words.get(name, name)}" for name, count in counts.items() if count)
