"""Writes the sample in examples/data: made-up documents, the same on every run."""

import random
from datetime import date, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

WORDS = ["the", "mill", "grinds", "grain", "into", "fine", "flour", "while", "water", "turns"]
FILES, ROWS = 2, 500


def documents(ids: range, rng: random.Random) -> pa.Table:
    tokens = [rng.choices(range(len(WORDS)), k=rng.randint(4, 12)) for _ in ids]
    return pa.table(
        {
            "id": pa.array(ids, pa.int64()),
            "text": [" ".join(WORDS[token] for token in row) for row in tokens],
            "tokens": pa.array(tokens, pa.list_(pa.int32())),
            "score": [round(rng.random(), 3) for _ in ids],
            "day": [date(2024, 1, 1) + timedelta(days=rng.randrange(366)) for _ in ids],
        }
    )


if __name__ == "__main__":
    rng = random.Random(0)
    for part in range(FILES):
        path = Path(__file__).with_name("data") / f"part-{part}.parquet"
        pq.write_table(documents(range(part * ROWS, (part + 1) * ROWS), rng), path)
