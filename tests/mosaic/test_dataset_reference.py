"""`StreamingDataset` beside the real one: signatures, counts, orders, samples and errors."""

import collections
import inspect
import io
import itertools
import json
import shutil

import numpy as np
import pytest

import shardmill as sm
from tests.support import reference
from tests.support.mds_values import PICTURE, VALUES, comparable
from tests.support.streams import ours, per_stream, sample_ids, theirs, write_streams

pytestmark = pytest.mark.filterwarnings("ignore")

WEIGHTS = {
    "one stream": ([{}], {}),
    "three streams": ([{}, {}, {}], {}),
    "a smaller epoch": ([{}], {"epoch_size": "0.1k"}),
    "a larger epoch": ([{}, {}, {}], {"epoch_size": 1001}),
    "proportions": ([{"proportion": 1}, {"proportion": 0.7}, {"proportion": 0.6}], {}),
    "repeats": ([{"repeat": 0.4}, {"repeat": 2}, {"repeat": 2.5}], {}),
    "choices": ([{"choose": 77}, {}, {"choose": 99}], {"sampling_method": "fixed"}),
    "runs": ([{"choose": 77}, {"repeat": 1.9}], {"sampling_granularity": 10}),
}
METHODS = ["random", "stratified", "per_stream", "device_per_stream"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_streams(tmp_path_factory.mktemp("streams"))


@pytest.mark.parametrize("name", ["StreamingDataset", "Stream", "StreamingDataLoader"])
def test_signatures_are_the_originals(name):
    import streaming

    def described(package, method):
        parameters = inspect.signature(getattr(getattr(package, name), method)).parameters
        return [(it.name, it.kind, it.default) for it in parameters.values()]

    for method in ("__init__", "state_dict", "load_state_dict", "get_item", "__getitem__"):
        if hasattr(getattr(streaming, name), method):
            assert described(sm, method) == described(streaming, method)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("weights", "options"), WEIGHTS.values(), ids=list(WEIGHTS))
def test_without_shuffling_the_order_is_the_originals(root, weights, options, method):
    dataset = ours(root, weights, batching_method=method, **options)
    with theirs(root, weights, batching_method=method, **options) as original:
        for _ in range(2):
            assert sample_ids(dataset) == sample_ids(original)
        for name in ("size", "num_samples", "epoch_size", "num_shards", "next_epoch", "length"):
            assert getattr(dataset, name) == getattr(original, name)
        weights = [
            [(it.proportion, it.repeat, it.choose) for it in each.streams]
            for each in (dataset, original)
        ]
        assert len(dataset) == len(original) and weights[0] == weights[1]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("weights", "options"), WEIGHTS.values(), ids=list(WEIGHTS))
def test_shuffled_each_stream_gives_as_many_as_in_the_original(root, weights, options, method):
    options = {"shuffle": True, "batching_method": method, **options}
    dataset = ours(root, weights, **options)
    first, second = sample_ids(dataset), sample_ids(dataset)
    with theirs(root, weights, **options) as original:
        expected = sample_ids(original)
    assert per_stream(first) == per_stream(second) == per_stream(expected) and first != second
    if method == "random":
        repeats = [sorted(collections.Counter(it).values()) for it in (first, expected)]
        assert repeats[0] == repeats[1]
        is_whole = all(stream.repeat.is_integer() for stream in dataset.streams)
        assert (sorted(first) == sorted(second)) == (is_whole or "sampling_method" in options)
    mixes = {tuple(per_stream(first[at : at + 8])) for at in range(0, len(first), 8)}
    if method == "stratified":
        assert mixes == {tuple(per_stream(expected[:8]))}
    elif method != "random":
        assert all(max(mix) == 8 for mix in mixes)


def typed(value):
    dtype = getattr(value, "dtype", None)
    return type(value), dtype, comparable(value.tolist() if dtype is not None else value)


@pytest.mark.parametrize("encoding", [*VALUES, "jpeg_array"])
def test_samples_have_the_originals_types(out, encoding):
    PICTURE.save(photo := io.BytesIO(), "jpeg")
    rows = [{"x": value} for value in VALUES.get(encoding, [[photo.getvalue()] * 2])]
    reference.write(out, {"x": encoding}, rows, size_limit=200, compression="zstd")
    expected = [typed(row["x"]) for row in reference.read(out, allow_unsafe_types=True)]
    dataset = sm.StreamingDataset(local=str(out), batch_size=3, allow_unsafe_types=True)
    assert [typed(row["x"]) for row in dataset] == expected
    assert [typed(row["x"]) for row in dataset[:]] == expected


def test_a_data_loaders_batches_are_the_originals(out, tmp_path):
    import streaming

    columns = {"a": "int", "b": "float16", "c": "str", "d": "bytes", "e": "ndarray:uint8"}
    columns |= {"f": "json", "g": "str_float", "h": "ndarray", "i": "uint32"}
    grid = lambda n: np.full((2, 3), n, np.uint8)  # noqa: E731
    values = lambda n: (n, n, str(n), bytes(n), grid(n), {"k": [n, 1.5]}, n / 3, grid(n), n)  # noqa: E731
    reference.write(out, columns, [dict(zip(columns, values(n), strict=True)) for n in range(11)])
    for drop_last in (False, True):
        seen = []
        for package in (sm, streaming):
            local = tmp_path / f"{package.__name__} {drop_last}"
            dataset = package.StreamingDataset(remote=str(out), local=str(local), batch_size=4)
            loader = package.StreamingDataLoader(dataset, batch_size=4, drop_last=drop_last)
            batches = list(loader)
            state = {name: it for name, it in loader.state_dict().items() if name != "shardmill"}
            seen.append((repr(batches), len(loader), loader.num_samples_yielded, state))
        assert seen[0] == seen[1]


def test_indexing_is_the_originals(root):
    places = [0, -1, 230, np.int64(300), np.int32(-368), slice(225, 235, 3), slice(-3, None)]
    places += [slice(9, 2, -2), [3, [-1, 4]], np.array([[1, 2], [367, 0]]), []]
    dataset = ours(root, [{"choose": 3}, {}, {}])
    with theirs(root, [{"choose": 3}, {}, {}]) as original:
        assert [dataset[at] for at in places] == [original[at] for at in places]
        for at in (368, -369, "id", (1, 2), 1.0):
            with pytest.raises(Exception) as expected:
                original[at]
            with pytest.raises(expected.type):
                dataset[at]


def test_shards_and_streams_may_have_different_columns(tmp_path):
    for folder, column in {"0/a": "x", "0/b": "y", "1": "z"}.items():
        reference.write(tmp_path / folder, {column: "int"}, [{column: n} for n in range(5)])
    with pytest.warns(sm.ShardmillWarning):
        sm.merge_index(tmp_path / "0")
    with theirs(tmp_path, [{}, {}]) as original:
        assert list(ours(tmp_path, [{}, {}])) == list(original)


def stream(package, path, **weight):
    return package.Stream(local=f"{path}/0", **weight)


WRONG = {
    "no place": lambda p, d: {},
    "both places": lambda p, d: {"local": f"{d}/0", "streams": [stream(p, d)]},
    "no local index": lambda p, d: {"local": f"{d}/none"},
    "no remote index": lambda p, d: {"remote": f"{d}/none", "local": f"{d}/cache"},
    "no split": lambda p, d: {"local": f"{d}/0", "split": "val"},
    "no samples": lambda p, d: {"local": f"{d}/empty"},
    "a pickle": lambda p, d: {"local": f"{d}/pickled"},
    "two weights": lambda p, d: {"streams": [stream(p, d, repeat=1, choose=1)]},
    "a negative weight": lambda p, d: {"streams": [stream(p, d, proportion=-1)]},
    "mixed weights": lambda p, d: {
        "streams": [stream(p, d, proportion=1), p.Stream(local=f"{d}/1")]
    },
    "two sizes": lambda p, d: {"streams": [stream(p, d, repeat=2)], "epoch_size": 5},
    "a placeless stream": lambda p, d: {"streams": [p.Stream(remote=None, local="")]},
    "another hash": lambda p, d: {
        "remote": f"{d}/0",
        "local": f"{d}/cache",
        "validate_hash": "md5",
    },
    "a small cache": lambda p, d: {
        "remote": f"{d}/zst",
        "local": f"{d}/cache",
        "cache_limit": "7kb",
    },
}
WRONG_OPTIONS = [
    {"sampling_method": "x"},
    {"batching_method": "x"},
    {"sampling_granularity": 0},
    {"shuffle_seed": -1},
    {"epoch_size": -1},
    {"epoch_size": "many"},
    {"cache_limit": "much"},
    {"replication": 2},
    {"replication": 0},
    {"download_retry": -1},
    {"download_timeout": 0},
    {"batch_size": None},
    {"batch_size": 999, "batching_method": "per_stream"},
    {"unknown": 1},
]
WRONG |= {str(it): lambda p, d, it=it: {"local": f"{d}/0", **it} for it in WRONG_OPTIONS}


@pytest.mark.parametrize("arguments", WRONG.values(), ids=list(WRONG))
def test_wrong_arguments_raise_what_the_original_does(root, tmp_path, arguments):
    import streaming

    shutil.copytree(root, tmp_path, dirs_exist_ok=True)
    reference.write(tmp_path / "empty", {"x": "int"}, [])
    sm.read(root / "0").write_mds(tmp_path / "zst", shard_size="2KiB", compression="zstd")
    reference.write(tmp_path / "pickled", {"x": "pkl"}, [{"x": {1}}])

    def use(package):
        dataset = package.StreamingDataset(**{"batch_size": 8, **arguments(package, tmp_path)})
        return dataset[0], list(dataset)

    with pytest.raises(Exception) as ours:
        use(sm)
    with pytest.raises(Exception) as expected:
        use(streaming)
    assert isinstance(ours.value, expected.type)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("batches", [0, 3, 29])
def test_the_originals_checkpoint_holds_where_the_order_does(root, shuffle, batches):
    import streaming

    with theirs(root, shuffle=shuffle) as original:
        loader = streaming.StreamingDataLoader(original, batch_size=8)
        assert len(list(loader)) == 29
        assert len(list(itertools.islice(loader, batches or 1))) == (batches or 1)
        state = json.loads(
            json.dumps(loader.state_dict() if batches else original.state_dict(0, True))
        )
    dataset, fresh = ours(root, shuffle=shuffle), ours(root, shuffle=shuffle)
    if shuffle and batches == 3:
        with pytest.raises(ValueError, match="order differs"):
            dataset.load_state_dict(state)
        return
    dataset.load_state_dict(state)
    fresh.next_epoch = 1
    assert sample_ids(dataset) == sample_ids(fresh)[8 * batches :]
    assert sample_ids(dataset) == sample_ids(fresh)


@pytest.mark.parametrize("method", METHODS[1:])
@pytest.mark.parametrize("shuffle", [False, True])
def test_the_originals_checkpoint_of_batches_by_stream_holds_only_at_the_end(root, method, shuffle):
    import streaming

    options = {"batching_method": method, "shuffle": shuffle}
    with theirs(root, [{}, {}], **options) as original:
        loader = streaming.StreamingDataLoader(original, batch_size=8)
        states = [loader.state_dict() for _ in loader]
    dataset = ours(root, [{}, {}], **options)
    with pytest.raises(ValueError, match="order differs"):
        dataset.load_state_dict(states[2])
    dataset.load_state_dict(states[-1])
    assert sample_ids(dataset) == [] and dataset.next_epoch == 1
