import pytest

from airflow_provider_ariadne.core.lake import files as lake_files
from tests.support.routes import preferring
from tests.support.spark import start_spark


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    session = start_spark(tmp_path_factory.mktemp("warehouse"))
    yield session
    session.stop()


@pytest.fixture(autouse=True)
def usual_sizes(monkeypatch):
    """The torture scenarios lower this one for their whole process."""
    monkeypatch.setattr(lake_files, "LEAST_ADDRESSED_BYTES", lake_files.LEAST_ADDRESSED_BYTES)


@pytest.fixture
def small_blocks(monkeypatch):
    """Small files get addresses and page maps, and their rows are handed to Spark."""
    monkeypatch.setattr(lake_files, "LEAST_ADDRESSED_BYTES", 0)
    with preferring("pages"):
        yield


@pytest.fixture
def lake(tmp_path):
    folder = tmp_path / "lake"
    folder.mkdir()
    return folder


@pytest.fixture
def catalog(tmp_path, spark):
    from airflow_provider_ariadne.core import IndexCatalog

    return IndexCatalog(tmp_path / "indexes", spark=spark)


@pytest.fixture
def set_conf(spark):
    """Changes a setting of the shared session for one test."""
    before = {}

    def set_(name, value):
        before.setdefault(name, spark.conf.get(name))
        spark.conf.set(name, value)

    yield set_
    for name, value in before.items():
        spark.conf.set(name, value)
