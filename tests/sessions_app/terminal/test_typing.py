import io

import pytest

from approvals_app.replies import ApprovalReply
from events_app.common.errors import BadInput
from events_app.payloads.approvals import Option
from sessions_app.terminal.inputs import parse_inputs
from sessions_app.terminal.prompts import interpret
from sessions_app.terminal.screen import Screen

CALL = ApprovalReply.model_construct(kind="tool", options=())
QUESTION = ApprovalReply.model_construct(kind="question", options=())
CHOICE = ApprovalReply.model_construct(
    kind="stage", options=tuple(Option(id=name, label=name) for name in ("no", "ship", "ship later"))
)


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "007", "007"),
        ({"type": "string"}, '"a=b" ', '"a=b" '),
        ({"type": "string"}, "", ""),
        ({"type": "integer"}, " 7 ", 7),
        ({"type": "boolean"}, "false", False),
        ({"type": "object"}, '{"a": [1]}', {"a": [1]}),
        ({"type": "number"}, "NaN", "NaN"),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "7", "7"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"enum": [1, 2]}, "1", 1),
    ],
)
def test_an_inputs_schema_says_what_its_text_means(schema, text, value):
    given = parse_inputs([f"x={text}"], {"x": schema})["x"]

    assert (given, type(given)) == (value, type(value))


@pytest.mark.parametrize("pairs", [["x"], ["=1"], ["x=1", "x=2"]])
def test_a_malformed_or_repeated_input_is_refused(pairs):
    with pytest.raises(BadInput, match="input"):
        parse_inputs(pairs, {})


@pytest.mark.parametrize(
    ("asked", "line", "answer"),
    [
        (CALL, " Yes \r\n", {"decision": "approve", "comment": ""}),
        (CALL, "n too wide", {"decision": "reject", "comment": "too wide"}),
        (CALL, "skip", None),
        (QUESTION, "no", {"decision": "approve", "comment": "no"}),
        (QUESTION, "/no", {"decision": "reject", "comment": ""}),
        (CHOICE, "ship later thanks", {"decision": "approve", "option": "ship later", "comment": "thanks"}),
        (CHOICE, "no", {"decision": "approve", "option": "no", "comment": ""}),
        (CHOICE, "/no", {"decision": "reject", "comment": ""}),
    ],
)
def test_a_typed_line_becomes_a_decision(asked, line, answer):
    assert interpret(line, asked) == answer


@pytest.mark.parametrize(("asked", "line"), [(CALL, ""), (CALL, "yikes"), (QUESTION, " "), (CHOICE, "y")])
def test_an_empty_or_unclear_line_decides_nothing(asked, line):
    with pytest.raises(BadInput):
        interpret(line, asked)


def test_others_text_keeps_its_margin_and_is_not_markup():
    file = io.StringIO()
    screen = Screen(file)

    screen.go_on_quoting("[red]one :smile:\n\nSession ")
    screen.go_on_quoting("completed.")
    screen.line("tool\nApproved.")

    assert file.getvalue() == "  │ [red]one :smile:\n  │ \n  │ Session completed.\ntool Approved.\n"
