"""The work of the team `finance`, and four people who each come to it differently."""

import re
from functools import cached_property
from uuid import uuid4

from approvals_app.bodies import Decision
from approvals_app.brake import services as brake
from approvals_app.models import Approval, Delivery, Grant
from approvals_app.services import decide
from events_app import encoding
from events_app.common.actors import local_principal
from sessions_app import services
from sessions_app.bodies import StartRequest
from sessions_app.models import Session
from tests.support import accounts
from tests.support.guided import in_process
from tests.support.sessions import Hosted

# Each has the operator and approver roles, so only their groups make a difference.
PEOPLE = {"member": "finance", "named": "leads", "outsider": "legal", "auditor": "audit"}

# In everything that is the team's, but for the one request that names `leads`.
PRIVATE = "nightingale"
# That request shows its workflow's id, so someone whom it names may see that too.
WORKFLOW = "ledger-close"
GUIDED = f"{PRIVATE}-review"
TEXT = f"{PRIVATE} " * 200

FILES = {
    "policy.toml": """
        [[rules]]
        action = "ask"
        path = ["named.txt"]
        approvers = ["leads"]

        [[rules]]
        action = "allow"
        agent = "*"
        tool = ["read_file", "list_dir"]
    """,
    f"workflows/{WORKFLOW}.toml": f"""
        id = "{WORKFLOW}"
        title = "{PRIVATE}"
        team = "finance"
        start = "write"
        inputs.path = {{ type = "string", default = "{PRIVATE}.txt" }}
        inputs.text = {{ type = "string", default = "{PRIVATE}" }}
        triggers.{PRIVATE} = {{ verify = "bearer", secret_env = "UNSET_TRIGGER_SECRET" }}

        [stages.write]
        kind = "tool"
        tool = "write_file"
        args = {{ path = "{{{{ inputs.path }}}}", content = "a" }}
        next = "hold"

        [stages.hold]
        kind = "wait"
        signal = "go"
    """,
    "workflows/open.toml": 'id = "open"\nstart = "one"\n[stages.one]\nkind = "set"',
    f"workflows/{GUIDED}/workflow.yaml": f"id: {GUIDED}\nversion: 1.0.0\ntitle: T\nteam: finance",
    f"workflows/{GUIDED}/activities/01-one.yaml": "id: one\nversion: 1.0.0\nname: One",
    f"workflows/{GUIDED}/resources/guide.md": PRIVATE,
    "workflows/front/workflow.yaml": "id: front\nversion: 1.0.0\ntitle: T",
}


def principal(name):
    return accounts.principal(name)


class Scene:
    """Its attributes fill the placeholders of the tables. `forget` has the changeable ones made again."""

    workflow, guided_workflow, trigger = WORKFLOW, GUIDED, PRIVATE
    artifact = encoding.address_of(TEXT)

    def __init__(self, home):
        for name, text in FILES.items():
            home.write(name, text)
        (folder := home.root.parent / PRIVATE).mkdir()
        home.write("config.toml", f'[workspaces.{PRIVATE}]\npath = "{folder}"\nteam = "finance"')
        for name, group in PEOPLE.items():
            accounts.user(name, "operator", "approver", *["auditor"] * (name == "auditor"))
            accounts.join(name, group)
        self.programs = {name: accounts.api(name) for name in PEOPLE}
        self.version = Hosted(self.session).row.workflow_hash
        self.failed, self.grant, self.index  # noqa: B018
        Delivery.objects.create(
            target="chat", topic="approval.requested", event_id=0, approval_id=self.request
        )
        brake.pause(local_principal(), PRIVATE, GUIDED)

    def forget(self):
        for name, value in vars(Scene).items():
            if isinstance(value, cached_property):
                vars(self).pop(name, None)

    def start(self, **inputs):
        request = StartRequest(workflow_id=WORKFLOW, inputs={"text": TEXT} | inputs)
        session = Hosted(services.start_session(principal("member"), request).session_id)
        return self.settle(session)

    def settle(self, session):
        return session.run()

    def decide(self, session, verdict, **details):
        [request] = session.requests()
        decision = Decision(decision=verdict, digest=request.terms.digest, **details)
        decide(principal("member"), request.approval_id, decision)
        return self.settle(session)

    @cached_property
    def session(self):
        """It waits for a request that names `leads`."""
        return self.start(path="named.txt").id

    @cached_property
    def named_request(self):
        return Hosted(self.session).requests()[0].approval_id

    @cached_property
    def named_digest(self):
        return Hosted(self.session).requests()[0].terms.digest

    @cached_property
    def other_session(self):
        """It waits for a request that names nobody."""
        return self.start().id

    @cached_property
    def request(self):
        return Hosted(self.other_session).requests()[0].approval_id

    @cached_property
    def digest(self):
        return Hosted(self.other_session).requests()[0].terms.digest

    @cached_property
    def failed(self):
        return self.decide(self.start(), "reject").id

    @cached_property
    def grant(self):
        """It has been used once."""
        path = f"{PRIVATE}-{uuid4()}.txt"
        session = self.decide(self.start(path=path), "approve", grant={"scope": "workflow", "duration": "1h"})
        self.start(path=path)
        return Grant.objects.get(session_id=session.id).id

    @cached_property
    def index(self):
        agent = in_process(principal("member")).start(GUIDED, user_request=PRIVATE)
        agent.go("one")
        return agent.index

    @cached_property
    def asked(self):
        call = {"agent": "claude-code", "session": "day", "tool": "Read", "root": "/srv"}
        body = call | {"id": str(uuid4()), "arguments": {"file_path": f"/srv/{PRIVATE}"}}
        return self.programs["member"].post("/calls", body).json()

    @property
    def call(self):
        return self.asked["id"]

    @property
    def governed(self):
        return self.asked["session_id"]

    @property
    def latest(self):
        return Session.objects.filter(audience="finance").latest("started_event_id").id

    def __getitem__(self, name):
        return uuid4() if name == "new" else getattr(self, name)


class Nowhere:
    """Fills the same placeholders with things that do not exist."""

    def __getitem__(self, name):
        words = {"workflow": "absent-flow", "guided_workflow": "absent-walk", "trigger": "absent-hook"}
        hashes = dict.fromkeys(("artifact", "version", "digest", "named_digest"), "7" * 64)
        return (words | hashes | {"index": "ZZZZZZ"}).get(name, "77777777-7777-4777-8777-777777777777")


def filled(template, subjects):
    """Put the subjects into a text, or into all the texts of some JSON."""
    if isinstance(template, dict):
        return {key: filled(value, subjects) for key, value in template.items()}
    if isinstance(template, list):
        return [filled(value, subjects) for value in template]
    return template.format_map(subjects) if isinstance(template, str) else template


def without_echoes(text, asked, subjects):
    """An answer may repeat what was asked, and each page has its own CSRF token and time."""
    for name in re.findall(r"{(\w+)}", repr(asked)):
        text = text.replace(str(subjects[name]), "…")
    return re.sub(r'(name="csrfmiddlewaretoken" value|data-now)="[^"]+"', "", text)


def leaks(name, text):
    """The things in an answer that this person must not see."""
    if name in ("member", "auditor"):
        return []
    kept = Session.objects.exclude(audience="").exclude(starter_name=name)
    if name == "named":
        kept = kept.exclude(id__in=Approval.objects.filter(named__name="leads").values("session_id"))
    forbidden = [PRIVATE, *map(str, kept.values_list("id", flat=True)), *[WORKFLOW] * (name == "outsider")]
    return [word for word in forbidden if word in text]
