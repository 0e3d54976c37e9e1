"""One attempt to reach one target. Each function raises `Undelivered` if it fails."""

import logging
import re
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from approvals_app.notifications.targets import Channel, Undelivered, Webhook, variable
from events_app import canonical
from events_app.common.network import Route, client_options, put_on_route
from events_app.common.values import JsonObject

if TYPE_CHECKING:
    import apprise
    import standardwebhooks

TIMEOUT_SECONDS = 15

# The route and the headers of the channel that this thread is sending to. Apprise's own threads inherit it.
_sending: ContextVar[tuple[Route, dict[str, str]] | None] = ContextVar("sending", default=None)


def notifier(channel: Channel) -> "apprise.Apprise":
    import apprise

    # Its messages can quote the URL, and it does not recognise every token in one.
    logging.getLogger("apprise").propagate = False
    service = apprise.Apprise(
        asset=apprise.AppriseAsset(app_id="Correx", app_desc="Correx", async_mode=False, http_redirects=False)
    )
    if not service.add(channel.address()):
        raise Undelivered("Apprise does not understand the URL.")
    return service


def signer(webhook: Webhook) -> "standardwebhooks.Webhook":
    from standardwebhooks import webhooks

    try:
        return webhooks.Webhook(variable(webhook.secret_env))
    except (ValueError, webhooks.EmptyWebhookSecretError) as error:
        raise Undelivered(f"{webhook.secret_env} must hold whsec_ and then a key in base64.") from error


def notify(channel: Channel, title: str, body: str) -> None:
    _route_apprise()
    before = _sending.set((channel.route(), channel.request_headers()))
    try:
        result = notifier(channel).notify(body, title, body_format="text", timeout=TIMEOUT_SECONDS)
    finally:
        _sending.reset(before)
    if not result:
        refusal = re.search(r"\berror=([0-9]{3})\b", " ".join(entry.message for entry in result.logs()))
        cause = f"it answered {refusal[1]}" if refusal else result.status.name.lower()
        raise Undelivered(f"The service did not take the message ({cause}).")


@cache
def _route_apprise() -> None:
    """Apprise cannot be given a client, and `requests` would take the environment's proxy and `~/.netrc`.

    So this wraps the method that all its calls pass through. Outside `notify` the wrapper changes nothing.
    """
    from requests import Session

    stock = Session.request

    def request(session: Session, *arguments: Any, **options: Any) -> Any:
        if sending := _sending.get():
            route, headers = sending
            put_on_route(session, route)
            session.headers.update(headers)
        return stock(session, *arguments, **options)

    Session.request = request  # type: ignore[method-assign, assignment]


def post(webhook: Webhook, message_id: str, message: JsonObject) -> None:
    import httpx2

    body, now = canonical.dumps(message), datetime.now(UTC)
    headers = webhook.request_headers({"content-type": "application/json", "user-agent": "Correx"}) | {
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": signer(webhook).sign(message_id, now, body),
    }
    try:
        # Streamed, so that the answer's body is never read, however large it is.
        with (
            httpx2.Client(**client_options(webhook.route()), timeout=TIMEOUT_SECONDS) as client,
            client.stream("POST", webhook.address(), content=body, headers=headers) as answer,
        ):
            if not answer.is_success:
                raise Undelivered(f"The receiver answered {answer.status_code}.")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise Undelivered(f"The receiver could not be reached ({type(error).__name__}).") from error
