"""An output file in each format, and its ids as other libraries read them."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq

NAMES = ["all.parquet", "all.csv", "all.csv.gz", "all.jsonl", "all.jsonl.zst", "all.arrow"]


def ids_in(file):
    if file.suffix == ".parquet":
        return pq.read_table(file)["id"].to_pylist()
    if file.suffix == ".arrow":
        return pa.ipc.open_file(file).read_all()["id"].to_pylist()
    lines = pa.input_stream(file).read().decode().splitlines()
    rows = csv.DictReader(lines) if ".csv" in file.name else map(json.loads, lines)
    return [int(row["id"]) for row in rows]
