"""Text is shuffled as release 0.1.0 shuffled it, so its checkpoints go on with the same rows."""

import json

import pytest

import shardmill as sm
from tests.support import training
from tests.support.paths import FIXTURES


def nested_json(number):
    turns = [{"role": "user", "text": "word " * (number % 300)}, {"n": number / 4}]
    return json.dumps({"id": number, "turns": turns[: number % 3], "none": None}).encode() + b"\n"


def windows_1252(number):
    return b"id,text\n" * (number == 0) + f"{number},{'déjà vu ' * (number % 40)}x\n".encode(
        "cp1252"
    )


def late_keys(number):
    key = "new" if number % 50 == 0 and number > 5000 else "old"
    return json.dumps({"id": number, "m": {key: "x" * 2000}}).encode() + b"\n"


FILES = {"nested.jsonl": nested_json, "western.csv": windows_1252, "skipped.jsonl": late_keys}


def loader(folder, name):
    (folder / name).write_bytes(b"".join(map(FILES[name], range(6000))))
    dataset = sm.read(folder / name, bad_rows="skip" if name == "skipped.jsonl" else "error")
    return training.loader_of(dataset, batch_size=20, shuffle=True, seed=3)


@pytest.mark.filterwarnings("ignore::shardmill.ShardmillWarning")
@pytest.mark.parametrize("name", FILES)
def test_a_checkpoint_goes_on_with_the_same_rows(tmp_path, name):
    saved = json.loads((FIXTURES / "text-orders-0.1.0.json").read_text())[name]
    resumed = loader(tmp_path, name)
    resumed.load_state_dict(saved["state"])
    assert training.state_after(resumed, 1)[0] == [saved["next"]]
