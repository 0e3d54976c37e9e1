import json

import pytest

from sessions_app.tools.plugins import FunctionTool
from tests.support.model import call, say
from tests.support.sessions import save_workflow, start
from workflows_app.expressions.spellings import as_meant, typed_numbers

TEXT, WHOLE, NUMBER = {"type": "string"}, {"type": "integer"}, {"type": "number"}
WORDS = {"type": "array", "items": TEXT}


def table(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    ("schema", "sent", "meant"),
    [
        (WORDS, '["ls", "-l"]', ["ls", "-l"]),
        (WORDS, ["sleep", 5], ["sleep", "5"]),
        (WHOLE, "20", 20),
        (WHOLE, 20.0, 20),
        (NUMBER, "0.5", 0.5),
        ({"type": "boolean"}, "true", True),
        ({"enum": [1, 2]}, "2", 2),
        (table(n=WHOLE, m=WHOLE), '{"n": "1", "m": null}', {"n": 1}),
        ({"anyOf": [WORDS, {"type": "null"}]}, '["a"]', ["a"]),
        ({"$ref": "#/$defs/words"}, '["a"]', ["a"]),
    ],
)
def test_an_argument_that_can_mean_only_one_thing_is_taken(schema, sent, meant):
    taken = as_meant(table(x=schema) | {"$defs": {"words": WORDS}}, {"x": sent})

    assert json.dumps(taken) == json.dumps({"x": meant})


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        (TEXT, '["ls"]'),
        (TEXT, 3.10),
        (TEXT, True),
        ({}, "20"),
        ({"anyOf": [WORDS, TEXT]}, '["ls"]'),
        ({"type": ["integer", "null"]}, None),
        (WORDS, "ls -l"),
        (WORDS, '"ls"'),
        (WHOLE, "1.5"),
        (WHOLE, "007"),
        (NUMBER, 8),
        (NUMBER, "NaN"),
        (NUMBER, "1e999"),
        ({"$ref": "#/properties/x"}, "1"),
        ({"$ref": "#/nowhere"}, "1"),
    ],
)
def test_any_other_argument_stays_as_it_was_sent(schema, sent):
    assert json.dumps(as_meant(table(x=schema), {"x": sent})) == json.dumps({"x": sent})


def test_null_is_dropped_only_where_it_means_the_default():
    def page(needed: int, offset: int | None = None, size: int = 5, limit: int | None = 10): ...

    nulls = dict.fromkeys(["needed", "offset", "size", "limit", "unknown"])

    assert list(as_meant(FunctionTool("page", page).parameters, nulls)) == ["needed", "limit", "unknown"]


@pytest.mark.parametrize(
    ("schema", "data", "typed"),
    [
        (NUMBER, 8, 8.0),
        (WHOLE, 8.0, 8),
        ({}, 8, 8),
        (NUMBER, 2**53 + 1, 2**53 + 1),
        ({"type": ["number", "boolean"]}, True, True),
        ({"type": "array", "prefixItems": [WHOLE], "items": NUMBER}, [1.0, 2], [1, 2.0]),
        (table(n=WHOLE) | {"additionalProperties": NUMBER}, {"n": 1, "m": 2}, {"n": 1, "m": 2.0}),
        ({"patternProperties": {"^s": NUMBER}}, {"s": 1, "t": 1}, {"s": 1.0, "t": 1}),
        (table(n=NUMBER, next={"$ref": "#"}), {"next": {"n": 1}}, {"next": {"n": 1.0}}),
        ({"oneOf": [table(a=TEXT, n=NUMBER), table(a=WHOLE, n=WHOLE)]}, {"a": 1, "n": 1}, {"a": 1, "n": 1}),
    ],
)
def test_a_number_follows_its_schemas_type(schema, data, typed):
    assert json.dumps(typed_numbers(schema, data)) == json.dumps(typed)


def test_numbers_in_outputs_and_inputs_compute_as_their_type(home, model):
    home.write("config.toml", model.config())
    stages = """
        [stages.rate]
        kind = "agent"
        prompt = "Rate it."
        output = { type = "object", properties = { score = { type = "number" }, n = { type = "integer" } } }
        checks = [{ that = "data.score * 0.5 > 1.0 && data.score > 5 && data.score == 8" }]
        next = "work_out"

        [stages.work_out]
        kind = "set"
        values.half = "stages.rate.data.score * 0.5"
        values.more = "stages.rate.data.n + 1"
        values.ratio = "inputs.a / inputs.b"
    """
    save_workflow(
        home, stages, top='inputs = { a = { type = "number" }, b = { type = "number", default = 2 } }'
    )
    model.script(say('{"score": 8, "n": 2.0}'))

    assert start(a=1).run().state.outputs["work_out"] == {"half": 4.0, "more": 3, "ratio": 0.5}


def test_the_policy_and_the_approver_see_what_was_meant(home, model):
    home.write("config.toml", model.config())
    home.write("policy.toml", '[[rules]]\ntool = "shell"\nprefix = ["rm"]\naction = "deny"')
    save_workflow(home, '[stages.work]\nkind = "agent"\nprompt = "Tidy."\ntools = ["shell", "read_file"]')
    session = start()
    (session.workspace / "a.txt").write_text("Kept.")
    model.script(
        call("read_file", path="a.txt", offset=None, limit="5"),
        call("shell", argv='["rm", "a.txt"]'),
        call("shell", argv='["touch", "b.txt"]', command=None, network="true"),
    )

    [request] = session.run().requests()

    assert "Kept." in session.payloads("tool.completed")[0].result["content"]
    assert [refused.reason for refused in session.payloads("tool.refused")] == ["denied"]
    assert request.terms.call.arguments == {"argv": ["touch", "b.txt"], "network": True}
