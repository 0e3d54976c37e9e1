"""An installation with something to show on every page, made by running real sessions in this process."""

from types import SimpleNamespace

from approvals_app.bodies import GrantRequest, OutsideRequest
from approvals_app.models import Approval, Grant
from approvals_app.requests import outside
from tests.support import accounts
from tests.support.guided import checkpoint_step, in_process, save_guided
from tests.support.model import call, calls, fail, say
from tests.support.sessions import save_workflow, start

BUGGY = '''\
def total(prices, discount):
    """The discount is in percent."""
    subtotal = sum(prices)
    return round(subtotal - discount, 2)
'''
CHECK = "from basket import total\n\nassert total([40, 10], 10) == 45, total([40, 10], 10)\n"

POLICY = """
    [[rules]]
    tool = "shell"
    prefix = ["python3", "check.py"]
    action = "allow"

    [[rules]]
    tool = "write_file"
    path = "deploy/**"
    action = "ask"
    approvals = 2
    self_approval = false
    timeout = "2h"
"""


def save_workflows(home):
    home.write("policy.toml", POLICY)
    save_workflow(
        home,
        """
        [stages.test]
        kind = "tool"
        tool = "shell"
        args = { command = "python3 check.py" }
        next = [{ when = "stages.test.exit_code == 0", to = "ship" }, { to = "fix" }]

        [stages.fix]
        kind = "agent"
        prompt = "{{ inputs.task }}\\n\\n{{ stages.test.stderr }}"
        tools = ["read_file", "edit_file", "update_tasks"]
        next = "test"

        [stages.ship]
        kind = "approval"
        message = "The tests pass. Ship it?"
        """,
        id="fix-basket",
        top="""
        title = "Fix the basket's tests"
        description = "Runs the tests, lets an agent fix what fails, and asks before shipping."
        inputs.task = { type = "string", description = "What the agent should do." }
        """,
    )
    save_workflow(
        home,
        """
        [stages.work]
        kind = "agent"
        prompt = "{{ inputs.task }}"
        tools = ["shell", "write_file", "ask_human"]
        """,
        id="assist",
        top='inputs.task = { type = "string", default = "Help." }',
    )
    save_workflow(
        home,
        """
        [stages.choose]
        kind = "approval"
        message = "Version {{ inputs.version }} is built. Where should it go?"
        options = [{ id = "staging", label = "Staging only" }, { id = "all", label = "Every region" }]
        """,
        id="release",
        top="""
        title = "Release"
        inputs.version = { type = "string", default = "2.4.0" }
        inputs.replicas = { type = "integer", minimum = 1, default = 3 }
        inputs.channel = { enum = ["stable", "beta"], default = "beta" }
        inputs.announce = { type = "boolean", default = false }
        """,
    )
    save_workflow(
        home,
        """
        [stages.each]
        kind = "workflow"
        workflow = "release"
        for_each = "['1.9.7', '2.4.1']"
        inputs = { version = "{{ item }}" }
        """,
        id="release-all",
    )
    home.write(
        "workflows/broken.toml", 'id = "broken"\nstart = "one"\n[stages.one]\nkind = "set"\nnext = "tow"\n'
    )


def agent_session(model, reply):
    """A session whose agent gives this reply first."""
    model.script(reply)
    return start("assist").run()


def fixing(model):
    """It has run the tests, read the code, and now waits to edit it."""
    tasks = [
        ("Find why the total is wrong", "done"),
        ("Fix the discount", "in_progress"),
        ("Run the tests", "pending"),
    ]
    model.script(
        call("read_file", path="basket.py").but(usage=(1840, 32)),
        calls(
            call("update_tasks", tasks=[{"title": title, "status": status} for title, status in tasks]),
            call(
                "edit_file",
                path="basket.py",
                old="subtotal - discount",
                new="subtotal * (1 - discount / 100)",
            ),
            text="`total` subtracts the discount as an **amount**, but it is a percentage.",
        ).but(usage=(2105, 118)),
    )
    session = start("fix-basket", task="Make the basket's tests pass.")
    (session.workspace / "basket.py").write_text(BUGGY)
    (session.workspace / "check.py").write_text(CHECK)
    return session.run()


def at_a_checkpoint(home):
    """A guided session whose agent has done one activity and waits for a person in the next."""
    activities = {"plan": {"transitions": [{"to": "build"}]}, "build": {"steps": [checkpoint_step("agree")]}}
    save_guided(home, "walk", activities)
    agent = in_process(accounts.principal("operator", "operator")).start("walk")
    agent.go("plan")
    agent.go("build", variables_changed={"approach": "two small commits"})
    agent.yield_checkpoint(checkpoint_id="agree")
    return agent


def ask_from_outside(message="Deploy build 418 to production?", **details):
    request = OutsideRequest(message=message, **details)
    return outside.ask(accounts.principal("pipeline", "operator"), request)[0]


def build(home, model):
    home.write("config.toml", model.config(prices={"input": 3, "output": 15}) + '[tools]\nsandbox = "off"\n')
    save_workflows(home)
    scene = SimpleNamespace()
    scene.granted = agent_session(model, call("shell", command="date +%Y"))
    model.script(call("shell", command="date +%Y"), say("It is late in the year."))
    scene.approved_id = scene.granted.requests()[0].approval_id
    scene.granted.decide(grant=GrantRequest(scope="workflow", duration="8h")).run()
    scene.failed = agent_session(model, fail(401, message="The key is not valid."))
    scene.parent = start("release-all").run()
    scene.question = agent_session(model, call("ask_human", question="Which region should I use?"))
    scene.risky = agent_session(
        model, calls(call("shell", command="rm -rf build && make"), text="A clean build.")
    )
    scene.quorum = agent_session(model, call("write_file", path="deploy/app.yaml", content="replicas: 3\n"))
    scene.quorum.decide(by="approver-2", comment="Capacity is fine.")
    scene.outside_id = ask_from_outside(tool="deploy", arguments={"build": 418, "region": "eu-west"})
    scene.agent = at_a_checkpoint(home)
    scene.guided_id = scene.agent.status["session_id"]
    scene.fixing = fixing(model)
    return scene


def pages(scene):
    """The address of each kind of page, by name."""

    def request_of(session):
        return f"/ui/inbox/{session.requests()[0].approval_id}"

    return {
        "overview": "/ui/",
        "inbox": "/ui/inbox",
        "settled": "/ui/inbox?show=settled",
        "diff": request_of(scene.fixing),
        "command": request_of(scene.risky),
        "grant-preview": f"{request_of(scene.risky)}?scope=session&duration=1h",
        "quorum": request_of(scene.quorum),
        "question": request_of(scene.question),
        "options": request_of(scene.parent.children[0]),
        "outside": f"/ui/inbox/{scene.outside_id}",
        "checkpoint": f"/ui/inbox/{Approval.objects.get(kind='checkpoint').id}",
        "approved": f"/ui/inbox/{scene.approved_id}",
        "grants": "/ui/grants",
        "grant": f"/ui/grants/{Grant.objects.earliest('created_at').id}",
        "sessions": "/ui/sessions",
        "session": f"/ui/sessions/{scene.fixing.id}",
        "parent": f"/ui/sessions/{scene.parent.id}",
        "guided": f"/ui/sessions/{scene.guided_id}",
        "failed": f"/ui/sessions/{scene.failed.id}",
        "event": f"/ui/sessions/{scene.fixing.id}/events/1",
        "workflows": "/ui/workflows",
        "workflow": "/ui/workflows/release",
        "guided-workflow": "/ui/workflows/walk",
        "faulty": "/ui/workflows/broken",
        "version": f"/ui/versions/{scene.fixing.row.workflow_hash}",
    }
