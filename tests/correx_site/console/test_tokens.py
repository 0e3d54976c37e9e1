import re
from uuid import uuid4

import pytest
from django.test import Client
from django.utils import timezone

from correx_site.accounts.services import MOST_TOKENS
from correx_site.models import Token
from tests.support import accounts
from tests.support.pages import text_of


def make(browser, **changed):
    form = {"token_id": uuid4(), "role": ["operator"], "expires": "30d"}
    return browser.post("/ui/tokens", form | changed)


def test_a_person_makes_lists_and_revokes_their_own_token(home):
    browser, token_id = accounts.signed_in("clerk", "operator", "auditor"), uuid4()

    [secret] = re.findall(r"crx_\w{40,}", make(browser, token_id=token_id).text)

    program, token = Client(headers={"Authorization": f"Bearer {secret}"}), Token.objects.get()
    listed = browser.get("/ui/tokens").text
    assert (token.token_key in listed, secret in listed) == (True, False)
    assert (token.roles, token.can_approve, round((token.expiry - token.created).total_seconds())) == (
        "operator",
        False,
        30 * 86400,
    )
    assert program.get("/sessions").status_code == 200
    assert program.get("/sessions/00000000-0000-0000-0000-000000000000/events").status_code == 403
    assert make(browser, token_id=token_id).status_code == 409
    assert make(program).status_code == 302
    assert browser.post("/ui/tokens", {"revoke": token_id}).status_code == 303
    assert (program.get("/sessions").status_code, Token.objects.count()) == (401, 1)


@pytest.mark.parametrize(
    ("changed", "said"),
    [
        ({"role": ["admin"]}, "does not have the admin role"),
        ({"role": []}, "at least one role"),
        ({"can_approve": "on"}, "needs the approver role"),
        ({"expires": "soon"}, "expires"),
        ({"revoke": "all"}, "token_id"),
    ],
)
def test_a_token_gets_no_more_than_its_maker_has(home, changed, said):
    reply = make(accounts.signed_in("clerk", "operator"), **changed)

    assert (reply.status_code, said in text_of(reply), Token.objects.count()) == (400, True, 0)


def test_another_persons_token_does_not_exist_here_even_for_an_admin(home):
    accounts.token("other", "operator")
    theirs, browser = Token.objects.get(), accounts.signed_in("chief", "admin")

    assert theirs.token_key not in browser.get("/ui/tokens").text
    assert browser.post("/ui/tokens", {"revoke": theirs.id}).status_code == 404
    assert Token.objects.get().status == "active"


def test_a_token_past_the_limit_is_refused_until_one_has_ended(home, django_assert_max_num_queries):
    browser, clerk = accounts.signed_in("clerk", "operator"), accounts.user("clerk")
    accounts.token("other", "operator")
    kinds = [{"expiry": timezone.now()}, {"revoked_at": timezone.now()}, *[{}] * (MOST_TOKENS - 1)]
    Token.objects.bulk_create(Token(digest=str(n), user=clerk, **kind) for n, kind in enumerate(kinds))
    last = uuid4()

    assert make(browser, token_id=last).status_code == 200
    with django_assert_max_num_queries(30):
        refused = [make(browser)]
    refused.append(browser.post("/ui/connect", {"token_id": uuid4()}))
    refused.append(
        accounts.signed_in("chief", "admin").post("/admin/correx_site/token/add/", {"user": clerk.pk})
    )

    for reply in refused:
        assert (reply.status_code, f"may have at most {MOST_TOKENS}" in text_of(reply)) == (409, True)
    assert Token.objects.filter(user=clerk).count() == MOST_TOKENS + 2
    browser.post("/ui/tokens", {"revoke": last})
    assert make(browser).status_code == 200
