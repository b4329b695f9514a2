"""What `Regular` indexes: a column's values, an array's elements or a map's entries."""

from airflow_provider_ariadne.core.kinds.base import ColumnIndex, Extraction
from airflow_provider_ariadne.core.kinds.specs import Regular
from airflow_provider_ariadne.core.schema.model import Array, Map, Schema
from airflow_provider_ariadne.core.segments.keys import keeps_ordinals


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
