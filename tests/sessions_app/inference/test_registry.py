import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from events_app.common.config import sections
from sessions_app.inference import registry
from sessions_app.inference.base import ProviderError
from sessions_app.inference.doctor import check_providers
from tests.support.model import call, fail, hang, say
from tests.support.server import child_environment
from tests.support.services import free_port

READ = call("read_file", path="notes.txt")


def test_a_route_follows_fallbacks_and_visits_each_provider_once(home, model):
    tables = [
        model.config("a", fallback="b"),
        model.config("b", "anthropic", fallback="a"),
        model.config("c"),
    ]
    home.write("config.toml", "".join(tables))

    routes = {name: [provider.name for provider in registry.route(name)] for name in (None, "b", "c")}

    assert routes == {None: ["a", "b"], "b": ["b", "a"], "c": ["c"]}


@pytest.mark.parametrize(
    ("text", "said"),
    [("", "No model is configured"), ("[oops", "not valid TOML"), (None, "did you mean 'local'")],
)
def test_a_provider_that_is_not_configured_is_named(home, model, text, said):
    home.write("config.toml", model.config() if text is None else text)

    with pytest.raises(ProviderError, match=said) as caught:
        registry.route("locl")

    assert caught.value.reason == "provider_not_configured"


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"base_url": "localhost:11434/v1"}, "base_url"),
        ({"base_url": "http://127.0.0.1:port/v1"}, "base_url"),
        ({"base_url": "http://me:sk-secret@127.0.0.1/v1"}, "api_key_env"),
        ({"api_key_env": "sk-secret"}, "not the key"),
        ({"api_key": "sk-secret"}, "api_key"),
        ({"base_url": "http://127.0..1/v1"}, "base_url"),
        ({"model": " "}, "model"),
        ({"fallback": "local"}, "local.fallback"),
        ({"context_tokens": 0}, "context_tokens"),
        ({"context_tokens": 100, "max_output_tokens": 100}, "below context_tokens"),
        ({"timeout": 30}, "unit"),
        ({"prices": {"input": -1, "output": 1}}, "prices.input"),
        ({"parameters": {"messages": []}}, "sets messages itself"),
        ({"base_url": "http://127.0.0.1/v1?api-version=1&key=sk-secret"}, "api_key_env"),
        ({"kind": "anthropic", "api": "chat"}, "only for kind"),
        ({"api": "responses", "parameters": {"store": True}}, "sets store itself"),
        ({"api": "responses", "parameters": {"reasoning_effort": "low"}}, "reasoning = { effort"),
    ],
)
def test_a_fault_in_a_provider_names_its_field_and_quotes_no_key(home, model, keys, said):
    home.write("config.toml", model.config(**keys))

    [fault] = sections.faults()

    assert said in str(fault)
    assert "sk-secret" not in str(fault)


def test_a_config_saved_on_windows_reads_the_same(home, model):
    text = model.config(model=" mödel ", base_url=f" {model.url}/v1/ ").replace("\n", "  \r\n")
    (home.config_dir / "config.toml").write_text(text, encoding="utf-8-sig")

    [provider] = registry.route(None)

    assert (provider.model, provider.config.base_url) == ("mödel", f"{model.url}/v1")


def test_a_config_that_is_empty_while_an_editor_saves_it_is_not_believed(home, model):
    path = home.write("config.toml", model.config(model="old"))
    assert registry.route(None)[0].model == "old"

    path.write_text("")
    saving = threading.Timer(0.05, home.write, ["config.toml", model.config(model="new")])
    saving.start()
    [provider] = registry.route(None)
    saving.join()

    assert provider.model == "new"


def test_health_is_checked_once_for_many_callers_and_again_when_the_config_changes(home, model):
    home.write("config.toml", model.config())
    with ThreadPoolExecutor(8) as pool:
        reports = list(pool.map(lambda _: registry.health(), range(8)))
    assert all(report.healthy for [report] in reports)
    assert (model.health_checks, model.requests) == (1, [])

    home.write("config.toml", model.config(kind="anthropic"))

    assert registry.health()[0].healthy
    assert model.health_checks == 2


@pytest.mark.parametrize(
    ("reply", "healthy", "detail"),
    [(fail(401), False, "HTTP 401"), (fail(404), True, "lists no models"), (hang(), False, "No answer")],
)
def test_health_says_what_is_wrong(home, model, reply, healthy, detail):
    model.health_reply = reply
    closed = model.config("closed", base_url=f"http://127.0.0.1:{free_port()}")
    home.write("config.toml", model.config() + closed + model.config("keyless", api_key_env="UNSET_KEY"))

    local, closed, keyless = registry.health()

    assert (local.healthy, closed.healthy, keyless.healthy) == (healthy, False, False)
    assert detail in local.detail
    assert "Cannot reach" in closed.detail
    assert "UNSET_KEY" in keyless.detail


def test_checking_health_imports_no_sdk(home, model):
    home.write("config.toml", model.config() + model.config("other", "anthropic"))
    program = (
        "import sys, django; django.setup(); from sessions_app.inference import registry;"
        "print([each.healthy for each in registry.health()], {'openai', 'anthropic'} & set(sys.modules))"
    )
    variables = child_environment(home, {"DJANGO_SETTINGS_MODULE": "correx_site.settings"})

    assert subprocess.check_output([sys.executable, "-c", program], env=variables) == b"[True, True] set()\n"


def test_doctor_tries_a_tool_call_on_each_provider(home, model):
    names = {"good": "anthropic", "chatty": "openai", "confused": "openai", "locked": "openai"}
    home.write("config.toml", "".join(model.config(name, kind) for name, kind in names.items()))
    model.script(READ, say("At noon."), say("I would read it."), call("other"), fail(401))

    found = {finding.name: finding for finding in check_providers()}

    assert [finding.ok for finding in found.values()] == [True, False, False, False]
    assert "no known price" in found["provider good"].detail
    assert "prose" in found["provider chatty"].detail
    assert "401" in found["provider locked"].detail


@pytest.mark.parametrize(
    ("second", "said"), [(fail(400, message="Unsigned."), "Unsigned."), (say(), "nothing")]
)
def test_doctor_fails_where_a_sessions_second_turn_would(home, model, second, said):
    home.write("config.toml", model.config(max_output_tokens=16000))
    model.script(READ.but(thinking="Hm."), second)

    [finding] = check_providers()

    assert not finding.ok
    assert said in finding.detail
    assert [request["max_tokens"] for request in model.requests] == [16000, 16000]
    assert model.requests[1]["messages"][-2]["reasoning_content"] == "Hm."
