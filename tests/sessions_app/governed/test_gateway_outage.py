"""A gateway call whose connection to PostgreSQL breaks."""

import json
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from uuid import uuid4

import psycopg
import pytest

from events_app import store
from sessions_app.governed.gateway import calls
from sessions_app.governed.mapping.known_tools import GATEWAY
from sessions_app.governed.runs import Run
from sessions_app.tools.base import ToolTimedOut
from sessions_app.tools.mcp_client import connections
from sessions_app.tools.sandbox.processes import Deadline
from tests.sessions_app.governed.asking import rule
from tests.support import accounts
from tests.support.services import wait_until

SHOP = json.dumps([sys.executable, str(Path(__file__).with_name("upstream.py"))])


@pytest.fixture
def shop(postgres_home):
    postgres_home.write("config.toml", f"[mcp_servers.shop]\ncommand = {SHOP}\ngateway = true")
    postgres_home.write("policy.toml", rule("allow", agent=GATEWAY, tool="shop__ship"))
    yield postgres_home
    connections.keep_only({})


@contextmanager
def breaking_at(home, table):
    """End the connection that next uses this table, in the middle of its statement."""
    end_it = "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE relation = %s::regclass AND NOT granted"
    with psycopg.connect(home.database_url) as other:
        other.execute(f"LOCK TABLE {table}")
        yield
        wait_until(lambda: other.execute(end_it, [table]).fetchall())


def test_a_call_goes_on_and_its_result_is_kept(shop, tmp_path):
    run, tally = Run(accounts.principal("dev", "agent").actor, GATEWAY, "shipping"), tmp_path / "tally"
    making = calls.on_thread(partial(calls.step, run, uuid4(), "shop__ship", {"tally": str(tally)}))
    wait_until(tally.exists)

    try:
        with breaking_at(shop, "governed_signs_of_life"):
            pass
        with breaking_at(shop, "governed_calls"):
            tally.unlink()
    finally:
        tally.unlink(missing_ok=True)

    call, result = making.result(timeout=45)
    assert (call.outcome, result.content[0].text) == ("succeeded", "shipped")
    types = [event.type for event in store.read_everything(session_id=call.session_id)]
    assert types[-3:] == ["tool.assessed", "tool.started", "tool.completed"]


def test_a_check_that_waited_past_the_time_limit_leaves_room_for_a_result():
    """The work may have ended during the wait, so only the next check stops it."""

    def wait_for_the_database():
        object.__setattr__(deadline, "began", time.monotonic() - 7200)

    deadline = Deadline(3600, wait_for_the_database)

    deadline.check("The call")
    with pytest.raises(ToolTimedOut):
        deadline.check("The call")
