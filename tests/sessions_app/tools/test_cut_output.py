"""Whatever is cut from a result can be read, without making the call again."""

import re

import pytest

from events_app.payloads.tools import OutputKept
from sessions_app.tools.base import ToolResult
from sessions_app.tools.builtin.read_output import keeping_cuts
from sessions_app.tools.output import capped_object
from tests.sessions_app.tools.network.servers import serving
from tests.support.model import call, say
from tests.support.sessions import save_workflow, start

SMALL_PAGES = "[tools]\nmax_output = 1000\n"
NUMBERS = "".join(f"{number}\n" for number in range(1, 601))


def offered(request):
    return [tool["function"]["name"] for tool in request["tools"]]


def test_an_agent_pages_through_a_commands_output_and_no_other_session_can(bench, model, monkeypatch):
    monkeypatch.setenv("HIDDEN", "300\n301\n302")
    bench.configure(f'{SMALL_PAGES}[secrets]\nenv = ["HIDDEN"]\n{model.config()}')
    bench.home.write("policy.toml", '[[rules]]\ntool = "shell"\naction = "allow"')
    save_workflow(bench.home, '[stages.work]\nkind = "agent"\nprompt = "Count."\ntools = ["shell"]')
    left_out = bench.result("shell", command="seq 600")["left_out"]
    name, offset = re.search(r"read_output with id (\S+) and offset (\d+)", left_out).groups()
    pages = [call("read_output", id=name, offset=int(offset) + skipped) for skipped in (0, 1000)]
    model.script(call("shell", command="seq 600"), *pages, say("Counted."))

    session = start().run()

    cut, first, second = (done.result for done in session.payloads("tool.completed"))
    whole = NUMBERS.replace("300\n301\n302", "[secret:HIDDEN]")
    assert cut["stdout"][:500] + first["text"] + second["text"] == whole
    assert (first["next_offset"], "next_offset" in second) == (1501, False)
    assert [offered(request) for request in model.requests[:2]] == [["shell"], ["shell", "read_output"]]
    assert "has no output" in bench.failure("read_output", id=name)


@pytest.mark.parametrize("kind", ["timeout", "request"])
def test_the_output_of_a_stopped_command_and_the_answer_to_a_post_are_kept_too(bench, kind):
    bench.configure(SMALL_PAGES)
    with serving(lambda seen: (200, {}, NUMBERS.encode())) as server:
        bench.within(allowed_hosts=frozenset({server.host}))
        if kind == "timeout":
            proposed = bench.inspect("shell", command="seq 600; sleep 60", timeout=2)
        else:
            proposed = bench.inspect("http_request", method="POST", url=server.url)
        kept, outcome = bench.execute(proposed)

    assert kept.text == NUMBERS
    assert f"read_output with id {kept.output_id}" in outcome.model_dump_json()


def test_an_own_tools_long_result_is_kept_and_a_short_one_is_not(bench):
    bench.configure(SMALL_PAGES)
    [kept] = keeping_cuts(ToolResult(capped_object({"rows": list(range(600))}))).events

    assert isinstance(kept, OutputKept)
    assert "299, 300, 301" in kept.text
    assert keeping_cuts(ToolResult(capped_object({"rows": [1]}))) == ToolResult({"rows": [1]})
