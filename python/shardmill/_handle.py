"""What a pickled dataset holds: its steps, and how to find its list of files."""

from __future__ import annotations

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

from . import _native
from ._errors import InvalidError

_MOST_REFERENCES = 16
# By Ray's job and the manifest's digest. Holding a reference keeps the manifest in Ray's store.
_references: dict[tuple[str, str], Any] = {}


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
    def of(cls, dataset: _native.Dataset) -> Handle:
        import cloudpickle

        steps = _native.steps(dataset)
        if steps[0][0] == "pipe":
            raise InvalidError("a dataset over standard input cannot be pickled; save it to a file")
        files, digest, resources = _native.handle(dataset)
        pickled = cloudpickle.dumps(steps[1:] if files else steps)
        return cls(files, digest, resources, pickled, digest and _share(dataset, digest))

    def open(self) -> _native.Dataset:
        import pickle

        steps = pickle.loads(self.steps)
        if self.files is None:
            dataset = _native.Dataset.source(steps.pop(0)[1], self.resources)
        else:
            dataset = _native.open_handle(self.files, self.resources, self._fetch)
        if self.digest and self.reference and (job := _ray_job()):
            _remember((job, self.digest), self.reference)
        for method, argument in steps:
            dataset = getattr(dataset, method)(argument)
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
        _remember((job, digest), put.result())
    return _references[job, digest]


def _remember(key: tuple[str, str], reference: Any) -> None:
    _references.setdefault(key, reference)
    while len(_references) > _MOST_REFERENCES:
        del _references[next(iter(_references))]
