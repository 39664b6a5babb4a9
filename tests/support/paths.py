"""Places in the repository."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
FIXTURES = ROOT / "tests" / "fixtures"

# Apache's parquet-testing files, or any others, join the tests when this names their folder.
_OUTSIDE = os.environ.get("PARQUET_TEST_DATA")
OUTSIDE_FILES = sorted(Path(_OUTSIDE).glob("*.parquet")) if _OUTSIDE else []
