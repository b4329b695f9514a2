"""A segment's directory, which says where each value is. It is stored as MessagePack after the body.

The body has one fixed-size record for each entry, in key order. A record packs the entry's numbers as bit fields, so a
lookup touches one place. Text and the elements of arrays lie in regions of their own, behind Arrow's offsets.
"""

from msgspec import Struct

# A bit field is read as one 64-bit word, so this many bytes follow the last record.
WORD_BYTES = 8


class Bits(Struct, omit_defaults=True):
    """An integer in each record: `base` plus the field, or else the `dictionary`'s int64 at that position."""

    offset: int = 0
    width: int = 0
    base: int = 0
    dictionary: bytes = b""


class Records(Struct):
    start: int
    stride: int
    count: int


class StoredColumn(Struct, omit_defaults=True):
    """How one column, struct field or array element is stored."""

    # None if no value is NULL.
    is_valid: Bits | None = None
    # The value, the two halves of a decimal, or the code of dictionary-encoded text.
    numbers: list[Bits] = []
    # Text and arrays: where the `count + 1` int32 offsets start. Text's bytes follow them.
    offsets: int = 0
    count: int = 0
    # A small dictionary's offsets and bytes, which are then not in the body.
    dictionary: bytes = b""
    # A struct's fields, which are in the same records, or an array's element, which is in `elements`.
    children: list["StoredColumn"] = []
    elements: Records | None = None

    @property
    def lies_outside_records(self) -> bool:
        return bool(self.count and not self.dictionary) or any(each.lies_outside_records for each in self.children)


class Directory(Struct):
    records: Records
    # A block is 2 to this power records. `fences` has each block's first key: int64, or offsets and bytes.
    block_bits: int
    fences: bytes
    # An integer key is stored as its distance from its block's fence.
    key: StoredColumn
    key_bytes: int
    most_rows_per_key: int
    # The least and the greatest file id.
    file_bounds: tuple[int, int]
    file: Bits
    row: Bits
    # The values' Arrow schema, and the size of each column when it is decoded.
    schema: bytes
    columns: list[StoredColumn]
    column_bytes: list[int]
    # One uint64 for each chunk of the body.
    checksums: bytes
