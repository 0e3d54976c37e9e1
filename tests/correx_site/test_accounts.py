"""Users, roles and tokens: what each lets in, and that every change is in the log."""

import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from correx_site.accounts import services
from correx_site.models import Token
from events_app import store
from events_app.common.actors import Role, local_principal
from events_app.common.errors import BadInput, Conflict, Forbidden
from events_app.envelope import SYSTEM_STREAM
from tests.support import accounts

PASSWORD = "a password for tests"
USERS, TOKENS = "/admin/correx_site/account/", "/admin/correx_site/token/"


@pytest.fixture(autouse=True)
def quick_hashing(settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]


def changes(after=0):
    return [(event.type, event.actor.name) for event in store.load(SYSTEM_STREAM)[after:]]


def bearer(secret):
    return Client(headers={"Authorization": f"Bearer {secret}"})


def sign_in(name, password, **options):
    return Client().post("/ui/sign-in", {"username": name, "password": password}, **options)


def test_every_change_is_an_event_and_none_holds_a_secret(any_home):
    me = local_principal()
    services.add_user(me, "operator", [Role.OPERATOR], PASSWORD)
    services.set_roles(me, "operator", [Role.APPROVER, Role.OPERATOR])
    services.set_password(me, "operator", f"{PASSWORD}!")
    token, secret = services.create_token(me, "operator", can_approve=True)
    for _ in range(2):
        services.revoke_token(me, token.id)
        services.set_enabled(me, "operator", enabled=False)
    services.set_enabled(me, "operator", enabled=True)

    events = store.load(SYSTEM_STREAM)
    assert [event.type for event in events] == [
        *("user.added", "user.roles_changed", "user.password_changed"),
        *("token.created", "token.revoked", "user.disabled", "user.enabled"),
    ]
    assert (events[1].data["previous"], events[1].data["roles"]) == (["operator"], ["approver", "operator"])
    stored = str([event.data for event in events]) + str(list(Token.objects.values()))
    assert secret not in stored
    assert PASSWORD not in stored


def test_only_an_admin_changes_accounts(home):
    others = accounts.principal("everything-else", "operator", "approver", "auditor")

    for change in (
        lambda: services.add_user(others, "new", [Role.ADMIN]),
        lambda: services.set_roles(others, "everything-else", [Role.ADMIN]),
        lambda: services.create_token(others, "everything-else", can_approve=True),
        lambda: services.set_password(others, "everything-else", PASSWORD),
    ):
        with pytest.raises(Forbidden):
            change()


@pytest.mark.parametrize(
    ("name", "refusal"), [("Operator", Conflict), ("", BadInput), ("a b", BadInput), ("x" * 151, BadInput)]
)
def test_a_name_that_is_taken_or_malformed_changes_nothing(home, name, refusal):
    accounts.user("operator", "operator")

    with pytest.raises(refusal):
        services.add_user(local_principal(), name, [Role.ADMIN])

    assert (User.objects.count(), len(changes())) == (1, 1)


def test_a_token_stops_working_when_revoked_expired_or_its_user_is_disabled(home):
    me = local_principal()
    accounts.user("operator", "operator")
    revoked, first = services.create_token(me, "operator")
    _, second = services.create_token(me, "operator", lifetime=timedelta(microseconds=1))
    _, third = services.create_token(me, "operator", lifetime=timedelta(days=1))
    assert [bearer(secret).get("/schema").status_code for secret in (first, third)] == [200, 200]

    services.revoke_token(me, revoked.id)
    services.set_enabled(me, "operator", enabled=False)

    replies = [bearer(secret).get("/schema") for secret in (first, second, third, third[:-1], "é", "")]
    assert {reply.status_code for reply in replies} == {401}
    for reply, cause in zip(replies, ("revoked", "expired", "disabled", "not known"), strict=False):
        assert cause in reply.json()["message"]


def test_a_token_costs_two_queries_and_no_write(home):
    client = accounts.api("operator", "operator")

    with CaptureQueriesContext(connection) as queries:
        client.get("/schema")

    assert [query["sql"].split()[0] for query in queries] == ["SELECT", "SELECT"]


def test_a_user_with_no_role_reads_nothing(home):
    assert accounts.api("nobody").get("/schema").status_code == 403
    assert accounts.signed_in("nobody").get("/ui/password").status_code == 403


def test_ten_wrong_passwords_lock_that_name_from_that_address_until_a_new_password(home):
    for name in ("approver-1", "approver-2"):
        services.add_user(local_principal(), name, [Role.APPROVER], PASSWORD)

    assert [sign_in("approver-1", "wrong").status_code for _ in range(10)] == [200] * 9 + [429]

    assert sign_in("approver-1", PASSWORD).status_code == 429
    assert sign_in("approver-1", PASSWORD, REMOTE_ADDR="127.0.0.2").status_code == 302
    assert sign_in("approver-2", PASSWORD).status_code == 302


def test_a_new_password_lifts_a_lock_out(home):
    services.add_user(local_principal(), "approver-1", [Role.APPROVER], PASSWORD)
    for _ in range(10):
        sign_in("approver-1", "wrong")

    services.set_password(local_principal(), "approver-1", f"{PASSWORD}!")

    assert sign_in("approver-1", f"{PASSWORD}!").status_code == 302


@pytest.mark.parametrize("name", ["a\0b", "x" * 400, "<b>é</b>"])
def test_an_odd_sign_in_is_only_refused(any_home, name):
    reply = sign_in(name, "a\0b" if "é" in name else "wrong", HTTP_USER_AGENT="y" * 400)

    assert reply.status_code == 200
    assert "<b>" not in reply.text


def test_signing_in_never_leads_to_another_site_and_signing_out_ends_the_session(home):
    services.add_user(local_principal(), "approver-1", [Role.APPROVER], PASSWORD)
    browser = Client()

    form = {"username": "approver-1", "password": PASSWORD, "next": "https://example.invalid/"}
    assert browser.post("/ui/sign-in", form).url == "/ui/"
    assert browser.get("/ui/sign-out").status_code == 405
    assert browser.get("/schema").status_code == 200
    assert browser.post("/ui/sign-out").url == "/ui/sign-in"
    assert browser.get("/schema").status_code == 401


def test_changing_ones_password_is_logged_and_signs_out_other_browsers(home):
    services.add_user(local_principal(), "approver-1", [Role.APPROVER], PASSWORD)
    here, elsewhere = accounts.signed_in("approver-1"), accounts.signed_in("approver-1")
    form = {"old_password": "wrong", "new_password1": "another one", "new_password2": "another one"}

    assert here.post("/ui/password", form).status_code == 200
    assert here.post("/ui/password", form | {"old_password": PASSWORD}).status_code == 302

    assert changes(after=1) == [("user.password_changed", "approver-1")]
    assert (here.get("/schema").status_code, elsewhere.get("/schema").status_code) == (200, 401)


def test_auditors_enter_the_admin_and_change_nothing(home):
    auditor, operator = accounts.signed_in("auditor", "auditor"), accounts.signed_in("operator", "operator")
    accounts.token("operator")
    user, token, before = accounts.user("operator"), Token.objects.get(), changes()

    assert operator.get("/admin/", follow=True).status_code == 403
    for page in ("/admin/", USERS, TOKENS, f"{USERS}{user.pk}/change/", f"{TOKENS}{token.pk}/change/"):
        assert auditor.get(page).status_code == 200
    assert auditor.post(f"{USERS}{user.pk}/change/", {"roles": ["admin"]}).status_code == 403
    assert auditor.post(f"{TOKENS}add/", {"user": user.pk}).status_code == 403
    auditor.post(TOKENS, {"action": "revoke", "_selected_action": token.pk})
    assert changes() == before


def test_what_an_admin_does_in_the_admin_is_logged_under_their_name(any_home):
    admin = accounts.signed_in("admin", "admin")

    admin.post(f"{USERS}add/", {"username": "approver-1", "roles": ["approver"], "new_password": PASSWORD})
    user = User.objects.get(username="approver-1")
    assert sign_in("approver-1", PASSWORD).status_code == 302
    page = admin.post(f"{TOKENS}add/", {"user": user.pk, "can_approve": "on", "expires": "30d"})
    [secret] = re.findall(r"crx_\w+", page.text)
    assert bearer(secret).get("/schema").status_code == 200
    admin.post(TOKENS, {"action": "revoke", "_selected_action": Token.objects.get().pk})
    assert admin.get(f"{USERS}{user.pk}/change/").status_code == 200
    admin.post(f"{USERS}{user.pk}/change/", {"roles": ["auditor"], "username": "renamed"})

    types = ("user.added", "token.created", "token.revoked", "user.roles_changed", "user.disabled")
    assert changes(after=1) == [(name, "admin") for name in types]
    assert admin.post(f"{USERS}{user.pk}/delete/", {"post": "yes"}).status_code == 403
    assert User.objects.get(pk=user.pk).username == "approver-1"


def test_the_admin_shows_a_bad_form_again(home):
    admin = accounts.signed_in("admin", "admin")

    assert "already a user" in admin.post(f"{USERS}add/", {"username": "Admin", "roles": ["admin"]}).text
    assert "too short" in admin.post(f"{USERS}add/", {"username": "a", "new_password": "x"}).text
    assert "with a unit" in admin.post(f"{TOKENS}add/", {"expires": "30"}).text
    assert len(changes()) == 1


def as_shown(page):
    form = page.context["adminform"].form
    return {field.name: field.value() for field in form if field.value() not in (None, False)}


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda: services.set_enabled(local_principal(), "approver-1", enabled=False),
        lambda: accounts.user("approver-1", "operator"),
        lambda: accounts.join("approver-1"),
    ],
)
def test_a_user_form_that_was_opened_before_a_change_saves_nothing(home, meanwhile):
    admin, user = accounts.signed_in("admin", "admin"), accounts.user("approver-1", "approver", "operator")
    accounts.join("approver-1", "finance")
    path = f"{USERS}{user.pk}/change/"
    stale = as_shown(admin.get(path))
    meanwhile()
    before = changes()

    refused = admin.post(path, stale | {"new_password": PASSWORD})

    assert (refused.status_code, changes()) == (409, before)
    assert "changed after you opened this form" in refused.text
    assert admin.post(path, as_shown(admin.get(path)) | {"new_password": PASSWORD}).status_code == 302
    assert changes(after=len(before)) == [("user.password_changed", "admin")]


def test_sending_the_token_form_again_makes_no_second_token(home):
    admin = accounts.signed_in("admin", "admin")
    form = as_shown(admin.get(f"{TOKENS}add/")) | {"user": accounts.user("admin").pk, "only_roles": "auditor"}

    first, again = (admin.post(f"{TOKENS}add/", form) for _ in range(2))

    assert ("crx_" in first.text, "crx_" in again.text, again.status_code) == (True, False, 409)
    assert Token.objects.get().limited_to == [Role.AUDITOR]


@pytest.mark.parametrize("change", [{"roles": "admin"}, {"roles": "auditor", "is_active": "on"}])
def test_the_last_admin_who_can_sign_in_cannot_lock_herself_out(any_home, change):
    admin, path = accounts.signed_in("admin", "admin"), f"{USERS}{accounts.user('admin').pk}/change/"
    accounts.user("tokens-only", "admin")
    before = changes()

    refused = admin.post(path, change)

    assert (refused.status_code, changes()) == (409, before)
    assert admin.get(USERS).status_code == 200
    services.set_password(local_principal(), "tokens-only", PASSWORD)
    assert admin.post(path, change).status_code == 302
