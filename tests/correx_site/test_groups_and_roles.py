"""Groups, the `agent` role, and tokens that carry only some of their user's roles."""

from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.test import Client

from correx_site.accounts import services
from correx_site.accounts.authentication import by_header
from correx_site.openapi.routes import addresses
from events_app import store
from events_app.common.actors import SYSTEM, Role, local_principal
from events_app.common.errors import BadInput, Forbidden
from events_app.common.web.principals import current_principal, members_of, user_actor
from events_app.envelope import SYSTEM_STREAM
from tests.correx_site.test_guards import METHODS, OPEN, example_of
from tests.support import accounts

USERS = "/admin/correx_site/account/"


def correx(*arguments):
    output = StringIO()
    call_command(*arguments, stdout=output, stderr=StringIO())
    return output.getvalue()


def holder_of(secret):
    return by_header(f"Bearer {secret}")[1]


def test_groups_are_replaced_and_each_change_is_an_event(any_home):
    secret = accounts.token("approver-1", "approver")

    for _ in range(2):
        correx("user", "groups", "approver-1", "--group", "legal", "--group", "finance")
    correx("user", "roles", "approver-1", "--role", "auditor")
    assert holder_of(secret).groups == {"finance", "legal"}
    assert correx("user", "list").split()[-4:] == ["auditor", "active", "no", "finance,legal"]
    correx("user", "groups", "approver-1", "--none")

    changes = [event.data for event in store.load(SYSTEM_STREAM) if event.type == "user.groups_changed"]
    assert [(data["previous"], data["groups"]) for data in changes] == [
        ([], ["finance", "legal"]),
        (["finance", "legal"], []),
    ]
    assert (holder_of(secret).roles, holder_of(secret).groups) == ({Role.AUDITOR}, set())


def test_a_group_named_like_a_role_gives_no_role(home):
    accounts.user("operator", "operator")
    accounts.join("operator", "admin")

    assert accounts.principal("operator").roles == {Role.OPERATOR}
    with pytest.raises(Forbidden):
        services.set_groups(accounts.principal("operator"), "operator", ["finance"])


@pytest.mark.parametrize("name", ["", "finance,legal", "finance legal", "finance\n", "x" * 101])
def test_a_malformed_group_changes_nothing(home, name):
    accounts.join("operator", "finance")

    with pytest.raises(CommandError, match="cannot be a group's name"):
        correx("user", "groups", "operator", "--group", "legal", "--group", name)

    assert accounts.principal("operator").groups == {"finance"}


def test_the_admin_sets_shows_and_filters_groups(home):
    admin = accounts.signed_in("admin", "admin")

    admin.post(
        f"{USERS}add/", {"username": "approver-1", "roles": "approver", "member_of": "legal, finance,"}
    )

    assert accounts.principal("approver-1").groups == {"finance", "legal"}
    listed = admin.get(USERS, {"group": "group:legal", "role": "approver"})
    assert [user.username for user in listed.context["cl"].result_list] == ["approver-1"]
    assert "finance, legal" in listed.text
    assert "cannot be a group" in admin.post(f"{USERS}add/", {"username": "a", "member_of": "a b"}).text


def test_someone_named_in_the_log_has_the_access_of_their_account_today(home):
    for name in ("approver-1", "approver-2"):
        accounts.user(name, "approver")
        accounts.join(name, "finance")

    services.set_enabled(local_principal(), "approver-2", enabled=False)

    assert current_principal(user_actor("approver-1")).groups == {"finance"}
    assert [current_principal(actor) for actor in (user_actor("approver-2"), SYSTEM)] == [None, None]
    assert [member.actor.name for member in members_of("finance")] == ["approver-1"]


@pytest.mark.parametrize("role", Role)
def test_everyone_but_an_auditor_has_the_agent_role(home, role):
    assert accounts.principal("someone", role).has(Role.AGENT) == (role != Role.AUDITOR)


def test_a_token_with_only_the_agent_role_is_refused_on_every_other_route(home):
    client = Client(headers={"Authorization": f"Bearer {accounts.agent_token('admin', 'admin')}"})
    before = store.last_id()

    for address in addresses():
        if address.path not in OPEN and not address.path.startswith(("/ui/", "/admin/", "/calls")):
            for method in METHODS:
                assert client.generic(method, example_of(address)).status_code == 403, (method, address.path)

    assert store.last_id() == before


def test_a_limited_token_has_those_of_its_roles_that_its_user_still_has(home):
    accounts.user("admin", "admin")
    secret = correx("token", "create", "admin", "--role", "operator", "--role", "auditor").strip()
    assert holder_of(secret).roles == {Role.OPERATOR, Role.AUDITOR}
    assert store.load(SYSTEM_STREAM)[-1].data["roles"] == ["auditor", "operator"]
    assert correx("token", "list").split()[-1] == "auditor,operator"

    accounts.user("admin", "auditor", "approver")
    assert holder_of(secret).roles == {Role.AUDITOR}
    accounts.user("admin", "approver")
    assert holder_of(secret).roles == set()


def test_a_token_gets_no_role_that_its_user_lacks_and_makes_no_other_token(home):
    accounts.user("operator", "operator")

    with pytest.raises(BadInput, match="does not have the approver role"):
        services.create_token(local_principal(), "operator", roles=[Role.APPROVER])
    with pytest.raises(BadInput, match="needs the approver role"):
        services.create_token(local_principal(), "operator", roles=[Role.AGENT], can_approve=True)
    with pytest.raises(Forbidden, match="cannot make another"):
        services.create_token(holder_of(accounts.token("admin", "admin")), "admin")
