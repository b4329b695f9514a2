"""The leaf behind `as_of`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.expressions.leaves import ColumnLeaf
from airflow_provider_ariadne.core.segments.keys import Ordinal
from airflow_provider_ariadne.core.segments.versions import at_or_before, version_order


@dataclass(frozen=True, eq=False)
class AtOrBefore(ColumnLeaf):
    """A version's time is at or before a given one, or it has none."""

    # One value of the column's type.
    time: pa.Array

    @cached_property
    def bound(self) -> Ordinal:
        bound: Ordinal = version_order(self.time)[0].as_py()
        return bound

    def matches(self, values: pa.Array) -> np.ndarray:
        return at_or_before(version_order(values), self.bound)
