"""What the sandbox and the receipt add to a command. Run: python -m tests.benchmarks.tools"""

import os
import statistics
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

ROUNDS = 30
FILES = 2000


def median_ms(work):
    def once():
        began = time.perf_counter()
        work()
        return (time.perf_counter() - began) * 1000

    work()
    return statistics.median(once() for _ in range(ROUNDS))


def main(root):
    config, site = root / "config", root / "site"
    for folder in (config, site, root / "data"):
        folder.mkdir()
    os.environ.pop("DATABASE_URL", None)
    os.environ.update(CORREX_CONFIG_DIR=str(config), CORREX_DATA_DIR=str(root / "data"))
    os.environ["DJANGO_SETTINGS_MODULE"] = "correx_site.settings"
    import django

    django.setup()
    from events_app.payloads.workspaces import Workspace
    from sessions_app.tools import executor
    from sessions_app.tools.base import ToolContext
    from sessions_app.tools.files import changes

    context = ToolContext(uuid.uuid4(), "benchmark", Workspace(path=str(site)))

    def shell():
        call = executor.inspect("shell", {"command": ":"}, context)
        assert executor.execute("call", call, context)[-1].result["exit_code"] == 0

    bare = median_ms(lambda: subprocess.run(["bash", "-c", ":"], check=True))
    print(f"bash alone: {bare:.1f} ms")

    def report(label, mode):
        (config / "config.toml").write_text(f'[tools]\nsandbox = "{mode}"')
        took = median_ms(shell)
        print(f"{label}: {took:.1f} ms, {took / bare:.0f} times bash alone")

    report("no sandbox", "off")
    report("sandbox", "required")
    for number in range(FILES):
        (folder := site / str(number % 100)).mkdir(exist_ok=True)
        (folder / f"{number}.py").write_text("x = 1\n" * 1000)
    (site / ".gitignore").write_text("*.pyc\nbuild/\n")
    # Hashes are remembered only for files of this age.
    time.sleep(changes.UNSETTLED_NANOSECONDS / 1e9)
    report(f"sandbox, {FILES:,} files", "required")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch).resolve())
