"""`http_request`, credentials, and what `http_fetch` shares with them."""

import json

import pytest

from events_app.common import masking
from events_app.common.config import sections
from events_app.payloads.calls import Tier
from sessions_app.tools.config import ToolSettings
from sessions_app.tools.network.credentials import Credential
from tests.sessions_app.tools.network.servers import TOKEN, hello
from tests.support.model import call, say
from tests.support.services import free_port
from tests.support.sessions import save_workflow, start


def credential(*servers, form='bearer_env = "FORGE_TOKEN"'):
    return f"[credentials.forge]\nhosts = {json.dumps([server.host for server in servers])}\n{form}\n"


def test_a_request_sends_what_was_shown_and_gives_its_status_body_and_json(bench, site):
    site.answer = lambda seen: (422, {"Link": "</2>", "Set-Cookie": "a=b"}, seen.body)
    arguments = {"method": "post", "url": f"{site.url}/a?b=c", "headers": {"X-Page": 2}, "json": {"é": [1]}}

    shown, result = bench.inspect("http_request", **arguments), bench.result("http_request", **arguments)

    assert shown.preview.startswith(
        f'POST {site.url}/a?b=c\nX-Page: 2\nContent-Type: application/json\n\n{{\n  "é"'
    )
    assert (result["status"], result["body"], result["json"]) == (422, '{"é": [1]}', {"é": [1]})
    assert (result["headers"]["link"], "set-cookie" in result["headers"]) == ("</2>", False)
    assert (site.seen[0].method, site.seen[0].path, site.seen[0].headers["X-Page"]) == ("POST", "/a?b=c", "2")
    for text in ("", "plain", "NaN", "[" * 5000):
        assert "json" not in bench.result("http_request", method="PUT", url=site.url, body=text)


@pytest.mark.parametrize(
    ("arguments", "tier"),
    [
        ({}, Tier.T3),
        ({"method": "HEAD"}, Tier.T3),
        ({"method": "DELETE"}, Tier.T4),
        ({"method": "OPTIONS"}, Tier.T4),
        ({"headers": {"X-HTTP-Method-Override": "DELETE"}}, Tier.T4),
    ],
)
def test_only_a_request_that_reads_is_idempotent_and_below_t4(bench, site, arguments, tier):
    proposed = bench.inspect("http_request", url=site.url, **arguments)
    assert (proposed.tier, proposed.idempotent) == (tier, tier is Tier.T3)


def test_a_credential_goes_only_to_its_hosts_and_never_across_a_redirect(bench, site, other):
    hops = {"/first": "/second", "/second": other.url}
    site.answer = lambda seen: (307, {"Location": hops[seen.path]}, b"")
    bench.configure(credential(site, other))
    given = {"url": f"{site.url}/first", "credential": "forge", "headers": {"Accept": "text/plain"}}

    assert bench.result("http_request", **given)["body"] == "hello"
    sent = [(seen.headers["Authorization"], seen.headers["Accept"]) for seen in (*site.seen, *other.seen)]
    assert sent == [(f"Bearer {TOKEN}", "text/plain"), (None, "text/plain"), (None, None)]

    posted = bench.result("http_request", method="POST", **given)
    assert (posted["status"], posted["headers"]["location"], len(site.seen)) == (307, "/second", 3)

    bench.configure(credential(site))
    assert f"is only for {site.host}" in bench.failure("http_request", url=other.url, credential="forge")
    assert len(other.seen) == 1


@pytest.mark.parametrize(("tool", "action"), [("http_fetch", "deny"), ("http_request", "ask")])
def test_a_redirect_within_a_host_does_not_get_past_a_rule_on_the_url(bench, site, tool, action):
    hops = {"/old": "/new", "/open": "/admin"}
    site.answer = lambda seen: (302, {"Location": hops[seen.path]}, b"") if seen.path in hops else hello(seen)
    whole_host = '{ host = "127.0.0.1", action = "ask" }'
    one_page = f"""{{ when = "arguments.url.endsWith('/admin')", action = "{action}" }}"""
    bench.home.write("policy.toml", f"rules = [{whole_host}, {one_page}]")
    save_workflow(bench.home, '[stages.done]\nkind = "set"')
    bench.within(session_id=start().id)

    assert bench.result(tool, url=f"{site.url}/old")["body"] == "hello"
    assert "needs its own permission" in bench.failure(tool, url=f"{site.url}/open")
    assert [seen.path for seen in site.seen] == ["/old", "/new", "/open"]


@pytest.mark.parametrize(
    ("entry", "place", "is_sent"),
    [
        ("example.com", ("https", "example.com", 443), True),
        ("*.example.com", ("https", "api.example.com", 443), True),
        ("example.com", ("https", "api.example.com", 443), False),
        ("example.com", ("http", "example.com", 80), False),
        ("example.com:443", ("http", "example.com", 443), False),
        ("example.com:80", ("http", "example.com", 80), True),
        ("localhost", ("http", "localhost", 3000), True),
    ],
)
def test_a_credential_travels_in_the_clear_only_where_the_config_meant_it_to(entry, place, is_sent):
    assert (Credential(hosts=[entry], bearer_env="A").refusal(*place) == "") is is_sent


def test_neither_model_nor_log_sees_a_credential_that_the_server_repeats(bench, site, model, monkeypatch):
    monkeypatch.setenv("FORGE_TOKEN", f"token {TOKEN}")
    site.answer = lambda seen: (200, {"X-Seen": TOKEN}, json.dumps([seen.headers["X-Key"], TOKEN]).encode())
    bench.configure(
        model.config() + "\n" + credential(site, form='header = "X-Key"\nvalue_env = "FORGE_TOKEN"')
    )
    stage = '[stages.work]\nkind = "agent"\nprompt = "Ask."\ntools = ["http_request"]'
    save_workflow(bench.home, stage, top=f'hosts = ["{site.host}"]')
    model.script(call("http_request", method="POST", url=site.url, credential="forge"), say("Done."))

    session = start().run()
    assert "X-Key: [the credential forge]" in session.requests()[0].terms.call.preview
    assert session.decide().run().row.status == "completed"

    assert site.seen[0].headers["X-Key"] == f"token {TOKEN}"
    for place in (str(model.requests), str(session.payloads())):
        assert "[secret:FORGE_TOKEN]" in place
        assert TOKEN not in place


def test_a_request_that_acts_is_sent_once_and_says_when_its_outcome_is_unknown(bench, site):
    dead = f"127.0.0.1:{free_port()}"
    bench.within(allowed_hosts=frozenset({site.host, dead}))
    site.answer = lambda seen: None

    assert "may still have acted" in bench.failure("http_request", method="POST", url=site.url)
    assert len(site.seen) == 1
    assert bench.failure("http_request", method="POST", url=f"http://{dead}").endswith("Connection refused.")

    site.answer = lambda seen: (201, {}, b"\0\1")
    result = bench.result("http_request", method="POST", url=site.url)
    assert (result["status"], result["body"]) == (201, "[The body is not text (2 bytes).]")


def test_a_stage_computes_with_any_json_that_comes_back(bench, site):
    odd = f'{{"id": 7, "big": {10**30}, "huge": 1e999, "nul": "\\u0000", "deep": {"[" * 150}{"]" * 150}}}'
    site.answer = lambda seen: (200, {}, odd.encode())
    stages = f"""
        [stages.get]
        kind = "tool"
        tool = "http_request"
        args = {{ url = "{site.url}" }}
        next = "use"
        [stages.use]
        kind = "set"
        values = {{ next = "stages.get.json.id + 1" }}
    """
    save_workflow(bench.home, stages, top=f'hosts = ["{site.host}"]')

    assert start().run().decide().run().state.outputs["use"] == {"next": 8}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"json": {}, "body": ""}, "either `json` or `body`"),
        ({"method": "CONNECT"}, "expected a method"),
        ({"headers": {"Host": "localhost"}}, "not a header that can be set"),
        ({"headers": {"A": "b\r\nC: d"}}, "one line of ASCII"),
        ({"body": "a" * 2**21}, "limited to"),
        ({"payload": 1}, "takes: method, url, headers, json, body, credential"),
        ({"credential": "forg"}, "'forge'"),
        ({"credential": "forge", "headers": {"authorization": "a"}}, "leave it out"),
        ({"credential": "unset"}, "NOT_SET is not set"),
    ],
)
def test_a_request_that_cannot_work_is_refused_before_anyone_is_asked(bench, site, arguments, expected):
    unset = credential(site, form='bearer_env = "NOT_SET"').replace("forge", "unset")
    bench.configure(credential(site) + unset)

    assert expected in bench.failure("http_request", url=site.url, **arguments)
    assert site.seen == []


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ('[credentials.a]\nhosts = ["localhost"]', "either `bearer_env`"),
        ('[credentials.a]\nhosts = ["localhost"]\nheader = "X-Key"', "either `bearer_env`"),
        ('[credentials.a]\nhosts = ["http://localhost"]\nbearer_env = "A"', "with no scheme"),
        ('[credentials.a]\nhosts = []\nbearer_env = "A"', "credentials.a.hosts"),
        ('[tools]\nproxy = "http://localhost"\nheaders = { A = "b" }', "only Proxy-Authorization"),
    ],
)
def test_a_faulty_setting_is_named(home, table, expected):
    home.write("config.toml", table)
    assert expected in str(sections.faults()[0])


@pytest.mark.parametrize(
    ("content_type", "page", "encoding"),
    [
        ("text/html", '<meta charset="windows-1251">Привет', "cp1251"),
        (
            "text/html",
            '<meta http-equiv="Content-Type" content="text/html; charset=Shift_JIS">日本①',
            "cp932",
        ),
        ("text/html; charset=koi8-r", '<meta charset="windows-1251">Привет', "koi8-r"),
        ("text/html; charset=iso-8859-1", "“café”", "cp1252"),
        ("text/html", '<!-- <meta charset="koi8-r"> --><meta charset="nonsense">Привет', "utf-8"),
        ("text/html; charset=unheard-of", "Привет", "utf-8"),
        ("application/rss+xml", '<?xml version="1.0" encoding="GB2312"?><a>中文€</a>', "gb18030"),
        ("text/plain", "Привет", "utf-16"),
        ("application/json", '["<meta charset=koi8-r>", "Привет"]', "utf-8-sig"),
        ("text/plain", "<meta charset=koi8-r> Привет", "utf-8"),
    ],
)
def test_a_page_is_decoded_as_it_declares(bench, site, content_type, page, encoding):
    site.answer = lambda seen: (200, {"Content-Type": content_type}, page.encode(encoding))
    assert bench.result("http_fetch", url=site.url)["body"] == page


def test_an_unlisted_port_of_a_listed_address_is_named(bench, site, other):
    bench.within(allowed_hosts=frozenset({site.host}))

    message = bench.failure("http_fetch", url=other.url)

    assert f"Port {other.server_port} of 127.0.0.1 is refused" in message
    assert f"only with port {site.server_port}" in message
    assert other.seen == []


def test_a_companys_proxy_is_used_only_if_the_config_names_it(bench, site, secure, company, monkeypatch):
    monkeypatch.setenv("http_proxy", company.url)
    assert bench.result("http_fetch", url=site.url)["body"] == "hello"
    assert "a private authority needs ca_file" in bench.failure("http_fetch", url=secure.url)
    assert company.seen == []

    bench.configure(company.table)
    assert bench.result("http_fetch", url=f"{site.url}/a")["body"] == "hello"
    assert bench.result("http_request", method="POST", url=secure.url)["body"] == "hello"
    assert "[secret:PROXY_LOGIN]" in masking.clean(company.seen[0].headers["Proxy-Authorization"])
    bench.within(allowed_hosts=frozenset({"127.1"}))
    assert "private address" in bench.failure("http_fetch", url=f"http://127.1:{site.server_port}")
    assert [seen.path for seen in company.seen] == [f"{site.url}/a", secure.host]


@pytest.mark.parametrize(
    ("host", "is_direct"),
    [("localhost", True), ("::1", True), ("git.corp.example.com", True), ("example.com", False)],
)
def test_a_proxy_on_another_machine_is_not_asked_for_this_ones_loopback(host, is_direct):
    settings = ToolSettings(proxy="http://proxy.example.com:3128", no_proxy=["*.corp.example.com"])
    assert (settings.proxy_for(host, 443) is None) is is_direct
