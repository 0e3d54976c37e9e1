"""Whoever writes to a session is told when their message, or its answer, falls short."""

import pytest

from tests.support.accounts import api, signed_in
from tests.support.model import say
from tests.support.pages import text_of
from tests.support.sessions import save_workflow, start

GATE = '[stages.gate]\nkind = "approval"\nmessage = "Go on?"\n'
WORK = '[stages.work]\nkind = "agent"\nprompt = "Work."\n'


@pytest.mark.parametrize(
    ("stages", "has_reader"),
    [
        (GATE + 'next = "work"\n' + WORK, True),
        (GATE + 'on_reject = "work"\n' + WORK, True),
        (WORK + 'next = "gate"\n' + GATE + 'on_reject = "gate"', False),
    ],
)
def test_a_message_that_no_agent_will_read_says_so(home, model, stages, has_reader):
    home.write("config.toml", model.config())
    model.script(say("Done."))
    save_workflow(home, stages)
    session = start().run()

    reply = api("operator", "operator").post(f"/sessions/{session.id}/messages", {"text": "Be brief"}).json()

    page = text_of(signed_in("operator", "operator").get(f"/ui/sessions/{session.id}"))
    assert reply["has_reader"] == has_reader
    assert ("no agent stage left" in reply["routed_because"]) == (not has_reader)
    assert ("no agent will read it" in page) == (not has_reader)


def test_an_answer_that_the_token_limit_cut_says_so(home, model):
    home.write("config.toml", model.config())
    model.script(say("It is safe to").but(ending="length"))
    save_workflow(home, GATE)

    [answer] = start().run().say("Is it safe?").run().payloads("message.answered")

    assert answer.text == "It is safe to\n\n[The token limit cut this answer short.]"
