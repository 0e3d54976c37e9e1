"""Work that one release leaves undone, and that every later release must finish.

`leave` runs when a release is frozen, and `finish` runs in the tests, two hours later by Correx's clock.
The releases from `since` on hold the scene, so add a new scene instead of changing what one leaves.
"""

import subprocess
from textwrap import dedent

from tests.releases.specimen import MOUNT, id_of
from tests.support.guided import checkpoint_step, over_http, save_guided
from tests.support.model import call, calls, fail, hang, say
from tests.support.services import wait_until

SCENES = []
NOTE = "A line of the note, café and all.\n" * 100
WRITE = 'kind = "tool"\ntool = "write_file"\nargs = { path = "note.txt", content = "Noted." }'
ASK = 'kind = "approval"\nmessage = "Go on?"'


class Scene:
    since = "0.1.0"
    # What it adds to the config and the policy.
    config = policy = ""

    def __init_subclass__(cls):
        SCENES.append(cls)

    def __init__(self, site):
        self.site, self.name = site, type(self).__name__.lower()

    def save(self, head="", name=None, **stages):
        name = name or self.name
        lines = [f'id = "{name}"\ntitle = "The {name} scene"\nstart = "{next(iter(stages))}"', dedent(head)]
        lines += [f"[stages.{stage}]\n{dedent(keys)}" for stage, keys in stages.items()]
        self.site.home.write(f"workflows/{name}.toml", "\n".join(lines))

    def start(self, head="", **stages):
        self.save(head, **stages)
        self.site.start(self.name)


def scenes_of(release):
    # A scene registers itself when its module is imported.
    from tests.releases import scenes_of_0_2  # noqa: F401

    def numbers(version):
        return [int(part) for part in version.split(".")]

    return [scene for scene in SCENES if numbers(scene.since) <= numbers(release)]


def reply_before(request):
    """The model's reply, by the prompt, while a release is being frozen."""
    return {
        "Write.": calls(call("write_file", path="a.md", content=NOTE), call("shell", command="cp a.md b.md")),
        "Ask.": call("ask_human", question="Which colour?"),
        "Back off.": fail(429, retry_after=3600),
        "Fail.": fail(401),
        "Think.": hang(),
    }[next(message["content"] for message in request["messages"] if message["role"] == "user")]


def reply_after(request):
    return say(f"Heard: {request['messages'][-1]['content']}")


def agent(prompt, *tools):
    return f'kind = "agent"\nprompt = "{prompt}"\ntools = {list(tools)}'


def shell(command):
    return f'kind = "tool"\ntool = "shell"\nargs = {{ command = "{command}" }}'


def then(stage, following):
    return f'{stage}\nnext = "{following}"'


def git(*arguments):
    who = ("-c", "user.name=Correx", "-c", "user.email=correx@localhost")
    return subprocess.check_output(["git", *who, *map(str, arguments)], text=True).strip()


class AgentCalls(Scene):
    def leave(self):
        self.start(work=agent("Write.", "write_file", "shell"))
        self.site.pending(self.name, 2)

    def finish(self):
        for request in self.site.pending(self.name, 2):
            self.site.decide(request)
        self.site.ends(self.name)
        assert self.site.file(self.name, "b.md").read_text() == NOTE


class Question(Scene):
    def leave(self):
        self.start(work=agent("Ask.", "ask_human"))
        self.site.pending(self.name)

    def finish(self):
        self.site.approve(self.name, comment="Green.")
        assert "Green." in self.site.ends(self.name)["outputs"]["work"]["text"]


class ProviderBackOff(Scene):
    def leave(self):
        self.start(work=agent("Back off."))
        wait_until(lambda: self.site.events(self.name, "inference.failed"))

    def finish(self):
        assert self.site.ends(self.name)["outputs"]["work"]["text"] == "Heard: Back off."


class ModelCallCutOff(Scene):
    def leave(self):
        self.start(work=agent("Think."))
        wait_until(lambda: self.site.events(self.name, "inference.started"))

    def finish(self):
        assert self.site.ends(self.name)["outputs"]["work"]["text"] == "Heard: Think."


class Failed(Scene):
    def leave(self):
        self.start(work=agent("Fail."))
        self.site.ends(self.name, "failed")

    def finish(self):
        self.site.post(f"/sessions/{id_of(self.name)}/resume")
        self.site.ends(self.name)


class ToolRetry(Scene):
    def leave(self):
        retry = 'retry = { attempts = 2, backoff = "1h" }'
        self.start(read=f'kind = "tool"\ntool = "read_file"\nargs = {{ path = "late.txt" }}\n{retry}')
        wait_until(lambda: self.site.events(self.name, "tool.failed"))
        late = self.site.file(self.name, "late.txt")
        late.parent.mkdir(parents=True, exist_ok=True)
        late.write_text("Here now.")

    def finish(self):
        assert "Here now." in self.site.ends(self.name)["outputs"]["read"]["content"]


class CommandCutOff(Scene):
    def leave(self):
        self.start(work=shell("sleep 600"))
        self.site.approve(self.name)
        wait_until(lambda: self.site.events(self.name, "tool.started"))

    def finish(self):
        assert self.site.approve(self.name, option="done")["kind"] == "unknown_outcome"
        self.site.ends(self.name)
        assert len(self.site.events(self.name, "tool.started")) == 1


class Push(Scene):
    config = f'[workspaces.repository]\npath = "{MOUNT}/repository"\nworktree = true'
    policy = '[[rules]]\ntool = "git_push"\naction = "ask"\napprovals = 2'

    @staticmethod
    def prepare(root):
        git("init", "--quiet", "--template=", "--bare", root / "remote")
        git("init", "--quiet", "--template=", root / "repository")
        git("-C", root / "repository", "commit", "--quiet", "--allow-empty", "--message", "Begin")
        git("-C", root / "repository", "remote", "add", "origin", MOUNT / "remote")

    def leave(self):
        commit = shell("echo new > new.txt && git add new.txt && git commit -m Add")
        self.save(commit=then(commit, "push"), push='kind = "tool"\ntool = "git_push"')
        self.site.start(self.name, workspace="repository")
        self.site.approve(self.name)
        assert self.site.approve(self.name)["status"] == "pending"

    def finish(self):
        assert self.site.approve(self.name, by="approver-2")["status"] == "approved"
        self.site.ends(self.name)
        assert (
            git("-C", self.site.home.root / "remote", "show", f"correx/{id_of(self.name)}:new.txt") == "new"
        )


class Quorum(Scene):
    def leave(self):
        terms = 'approvals = 2\nself_approval = false\noptions = [{ id = "ship", label = "Ship" }]'
        self.save(ask=f"{ASK}\n{terms}")
        self.site.start(self.name, by="admin")
        self.site.approve(self.name, option="ship")

    def finish(self):
        refusal = self.site.approve(self.name, by="admin", option="ship", expect=[403])
        assert refusal["code"] == "self_approval_refused"
        assert self.site.approve(self.name, option="ship")["status"] == "pending"
        self.site.approve(self.name, by="approver-2", option="ship")
        assert self.site.ends(self.name)["outputs"]["ask"]["option"] == "ship"


class Children(Scene):
    """One child has completed, one waits, and one has not started."""

    def leave(self):
        self.save('inputs = { item = { type = "integer" } }', name="child", ask=ASK)
        each = 'for_each = "[1, 2, 3]"\nconcurrency = 1\ninputs = { item = "{{ item }}" }'
        self.start(each=f'kind = "workflow"\nworkflow = "child"\n{each}')
        self.site.approve(self.name, comment="1")
        self.site.pending(self.name)

    def finish(self):
        self.site.approve(self.name, comment="2")
        self.site.approve(self.name, comment="3")
        children = self.site.ends(self.name)["outputs"]["each"]["children"]
        assert [child["ask"]["comment"] for child in children] == ["1", "2", "3"]


class Grants(Scene):
    """A session's grant that is still needed, one whose session has ended, and a revoked and a live one."""

    config = f'[workspaces.site]\npath = "{MOUNT}/site"'

    @staticmethod
    def prepare(root):
        (root / "site").mkdir()

    def leave(self):
        self.start(first=then(WRITE, "ask"), ask=then(ASK, "second"), second=WRITE)
        self.site.approve(self.name, grant={"scope": "session", "duration": "8h"})
        self.site.pending(self.name)
        self.save(name="granted", write=WRITE)
        for name, scope in (("ended", "session"), ("revoked", "workflow"), ("live", "workflow")):
            self.site.start("granted", name, workspace="site")
            self.site.approve(name, grant={"scope": scope, "duration": "8h"})
            self.site.ends(name)
            if name == "revoked":
                newest = self.site.get("/grants")["results"][0]
                self.site.send("DELETE", f"/grants/{newest['id']}", by="approver-1")

    def finish(self):
        self.site.approve(self.name)
        self.site.ends(self.name)
        self.site.start("granted", "covered", workspace="site")
        self.site.ends("covered")
        grants = self.site.get("/grants?workflow_id=granted")["results"]
        assert [grant["status"] for grant in grants] == ["active", "revoked", "expired"]


class UnusedApproval(Scene):
    """The file changed before the approval came, and a new rule then allowed the call."""

    def leave(self):
        self.start(write=WRITE)
        [request] = self.site.pending(self.name)
        note = self.site.file(self.name, "note.txt")
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text("Changed meanwhile.")
        policy = (self.site.home.config_dir / "policy.toml").read_text()
        self.site.home.write(
            "policy.toml", f'{policy}\n[[rules]]\nworkflow = "{self.name}"\naction = "allow"'
        )
        self.site.decide(request)
        self.site.ends(self.name)

    def finish(self):
        [request] = self.site.get(f"/approvals?session_id={id_of(self.name)}")["results"]
        assert request["outcome"]["status"] == "stale"


class Guided(Scene):
    def leave(self):
        plan = {"steps": [checkpoint_step("confirm")], "transitions": [{"to": "complete"}]}
        save_guided(self.site.home, self.name, {"plan": plan, "complete": {}})
        with over_http(self.site.url, self.site.tokens["operator"]) as client:
            job = client.start(self.name, user_request="Plan the move.")
            job.go("plan")
            job.yield_checkpoint(checkpoint_id="confirm")

    def finish(self):
        [request] = self.site.get("/approvals?kind=checkpoint")["results"]
        self.site.decide(request, option="yes")
        session = f"/sessions/{request['session_id']}"
        with over_http(self.site.url, self.site.tokens["operator"]) as client:
            job = client.on(self.site.get(session)["session_index"])
            job.resume_checkpoint()
            job.go("complete")
        assert self.site.get(session)["status"] == "completed"


class Outside(Scene):
    policy = '[[rules]]\ntool = "refund"\naction = "ask"\napprovals = 2'

    def send(self, name, **body):
        return self.site.post("/approvals", {"id": id_of(name), "message": "Go on?"} | body)

    def send_refund(self):
        return self.send("refund", tool="refund", arguments={"order": 1042, "amount": 80.5})

    def leave(self):
        self.send("plain")
        self.send("brief", timeout="1h")
        self.site.decide(self.send("refused"), decision="reject")
        self.site.decide(self.send_refund())

    def finish(self):
        # A program that waited through the upgrade sends its request again.
        assert self.site.decide(self.send("plain"))["status"] == "approved"
        assert self.site.decide(self.send_refund(), by="approver-2")["status"] == "approved"
        assert self.send("refused")["status"] == "rejected"
        assert self.site.get(f"/approvals/{id_of('brief')}?wait=30")["status"] == "expired"


class Accounts(Scene):
    def leave(self):
        self.site.home.run("token", "revoke", self.site.tokens["leaver"])

    def finish(self):
        self.site.get("/sessions", by="leaver", expect=[401])
