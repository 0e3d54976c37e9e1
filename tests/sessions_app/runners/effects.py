"""Commands whose executions can be counted."""

import json
from pathlib import Path

POLICY = "".join(
    f'[[rules]]\ntool = "shell"\nprefix = ["{program}"]\naction = "allow"\n'
    for program in ("echo", "tee", "sleep", "cat")
)
NO_SANDBOX = '[tools]\nsandbox = "off"\n'


def effect(name, *, asks=False, then=""):
    """A command that adds a line to effects.txt. `POLICY` allows it unless it `asks`."""
    writing = f"printf '{name}\\n'" if asks else f"echo {name}"
    return f"{writing} | tee -a effects.txt" + (f" && {then}" if then else "")


def stage(name, *, next=None, **how):
    lines = [
        f"[stages.{name}]",
        'kind = "tool"',
        'tool = "shell"',
        f"args.command = {json.dumps(effect(name, **how))}",
    ]
    return "\n".join([*lines, f'next = "{next}"' if next else "", ""])


def effects(session):
    return effects_in(session.workspace)


def effects_in(workspace):
    path = Path(workspace, "effects.txt")
    return path.read_text().split() if path.exists() else []
