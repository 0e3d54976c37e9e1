"""Sessions with a marker in every kind of content, and the places in which to look for it afterwards."""

import hashlib
import subprocess
from types import SimpleNamespace

from django.db import connection

from approvals_app.bodies import GrantRequest, OutsideRequest
from approvals_app.requests import outside
from events_app.audit import export, verify_database
from sessions_app.erasure import services
from tests.support import accounts
from tests.support.model import ScriptedModel, call, calls, say
from tests.support.sessions import operator, save_workflow, start

MARK = "zq-marker"
SHARED = "Terms that every customer gets. " * 50

PARENT = """
    [stages.each]
    kind = "workflow"
    workflow = "child"
    for_each = "[inputs.who]"
    inputs = { who = "{{ item }}" }
    next = "sign"

    [stages.sign]
    kind = "approval"
    message = "Close the case of {{ inputs.who }}?"
"""
CHILD = """
    [stages.work]
    kind = "agent"
    prompt = "Write to {{ inputs.who }}."
    tools = ["read_file", "write_file", "ask_human", "update_tasks"]
"""
WHO = 'inputs.who = { type = "string" }'
NOTE = '[stages.keep]\nkind = "set"\nvalues = { who = "inputs.who" }'


def admin():
    return accounts.principal("admin-1", "admin")


def erase(*ids, reason="Request 12"):
    return services.erase(admin(), ids, services.EraseRequest(reason=reason))


def noted(home, who, **inputs):
    """A session that only keeps its input."""
    save_workflow(home, NOTE, id="note", top=f'{WHO}\ninputs.terms = {{ type = "string", default = "" }}')
    return start("note", who=who, **inputs).run()


def marked(home, mark=MARK):
    save_workflow(home, PARENT, id="case", top=f'{WHO}\ninputs.terms = {{ type = "string" }}')
    save_workflow(home, CHILD, id="child", top=WHO)
    letter = f"Dear {mark}-edit,\n" * 300
    with ScriptedModel() as model:
        home.write("config.toml", model.config())
        writing = call("write_file", path=f"{mark}-path.txt", content=f"{mark}-draft")
        model.script(
            calls(writing, text=f"{mark}-reply").but(thinking=f"{mark}-reasoning"),
            call("read_file", path=f"{mark}-path.txt"),
            call("write_file", path="copy.txt", content=f"{mark}-grant " * 200),
            calls(call(f"{mark}-tool"), call("update_tasks", tasks=[{"title": f"{mark}-task"}])),
            call("ask_human", question=f"{mark}-question"),
            say(f"{mark}-answer"),
        )
        root = start("case", who=f"{mark}-input", terms=SHARED).run()
        [child] = root.children
        child.say(f"{mark}-message", "steer")
        child.decide(
            arguments={"path": f"{mark}-path.txt", "content": letter}, comment=f"{mark}-comment"
        ).run()
        child.decide(grant=GrantRequest(scope="workflow", duration="1h")).run()
        child.decide(comment=f"{mark}-told").run()
        root.decide("reject", by="approver-2", comment=f"{mark}-refusal").run()
    assert (root.row.status, child.row.status) == ("failed", "completed")
    home.write("policy.toml", '[[rules]]\ntool = "refund"\naction = "allow"')
    body = OutsideRequest(message=f"{mark}-outside", tool="refund", arguments={f"{mark}-key": 20})
    return SimpleNamespace(
        root=root,
        child=child,
        outside=outside.ask(operator(), body)[0],
        letter_hash=hashlib.sha256(letter.encode()).hexdigest(),
    )


def exported(file_format="jsonl", **options):
    return b"".join(export.export(file_format, **options))


def every_row():
    """All that a query could read, from every table."""
    with connection.cursor() as cursor:
        rows = []
        for table in connection.introspection.table_names():
            cursor.execute(f"SELECT * FROM {connection.ops.quote_name(table)}")
            rows += [(table, *row) for row in cursor.fetchall()]
    return repr(rows)


def files_holding(folder, text):
    """Another process reads them: closing a database's file here would drop this one's locks on it."""
    holding = subprocess.run(["grep", "-rlF", text, folder], capture_output=True, text=True, check=False)
    return holding.stdout.split() + [str(path) for path in folder.rglob(f"*{text}*")]


def assert_sound():
    report = verify_database.verify()
    assert report.passed, report
    assert verify_database.rebuild()[1] == 0
