"""Delta tables, written and read by `deltalake`. What it cannot write is added to its log here."""

import json
import struct
import uuid
import zlib

import deltalake
import pyarrow as pa

Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
WITH_VECTORS = {"delta.enableDeletionVectors": "true"}
write = deltalake.write_deltalake


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def reference_rows(table, version=None):
    query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(table, version=version))
    return by_id(pa.table(query.execute("select * from t").read_all()).to_pylist())


def logged(table, kind):
    """All actions of this kind, oldest first."""
    commits = sorted((table / "_delta_log").glob("*.json"))
    actions = (json.loads(line) for file in commits for line in file.read_text().splitlines())
    return [action[kind] for action in actions if kind in action]


def commit(table, *actions):
    version = 1 + max(int(file.stem) for file in (table / "_delta_log").glob("*.json"))
    text = "".join(json.dumps(action) + "\n" for action in actions)
    (table / f"_delta_log/{version:020}.json").write_text(text)


def change_schema(table, change):
    metadata = logged(table, "metaData")[-1]
    schema = json.loads(metadata["schemaString"])
    change(schema["fields"])
    commit(table, {"metaData": {**metadata, "schemaString": json.dumps(schema)}})


def _z85(data):
    words = struct.iter_unpack(">I", data + bytes(-len(data) % 4))
    return "".join(Z85[word // 85**place % 85] for (word,) in words for place in range(4, -1, -1))


def _bitmap(rows):
    """Delta's magic number and a 64-bit Roaring bitmap, for rows below 65,536."""
    values = struct.pack(f"<{len(rows)}H", *sorted(rows))
    if len(rows) > 4096:
        values = sum(1 << row for row in rows).to_bytes(8192, "little")
    return struct.pack("<IQIIIHHI", 1681511377, 1, 0, 12346, 1, 0, len(rows) - 1, 16) + values


def delete_rows(table, add, rows, storage="u"):
    """Commits a deletion vector for the file of `add`: inline, by UUID or by path."""
    data, name = _bitmap(rows), uuid.uuid4()
    vector = {"storageType": storage, "sizeInBytes": len(data), "cardinality": len(rows)}
    if storage == "i":
        vector["pathOrInlineDv"] = _z85(data)
    else:
        file = table / f"deletion_vector_{name}.bin"
        file.write_bytes(b"\1" + struct.pack(f">I{len(data)}sI", len(data), data, zlib.crc32(data)))
        vector |= {
            "offset": 1,
            "pathOrInlineDv": _z85(name.bytes) if storage == "u" else file.as_uri(),
        }
    removed = {name: add[name] for name in ("path", "deletionVector") if add.get(name)}
    added = {**add, "deletionVector": vector}
    commit(table, {"remove": {**removed, "dataChange": True}}, {"add": added})
    return added
