"""Maps each kind of column spec to its index class."""

from typing import Any

from airflow_provider_ariadne.core.kinds.base import ColumnIndex
from airflow_provider_ariadne.core.kinds.encodings.bloom import BloomIndex
from airflow_provider_ariadne.core.kinds.encodings.range import RangeIndex
from airflow_provider_ariadne.core.kinds.encodings.temporal import TemporalIndex
from airflow_provider_ariadne.core.kinds.sources.computed import ComputedIndex
from airflow_provider_ariadne.core.kinds.sources.exploded import ExplodedIndex
from airflow_provider_ariadne.core.kinds.sources.regular import RegularIndex
from airflow_provider_ariadne.core.kinds.sources.text import TextIndex
from airflow_provider_ariadne.core.kinds.specs import ColumnSpec, spec_from_json, spec_to_json

_KINDS: dict[str, type[ColumnIndex[Any]]] = {
    "regular": RegularIndex,
    "bloom": BloomIndex,
    "range": RangeIndex,
    "text": TextIndex,
    "temporal": TemporalIndex,
    "computed": ComputedIndex,
    "exploded": ExplodedIndex,
}


def new_column(id_: int, spec: ColumnSpec) -> ColumnIndex[Any]:
    kind = _KINDS[spec.kind]
    return kind(id_, spec, encoding_version=kind.newest_encoding)


def column_to_json(column: ColumnIndex[Any]) -> dict[str, Any]:
    return vars(column) | {"spec": spec_to_json(column.spec)}


def column_from_json(fields: dict[str, Any]) -> ColumnIndex[Any]:
    spec = spec_from_json(fields["spec"])
    return _KINDS[spec.kind](
        fields["id"], spec, fields["computed_type"], fields["settings"], fields.get("encoding_version", 1)
    )
