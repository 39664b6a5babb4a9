"""The loader under the real Lightning, Accelerate, Trainer, torchdata and JAX."""

import itertools
import subprocess
import sys

import pytest

import shardmill as sm
from tests.support.ranks import run_on
from tests.support.training import as_jsonl, as_mds, flat, ids, numbered

pytestmark = pytest.mark.filterwarnings("ignore")

FORMS = ["bare", "DataLoader", "workers", "persistent workers", "stateful", "stateful workers"]


@pytest.fixture
def folder(tmp_path):
    as_mds(numbered(46), tmp_path / "data", shard_size="1KiB")
    return tmp_path


@pytest.fixture(scope="module")
def fw():
    """It imports torch, which waits until a test needs it."""
    from tests.support import frameworks

    return frameworks


def test_the_unbroken_run_has_every_row_once_in_new_orders_with_a_short_batch(fw, folder):
    batches = fw.unbroken(fw.new_loader(folder))
    epochs = [flat(batches[start : start + 12]) for start in (0, 12, 24)]
    assert all(sorted(rows) == list(range(46)) for rows in epochs)
    assert len(set(map(tuple, epochs))) == 3 and len(batches[11]) == 2


def check_lightning(fw, folder, form, make=None, kill=None, **options):
    make, steps = make or (lambda: fw.new_loader(folder)), options.get("limit_train_batches")
    expected = fw.unbroken(make(), steps)
    kill = kill or len(expected) // 3 + 3
    seen = fw.lightning_fit(fw.FORMS[form](make()), folder / form, kill=kill, **options)
    seen += fw.lightning_fit(fw.FORMS[form](make()), folder / form, resume=True, **options)
    assert seen == expected, form


@pytest.mark.parametrize("form", [*FORMS, "wrapped"])
@pytest.mark.parametrize("limit", [None, 5])
def test_lightning_gives_the_unbroken_run_across_a_kill(fw, folder, form, limit):
    check_lightning(fw, folder, form, limit_train_batches=limit)


@pytest.mark.parametrize("form", [*FORMS, "wrapped"])
@pytest.mark.parametrize("saving", [{"every_n_train_steps": 12}, {"every_n_epochs": 1}])
@pytest.mark.parametrize("validates", [False, True])
def test_lightning_resumes_between_two_epochs(fw, folder, form, saving, validates):
    val = fw.new_loader(folder, shuffle=False) if validates else None
    check_lightning(fw, folder, form, kill=12, saving=saving, val=val)


@pytest.mark.parametrize("form", ["bare", "DataLoader", "workers"])
@pytest.mark.parametrize("limit", [None, 5])
def test_a_call_of_set_epoch_does_not_stop_the_loader_following_lightning(fw, folder, form, limit):
    def make():
        loader = fw.new_loader(folder)
        loader.set_epoch(next(epochs))
        return loader

    epochs = iter([0, 0, 1])
    check_lightning(fw, folder, form, make, limit_train_batches=limit)


def test_lightning_reaches_spawned_workers(fw, folder, monkeypatch):
    spawned = lambda it: fw.plain(it, num_workers=1, multiprocessing_context="spawn")  # noqa: E731
    monkeypatch.setitem(fw.FORMS, "spawned", spawned)
    check_lightning(fw, folder, "spawned", kill=13, limit_train_batches=5)


def test_lightning_resumes_a_run_that_max_steps_ended(fw, folder):
    seen = fw.lightning_fit(fw.new_loader(folder), folder, max_steps=15, max_epochs=-1)
    seen += fw.lightning_fit(
        fw.new_loader(folder), folder, resume=True, max_steps=36, max_epochs=-1
    )
    assert seen == fw.unbroken(fw.new_loader(folder))


@pytest.mark.parametrize("form", ["bare", "DataLoader", "stateful"])
@pytest.mark.parametrize("steps", [None, 5])
def test_lightning_resumes_a_dataset_without_row_counts(fw, folder, form, steps):
    dataset = as_jsonl(numbered(46), folder / "text").select("id")
    check_lightning(fw, folder, form, lambda: dataset.loader(batch_size=4, steps=steps))


def test_lightning_cannot_resume_workers_without_row_counts(fw, folder):
    dataset = as_jsonl(numbered(46), folder / "text").select("id")
    with pytest.raises(Exception, match="pass the loader itself to fit"):
        check_lightning(fw, folder, "workers", lambda: dataset.loader(batch_size=4))


@pytest.mark.parametrize("form", ["bare", "workers", "stateful workers"])
def test_lightning_goes_on_through_a_mix(fw, folder, form):
    dataset = sm.read(folder / "data").select("id")
    mix = sm.mix({"a": dataset, "b": dataset.limit(9)}, weights={"a": 2, "b": 1})
    check_lightning(fw, folder, form, lambda: mix.loader(batch_size=4, steps=5))


def test_lightning_keeps_a_place_that_the_user_has_loaded(fw, folder):
    first, loader = fw.new_loader(folder), fw.new_loader(folder)
    first.set_epoch(1)
    assert len(list(itertools.islice(first, 3))) == 3
    loader.load_state_dict(first.state_dict())
    assert fw.lightning_fit(loader, folder, max_epochs=2) == fw.unbroken(first)[15:]


def accelerate_loop(fw, folder, prepare, kill=None):
    """The manual's recipe."""
    from accelerate import Accelerator

    accelerator, loader, seen = Accelerator(cpu=True), fw.new_loader(folder), []
    batches = prepare(accelerator, loader)
    accelerator.register_for_checkpointing(loader)
    if not kill:
        accelerator.load_state(folder / "saved")
    while loader.state_dict()["epoch"] < fw.EPOCHS:
        for batch in batches:
            seen.append(batch["id"].tolist())
            if len(seen) == kill:
                accelerator.save_state(folder / "saved")
                accelerator.wait_for_everyone()
                return seen
    return seen


def check_accelerate(fw, folder, prepare, kill):
    seen = accelerate_loop(fw, folder, prepare, kill) + accelerate_loop(fw, folder, prepare)
    assert seen == fw.unbroken(fw.new_loader(folder))


@pytest.mark.parametrize("form", ["bare", "DataLoader"])
@pytest.mark.parametrize("kill", [3, 12, 15, 23])
def test_accelerate_gives_the_unbroken_run_across_a_kill(fw, folder, form, kill):
    check_accelerate(fw, folder, lambda it, loader: it.prepare(fw.FORMS[form](loader)), kill)


@pytest.mark.parametrize("kind", ["loader", "mix", "StreamingDataLoader"])
def test_skip_first_batches_after_a_checkpoint_skips_them_once(fw, folder, kind):
    from accelerate import skip_first_batches

    def make():
        if kind == "StreamingDataLoader":
            dataset = sm.StreamingDataset(local=str(folder / "data"), batch_size=4, shuffle=True)
            return sm.StreamingDataLoader(dataset, batch_size=4)
        mix = sm.mix({"a": sm.read(folder / "data")}, weights={"a": 1})
        return mix.loader(batch_size=4, steps=9) if kind == "mix" else fw.new_loader(folder)

    first, resumed, whole = make(), make(), make()
    seen = ids(first) + ids(itertools.islice(first, 3))
    resumed.load_state_dict(first.state_dict())
    seen += ids(skip_first_batches(resumed, 3)) + ids(resumed)
    assert seen == ids(whole) + ids(whole) + ids(whole)
    assert not hasattr(resumed.dataset, "dataset")


@pytest.mark.parametrize("form", FORMS)
def test_accelerate_on_one_process_has_a_new_order_in_each_epoch(fw, folder, form):
    from accelerate import Accelerator

    batches = Accelerator(cpu=True).prepare(fw.FORMS[form](fw.new_loader(folder)))
    assert flat(ids(batches) for _ in range(3)) == fw.unbroken(fw.new_loader(folder))


def check_trainer(fw, folder, form):
    expected, where = fw.unbroken(fw.new_loader(folder)), folder / f"trainer {form}"
    kill = len(expected) // 3 + 3
    seen = fw.trainer_train(where, fw.FORMS[form](fw.new_loader(folder)), kill=kill)
    seen += fw.trainer_train(where, fw.FORMS[form](fw.new_loader(folder)), resume=kill)
    assert seen == expected, form


@pytest.mark.parametrize("form", FORMS)
def test_trainer_gives_the_unbroken_run_across_a_kill(fw, folder, form):
    check_trainer(fw, folder, form)


def check_trainers_dataset(fw, folder):
    dataset, (_, ranks) = sm.read(folder / "data").select("id"), fw.ranks()
    expected = fw.trainer_train(folder / "rows", dataset=dataset)
    assert len(expected) == 36 // ranks and (ranks > 1 or len(set(flat(expected[:12]))) == 46)
    seen = fw.trainer_train(folder / "rows", dataset=dataset, kill=15)
    assert seen + fw.trainer_train(folder / "rows", dataset=dataset, resume=15) == expected
    with pytest.raises(sm.ShardmillError, match="get_train_dataloader"):
        fw.trainer_train(folder / "rows", dataset=fw.new_loader(folder))


def test_trainer_takes_the_dataset_and_refuses_to_stack_batches(fw, folder):
    check_trainers_dataset(fw, folder)


def everything_on_a_rank(folder):
    from accelerate import Accelerator, DataLoaderConfiguration

    from tests.support import frameworks as fw

    check_accelerate(fw, folder, lambda it, loader: it.prepare(loader), 8)
    for form, dispatches in itertools.product(FORMS[1:], [None, False]):
        settings = DataLoaderConfiguration(dispatch_batches=dispatches)
        batches = fw.FORMS[form](fw.new_loader(folder))
        with pytest.raises(sm.ShardmillError, match="leave it out of prepare"):
            list(Accelerator(cpu=True, dataloader_config=settings).prepare(batches))
    # A loader that gives every rank all rows is Accelerate's to divide.
    whole = fw.plain(fw.new_loader(folder, rank=0, world_size=1, steps=10))
    own = ids(Accelerator(cpu=True).prepare(whole))
    assert own == ids(fw.new_loader(folder, rank=0, world_size=1, steps=10))[fw.ranks()[0] :: 2]
    check_trainers_dataset(fw, folder)
    for form in FORMS:
        check_trainer(fw, folder, form)
    for form in FORMS:
        check_lightning(fw, folder, form)


def test_all_of_it_holds_on_two_processes(folder):
    run_on(2, everything_on_a_rank, folder)


@pytest.mark.parametrize("form", FORMS)
def test_a_loop_that_takes_len_batches_ends_the_epoch(fw, folder, form):
    batches, seen = fw.FORMS[form](fw.new_loader(folder)), []
    for _ in range(fw.EPOCHS):
        seen += ids(itertools.islice(batches, len(batches)))
    assert seen == fw.unbroken(fw.new_loader(folder))


@pytest.mark.parametrize("kill", [3, 12, 15])
def test_torchdata_resumes_workers_without_set_epoch(fw, folder, kill):
    first, resumed = (fw.stateful(fw.new_loader(folder), num_workers=2) for _ in range(2))
    seen = ids(itertools.islice(itertools.chain(first, first), kill))
    resumed.load_state_dict(first.state_dict())
    while len(seen) < 36:
        seen += ids(resumed)
    assert seen == fw.unbroken(fw.new_loader(folder))


def test_a_look_at_the_first_batch_of_workers_does_not_end_the_epoch(fw, folder):
    loader = fw.new_loader(folder)
    workers = fw.plain(loader, num_workers=2)
    next(iter(workers))
    with pytest.warns(sm.ShardmillWarning, match="StatefulDataLoader"):
        loader.state_dict()
    assert ids(workers) == ids(fw.new_loader(folder))
    assert loader.state_dict()["epoch"] == 1
    loader.set_epoch(0)
    assert ids(workers) == ids(fw.new_loader(folder))


def test_jax_takes_the_batches_on_its_mesh(folder):
    """In a process of its own, since JAX's threads do not survive the other tests' forks."""
    code = """if True:
        import sys, jax, shardmill as sm
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 2)
        rows = jax.NamedSharding(jax.make_mesh((2,), ("data",)), jax.P("data"))
        loader = sm.read(sys.argv[1]).loader(
            batch_size=4, batch_format="numpy",
            rank=jax.process_index(), world_size=jax.process_count()
        )
        arrays = [jax.make_array_from_process_local_data(rows, batch["id"]) for batch in loader]
        print(len({n for it in arrays for n in it.tolist()}), "torch" in sys.modules)
    """
    done = subprocess.run([sys.executable, "-c", code, folder / "data"], stdout=subprocess.PIPE)
    assert done.stdout.split() == [b"44", b"False"]
