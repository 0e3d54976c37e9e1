"""Real Chromium, through Playwright.

The browser lasts for one module. While it runs, this thread has an event loop, so Django refuses queries
on it: talk to the server over HTTP, or use `aside`.
"""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.services import missing, on_own_connection

DESKTOP = {"viewport": {"width": 1280, "height": 860}}
PHONE = {"viewport": {"width": 375, "height": 740}, "is_mobile": True, "has_touch": True}
PATIENCE_MS = 45_000

_QUIET = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--no-proxy-server",
)


def aside(work):
    """Call something that uses the database, on a thread with no event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(on_own_connection, work).result()


def serious_findings(page, rules=None):
    """What axe-core rates serious or critical, as the rule and the elements that break it."""
    from axe_playwright_python.sync_playwright import Axe

    page.wait_for_load_state()
    if not page.evaluate("'axe' in window"):
        page.evaluate(Axe().axe_script)
    # Narrowed in the page: carrying the whole report over takes longer than making it.
    narrowed = """async (options) => (await axe.run(options)).violations
        .filter(({ impact }) => ["serious", "critical"].includes(impact))
        .map(({ id, nodes }) => [id, nodes.map(({ html }) => html.slice(0, 200))])"""
    options = {"resultTypes": ["violations"], "preload": False} | ({"runOnly": rules} if rules else {})
    return page.evaluate(narrowed, options)


def overflows(page):
    """Whether anything lies beyond the right edge of the screen."""
    page.wait_for_load_state()
    return page.evaluate("document.documentElement.scrollWidth") > page.viewport_size["width"]


class Windows:
    """Opens pages, each with its own cookies, and gathers every error that their consoles show."""

    def __init__(self, chromium):
        self.chromium, self.errors, self._contexts = chromium, [], []

    def open(self, server, name=None, *roles, device=DESKTOP, **options):
        """A blank page. Given a name, it is signed in as that user."""
        context = self.chromium.new_context(base_url=server.url, **device, **options)
        self._contexts.append(context)
        context.set_default_timeout(PATIENCE_MS)
        if name:
            from tests.support import accounts

            cookies = aside(lambda: accounts.signed_in(name, *roles).cookies)
            context.add_cookies(
                [{"name": key, "value": cookie.value, "url": server.url} for key, cookie in cookies.items()]
            )
        context.on("console", lambda said: said.type == "error" and self.errors.append(said.text))
        context.on("weberror", lambda thrown: self.errors.append(f"Uncaught {thrown.error}"))
        return context.new_page()

    def expect_errors(self, *beginnings):
        """Forget the errors that a test caused on purpose."""
        self.errors[:] = [error for error in self.errors if not error.startswith(beginnings)]

    def close(self):
        for context in self._contexts:
            context.close()


@pytest.fixture(scope="module")
def chromium(sqlite_template):
    """After the template, which cannot be made once this thread has an event loop."""
    from playwright.sync_api import expect, sync_playwright

    if (program := shutil.which("chromium")) is None:
        missing("chromium is not on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)
        yield browser
        browser.close()


@pytest.fixture
def windows(chromium):
    """A test fails if any of its pages logged an error."""
    opened = Windows(chromium)
    yield opened
    errors = list(opened.errors)
    opened.close()
    assert errors == []
