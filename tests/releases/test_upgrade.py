"""An installation that a release really made opens under this one, finishes its work, and verifies."""

import json
import re
import shutil
import subprocess
import tarfile
from contextlib import ExitStack
from datetime import datetime, timedelta
from pathlib import Path

import psycopg
import pytest

from tests.releases.scenes import reply_after, scenes_of
from tests.releases.specimen import Site, Specimen, require_mounts
from tests.support.postgres import find_program
from tests.support.server import Server
from tests.support.workers import Worker

ARCHIVES = sorted(Path(__file__).parent.glob("*/*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: f"{path.parent.name}-{path.name.split('.')[0]}")
def archive(request):
    return request.param


@pytest.fixture
def left(archive, tmp_path, request):
    """The folders that the release left. On PostgreSQL, its database is still empty."""
    require_mounts()
    home = Specimen(tmp_path)
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    # Whatever today's date is, the deadlines of an hour have passed, and those of a day have not.
    attested = json.loads((tmp_path / "attestation.json").read_text())["at"]
    home.set_clock(datetime.fromisoformat(attested) + timedelta(hours=2))
    if archive.name.startswith("postgresql"):
        postgres = request.getfixturevalue("postgres")
        home.database_url = postgres.url(postgres.create_database())
    return home


def fill_database(home):
    dump = home.root / "backup/correx.dump"
    subprocess.run([find_program("pg_restore"), f"--dbname={home.database_url}", dump], check=True)
    with psycopg.connect(home.database_url) as database:
        # PostgreSQL's own clock is not moved.
        database.execute("UPDATE procrastinate_workers SET last_heartbeat = now() - interval '2 hours'")


def test_it_finishes_its_work_and_verifies_against_its_old_attestation(archive, left, model):
    model.respond_with(reply_after)
    config = (left.config_dir / "config.toml").read_text()
    left.write("config.toml", re.sub(r"http://127\.0\.0\.1:\d+", model.url, config))

    with ExitStack() as running:
        if left.database_url:
            fill_database(left)
            # It starts together with the server, so both find a schema to bring up to date.
            running.callback(Worker(left).launch().kill)
        server = running.enter_context(Server(left, *(["--no-worker"] if left.database_url else [])))
        site = Site(left, server.url)
        running.callback(site.http.close)
        for scene in scenes_of(archive.parent.name):
            scene(site).finish()
        unended = [site.get(f"/sessions?status={status}")["results"] for status in ("running", "waiting")]

    assert (unended, model.refusals) == ([[], []], [])
    assert '"level": "error"' not in server.log
    # This also makes every table again from the log, and compares it with what the migrations left.
    left.run("verify", "--attestation", "attestation.json")
    before = (left.root / "export.jsonl").read_text().splitlines()[1:-1]
    assert left.run("export").splitlines()[1 : len(before) + 1] == before


def test_its_backup_restores_and_its_export_verifies(left):
    for folder in (left.data_dir, left.config_dir):
        shutil.rmtree(folder)

    left.run("verify", "export.jsonl", "--attestation", "attestation.json")
    # Restoring ends with `correx verify`.
    left.run("restore", "backup", "--unfinished", "cancel")

    left.run("validate")
