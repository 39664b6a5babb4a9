"""A loader inside torch's `DataLoader` and torchdata's `StatefulDataLoader`."""

import itertools

import pytest

import shardmill as sm
from tests.support.training import as_jsonl, as_mds, flat, ids, numbered

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:'set_vital'", "ignore:.*fork.*:DeprecationWarning"
)


def with_workers(loader, workers=2, **options):
    from torchdata.stateful_dataloader import StatefulDataLoader

    return StatefulDataLoader(loader, batch_size=None, num_workers=workers, **options)


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_workers_give_the_same_batches_after_the_parent_has_read(s3, out, tmp_path, start):
    from torch.utils.data import DataLoader

    expected = ids(as_mds(numbered(1000), out).loader(drop_last=False))
    remote = sm.read(s3.upload(out, "data"), storage_options=s3.proxy.options)
    loader = remote.loader(drop_last=False, cache_dir=tmp_path / "cache", transform=dict)
    unfinished = iter(loader)
    next(unfinished)
    workers = DataLoader(loader, batch_size=None, num_workers=2, multiprocessing_context=start)
    assert (len(workers), ids(workers)) == (len(expected), expected)


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_move_on_to_the_next_epoch(out, persistent):
    dataset = as_mds(numbered(300), out)
    alone, loader = dataset.loader(), dataset.loader()
    workers = with_workers(loader, persistent_workers=persistent)
    for epoch in range(2):
        loader.set_epoch(epoch)
        assert ids(workers) == ids(alone)


@pytest.mark.parametrize("steps", [1, 6])
def test_persistent_workers_keep_to_one_epoch_after_a_loop_is_left_early(out, steps):
    dataset = as_mds(numbered(320), out)
    workers = with_workers(dataset.loader(), persistent_workers=True)
    assert len(list(itertools.islice(workers, steps))) == steps
    alone = dataset.loader()
    alone.set_epoch(1)
    assert ids(workers) == ids(alone)


@pytest.mark.parametrize("steps", [3, 10, 11])
def test_persistent_workers_resume_and_go_on_to_the_next_epoch(out, steps):
    dataset = as_mds(numbered(320), out)
    first, resumed = (with_workers(dataset.loader(), persistent_workers=True) for _ in range(2))
    seen = ids(itertools.islice(first, steps))
    resumed.load_state_dict(first.state_dict())
    alone = dataset.loader()
    expected = ids(alone) + ids(alone) + ids(alone)
    seen += ids(resumed) + ids(resumed)
    assert len(seen) >= 20 and seen == expected[: len(seen)]


def test_a_spawned_worker_has_the_rank_of_its_parents_process_group(out, monkeypatch):
    import torch.distributed as group
    from torch.utils.data import DataLoader

    dataset = as_mds(numbered(320), out)
    loader = dataset.loader()
    # As under Kubeflow, where the variables count machines.
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "1")
    for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(group, name, lambda value=value: value)
    workers = DataLoader(loader, batch_size=None, num_workers=1, multiprocessing_context="spawn")
    expected = dataset.loader(rank=1, world_size=2)
    assert ids(workers) == ids(expected)
    assert ids(loader) == ids(expected)


@pytest.mark.parametrize("write", [as_mds, as_jsonl])
@pytest.mark.parametrize(("workers", "steps"), [(0, 4), (3, 1), (3, 7), (3, 13)])
def test_a_stateful_data_loader_resumes_without_repeating_a_row(write, out, workers, steps):
    dataset = write(numbered(1200), out)

    def started():
        return with_workers(dataset.loader(rank=1, world_size=2, steps=14), workers)

    first = started()
    batches = iter(first)
    before = ids(next(batches) for _ in range(steps))
    state, after = first.state_dict(), ids(batches)
    resumed = started()
    resumed.load_state_dict(state)
    assert ids(resumed) == after
    assert len(set(flat(before + after))) == 14 * 32
