"""The rows that a table has deleted from a data file without rewriting it.

The log only points to deletion vectors and delete files. They are loaded when the data file is first read, and cached,
since they never change.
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

from airflow_provider_ariadne.core.errors import BadFileError, UnreadableFileError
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
        """Return the numbers of the rows that this deletes from the file, in any order."""


@dataclass(frozen=True)
class InlineVector:
    """A deletion vector that is stored in the log itself."""

    data: bytes

    def rows(self, storage: Storage, file: DataFile) -> np.ndarray:
        from pyroaring import BitMap64

        if not self.data.startswith(_VECTOR_MAGIC):
            raise BadFileError("its deletion vector is not a portable Roaring bitmap")
        return _to_numpy(BitMap64.deserialize(self.data[len(_VECTOR_MAGIC) :]))


@dataclass(frozen=True)
class StoredVector:
    """A deletion vector in a file, where both formats put its length before it and its checksum after it."""

    url: str
    start: int
    # Includes the length and the checksum.
    size: int

    def rows(self, storage: Storage, file: DataFile) -> np.ndarray:
        framed = storage.read(self.url, self.start, self.size)
        if len(framed) != self.size or zlib.crc32(framed[4:-4]) != int.from_bytes(framed[-4:], "big"):
            raise BadFileError(f"its deletion vector in {self.url} fails its checksum")
        return InlineVector(framed[4:-4]).rows(storage, file)


@dataclass(frozen=True)
class PositionDeletes:
    """An Iceberg position delete file: paths and row numbers, possibly of several data files."""

    delete_file: DataFile
    # The data file's path, exactly as the table's metadata writes it.
    path: str

    def rows(self, storage: Storage, file: DataFile) -> np.ndarray:
        positions = _read_position_deletes(storage, self.delete_file)
        return _to_numpy(positions[self.path]) if self.path in positions else np.zeros(0, np.int64)


@dataclass(frozen=True)
class EqualityDeletes:
    """Iceberg equality delete files, which delete each row that has one of their values. NULL equals NULL."""

    delete_files: tuple[DataFile, ...]
    # The columns to compare. A struct has only its compared fields.
    columns: tuple[Column, ...]
    # For each of the columns, the data file's partition value if it has one.
    constants: tuple[pa.Scalar | None, ...]

    def rows(self, storage: Storage, file: DataFile) -> np.ndarray:
        deleted = [_read_equality_deletes(storage, each, self.columns) for each in self.delete_files]
        stored = _read_columns(storage, file, self.columns, self.constants)
        values = pa.concat_tables([stored, *deleted])
        codes = np.zeros(len(values), np.int64)
        for column in values.columns:
            codes = _dictionary_codes(pa.array(codes * len(values) + _dictionary_codes(column.combine_chunks())))
        return np.flatnonzero(np.isin(codes[: len(stored)], codes[len(stored) :]))


def deleted_rows(storage: Storage, file: DataFile, deletes: tuple[Deletes, ...]) -> np.ndarray:
    """Return the sorted numbers of a file's deleted rows. Raise `BadFileError` if they can't be loaded."""
    return _to_numpy(_deleted_bitmap(storage, file, deletes)) if deletes else np.zeros(0, np.int64)


def are_deleted(storage: Storage, file: DataFile, deletes: tuple[Deletes, ...], rows: np.ndarray) -> np.ndarray:
    """Return a mask of the deleted ones among ascending row numbers. The cost follows `rows`, not the deletes."""
    mask = np.zeros(len(rows), bool)
    mask[rows.searchsorted(_to_numpy(_deleted_bitmap(storage, file, deletes) & _to_bitmap(rows)))] = True
    return mask


@lru_cache(4096)
def _deleted_bitmap(storage: Storage, file: DataFile, deletes: tuple[Deletes, ...]) -> "BitMap64":
    try:
        return _to_bitmap(np.concatenate([each.rows(storage, file) for each in deletes]))
    except BadFileError as error:
        cause = str(error)
    except FileNotFoundError as error:
        cause = f"the record of its deleted rows is missing ({error})"
    raise UnreadableFileError(f"Can't read {file.url}: {cause}.", {file.url: cause})


@lru_cache(256)
def _read_position_deletes(storage: Storage, file: DataFile) -> dict[str, "BitMap64"]:
    columns = [Column("path", "string", stored_names=("file_path",)), Column("row", "long", stored_names=("pos",))]
    by_path = _read_columns(storage, file, columns).group_by("path", use_threads=False).aggregate([("row", "list")])
    return {path.as_py(): _to_bitmap(rows.values.to_numpy()) for path, rows in zip(*by_path.columns, strict=True)}


def _read_columns(
    storage: Storage, file: DataFile, columns: Sequence[Column], constants: Sequence[pa.Scalar | None] = ()
) -> pa.Table:
    """Read these table columns from a Parquet file, with structs flattened."""
    with opened(storage, file) as parquet:
        bindings = bind_columns(columns, schema_of(parquet.schema_arrow), tuple(field_ids(parquet.schema_arrow)))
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


_read_equality_deletes = lru_cache(64)(_read_columns)


def _dictionary_codes(values: pa.Array) -> np.ndarray:
    """Dictionary-encode the values, NULL included, so that rows can be compared as integers."""
    return pc.dictionary_encode(values, null_encoding="encode").indices.to_numpy().astype(np.int64)


def _to_bitmap(rows: np.ndarray) -> "BitMap64":
    from pyroaring import BitMap64

    return BitMap64(array("Q", rows.astype(np.uint64).tobytes()))


def _to_numpy(bitmap: "BitMap64") -> np.ndarray:
    return np.frombuffer(bitmap.to_array(), np.int64)
