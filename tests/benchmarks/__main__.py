"""Every measure of the runtime, one after another. `audit` and `guided` are run by themselves."""

import subprocess
import sys

for benchmark in ("peers", "fanout", "capacity"):
    subprocess.run([sys.executable, "-m", f"tests.benchmarks.{benchmark}"], check=True)
