"""Resolves the names that pickles of earlier releases have for modules that have moved since."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "shardmill._file": "shardmill._functions.file",
    "shardmill._job": "shardmill._convert.job",
    "shardmill._loader": "shardmill._train.loader",
    "shardmill._merge": "shardmill._mosaic.merge",
    "shardmill._polars": "shardmill._readers.polars",
    "shardmill._prefetch": "shardmill._train.prefetch",
    "shardmill._ranks": "shardmill._train.ranks",
    "shardmill._ray_source": "shardmill._ray.source",
    "shardmill._read": "shardmill._readers.files",
    "shardmill._sources": "shardmill._readers.sources",
    "shardmill._spark_source": "shardmill._spark.source",
    "shardmill._torch": "shardmill._train.torch",
    "shardmill._write": "shardmill._convert.write",
    "shardmill._writer": "shardmill._mosaic.writer",
}


class _Importer:
    """Imports a moved module under its old name, and only when that name is asked for."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        # `importlib.abc.Loader`, which the stubs ask for, is slow to import.
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])


def install() -> None:
    sys.meta_path.append(_Importer())
