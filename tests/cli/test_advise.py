import shlex

from tests.support.lakes import write


def test_the_command_to_paste_creates_the_index(ariadne, lake, tmp_path, monkeypatch):
    monkeypatch.delenv("ARIADNE_STORAGE_PATH")
    source, where = lake / "it's 100% $HOME", ("--storage-path", tmp_path / "my indexes")
    for number in range(8):
        write(source / f"{number}.pq", {"-id; x": [number, number + 8], "same": [1, 1]})
    (source / "manifest").write_text("no data")
    asked = ("advise", source, "--exclude", "**/manifest", *where)
    _, *table, command = ariadne(*asked).out.splitlines()
    assert [row.split()[-3:] for row in table] == [["12%", "100%", "100%"], ["100%"] * 3]
    assert not where[1].exists()
    assert ariadne(*asked, "--json").json["command"] == command
    assert ariadne(*asked[:-2], "--json").json["command"] == command.partition(" --storage-path")[0]

    _, *words = shlex.split(command)
    assert ariadne(*words).code == ariadne("update", words[1], *where).code == 0
    assert ariadne("describe", words[1], *where, "--json").json["columns"] == {"regular": ["-id; x"]}
    assert "None of these columns is worth indexing" in ariadne(*asked, "--column", "same").out
