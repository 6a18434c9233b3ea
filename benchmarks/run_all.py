"""Run every benchmark, one after another."""

import subprocess
import sys
from pathlib import Path

failed = []
for path in sorted(Path(__file__).parent.glob("*.py")):
    if path.stem not in ("harness", "run_all"):
        print(f"\n{path.name}", flush=True)
        if subprocess.run([sys.executable, path]).returncode:
            failed.append(path.name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
