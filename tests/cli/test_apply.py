import json
import shutil

import pytest

from tests.support.lakes import numbered


@pytest.fixture
def file(tmp_path):
    for name in "abc":
        numbered(tmp_path / name, files=2)
    path = tmp_path / "indexes.yaml"
    path.write_text("indexes:\n" + "".join(f"  {name}: {{sources: {name}, columns: [id]}}\n" for name in "abc"))
    return path


def test_apply_defines_what_the_file_has_and_keeps_the_rest(ariadne, files, file, tmp_path):
    planned = ariadne("apply", file, "--dry-run")
    assert f"a: would be created\n  format parquet\n  add source {tmp_path}/a\n" in planned.out
    assert "left as they are: orders" in planned.err
    assert [each["name"] for each in ariadne("list", "--json").json] == ["orders"]
    assert ariadne("apply", file).out == planned.out.replace("would be ", "")
    added = {name: each["files_added"] for name, each in ariadne("update", "--all", "--json").json.items()}
    assert added == {"a": 2, "b": 2, "c": 2, "orders": 0}

    file.write_text("indexes: {a: {sources: a, columns: [{kind: bloom, column: id, fpr: 0.001}]}}")
    assert ariadne("apply", file, "--dry-run").out.startswith(
        "a: would be changed\n  drop column id (regular)\n  add column id (bloom, fpr=0.001)\n"
        "  To index: 2 files again for id ("
    )
    assert ariadne("apply", file, "--json").json["a"]["columns_reindexed"] == ["id"]
    assert ariadne("apply", file).out == "a: unchanged\n"
    assert len(ariadne("list", "--json").json) == 4


def test_a_mistake_in_the_file_changes_nothing_and_one_in_the_data_stops_no_other(ariadne, file):
    good = file.read_text()
    file.write_text(good.replace("sources: c", "source: c"))
    refused = ariadne("apply", file)
    assert (refused.code, ariadne("list", "--json").json) == (2, [])
    assert "Index 'c': Unknown field 'source'" in refused.err

    file.write_text(good.replace("b, columns: [id]", "b, columns: [di]"))
    partly = ariadne("apply", file)
    assert (partly.code, [each["name"] for each in ariadne("list", "--json").json]) == (2, ["a", "c"])
    assert "Error in 'b': " in partly.err and "'di'" in partly.err and "1 of 3 failed: b" in partly.err
    assert ariadne("apply", file.with_name("typo.yaml")).code == 2


def test_upkeep_of_all_goes_on_after_a_failure(ariadne, file, tmp_path):
    ariadne("apply", file), ariadne("update", "--all")
    shutil.rmtree(tmp_path / "b")
    (tmp_path / "c/f0.parquet").unlink()
    updated = ariadne("update", "--all", "--json")
    results = json.loads(updated.out)
    assert (updated.code, results["c"]["files_removed"], "lists none" in results["b"]["error"]) == (1, 1, True)
    assert len(ariadne("compact", "--all").out.splitlines()) == 3
    assert ariadne("vacuum", "--all", "--retention-hours", 0, "--json").json["c"]["files_deleted"] > 0


@pytest.mark.parametrize("command", ["update", "compact", "vacuum"])
def test_upkeep_takes_a_name_or_all(ariadne, command):
    assert ariadne(command).code == ariadne(command, "orders", "--all").code == 2


def test_create_takes_a_column_as_the_file_does(ariadne, files):
    created = ariadne("create", "orders", "--column", "{kind: bloom, column: name, fpr: 0.001}", "--json")
    assert created.json["columns"] == {"regular": ["id"], "bloom": ["name"]}
    assert "Did you mean 'column'" in ariadne("create", "orders", "--column", "{kind: range, colum: id}").err
