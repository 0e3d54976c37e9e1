import html
import re
import shlex

import pytest

from correx_site.management.commands.connect import Command
from tests.support import accounts
from tests.support.server import run_correx


@pytest.mark.parametrize("role", ["approver", "agent"])
def test_the_page_gives_lines_to_paste_and_a_token_with_the_agent_role_alone(home, role):
    browser = accounts.signed_in("dev", role)
    form = {"token_id": browser.get("/ui/connect").context["token_id"]}
    made = browser.post("/ui/connect", form)

    holder = accounts.JsonClient(headers={"Authorization": f"Bearer {made.context['secret']}"})
    assert holder.get("/calls/caller").json() == {"name": "dev", "roles": ["agent"]}
    assert browser.post("/ui/connect", form).status_code == 409
    lines = re.findall(r"curl -fsS (\S+) \| python3 - ([^<]+)", html.unescape(made.content.decode()))
    parser = Command().create_parser("correx", "connect")
    assert [parser.parse_args(shlex.split(line)).agent for _, line in lines] == [
        "claude-code",
        "codex",
        "gemini",
    ]
    assert b"def connect(" in accounts.JsonClient().get(lines[0][0]).content


def test_policy_check_judges_an_agents_own_tool(home):
    home.write("policy.toml", '[[rules]]\nagent = "codex"\nprefix = ["make"]\naction = "allow"')
    checked = run_correx(home, "policy", "check", "Bash", '{"command": "make"}', "--agent", "codex")
    assert checked.stdout.startswith("allow"), checked.stderr
