"""A fresh installation for each test: config folder, data folder, key and database.

`home` is on SQLite. `any_home` runs a test on SQLite and again on PostgreSQL. Either one points this
process at the installation, so a test can call services and also start commands or a server on it.
"""

import copy
import shutil
import textwrap
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import environ
import pytest
from django.conf import settings as django_settings
from django.db import connection, connections
from django.test import override_settings

from events_app import installation
from events_app.store.triggers import TABLES, install_triggers
from tests.support.server import CORREX


@dataclass
class Home:
    root: Path
    database_url: str | None = None

    @property
    def config_dir(self):
        return self.root / "config"

    @property
    def data_dir(self):
        return self.root / "data"

    @property
    def program(self):
        """The command that runs `correx`."""
        return CORREX

    @property
    def variables(self):
        """What points another process at this installation."""
        folders = {"CORREX_CONFIG_DIR": str(self.config_dir), "CORREX_DATA_DIR": str(self.data_dir)}
        return folders | ({"DATABASE_URL": self.database_url} if self.database_url else {})

    def write(self, name, text):
        """Save a file in the config folder, in one step, as a running server may be reading it."""
        path = self.config_dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.root / "draft"
        draft.write_text(textwrap.dedent(text))
        return draft.replace(path)

    @contextmanager
    def in_use(self):
        configured = connections.settings["default"]
        mine = copy.deepcopy(configured)
        if self.database_url:
            mine |= environ.Env.db_url_config(self.database_url) | {"OPTIONS": {}}
        else:
            mine["NAME"] = self.data_dir / "correx.sqlite3"
        _connect_to(mine)
        try:
            with override_settings(CORREX_CONFIG_DIR=self.config_dir, CORREX_DATA_DIR=self.data_dir):
                yield self
        finally:
            _connect_to(configured)


def _connect_to(database):
    for open_connection in connections.all(initialized_only=True):
        open_connection.close()
        del connections[open_connection.alias]
    connections.settings["default"] = django_settings.DATABASES["default"] = database


@contextmanager
def tampering():
    """A cursor that can change history, as someone with access to the database could."""
    with connection.cursor() as cursor:
        for table in TABLES:
            if connection.vendor == "postgresql":
                cursor.execute(f"DROP TRIGGER {table}_append_only ON {table}")
                cursor.execute(f"DROP TRIGGER {table}_only_erased ON {table}")
            else:
                for change in ("update", "delete", "replace"):
                    cursor.execute(f"DROP TRIGGER {table}_no_{change}")
        yield cursor
    install_triggers(using=connection.alias)


def _prepared(home, blocker):
    with blocker.unblock(), home.in_use():
        installation.prepare(say=lambda line: None)
    return home


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory, django_db_blocker):
    return _prepared(Home(tmp_path_factory.mktemp("sqlite-template")), django_db_blocker)


@pytest.fixture(scope="session")
def postgres_template(tmp_path_factory, django_db_blocker, postgres):
    home = Home(tmp_path_factory.mktemp("postgres-template"), postgres.url(postgres.create_database()))
    return _prepared(home, django_db_blocker)


@pytest.fixture
def home(tmp_path, sqlite_template, django_db_blocker):
    shutil.copytree(sqlite_template.root, tmp_path / "home")
    with django_db_blocker.unblock(), Home(tmp_path / "home").in_use() as home:
        yield home


@pytest.fixture
def postgres_home(tmp_path, postgres_template, postgres, django_db_blocker):
    shutil.copytree(postgres_template.root, tmp_path / "postgres-home")
    name = postgres.create_database(template=postgres_template.database_url.rpartition("/")[2])
    with django_db_blocker.unblock(), Home(tmp_path / "postgres-home", postgres.url(name)).in_use() as home:
        yield home
    postgres.drop_database(name)


@pytest.fixture(params=["home", "postgres_home"], ids=["sqlite", "postgres"])
def any_home(request):
    return request.getfixturevalue(request.param)
