import os

import pytest

from tests.sessions_app.tools.builtin.test_git import remote  # noqa: F401
from tests.sessions_app.tools.network.servers import PROXY_LOGIN, TOKEN, company_proxy, hello, serving
from tests.sessions_app.tools.test_company_networks import authority  # noqa: F401


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("FORGE_TOKEN", TOKEN)
    monkeypatch.setenv("PROXY_LOGIN", PROXY_LOGIN)


@pytest.fixture
def site(bench):
    """A server that is on the session's list. A test may replace its `answer`."""
    with serving(hello) as server:
        bench.within(allowed_hosts=bench.context.allowed_hosts | {server.host})
        yield server


@pytest.fixture
def other(bench):
    with serving(hello) as server:
        bench.within(allowed_hosts=bench.context.allowed_hosts | {server.host})
        yield server


@pytest.fixture
def secure(bench, authority):  # noqa: F811
    with serving(hello, authority) as server:
        bench.within(allowed_hosts=bench.context.allowed_hosts | {server.host})
        yield server


@pytest.fixture
def company(authority):  # noqa: F811
    """A company's proxy, with the table that has tools use it."""
    with serving(company_proxy) as server:
        server.table = (
            f'[tools]\nproxy = "{server.url}"\nca_file = "{authority}"\n'
            'headers = { Proxy-Authorization = "Basic ${PROXY_LOGIN}" }\n'
        )
        yield server
