"""The real mosaicml-streaming, as writer and reader. It is slow to import, so that waits."""

import tempfile

import numpy as np


def write(out, columns, rows, **options):
    from streaming import MDSWriter

    with MDSWriter(out=str(out), columns=columns, **options) as writer:
        for row in rows:
            writer.write(row)
    return out


def read(folder, **options):
    """Every sample, through `StreamingDataset` with a cache of its own."""
    from streaming import StreamingDataset

    with tempfile.TemporaryDirectory() as cache:
        dataset = StreamingDataset(remote=str(folder), local=cache, batch_size=1, **options)
        return [dataset[index] for index in range(dataset.num_samples)]


def plain(rows):
    """Rows with Python's numbers and lists in place of numpy's."""
    convert = lambda value: value.tolist() if hasattr(value, "tolist") else value  # noqa: E731
    return [{name: convert(value) for name, value in row.items()} for row in rows]


def document_rows(table):
    """`tables.documents` as `MDSWriter` takes them."""
    return [{**row, "tokens": np.array(row["tokens"], np.int32)} for row in table.to_pylist()]
