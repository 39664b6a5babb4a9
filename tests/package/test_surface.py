"""What is public is exactly what docs/reference/api.md lists, since all of it must last."""

import importlib
import inspect
import json
import pkgutil
import re
import sys
import typing

import pytest

import shardmill as sm
from tests.support.command import run
from tests.support.manual import PAGES
from tests.support.paths import ROOT

REFERENCE = PAGES["reference/api.md"].read_text()
MODULES = {
    "sm": "shardmill",
    "shardmill.spark": "shardmill.spark",
    "shardmill.ray": "shardmill.ray",
}
CALLED_BY_USERS = {"MDSWriter", "MDSDatasink", "Stream", "StreamingDataset"}


def signatures(name, function):
    """As the reference writes them, and a line for the keys of any `**options`."""
    code = inspect.unwrap(function)
    takes_anything = "args" in inspect.signature(function).parameters
    for form in typing.get_overloads(code) if takes_anything else [function]:
        parameters = []
        for parameter in inspect.signature(form).parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD and parameter.annotation != "str":
                if parameter.annotation == "NoReturn":
                    continue
                keys = re.fullmatch(r"Unpack\[(\w+)\]", parameter.annotation)[1]
                keys = getattr(sys.modules[function.__module__], keys).__optional_keys__
                yield f"{parameter.name}: {', '.join(sorted(keys))}"
            parameters.append(parameter.replace(annotation=parameter.empty))
        yield name + re.sub(r"'(\w+)'", r'"\1"', str(inspect.Signature(parameters)))


def members(name, instance):
    """Without those that another library's base class gives it."""
    foreign = [base for base in type(instance).__mro__ if "shardmill" not in base.__module__]
    if isinstance(instance, sm.StreamingDataLoader):
        foreign.append(foreign[0](instance.dataset))
    for member in set(dir(instance)).difference(*map(dir, foreign)):
        if member.startswith("_"):
            continue
        if inspect.isfunction(inspect.getattr_static(instance, member)):
            yield from signatures(f"{name}.{member}", getattr(instance, member))
        else:
            yield f"{name}.{member}"


def exports(prefix, module):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isfunction(value) or name in CALLED_BY_USERS:
            yield from signatures(f"{prefix}.{name}", value)
        else:
            yield f"{prefix}.{name}"


def test_python_names_and_signatures_are_those_of_the_reference(source, tmp_path):
    from shardmill.ray import MDSDatasink
    from shardmill.spark import MDSDataSource

    ds, found = sm.read(source), set()
    for prefix, module in MODULES.items():
        found.update(exports(prefix, importlib.import_module(module)))
    sm.read_files(source, lambda file: found.update(members("file", file)) or {"a": [1]}).count()
    with sm.MDSWriter(out=tmp_path / "rows", columns={"a": "int"}) as writer:
        writer.write({"a": 1})
    for name, instance in [
        ("ds", ds),
        ("loader", ds.loader(batch_format="numpy")),
        ("loader", ds.loader()),
        ("mix", mix := sm.mix({"a": ds}, weights={"a": 1})),
        ("loader", mix.loader(steps=1)),
        ("report", ds.write_mds(tmp_path / "mds")),
        ("verification", sm.verify(tmp_path / "mds")),
        ("writer", writer),
        ("streaming", streaming := sm.StreamingDataset(local=str(tmp_path / "rows"))),
        ("stream", streaming.streams[0]),
        ("data_loader", sm.StreamingDataLoader(streaming)),
        ("sink", MDSDatasink(tmp_path / "sink")),
        ("source", MDSDataSource.__new__(MDSDataSource)),
    ]:
        found.update(members(name, instance))

    listed = "".join(re.findall(r"^```text\n(.*?)^```", REFERENCE, re.M | re.S))
    listed = re.sub(r"\n +", " ", re.sub(r" +#.*", "", listed))
    spelled = lambda it: "\n".join(f"{it[1]}.{name}" for name in it[2].split(", "))  # noqa: E731
    listed = re.sub(r"^(\w+) has: (.*)", spelled, listed, flags=re.M)
    assert found == set(filter(None, listed.splitlines()))


def test_nothing_else_has_a_public_name():
    modules = {f"shardmill.{found.name}" for found in pkgutil.iter_modules(sm.__path__)}
    assert {name for name in modules if "._" not in name} | {"shardmill"} == set(MODULES.values())
    assert {name for name in vars(sm) if name[0] != "_"} <= {*sm.__all__, "ray", "spark"}
    for module in map(importlib.import_module, MODULES.values()):
        defined = re.findall(
            r"^(?:def |class |(?=\w+(?: =|:) ))(\w+)", inspect.getsource(module), re.M
        )
        assert {name for name in defined if name[0] != "_"} <= set(module.__all__)


def table(heading):
    """The rows under this first heading, by their first cells, with links as their text."""
    rows = re.search(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", REFERENCE, re.M)[1]
    rows = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", rows).splitlines()
    cells = ([cell.strip() for cell in row.split("|")[1:-1]] for row in rows)
    return {first: rest for first, *rest in cells}


COMMANDS = {usage.strip("`").split()[0]: cells for usage, cells in table("Command").items()}


def test_commands_are_those_of_the_reference():
    listed = re.search(r"Commands:\n(.*?)\n\n", run("-h").stdout, re.S)[1]
    assert set(re.findall(r"^  (\S+)", listed, re.M)) == {*COMMANDS, "help"}


@pytest.mark.parametrize("command", COMMANDS)
def test_flags_are_those_of_the_reference(command):
    listed = {"-h", "--help"}
    for item in filter(None, COMMANDS[command][0].split(", ")):
        listed.update(re.findall(r"`(.*?)`", item if "`" in item else table("Group")[item][0]))
    _, _, flags = run(command, "--help").stdout.partition("Usage:")
    found = re.findall(r"^  (?:(-\w), |    )(--[\w-]+)", flags, re.M)
    assert {flag for both in found for flag in both if flag} == listed


def test_no_flag_is_hidden_from_help():
    for file in (ROOT / "crates" / "cli" / "src").glob("*.rs"):
        assert not re.search(r"#\[\w+\(.*\b(hide|alias|env)", file.read_text()), file


def test_json_keys_are_those_of_the_reference(source, out):
    def printed(*arguments):
        return json.loads(run(*arguments, "--json").stdout)

    for command, *arguments in [
        ("convert", source, "-o", out / "part"),
        ("index", source),
        ("merge-index", out),
        ("info", out),
        ("info", source),
        ("verify", out),
        ("clean", out),
        ("check", out),
    ]:
        assert list(printed(command, *arguments)) == re.findall(r"`(\w+)`", COMMANDS[command][1])
    plan = printed("convert", source, "-o", out / "new", "--dry-run")
    assert list(plan) == ["columns"]
    for column in plan["columns"] + printed("info", source)["columns"]:
        assert "- Each of `columns` has `{}`, `{}` and `{}`,".format(*column) in REFERENCE
        assert len(column) == 3


def test_every_environment_variable_is_in_the_manual():
    files = [*ROOT.glob("crates/*/src/**/*.rs"), *ROOT.glob("python/shardmill/**/*.py")]
    code = "".join(file.read_text() for file in files)
    names = set(re.findall(r'(?<!env!\()(?<!getattr\()"([A-Z]\w*_[A-Z0-9]+)"', code))
    manual = "".join(page.read_text() for page in PAGES.values())
    # The last is read only by a Rust test.
    assert {name for name in names if not re.search(rf"\b{name}\b", manual)} == {
        "SHARDMILL_TEST_FOLDER"
    }
