"""What a pickled dataset holds: its steps, and how to find its list of files."""

from __future__ import annotations

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

from . import _native
from ._errors import InvalidError
from ._options import encoded

_MOST_REFERENCES = 16
# By Ray's job and the manifest's digest. Holding a reference keeps the manifest in Ray's store.
_references: dict[tuple[str, str], Any] = {}
_MOST_OPENED = 4
# The files that this worker's tasks have opened, by their handle and resources.
_opened: dict[tuple[str, str], Any] = {}


class Openable(Protocol):
    """A `Dataset`, as the modules below it see one: it pickles, and opens when first used."""

    @property
    def _native(self) -> _native.Dataset: ...


class Handle(NamedTuple):
    """Pickles name this class and hold its fields in order, so both are fixed for good."""

    files: str | None
    digest: str | None
    resources: str
    steps: bytes
    reference: Any

    @classmethod
    def of(cls, dataset: _native.Dataset, *, for_tasks: bool = False) -> Handle:
        """`for_tasks` adds the schema, so that a cluster's tasks need not each infer it."""
        import cloudpickle

        steps = _native.steps(dataset)
        if steps[0][0] == "pipe":
            raise InvalidError("a dataset over standard input cannot be pickled; save it to a file")
        files, digest, resources = _native.handle(dataset, for_tasks)
        pickled = cloudpickle.dumps(steps[1:] if files else steps)
        return cls(files, digest, resources, pickled, digest and _share(dataset, digest))

    def open(self, *, for_task: bool = False) -> _native.Dataset:
        """`for_task` keeps the files open, so that a worker's tasks read an MDS index only once."""
        import pickle

        steps = pickle.loads(self.steps)
        if self.files is None:
            dataset = _native.Dataset.source(steps.pop(0)[1], self.resources)
        elif for_task and (opened := _opened.get((self.files, self.resources))):
            dataset = opened
        else:
            dataset = _native.open_handle(self.files, self.resources, self._fetch)
            if for_task:
                _remember(_opened, (self.files, self.resources), dataset, _MOST_OPENED)
        if self.digest and self.reference and (job := _ray_job()):
            _remember(_references, (job, self.digest), self.reference, _MOST_REFERENCES)
        for name, argument in steps:
            is_code = name == "apply"
            dataset = (
                dataset.apply(argument) if is_code else dataset.then(encoded(**{name: argument}))
            )
        return dataset

    def _fetch(self) -> bytes | None:
        if not (self.reference and _ray_job()):
            return None
        ray = sys.modules["ray"]
        try:
            return bytes(ray.get(self.reference, timeout=60))
        except (ray.exceptions.RayError, ValueError):
            # Its cluster is gone, and there are other ways to the list.
            return None


def _ray_job() -> str | None:
    ray = sys.modules.get("ray")
    if not (ray and getattr(ray, "is_initialized", bool)()):
        return None
    context = ray.get_runtime_context()
    return f"{context.get_worker_id()} {context.get_job_id()}"


def _share(dataset: _native.Dataset, digest: str) -> Any:
    """Puts the manifest in Ray's object store, once, if this process is on Ray."""
    if (job := _ray_job()) is None:
        return None
    if (job, digest) not in _references:
        # Ray may be pickling the dataset on this thread, and its serializer is not re-entrant.
        with ThreadPoolExecutor(1) as thread:
            put = thread.submit(sys.modules["ray"].put, _native.saved_manifest(dataset))
        _remember(_references, (job, digest), put.result(), _MOST_REFERENCES)
    return _references[job, digest]


def _remember(
    cache: dict[tuple[str, str], Any], key: tuple[str, str], value: Any, most: int
) -> None:
    cache.setdefault(key, value)
    for oldest in list(cache)[:-most]:
        cache.pop(oldest, None)
