"""Every benchmark in turn: `uv run --all-groups python -m tests.benchmarks [--quick] [NAME ...]`."""

import pkgutil
import subprocess
import sys
from pathlib import Path

names = sys.argv[1:] or [
    m.name for m in pkgutil.iter_modules([str(Path(__file__).parent)]) if m.name != "__main__"
]
failed = []
for name in names:
    print(f"\n== {name}")
    if subprocess.run([sys.executable, "-m", f"tests.benchmarks.{name}"]).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
