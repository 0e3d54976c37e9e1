import re

import httpx2
from playwright.sync_api import expect

from tests.support.browser import PHONE, overflows, serious_findings
from tests.support.server import Server
from tests.support.sign_on import SECRET, VARIABLE


def test_a_person_signs_in_at_the_provider_and_makes_and_revokes_a_token(
    shared_home, identity_provider, windows
):
    shared_home.write("config.toml", f"[auth]\npasswords = false\n{identity_provider.config()}")
    identity_provider.enrol("248289761001", ["staff", "finance"], "clerk@example.com")
    with Server(shared_home, env={VARIABLE: SECRET}) as server:
        page = windows.open(server, device=PHONE)
        # The provider's page links a style sheet on the internet.
        page.route(re.compile(r"^https:|/favicon"), lambda route: route.fulfill(body=""))

        page.goto("/ui/tokens")
        assert serious_findings(page) == []
        page.get_by_role("link", name="Sign in with your company account").click()
        page.get_by_placeholder("sub").fill("248289761001")
        page.get_by_role("button", name="Authorize").click()
        page.get_by_role("button", name="Make the token").click()
        headers = {"Authorization": f"Bearer {page.get_by_label('The token', exact=True).input_value()}"}
        assert (serious_findings(page), overflows(page)) == ([], False)

        with httpx2.Client(base_url=server.url, headers=headers, trust_env=False, verify=False) as program:
            assert program.get("/sessions").status_code == 200
            page.get_by_role("button", name="Revoke").click()
            expect(page.locator("#ended")).to_contain_text("revoked")
            assert program.get("/sessions").status_code == 401
        assert (serious_findings(page), overflows(page)) == ([], False)
        page.close()
