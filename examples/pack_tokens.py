"""Filters documents, tokenises them, packs the tokens to one length and writes them as MDS.

    python examples/pack_tokens.py examples/data OUT [TOKENIZER]

TOKENIZER is a tokenizer.json, or a model on the Hugging Face Hub. The default is GPT-2's.
"""

import sys

import shardmill as sm

LENGTH = 128


def main(source: str, out: str, tokenizer: str = "openai-community/gpt2") -> None:
    documents = sm.read(source).filter("length(text) >= 40").distinct("text")
    rows = documents.tokenize(tokenizer).pack(LENGTH, method="best_fit").shuffle()
    report = rows.write_mds(out, resume=True)
    print(f"{report.rows} rows of {LENGTH} tokens, {report.padded_tokens} of which are padding")


if __name__ == "__main__":
    main(*sys.argv[1:])
