"""An index of the words in a string column."""

from itertools import pairwise
from os.path import commonprefix

import numpy as np
import pyarrow as pa

from airflow_provider_ariadne.core.errors import InvalidArgumentError
from airflow_provider_ariadne.core.expressions.functions import before_case_change
from airflow_provider_ariadne.core.expressions.leaves import ColumnLeaf, In, InRange
from airflow_provider_ariadne.core.expressions.patterns import Like
from airflow_provider_ariadne.core.expressions.regex import NeedsText
from airflow_provider_ariadne.core.expressions.tree import ColumnRef
from airflow_provider_ariadne.core.kinds.base import ColumnIndex, Extraction, why_no_index_answers
from airflow_provider_ariadne.core.kinds.specs import Text
from airflow_provider_ariadne.core.schema.model import Schema, SparkType, describe
from airflow_provider_ariadne.core.segments import addresses
from airflow_provider_ariadne.core.segments.keys import after_prefix
from airflow_provider_ariadne.core.segments.selection import Span
from airflow_provider_ariadne.core.segments.terms import GAP, TextSearch
from airflow_provider_ariadne.core.segments.words import keys_in

# Each value is a probe of its own.
_MOST_VALUES = 100


class TextIndex(ColumnIndex[Text]):
    holds_every_key = False
    finds_keys = False

    def extraction(self, schema: Schema) -> Extraction:
        path, type_ = schema.resolve(self.name)
        if type_ != "string":
            raise InvalidArgumentError(
                f"Can't index the words of {self.name!r}: it is {describe(type_)}, and a text index takes a string "
                "with no collation. Use add_index() for whole values, or a dotted path for a struct's field."
            )
        return Extraction(type_, path)

    def segment_key_type(self, type_: SparkType) -> pa.DataType:
        return pa.large_binary()

    def entries(self, keys: pa.Array, rows: np.ndarray | None, times: pa.Array | None) -> pa.Table:
        # Splitting a block at a time keeps its words in the CPU cache, and leaves few of them to address.
        blocks = (np.arange(len(keys)) if rows is None else rows) // addresses.BLOCK_ROWS
        if (np.diff(blocks) < 0).any():
            keys, blocks = keys.take(blocks.argsort()), np.sort(blocks)
        starts = np.flatnonzero(np.diff(blocks, prepend=-1))
        found = [keys_in(keys[start:stop]) for start, stop in pairwise([*starts, len(keys)])]
        first_rows = np.repeat(blocks[starts] * addresses.BLOCK_ROWS, [*map(len, found)])
        return addresses.addressed(pa.concat_arrays([keys[:0], *found]), None if rows is None else first_rows)

    def serves(self, column: ColumnRef, at: Extraction) -> bool:
        return super().serves(before_case_change(column), at)

    def claim(self, leaf: ColumnLeaf) -> TextSearch | str:
        changes_case = before_case_change(leaf.column) != leaf.column
        # The spaces around a whole value, or at a pattern's fixed ends, show that a word starts or ends there.
        match leaf:
            case In() if len(leaf.selection.keys) > _MOST_VALUES:
                return f"a text index seeks at most {_MOST_VALUES} values. add_index({self.name!r}) would help"
            case In():
                outlines = [b" " + value + b" " for value in leaf.selection.keys.to_pylist()]
            case InRange():
                outlines = [b" " + _shared_prefix(leaf.selection)]
            case Like():
                outlines = [b"".join(it.encode() if isinstance(it, str) else GAP for it in (" ", *leaf.pattern, " "))]
            case NeedsText():
                outlines, changes_case = [*leaf.outlines], changes_case or leaf.changes_case
            case _:
                return why_no_index_answers(leaf)
        search = TextSearch.of(outlines, changes_case)
        return search if all(search.alternatives) else "the condition requires no letters or digits to look up"


def _shared_prefix(span: Span) -> bytes:
    """Return what every string in a range starts with."""
    if not (isinstance(span.low, bytes) and isinstance(span.high, bytes)):
        return b""
    if span.high_open and span.high == after_prefix(span.low):
        return span.low
    return commonprefix([span.low, span.high]) or b""
