"""What must hold once the faults are over, judged from people's own notes, the API and the commands."""

import json
from collections import Counter
from datetime import datetime, timedelta
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from tests.chaos.people import ERASED, KEPT, LIMIT, SLOT_SECONDS
from tests.support.homes import Home
from tests.support.server import run_correx


class Aftermath:
    def __init__(self, home, people):
        self.home, self.people, self.cluster = home, people, people.cluster
        self.effects = people.outside.effects()
        self.sessions = {each["id"]: each for each in self.cluster.get_all(people.admin, "/sessions")}
        self.requests = {each["id"]: each for each in self.cluster.get_all(people.admin, "/approvals")}
        self.attestation = self.correx("attest")
        self.export = self.correx("export")
        records = map(json.loads, self.export.splitlines())
        self.exported = [record for record in records if record["record"] == "event"]

    @cached_property
    def log(self):
        """As a socket gives it now."""
        log = []

        def is_whole():
            self.cluster.check()
            return log and log[-1]["id"] >= self.exported[-1]["id"]

        self.people.follow(self.cluster.servers[0], log, until=is_whole)
        return log[: len(self.exported)]

    def payloads(self, kind):
        return [event["payload"] for event in self.log if event["type"] == kind and not event.get("erased")]

    def correx(self, *arguments, home=None):
        done = run_correx(home or self.home, *arguments, timeout=400)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def session(self, session_id):
        return self.cluster.get(self.people.admin, f"/sessions/{session_id}")


def what_was_acknowledged_is_kept(after):
    assert not after.people.sessions - after.sessions.keys()
    settled = {"approve": "approved", "reject": "rejected"}
    for request_id, decision in after.people.decisions.items():
        assert after.requests[request_id]["status"] == settled[decision]


def only_a_rejection_fails_a_session(after):
    for session_id, session in after.sessions.items():
        if session["status"] != "completed":
            assert after.session(session_id)["failure"]["reason"] == "rejected", after.session(session_id)
    wanted = after.people.wanted | after.people.approved
    wanted |= {key for payments in after.people.payments for key in payments} - after.people.rejected
    assert not wanted - after.effects.keys()


def nothing_runs_that_was_not_allowed(after):
    people = after.people
    assert not after.effects.keys() & (
        people.forbidden | people.rejected | (people.guarded - people.approved)
    )


def no_effect_is_repeated_unless_a_person_chose_it(after):
    reruns = after.people.reruns
    assert not {key: count for key, count in after.effects.items() if count > 1 + len(reruns.get(key, ()))}


def each_signal_releases_one_wait(after):
    received = Counter(event["session_id"] for event in after.log if event["type"] == "signal.received")
    assert received == dict.fromkeys(after.people.jobs, 2)
    for session_id in after.people.jobs:
        outputs = after.session(session_id)["outputs"]
        assert (outputs["first_wait"]["data"], outputs["second_wait"]["data"]) == ("one", "two")


def each_delivery_starts_one_session(after):
    for replies in after.people.deliveries.values():
        assert len({reply["id"] for reply in replies}) == 1, replies
        assert sum(reply["outcome"] == "started" for reply in replies) <= 1, replies
    # A session whose start was never acknowledged would be one too many.
    unscheduled = {key for key, each in after.sessions.items() if each["workflow_id"] != "scheduled"}
    assert not unscheduled - after.people.sessions


def each_slot_starts_one_session_or_is_recorded_as_missed(after):
    fired = [each for each in after.payloads("trigger.fired") if each["slot"]]
    scheduled = [key for key, each in after.sessions.items() if each["workflow_id"] == "scheduled"]
    assert fired
    assert sorted(each["session_id"] for each in fired) == sorted(scheduled)
    slots = [datetime.fromisoformat(each["slot"]) for each in fired]
    skips = after.payloads("trigger.skipped")
    assert {skip["reason"] for skip in skips} <= {"missed", "trigger_paused"}, skips
    missed = {datetime.fromisoformat(skip["slot"]) for skip in skips if skip["reason"] == "missed"}
    for earlier, later in pairwise(slots):
        following = earlier + timedelta(seconds=SLOT_SECONDS)
        assert later == following or (later > following and following in missed), (earlier, later)
    ran = {key for key in after.effects if key.startswith("slot-")}
    assert ran == {f"slot-{slot:%Y-%m-%dT%H:%M:%SZ}" for slot in slots}


def each_allowed_call_is_recorded_once_with_its_result(after):
    allowed = after.people.allowed_calls
    started = Counter(each["call_id"] for each in after.payloads("tool.started") if each["governed"])
    assert started == dict.fromkeys(allowed, 1)
    results = [each for each in after.payloads("tool.completed") if each["call_id"] in allowed]
    assert sorted(each["call_id"] for each in results) == sorted(allowed)
    assert all(allowed[each["call_id"]] in json.dumps(each["result"]) for each in results)


def no_total_is_passed_unasked(after):
    for payments in after.people.payments:
        unasked = (payments.keys() & after.effects.keys()) - after.people.approved
        assert sum(payments[key] for key in unasked) <= LIMIT, (payments, unasked)


def erased_content_is_gone(after):
    assert {key for key, each in after.sessions.items() if each["erased_at"]} == after.people.erased
    assert KEPT in after.export
    assert ERASED not in after.export
    # On SQLite these include the database's own files.
    files = [path for path in after.home.data_dir.rglob("*") if path.is_file()]
    files += [node.program.log_path for node in after.cluster.nodes]
    assert any(KEPT.encode() in path.read_bytes() for path in files)
    assert not [path for path in files if ERASED.encode() in path.read_bytes()]


def each_socket_delivered_exactly_the_log(after):
    def outline(event):
        return event["id"], event["session_id"], event["sequence"], event["type"]

    assert list(map(outline, after.log)) == list(map(outline, after.exported))
    for received in after.people.streams:
        after.cluster.wait(lambda received=received: received[-1]["id"] >= after.log[-1]["id"])
        for got, kept in zip(received, after.log, strict=False):
            assert outline(got) == outline(kept) if kept.get("erased") else got == kept


def the_export_verifies_offline(after):
    elsewhere = Home(after.home.root / "auditor")
    elsewhere.root.mkdir()
    Path(elsewhere.root, "log.jsonl").write_text(after.export)
    Path(elsewhere.root, "attestation.json").write_text(after.attestation)
    key = json.loads(after.attestation)["public_key"]
    after.correx(
        "verify", "log.jsonl", "--attestation", "attestation.json", "--public-key", key, home=elsewhere
    )


def a_rebuild_gives_the_same_tables(after):
    assert "; 0 rows corrected" in after.correx("rebuild")


PROMISES = (
    what_was_acknowledged_is_kept,
    only_a_rejection_fails_a_session,
    nothing_runs_that_was_not_allowed,
    no_effect_is_repeated_unless_a_person_chose_it,
    each_signal_releases_one_wait,
    each_delivery_starts_one_session,
    each_slot_starts_one_session_or_is_recorded_as_missed,
    each_allowed_call_is_recorded_once_with_its_result,
    no_total_is_passed_unasked,
    erased_content_is_gone,
    each_socket_delivered_exactly_the_log,
    the_export_verifies_offline,
    a_rebuild_gives_the_same_tables,
)
