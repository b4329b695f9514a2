"""What `Regular` indexes: a column's values, an array's elements or a map's entries."""

import pyarrow as pa

from airflow_provider_ariadne.core.expressions.functions import map_element
from airflow_provider_ariadne.core.expressions.leaves import ColumnLeaf
from airflow_provider_ariadne.core.expressions.tree import ColumnRef
from airflow_provider_ariadne.core.kinds.base import ColumnIndex, Extraction
from airflow_provider_ariadne.core.kinds.specs import Regular
from airflow_provider_ariadne.core.schema.model import Array, Map, Schema
from airflow_provider_ariadne.core.segments.composite import by_second_column
from airflow_provider_ariadne.core.segments.keys import keeps_ordinals, to_ordinals
from airflow_provider_ariadne.core.segments.selection import Points, Selection, Span
from airflow_provider_ariadne.core.segments.terms import TextSearch


class RegularIndex(ColumnIndex[Regular]):
    """A map's entry is stored as a composite key of its name and its value. No rows are exploded."""

    def extraction(self, schema: Schema) -> Extraction:
        match schema.resolve(self.name):
            case path, Array(element):
                return Extraction(self._key_type(element, "an element"), array=path)
            case path, Map(key, value):
                types = self._key_type(key, "a map's key"), self._key_type(value, "a map's value")
                return Extraction("binary", array=path, entry_types=types)
        return super().extraction(schema)

    def is_valid_after(self, old: Schema, new: Schema) -> bool:
        before, after = self.extraction(old), self.extraction(new)
        return (
            super().is_valid_after(old, new)
            and (bool(before.array), len(before.entry_types)) == (bool(after.array), len(after.entry_types))
            and all(map(keeps_ordinals, before.entry_types, after.entry_types))
        )

    def serves(self, column: ColumnRef, at: Extraction) -> bool:
        if not at.entry_types:
            return super().serves(column, at)
        element = map_element(column)
        return element is not None and element[0].path == at.array

    def claim(self, leaf: ColumnLeaf) -> Selection | TextSearch | str:
        values, element = super().claim(leaf), map_element(leaf.column)
        if element and isinstance(values, Points | Span):
            return by_second_column(to_ordinals(pa.array([element[1].value])), values)
        return values
