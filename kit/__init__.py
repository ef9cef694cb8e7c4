"""What the tests, the benchmarks and the fuzzers share: builders of inputs, and ways to run tools.

Those three import this package and postlink, and never one another.
"""

import sys
from pathlib import Path

PROJECT = Path(__file__).parent.parent
PROGRAMS = PROJECT / "kit/programs"
POSTLINK = [sys.executable, "-m", "postlink"]
