"""Every measure of the runtime, one after another. The other benchmarks are run by themselves."""

import subprocess
import sys

for benchmark in ("peers", "crowd", "fanout", "capacity", "append_lock"):
    subprocess.run([sys.executable, "-m", f"tests.benchmarks.{benchmark}"], check=True)
