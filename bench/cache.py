"""Generated inputs, kept between runs."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

ROOT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shardmill" / "bench"

# Raise this when a generator changes: it retires the old data and the results measured on it.
DATA_VERSION = 2


def scale_folder(scale: float) -> Path:
    return ROOT / f"v{DATA_VERSION}-scale-{scale:g}"


def build_once(folder: Path, fill: Callable[[Path], object]) -> Path:
    """Return `folder`, made by `fill` if missing. An interrupted build leaves nothing to reuse."""
    if not folder.exists():
        print(f"generating {folder}", file=sys.stderr)
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=folder.parent))
        try:
            fill(draft)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder
