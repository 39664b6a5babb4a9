"""Imports in the Python package go one way, lazy ones and those for type checkers included."""

import ast
import graphlib
import importlib
import importlib.util
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from shardmill._moved import MOVED
from tests.support.paths import ROOT

# An area may import only those after it.
AREAS = [
    "__main__",
    "__init__",
    "spark",
    "ray",
    "_spark",
    "_mosaic",
    "_readers",
    "_dataset",
    "_operators",
    "_rows",
    "_train",
    "_convert",
    "_ray",
    "_paths",
    "_handle",
    "_functions",
    "_batches",
    "_databricks",
    "_options",
    "_errors",
    "_moved",
    "_native",
]


def modules_in(root: Path, package: str) -> dict[str, Path]:
    files = sorted([*(root / package).rglob("*.py"), *(root / package).rglob("*.pyi")])
    names = (".".join(file.relative_to(root).with_suffix("").parts) for file in files)
    return {name.removesuffix(".__init__"): file for name, file in zip(names, files, strict=True)}


def imports_of(module: str, modules: dict[str, Path]) -> Iterator[str]:
    """The names of the modules that `module` imports, anywhere in its file."""
    file = modules[module]
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield f"{source}.{alias.name}" if f"{source}.{alias.name}" in modules else source


def area(module: str) -> str:
    return [*module.split("."), "__init__"][1]


MODULES = modules_in(ROOT / "python", "shardmill")
IMPORTS = {
    module: {name for name in imports_of(module, MODULES) if re.match(r"shardmill\b", name)}
    for module in MODULES
}


def test_every_area_has_its_place_in_the_order() -> None:
    assert set(map(area, MODULES)) == set(AREAS)


def test_no_import_runs_back_up() -> None:
    upward = [
        (module, name)
        for module, names in IMPORTS.items()
        for name in names
        if name not in MODULES or AREAS.index(area(name)) < AREAS.index(area(module))
    ]
    assert upward == []


def test_no_modules_import_each_other_in_a_cycle() -> None:
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) == set(MODULES)


def test_no_test_file_imports_another() -> None:
    tests = modules_in(ROOT, "tests")
    imported = {name for module in tests for name in imports_of(module, tests)}
    assert {name for name in imported if re.search(r"\btest_", name)} == set()


@pytest.mark.parametrize(("old", "new"), MOVED.items())
def test_a_moved_module_is_found_under_its_old_name(old: str, new: str) -> None:
    assert old not in MODULES and new in MODULES
    assert importlib.import_module(old) is importlib.import_module(new)
