"""The files of a dataset, as a dict from relative path to bytes."""

import json


def files_of(folder):
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def save(files, folder):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def index_of(folder):
    return json.loads((folder / "index.json").read_bytes())


def encodings_of(folder):
    shard = index_of(folder)["shards"][0]
    return dict(zip(shard["column_names"], shard["column_encodings"], strict=True))


def shard_names(files):
    shards = json.loads(files["index.json"])["shards"]
    return [(shard["zip_data"] or shard["raw_data"])["basename"] for shard in shards]


def shards_of(files):
    """The bytes of each shard in order. The folder must hold nothing else but its index."""
    names = shard_names(files)
    assert sorted(files) == sorted([*names, "index.json"])
    return [files[name] for name in names]
