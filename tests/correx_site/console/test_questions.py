import pytest

from approvals_app.bodies import Decision
from approvals_app.services import decide
from events_app.common.errors import Forbidden
from events_app.common.web.principals import principal_for
from tests.sessions_app.test_teams import decision, start
from tests.support import accounts
from tests.support.model import call, say
from tests.support.pages import buttons_of, press
from tests.support.sessions import save_workflow


@pytest.fixture
def question(home, model):
    home.write("config.toml", model.config())
    save_workflow(home, '[stages.work]\nkind = "agent"\nprompt = "Go."\ntools = ["ask_human", "write_file"]')
    model.script(
        call("ask_human", question="Which?"), call("write_file", path="a", content="a"), say("Done.")
    )
    return start(accounts.api("starter", "operator"))


def test_an_operator_answers_their_own_agent_in_the_browser_and_that_decides_no_call(question):
    def page_for(name):
        return accounts.signed_in(name, "operator").get(f"/ui/inbox/{question.requests()[0].approval_id}")

    assert decision(accounts.api("starter"), question, comment="By token.").status_code == 403
    assert "Send the answer" not in buttons_of(page_for("colleague"))

    press(page_for("starter"), "Send the answer", {"comment": "The second."})

    assert question.run().payloads("tool.completed")[0].result == {"answer": "The second."}
    assert "Approve and write" not in buttons_of(page_for("starter"))
    [request] = question.requests()
    with pytest.raises(Forbidden):
        decide(
            principal_for(accounts.user("starter")),
            request.approval_id,
            Decision(decision="approve", digest=request.terms.digest),
        )
