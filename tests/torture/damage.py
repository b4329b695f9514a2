"""Damages one stored file at a time."""

import random
import shutil
from unittest import mock

from airflow_provider_ariadne.core import CorruptIndexError
from airflow_provider_ariadne.core.included import segment
from airflow_provider_ariadne.core.segments import reader, writer
from tests.torture.world import World, assert_answers


def harm(path, rng):
    data = path.read_bytes()
    place = rng.randrange(len(data))
    match rng.choice(["delete", "truncate", "flip", "flip"]):
        case "delete":
            path.unlink()
        case "truncate":
            path.write_bytes(data[:place])
        case "flip":
            path.write_bytes(data[:place] + bytes([data[place] ^ 1 << rng.randrange(8)]) + data[place + 1 :])


def damage(folder, oracle, trials, seed=0):
    rng, world = random.Random(seed), World(str(folder))
    files = [world.put(number, range(number, 400, 8)) for number in range(5)]
    single = World(f"{folder}/elsewhere").put("single", [999])
    with mock.patch.object(writer, "GROUP_ENTRIES", 32):
        index = world.create()
        index.update()
        # Indexed alone, so that vacuum deletes its page map. In a shared blob it would be bytes that nothing checks.
        taken_out = world.put(5, range(5, 400, 8))
        index.update()
        index.add_file(single)
        index.delete_files(taken_out)
        index.update()
        index.vacuum(0)
    expected, home = oracle.ids(world, [*files, single]), folder / "indexes" / "t"
    shutil.copytree(home, folder / "saved")
    newest = max((home / "log").iterdir())
    targets = [newest, newest, home / "head.json", *sorted((home / "data").iterdir())]
    for _ in range(trials):
        shutil.rmtree(home)
        shutil.copytree(folder / "saved", home)
        target = rng.choice(targets)
        harm(target, rng)
        # Half the trials read segments in parts, as large ones are read.
        whole = rng.choice([0, 2**20])
        with mock.patch.object(reader, "WHOLE_BYTES", whole), mock.patch.object(segment, "WHOLE_BYTES", whole):
            for column in ("id", "name", "rank", "tag"):
                some = rng.sample(sorted(expected), rng.choice([1, 5, len(expected)]))
                try:
                    assert world.found(some, column) == dict.fromkeys(some, 1)
                    assert target != newest
                except CorruptIndexError:
                    assert target.name != "head.json"
        assert not world.index().verify().ok
        world.index().update(rebuild=True)
        assert world.found([5, 999]) == {999: 1}
        assert_answers(world, expected, rng)
        assert world.index().verify().ok
    return trials
