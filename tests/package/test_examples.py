"""The examples run as their docstrings say."""

import re
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
from tokenizers import ByteLevelBPETokenizer

from tests.support import reference
from tests.support.paths import EXAMPLES


def run(example, *arguments):
    line = [sys.executable, EXAMPLES / example, *arguments]
    return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_patches_train_a_model(tmp_path):
    steps, first, last = map(float, re.findall(r"[\d.]+", run("patches.py", tmp_path)))
    assert steps == 3 * 16 * 32 / 64 and last < first


def test_packed_tokens_spell_the_documents(tmp_path, out):
    texts = pq.read_table(EXAMPLES / "data")["text"].to_pylist()
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    said = run("pack_tokens.py", EXAMPLES / "data", out, tmp_path / "tokenizer.json")
    assert "rows of 128 tokens" in said
    found = [id for row in reference.read(out) for id in row["tokens"][: np.sum(row["lengths"])]]
    kept = tokenizer.encode_batch(
        [f"{text}<|endoftext|>" for text in set(texts) if len(text) >= 40]
    )
    assert sorted(found) == sorted(id for document in kept for id in document.ids)
