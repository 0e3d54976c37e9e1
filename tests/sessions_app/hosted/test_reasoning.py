import json
from itertools import pairwise

import pytest

from sessions_app.hosted.context.rebuild import request_of
from tests.support import accounts
from tests.support.model import ScriptedModel, call, fail, say
from tests.support.sessions import save_workflow, start

AGENT = """
    [stages.work]
    kind = "agent"
    prompt = "Audit the notes."
    tools = ["list_dir", "read_file", "write_file", "update_tasks"]
    retry = { attempts = 3, backoff = "1s" }
"""
LIST = call("list_dir")
WRITE = call("write_file", path="a.txt", content="x")


def thinking(reply, number, text=""):
    return reply.but(thinking=text or f"thought-{number}", signature=f"signature-{number}", usage=(10, 50))


def thoughts_in(request):
    sent = json.dumps(request)
    return [number for number in range(1, 20) if f'thought-{number}"' in sent]


def uncached(value):
    """The mark for the prompt cache moves with each turn, and is no part of the prompt."""
    if isinstance(value, dict):
        return {key: uncached(item) for key, item in value.items() if key != "cache_control"}
    return [uncached(item) for item in value] if isinstance(value, list) else value


@pytest.fixture
def begin(home, model):
    def begin(kind="anthropic", more="", **keys):
        home.write("config.toml", model.config(kind=kind, **keys) + more)
        save_workflow(home, AGENT)
        return start()

    return begin


@pytest.mark.parametrize("kind", ["openai", "responses", "anthropic"])
def test_reasoning_goes_back_and_history_only_grows_through_task_lists_and_a_wait(begin, model, kind):
    plan = call("update_tasks", tasks=[{"title": "Read"}])
    done = call("update_tasks", tasks=[{"title": "Read", "status": "done"}])
    model.script(thinking(plan, 1), thinking(WRITE, 2), thinking(done, 3), thinking(say("Done."), 4))

    session = begin(kind).run().decide().run()

    assert session.state.outputs["work"] == {"text": "Done."}
    assert [thoughts_in(request) for request in model.requests] == [[], [1], [1, 2], [1, 2, 3]]
    histories = [uncached(request.get("messages") or request["input"]) for request in model.requests]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(histories))
    rebuilt = request_of(session.events("inference.started")[-1].id)
    assert sum(message.reasoning is not None for message in rebuilt.messages) == 3


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
def test_a_fallback_gets_none_of_another_providers_reasoning(begin, model, kind):
    with ScriptedModel() as spare:
        model.script(thinking(LIST, 1), fail(401), say("Done."))
        spare.script(thinking(LIST, 2))

        session = begin(kind, spare.config("spare", kind), fallback="spare").run()

    assert session.row.status == "completed"
    assert (thoughts_in(spare.requests[0]), thoughts_in(model.requests[-1])) == ([], [1])


def test_another_model_under_the_same_name_gets_none(begin, model, home):
    model.script(thinking(WRITE, 1), say("Done."))
    session = begin("openai").run()
    home.write("config.toml", model.config(model="another"))

    assert session.decide().run().row.status == "completed"
    assert thoughts_in(model.requests[-1]) == []


@pytest.mark.parametrize(("kind", "kept"), [("anthropic", []), ("openai", [1, 2])])
def test_a_compaction_drops_bound_reasoning_and_shows_the_latest_tasks(begin, model, kind, kept):
    session = begin(kind)
    (session.workspace / "notes.txt").write_text("A line of the notes.\n" * 400)
    read, plan = call("read_file", path="notes.txt"), call("update_tasks", tasks=[{"title": "Report"}])
    model.script(thinking(read, 1), thinking(plan, 2), fail(413), thinking(LIST, 3), say("Done."))

    assert session.run().row.status == "completed"
    assert [thoughts_in(request) for request in model.requests[2:]] == [[1, 2], kept, [*kept, 3]]
    assert "[pending] Report" in json.dumps(model.requests[-1]["messages"][0])


def test_a_change_of_tools_drops_bound_reasoning(begin, model):
    from sessions_app.hosted.context.pack import Window, pack

    model.script(thinking(LIST, 1), thinking(WRITE, 2))
    session = begin().run()
    started = session.payloads("inference.started")[-1]
    window = Window(started.provider, started.model, started.context.budget, started.max_output_tokens)

    def sent_back(tools):
        messages = pack(session.state, "turn", window, tools=tools).request.messages
        return sum(message.reasoning is not None for message in messages)

    assert (sent_back(started.tools), sent_back(started.tools[1:])) == (1, 0)


def test_masking_that_alters_a_bound_block_drops_it_and_those_before(begin, model, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "a-long-credential")
    leaking = thinking(LIST, 2, "It is a-long-credential.")
    model.script(thinking(LIST, 1), leaking, thinking(LIST, 3), say("Done."))

    session = begin(more='[secrets]\nenv = ["DEPLOY_TOKEN"]').run()

    assert [thoughts_in(request) for request in model.requests] == [[], [1], [], [3]]
    assert "signature-2" not in json.dumps(model.requests)
    assert session.payloads("inference.completed")[1].reasoning.text == "It is [secret:DEPLOY_TOKEN]."


def test_reasoning_that_its_provider_refuses_is_left_out_of_the_next_attempt(begin, model):
    model.script(
        thinking(LIST, 1), fail(400, message="Invalid `signature` in `thinking` block"), say("Done.")
    )

    assert begin().run().row.status == "completed"
    assert [thoughts_in(request) for request in model.requests] == [[], [1], []]


@pytest.mark.parametrize(
    ("kind", "nothing"),
    [
        ("openai", say(" \n")),
        ("openai", say("<think>It is done.</think>")),
        ("responses", thinking(say(), 1)),
        ("anthropic", thinking(say(), 1)),
    ],
)
def test_a_reply_with_no_answer_is_paid_for_and_asked_for_again(begin, model, kind, nothing):
    model.script(nothing, say("Done."))

    session = begin(kind).run()

    [failed] = session.payloads("inference.failed")
    assert (failed.reason, failed.usage.input_tokens) == ("reply_empty", 10)
    assert (session.state.outputs["work"], model.refusals) == ({"text": "Done."}, [])


def test_a_model_that_never_answers_fails_the_session(begin, model):
    model.respond_with(lambda request: say(""))

    failure = begin("openai").run().state.failure

    assert (failure.reason, failure.attribution, len(model.requests)) == ("reply_empty", "provider", 3)


def test_a_summary_may_think_for_as_long_as_a_turn(begin, model):
    wordy = call("read_file", path="missing.txt").but(pieces=("Hm. " * 300,))
    model.script(wordy, wordy, fail(413), thinking(say("It was missing."), 1), say("Done."))

    session = begin("openai", context_tokens=16_000, max_output_tokens=8000).run()

    limits = {(each.purpose, each.max_output_tokens) for each in session.payloads("inference.started")}
    assert limits == {("turn", 8000), ("summary", 8000)}
    assert "thought-1" not in json.dumps(model.requests[-1])


def test_the_timeline_folds_reasoning_as_text_and_links_to_the_rest(begin, model):
    long = "<b>First</b> look.\n" + "Then think. " * 1000 + "Last thought."
    model.script(thinking(LIST, 1, long), say("Done."))
    session = begin("openai").run()
    browser = accounts.signed_in("operator", "operator")

    page = browser.get(f"/ui/sessions/{session.id}").text
    [event, _] = session.events("inference.completed")
    whole = browser.get(f"/ui/sessions/{session.id}/events/{event.sequence}").text

    before, _, folded = page.partition("Reasoning</summary>")
    assert before.endswith('<details class="fold"><summary class="hint">')
    assert "&lt;b&gt;First" in folded.partition("</details>")[0]
    assert ("Show all of it" in folded, "Last thought." in page) == (True, False)
    assert "Last thought." in whole.partition("Raw JSON")[0]
