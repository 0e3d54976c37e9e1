"""Real sessions that stop for approval, and a command that counts how often it ran."""

import threading
from concurrent.futures import ThreadPoolExecutor

from approvals_app import selectors
from events_app.common.actors import local_principal
from tests.support import sessions
from tests.support.accounts import api
from tests.support.services import on_own_connection

COUNT = "echo ran >> count"
# The policy alone decides, whether or not this machine has bubblewrap.
NO_SANDBOX = '[tools]\nsandbox = "off"\n'


def counting_workflow(home, *, id="job", times=1, command=COUNT, config=""):
    home.write("config.toml", NO_SANDBOX + config)
    stages = [
        f'[stages.run{at}]\nkind = "tool"\ntool = "shell"\nargs = {{ command = "{command}" }}\n'
        + (f'next = "run{at + 1}"\n' if at + 1 < times else "")
        for at in range(times)
    ]
    sessions.save_workflow(home, "".join(stages), id=id)


def waiting_to_count(home, *, rule=None, **options):
    """`rule` holds more keys for a rule that asks about every shell call."""
    if rule is not None:
        home.write("policy.toml", f'[[rules]]\ntool = "shell"\naction = "ask"\n{rule}')
    counting_workflow(home, **options)
    return sessions.start(options.get("id", "job")).run()


def agent(home, model, *replies):
    home.write("config.toml", NO_SANDBOX + model.config())
    tools = '["shell", "write_file", "ask_human"]'
    sessions.save_workflow(home, f'[stages.work]\nkind = "agent"\nprompt = "Work."\ntools = {tools}')
    model.script(*replies)
    return sessions.start()


def runs(session):
    count = session.workspace / "count"
    return len(count.read_text().splitlines()) if count.exists() else 0


def shown(session, index=0):
    """One of its pending requests, as a person sees it."""
    return selectors.describe(local_principal(), session.requests()[index].approval_id)


def send(client, request, decision="approve", **details):
    body = {"decision": decision, "digest": request.digest} | details
    return client.post(f"/approvals/{request.id}/decision", json=body)


def refusal(response):
    return response.status_code, response.json().get("code")


def tool_results(model):
    """What the model was last told of its calls, in order."""
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]


def at_once(*jobs):
    """Each job's result, having run them together on threads with their own connections."""
    ready = threading.Barrier(len(jobs))

    def run(job):
        ready.wait()
        return on_own_connection(job)

    with ThreadPoolExecutor(len(jobs)) as threads:
        return list(threads.map(run, jobs))


def approver(number=1):
    return api(f"approver-{number}", "approver")
