"""Ships the `core` package to Spark's Python workers as a zip file."""

import atexit
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import TYPE_CHECKING

from airflow_provider_ariadne.core.engines.spark.compat import is_connect
from airflow_provider_ariadne.core.storage.folder import checksum

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_PACKAGE = "airflow_provider_ariadne"


def zip_core(folder: Path) -> Path:
    """Zip the `core` package. The name has its checksum, since Spark refuses different files with one name."""
    path = folder / f"ariadne_core_{core_checksum()}.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in _core_sources().items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return path


def core_checksum() -> str:
    return checksum(b"".join(_core_sources().values()))


@cache
def _core_sources() -> dict[str, bytes]:
    package = files(_PACKAGE)
    return dict(sorted([*_sources(package / "__init__.py", _PACKAGE), *_sources(package / "core", _PACKAGE)]))


def _sources(entry: Traversable, parent: str) -> Iterator[tuple[str, bytes]]:
    if entry.is_dir():
        for child in entry.iterdir():
            yield from _sources(child, f"{parent}/{entry.name}")
    elif entry.name.endswith(".py"):
        yield f"{parent}/{entry.name}", entry.read_bytes()


def ship_core(spark: "SparkSession") -> None:
    archive = _cached_archive()
    if is_connect(spark):
        spark.addArtifacts(str(archive), pyfile=True)
    # Under spark-submit this module was itself loaded from the archive, so it is already shipped.
    elif archive.name not in __file__:
        spark.sparkContext.addPyFile(str(archive))
        # Spark puts it on this process's path too, where it would hide the rest of the package from child processes.
        sys.path[:] = [entry for entry in sys.path if not entry.endswith(archive.name)]


@cache
def _cached_archive() -> Path:
    """Build the archive once and keep it until exit, for executors that start later."""
    folder = tempfile.mkdtemp(prefix="ariadne-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return zip_core(Path(folder))
