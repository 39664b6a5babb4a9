"""Filters documents, tokenises them, packs the tokens to one length and writes them as MDS.

    python examples/pack_tokens.py examples/data OUT [tokenizer.json]

Without a tokenizer's file, a small one is trained on the first documents.
"""

import sys
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc
from tokenizers import ByteLevelBPETokenizer, Tokenizer

import shardmill as sm

LENGTH = 128
END = "<|endoftext|>"

Batch = dict[str, np.ndarray]


class Pack:
    """Cuts a run of tokens into rows of `LENGTH`, and carries the rest to the next batch."""

    def __init__(self) -> None:
        self.rest = np.empty(0, np.int32)

    def __call__(self, batch: Batch) -> Batch:
        tokens = np.concatenate([self.rest, batch["token"]])
        full, self.rest = np.split(tokens, [len(tokens) // LENGTH * LENGTH])
        return {"tokens": full.reshape(-1, LENGTH)}

    def flush(self) -> Iterator[Batch]:
        if len(self.rest):
            padding = (0, LENGTH - len(self.rest))
            yield {"tokens": np.pad(self.rest, padding, mode="edge").reshape(1, LENGTH)}


def trained_on(documents: sm.Dataset) -> Tokenizer:
    texts = (row["text"] for row in documents.limit(10_000).iter_rows())
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, vocab_size=1000, special_tokens=[END], show_progress=False)
    return Tokenizer.from_str(tokenizer.to_str())


def main(source: str, out: str, tokenizer_file: str | None = None) -> None:
    documents = sm.read(source, columns=["text"]).filter(pc.utf8_length(pc.field("text")) >= 40)
    tokenizer = Tokenizer.from_file(tokenizer_file) if tokenizer_file else trained_on(documents)

    def tokenise(batch: Batch) -> Batch:
        encoded = tokenizer.encode_batch([text + END for text in batch["text"]])
        return {"token": np.concatenate([np.array(item.ids, np.int32) for item in encoded])}

    report = documents.map_batches(tokenise).map_batches(Pack).write_mds(out)
    print(f"{report.rows} rows of {LENGTH} tokens")


if __name__ == "__main__":
    main(*sys.argv[1:])
