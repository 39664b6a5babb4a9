"""A loader inside torch's `DataLoader` and torchdata's `StatefulDataLoader`."""

import pytest

import shardmill as sm
from training import as_jsonl, as_mds, flat, ids, numbered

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
