"""Studies too long for the test suite. Run one with ``python -m benchmarks.NAME``."""

import os
from pathlib import Path

DATA = Path(os.environ.get("SSDMM_DATA", Path(__file__).parents[2] / "shared" / "data"))
