"""`sm.causal_lm` with a real model of transformers, and `pin_memory`."""

import collections
import contextlib

import numpy as np
import pyarrow as pa
import pytest

import shardmill as sm
from tests.support.training import as_mds, numbered

DOCUMENTS = [np.random.default_rng(size).integers(1, 50, size).tolist() for size in (9, 1, 6, 4, 7)]


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("is_packed", [True, False])
def test_a_model_has_the_loss_of_the_documents_alone(out, attention, is_packed):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
    more = {"num_attention_heads": 2, "initializer_range": 0.5, "attn_implementation": attention}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=50, **sizes, **more)).eval()
    alone = [torch.tensor([tokens]) for tokens in DOCUMENTS if len(tokens) > 1]
    total = sum(model(input_ids=row, labels=row).loss * (row.numel() - 1) for row in alone)

    rows = sm.from_arrow(pa.table({"tokens": DOCUMENTS}))
    (rows.pack(16, method="best_fit") if is_packed else rows).write_mds(out)
    (batch,) = sm.read(out).loader(shuffle=False, transform=sm.causal_lm)
    assert {tensor.dtype for tensor in batch.values()} == {torch.int64}
    (collated,) = torch.utils.data.DataLoader(sm.read(out), 32, collate_fn=sm.causal_lm)
    assert all(torch.equal(collated[name], batch[name]) for name in batch)
    loss = model(**batch, use_cache=False).loss
    assert loss.item() == pytest.approx(total.item() / sum(len(it) - 1 for it in DOCUMENTS), 1e-5)


def test_first_tokens_padding_and_masked_tokens_have_no_label():
    batch = {
        "tokens": np.array([[5, 6, 7, 8, 0, 0], [1, 2, 3, 4, 5, 6]], np.uint16),
        "lengths": [np.array([1, 3]), np.array([6])],
        "loss_mask": np.array([[1, 1, 0, 1, 0, 0], [1] * 6], np.uint8),
    }
    assert {name: array.tolist() for name, array in sm.causal_lm(batch).items()} == {
        "input_ids": batch["tokens"].tolist(),
        "labels": [[-100, -100, -100, 8, -100, -100], [-100, 2, 3, 4, 5, 6]],
        "position_ids": [[0, 0, 1, 2, 0, 1], [0, 1, 2, 3, 4, 5]],
    }
    with pytest.raises(ValueError, match=r"needs the column \"tokens\".*\['text'\]"):
        sm.causal_lm({"text": ["a"]})


def test_pin_memory_warns_without_a_gpu(out, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.warns(sm.ShardmillWarning, match="finds no GPU"):
        assert len(list(as_mds(numbered(64), out).loader(pin_memory=True))) == 2


def test_every_tensor_that_a_transform_gives_is_pinned(out, monkeypatch):
    """CUDA is mocked."""
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.current_device", lambda: 0)
    monkeypatch.setattr("torch.cuda.device", contextlib.nullcontext)
    monkeypatch.setattr("torch.Tensor.pin_memory", lambda tensor: "pinned")
    pair = collections.namedtuple("pair", "x y")
    dataset = as_mds(numbered(1), out)
    (batch,) = dataset.loader(
        batch_size=1, pin_memory=True, transform=lambda it: pair([it["id"]], it)
    )
    assert batch == (["pinned"], {"id": "pinned", "text": [dataset[0]["text"]]})
    assert isinstance(batch, pair)
