"""The types of join that can skip the index's files."""

from dataclasses import dataclass
from typing import Literal

from airflow_provider_ariadne.core.errors import UnsupportedJoinTypeError

Side = Literal["left", "right"]

# Spark's names for each type of join, without their underscores.
_ALIASES = {
    "inner": ("inner", "cross"),
    "full": ("outer", "full", "fullouter"),
    "left": ("left", "leftouter"),
    "right": ("right", "rightouter"),
    "left_semi": ("semi", "leftsemi"),
    "left_anti": ("anti", "leftanti"),
}
_ALLOWED = {"left": ("inner", "right", "left_semi"), "right": ("inner", "left", "left_semi", "left_anti")}


@dataclass(frozen=True)
class JoinType:
    how: str
    # The side that the index is on.
    side: Side

    @property
    def is_semi_or_anti(self) -> bool:
        return self.how in ("left_semi", "left_anti")

    @property
    def keeps_only_the_index(self) -> bool:
        return self.is_semi_or_anti and self.side == "left"

    @property
    def keeps_only_the_keys(self) -> bool:
        return self.is_semi_or_anti and self.side == "right"


def join_type(how: str, index_side: Side, index: str) -> JoinType:
    """Validate a join type given in any of Spark's spellings."""
    name = next((name for name, aliases in _ALIASES.items() if str(how).lower().replace("_", "") in aliases), None)
    if name is None or name not in _ALLOWED[index_side]:
        cause = "keeps the index's unmatched rows, so it needs every file (join with to_df())" if name else "is unknown"
        raise UnsupportedJoinTypeError(
            f"The join type {how!r} {cause}. With index {index!r} on the {index_side}, "
            f"use one of: {', '.join(_ALLOWED[index_side])}."
        )
    return JoinType(name, index_side)
