"""Delta and Iceberg tables, written and read by the formats' own Python libraries."""

import base64
import io
import json
import uuid
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io import OutputFile
from pyroaring import BitMap64

from airflow_provider_ariadne.core import IndexCatalog
from airflow_provider_ariadne.core.schema.arrow import schema_of, to_arrow
from airflow_provider_ariadne.core.tables.iceberg.location import StorageIO
from tests.support.lakes import assert_same, ids

_BASE85_TO_Z85 = bytes.maketrans(
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
)


class Delta:
    format, read_options = "delta", {}

    def __init__(self, folder):
        self.path = Path(folder) / "a table"

    def append(self, rows, partition_by=None):
        write_deltalake(self.path, pa.table(rows), mode="append", partition_by=partition_by, schema_mode="merge")

    def delete(self, predicate):
        DeltaTable(self.path).delete(predicate)

    def rows(self):
        rows = pa.table(DeltaTable(self.path).scan().read_all())
        # Arrow can't filter the string views that it gives.
        return rows.cast(pa.schema(to_arrow(schema_of(rows.schema))))

    def actions(self, kind):
        lines = (line for log in self._commits() for line in log.read_text().splitlines())
        return [action[kind] for action in map(json.loads, lines) if kind in action]

    def commit(self, *actions):
        (self.path / f"_delta_log/{len(self._commits()):020}.json").write_text("\n".join(map(json.dumps, actions)))

    def require(self, *features):
        versions = {"minReaderVersion": 3, "minWriterVersion": 7}
        return {"protocol": versions | {"readerFeatures": features, "writerFeatures": features}}

    def set_deleted(self, number, rows, storage="u"):
        """Commits a deletion vector for the file that was added at that place. deltalake reads but can't write one."""
        path = list(dict.fromkeys(each["path"] for each in self.actions("add")))[number]
        before = [each for each in self.actions("add") if each["path"] == path][-1]
        data, name = (1681511377).to_bytes(4, "little") + BitMap64(rows).serialize(), uuid.uuid4()
        vector = {"storageType": storage, "sizeInBytes": len(data), "cardinality": len(rows)}
        file = self.path / f"deletion_vector_{name}.bin"
        if storage == "i":
            vector["pathOrInlineDv"] = _z85(data)
        else:
            file.write_bytes(b"\1" + len(data).to_bytes(4, "big") + data + zlib.crc32(data).to_bytes(4, "big"))
            vector |= {"pathOrInlineDv": _z85(name.bytes) if storage == "u" else file.as_uri(), "offset": 1}
        after = before | {"deletionVector": vector if rows else None}
        self.commit(self.require("deletionVectors"), {"remove": before}, {"add": after})
        return file

    def _commits(self):
        return sorted(self.path.glob("_delta_log/*.json"))


class StoreIO(StorageIO):
    """Lets pyiceberg write to any store that we can."""

    def new_output(self, location):
        return _Output(location, self)


class _Output(OutputFile):
    def __init__(self, location, files):
        super().__init__(location)
        self._files = files

    def __len__(self):
        return len(self.to_input_file())

    def exists(self):
        return self.to_input_file().exists()

    def to_input_file(self):
        return self._files.new_input(self.location)

    def create(self, overwrite=False):
        return _Upload(self.location, self._files.properties["ariadne.storage"])


class _Upload(io.BytesIO):
    def __init__(self, url, storage):
        self._url, self._storage = url, storage

    def close(self):
        if not self.closed:
            self._storage.put(self._url, self.getvalue())
        super().close()


class Iceberg:
    format, read_options = "iceberg", {"guess_version": "true"}

    def __init__(self, folder, url=None, storage=None):
        self.path, self.uri = url or Path(folder) / "a table", f"sqlite:///{folder}/catalog.db"
        remote = {"py-io-impl": f"{__name__}.StoreIO", "ariadne.storage": storage} if url else {}
        self.catalog = SqlCatalog("lake", uri=self.uri, warehouse=str(folder), **remote)
        self.catalog.create_namespace("shop")

    @property
    def table(self):
        return self.catalog.load_table("shop.orders")

    def append(self, rows, partition_by=()):
        rows = pa.table(rows)
        if not self.catalog.table_exists("shop.orders"):
            with self.catalog.create_table("shop.orders", rows.schema, str(self.path)).update_spec() as spec:
                for name in partition_by:
                    spec.add_identity(name)
        elif set(rows.column_names) - {each.name for each in self.table.schema().fields}:
            self.table.update_schema().union_by_name(rows.schema).commit()
        self.table.append(rows)

    def delete(self, predicate):
        self.table.delete(predicate)

    def rows(self):
        return self.table.scan().to_arrow()


def _z85(data):
    return base64.b85encode(data, pad=True).translate(_BASE85_TO_Z85).decode()


def check_tables_in_a_store(folder, url, storage_options):
    """Both formats under the URL, with the log, the deleted rows and the pages all read from the store."""
    catalog = IndexCatalog(f"{url}/indexes", storage_options=storage_options)
    storage, chance = catalog.storage, np.random.default_rng(1)
    rows = pa.table({"id": chance.permutation(300_000), "noise": chance.random(300_000)})
    delta, iceberg = Delta(folder), Iceberg(folder, f"{url}/ice berg", storage)
    delta.append(rows)
    iceberg.append(rows)

    def upload():
        for file in sorted(each for each in delta.path.rglob("*") if each.is_file()):
            if not storage.stat(target := f"{url}/del ta/{file.relative_to(delta.path)}"):
                storage.put(target, file.read_bytes())

    upload()
    keys = {"id": [*rows["id"][:2].to_pylist(), -1]}
    indexes = [
        catalog.create(name[:3], sources=[f"{url}/{name}"], columns=["id"], read_options=table.read_options)
        for name, table in (("del ta", delta), ("ice berg", iceberg))
    ]
    for index in indexes:
        assert index.update().files_added == 1
        assert index.explain(keys).tasks[0].method == "pages"
        assert_same(index.lookup(keys), rows[:2])
    delta.set_deleted(0, [0])
    upload()
    iceberg.append({"id": [-1], "noise": [0.5]})
    assert_same(indexes[0].lookup(keys), rows[1:2])
    assert ids(indexes[1].lookup(keys)) == sorted(keys["id"])
