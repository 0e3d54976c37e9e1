"""Every kind of work under every kind of fault, in a seeded order, on both databases.

    CORREX_CHAOS_ROUNDS=10 CORREX_CHAOS_SEED=1,2,3 .venv/bin/pytest -n 3 tests/chaos

A seed fixes the order of the faults, and not the instant at which each one falls.
"""

import os
import time
from contextlib import ExitStack

import pytest

from tests.chaos.cluster import Cluster
from tests.chaos.faults import PAYERS_A_ROUND, Faults
from tests.chaos.people import HOOK_SECRET, Outside, People, configure
from tests.chaos.promises import PROMISES, Aftermath
from tests.support.homes import Home
from tests.support.postgres import Postgres

ROUNDS = int(os.environ.get("CORREX_CHAOS_ROUNDS", "1"))
SEEDS = [int(seed) for seed in os.environ.get("CORREX_CHAOS_SEED", "1").split(",")]


@pytest.fixture(params=["sqlite", "postgres"])
def installation(request, tmp_path, django_db_blocker):
    """A home, and the PostgreSQL server that is its own to crash, if it has one."""
    if request.param == "sqlite":
        yield request.getfixturevalue("home"), None
        return
    with ExitStack() as stack:
        postgres = Postgres(fsync=True)
        stack.callback(postgres.remove)
        stack.enter_context(django_db_blocker.unblock())
        home = Home(tmp_path / "home", postgres.url(postgres.create_database()))
        yield stack.enter_context(home.in_use()), postgres


def let_the_work_end(people):
    def no_session_is_live():
        time.sleep(0.5)
        return all(each["finished_at"] for each in people.cluster.get_all(people.admin, "/sessions"))

    people.cluster.post(people.admin, "/triggers/scheduled/clock/pause", {})
    people.catch_up()
    people.cluster.wait(lambda: not people.are_at_work())
    people.cluster.wait(no_session_is_live)
    people.cluster.wait_until_all_are_up()


@pytest.mark.timeout(400 + 200 * ROUNDS)
@pytest.mark.parametrize("seed", SEEDS)
def test_every_promise_holds_under_faults(installation, seed, tmp_path, redis, model, record_property):
    home, postgres = installation
    outside = Outside(tmp_path / "outside")
    configure(home, outside, model)

    with Cluster(home, {"REDIS_URL": redis.url, "HOOK_SECRET": HOOK_SECRET}) as cluster:
        cluster.wait_until_all_are_up()
        people = People(cluster, outside, model, payers=PAYERS_A_ROUND * ROUNDS)
        faults = Faults(seed, home, people, postgres, redis)
        for number in range(ROUNDS):
            faults.play_round(number)
        let_the_work_end(people)

        after, broken = Aftermath(home, people), []
        for promise in PROMISES:
            try:
                promise(after)
            except AssertionError as error:
                broken.append(error)
        if broken:
            raise ExceptionGroup("These promises were broken", broken)

    work = {
        "sessions": len(after.sessions),
        "events": len(after.log),
        "effects": after.effects.total(),
        "unknown outcomes": sum(each["kind"] == "unknown_outcome" for each in after.requests.values()),
        "erasures": len(people.erased),
    }
    record_property("faults", dict(faults.counts))
    record_property("work", work)
