"""`StreamingDataset` on ranks and workers, across a resume, and from a store."""

import collections
import copy
import itertools
import json
import os
import random
import subprocess
import sys

import pytest

import shardmill as sm
from tests.support.folders import files_of, index_of
from tests.support.paths import FIXTURES
from tests.support.streams import SIZES, as_rank, ours, per_stream, sample_ids, write_streams
from tests.support.training import as_mds, flat, ids, numbered

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create",
    "ignore:.*fork.*:DeprecationWarning",
    "ignore:.*fill no batch",
)

METHODS = ["random", "stratified", "per_stream", "device_per_stream"]
THREE = [{}, {}, {}]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_streams(tmp_path_factory.mktemp("streams"))


def run(root, ranks, batch_size, state=None, steps=None, workers=0, weights=THREE, **options):
    """Each step's batches, by rank, and the checkpoint after them."""
    batches = []
    for rank in range(ranks):
        with as_rank(rank, ranks):
            dataset = ours(root, weights, batch_size=batch_size, **{"shuffle": True, **options})
            loader = sm.StreamingDataLoader(dataset, batch_size=batch_size, num_workers=workers)
            if state:
                loader.load_state_dict(state)
            batches.append(ids(itertools.islice(loader, steps)))
            saved = json.loads(json.dumps(loader.state_dict()))
    return list(zip(*batches, strict=True)), saved


def joined(steps):
    return [sorted(flat(step)) for step in steps]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("ranks", "batch_size"), [(1, 7), (3, 5), (5, 1), (7, 60), (4, 23)])
def test_every_rank_has_len_samples_and_only_the_last_step_repeats_any(
    root, ranks, batch_size, shuffle
):
    steps, _ = run(root, ranks, batch_size, shuffle=shuffle)
    with as_rank(0, ranks):
        length = len(ours(root, THREE))
    assert [len(flat(own)) for own in zip(*steps, strict=True)] == [length] * ranks
    assert per_stream(set(flat(joined(steps)))) == list(SIZES)
    assert len(flat(joined(steps[:-1])) + list(set(flat(steps[-1])))) == sum(SIZES)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("method", METHODS[:3])
def test_a_resume_on_other_ranks_and_workers_has_the_same_global_batches(root, method, shuffle):
    options = {"batching_method": method, "shuffle": shuffle}
    unbroken, _ = run(root, 1, 16, **options)
    before, state = run(root, 2, 8, steps=5, workers=2, **options)
    between, state = run(root, 4, 4, state, steps=3, **options)
    after, _ = run(root, 1, 16, state, workers=3, **options)
    assert joined(before + between + after) == joined(unbroken)


@pytest.mark.parametrize("seed", range(24))
def test_no_sample_comes_twice_however_the_batches_change(root, seed):
    draw, state, steps = random.Random(seed), None, []
    options = {"batching_method": METHODS[seed % 4], "shuffle": seed % 3 > 0}
    for count in (draw.randint(1, 4), draw.randint(1, 4), None):
        ranks, size = draw.choice([(1, 16), (2, 8), (4, 4), (2, 6), (1, 9)])
        own, state = run(root, ranks, size, state, count, **options)
        steps += own
        if options["batching_method"].endswith("per_stream"):
            assert all(len({n // 1000 for n in batch}) == 1 for step in own for batch in step)
    seen = flat(joined(steps[:-1])) + list(set(flat(steps[-1])))
    assert len(set(seen)) == len(seen) >= (sum(SIZES) if seed % 4 == 0 else 260)


def test_ranks_take_different_streams_under_device_per_stream(root):
    steps, _ = run(root, 4, 4, batching_method="device_per_stream")
    assert any(len({batch[0] // 1000 for batch in step}) > 1 for step in steps)


def test_replicas_get_the_same_samples_and_count_them_once(root):
    steps, state = run(root, 4, 4, steps=6, replication=2)
    expected, expected_state = run(root, 2, 4, steps=6)
    assert steps == [(first, first, second, second) for first, second in expected]
    assert state == expected_state


@pytest.mark.parametrize(
    "options",
    [{}, {"persistent_workers": True}, {"multiprocessing_context": "forkserver"}],
    ids=["fork", "persistent", "forkserver"],
)
def test_each_loop_of_workers_is_an_epoch_and_a_checkpoint_reaches_them(root, options):
    import torch

    dataset, alone = ours(root, shuffle=True), ours(root, shuffle=True)
    workers = torch.utils.data.DataLoader(dataset, batch_size=8, num_workers=2, **options)
    epochs = [sample_ids(alone) for _ in range(2)]
    torch.manual_seed(0)
    assert flat(ids(itertools.islice(workers, 2))) == epochs[0][:16]
    state = dataset.state_dict(16, True)
    torch.manual_seed(0)
    assert flat(ids(workers)) == epochs[1] and dataset.next_epoch == 2
    dataset.load_state_dict(state)
    assert flat(ids(workers)) == epochs[0][16:]


def test_a_dataset_maps_no_shared_memory_and_leaves_no_file(root, tmp_path):
    code = """if True:
        import os, sys, shardmill as sm
        dataset = sm.StreamingDataset(local=sys.argv[1], batch_size=8, shuffle=True)
        print(len(list(dataset)), "/dev/shm" in open("/proc/self/maps").read(), flush=True)
        os.kill(os.getpid(), 9)
    """
    command, env = [sys.executable, "-c", code, root / "0"], {**os.environ, "TMPDIR": str(tmp_path)}
    assert subprocess.run(command, env=env, stdout=subprocess.PIPE).stdout == b"230 False\n"
    assert not files_of(tmp_path)


def test_a_copy_goes_on_by_itself(root):
    dataset = ours(root, shuffle=True)
    first = sample_ids(dataset)
    other = copy.deepcopy(dataset)
    assert sample_ids(other) == sample_ids(dataset) != first


@pytest.mark.parametrize("method", ["__getitem__", "get_item"])
@pytest.mark.parametrize("workers", [0, 2])
def test_an_override_is_called_for_each_sample(root, method, workers):
    def override(self, number):
        original = getattr(sm.StreamingDataset, method)
        return (
            original(self, number).pop("id"),
            original(self, number)["id"],
            original(self, 0)["id"],
        )

    kind = type("Own", (sm.StreamingDataset,), {method: override})
    weights = [{"repeat": 0.1}, {}, {"repeat": 3}]
    dataset = ours(root, weights, kind, shuffle=True, batch_size=64)
    loader = sm.StreamingDataLoader(dataset, batch_size=64, num_workers=workers)
    seen = [row for batch in loader for row in zip(*(it.tolist() for it in batch), strict=True)]
    expected = sample_ids(ours(root, weights, shuffle=True, batch_size=64))
    assert seen == [(number, number, 0) for number in expected]
    assert loader.num_samples_yielded == len(expected)


def test_a_small_fraction_comes_from_all_over_the_stream(root):
    chosen = sample_ids(ours(root, [{"choose": 23}], shuffle=True))
    assert min(collections.Counter(number // 46 for number in chosen)[n] for n in range(5)) >= 2


def test_an_epoch_of_a_trillion_samples_starts_and_resumes(root):
    dataset = ours(root, THREE, shuffle=True, epoch_size="1t")
    assert len(sample_ids(itertools.islice(dataset, 8))) == 8
    dataset.load_state_dict(dataset.state_dict(10**12 - 20, True))
    assert len(sample_ids(dataset)) == 20


def test_a_checkpoint_of_other_streams_warns_and_a_wrong_one_is_refused(root):
    _, state = run(root, 1, 8, steps=2)
    dataset = ours(root, shuffle=True)
    with pytest.warns(sm.ShardmillWarning, match="other streams"):
        dataset.load_state_dict(state)
    later = {**state, "shardmill": {"version": 2}}
    for wrong in (None, {}, {**state, "epoch": "1"}, {**state, "sample_in_epoch": 10**6}, later):
        with pytest.raises(ValueError, match="checkpoint"):
            ours(root, THREE, shuffle=True).load_state_dict(wrong)


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_remote_split_is_cached_in_local_within_the_limit(s3, out, tmp_path, compression):
    as_mds(numbered(8000), out, shard_size="16KiB", compression=compression)
    remote, local = s3.upload(out, "data/train").removesuffix("/train"), tmp_path / "local"
    dataset = sm.StreamingDataset(
        remote=remote, local=local, split="train", batch_size=8, shuffle=True, cache_limit="160kb"
    )
    assert sorted(sample_ids(dataset)) == list(range(8000))
    assert sample_ids(dataset[::500]) == list(range(0, 8000, 500))
    assert 0 < sum(map(len, files_of(local / "train").values())) <= 161 << 10


def test_the_named_hash_is_checked(out, tmp_path):
    as_mds(numbered(100), out, hashes=["sha1", "xxh3_64"])
    index = index_of(out)
    index["shards"][1]["raw_data"]["hashes"]["sha1"] = "0" * 40
    (out / "index.json").write_text(json.dumps(index))
    place = {"remote": str(out), "local": str(tmp_path / "local"), "batch_size": 8}
    assert len(list(sm.StreamingDataset(**place))) == 100
    for read in (list, lambda dataset: dataset[60]):
        with pytest.raises(ValueError, match=r"shard.00001.mds.*sha1"):
            read(sm.StreamingDataset(**place, validate_hash="sha1"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kill", [15, 29])
@pytest.mark.parametrize(("is_stateful", "workers"), list(itertools.product([False, True], [0, 2])))
@pytest.mark.parametrize("twist", ["none", "reloading", "a generator", "persistent"])
def test_lightning_gives_the_unbroken_run_across_a_kill(
    root, tmp_path, is_stateful, workers, kill, twist
):
    from tests.support import frameworks

    class Own(sm.StreamingDataset):
        def __iter__(self):
            yield from super().__iter__()

    def batches():
        dataset = ours(root, kind=Own if twist == "a generator" else None, shuffle=True)
        kind = sm.StreamingDataLoader if is_stateful else frameworks.DataLoader
        stays = twist == "persistent" and workers > 0
        return kind(dataset, batch_size=8, num_workers=workers, persistent_workers=stays)

    options = {"reload_dataloaders_every_n_epochs": int(twist == "reloading")}
    seen = frameworks.lightning_fit(batches(), tmp_path, kill=kill, **options)
    seen += frameworks.lightning_fit(batches(), tmp_path, resume=True, **options)
    alone = batches()
    assert seen == ids(alone) + ids(alone) + ids(alone)


def test_an_iterator_that_is_never_used_takes_neither_an_epoch_nor_a_checkpoint(root):
    dataset = ours(root)
    dataset.load_state_dict(dataset.state_dict(16, True))
    iter(dataset)
    assert sample_ids(dataset) == list(range(16, 230))


def test_a_checkpoint_always_has_the_same_keys_and_may_go_back_to_the_epochs_start(root):
    options = {"batching_method": "per_stream", "shuffle": True}
    _, first = run(root, 1, 8, steps=2, **options)
    _, second = run(root, 1, 4, first, steps=2, **options)
    assert first["shardmill"].keys() == second["shardmill"].keys()
    again, _ = run(root, 1, 4, {**second, "sample_in_epoch": 0}, **options)
    assert again == run(root, 1, 4, **options)[0]


def test_choosing_the_next_epoch_leaves_the_last_ones_checkpoint(root):
    loader = sm.StreamingDataLoader(ours(root), batch_size=8)
    assert len(list(loader)) == 29
    state, loader.dataset.next_epoch = loader.state_dict(), 5
    assert loader.state_dict() == state
    assert next(iter(loader)) and loader.state_dict()["epoch"] == 5


def test_attributes_that_are_set_later_take_effect_or_warn(root):
    dataset = ours(root)
    dataset.shuffle, dataset.shuffle_seed, dataset.length = True, 3, 42
    assert sample_ids(dataset) == sample_ids(ours(root, shuffle=True, shuffle_seed=3))
    assert len(dataset) == 42
    with pytest.warns(sm.ShardmillWarning, match="batching_method"):
        dataset.batching_method = "stratified"
    stream = sm.Stream(local=str(root / "0"))
    stream.repeat = 3
    assert len(sm.StreamingDataset(streams=[stream])) == 690
    own = type("Own", (sm.Stream,), {"_download_file": print})
    with pytest.raises(ValueError, match="never call"):
        sm.StreamingDataset(streams=[own(local=str(root / "0"))])


def test_batches_that_a_subclass_makes_are_counted_by_their_samples(root):
    def batched(self):
        samples = sm.StreamingDataset.__iter__(self)
        while batch := sample_ids(itertools.islice(samples, 8)):
            yield {"id": batch}

    kind = type("Own", (sm.StreamingDataset,), {"__iter__": batched})
    loader = sm.StreamingDataLoader(ours(root, kind=kind), batch_size=None)
    assert len(list(itertools.islice(loader, 3))) == 3
    assert loader.state_dict()["sample_in_epoch"] == 24


def test_version_1_checkpoints_go_on_with_the_same_samples():
    folder = FIXTURES / "v1" / "streams"
    for case in json.loads((folder / "checkpoints.json").read_text()):
        steps, _ = run(folder, 2, 3, case["state"], weights=case["weights"], **case["options"])
        assert flat(map(flat, steps)) == case["rest"]


def test_the_package_is_imported_without_torch():
    code = """if True:
        import sys, shardmill
        assert "torch" not in sys.modules
        del sys.modules["shardmill"]
        sys.modules["torch"] = None
        from shardmill import *
        from shardmill import StreamingDataset
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "StreamingDataset needs torch" in done.stderr
