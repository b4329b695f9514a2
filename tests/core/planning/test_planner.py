"""Planning against sets of rows in plain Python, with no storage and no Spark."""

import random

import numpy as np
import pytest

from airflow_provider_ariadne.core.lake.files import LakeFile
from airflow_provider_ariadne.core.lake.partitions import NO_PARTITION
from airflow_provider_ariadne.core.log.layout import Layout
from airflow_provider_ariadne.core.planning.planner import read_tasks
from airflow_provider_ariadne.core.planning.ranges import RowRanges
from airflow_provider_ariadne.core.probing.candidates import Candidates, intersection, union
from airflow_provider_ariadne.core.schema.model import Schema
from airflow_provider_ariadne.core.segments.addresses import BLOCK_ROWS, WHOLE_FILE, address_of
from airflow_provider_ariadne.core.storage.base import DataFile

FILES, BLOCKS = 4, 8
PRESENT = np.ones(FILES, bool)
EVERYTHING = {(file, block) for file in range(FILES) for block in range(BLOCKS)}


def found(*places, column="k", unindexed=()):
    """From (file, first block, last block), or (file,) for a whole one."""
    blocks = [address_of(*np.array(place[1:])[:, None])[0] if place[1:] else WHOLE_FILE for place in places]
    rows = RowRanges.at(np.array([place[0] for place in places], int), np.array(blocks, np.int32))
    return Candidates.matching([column], rows, np.array(unindexed, int), FILES)


def random_candidates(rng, depth=3):
    if depth and rng.random() < 0.7:
        parts, sets = zip(*(random_candidates(rng, depth - 1) for _ in range(rng.randint(1, 3))), strict=True)
        return rng.choice([(intersection(*parts), set.intersection(*sets)), (union(*parts), set.union(*sets))])
    if rng.random() < 0.15:
        return rng.choice([Candidates.unpruned("why", ["k"]), Candidates.abandoned(["k"], PRESENT)]), EVERYTHING
    places = [
        rng.choice([(file,), *[(file, *sorted(rng.choices(range(BLOCKS), k=2)))] * 4])
        for file in rng.choices(range(FILES), k=rng.randrange(7))
    ]
    return found(*places), {
        (file, block) for file, *span in places for block in range(BLOCKS) if not span or span[0] <= block <= span[1]
    }


@pytest.mark.parametrize("seed", range(5))
def test_tasks_hold_exactly_the_rows_that_the_probes_allow(seed):
    rng = random.Random(seed)
    for candidates, expected in (random_candidates(rng) for _ in range(100)):
        rows = candidates.rows_among(PRESENT)
        files = [LakeFile(DataFile(f"/{file}", 9, ""), Layout(Schema()), NO_PARTITION) for file in rows.files]
        assert expected == {
            (int(task.file.url[1:]), block)
            for task in read_tasks(files, rows, {}, [])
            for block in range(BLOCKS)
            if task.ranges is None or any(start <= block * BLOCK_ROWS < stop for start, stop in task.ranges)
        }


def test_each_column_gets_its_reason():
    useless = union(found((0,), column="a"), Candidates.unpruned("it has no index", ["b"]))
    choice = intersection(useless, found((1, 2, 2), (3,), unindexed=[3]))
    assert {name: (each.pruned, each.reason) for name, each in choice.reasons.items()} == {
        "a": (False, "it is under an OR with a condition that can't prune"),
        "b": (False, "it has no index"),
        "k": (
            True,
            "2 of 4 files might match, in 2 range(s) of rows; 1 of them are not yet indexed, so update() would help",
        ),
    }
    assert choice.unindexed == {3}
