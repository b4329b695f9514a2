"""The two things that can say which files hold a key: a column's index, and the partition folders."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.expressions.leaves import ColumnLeaf
from airflow_provider_ariadne.core.expressions.tree import ColumnRef
from airflow_provider_ariadne.core.kinds.base import ColumnIndex, Hits
from airflow_provider_ariadne.core.lake.dataset import Dataset
from airflow_provider_ariadne.core.lake.files import Mask
from airflow_provider_ariadne.core.lake.partitions import PartitionValues, partition_in, partition_value
from airflow_provider_ariadne.core.segments.addresses import whole_files
from airflow_provider_ariadne.core.segments.keys import Ordinal, to_ordinals
from airflow_provider_ariadne.core.segments.selection import Selection, as_numpy


@dataclass
class IndexedColumn:
    """A column index's entries, with files given by their position in the dataset."""

    dataset: Dataset
    index: ColumnIndex[Any]
    # The files whose entries count, if not all do.
    among: Mask | None = None
    latest_only: bool = False
    as_of: Ordinal | None = None

    @cached_property
    def known(self) -> Mask:
        """The files that the index covers."""
        covered = self.dataset.files.covered(self.index.id)
        return covered if self.among is None else covered & self.among

    def hits(self, selection: Selection) -> Iterator[Hits]:
        if self.latest_only and self.among is None and (lossy := self.dataset.with_deletes).any():
            # A key's latest entry may be of a deleted row. So such a file supersedes nothing until it has been read.
            parts = replace(self, among=~lossy), replace(self, among=lossy, latest_only=False)
            return chain.from_iterable(each.hits(selection) for each in parts)
        return self.index.hits(self, selection)

    @property
    def shifts(self) -> set[int]:
        return {run.shift for run in self.dataset.snapshot.runs_of(self.index)}

    def find(self, selection: Selection, shift: int = 0) -> Iterator[pa.Table]:
        snapshot = self.dataset.snapshot
        runs = [run for run in snapshot.runs_of(self.index) if run.shift == shift]
        for entries in snapshot.stored.segments.find(runs if self.known.any() else [], selection):
            positions = snapshot.files.positions(as_numpy(entries["file"]))
            counts = (positions >= 0) & self.known[positions]
            entries = entries.set_column(1, "file", pa.array(positions))
            yield entries if counts.all() else entries.filter(counts)

    def urls(self, files: np.ndarray) -> pa.Array:
        return self.dataset.files.table.take(files, ["url"])["url"]


class PartitionColumn:
    """A partition column. A file's folder gives the value of all its rows, whether or not the file is indexed."""

    def __init__(self, dataset: Dataset, column: ColumnRef, zone: str) -> None:
        files, name = dataset.files, column.path[0]
        if dataset.table:
            values, self._places = dataset.table.partition_values(name, files.urls), np.arange(len(files.urls))
        else:
            sources, self._places = dataset.definition.sources, as_numpy(files.folders.indices)
            partitions = (partition_in(folder, sources).values for folder in files.folders.dictionary.to_pylist())
            values = [
                partition_value(each[name.lower()], column.type, zone) if name.lower() in each else None
                for each in partitions
            ]
        self._folders = PartitionValues(column, values)
        self.known = self._folders.known[self._places] & files.present

    def might_pass(self, leaf: ColumnLeaf) -> Mask:
        return self._folders.might_pass(leaf)[self._places]

    def hits(self, selection: Selection) -> Iterator[Hits]:
        ordinals = to_ordinals(self._folders.values)
        files = np.flatnonzero(self.known & selection.contains(ordinals)[self._places])
        keys = ordinals.take(self._places[files])
        yield Hits.of(pa.table({"key": keys, "file": files, "block": whole_files(len(files))}), selection)


ProbedColumn = IndexedColumn | PartitionColumn
