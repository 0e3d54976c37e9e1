import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sessions_app.hosted.advance import advance
from sessions_app.hosted.context import compaction, tokens
from sessions_app.hosted.context.journal import Entry, Journal
from sessions_app.hosted.context.rebuild import request_of
from sessions_app.inference.base import Message, ModelCall
from tests.support.model import call, calls, fail, say
from tests.support.sessions import save_workflow, start

TASK = "Audit every note."
AGENT = f"""
    [stages.work]
    kind = "agent"
    prompt = "{TASK}"
    tools = ["read_file", "write_file"]
    max_turns = 400
"""
CONTEXT, OUTPUT = 3000, 500


@pytest.fixture
def session(home, model):
    home.write("config.toml", model.config(context_tokens=CONTEXT, max_output_tokens=OUTPUT))
    save_workflow(home, AGENT)
    started = start()
    (started.workspace / "notes.txt").write_text("A line of the notes, naïve as it is.\n" * 40)
    (started.workspace / "huge.txt").write_text("x = 1\n" * 4000)
    return started


def is_turn(request):
    return bool(request.get("tools"))


def reading(model, turns, reply=None):
    """The model reads for this many turns in all, and writes a summary whenever it is asked for one."""

    def respond(request):
        if not is_turn(request):
            return say("So far the notes were read. " * 100)
        taken = sum(map(is_turn, model.requests))
        return say("Done.") if taken >= turns else reply or call("read_file", path="notes.txt")

    model.respond_with(respond)


def test_300_turns_on_a_small_context_make_only_valid_requests_within_budget(session, model):
    reading(model, 300)

    session.run()

    assert (session.state.status, session.row.turns, model.refusals) == ("completed", 300, [])
    for request in model.requests:
        sent = json.dumps([request["messages"], request.get("tools")], ensure_ascii=False)
        assert len(sent) / 4 <= CONTEXT - OUTPUT
        assert TASK in sent
    packs = [started.context for started in session.payloads("inference.started")]
    assert all(sum(pack.parts.values()) <= pack.budget == CONTEXT - OUTPUT for pack in packs)
    methods = [compacted.method for compacted in session.payloads("context.compacted")]
    assert (methods[0], "summary" in methods) == ("trim", True)
    assert len({json.dumps(completed.result) for completed in session.payloads("tool.completed")}) == 1


def test_compaction_keeps_batches_whole_and_keeps_the_task_and_a_rejection(session, model):
    read = call("read_file", path="notes.txt")
    model.script(calls(read, call("write_file", path="a.txt", content="x"), read))
    reading(model, 20, calls(read, call("read_file", path="huge.txt"), read))

    session.run().decide("reject", comment="Never touch a.txt").run()

    assert (session.state.status, model.refusals) == ("completed", [])
    assert "summary" in {compacted.method for compacted in session.payloads("context.compacted")}
    for request in filter(is_turn, model.requests[1:]):
        assert TASK in json.dumps(request)
        assert "Never touch a.txt" in json.dumps(request)


def test_every_past_request_is_rebuilt_exactly_from_the_log(session, model, home):
    reading(model, 14)
    session.say("Be brief").say("What is the task?").run()
    (home.config_dir / "config.toml").unlink()
    started = session.events("inference.started")
    assert {event.payload.purpose for event in started} == {"turn", "summary", "answer"}

    for event, sent in zip(started, model.requests, strict=True):
        rebuilt = request_of(event.id)
        texts = [message.get("content") or "" for message in sent["messages"] if message["role"] != "system"]
        assert [message.text for message in rebuilt.messages] == texts
        assert list(rebuilt.tools) == [tool["function"] for tool in sent.get("tools", [])]


def test_a_question_that_comes_just_after_a_failure_is_rebuilt_too(session, model):
    model.script(fail(500), say("It is being retried."))
    advance(session.id, should_stop=lambda: bool(model.requests))
    session.say("What went wrong?")

    advance(session.id, should_stop=lambda: len(model.requests) == 2)

    assert "provider_error" in request_of(session.events("inference.started")[-1].id).messages[0].text


def test_a_providers_own_overflow_error_compacts_and_retries(session, model):
    read = call("read_file", path="notes.txt")
    model.script(read, read, fail(400, message="This model's maximum context length is 2048 tokens."))
    reading(model, 0)

    session.run()

    assert session.state.status == "completed"
    assert len(json.dumps(model.requests[-1])) < len(json.dumps(model.requests[2]))
    assert [ticket.reason for ticket in session.state.tickets] == ["context_overflow"]


def test_a_summary_that_is_cut_short_still_serves_and_an_empty_one_is_asked_for_again(session, model):
    summaries = [say("The notes were re").but(ending="length"), say("")]

    def respond(request):
        if not is_turn(request):
            return summaries.pop()
        is_done = sum(not is_turn(earlier) for earlier in model.requests) == 2
        return say("Done.") if is_done else calls(call("read_file", path="notes.txt"), text="Hm. " * 500)

    model.respond_with(respond)

    session.run()

    assert session.state.status == "completed"
    assert [ticket.reason for ticket in session.state.tickets] == ["reply_empty"]
    assert "The notes were re" in model.requests[-1]["messages"][0]["content"]


def test_a_turn_that_overflows_and_is_summarised_counts_once(session, model):
    wordy = calls(call("read_file", path="missing.txt"), text="Hm. " * 300)
    model.script(wordy, wordy, fail(413), say("It was missing."), say("Done."))

    session.run()

    assert [compacted.method for compacted in session.payloads("context.compacted")] == ["summary"]
    assert (session.state.status, session.row.turns) == ("completed", 3)


def test_a_prompt_that_cannot_fit_is_the_workflows_fault_and_is_never_sent(home, model):
    home.write("config.toml", model.config(context_tokens=CONTEXT, max_output_tokens=OUTPUT))
    save_workflow(home, AGENT.replace(TASK, "word " * 3000))

    failure = start().run().state.failure

    assert (failure.reason, failure.attribution, model.requests) == ("context_too_small", "workflow", [])


def exchange(said, results):
    asked = tuple(ModelCall(str(index), "read_file", {}) for index in range(len(results)))
    told = (Message("tool", "é" * size, call_id=str(index)) for index, size in enumerate(results))
    return Entry.of(Message("assistant", "a" * said, calls=asked), *told)


@settings(derandomize=True, deadline=None, database=None)
@given(
    entries=st.lists(st.builds(exchange, st.integers(0, 3000), st.lists(st.integers(0, 5000), max_size=6))),
    room=st.integers(0, 4000),
)
def test_compacting_always_ends_in_a_journal_that_fits(entries, room):
    journal = Journal(tuple(entries))
    while step := compaction.plan(journal, room):
        before = journal.tokens
        if isinstance(step, compaction.Trim):
            journal = journal.trimmed(step.entries, step.keep_tokens)
        else:
            journal = journal.summarised(step.entries, "A summary.")
        assert journal.tokens < before

    assert journal.tokens <= room
    assert all(len(entry.messages) == 1 + len(entry.messages[0].calls) for entry in journal.entries)


@settings(derandomize=True, deadline=None, database=None)
@given(text=st.text(max_size=300), limit=st.integers(0, 100))
def test_clipped_text_fits_and_is_not_clipped_again(text, limit):
    clipped = tokens.clip(text, limit)

    assert tokens.of_text(clipped) <= limit
    assert tokens.clip(clipped, limit) == clipped
