"""The scenes of what 0.2.0 added."""

from tests.releases.scenes import ASK, WRITE, Scene, then
from tests.releases.specimen import id_of
from tests.support.services import wait_until

DONE = 'kind = "set"\nvalues = { done = "true" }'


class Team(Scene):
    """A team's form, which escalates to another group while Correx is down."""

    since = "0.2.0"

    def leave(self):
        self.site.home.run("user", "groups", "operator", "--group", "finance")
        self.site.home.run("user", "groups", "approver-2", "--group", "leads")
        terms = 'approvers = ["finance"]\nescalate = { after = "1h", to = ["leads"] }'
        self.start('team = "finance"', ask=f'{ASK}\n{terms}\nfields.amount = {{ type = "integer" }}')
        self.site.pending(self.name)

    def finish(self):
        self.site.get(f"/sessions/{id_of(self.name)}", by="approver-1", expect=[404])
        wait_until(lambda: self.site.events(self.name, "approval.escalated"))
        self.site.approve(self.name, by="approver-2", fields={"amount": 7})
        assert self.site.ends(self.name)["outputs"]["ask"]["fields"] == {"amount": 7}


class Triggers(Scene):
    since = "0.2.0"

    def deliver(self):
        headers = {"Authorization": "Bearer test-only", "Idempotency-Key": "first"}
        return self.site.http.post(f"/triggers/{self.name}/hook", json={}, headers=headers).json()

    def leave(self):
        triggers = """
            [triggers.hook]
            verify = "bearer"
            secret_env = "HOOK_SECRET"
            [triggers.hourly]
            cron = "@hourly"
            [triggers.stopped]
            cron = "@hourly"
            """
        self.save(triggers, done=DONE)
        assert self.deliver()["outcome"] == "started"
        self.site.post(f"/triggers/{self.name}/stopped/pause")
        wait_until(lambda: "trigger.scheduled" in self.site.home.run("export"))

    def finish(self):
        assert self.deliver()["outcome"] == "repeated"
        # The webhook's session, and the latest of the slots that were missed.
        completed = f"/sessions?workflow_id={self.name}&status=completed"
        wait_until(lambda: len(self.site.get(completed)["results"]) > 1)


class Signals(Scene):
    """It waits for a time, then for a signal that has come early, and then for one that has not."""

    since = "0.2.0"

    def signal(self, name):
        self.site.post(f"/sessions/{id_of(self.name)}/signals/{name}", {"data": name})

    def leave(self):
        self.start(
            rest=then('kind = "wait"\nduration = "1h"', "early"),
            early=then('kind = "wait"\nsignal = "early"', "late"),
            late='kind = "wait"\nsignal = "late"',
        )
        wait_until(lambda: self.site.session(self.name)["status"] == "waiting")
        self.signal("early")

    def finish(self):
        self.signal("late")
        outputs = self.site.ends(self.name)["outputs"]
        assert (outputs["early"]["data"], outputs["late"]["data"]) == ("early", "late")


class Fork(Scene):
    since = "0.2.0"

    def leave(self):
        self.save(write=then(WRITE, "last"), last='kind = "fail"\nmessage = "Not yet written."')
        self.site.start(self.name, "source")
        self.site.approve("source")
        self.site.ends("source", "failed")
        self.save(write=then(WRITE, "last"), last=ASK)
        self.site.post(f"/sessions/{id_of('source')}/fork", {"stage": "last", "session_id": id_of(self.name)})
        self.site.pending(self.name)

    def finish(self):
        self.site.approve(self.name)
        assert self.site.ends(self.name)["outputs"]["write"]["path"] == "note.txt"
        assert self.site.events(self.name, "tool.started") == []


class Governed(Scene):
    """One call has its result, and one was allowed and has none yet."""

    since = "0.2.0"
    policy = '[[rules]]\nagent = "billing"\ntool = "look_up"\naction = "allow"'
    run = {"agent": "billing", "session": "run-1"}

    def ask(self, name):
        body = self.run | {"id": id_of(name), "tool": "look_up", "arguments": {"name": name}}
        return self.site.post("/calls", body)

    def leave(self):
        assert [self.ask(name)["status"] for name in ("reported", "unreported")] == ["allowed"] * 2
        self.site.post(f"/calls/{id_of('reported')}/result", {"result": "Found."})

    def finish(self):
        repeated = self.ask("reported")
        assert repeated["status"] != "allowed"
        self.site.post(f"/calls/{id_of('unreported')}/result", {"result": "Found late."})
        self.site.post("/calls/end", self.run)
        assert self.site.get(f"/sessions/{repeated['session_id']}")["status"] == "completed"


class ErasedTotal(Scene):
    """An amount still counts after its request was erased."""

    since = "0.2.0"
    policy = """[[rules]]
tool = "pay"
action = "allow"

[[rules]]
tool = "pay"
over = { sum = "arguments.amount", limit = 100, within = "24h" }
action = "deny"
"""

    def pay(self, amount):
        body = {"message": "Pay customer-4711?", "tool": "pay", "arguments": {"amount": amount}}
        return self.site.post("/approvals", body)

    def leave(self):
        self.site.post(f"/approvals/{self.pay(60)['id']}/erase", {"reason": "Asked for."}, by="admin")

    def finish(self):
        assert [self.pay(amount)["status"] for amount in (41, 40)] == ["rejected", "approved"]


class ErasedSession(Scene):
    since = "0.2.0"

    def leave(self):
        self.start(write=WRITE)
        self.site.approve(self.name, grant={"scope": "workflow", "duration": "8h"})
        self.site.ends(self.name)
        self.site.post(f"/sessions/{id_of(self.name)}/erase", {"reason": "Asked for."}, by="admin")

    def finish(self):
        assert self.site.session(self.name)["erased_at"]
        assert self.site.events(self.name, "tool.started") == [{}]


class Paused(Scene):
    since = "0.2.0"
    policy = '[[rules]]\nworkflow = "paused"\naction = "allow"'

    def leave(self):
        self.save(write=WRITE)
        self.site.post("/pause", {"workflow_id": self.name, "reason": "An incident."}, by="admin")
        self.site.start(self.name)
        wait_until(lambda: self.site.session(self.name)["stage"])

    def finish(self):
        assert self.site.events(self.name, "tool.started") == []
        self.site.post("/unpause", {"workflow_id": self.name}, by="admin")
        self.site.ends(self.name)
