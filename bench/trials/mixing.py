"""Packing while training, mixes, and rows by number. Loading a tokenizer is timed for no tool."""

import random
import sys
from pathlib import Path
from typing import Any

from bench.trials.loader import BATCH, consume
from bench.trials.operators import LENGTH
from bench.worker import Worker

PACKED_BATCH = 8
LOOKUPS = 20_000
LOOP_STEPS = 1_000_000


def shardmill_online(worker: Worker, *, source: Path, tokenizer: Path) -> None:
    """The index and the cache are empty at the start."""
    import torch.utils.data  # noqa: F401

    import shardmill as sm

    rows = sm.read(source, threads=2).tokenize(tokenizer).pack(LENGTH)
    with worker.timed():
        loader = rows.indexed(worker.out / "index").loader(
            batch_size=PACKED_BATCH, cache_dir=worker.out, transform=sm.causal_lm
        )
        worker.reading.evidence["count"] = sum(batch["input_ids"].numel() for batch in loader)


def zephon(worker: Worker, *, source: Path, tokenizer: Path, packages: Path) -> None:
    sys.path.append(str(packages))
    from transformers import PreTrainedTokenizerFast
    from zephon import Dataset, Pipeline, StaticMixtureWorkSource

    loaded = PreTrainedTokenizerFast(tokenizer_file=str(tokenizer), eos_token="<|endoftext|>")
    with worker.timed():
        work = StaticMixtureWorkSource(
            [Dataset.from_path("text", str(source))], {"text": 1.0}, chunk_size=64
        )
        documents = Pipeline(work).decode_text()
        tokens = documents.tokenize(
            loaded, field="text", special_tokens="eos", add_attention_mask=False
        )
        batches = tokens.pack_flat(LENGTH, algorithm="wrap").batch(PACKED_BATCH)
        worker.reading.evidence["count"] = sum(
            batch.to_training()["input_ids"].numel() for batch in batches
        )


def mixed(worker: Worker, *, rows: dict[Path, int]) -> None:
    import torch.utils.data  # noqa: F401

    import shardmill as sm

    with worker.timed():
        sources = {path.name: sm.read(path, threads=2) for path in rows}
        mix = sm.mix(sources, weights={path.name: count for path, count in rows.items()})
        consume(worker, mix.loader(batch_size=BATCH, steps=sum(rows.values()) // BATCH))


def large_mix(worker: Worker, *, folder: Path, loop: int) -> None:
    """The first batch of a loader that is resumed at this loop."""
    import numpy  # noqa: F401

    import shardmill as sm

    with worker.timed():
        sources = {
            path.name: sm.read(path, threads=2) for path in folder.iterdir() if path.is_dir()
        }
        mix = sm.mix(sources, weights={name: 1 / (3 + int(name)) for name in sources})
        saved, loader = (
            mix.loader(batch_size=256, steps=LOOP_STEPS, batch_format="numpy") for _ in "ab"
        )
        saved.set_epoch(loop)
        loader.load_state_dict(saved.state_dict())
        worker.reading.evidence["rows"] = len(next(iter(loader))["id"])


def shardmill_lookups(worker: Worker, *, source: Path, rows: int) -> None:
    import shardmill as sm

    _look_up(worker, sm.read(source), rows)


def mosaicml_lookups(worker: Worker, *, source: Path, rows: int) -> None:
    from streaming import StreamingDataset

    _look_up(worker, StreamingDataset(local=str(source), batch_size=1), rows)


def _look_up(worker: Worker, dataset: Any, rows: int) -> None:
    numbers = random.Random(0).choices(range(rows), k=LOOKUPS)
    dataset[0]
    with worker.timed():
        found = [dataset[number]["id"] for number in numbers]
    worker.reading.evidence["rows"] = sum(a == b for a, b in zip(found, numbers, strict=True))
