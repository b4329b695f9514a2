"""Finds the caller's Spark session, or starts one when work needs it."""

import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import tzinfo
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from airflow_provider_ariadne.core.engines.spark.compat import (
    SPARK_4_DEFAULTS,
    all_settings,
    is_connect,
    is_spark_3,
    mixed_versions,
    require_matching_pyspark,
    require_supported,
)
from airflow_provider_ariadne.core.errors import SparkUnavailableError
from airflow_provider_ariadne.core.forks import require_usable
from airflow_provider_ariadne.core.schema.zones import TIME_ZONE, is_disputed, zone_named
from airflow_provider_ariadne.core.storage.options import azure_bucket
from airflow_provider_ariadne.core.storage.storage import Storage
from airflow_provider_ariadne.core.storage.urls import is_local, split_bucket

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


_EMBEDDED = {
    "spark.master": "local[*]",
    "spark.app.name": "ariadne",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.memory": "2g",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}
_starting = threading.RLock()


def spark_url(url: str, storage: Storage) -> str:
    if url.startswith("az://"):
        bucket, key = split_bucket(url)
        return f"{azure_bucket(bucket, storage.options)}/{key}"
    return "s3a" + url.removeprefix("s3") if url.startswith("s3://") else url


def active_session() -> "SparkSession | None":
    if "pyspark.sql" not in sys.modules:
        return None
    from pyspark.errors import PySparkRuntimeError
    from pyspark.sql import SparkSession

    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        return None


def start_embedded(conf: Mapping[str, str] = {}) -> "SparkSession":
    java = os.path.join(os.environ["JAVA_HOME"], "bin", "java") if os.environ.get("JAVA_HOME") else "java"
    if not shutil.which(java):
        raise SparkUnavailableError(
            "This needs Spark, and Java is missing. Install Java 17 or newer, or set JAVA_HOME."
        )
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.config(map={**_EMBEDDED, **(SPARK_4_DEFAULTS if is_spark_3() else {}), **conf})
    # Launch in a thread, because an interrupt during the launch would leave an orphaned JVM.
    with _starting, ThreadPoolExecutor(1) as launcher:
        session = launcher.submit(builder.getOrCreate).result()
    if "PYSPARK_PYTHON" not in os.environ and not is_cluster(session):
        # Spark would take the first python3 on the path, which may lack our dependencies.
        session.sparkContext.pythonExec = sys.executable
    return SparkSession.builder.getOrCreate()


@contextmanager
def explaining_spark(reason: str) -> Iterator[None]:
    """Say why Spark is needed, if it can't start."""
    try:
        yield
    except SparkUnavailableError as error:
        error.args = (f"{error} Spark is needed as {reason}.",)
        raise


def is_cluster(spark: "SparkSession") -> bool:
    return not (spark.conf.get("spark.master", "") or "").startswith("local")


def setting_of(spark: "SparkSession | None", name: str) -> str:
    """Return a session's setting or, given no session, the value that an embedded one would have."""
    if spark is not None:
        value = spark.conf.get(name) or ""
    elif name == TIME_ZONE:
        import pendulum

        value = pendulum.now().timezone_name or "UTC"
    else:
        value = SPARK_4_DEFAULTS.get(name, "false")
    return "UTC" if name == TIME_ZONE and value in ("Etc/UTC", "GMT", "Z", "+00:00") else value


def separate_session(spark: "SparkSession", settings: Mapping[str, str]) -> "SparkSession":
    """Clone a session with some settings overridden. The original may be in use by other threads."""
    if not hasattr(spark, "newSession"):
        raise SparkUnavailableError(
            f"This needs a session with the settings {dict(settings)}, and this Spark Connect client can't open one. "
            "Upgrade pyspark, or use a classic session."
        )
    separate = spark.newSession()
    inherited = all_settings(separate)
    for name, value in (all_settings(spark) | dict(settings)).items():
        if inherited.get(name) != value and (name.startswith("fs.") or separate.conf.isModifiable(name)):
            separate.conf.set(name, value)
    return separate


class SparkProvider:
    """Gives out the Spark session, starting it lazily and configuring its credentials for each bucket."""

    def __init__(
        self, given: "SparkSession | Callable[[], SparkSession] | None", storage: Storage, cluster: bool = False
    ) -> None:
        self._given, self._storage, self._cluster = given, storage, cluster
        self._configured: WeakKeyDictionary[SparkSession, set[str]] = WeakKeyDictionary()
        self._lock = threading.RLock()
        self._expected_zone = ""
        if self.running() is None:
            mixed_versions()

    def __reduce__(self) -> tuple[Any, ...]:
        # Spark Connect pickles a stream's function, which then gets its session from each batch.
        return SparkProvider, (None, self._storage)

    def pinned(self) -> "SparkProvider":
        """Return a provider that gives this thread's active session, if there is one, to other threads too."""
        session = None if self._given else active_session()
        return SparkProvider(session, self._storage, self._cluster) if session else self

    def running(self) -> "SparkSession | None":
        """Return the session if it is already running, without starting one."""
        session = None if callable(self._given) else self._given or active_session()
        if session is not None and is_connect(session):
            require_usable("gRPC", "use Spark Connect")
        return session

    def setting(self, name: str, given: "SparkSession | None" = None) -> str:
        """Return a setting without starting Spark. The time zone is empty if only starting it would tell."""
        session = given or self.running()
        is_awaited = session is None and callable(self._given) and name == TIME_ZONE
        return self._expected_zone if is_awaited else setting_of(session, name)

    def expect(self, conf: Mapping[str, object], *, embedded: bool) -> None:
        """Record the settings that the session will start with, so that its time zone is known in advance."""
        self._expected_zone = str(conf.get(TIME_ZONE) or (setting_of(active_session(), TIME_ZONE) if embedded else ""))

    def time_zone(self) -> str:
        """Return the session's time zone, starting the session only if necessary."""
        return self.setting(TIME_ZONE) or setting_of(self.session(), TIME_ZONE)

    def zone_rules(self, year: int, given: "SparkSession | None" = None) -> tzinfo | None:
        """Return the session's time zone for the local times of a year, or None if only Java knows its name."""
        name = self.setting(TIME_ZONE, given) or self.time_zone()
        if not is_disputed(name, year):
            return zone_named(name)
        with explaining_spark(f"it alone has its rules for {name} in {year}. A time with an offset needs none"):
            session = self.session(given=given)
        from airflow_provider_ariadne.core.engines.spark.zones import jvm_zone

        return jvm_zone(session, name, year)

    def has_cluster(self) -> bool:
        session = self.running()
        return self._cluster or (session is not None and is_cluster(session))

    def url(self, url: str) -> str:
        return spark_url(url, self._storage)

    def session(self, for_urls: Iterable[str] = (), given: "SparkSession | None" = None) -> "SparkSession":
        """Return a running session with credentials for these URLs. `given` overrides the provider's session."""
        require_matching_pyspark()
        with self._lock:
            if given is None and callable(self._given):
                self._given = self._given()
            spark = given or self.running() or start_embedded()
            if spark not in self._configured:
                require_supported(spark)
            buckets = {split_bucket(url)[0] for url in for_urls if not is_local(url)}
            for bucket in sorted(buckets - self._configured.setdefault(spark, set())):
                from airflow_provider_ariadne.core.engines.spark.credentials import configure

                configure(spark, self._storage.options, bucket)
                self._configured[spark].add(bucket)
            return spark


class FixedSettings(SparkProvider):
    """Stands in for the driver's session on an executor, with the settings that were read from it."""

    def __init__(self, settings: Mapping[str, str], storage: Storage) -> None:
        self._settings, self._storage, self._cluster = settings, storage, False

    def __reduce__(self) -> tuple[Any, ...]:
        return FixedSettings, (self._settings, self._storage)

    def running(self) -> None:
        return None

    def setting(self, name: str, given: "SparkSession | None" = None) -> str:
        return self._settings[name]
