"""Reading the admin's pages."""

import html
import re

EVENTS = "/admin/events_app/storedevent/"
SESSIONS = "/admin/sessions_app/session/"
ACTIONS = "/admin/sessions_app/action/"
APPROVALS = "/admin/approvals_app/approval/"


def get(client, address):
    response = client.get(address)
    assert response.status_code == 200, address
    return response.text


def words(page):
    inline_removed = re.sub(r"</?(a|span|time)\b[^>]*>", "", page)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", inline_removed)).split())


def rows_in(page):
    return re.findall(r'<th class="field-\w+[^"]*"><a href="[^"]*/([^/"]+)/change/"', page)


def listed(client, address):
    """The keys of a list's rows, over all its pages."""
    page = get(client, address)
    older = re.search(r'<a rel="next" href="([^"]*)"', page)
    return rows_in(page) + (
        listed(client, address.partition("?")[0] + html.unescape(older[1])) if older else []
    )
