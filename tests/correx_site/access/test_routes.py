"""Every route, page and MCP tool of the table, in this process."""

import json
import re

import pytest
from django.urls import get_resolver, resolve
from rest_framework.views import APIView

from events_app import store
from sessions_app.guided.tools import TOOLS
from tests.correx_site.access.scene import (
    GUIDED,
    PEOPLE,
    Nowhere,
    Scene,
    filled,
    leaks,
    principal,
    without_echoes,
)
from tests.correx_site.access.table import API, MCP_TOOLS, PAGES
from tests.support import accounts
from tests.support.guided import in_process

# Those who are refused come first, while the subject is as it was made.
IN_TURN = ("outsider", "auditor", "named", "member")


@pytest.fixture(scope="module")
def scene(shared_home):
    return Scene(shared_home)


def send(scene, name, row, subjects):
    method, address = filled(row.ask, subjects).split()
    body = filled(row.body, subjects)
    if row in PAGES:
        return getattr(accounts.signed_in(name), method.lower())(address, body)
    return scene.programs[name].generic(
        method, address, "" if body is None else json.dumps(body), "application/json"
    )


def routes(patterns=None, prefix=""):
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + str(pattern.pattern).removeprefix("^" if prefix else "")
        if hasattr(pattern, "url_patterns"):
            yield from routes(pattern.url_patterns, route)
        else:
            yield route, pattern.callback


@pytest.mark.parametrize("row", [*API, *PAGES], ids=lambda row: row.ask)
def test_each_person_gets_what_the_table_says(scene, row):
    expected, is_read = dict(zip(PEOPLE, row.answers, strict=True)), row.ask.startswith("GET")
    for name in IN_TURN:
        shows = filled(row.shows, scene)
        filled([row.ask, row.body], scene)
        before, reply = store.last_id(), send(scene, name, row, scene)

        said = without_echoes(reply.text, row[:3], scene)
        assert (name, reply.status_code) == (name, expected[name]), said[-2000:]
        assert (name, leaks(name, said)) == (name, [])
        if shows and reply.status_code == 200:
            assert (name, shows in reply.text) == (name, name in ("member", "auditor"))
        if name in ("outsider", "named") and expected[name] in (400, 404):
            assert store.last_id() == before
            assert said == without_echoes(send(scene, name, row, Nowhere()).text, row[:3], Nowhere())
        if not is_read and reply.status_code < 400 and re.search("{(?!new)[a-z]", repr(row[:3])):
            scene.forget()


def test_the_table_has_every_route_and_method(scene):
    listed = {}
    for row in (*API, *PAGES):
        method, address = filled(row.ask, Nowhere()).partition("?")[0].split()
        listed.setdefault(resolve(address).route, {})[method] = address

    missing = []
    for route, view in routes():
        if route.startswith("admin/"):
            continue
        if issubclass(kind := getattr(view, "view_class", object), APIView):
            methods = {name.upper() for name in kind.http_method_names if hasattr(kind, name)} - {
                "OPTIONS",
                "HEAD",
            }
        elif route.startswith("ui/") and route in listed:
            # A function does not say which methods it takes, so ask it.
            address, browser = next(iter(listed[route].values())), accounts.signed_in("outsider")
            methods = {name for name in ("GET", "POST") if browser.generic(name, address).status_code != 405}
        else:
            methods = set(listed.get(route, ["any"]))
        missing += [f"{method} {route}" for method in sorted(methods - set(listed.get(route, ())))]

    assert missing == []


def test_the_admin_is_for_auditors_alone(scene):
    addresses = ["/" + re.sub(r"\(\?P<\w+>[^)]*\)|<[^>]*>", "1", route).strip("$") for route, _ in routes()]
    addresses = [address for address in addresses if address.startswith("/admin/") and "login" not in address]
    assert len(addresses) > 50

    for name in ("member", "named", "outsider"):
        browser = accounts.signed_in(name)
        assert {address for address in addresses if browser.get(address).status_code != 403} == set()
    assert str(scene.session) in accounts.signed_in("auditor").get("/admin/sessions_app/session/").text


@pytest.mark.parametrize("row", MCP_TOOLS, ids=lambda row: row.ask)
def test_each_agent_gets_what_the_table_says(scene, row):
    expected = dict(zip(PEOPLE, row.answers, strict=True))
    for name in IN_TURN:
        agent, arguments = in_process(principal(name)), filled(row.body, scene)
        before, reply = store.last_id(), agent.attempt(row.ask, **arguments)

        said = without_echoes(reply.text, row.body, scene)
        is_unknown = said.startswith(("There is no session", "Workflow not found"))
        outcome = "unknown" if is_unknown else "kept" if "is kept to the team" in said else "passes"
        assert (name, outcome, leaks(name, said)) == (name, expected[name], [])
        if row.shows and outcome == "passes":
            assert (name, row.shows in said) == (name, name in ("member", "auditor"))
        if outcome != "passes":
            assert store.last_id() == before
        if is_unknown:
            absent = agent.attempt(row.ask, **filled(row.body, Nowhere()))
            assert said == without_echoes(absent.text, row.body, Nowhere())


def test_the_table_has_every_mcp_tool():
    assert {row.ask for row in MCP_TOOLS} == set(TOOLS)


def test_a_session_of_ones_own_is_no_way_into_a_teams_workflow(scene):
    outsider = in_process(principal("outsider")).start("front")

    assert "Workflow not found" in outsider.refused("dispatch_child", workflow_id=GUIDED)
    assert "not found" in outsider.refused("get_resource", resource_id=f"{GUIDED}/guide").lower()
    assert in_process(principal("member")).start("front").get_resource(resource_id=f"{GUIDED}/guide")
