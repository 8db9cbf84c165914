"""A real cluster of several processes on one machine, for trying a job out."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pyspark
from pyspark.sql import SparkSession

_LOOPBACK = "127.0.0.1"


@contextmanager
def local_cluster(
    executors: int = 2, megabytes: int = 1024, settings: Mapping[str, str] | None = None
) -> Iterator[SparkSession]:
    """Executors of one core each, which listen on loopback only. It must be this process's first Spark session."""
    before = dict(os.environ)
    with TemporaryDirectory(prefix="evenhand-spark-", ignore_cleanup_errors=True) as home:
        installed = Path(pyspark.__file__).parent
        for name in ("bin", "jars", "python"):  # Executors write under their Spark home, so they get one of their own.
            Path(home, name).symlink_to(installed / name)
        (library,) = installed.glob("jars/scala-library-*.jar")
        ours = {
            "SPARK_HOME": home,
            "SPARK_SCALA_VERSION": library.name.removeprefix("scala-library-").rsplit(".", 2)[0],
            "SPARK_LOCAL_IP": _LOOPBACK,
            "SPARK_LOCAL_DIRS": home,
            "PYSPARK_PYTHON": sys.executable,
        }
        options = {
            "spark.master": f"local-cluster[{executors},1,{megabytes}]",
            "spark.executor.memory": f"{megabytes}m",
            "spark.driver.host": _LOOPBACK,
            "spark.driver.bindAddress": _LOOPBACK,
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.master.rest.enabled": "false",
            "spark.sql.shuffle.partitions": str(2 * executors),
            "spark.sql.warehouse.dir": str(Path(home, "warehouse")),
        }
        os.environ.update(ours)
        try:
            with SparkSession.builder.config(map={**options, **(settings or {})}).getOrCreate() as session:
                yield session
        finally:
            for name in ours:
                del os.environ[name]
            os.environ.update({name: before[name] for name in ours if name in before})
