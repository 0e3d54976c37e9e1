import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from events_app import installation, keys
from events_app.models import KeyFingerprint
from tests.support.homes import Home
from tests.support.server import run_correx


def prepare():
    said = []
    installation.prepare(said.append)
    return said


def test_the_key_and_the_folders_are_private_and_a_second_start_makes_nothing(home):
    assert stat.S_IMODE(keys.key_path().stat().st_mode) == 0o600
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in (home.data_dir, home.config_dir)} == {0o700}
    assert prepare() == []


def test_each_purpose_has_its_own_key_and_the_database_holds_none_of_them(home):
    derived = {
        keys.derive(purpose) for purpose in ("seal", "session-index", "trace-token", "attestation", "django")
    }

    assert len(derived | {keys.read_key(), bytes.fromhex(KeyFingerprint.objects.get().fingerprint)}) == 7


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "is missing"),
        ("ab" * 32, "is not the one"),
        ("ab" * 8, "not a Correx key"),
        ("é", "not a Correx key"),
    ],
)
def test_a_missing_or_different_key_refuses_to_start_and_none_is_made(any_home, content, cause):
    path = keys.key_path()
    path.write_text(content) if content else path.unlink()

    with pytest.raises(keys.KeyUnusable, match=cause):
        prepare()

    assert (path.read_text() if path.exists() else None) == content


def test_a_key_saved_with_crlf_or_in_capitals_is_the_same_key(home):
    keys.key_path().write_text(f"{keys.read_key().hex().upper()} \r\n")

    assert prepare() == []


def test_the_server_says_in_one_line_that_its_key_is_missing(home):
    keys.key_path().unlink()

    refused = run_correx(home, "serve", "--port", "0")

    assert refused.returncode == 1
    assert refused.stderr.count("\n") == 1
    assert "is missing. Restore the one that this database was made with." in refused.stderr


def test_racing_to_make_the_key_leaves_one_whole_key(tmp_path, settings):
    settings.CORREX_DATA_DIR = tmp_path

    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(lambda _: keys.create_key(), range(8)))

    assert made.count(True) == 1
    assert list(tmp_path.iterdir()) == [keys.key_path()]
    assert len(keys.read_key()) == keys.KEY_BYTES


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_several_processes_set_up_an_empty_installation_at_once(tmp_path, request, database):
    postgres = request.getfixturevalue("postgres") if database == "postgres" else None
    empty = Home(tmp_path, postgres and postgres.url(postgres.create_database()))

    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda name: run_correx(empty, "user", "add", name, "--role", "admin"), "abc"))

    said = "".join(run.stderr for run in runs)
    assert [run.returncode for run in runs] == [0, 0, 0], said
    assert (said.count("Made the key"), said.count("Setting up the database schema")) == (1, 1)
