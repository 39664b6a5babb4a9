"""`dataframe_to_mds` on executors that are processes of their own."""

import os
import signal

import pytest

from shardmill.spark import dataframe_to_mds
from tests.support.cluster_checks import assert_only_dataset, attempts
from tests.support.servers import Before
from tests.support.spark_sessions import spark_session


@pytest.mark.timeout(900)
def test_a_lost_executor_costs_no_row(s3, tmp_path):
    def samples(frame):
        import psutil

        executor = next(it for it in psutil.Process().parents() if it.name() == "java")
        (tmp_path / str(frame["id"][0])).write_text(f"{executor.pid} {os.getpid()}")
        return frame.to_dict("records")

    def lose_executor():
        for process in (tmp_path / "100").read_text().split():
            os.kill(int(process), signal.SIGKILL)

    s3.proxy.inject(Before(lose_executor), path="receipt-part-00001")
    options = {"out": s3.url("out"), "storage_options": s3.proxy.options, "columns": {"id": "int"}}
    settings = {
        "spark.plugins": "",
        "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    }
    with spark_session("local-cluster[2,1,1024]", tmp_path, **settings) as spark:
        dataframe_to_mds(spark.range(0, 400, 1, 4), True, options, samples)
    assert attempts(s3, 1) == 2
    assert_only_dataset(s3, range(400))
