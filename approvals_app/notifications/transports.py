"""One attempt to reach one target. Each function raises `Undelivered` if it fails."""

import logging
import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from approvals_app.notifications.targets import Channel, Undelivered, Webhook, variable
from events_app import canonical
from events_app.common.values import JsonObject

if TYPE_CHECKING:
    import apprise
    import standardwebhooks

TIMEOUT_SECONDS = 15


def notifier(channel: Channel) -> "apprise.Apprise":
    import apprise

    # Its messages can quote the URL, and it does not recognise every token in one.
    logging.getLogger("apprise").propagate = False
    service = apprise.Apprise(
        asset=apprise.AppriseAsset(app_id="Correx", app_desc="Correx", async_mode=False)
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
    result = notifier(channel).notify(body, title, body_format="text", timeout=TIMEOUT_SECONDS)
    if not result:
        refusal = re.search(r"\berror=([0-9]{3})\b", " ".join(entry.message for entry in result.logs()))
        cause = f"it answered {refusal[1]}" if refusal else result.status.name.lower()
        raise Undelivered(f"The service did not take the message ({cause}).")


def post(webhook: Webhook, message_id: str, message: JsonObject) -> None:
    import httpx2

    body, now = canonical.dumps(message), datetime.now(UTC)
    headers = {
        "content-type": "application/json",
        "user-agent": "Correx",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": signer(webhook).sign(message_id, now, body),
    }
    try:
        # Streamed, so that the answer's body is never read, however large it is.
        with httpx2.stream(
            "POST", webhook.address(), content=body, headers=headers, timeout=TIMEOUT_SECONDS
        ) as answer:
            if not answer.is_success:
                raise Undelivered(f"The receiver answered {answer.status_code}.")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise Undelivered(f"The receiver could not be reached ({type(error).__name__}).") from error
