from pathlib import Path

import pytest

from correx_site import environment
from tests.support.server import Server, run_correx


@pytest.mark.parametrize(
    ("given", "origin"),
    [
        (" HTTPS://Correx.Example.com:443/ ", "https://correx.example.com"),
        ("http://correx.example.com:8443", "http://correx.example.com:8443"),
        ("http://[::1]:8000", "http://[::1]:8000"),
    ],
)
def test_the_public_url_is_spelled_as_a_browser_spells_it(monkeypatch, given, origin):
    monkeypatch.setenv("CORREX_PUBLIC_URL", given)

    assert environment.public_url() == origin


@pytest.mark.parametrize(
    "given", ["correx.example.com", "https://example.com/correx", "https://a:b", "ftp://a"]
)
def test_a_public_url_that_cannot_work_is_refused(monkeypatch, given):
    monkeypatch.setenv("CORREX_PUBLIC_URL", given)

    with pytest.raises(environment.BadSetting, match="CORREX_PUBLIC_URL"):
        environment.public_url()


def test_sqlite_named_by_url_is_as_durable_as_the_default(monkeypatch):
    monkeypatch.delenv("DATABASE_URL", raising=False)
    default = environment.database(Path("/data/log.sqlite3"))

    monkeypatch.setenv("DATABASE_URL", "sqlite:////data/log.sqlite3")

    assert environment.database(Path("/other")) == default


def test_a_wrong_variable_gets_one_line_that_keeps_its_password(home):
    result = run_correx(home, "user", "list", env={"DATABASE_URL": "mysql://user:hunter2@127.0.0.1/correx"})

    [line] = result.stderr.splitlines()
    assert line.startswith("DATABASE_URL must")
    assert "hunter2" not in line


HTTPS = {"CORREX_PUBLIC_URL": "https://correx.example.com"}


def test_behind_a_proxy_only_https_under_the_public_name_is_served(home):
    with Server(home, "--no-worker", env=HTTPS) as server:
        client = server.client()
        proxied = {"Host": "correx.example.com", "X-Forwarded-Proto": "https"}

        page = client.get("/ui/sign-in", headers=proxied)

        assert "Secure" in page.headers["Set-Cookie"]
        assert "max-age" in page.headers["Strict-Transport-Security"]
        assert client.get("/ui/").headers["Location"] == "https://correx.example.com/ui/"
        assert client.get("/ui/sign-in", headers=proxied | {"Host": "other.example.com"}).status_code == 400
        assert client.get("/health", headers={"Host": "any-name"}).status_code == 200
