"""`sm.mix`: the bound on each source's share, the sources' epochs, and checkpoints."""

import json
import pickle
import random
from collections import Counter
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

import shardmill as sm
from tests.support import models
from tests.support.training import (
    as_jsonl,
    as_mds,
    as_parquet,
    flat,
    ids,
    loader_of,
    numbered,
    on_ranks,
    state_after,
)

# The ids of source `n` start at `n * APART`.
APART = 10_000
SIZES = {"web": 400, "code": 90, "tiny": 3}
WEIGHTS = {"web": 0.6, "code": 0.3, "tiny": 0.1}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    web, code, tiny = (numbered(rows, at * APART) for at, rows in enumerate(SIZES.values()))
    return {
        "web": as_mds(web, folder / "web"),
        "code": as_parquet(code.select(["text", "id"]), folder / "code"),
        "tiny": as_jsonl(tiny, folder / "tiny", 1).indexed(folder / "index"),
    }


@pytest.fixture(scope="module")
def mix(sources):
    return sm.mix(sources, weights=WEIGHTS)


def joined(ranks):
    return [flat(step) for step in zip(*ranks, strict=True)]


def of_source(rows, name):
    return [row for row in rows if row // APART == list(SIZES).index(name)]


def random_weights(choice):
    count = choice.choice([2, 3, 7, 200])
    kinds = [choice.random, lambda: 1 / 3, lambda: 0.001, lambda: choice.randrange(5)]
    return [1 / 3] + [choice.choice(kinds)() for _ in range(count - 1)]


@pytest.mark.parametrize("seed", range(16))
def test_every_source_is_within_a_row_of_its_share_on_any_number_of_ranks(sources, seed):
    choice = random.Random(seed)
    weights = {f"s{at}": weight for at, weight in enumerate(random_weights(choice))}
    parts = {
        name: sources["web"].skip(at).limit(1 + at * 7 % 60) for at, name in enumerate(weights)
    }
    mix = sm.mix(parts, weights=weights, name_column="source")
    ranks, size = choice.randint(2, 5), choice.randint(1, 9)
    options = {"steps": 40, "seed": seed, "lanes": choice.choice([1, 5, 16]), "shuffle": seed % 5}
    alone = list(loader_of(mix, batch_size=ranks * size, **options))
    counts, total = Counter(), sum(map(Fraction, weights.values()))
    for batch in alone:
        counts.update(batch["source"])
        for name, weight in weights.items():
            assert abs(counts[name] - counts.total() * Fraction(weight) / total) < 1 + 1e-9

    done, state = state_after(
        loader_of(mix, batch_size=ranks * size, **options), choice.randrange(39)
    )
    assert done + joined(on_ranks(mix, ranks, state, batch_size=size, **options)) == ids(alone)


def test_each_source_has_its_own_epochs_over_loops(mix):
    loader = loader_of(mix, batch_size=20, steps=25)
    assert loader.source_epochs() == pytest.approx({"web": 0.75, "code": 150 / 90, "tiny": 50 / 3})
    loops = [ids(loader) for _ in range(3)]
    assert len(loader) == len(loops[2]) == 25 and loader.state_dict()["epoch"] == 3
    assert flat(loops) == ids(loader_of(mix, batch_size=20, steps=75))
    for name, size in SIZES.items():
        rows = of_source(flat(flat(loops)), name)
        epochs = [rows[start : start + size] for start in range(0, len(rows) - size + 1, size)]
        assert all(len(set(epoch)) == size for epoch in epochs)
        assert len(set(map(tuple, epochs))) > 1


def test_a_loop_that_is_left_early_loses_no_row_and_set_epoch_jumps(mix):
    unbroken = ids(loader_of(mix, steps=30))
    loader = loader_of(mix, steps=10)
    assert state_after(loader, 4)[0] + ids(loader) == unbroken[:14]
    loader = loader_of(mix, steps=10)
    for epoch in (2, 0, 1):
        loader.set_epoch(epoch)
        assert ids(loader) == unbroken[epoch * 10 :][:10]
    _, state = state_after(loader_of(mix, steps=10), 10)
    assert on_ranks(mix, 1, state, steps=10) == [unbroken[10:20]]
    _, state = state_after(loader_of(mix, steps=10), 4)
    assert on_ranks(mix, 1, state, steps=20) == [unbroken[4:24]]


def test_a_trainers_own_epoch_repeats_no_row_after_a_resume(mix):
    unbroken = ids(loader_of(mix, steps=40))
    for taken, steps, rest in [(10, 10, []), (4, 10, unbroken[4:10]), (4, 20, unbroken[4:24])]:
        first, resumed = loader_of(mix, steps=10), loader_of(mix, steps=steps)
        resumed.load_state_dict(state_after(first, taken)[1])
        assert first.rows_at(3) == loader_of(mix, steps=10).rows_at(3)
        resumed.set_epoch(0)
        assert ids(resumed) == rest
        resumed.set_epoch(1)
        assert ids(resumed)[0] == unbroken[taken + len(rest)]


def test_steps_before_a_loop_that_was_left_early_are_not_guessed(mix):
    loader = loader_of(mix, steps=10)
    (first,), _ = state_after(loader, 1)
    ids(loader)
    with pytest.raises(ValueError, match="left early"):
        loader.rows_at(9, epoch=0)
    loader.set_epoch(0)
    assert ids(loader)[0] == first


def test_weights_change_with_the_phases(sources):
    phases = [(0, {"web": 1}), (50, {"web": 1, "code": 3}), (90, {"tiny": 2, "code": 0})]
    mix = sm.mix(sources, weights=phases, name_column="from")
    names = [batch["from"][0] for batch in loader_of(mix, batch_size=1, steps=100)]
    assert Counter(names[:50]) == {"web": 50} and Counter(names[90:]) == {"tiny": 10}
    assert Counter(names[50:90]) == {"web": 10, "code": 30}
    assert Counter(next(iter(loader_of(mix, batch_size=100, steps=1)))["from"]) == Counter(names)


@pytest.mark.parametrize(
    ("weights", "warning"),
    [
        ({"web": 1, "code": 1}, "has other weights"),
        ({"web": 1, "code": 1, "tiny": 2}, r'adds the sources \["tiny"\]'),
        ({"web": 1}, r'leaves out the sources \["code"\]'),
    ],
)
def test_the_rest_go_on_where_they_were_in_another_mix(sources, weights, warning):
    def loader(weights, **options):
        mix = sm.mix({name: sources[name] for name in weights}, weights=weights)
        return loader_of(mix, **{"batch_size": 1, "steps": 131, **options})

    before = loader({"web": 0.7, "code": 0.3})
    rows = flat(ids(before))
    after = loader(weights, steps=100)
    with pytest.warns(sm.ShardmillWarning, match=warning):
        after.load_state_dict(before.state_dict())
    told = after.rows_at(40)
    new = flat(ids(after))
    assert after.rows_at(40, epoch=1) == told
    for name, weight in weights.items():
        assert len(of_source(new, name)) == 100 * weight / sum(weights.values())
        own = of_source(rows + new, name)
        assert own == flat(ids(loader({name: 1}, steps=len(own))))
    with pytest.raises(ValueError, match="before the checkpoint"):
        after.rows_at(0, epoch=0)


def test_a_checkpoint_is_small_the_same_on_every_rank_and_checked(mix, sources):
    states = [state_after(loader_of(mix, steps=9, rank=at, world_size=3), 5)[1] for at in range(3)]
    assert states[0] == states[1] == states[2] and len(json.dumps(states[0])) < 400
    reordered = sm.mix(dict(reversed(sources.items())), weights={"web": 6, "code": 3, "tiny": 1})
    assert on_ranks(reordered, 3, states[0], steps=9) == on_ranks(mix, 3, states[0], steps=9)

    other = sm.mix({**sources, "code": sources["web"]}, weights=WEIGHTS)
    for loader, state, cause in [
        (loader_of(other, steps=9), states[0], 'source "code" is other data'),
        (loader_of(mix, steps=9, batch_size=96), {**states[0], "rows": 7}, "do not add up"),
        (loader_of(mix, steps=9), loader_of(sources["web"]).state_dict(), "of a mix's loader"),
        (loader_of(sources["web"]), states[0], "of a dataset's loader"),
    ]:
        with pytest.raises(ValueError, match=cause):
            loader.load_state_dict(state)


def test_rows_at_names_the_source_and_the_row(mix, sources):
    loader = loader_of(mix, batch_size=5, rank=1, world_size=2, steps=12)
    batches = ids(loader) + ids(loader)
    for step, batch in enumerate(batches):
        told = loader.rows_at(step % 12, step // 12)
        assert [sources[name][row]["id"] for name, row in told] == batch


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_take_turns_and_resume(mix, start):
    from torchdata.stateful_dataloader import StatefulDataLoader

    def workers():
        loader = pickle.loads(pickle.dumps(mix)).loader(steps=7)
        options = {"num_workers": 2, "multiprocessing_context": start, "persistent_workers": True}
        return StatefulDataLoader(loader, batch_size=None, **options)

    unbroken, first, second = ids(loader_of(mix, steps=21)), workers(), workers()
    assert ids(first) == unbroken[:7]
    batches = iter(first)
    assert ids(next(batches) for _ in range(3)) == unbroken[7:10]
    second.load_state_dict(first.state_dict())
    assert ids(second) + ids(second) == unbroken[10:]


def test_columns_that_differ_are_refused_by_name(sources):
    web = sources["web"]
    for other, cause in [
        (web.select("id"), r'source "a" has the columns \["text"\], which source "b" lacks'),
        (web.with_columns(n="1"), r'source "b" has the columns \["n"\], which source "a" lacks'),
        (
            web.with_columns(id="text"),
            'column "id" is int64 in source "a" and string in source "b"',
        ),
        (web.filter("id > 0"), r'source "b" are unknown; end it with indexed\(\)'),
        (web.limit(0), 'source "b" has no rows'),
    ]:
        with pytest.raises(ValueError, match=cause):
            sm.mix({"a": web, "b": other}, weights={"a": 1, "b": 1})


def test_the_same_values_mix_however_they_are_stored(tmp_path):
    with sm.MDSWriter(
        out=tmp_path / "a", columns={"t": "ndarray:int32", "s": "str", "n": "int"}
    ) as writer:
        writer.write({"t": np.array([1, 2], np.int32), "s": "a", "n": 1})
    columns = {
        "n": [None, 2],
        "s": pa.array(["b", "b"], pa.large_string()),
        "t": pa.array([[3, 4]] * 2, pa.list_(pa.int32(), 2)),
    }
    sources = {"a": sm.read(tmp_path / "a"), "b": as_parquet(pa.table(columns), tmp_path / "b", 1)}
    mix = sm.mix(sources, weights={"a": 1, "b": 1})
    first, second = loader_of(mix, batch_size=2, steps=2, shuffle=False)
    assert (first["t"].tolist(), first["s"]) == ([[1, 2], [3, 4]], ["a", "b"])
    assert (first["n"], second["n"]) == ([1, None], [1, 2])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights": {"web": 1}}, "'code' has no weight"),
        ({"weights": {**WEIGHTS, "wbe": 1}}, "'wbe' has a weight but is no source"),
        ({"weights": {**WEIGHTS, "web": -1}}, "weight of 'web' is -1"),
        ({"weights": {**WEIGHTS, "web": float("nan")}}, "weight of 'web' is nan"),
        ({"weights": dict.fromkeys(WEIGHTS, 0)}, "are 0"),
        ({"weights": [0.5, 0.3, 0.2]}, "pass weights by name"),
        ({"weights": [(5, WEIGHTS)]}, "must start at row 0"),
        ({"weights": [(0, WEIGHTS), (0, WEIGHTS)]}, "each other after"),
        ({"weights": WEIGHTS, "name_column": "id"}, "another name_column"),
        ({"weights": WEIGHTS}, "pass steps="),
    ],
)
def test_a_mistake_is_named(sources, options, cause):
    with pytest.raises(ValueError, match=cause):
        loader_of(sm.mix(sources, **options))


def remote_mix(s3, tmp_path, rows, **options):
    for at, (name, count) in enumerate(rows.items()):
        as_mds(numbered(count, at * APART), tmp_path / name, **options)
    stored = sum(file.stat().st_size for file in tmp_path.glob("*/*.mds*"))
    sources = {name: sm.read(s3.upload(tmp_path / name, name)) for name in rows}
    return sm.mix(sources, weights=rows), stored


def test_all_sources_share_one_cache_limit(s3, tmp_path):
    mix, stored = remote_mix(s3, tmp_path, {"a": 1500, "b": 1500})
    options = {"lanes": 1, "batch_size": 10, "steps": 300, "cache_dir": tmp_path / "cache"}
    with pytest.raises(ValueError, match='pass cache_limit="6.KiB"'):
        loader_of(mix, cache_limit="40KiB", **options)
    assert len(set(flat(ids(loader_of(mix, cache_limit="80KiB", **options))))) == 3000
    assert sum(file.stat().st_size for file in tmp_path.glob("cache/*/*")) <= 80 << 10 < stored / 2


def test_each_machine_fetches_about_its_share(open_bucket, tmp_path):
    s3 = open_bucket("minio")
    mix, stored = remote_mix(s3, tmp_path, {"a": 1200, "b": 600, "c": 200}, shard_size="16KiB")
    local = {name: sm.read(tmp_path / name) for name in "abc"}
    options = {"batch_size": 10, "steps": 25}
    expected = on_ranks(sm.mix(local, weights={"a": 6, "b": 3, "c": 1}), 8, **options)
    for rank in (0, 3, 7):
        own = {"rank": rank, "world_size": 8, "cache_dir": tmp_path / f"cache{rank}"}
        assert ids(loader_of(mix, **own, **options)) == expected[rank]
        assert s3.bytes_sent(".mds") <= 1.25 * stored / 8


def test_text_with_a_mask_of_ones_mixes_with_chats(tmp_path):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    rows = as_jsonl(pa.table({"messages": [chat] * 8, "text": ["a b c d"] * 8}), tmp_path / "a")
    text = rows.tokenize(models.folder("smollm2")).pack(16)
    text = text.map_batches(
        lambda it: {**it, "loss_mask": np.ones_like(it["tokens"], np.uint8)}, version="1"
    )
    chats = rows.tokenize_chat(models.folder("smollm2")).pack(16)
    mix = sm.mix(
        {"text": text.indexed(), "chats": chats.indexed()}, weights=[(0.0, {"text": 1, "chats": 1})]
    )
    (batch,) = loader_of(mix, batch_size=2, steps=1, shuffle=False)
    assert batch["loss_mask"].sum(axis=1).tolist() == [0, 16]
