"""Reads Rust source files, for the tests of how the crates are laid out."""

import re
from pathlib import Path

from .paths import ROOT

CRATES = ROOT / "crates"
_COMMENT_OR_LITERAL = re.compile(r"""//[^\n]*|'\\?.'|"((?:[^"\\]|\\.)*)["]""", re.DOTALL)
# rustfmt closes a top-level item in the first column.
_TEST_ITEM = re.compile(r"^#\[cfg\(test\)\]\n(?:[^\n]*;$|.*?^\}$)", re.DOTALL | re.MULTILINE)
_TEST_MODULE = re.compile(r"#\[cfg\((?:all\()?test\b.*\]\s+(?:pub\S* )?mod (\w+);")


def sources(folder: Path) -> dict[Path, str]:
    """The text of each file, without the items and the modules that only tests compile."""
    texts = {file: file.read_text() for file in sorted(folder.rglob("*.rs"))}
    for_tests = [
        (file.parent if file.stem in ("mod", "lib") else file.with_suffix("")) / name
        for file, text in texts.items()
        for name in _TEST_MODULE.findall(text)
    ]
    return {
        file: _TEST_ITEM.sub("", text)
        for file, text in texts.items()
        if not any(file.with_suffix("").is_relative_to(module) for module in for_tests)
    }


def strings(text: str) -> list[str]:
    return [literal for literal in _COMMENT_OR_LITERAL.findall(text) if literal]


def code(text: str) -> str:
    """The text without its comments and literals."""
    return _COMMENT_OR_LITERAL.sub("", text)
