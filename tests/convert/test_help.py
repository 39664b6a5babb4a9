"""What the command tells someone who does not know its flags yet."""

import re
import shlex

import pytest

from tests.support.command import run

LONG = ["convert", "index", "info", "head"]
COMMANDS = [*LONG, "verify", "merge-index", "clean", "check", "completions"]


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text))


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=" ".join)
@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_help_opens_with_examples(command, flag):
    _, opening, *_ = run(*command, flag).stdout.split("\n\n")
    assert re.match(rf"Examples?:\n.*shardmill {''.join(command)}", opening)


@pytest.mark.parametrize("command", LONG)
def test_the_common_flags_fit_one_screen_and_open_the_whole_help(command):
    brief, whole = (run(command, flag).stdout for flag in ("-h", "--help"))
    lines = brief.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert "--help lists all" in lines[-1]
    opening, _, rest = whole.partition("Usage:")
    assert brief.startswith(opening) and "Common flags:" in opening
    assert flags_in(opening) < flags_in(rest)


@pytest.mark.parametrize("command", LONG)
def test_examples_are_right_usage(command):
    examples = re.findall(r"^  shardmill (.*)", run(command, "-h").stdout, re.M)
    assert examples
    for example in examples:
        # clap checks every flag before the one that asks for help.
        assert "Usage:" in run(*shlex.split(example), "--help").stdout


@pytest.mark.parametrize(
    "command, guess, meant",
    [
        ("convert", ["--filter", "a > 1"], {"--where"}),
        ("convert", ["--filter=a > 1"], {"--where"}),
        ("convert", ["--dedup"], {"--distinct"}),
        ("convert", ["--tokenizer", "gpt2"], {"--tokenize"}),
        ("convert", ["--num_workers", "2"], {"--threads"}),
        ("convert", ["--format", "csv"], {"--to", "--from"}),
        ("convert", ["--shufle"], {"--shuffle"}),
        ("head", ["--format", "csv"], {"--from"}),
        ("head", ["--filter", "a > 1"], {"--where"}),
        ("index", ["--dedup", "text"], {"--distinct"}),
    ],
)
def test_a_guessed_flag_points_to_the_right_one(command, guess, meant):
    message = run(command, "data", *guess, status=2).stderr
    (tip,) = re.findall(r"tip: .*", message)
    assert flags_in(tip) == meant
    assert "--fill" not in message


def test_no_tip_names_a_flag_that_the_command_lacks():
    assert "--where" not in run("verify", "data", "--filter", "a", status=2).stderr
