"""The engine's imports go one way, and no files import each other in a circle."""

import graphlib
import re
from pathlib import Path

import pytest

from tests.support import rust

# Each may import those after it.
LAYERS = [
    "info",
    "preview",
    "stats",
    "meter",
    "loader",
    "index",
    "sink",
    "job",
    "plan",
    "ops",
    "source",
]
LAYERS += ["exec", "tensor", "column_info", "classes", "retype", "size", "id", "error"]
USE = re.compile(r"(pub(?:\([^)]*\))? )?\buse ([^;]+);")


def used_paths(tree):
    """The name and the path of each item in a `use` tree such as `a::{self, b::{c, d as e}}`."""
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        items = [group[1] + item.strip() for item in group[2].split(",") if item.strip()]
        tree = tree.replace(group[0], ",".join(items), 1)
    for item in tree.split(","):
        path, _, alias = item.strip().partition(" as ")
        names = tuple(path.removesuffix("::self").split("::"))
        yield alias or names[-1], names


class Crate:
    """Modules are named by their paths, such as `("source", "mds")`."""

    def __init__(self, folder):
        self.names, self.paths = {}, {}
        for file, text in rust.sources(folder).items():
            parts = file.relative_to(folder).with_suffix("").parts
            module = parts[:-1] if parts[-1] in ("mod", "lib") else parts
            code = rust.code(text)
            body = re.sub(r"\bmod \w+;", "", USE.sub("", code))
            uses = [(public, *it) for public, tree in USE.findall(code) for it in used_paths(tree)]
            words = set(re.findall(r"\w+", body))
            self.names[module] = {name: path for _, name, path in uses}
            # A name that is only passed on with `pub use` is no import.
            imports = [path for public, name, path in uses if not public or name in words]
            inline = re.findall(r"(?<![\w:])\w+(?:::\w+)+", body)
            self.paths[module] = imports + [tuple(path.split("::")) for path in inline]

    def definer(self, module, path):
        """The module that defines what `path` names in `module`; None if another crate does."""
        for at, name in enumerate(path):
            if name in ("crate", "super", "self"):
                module = {"crate": (), "super": module[:-1], "self": module}[name]
            elif (*module, name) in self.names:
                module = (*module, name)
            elif (target := self.names[module].get(name, (name,)))[0] != name:
                return self.definer(module, target + path[at + 1 :])
            else:
                return module if at and name not in self.names[module] else None
        return module

    def imports(self):
        return {
            module: {self.definer(module, path) for path in paths} - {module, None, ()}
            for module, paths in self.paths.items()
        }


@pytest.fixture(scope="module")
def imports():
    found = Crate(rust.CRATES / "engine" / "src").imports()
    return {module: others for module, others in found.items() if module}


def test_no_import_runs_back_up(imports):
    assert {module[0] for module in imports} <= set(LAYERS)
    upward = [
        (module, other)
        for module, others in imports.items()
        for other in others
        if LAYERS.index(other[0]) < LAYERS.index(module[0])
    ]
    assert upward == []


def test_no_files_import_each_other_in_a_circle(imports):
    # A CycleError lists the files.
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


def test_imports_are_followed_to_the_file_that_defines_them(tmp_path: Path):
    files = {
        "lib.rs": "mod a;\nmod b;\npub use a::Shared;\npub use other_crate::Foreign;",
        "a/mod.rs": "mod x;\nmod y;\npub use x::Shared;\npub struct Own;\nfn f() { y::g() }",
        "a/x.rs": "use crate::{Foreign, b::{self, B}};\n#[cfg(test)]\nuse super::y;",
        "a/y.rs": 'fn g() { super::Own; "crate::b::B"; } // crate::b::B',
        "b.rs": "pub struct B(crate::Shared);",
    }
    (tmp_path / "a").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert Crate(tmp_path).imports() == {
        (): set(),
        ("a",): {("a", "y")},
        ("a", "x"): {("b",)},
        ("a", "y"): {("a",)},
        ("b",): {("a", "x")},
    }
