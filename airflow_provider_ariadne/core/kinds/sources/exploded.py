"""An exact index over the elements of an array, or over one field of each."""

from airflow_provider_ariadne.core.errors import ColumnNotFoundError, InvalidArgumentError
from airflow_provider_ariadne.core.kinds.base import ColumnIndex, Extraction
from airflow_provider_ariadne.core.kinds.specs import Exploded
from airflow_provider_ariadne.core.schema.model import Array, Schema, describe, find_path


class ExplodedIndex(ColumnIndex[Exploded]):
    def extraction(self, schema: Schema) -> Extraction:
        self._require_new_name(schema)
        array, type_ = schema.resolve(self.spec.array_column)
        if not isinstance(type_, Array):
            raise InvalidArgumentError(
                f"Can't explode {self.spec.array_column!r}: it is {describe(type_)}, not an array."
            )
        element = type_.element
        found = find_path(element, self.spec.field_path) if self.spec.field_path else ((), element)
        if found is None:
            raise ColumnNotFoundError(
                f"The elements of {self.spec.array_column!r} have no field {self.spec.field_path!r}. "
                f"They are {describe(element)}."
            )
        return Extraction(self._key_type(found[1]), found[0], array)
