"""A writer's arguments, as the engine takes them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from .._errors import InvalidError
from .._options import Size, StorageOptions, encoded, name_list, storage, whole_number

if TYPE_CHECKING:
    from typing_extensions import Unpack

Part = tuple[int, int]


class MdsKeywords(TypedDict, total=False):
    compression: str | None
    hashes: Sequence[str] | None
    shard_size: Size | None
    encodings: Mapping[str, str] | None
    nulls: Literal["keep", "drop", "error"]
    fill: Mapping[str, Any] | None
    overwrite: bool
    storage_options: StorageOptions | None


def mds_options(
    *,
    resume: bool = False,
    append: bool = False,
    part: Part | None = None,
    **given: Unpack[MdsKeywords],
) -> str:
    """The arguments of `write_mds`, as the engine takes them. It has the defaults for the rest."""
    how: dict[str, Any] = dict(given)
    mapping = {
        "encodings": dict(how.pop("encodings", None) or {}),
        "fill": {name: list(_spelled(it)) for name, it in (how.pop("fill", None) or {}).items()},
    }
    if "nulls" in how:
        mapping["nulls"] = how.pop("nulls")
    if "hashes" in how:
        how["hashes"] = name_list(how["hashes"] or ())
    job = job_options(how.pop("overwrite", False), resume, part, append)
    stores = storage(how.pop("storage_options", None))
    return encoded(sink={**how, "mapping": mapping}, job=job, storage_options=stores)


def job_options(
    overwrite: bool, resume: bool, part: Part | None, append: bool = False
) -> dict[str, Any]:
    if overwrite and resume:
        raise InvalidError("pass overwrite=True or resume=True, not both")
    existing = "overwrite" if overwrite else "resume" if resume else "refuse"
    options: dict[str, Any] = {"existing": existing, "append": bool(append)}
    if part is not None:
        if not isinstance(part, tuple | list) or len(part) != 2:
            raise InvalidError(f"part is {part!r}; pass a pair such as (2, 8), the third of eight")
        index, count = whole_number("the part", part[0], 0), whole_number("the parts", part[1])
        options["part"] = {"index": index, "count": count}
    return options


def _spelled(value: Any) -> bytes:
    """A fill value as `--fill` takes it."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, bytes):
        return value
    if value is None:
        raise InvalidError('None cannot fill a null; leave the column out, with nulls="keep"')
    if isinstance(value, bool | int | float | list | tuple | dict):
        return json.dumps(value).encode()
    return (value.isoformat() if hasattr(value, "isoformat") else str(value)).encode()
