"""Usage: python -m benchmarks [NAME...]. With no name, every benchmark runs."""

import importlib
import os
import platform
import sys
from pathlib import Path

known = sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)
if unknown := set(sys.argv[1:]) - set(known):
    sys.exit(f"no benchmark called {', '.join(unknown)}; there are: {', '.join(known)}")
print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
for name in sys.argv[1:] or known:
    print(f"\n## {name} (load average {os.getloadavg()[0]:.1f})\n", flush=True)
    importlib.import_module(f"benchmarks.bench_{name}").main()
