"""Peers that cannot share the tests' environment. Each gets a folder to put in front of it."""

import subprocess
import sys
from pathlib import Path

from bench import cache

PINS = {
    "tokenizers": ["--no-deps", "tokenizers==1.0.1"],
    "gigatoken": ["gigatoken==0.10.0"],
    "datatrove": ["--no-deps", "datatrove==0.10.1", "loguru==0.8.0", "humanize==4.17.0"],
    "zephon": ["zephon==0.2.0"],
}


def packages(name: str) -> Path:
    home = cache.ROOT / f"packages-{name}"
    if not home.exists():
        install = ["uv", "pip", "install", "--quiet", "--python", sys.executable]
        subprocess.run([*install, "--target", str(home), *PINS[name]], check=True)
    return home


def gpt2() -> Path:
    home = cache.ROOT / "gpt2"
    if not (home / "tokenizer.json").exists():
        from huggingface_hub import hf_hub_download

        hf_hub_download("openai-community/gpt2", "tokenizer.json", local_dir=home, token=False)
    return home / "tokenizer.json"
