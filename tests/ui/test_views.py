import subprocess
import sys
import uuid
from datetime import date
from pathlib import Path

import pyarrow as pa
import pytest
from markupsafe import escape

from airflow_provider_ariadne.cli.main import main
from airflow_provider_ariadne.core import Computed, IndexCatalog, Regular
from airflow_provider_ariadne.core.errors import (
    CorruptIndexError,
    InvalidArgumentError,
    SourceNotFoundError,
    UnreadableFileError,
)
from airflow_provider_ariadne.core.log.manifest import Commit
from airflow_provider_ariadne.ui import views
from airflow_provider_ariadne.ui.chart import chart
from airflow_provider_ariadne.wording import as_commands
from tests.support.lakes import numbered, write
from tests.support.routes import preferring
from tests.support.tables import Delta


@pytest.fixture
def index(tmp_path, lake):
    catalog = IndexCatalog(tmp_path / "indexes", spark=lambda: pytest.fail("Spark was started."))
    return catalog.create("t", sources=[lake], columns=[Regular("id")])


def test_bars_stack_a_commits_files_and_share_one_scale():
    def commit(**counts):
        return Commit(1, "", "", "update", **counts)

    drawn = chart(
        [
            commit(),
            commit(file_count=5, files_added=5),
            commit(file_count=8, files_added=5, files_changed=1, files_removed=2),
        ]
    )
    assert [bar.pieces for bar in drawn.bars] == [
        (),
        (("added", 50, 50),),
        (("kept", 80, 20), ("changed", 70, 10), ("added", 20, 50), ("removed", 0, 20)),
    ]


def test_one_file_among_hundreds_shows_and_the_bar_keeps_its_height():
    [bar] = chart([Commit(1, "", "", "update", file_count=401, files_added=1)]).bars
    assert bar.pieces == (("kept", 4, 96), ("added", 0, 4))


def test_unreadable_files_come_first_with_their_cause_and_block_what_the_page_says(index, lake):
    write(lake / "good.parquet", id=[1])
    (lake / "z.parquet").write_text("not Parquet")
    with pytest.raises(UnreadableFileError):
        index.update()
    for number in range(views.MAX_FILES + 1):
        write(lake / f"{number}.parquet", id=[1])
    html = views.pending(index, brief=False)
    assert (
        html.index("z.parquet")
        < html.index(escape(index.pending().errors[f"{lake}/z.parquet"]))
        < html.index("/0.parquet")
    )
    for blocked in (index.update, lambda: index.lookup({"id": 1})):
        with pytest.raises(UnreadableFileError):
            blocked()
    index.delete_files(lake / "z.parquet")
    assert "unreadable" not in views.pending(index, brief=False)
    assert "1 file taken out" in views.index_page("ariadne_default", index)


def test_what_doesnt_exist_is_not_shown_as_well(tmp_path):
    catalog = IndexCatalog(tmp_path / "indexes")
    assert "Nothing exists at this path" in views.catalog_table("c", catalog)
    (tmp_path / "indexes").mkdir()
    assert "No index yet" in views.catalog_table("c", catalog)
    html = views.pending(catalog.create("t", sources=[tmp_path / "typo"]), brief=False)
    assert "typo</code> doesn't exist" in html and "Up to date" not in html


def test_a_computed_key_can_be_sought_before_the_first_update(catalog, lake):
    write(lake / "a.parquet", id=[1])
    catalog.create("t", sources=[lake], columns=[Computed("twice", "id * 2")])
    index = IndexCatalog(catalog.storage_path, spark=lambda: pytest.fail("Spark was started.")).get("t")
    html = views.located(index, "twice", "2")
    assert "1 of 1 file" in html and "<code>ariadne update</code> would help" in html


@pytest.mark.parametrize(
    ("advice", "expected"),
    [
        ("Restore it with update(rebuild=True).", "Restore it with `ariadne update --rebuild`."),
        ("no index. add_index('id') and update()", "no index. `ariadne create --index 'id'` and `ariadne update`"),
        ("call create() with schema='infer'", "run `ariadne create` with --schema infer"),
        ("remove_source() or delete_files()", "`ariadne remove-source` or `ariadne delete-files`"),
        ("Call drop_column_index('id'), and", "Run `ariadne drop-column` for 'id', and"),
        ("drop_column_index() or add_index()", "`ariadne drop-column` or `ariadne create --index`"),
        ("/lake/update().parquet", "/lake/update().parquet"),
    ],
)
def test_advice_names_commands(advice, expected):
    assert as_commands(advice) == expected


def test_long_lists_are_cut_and_counted(index, lake):
    for number in range(views.MAX_FILES + 3):
        write(lake / f"{number}.parquet", id=[1])
    for html in (views.pending(index, brief=False), views.located(index, "id", "1")):
        assert (html.count("</code> <span"), "and 3 more" in html) == (views.MAX_FILES, True)


def test_an_index_with_no_files_has_a_page(index):
    assert "never" in views.index_page("ariadne_default", index)
    index.add_text_index("line")
    for label in ("id", "line (text)"):
        assert "has no files" in views.located(index, label, "1")


def test_the_plugin_loads_no_app_into_tasks(tmp_path):
    code = "import sys, airflow_provider_ariadne.ui.plugin; print('loaded:', *sys.modules)"
    run = subprocess.run([sys.executable, "-c", code], env={"AIRFLOW_HOME": str(tmp_path)}, capture_output=True)
    loaded = run.stdout.decode().partition("loaded:")[2].split()
    assert "airflow.plugins_manager" in loaded, run.stderr
    assert not {"airflow_provider_ariadne.ui.app", "pyarrow", "pyspark"} & {*loaded}


def test_the_view_outlives_a_damaged_manifest_that_a_rebuild_has_replaced(index, lake, tmp_path):
    write(lake / "a.parquet", id=[1])
    version = index.update().version
    max((tmp_path / "indexes/t/log").iterdir()).write_text("garbage")
    with pytest.raises(CorruptIndexError, match="rebuild"):
        views.index_page("c", index)
    index.update(rebuild=True)
    assert f'<strong>{version}</strong> <span class="quiet">Its record is damaged' in views.index_page("c", index)


def test_a_mistyped_key_is_not_called_absent_and_an_answer_names_its_key(index, lake):
    key = uuid.UUID("0f8fad5b-d9cb-469f-a165-70867728950e")
    write(lake / "a.parquet", id=[7420], text=[str(key)], raw=[key.bytes])
    index.add_index("text"), index.add_index("raw"), index.update()
    assert "id = 7420" in views.located(index, "id", "7,420")
    for column, text in [("id", "7,42"), ("id", "1" * 20), ("id", " "), ("raw", str(key)[1:]), ("raw", key.hex[1:])]:
        with pytest.raises(InvalidArgumentError, match="is no value of id|31 hex digits"):
            views.located(index, column, text)
    for text in (str(key)[:-1], str(key).replace("-", "", 1), f"{key} ", f"{key},{key}"):
        assert "Check the key" in views.located(index, "text", text)
    for column in ("text", "raw"):
        html = views.located(index, column, str(key))
        assert ("1 of 1 file" in html, "Check the key" in html, "spread" in html) == (True, False, False)


def test_a_delta_commit_is_one_row_of_history_and_an_emptied_table_is_just_empty(tmp_path, lake, capfd):
    table = Delta(lake)
    table.append({"id": [1, 2]})
    index = IndexCatalog(tmp_path / "indexes").create("t", sources=[table.path], columns=["id"])
    index.update()
    table.delete("id > 0")
    assert main(["update", "t", "--storage-path", str(tmp_path / "indexes")]) == 0
    assert "Warning" not in capfd.readouterr().err
    assert [(each.files_added, each.files_removed) for each in index.history()] == [(0, 1), (1, 0), (0, 0)]
    assert "has no files" in views.located(index, "id", "1") and "spread" not in str(index.explain({"id": 1}))
    assert index.pending().is_empty


def test_the_list_says_in_a_few_words_that_a_source_is_gone(index, lake):
    write(lake / "a.parquet", id=[1])
    index.update()
    (lake / "a.parquet").unlink()
    assert views.pending(index, brief=True) == '<span class="tag broken">Source is gone</span>'
    with pytest.raises(SourceNotFoundError):
        views.pending(index, brief=False)


@pytest.mark.parametrize(
    ("label", "text", "shown"),
    [
        ("line (text)", "It's ${A} <b>\\ trace", r"line contains 'It\'s ${A} <b>\\ trace'"),
        ("line", "other", "line = 'other'"),
        ("tags", "1,200", "array_contains(tags, 1200)"),
        ("days", "2024-02-29", "array_contains(days, date '2024-02-29')"),
        ("labels", "pod=a=1", "labels['pod'] = 'a=1'"),
    ],
)
def test_words_elements_and_entries_can_be_sought(index, lake, label, text, shown):
    def rows(line, tag, day, pod):
        labels = pa.array([[("pod", pod)]], pa.map_(pa.string(), pa.string()))
        return {"id": [tag], "line": [line], "tags": [[tag]], "days": [[date(2024, 2, day)]], "labels": labels}

    write(lake / "a.parquet", rows("so it's ${a} <b>\\ trace id", 1200, 29, "a=1"))
    write(lake / "b.parquet", rows("other", 7, 1, "b"))
    index.add_text_index("line")
    for column in ("line", "tags", "days", "labels"):
        index.add_index(column)
    index.update()
    html = views.located(index, label, text)
    assert str(escape(shown)) in html and "1 of 2 files" in html
    assert ("b.parquet" in html) == (text == "other")
    assert f'<option value="{label}"' in views.index_page("c", index)


def test_a_key_that_included_columns_answer_still_has_its_file(index, lake):
    numbered(lake)
    IndexCatalog(Path(index.url).parent).create("t", columns=[Regular("id", include="*")]).update()
    with preferring("covering"):
        html = views.located(index, "id", "17")
    assert "1 of 5 files" in html and "f1.parquet" in html and '"tag route">covering<' in html
    assert "100%</strong>" in html and "id includes name" in views.index_page("c", index)
