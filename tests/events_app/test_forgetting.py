"""Every table and every kind of event has an answer to an erasure, also those that are added later."""

import json
from pathlib import Path

import pytest
from django.apps import apps

from events_app.payloads import PAYLOAD_TYPES
from events_app.payloads.outlines import ERASED, KEPT, outlines, stand_in
from events_app.payloads.tools import ToolAssessed, ToolRefused
from events_app.projections import PROJECTIONS, Remade

SAMPLES = json.loads((Path(__file__).parents[1] / "releases/event-samples.json").read_text())

# The tables of Correx's own that are not projections. Add one only if no session's content can reach it.
NOT_PROJECTIONS = {
    *("events", "artifacts", "cleanups"),
    # The key, and the queue of notifications, which names events and holds none of their text.
    *("key_fingerprint", "deliveries", "delivery_cursors"),
    # Only the id of a call, and a time.
    "governed_signs_of_life",
}


@pytest.mark.parametrize("projection", PROJECTIONS, ids=lambda each: each.apply.__name__)
def test_a_projection_says_how_it_forgets_a_stream(projection):
    assert projection.forgets, "Give it `forgets`: Remade, Amended or Untouched."
    if isinstance(projection.forgets, Remade):
        assert set(projection.forgets.streams) == set(projection.tables)


def test_no_table_escapes_by_not_being_a_projection():
    own = [model for model in apps.get_models() if model._meta.app_label.endswith("_app")]
    projected = {table for projection in PROJECTIONS for table in projection.tables}

    assert {model._meta.db_table for model in own if model not in projected} == NOT_PROJECTIONS


def test_the_fields_that_are_kept_exist():
    assert not [
        (shape, name) for shape, names in KEPT.items() for name in names if name not in shape.model_fields
    ]


@pytest.mark.parametrize("type", SAMPLES)
def test_an_outline_can_stand_in_for_its_event(type):
    [outline] = outlines([(1, PAYLOAD_TYPES[type].model_validate(SAMPLES[type]))])

    standing = stand_in(PAYLOAD_TYPES[type], json.loads(json.dumps(outline.kept)))

    assert standing.type_name == type
    assert getattr(standing, "text", "") in ("", ERASED)
    assert not any(
        getattr(standing, name, None) for name in ("arguments", "inputs", "output", "result", "data")
    )


def test_a_withdrawn_call_keeps_its_tools_name_only_if_it_was_judged():
    assessed = ToolAssessed.model_validate(SAMPLES["tool.assessed"])
    withdrawn = [
        ToolRefused(call_id=call_id, tool=tool, reason="withdrawn", message="")
        for call_id, tool in ((assessed.call_id, "shell"), ("later", "write_to_customer_4711"))
    ]

    _, *refusals = outlines(enumerate([assessed, *withdrawn], start=1))

    assert [stand_in(ToolRefused, each.kept).tool for each in refusals] == ["shell", ERASED]
