"""An environment for neprr-streaming, which takes the same import name as mosaicml-streaming."""

import shutil
import subprocess
import sys
from pathlib import Path

from bench import cache

REQUIREMENTS = Path(__file__).with_name("requirements-neprr.txt")


def python() -> Path:
    """The environment's interpreter. It is installed on first use and when the pins change."""
    home = cache.ROOT / "neprr"
    interpreter = home / "bin" / "python"
    installed = home / REQUIREMENTS.name
    pins = REQUIREMENTS.read_text()
    if interpreter.exists() and installed.exists() and installed.read_text() == pins:
        return interpreter

    print(f"installing neprr-streaming in {home}", file=sys.stderr)
    shutil.rmtree(home, ignore_errors=True)
    if shutil.which("uv"):
        create = ["uv", "venv", "--quiet", "--python", sys.executable]
        install = ["uv", "pip", "install", "--python", str(interpreter)]
    else:
        create = [sys.executable, "-m", "venv"]
        install = [str(interpreter), "-m", "pip", "install"]
    subprocess.run([*create, str(home)], check=True, stdout=sys.stderr)
    subprocess.run([*install, "--quiet", "-r", str(REQUIREMENTS)], check=True, stdout=sys.stderr)
    installed.write_text(pins)
    return interpreter
