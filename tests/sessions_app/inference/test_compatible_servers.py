"""The ways in which OpenAI-compatible servers bend the format of a streamed call."""

import itertools
import json
import random

import pytest

from sessions_app.inference.base import ModelRequest, ProviderError
from sessions_app.inference.openai_stream import OpenAIDraft
from sessions_app.inference.partial_reply import MAX_CALLS
from tests.sessions_app.inference.asking import HELLO, TOOLS, ask, provider_on
from tests.support.model import Raw, chunk, say, stream

A, B = '{"path": "a"}', '{"path": "b"}'
READ_A, READ_B, LIST = ("read_file", {"path": "a"}), ("read_file", {"path": "b"}), ("list_dir", {})


def piece(name=None, arguments=None, **keys):
    return chunk({"tool_calls": [keys | {"function": {"name": name, "arguments": arguments}}]})


def assemble(*events, finish_reason="tool_calls"):
    draft = OpenAIDraft(ModelRequest("", HELLO, TOOLS, 100))
    for event in (*events, chunk({}, finish_reason)):
        draft.take(event)
    return draft.finish()


STREAMS = {
    "no id": ([piece("read_file", A, index=0), piece("read_file", B, index=1)], [READ_A, READ_B]),
    "repeated ids": (
        [piece("read_file", A, index=0, id="x"), piece("read_file", A, index=1, id="x")],
        [READ_A, READ_A],
    ),
    "no index": (
        [piece("read_file", A[:4], id="x"), piece(None, A[4:]), piece("read_file", B, id="y")],
        [READ_A, READ_B],
    ),
    "no index, interleaved by id": (
        [
            piece("read_file", id="x"),
            piece("read_file", id="y"),
            piece(None, A, id="x"),
            piece(None, B, id="y"),
        ],
        [READ_A, READ_B],
    ),
    "no index and repeated ids": (
        [piece("read_file", A, id="x"), piece("read_file", "", id="x"), piece(None, B)],
        [READ_A, READ_B],
    ),
    "no index and no id": (
        [piece("read_file", A), piece("list_dir", ""), piece("list_dir"), piece("read_file", B)],
        [READ_A, LIST, LIST, READ_B],
    ),
    "always index 0": (
        [piece("read_file", A, index=0, id=""), piece("read_file", B, index=0, id="")],
        [READ_A, READ_B],
    ),
    "the name and id on every piece": (
        [piece("read_file", part, index=0, id="x") for part in ("", A[:4], A[4:], "")],
        [READ_A],
    ),
    "a new id on every piece": (
        [
            piece("read_file", "", index=0, id="x"),
            piece(None, A[:4], index=0, id="y"),
            piece("", A[4:], id="z"),
        ],
        [READ_A],
    ),
    "the whole call again at the end": ([piece("read_file", A, index=0, id="x")] * 2, [READ_A]),
    "the name in two pieces": ([piece("read_", index=0, id="x"), piece("file", A, index=0)], [READ_A]),
    "empty arguments": (
        [piece("list_dir", given, index=n) for n, given in enumerate(["", None, "null", " "])],
        [LIST] * 4,
    ),
    "arguments as an object": ([piece("read_file", {"path": "a"}, index=0, id=7)], [READ_A]),
    "an empty piece": ([piece("read_file", A, index=0), piece("", "", index=1)], [READ_A]),
}


@pytest.mark.parametrize("quirk", STREAMS)
def test_each_real_call_comes_out_once_with_an_id_of_its_own(model, quirk):
    events, expected = STREAMS[quirk]
    model.script(stream(*events, chunk({}, "stop"), "[DONE]"))

    reply = ask(provider_on(model))

    assert [(made.tool, made.arguments) for made in reply.calls] == expected
    assert all(made.id and made.unparsed is None for made in reply.calls)
    assert len({made.id for made in reply.calls}) == len(expected)


@pytest.mark.parametrize("seed", range(5))
def test_calls_survive_any_split_and_any_habit_with_ids_and_indexes(seed):
    chance = random.Random(seed)
    for _ in range(100):
        numbers = range(chance.randint(1, 5))
        made = [("read_file", {"path": chance.choice(['}"{', "é", "{}"]), "n": {"n": n}}) for n in numbers]
        index_of = chance.choice([lambda n: n, lambda n: 0, lambda n: None])
        id_of = chance.choice([lambda n: f"c{n}", lambda n: "same", lambda n: None])
        repeats_name, events = chance.random() < 0.5, []
        for number, (tool, arguments) in enumerate(made):
            text = json.dumps(arguments)
            cuts = [0, *sorted(chance.sample(range(1, len(text)), chance.randint(0, 6))), len(text)]
            for start, end in itertools.pairwise(cuts):
                name, call_id = (tool, id_of(number)) if repeats_name or start == 0 else (None, None)
                events.append(piece(name, text[start:end], index=index_of(number), id=call_id))

        assert [(call.tool, call.arguments) for call in assemble(*events).calls] == made


def test_a_call_written_as_prose_stays_text(model):
    prose = '<tool_call>{"name": "read_file", "arguments": {"path": "a"}}</tool_call>'
    model.script(say(prose))

    reply = ask(provider_on(model))

    assert (reply.text, reply.calls) == (prose, ())


def test_a_stream_that_is_labelled_as_json_is_understood(model):
    model.script(
        Raw(200, stream(chunk({"content": "Hi"}, "stop")).body, {"Content-Type": "application/json"})
    )

    assert ask(provider_on(model)).text == "Hi"


def test_a_server_that_ignores_stream_is_understood(model):
    made = [
        {"id": path, "function": {"name": "read_file", "arguments": text}}
        for path, text in (("a", A), ("b", B))
    ]
    whole = {"choices": [{"message": {"content": "Hi", "tool_calls": made}, "finish_reason": "tool_calls"}]}
    model.script(Raw(200, json.dumps(whole), {"Content-Type": "application/json"}))

    reply = ask(provider_on(model))

    assert (reply.text, [(call.tool, call.arguments) for call in reply.calls]) == ("Hi", [READ_A, READ_B])


@pytest.mark.parametrize(
    ("events", "finish_reason", "reason"),
    [
        ([piece(None, A, index=0)], "tool_calls", "reply_invalid"),
        ([piece("list_dir", index=n) for n in range(MAX_CALLS + 1)], "tool_calls", "reply_invalid"),
        ([chunk({"refusal": "No."})], "stop", "provider_rejected"),
        ([piece("read_file", A, index=0)], "error", "provider_error"),
        ([piece("read_file", A, index=0), chunk({}, "length")], "stop", "reply_truncated"),
        (
            [piece("read_file", A, index=0), chunk({}, "tool_calls"), piece("list_dir")],
            None,
            "reply_truncated",
        ),
    ],
)
def test_a_reply_that_cannot_be_trusted_is_an_error(events, finish_reason, reason):
    with pytest.raises(ProviderError) as caught:
        assemble(*events, finish_reason=finish_reason)

    assert caught.value.reason == reason
