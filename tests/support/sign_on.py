"""A real OpenID Connect provider on loopback."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import httpx2
import pytest

from tests.support.services import free_port, missing, wait_until

VARIABLE = "CORREX_OIDC_SECRET"
SECRET = "the client secret for tests"
PROGRAM = Path(sys.prefix, "oidc-provider/bin/oidc-provider-mock")


@dataclass
class IdentityProvider:
    issuer: str
    http: httpx2.Client

    def config(self):
        return f"""
[auth.oidc]
issuer = "{self.issuer}"
client_id = "correx"
client_secret_env = "{VARIABLE}"
roles = {{ staff = "operator", finance = ["approver"], builders = "agent" }}
"""

    def enrol(self, subject, groups, name=None):
        claims = {"groups": groups, "preferred_username": name}
        sent = {key: value for key, value in claims.items() if value is not None}
        self.http.put(f"{self.issuer}/users/{subject}", json=sent).raise_for_status()

    def authorize(self, browser, subject, groups, name=None, **query):
        """Go to the provider with Django's test client, and give the address that it sends back to."""
        self.enrol(subject, groups, name)
        url = browser.get("/ui/sign-in/oidc", query).url
        return self.http.post(url, data={"sub": subject}).headers["location"]

    def sign_in(self, browser, *person, **options):
        return browser.get(self.authorize(browser, *person, **options))


@pytest.fixture(scope="module")
def identity_provider(tmp_path_factory):
    if not PROGRAM.exists():
        missing("`make dev` has not installed oidc-provider-mock")
    port, log = free_port(), tmp_path_factory.mktemp("provider") / "log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [PROGRAM, "--port", str(port), "--require-nonce", "true"], env={}, stdout=output, stderr=output
        )
    try:
        wait_until(lambda: process.poll() is not None or "running on" in log.read_text(), timeout=120)
        assert process.poll() is None, log.read_text()
        with httpx2.Client(trust_env=False, verify=False) as http:
            yield IdentityProvider(f"http://localhost:{port}", http)
    finally:
        process.kill()
        process.wait()
