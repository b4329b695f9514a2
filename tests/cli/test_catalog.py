import shutil
from pathlib import Path

from airflow_provider_ariadne.core import IndexCatalog
from tests.support.lakes import numbered, write


def test_the_life_of_an_index(ariadne, lake):
    assert ariadne("list", "--json").json == []
    files = numbered(lake)
    create = ("create", "orders", "--source", lake, "--index", "id")
    assert "Created index 'orders'" in ariadne(*create).out
    assert "has that definition already" in ariadne(*create).out
    assert ariadne("update", "orders").out == "Index 'orders' has 5 files: 5 added, 0 changed, 0 removed.\n"
    assert ariadne("list").out.splitlines()[1].split()[:4] == ["orders", "parquet", "id", "5"]

    write(lake / "late.parquet", id=[99], name=["late"])
    Path(files[0]).unlink()
    assert "1 new, 1 removed" in ariadne("describe", "orders").out
    assert ariadne("update", "orders", "--quiet-period", 3600, "--json").json["files_added"] == 0
    assert ariadne("update", "orders", "--json").json["files_added"] == 1
    described = ariadne("describe", "orders", "--json").json
    assert (described["file_count"], set(described["pending"].values())) == (5, {0})

    assert ariadne("compact", "orders", "--json").json["segments_after"] == 1
    assert ariadne("vacuum", "orders", "--json").json["files_deleted"] == 0
    assert ariadne("vacuum", "orders", "--retention-hours", 0, "--json").json["files_deleted"] > 0
    assert ariadne("verify", "orders", "--json").json == {"ok": True, "problems": [], "files_checked": 5}
    assert ariadne("remove", "orders", "--yes", "--json").json == {"removed": True}
    assert ariadne("list", "--json").json == []
    assert len(list(lake.iterdir())) == 5


def test_every_kind_of_column_can_be_asked_for(ariadne, lake):
    created = ariadne(
        *("create", "events", "--source", lake, "--format", "json", "--read-option", "multiLine=true", "--json"),
        *("--schema", "a INT, b INT, c INT, d INT, at TIMESTAMP, tags ARRAY<INT>, items ARRAY<STRUCT<sku: INT>>"),
        *("--index", "a", "--bloom", "b", "--range", "c", "--temporal", "d=at", "--computed", "odd=a % 2 = 1"),
        *("--exploded", "tag=tags", "--exploded", "sku=items:sku"),
    ).json
    assert created["format"] == "json"
    assert created["columns"] == {
        **{"regular": ["a"], "bloom": ["b"], "range": ["c"]},
        **{"temporal": ["d"], "computed": ["odd"], "exploded": ["tag", "sku"]},
    }


def test_a_mistyped_source_is_pointed_out(ariadne, lake):
    ariadne("create", "orders", "--source", lake / "ordres", "--index", "id")
    assert "ordres of index 'orders' doesn't exist" in ariadne("update", "orders").err
    assert "ordres (doesn't exist)" in ariadne("describe", "orders").out
    (lake / "ordres").mkdir()
    assert f"Found no parquet file in: {lake}/ordres" in ariadne("update", "orders").err


def test_an_index_whose_source_is_gone_is_still_described(ariadne, files, lake):
    shutil.rmtree(lake)
    described = ariadne("describe", "orders", "--json")
    assert (described.json["file_count"], described.json["pending"]) == (5, None)
    assert str(lake) in described.err


def test_a_loss_of_files_can_be_confirmed(ariadne, files, lake):
    assert ariadne("delete-files", "orders", *files[:2]).out == "Took 2 files out of index 'orders'.\n"
    assert ariadne("lookup", "orders", "id=7", "id=27", "--select", "id", "--json").json == [{"id": 27}]
    shutil.rmtree(lake)
    assert "`ariadne remove-source`" in ariadne("update", "orders").err
    assert ariadne("remove-source", "orders", lake, "--json").json["sources"] == []
    assert ariadne("update", "orders", "--json").json["file_count"] == 0


def test_verify_names_damage_and_a_rebuild_mends_it(ariadne, files, tmp_path):
    for path in (tmp_path / "indexes").rglob("*.parquet"):
        path.write_bytes(b"damaged")
    verified = ariadne("verify", "orders")
    assert (verified.code, verified.err) == (4, "Error: Index 'orders' has 1 problem.\n")
    assert ariadne("update", "orders", "--rebuild").code == 0
    assert ariadne("verify", "orders").code == 0


def test_a_damaged_index_hides_no_other_and_can_be_removed(ariadne, files, tmp_path, lake):
    IndexCatalog(tmp_path / "indexes").create("broken", sources=[lake])
    for manifest in (tmp_path / "indexes/broken").rglob("*.json"):
        manifest.write_text("{}")
    listed = ariadne("list")
    assert (listed.code, "orders" in listed.out, "broken" in listed.err) == (4, True, True)
    assert ariadne("remove", "broken", "--yes").code == 0
    assert ariadne("list").code == 0


def test_the_command_is_the_definition(ariadne, files, lake):
    (lake / "manifest").write_text("no data")
    create = ("create", "orders", "--source", lake, "--exclude", "manifest", "--bloom", "name")
    assert "doesn't name: column id. That stays, unless --sync" in ariadne(*create).err
    assert ariadne(*create, "--sync", "--json").json["columns"] == {"bloom": ["name"]}
    assert ariadne("create", "orders", "--sync").code == 2
    assert ariadne("drop-column", "orders", "NAME", "--json").json["columns"] == {}
    assert ["Excluded", "manifest"] in map(str.split, ariadne("describe", "orders").out.splitlines())


def test_files_are_taken_out_and_added_again(ariadne, files):
    ariadne("delete-files", "orders", files[0])
    assert ["Taken", "out", files[0]] in map(str.split, ariadne("describe", "orders").out.splitlines())
    assert ariadne("lookup", "orders", "id=1", "--json").json == []
    assert ariadne("add-files", "orders", files[0]).code == 0
    assert len(ariadne("lookup", "orders", "id=1", "--json").json) == 1


def test_a_schema_is_pinned_and_let_go(ariadne, lake):
    write(lake / "0.parquet", id=[1], extra=[2])
    ariadne("create", "t", "--source", lake, "--schema", "id BIGINT")
    ariadne("update", "t")
    assert ["Left", "out", "extra"] in map(str.split, ariadne("describe", "t").out.splitlines())
    assert not ariadne("create", "t", "--schema", "infer", "--json").json["is_schema_pinned"]
    write(lake / "1.parquet", id=[2], more=[3])
    assert "more" in ariadne("update", "t").out.partition("Schema: ")[2]


def test_a_text_index_is_created_used_and_dropped(ariadne, files):
    assert (
        ariadne("create", "orders", "--text", "name", "--index", "name").code == ariadne("update", "orders").code == 0
    )
    assert "reads 1 of 5 files" in ariadne("explain", "orders", "--where", "name ILIKE '%N42%'").out
    assert "no longer has a text column index on name" in ariadne("drop-column", "orders", "name", "--kind", "text").out
    assert "`ariadne create --text 'name'`" in ariadne("explain", "orders", "--where", "name LIKE '%42%'").out
