import random
import threading

import numpy as np
import pytest

from airflow_provider_ariadne.core.lake.files import Files
from airflow_provider_ariadne.core.log import file_table
from airflow_provider_ariadne.core.log.file_table import FileRow, FileTable
from airflow_provider_ariadne.core.storage import listed
from airflow_provider_ariadne.core.storage.base import DataFile, Stat
from airflow_provider_ariadne.core.storage.listed import Listed


@pytest.mark.parametrize("ids", [[], [0], [5, 6, 9], [3, 2**31 - 2], [2**31 - 4, 2**31 - 2]])
def test_an_id_that_is_gone_has_no_position(ids):
    table = FileTable.empty().with_rows([FileRow(each, DataFile(f"/{each}", 1, "")) for each in ids])
    asked = [0, 1, 3, 4, 5, 6, 7, 9, 10, 11, *range(2**31 - 5, 2**31)]
    assert table.positions(np.array(asked, np.int32)).tolist() == [ids.index(at) if at in ids else -1 for at in asked]


def test_a_table_in_pieces_equals_one_that_is_whole(monkeypatch):
    def history(large_rows):
        monkeypatch.setattr(file_table, "_LARGE_TABLE_ROWS", large_rows)
        monkeypatch.setattr(listed, "_LONG_LIST", large_rows)
        rng, layers, seen = random.Random(0), [], []
        for step in range(30):
            table = FileTable.of(layers)
            ids = [
                *rng.sample(table.ids.tolist(), min(len(table), 4)),
                *range(step * 200, step * 200 + 200 // 5**step + 1),
            ]
            rows = [FileRow(id_, DataFile(f"/lake/p={id_ % 7}/{id_}", step, "token")) for id_ in ids[2:]]
            kept, data = table.without(ids[:2]).with_rows(rows, [1]).next_layer(layers)
            layers[kept:] = [FileTable.decode(data)]
            table = FileTable.of(layers)
            listing = {url: Stat(step, "token", 0) for url in [rows[0].file.url, table.urls[9], "/lake/\udcff"]}
            files = Files.as_listed(table, Listed.of(listing), frozenset(["/lake/p=3"]))
            some = table.at([rng.randrange(len(table)) for _ in range(20)])
            urls = ["/lake/\udcff", *(row.file.url for row in some)]
            places = [(table.position_of.get(url), Listed.of(listing).get(url)) for url in urls]
            seen.append((table.rows.to_pylist(), some, places, files.current.tolist(), files.fresh))
        return seen, table.rows["id"].num_chunks

    (in_pieces, pieces), (whole, one) = history(1), history(10**9)
    assert in_pieces == whole and pieces > one == 1


def test_decoding_leaves_nothing_for_another_thread_to_free():
    """That thread would abort the process if Python were exiting."""
    freed_by = []

    class Watched(bytearray):
        def __del__(self):
            freed_by.append(threading.get_ident())

    _, data = FileTable.empty().with_rows([FileRow(0, DataFile("/a", 1, "t"))]).next_layer([])
    for _ in range(300):
        FileTable.decode(Watched(data))
    assert freed_by == [threading.get_ident()] * 300
