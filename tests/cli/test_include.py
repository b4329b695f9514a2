from tests.support.lakes import write


def test_columns_are_included_by_option_or_by_file_and_described(ariadne, lake, tmp_path):
    write(lake / "0.parquet", id=[1], total=[2.5], name=["a"])
    assert ariadne("create", "t", "--source", lake, "--index", "id", "--include", "id=total,name").code == 0
    assert ariadne("update", "t").code == 0
    assert "includes total, name" in ariadne("describe", "t").out
    assert "needs --index name" in ariadne("create", "t", "--include", "name=*").err
    file = tmp_path / "indexes.yaml"
    file.write_text(f"indexes: {{t: {{sources: [{lake}], columns: [{{kind: regular, column: id, include: [name]}}]}}}}")
    report = ariadne("apply", file, "--json").json["t"]
    assert (report["columns_reindexed"], report["files_reindexed"]) == (["id (included)"], 1)
    assert ariadne("create", "t", "--index", "id", "--include", "id=*").code == 0
    assert ariadne("describe", "t", "--json").json["column_stats"]["id"]["included"] == ["total", "name"]
