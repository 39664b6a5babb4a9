"""Runs the first example of an extra's page, for `scripts/check-extras`."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import shardmill as sm

ROOT = Path(__file__).parents[2]
# Each extra's page, and code that uses what the example leaves out.
EXTRAS = {
    "databricks": (None, "import databricks.sdk.core, pandas"),
    "pandas": ("streaming.md", "next(sm.read('data').iter_batches(batch_format='pandas')).id"),
    "polars": ("polars.md", "assert len(sm.read('data').to_polars().collect()) == 1000"),
    "ray": (
        "ray.md",
        "from shardmill.ray import MDSDatasink\n"
        "sm.read('data').to_ray().write_datasink(MDSDatasink('again'))\n"
        "assert sm.read('again').count() == 1000",
    ),
    "spark": (
        "spark.md",
        "gaps = df.selectExpr('nullif(id, 3) AS id')\n"
        "dataframe_to_mds(gaps, mds_kwargs={'out': 'gaps', 'nulls': 'keep'})\n"
        "assert sm.read('gaps')[3] == {'id': None}",
    ),
    "torch": ("training.md", "assert sm.StreamingDataset"),
}


def main(extra):
    page, more = EXTRAS[extra]
    text = (ROOT / "docs" / "reference" / page).read_text() if page else "```python\n```"
    example = re.search(r"^```python\n(.*?)^```", text, re.M | re.S)[1]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for place in ("data", "examples/data", "bucket/raw"):
            shutil.copytree(ROOT / "examples" / "data", place)
        if extra == "ray":
            import ray

            ray.init(_node_ip_address="127.0.0.1", include_dashboard=False, num_cpus=2)
        code = example.replace("s3://bucket/", f"{folder}/bucket/") + more
        exec(code, {"sm": sm, "__name__": "__main__"})


if __name__ == "__main__":
    main(sys.argv[1])
