"""Segments with included columns give back exactly what was written, or raise."""

import pickle
import random
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from airflow_provider_ariadne.core import CorruptIndexError
from airflow_provider_ariadne.core.included import segment, writer
from airflow_provider_ariadne.core.included.model import Covering, IncludedColumn
from airflow_provider_ariadne.core.included.reader import IncludedReader
from airflow_provider_ariadne.core.schema.arrow import schema_of, to_arrow
from airflow_provider_ariadne.core.segments.composite import WholeKeys
from airflow_provider_ariadne.core.segments.keys import composite_ordinals, to_ordinals
from airflow_provider_ariadne.core.segments.merging import LiveIds
from airflow_provider_ariadne.core.segments.model import Run
from airflow_provider_ariadne.core.segments.selection import Points, Span
from airflow_provider_ariadne.core.segments.sorting import sort_entries
from airflow_provider_ariadne.core.storage.folder import IndexFolder
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.upkeep.verify import row_hashes

POINT = pa.struct({"x": pa.int32(), "tags": pa.list_(pa.string())})
VALUES = {
    pa.int8(): lambda r: r.randint(-128, 127),
    pa.int64(): lambda r: r.choice([-(2**63), 2**63 - 1, r.getrandbits(62)]),
    pa.int32(): lambda r: r.choice([5, 1_000_000, -77]),
    pa.int16(): lambda r: 7,
    pa.float32(): lambda r: r.random(),
    pa.float64(): lambda r: r.choice([-0.0, 0.0, float("inf"), r.random()]),
    pa.bool_(): lambda r: r.random() < 0.5,
    pa.date32(): lambda r: date(r.randint(1, 9999), 1, 1),
    pa.timestamp("us", "UTC"): lambda r: datetime(r.randint(1, 9999), 1, 1),
    pa.decimal128(9, 2): lambda r: Decimal(r.randint(-999, 999)) / 100,
    pa.decimal128(38, 0): lambda r: Decimal(r.randint(-(10**37), 10**37)),
    pa.string(): lambda r: r.choice(["", "é", "paid"]),
    pa.binary(): lambda r: r.randbytes(r.randint(0, 30)),
    pa.null(): lambda r: None,
    POINT: lambda r: {"x": r.choice([None, 3]), "tags": r.choice([None, [], [None, str(r.random())]])},
    pa.list_(pa.list_(pa.int64())): lambda r: [[1, None], None, []][: r.randint(0, 3)],
    pa.list_(pa.binary()): lambda r: [bytes([r.randrange(200)]) * 500] * (r.random() < 0.3),
    pa.list_(pa.int8()): lambda r: [],
    pa.map_(pa.string(), POINT): lambda r: [(str(n), r.choice([None, {"x": n}])) for n in range(r.randint(0, 2))],
}
KEYS = {
    "dense": lambda r, n: pa.array(r.sample(range(n + 50), n), pa.int32()),
    "extreme": lambda r, n: pa.array([-(2**63), 2**63 - 1, *(r.getrandbits(64) - 2**63 for _ in range(n))][:n]),
    "skewed": lambda r, n: pa.array([r.choice([7, None, r.randint(0, 300)]) for _ in range(n - 1)] + [7]),
    "text": lambda r, n: pa.array([f"{'x' * 300 * (key % 2)}{key}" for key in r.sample(range(n + 50), n)]),
    "bytes": lambda r, n: pa.array([bytes(r.choices([0, 1, 255], k=r.randint(0, 4))) for _ in range(n)]),
    "float": lambda r, n: pa.array([r.choice([0.0, -0.0, r.random()]) for _ in range(n)]),
}


class Stored:
    def __init__(self, folder, columns, key_count=1):
        schema = schema_of(pa.table(columns).schema)
        self.rows = pa.table(columns).cast(pa.schema(to_arrow(schema)))
        self.paths = [(name,) for name in schema.names]
        covering = Covering(2, 1, tuple(map(IncludedColumn, self.paths, schema.fields)), key_count)
        numbers = np.arange(len(self.rows))
        self.entries = sort_entries(
            pa.concat_tables(
                covering.entries(file, rows, [each.combine_chunks() for each in self.rows.take(rows).columns])
                for file in range(3)
                for rows in [numbers[file::3]]
            )
        )
        self.run = Run(2, writer.write_included(folder, [self.entries]), base=10)
        self.reader = pickle.loads(pickle.dumps(IncludedReader(folder, covering, (self.run,))))

    def find(self, selection, **options):
        """Return the matching rows' numbers, after checking their values."""
        rows = []
        for found in self.reader.find(selection, self.paths, with_positions=True, **options):
            assert pa.table(found.columns, self.rows.column_names).equals(self.rows.take(found.rows))
            assert (found.files == 10 + found.rows % 3).all()
            rows += found.rows.tolist()
        assert len({*rows}) == len(rows) <= self.reader.estimate(selection, self.paths).rows
        return sorted(rows)


@pytest.fixture(params=["mapped", "fetched"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SEGMENT_BYTES", 300_000)
    monkeypatch.setattr(segment, "WHOLE_BYTES", 2000)
    monkeypatch.setattr(segment, "is_local", lambda _: request.param == "mapped")
    return IndexFolder(Storage(), str(tmp_path))


def random_values(r, count):
    return {
        f"c{place}": pa.array([None if r.random() < nulls else value(r) for _ in range(count)], type_)
        for place, (type_, value) in enumerate(VALUES.items())
        for nulls in [r.choice([0, 0, 0.3, 1])]
    }


@pytest.mark.parametrize("count", [1, 2500])
@pytest.mark.parametrize("kind", KEYS)
def test_every_selection_finds_its_rows_with_values_of_every_type(folder, kind, count):
    r = random.Random(f"{kind}{count}")
    keys = KEYS[kind](r, count)
    stored = Stored(folder, {"key": keys} | random_values(r, count))
    held = {row: key for row, key in enumerate(to_ordinals(keys).to_pylist()) if key is not None}
    known = [*held.values(), *to_ordinals(KEYS[kind](r, 200)).drop_null().to_pylist()]
    for size in (1, 5, 600):
        points = Points.of(pa.array(r.choices(known, k=size), to_ordinals(keys).type))
        wanted = {*points.keys.to_pylist()}
        assert stored.find(points, release=size == 5) == [row for row, key in held.items() if key in wanted]
    for _ in range(6):
        span = Span(*(r.choice([None, *r.choices(known, k=3)]) for _ in "lh"), r.random() < 0.5, r.random() < 0.5)
        assert stored.find(span) == np.flatnonzero(span.contains(to_ordinals(keys))).tolist()
    assert stored.find(Span(), live=LiveIds.of(np.array([10, 12]))) == [row for row in held if row % 3 != 1]
    scanned = pa.concat_tables(stored.reader.scan(stored.run)).drop_columns("file")
    assert scanned.equals(stored.entries.drop_columns("file"))
    assert (row_hashes(scanned) == row_hashes(stored.entries.drop_columns("file"))).all()


def test_a_composite_key_is_found_whole_or_by_its_first_column(folder):
    first, second = [n // 100 for n in range(3000)], [None if n % 9 == 0 else str(n % 50) for n in range(3000)]
    stored = Stored(folder, {"a": pa.array(first), "b": pa.array(second)}, key_count=2)
    assert stored.find(Points.of(pa.array([3, 29, 99]))) == [*range(300, 400), *range(2900, 3000)]
    assert stored.find(Span(3, 5, low_open=True)) == [*range(400, 600)]
    whole = composite_ordinals([pa.array([3]), to_ordinals(pa.array(["7"]))])
    assert stored.find(WholeKeys(whole)) == [307, 357]


@pytest.mark.parametrize("kind", ["dense", "text"])
def test_damage_anywhere_raises_or_changes_nothing(folder, kind):
    r = random.Random(1)
    keys = KEYS[kind](r, 900)
    stored = Stored(folder, {"key": keys} | random_values(r, 900))
    points = Points.of(to_ordinals(keys[:3]))
    expected, path = stored.find(points), Path(folder.url, stored.run.segments[0].blob.path)
    intact = path.read_bytes()
    for position in range(0, len(intact), len(intact) // 25):
        path.write_bytes(intact[:position] + b"\xa5" * 64 + intact[position + 64 :])
        segment.OPEN_SEGMENTS.clear()
        try:
            assert stored.find(points) == expected
        except CorruptIndexError:
            continue
        with pytest.raises(CorruptIndexError):
            stored.find(Span())


def test_a_file_that_changes_after_it_was_checked_is_checked_again(tmp_path):
    stored = Stored(IndexFolder(Storage(), str(tmp_path)), {"key": np.arange(90_000), "value": np.arange(90_000) ** 2})
    path = tmp_path / stored.run.segments[0].blob.path
    assert len(stored.find(Span())) == 90_000
    for damage in (
        lambda: path.write_bytes(b"\1" * 99 + path.read_bytes()[99:]),
        lambda: path.write_bytes(b""),
        path.unlink,
    ):
        damage()
        with pytest.raises(CorruptIndexError):
            stored.find(Span())
