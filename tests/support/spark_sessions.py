"""Spark on loopback. One JVM serves all sessions of a test run, classic and Connect."""

import contextlib
import os
import socket
import sys
from importlib.metadata import version

import pytest

HAS_SPARK_4 = int(version("pyspark").split(".")[0]) >= 4
CONNECT_PLUGIN = "org.apache.spark.sql.connect.SparkConnectPlugin"


@contextlib.contextmanager
def spark_session(master, scratch, **settings):
    """Workers keep their temporary files in `scratch`, and see none of a test's variables."""
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "4",
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.sql.warehouse.dir": str(scratch / "warehouse"),
        "spark.local.dir": str(scratch),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.executorEnv.TMPDIR": str(scratch),
        "spark.executorEnv.HOME": str(scratch),
        "spark.executorEnv.XDG_CACHE_HOME": str(scratch),
        "spark.executorEnv.AWS_EC2_METADATA_DISABLED": "true",
        **settings,
    }
    builder = SparkSession.Builder().master(master)
    for name, value in settings.items():
        builder = builder.config(name, value)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_HOME", str(_writable_home(scratch)))
        session = builder.getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    try:
        yield session
    finally:
        session.stop()


def _writable_home(scratch):
    """The workers of a local cluster write below Spark's home."""
    import pyspark

    home = scratch / "home"
    home.mkdir()
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(os.path.join(os.path.dirname(pyspark.__file__), name))
    (home / "RELEASE").touch()
    return home


def connect_settings():
    """Settings under which a classic session also serves Connect, and that server's address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {
        "spark.plugins": CONNECT_PLUGIN,
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(port),
    }
    return settings, f"sc://127.0.0.1:{port}"
