"""Running a benchmark in a new installation on each database."""

import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import django


def judge_on_each(databases, run):
    """Call `run` with each installation in use, and exit with an error unless it met its targets in all."""
    os.environ.pop("DATABASE_URL", None)
    os.environ["DJANGO_SETTINGS_MODULE"] = "correx_site.settings"
    django.setup()
    from tests.support.homes import Home
    from tests.support.postgres import Postgres

    met = []
    for database in databases or ["sqlite", "postgres"]:
        print(f"\n== {database}")
        with ExitStack() as stack:
            home = Home(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="correx-benchmark-"))))
            if database == "postgres":
                postgres = Postgres()
                stack.callback(postgres.remove)
                home.database_url = postgres.url(postgres.create_database())
            with home.in_use():
                met.append(run(home))
    sys.exit(0 if all(met) else "A target was missed.")
