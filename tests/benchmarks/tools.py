"""What the sandbox and the receipt add to a command. Run: python -m tests.benchmarks.tools"""

import os
import statistics
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

ROUNDS = 15
SIZES = (0, 19_000, 50_000)
FILES_A_FOLDER = 10
# A pattern with no folder in it can match at any depth.
GUARD = '[[rules]]\npath = [".env", "*.pem"]\naction = "deny"'
CASES = (("sandbox", "required", ""), ("sandbox, *.pem hidden", "required", GUARD), ("no sandbox", "off", ""))


def make_workspace(site, files):
    for number in range(files):
        place = number // FILES_A_FOLDER
        (folder := site / str(place % 50) / str(place)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.py").write_text("x = 1\n" * 100)
    site.mkdir(exist_ok=True)
    (site / ".gitignore").write_text("*.pyc\nbuild/\n")
    return site


def milliseconds(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return (time.perf_counter() - began) * 1000


def main(root):
    config = root / "config"
    for folder in (config, root / "data"):
        folder.mkdir()
    os.environ.pop("DATABASE_URL", None)
    os.environ.update(CORREX_CONFIG_DIR=str(config), CORREX_DATA_DIR=str(root / "data"))
    os.environ["DJANGO_SETTINGS_MODULE"] = "correx_site.settings"
    import django

    django.setup()
    from events_app.payloads.workspaces import Workspace
    from sessions_app import pauses
    from sessions_app.tools import executor
    from sessions_app.tools.base import ToolContext
    from sessions_app.tools.files import changes

    def shell(site, receipts):
        context = ToolContext(uuid.uuid4(), "benchmark", Workspace(path=str(site)))
        call = executor.inspect("shell", {"command": f"echo {uuid.uuid4()} > note"}, context)
        receipt = pauses.finish(executor.executing("call", call, context))[-1].receipt
        receipts.append(receipt.changes_complete and [each.path for each in receipt.changed] == ["note"])

    sites = [make_workspace(root / f"site-{files}", files) for files in SIZES]
    # What is known of a file or a folder is remembered only once it has this age.
    time.sleep(changes.UNSETTLED_NANOSECONDS / 1e9)
    bare = statistics.median(milliseconds(subprocess.run, ["bash", "-c", ":"]) for _ in range(ROUNDS))
    print(f"bash alone: {bare:.1f} ms")
    for label, mode, policy in CASES:
        (config / "config.toml").write_text(f'[tools]\nsandbox = "{mode}"')
        (config / "policy.toml").write_text(policy)
        receipts = {site: [] for site in sites}
        # The sizes take turns, so that a busy machine slows them alike.
        rounds = [[milliseconds(shell, site, receipts[site]) for site in sites] for _ in range(ROUNDS + 1)]
        medians = [statistics.median(times) for times in zip(*rounds[1:], strict=True)]
        for files, site, first, took in zip(SIZES, sites, rounds[0], medians, strict=True):
            print(
                f"{label}, {files:,} files: {took:.0f} ms, {took / medians[0]:.1f} times an empty workspace; "
                f"first call {first:.0f} ms; {'complete' if all(receipts[site]) else 'INCOMPLETE'} receipts"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch).resolve())
