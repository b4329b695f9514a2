"""Operations on Arrow arrays that follow Spark's rules for nested values."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.schema.model import Path


def flat(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return the values as one contiguous array."""
    if isinstance(values, pa.Array):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def conform(values: pa.Array, type_: pa.DataType) -> pa.Array:
    """Cast as Spark's reader does: struct fields match without case, and missing ones become NULL."""
    if values.type == type_:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), type_)
    if values.type in (pa.binary(), pa.large_binary(), pa.binary_view()) and type_ == pa.string():
        # Spark's strings need not be valid UTF-8.
        return values.cast(pa.binary()).view(type_)
    if pa.types.is_duration(values.type) and not pa.types.is_duration(type_):
        return values.view(pa.int64()).cast(type_)
    if isinstance(values, pa.ExtensionArray):
        return conform(values.storage, type_)
    if isinstance(values, pa.DictionaryArray):
        return conform(values.dictionary, type_).take(values.indices)
    if pa.types.is_struct(type_):
        # A DataFrame's struct may have two fields that differ only in case.
        exact = {each.name: values.field(place) for place, each in enumerate(values.type)}
        found, missing = {name.lower(): field for name, field in exact.items()}, pa.nulls(len(values))
        fields = [conform(exact.get(it.name, found.get(it.name.lower(), missing)), it.type) for it in type_]
        return with_members(values, type_, fields)
    if pa.types.is_map(type_):
        keys, items = conform(values.keys, type_.key_type), conform(values.items, type_.item_type)
        return with_members(values, type_, [keys, items])
    if pa.types.is_list(type_):
        if not pa.types.is_list(values.type):
            offsets = np.append(0, _lengths(values).cumsum()).astype(np.int32)
            values = pa.ListArray.from_arrays(offsets, values.flatten(), mask=values.is_null())
        return with_members(values, type_, [conform(values.values, type_.value_type)])
    return values.cast(type_)


def with_members(values: pa.Array, type_: pa.DataType, members: Sequence[pa.Array]) -> pa.Array:
    """Rebuild a nested array as `type_`, with new fields, elements, or keys and values. Its NULLs stay."""
    if pa.types.is_struct(type_):
        return pa.StructArray.from_arrays(members, fields=list(type_), mask=values.is_null())
    # A copy, because Arrow refuses a mask beside sliced offsets.
    offsets = pa.array(values.offsets.to_numpy().copy())
    array_class = pa.MapArray if pa.types.is_map(type_) else pa.ListArray
    return array_class.from_arrays(offsets, *members, type_, mask=values.is_null())


def leaf_arrays(arrays: Iterable[pa.Array]) -> Iterator[pa.Array]:
    """Yield the scalar arrays inside these arrays, in Parquet's column order."""
    for array in arrays:
        if not array.type.num_fields:
            yield array
        elif pa.types.is_struct(array.type):
            yield from leaf_arrays(array.flatten())
        elif pa.types.is_map(array.type):
            yield from leaf_arrays([array.values[array.offsets[0].as_py() : array.offsets[-1].as_py()]])
        else:
            yield from leaf_arrays([array.flatten()])


def _lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def follow(values: pa.Array | pa.ChunkedArray, path: Path) -> pa.Array:
    """Return a struct's field at any depth. It is NULL wherever a struct above it is."""
    for name in path:
        values = pc.struct_field(values, values.type.get_field_index(name))
    return flat(values)


def column_at(rows: pa.Table, path: Path) -> pa.Array:
    """Return a column, or a field within it."""
    return follow(rows[path[0]], path[1:])


def key_at(rows: pa.Table, paths: Sequence[Path]) -> pa.Array:
    """Return a key's column, or a struct of its columns if it has several."""
    parts = [column_at(rows, path) for path in paths]
    return pa.StructArray.from_arrays(parts, [*map(str, range(len(parts)))]) if len(parts) > 1 else parts[0]


def elements_of(lists: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Flatten lists, and return each element's row number with the elements. Those of maps are their entries."""
    if pa.types.is_map(lists.type):
        lists = lists.view(pa.list_(lists.type.field(0)))
    return np.repeat(np.arange(len(lists)), _lengths(lists)), pc.list_flatten(lists)


def value_sizes(values: pa.Array) -> np.ndarray:
    """Return about how many bytes each value takes."""
    type_ = values.type
    if type_ in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        return pc.binary_length(values).fill_null(0).to_numpy().astype(np.int64) + 4
    if pa.types.is_struct(type_):
        return sum(map(value_sizes, values.flatten()), np.zeros(len(values), np.int64))
    if pa.types.is_list(type_) or pa.types.is_large_list(type_) or pa.types.is_map(type_):
        parents, elements = elements_of(values)
        return np.bincount(parents, value_sizes(elements), len(values)).astype(np.int64) + 4
    return np.full(len(values), values.nbytes // max(len(values), 1))
