"""The rows that a table has deleted from a file without rewriting it.

A log only says where they are recorded. They are loaded when the file is read, and remembered, as they never change.
"""

import zlib
from array import array
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from airflow_provider_ariadne.core.errors import BadFileError
from airflow_provider_ariadne.core.formats.parquet.footer import opened
from airflow_provider_ariadne.core.schema.arrow import schema_of
from airflow_provider_ariadne.core.schema.columns import Column, bind_columns, field_ids, project
from airflow_provider_ariadne.core.storage.base import DataFile
from airflow_provider_ariadne.core.storage.storage import Storage

if TYPE_CHECKING:
    from pyroaring import BitMap64

_VECTOR_MAGIC = b"\xd1\xd3\x39\x64"


class Deletes(Hashable, Protocol):
    def rows(self, storage: Storage, file: DataFile) -> np.ndarray:
        """The numbers of the file's rows that this deletes, in any order."""


@dataclass(frozen=True)
class InlineVector:
    """A deletion vector that is small enough for the log itself."""

    data: bytes

    def rows(self, storage: Storage, file: DataFile) -> np.ndarray:
        from pyroaring import BitMap64

        if not self.data.startswith(_VECTOR_MAGIC):
            raise BadFileError("its deletion vector is not a portable Roaring bitmap")
        return _numbers(BitMap64.deserialize(self.data[len(_VECTOR_MAGIC) :]))


@dataclass(frozen=True)
class StoredVector:
    """A deletion vector between its length and its checksum, which is how both Delta and Iceberg store one."""

    url: str
    start: int
    # With the length and the checksum.
    size: int

    def rows(self, storage: Storage, file: DataFile) -> np.ndarray:
        framed = storage.read(self.url, self.start, self.size)
        if len(framed) != self.size or zlib.crc32(framed[4:-4]) != int.from_bytes(framed[-4:], "big"):
            raise BadFileError(f"its deletion vector in {self.url} fails its checksum")
        return InlineVector(framed[4:-4]).rows(storage, file)


@dataclass(frozen=True)
class PositionDeletes:
    """A Parquet file of paths and row numbers, which may be about other data files too."""

    listed_in: DataFile
    # The data file, as the table spells it.
    path: str

    def rows(self, storage: Storage, file: DataFile) -> np.ndarray:
        positions = _positions(storage, self.listed_in)
        return _numbers(positions[self.path]) if self.path in positions else np.zeros(0, np.int64)


@dataclass(frozen=True)
class EqualityDeletes:
    """Parquet files of values. A row that has one of them in these columns is deleted; NULL equals NULL."""

    listed_in: tuple[DataFile, ...]
    # Structs among them have only the members that are compared.
    columns: tuple[Column, ...]
    # The values that the data file's partition gives some of the columns.
    constants: tuple[pa.Scalar | None, ...]

    def rows(self, storage: Storage, file: DataFile) -> np.ndarray:
        deleted = [_deleted_values(storage, each, self.columns) for each in self.listed_in]
        stored = _values(storage, file, self.columns, self.constants)
        values = pa.concat_tables([stored, *deleted])
        codes = np.zeros(len(values), np.int64)
        for column in values.columns:
            codes = _codes(pa.array(codes * len(values) + _codes(column.combine_chunks())))
        return np.flatnonzero(np.isin(codes[: len(stored)], codes[len(stored) :]))


def deleted_rows(storage: Storage, file: DataFile, deletes: tuple[Deletes, ...]) -> np.ndarray:
    """The sorted numbers of a file's deleted rows. Raises `BadFileError` if their record is damaged."""
    return _numbers(_merged(storage, file, deletes)) if deletes else np.zeros(0, np.int64)


def are_deleted(storage: Storage, file: DataFile, deletes: tuple[Deletes, ...], rows: np.ndarray) -> np.ndarray:
    """For ascending row numbers. It costs by their count, however many rows the file has lost."""
    mask = np.zeros(len(rows), bool)
    mask[rows.searchsorted(_numbers(_merged(storage, file, deletes) & _bitmap(rows)))] = True
    return mask


@lru_cache(4096)
def _merged(storage: Storage, file: DataFile, deletes: tuple[Deletes, ...]) -> "BitMap64":
    try:
        return _bitmap(np.concatenate([each.rows(storage, file) for each in deletes]))
    except FileNotFoundError as error:
        raise BadFileError(f"the record of its deleted rows is missing ({error})") from None


@lru_cache(256)
def _positions(storage: Storage, file: DataFile) -> dict[str, "BitMap64"]:
    columns = [Column("path", "string", stored_names=("file_path",)), Column("row", "long", stored_names=("pos",))]
    by_path = _values(storage, file, columns).group_by("path", use_threads=False).aggregate([("row", "list")])
    return {path.as_py(): _bitmap(rows.values.to_numpy()) for path, rows in zip(*by_path.columns, strict=True)}


@lru_cache(64)
def _deleted_values(storage: Storage, file: DataFile, columns: tuple[Column, ...]) -> pa.Table:
    return _values(storage, file, columns)


def _values(
    storage: Storage, file: DataFile, columns: Sequence[Column], constants: Sequence[pa.Scalar | None] = ()
) -> pa.Table:
    """With a column for each member of a struct."""
    with opened(storage, file) as parquet:
        bindings = bind_columns(columns, schema_of(parquet.schema_arrow), field_ids(parquet.schema_arrow))
        names = {each.stored_name for each in bindings}
        leaves = [leaf for leaf, path in enumerate(parquet.reader.column_paths) if path[0] in names]
        stored = parquet.reader.read_all(leaves, use_threads=False)
    values = pa.table([project(stored, each) for each in bindings], [each.name for each in columns])
    for place, constant in enumerate(constants):
        if constant is not None:
            values = values.set_column(place, values.field(place), pa.repeat(constant, len(values)))
    while any(map(pa.types.is_struct, values.schema.types)):
        values = values.flatten()
    return values


def _codes(values: pa.Array) -> np.ndarray:
    """Small numbers that are equal where the values are."""
    return pc.dictionary_encode(values, null_encoding="encode").indices.to_numpy().astype(np.int64)


def _bitmap(rows: np.ndarray) -> "BitMap64":
    from pyroaring import BitMap64

    return BitMap64(array("Q", rows.astype(np.uint64).tobytes()))


def _numbers(bitmap: "BitMap64") -> np.ndarray:
    return np.frombuffer(bitmap.to_array(), np.int64)
