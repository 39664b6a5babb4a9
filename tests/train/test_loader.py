"""The order, the steps and the checkpoints of a loader over rows whose counts are known."""

import json
import pickle
import shutil

import numpy as np
import pytest

import shardmill as sm
from tests.support.paths import FIXTURES
from tests.support.training import (
    as_mds,
    as_parquet,
    flat,
    global_batches,
    ids,
    loader_of,
    numbered,
    on_ranks,
    state_after,
)

ROWS = 1009
FIXTURE = FIXTURES / "loader-v1"


@pytest.fixture(scope="module", params=[as_mds, as_parquet])
def dataset(request, tmp_path_factory):
    return request.param(numbered(ROWS), tmp_path_factory.mktemp("rows") / "data")


def test_each_epoch_has_every_row_once_in_a_new_order(dataset):
    loader = loader_of(dataset, drop_last=False)
    first, second = flat(ids(loader)), flat(ids(loader))
    assert sorted(first) == sorted(second) == list(range(ROWS))
    assert len({tuple(first), tuple(second), tuple(sorted(first))}) == 3
    assert flat(ids(loader_of(dataset, seed=1, drop_last=False))) not in (first, second)
    loader.set_epoch(1)
    assert flat(ids(loader)) == second


def test_without_shuffle_rows_keep_their_order_and_the_last_batch(dataset):
    assert flat(ids(loader_of(dataset, shuffle=False))) == list(range(ROWS))


def test_global_batches_do_not_depend_on_ranks_or_columns(dataset):
    alone = global_batches(on_ranks(dataset, 1, batch_size=60))
    assert len(alone) == len(loader_of(dataset, batch_size=60)) == ROWS // 60
    for ranks in (2, 3, 20):
        assert (
            global_batches(on_ranks(dataset.select("id"), ranks, batch_size=60 // ranks)) == alone
        )


@pytest.mark.parametrize(("rows", "batch_size"), [(10, 2), (10, 32), (103, 5), (97, 8), (3, 1)])
def test_all_ranks_take_equal_steps_and_each_row_once(dataset, rows, batch_size):
    options = {"batch_size": batch_size, "drop_last": False}
    ranks = on_ranks(dataset.limit(rows), 4, **options)
    steps = len(loader_of(dataset.limit(rows), rank=0, world_size=4, **options))
    assert [len(batches) for batches in ranks] == [steps] * 4
    assert sorted(flat(flat(ranks))) == list(range(rows))
    assert all(flat(ranks)) == (rows >= 4)


def test_parts_of_a_dataset_give_their_own_rows(dataset):
    for part in [*dataset.split(5), *dataset.limit(700).split(3), dataset.limit(0)]:
        expected = [row["id"] for row in part.iter_rows()]
        assert sorted(flat(ids(loader_of(part.select("id"), drop_last=False)))) == expected


def test_data_sorted_by_label_is_mixed_from_the_first_batch_to_the_last(tmp_path):
    for shard_size in ("4KiB", "4MiB"):
        dataset = as_mds(numbered(12_800), tmp_path / shard_size, shard_size)
        batches = np.array(ids(loader_of(dataset, batch_size=128))) * 4 // 12_800
        for batch in batches[[0, 50, -1]]:
            assert np.bincount(batch, minlength=4).min() >= 12


def test_resuming_twice_on_other_ranks_equals_an_unbroken_run(dataset):
    unbroken = global_batches(on_ranks(dataset, 1, batch_size=12))
    states = [
        state_after(loader_of(dataset, batch_size=6, rank=rank, world_size=2), 20)[1]
        for rank in range(2)
    ]
    assert states[0] == states[1]
    assert states[0]["rows"] == 240 and len(json.dumps(states[0])) < 1024
    assert global_batches(on_ranks(dataset, 3, states[0], batch_size=4)) == unbroken[20:]

    loader = loader_of(dataset, batch_size=12)
    loader.load_state_dict(states[0])
    loader.set_epoch(0)
    _, later = state_after(loader, 30)
    assert global_batches(on_ranks(dataset, 4, later, batch_size=3)) == unbroken[50:]


def test_a_checkpoint_at_the_end_of_an_epoch_leads_into_the_next(dataset):
    loader = loader_of(dataset)
    _, after_last_batch = state_after(loader_of(dataset), len(loader))
    ids(loader)
    after_loop, second = loader.state_dict(), ids(loader)
    resumed = loader_of(dataset)
    resumed.load_state_dict(after_last_batch)
    assert (ids(resumed), ids(resumed)) == ([], second)
    resumed.load_state_dict(after_loop)
    assert ids(resumed) == second


def test_a_look_at_the_first_batch_loses_no_rows(dataset):
    loader = loader_of(dataset)
    first = next(iter(loader))
    assert ids(loader)[0] == first["id"].tolist()


def test_another_global_batch_size_warns_and_still_gives_each_row_once(dataset):
    before, state = state_after(loader_of(dataset, batch_size=20), 7)
    with pytest.warns(sm.ShardmillWarning, match="global batch size is 20 and this loader's is 21"):
        after = on_ranks(dataset, 3, state, batch_size=7, drop_last=False)
    assert sorted(flat(before) + flat(flat(after))) == list(range(ROWS))


def test_the_checkpoints_seed_wins(dataset):
    loader = loader_of(dataset, seed=5, lanes=3)
    _, state = state_after(loader, 4)
    with pytest.warns(sm.ShardmillWarning, match="seed=5 and lanes=3"):
        assert on_ranks(dataset, 1, state) == [ids(loader)[4:]]


@pytest.mark.parametrize("write", [as_mds, as_parquet])
def test_a_checkpoint_fits_a_copy_of_its_dataset_and_no_other(write, tmp_path):
    loader = loader_of(write(numbered(200, 100), tmp_path / "a"))
    _, state = state_after(loader, 2)
    copy = sm.read(shutil.copytree(tmp_path / "a", tmp_path / "copy", copy_function=shutil.copy))
    assert on_ranks(copy, 1, state) == [ids(loader)[2:]]
    for other in (write(numbered(200, 300), tmp_path / "b"), copy.limit(199)):
        with pytest.raises(ValueError, match="another dataset"):
            loader_of(other).load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "later shardmill"),
        ({"rows": -1}, "not a loader's checkpoint"),
        ({"rows": 10**6}, "counts more than"),
        ({"lanes": 0}, "lanes must be"),
        ({"worker": [0, 2]}, "num_workers=2"),
    ],
)
def test_a_wrong_checkpoint_is_refused_and_changes_nothing(dataset, change, message):
    loader = loader_of(dataset)
    state = loader.state_dict()
    with pytest.raises(sm.ShardmillError, match=message):
        loader.load_state_dict({**state, **change})
    assert loader.state_dict() == state


@pytest.mark.parametrize("name", ["mds", "rows.parquet", "rows.jsonl"])
def test_checkpoints_and_orders_of_version_1_hold_for_ever(name):
    saved = json.loads((FIXTURE / "runs.json").read_text())[name]
    loader = loader_of(sm.read(FIXTURE / name), **saved["options"])
    loader.load_state_dict(saved["state"])
    assert loader.state_dict() == saved["state"]
    assert [ids(loader), ids(loader)] == saved["epochs"]


def test_steps_shorten_an_epoch(dataset):
    loader = loader_of(dataset, steps=5)
    assert (len(loader), ids(loader)) == (5, ids(loader_of(dataset))[:5])
    assert loader.state_dict()["epoch"] == 1


def test_an_epoch_that_drops_every_row_says_so(dataset):
    with pytest.warns(sm.ShardmillWarning, match="drop_last=False"):
        assert ids(loader_of(dataset.limit(10))) == []


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({"RANK": "1", "WORLD_SIZE": "3", "SLURM_PROCID": "0", "SLURM_NTASKS": "2"}, (1, 3)),
        ({"SLURM_PROCID": "2", "SLURM_NTASKS": "4", "SLURM_STEP_TASKS_PER_NODE": "2(x2)"}, (2, 4)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4", "SLURM_JOB_ID": "7"}, (0, 1)),
        # The shell of `salloc -n 8`, and `srun -n 3` in it.
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8", "SLURM_STEP_NUM_TASKS": "1"}, (0, 1)),
        ({"SLURM_PROCID": "2", "SLURM_NTASKS": "8", "SLURM_STEP_NUM_TASKS": "3"}, (2, 3)),
    ],
)
def test_ranks_come_from_the_launcher_of_the_process_that_iterates(
    dataset, monkeypatch, variables, place
):
    sent = pickle.dumps(loader_of(dataset))
    expected = ids(loader_of(dataset, rank=place[0], world_size=place[1]))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert ids(pickle.loads(sent)) == expected
    assert len(loader_of(dataset, rank=0, world_size=1)) == ROWS // 32


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 2**40}, "batch_size"),
        ({"seed": -1}, "seed"),
        ({"lanes": 5000}, "lanes"),
        ({"rank": 1}, "both"),
        ({"rank": 2, "world_size": 2}, "rank is 2"),
        ({"rank": -1, "world_size": 2}, "rank is -1"),
        ({"steps": 32}, "steps=31 or fewer"),
        ({"batch_format": "jax"}, "batch_format"),
        ({"cache_limit": "lots"}, "not a size"),
        ({"transform": 3}, "transform"),
        ({"transform_threads": 0}, "transform_threads"),
    ],
)
def test_wrong_arguments_are_refused_at_once(dataset, options, message):
    with pytest.raises(ValueError, match=message):
        loader_of(dataset, **options)
