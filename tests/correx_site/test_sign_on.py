"""Single sign-on against a real OpenID Connect provider on loopback."""

import re
from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest
from django.contrib.auth.models import User
from django.db.models import F
from django.test import Client

from correx_site.accounts import links, provider, services, sign_on
from correx_site.models import Identity
from events_app import store
from events_app.common import doctor, masking
from events_app.common.actors import local_principal
from events_app.common.config import sections
from events_app.common.config.auth import OidcSettings
from events_app.common.errors import Conflict
from events_app.common.web.principals import current_principal, groups_of, roles_of, user_actor
from tests.support import accounts
from tests.support.pages import text_of
from tests.support.services import free_port
from tests.support.sign_on import SECRET, VARIABLE


@pytest.fixture
def company(home, identity_provider, monkeypatch):
    monkeypatch.setenv(VARIABLE, SECRET)
    home.write("config.toml", identity_provider.config())
    return identity_provider


def account_events(after=0):
    return [event.type for event in store.read_everything(after=after)]


def token_of(name):
    return Client(headers={"Authorization": f"Bearer {accounts.token(name)}"})


def test_a_first_sign_in_makes_an_account_and_goes_on_to_the_page_that_was_asked_for(company):
    browser = Client()

    reply = company.sign_in(browser, "1", ["staff", "finance"], name="clerk", next="/ui/inbox?show=settled")

    user = User.objects.get()
    assert reply.url == "/ui/inbox?show=settled"
    assert browser.get(reply.url).status_code == 200
    assert (user.username, roles_of(user), groups_of(user)) == (
        "clerk",
        {"operator", "approver"},
        {"staff", "finance"},
    )
    assert (user.identity.issuer, user.identity.subject) == (company.issuer, "1")
    assert account_events() == ["user.added", "user.groups_changed", "user.signed_on"]


@pytest.mark.parametrize(
    "onward", ["https://other.example/", "//other.example/", "/\\other.example", "sign_out"]
)
def test_a_sign_in_never_leads_to_another_site(company, onward):
    assert company.sign_in(Client(), "1", ["staff"], next=onward).url == "/ui/"


def test_someone_with_only_the_agent_role_lands_on_a_page_that_they_may_open(company):
    browser = Client()

    reply = company.sign_in(browser, "1", ["builders"], next="/ui/")

    assert [browser.get(page).status_code for page in (reply.url, "/ui/tokens", "/ui/")] == [200, 200, 403]


def test_an_account_is_found_by_subject_and_never_by_name(company):
    accounts.user("admin", "admin")

    people = [("1", "Admin"), ("2", "admin"), ("1", "renamed"), ("3", "Ünal Ö|<b>"), ("4", "correx")]
    for subject, name in people:
        company.sign_in(Client(), subject, ["staff"], name=name)

    assert {user.username: roles_of(user) for user in User.objects.all()} == {
        "admin": {"admin"},
        "Admin-2": {"operator"},
        "admin-3": {"operator"},
        "Ünal-Ö-b": {"operator"},
        "correx-2": {"operator"},
    }


@pytest.mark.parametrize(("groups", "said"), [(["guests"], "None of your groups"), (None, "sent no groups")])
def test_someone_with_no_mapped_role_gets_nothing(company, groups, said):
    browser = Client()

    reply = company.sign_in(browser, "1", groups)

    assert (reply.status_code, said in text_of(reply)) == (403, True)
    assert browser.get("/sessions").status_code == 401
    assert (User.objects.count(), account_events()) == (0, [])


def test_roles_and_groups_follow_each_sign_in_even_one_that_is_refused(company):
    earlier = Client()
    company.sign_in(earlier, "1", ["staff", "finance"], name="clerk")
    token, before = token_of("clerk"), store.last_id()

    company.sign_in(Client(), "1", ["staff"])
    user = User.objects.get()
    assert (roles_of(user), groups_of(user)) == ({"operator"}, {"staff"})
    assert account_events(before) == ["user.roles_changed", "user.groups_changed", "user.signed_on"]

    assert company.sign_in(Client(), "1", ["guests"]).status_code == 403
    assert [client.get("/sessions").status_code for client in (earlier, token)] == [403, 403]


def test_access_lapses_after_max_age_and_comes_back_with_a_sign_in(company):
    browser = Client()
    company.sign_in(browser, "1", ["finance"], name="clerk")
    token = token_of("clerk")

    def access():
        statuses = [client.get("/sessions").status_code for client in (browser, token)]
        return [*statuses, current_principal(user_actor("clerk")) is not None]

    Identity.objects.update(signed_in_at=F("signed_in_at") - timedelta(days=6, hours=23))
    assert access() == [200, 200, True]
    Identity.objects.update(signed_in_at=F("signed_in_at") - timedelta(hours=1))
    assert access() == [401, 401, False]
    assert "has not signed in for 7d" in token.get("/sessions").text
    company.sign_in(browser, "1", ["finance"])
    assert access() == [200, 200, True]


def test_the_same_subject_at_another_issuer_is_another_person(company, home):
    browser = Client()
    company.sign_in(browser, "1", ["staff"], name="clerk")

    home.write("config.toml", company.config().replace("localhost", "127.0.0.1"))

    assert browser.get("/sessions").status_code == 401
    company.sign_in(browser, "1", ["staff"], name="clerk")
    assert sorted(User.objects.values_list("username", flat=True)) == ["clerk", "clerk-2"]


def test_a_disabled_account_stays_out_and_a_providers_account_has_no_other_way_in(company):
    company.sign_in(Client(), "1", ["staff"], name="clerk")

    with pytest.raises(Conflict, match="signs in only through"):
        links.make(local_principal(), "clerk")
    with pytest.raises(Conflict, match="signs in only through"):
        services.set_password(local_principal(), "clerk", "a long enough password")
    services.set_enabled(local_principal(), "clerk", enabled=False)
    assert "is disabled" in text_of(company.sign_in(Client(), "1", ["staff"]))


def test_an_answer_counts_once_and_only_in_the_browser_that_asked(company):
    browser = Client()
    callback = company.authorize(browser, "1", ["staff"])

    assert Client().get(callback).status_code == 403
    assert browser.get(callback).status_code == 302
    assert browser.get(callback).status_code == 403


def test_the_request_has_pkce_and_a_nonce_and_a_refusal_is_explained(company):
    browser = Client()
    url = browser.get("/ui/sign-in/oidc").url
    asked = parse_qs(urlsplit(url).query)

    denied = httpx2.post(url, data={"action": "deny"}, trust_env=False).headers["location"]

    assert (asked["code_challenge_method"], "nonce" in asked) == (["S256"], True)
    assert "did not let you sign in" in text_of(browser.get(denied))


def test_an_issuer_may_be_written_with_a_closing_slash(company, home):
    home.write("config.toml", company.config().replace(company.issuer, f"{company.issuer}/"))
    browser = Client()

    company.sign_in(browser, "1", ["staff"])

    assert browser.get("/sessions").status_code == 200


def test_a_provider_that_is_down_or_a_missing_secret_is_named(company, home, monkeypatch):
    def finding():
        try:
            return next(provider.check_single_sign_on())
        except provider.ProviderFailed as error:
            return doctor.Finding("", False, error.message)

    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    assert finding().ok
    assert SECRET not in masking.clean(f"It is {SECRET}.")
    home.write("config.toml", company.config().replace(company.issuer, f"http://127.0.0.1:{free_port()}"))
    reply = Client().get("/ui/sign-in/oidc")
    assert (reply.status_code, "Connection refused" in text_of(reply)) == (502, True)
    monkeypatch.delenv(VARIABLE)
    assert f"{VARIABLE} is not set" in finding().detail


def test_with_passwords_off_the_command_line_is_the_way_back_in(company, home):
    services.add_user(local_principal(), "admin", ["admin"], "a long enough password")
    typed, browser = {"username": "admin", "password": "a long enough password"}, Client()
    assert browser.post("/ui/sign-in", typed).status_code == 302

    home.write("config.toml", f"[auth]\npasswords = false\n{company.config()}")

    assert browser.get("/sessions").status_code == 401
    assert "Password" not in text_of(browser.get("/ui/sign-in"))
    assert browser.post("/ui/sign-in", typed).status_code == 403
    link = re.sub(r"^http://[^/]+", "", links.make(local_principal(), "admin"))
    assert browser.get(link + "x").status_code == 403
    assert "Sign in as admin" in text_of(browser.get(link))
    assert browser.post(link).status_code == 302
    assert browser.get("/admin/").status_code == 200
    assert Client().post(link).status_code == 403


def test_a_faulty_config_does_not_turn_passwords_back_on(home):
    home.write("config.toml", "[auth]\npasswords = false\n[auth.oidc\n")

    assert Client().post("/ui/sign-in", {"username": "a", "password": "b"}).status_code == 503


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("http://localhost", "http://login.example.com", "needs https"),
        ('"operator"', '"operater"', "auth.oidc.roles.staff"),
        ("client_id", "clientid", "did you mean 'client_id'"),
    ],
)
def test_a_mistake_in_the_table_is_named(company, home, old, new, fault):
    home.write("config.toml", company.config().replace(old, new))

    assert fault in "\n".join(map(str, sections.faults()))


@pytest.mark.parametrize(
    ("claim", "sent", "groups"),
    [
        ("groups", {"groups": "one"}, {"one"}),
        ("groups", {"groups": ["/a/b", "has spaces", "a,b", "=7", None, 7]}, {"/a/b", "7"}),
        ("groups", {"groups": ["Finance Team"]}, {"finance"}),
        ("groups", {"groups": ["finance"]}, set()),
        ("realm_access.roles", {"realm_access": {"roles": ["one"]}}, {"one"}),
        ("https://example.com/groups", {"https://example.com/groups": ["one"]}, {"one"}),
    ],
)
def test_groups_are_read_as_providers_send_them(claim, sent, groups):
    table = {
        "issuer": "https://example.com",
        "client_id": "c",
        "client_secret_env": "S",
        "roles": {"a": "admin"},
    }
    settings = OidcSettings(**table, groups_claim=claim, groups={"Finance Team": "finance"})

    person = provider.person_in({"iss": "https://example.com", "sub": "1"} | sent, settings)

    assert sign_on.groups_for(person, settings) == groups
