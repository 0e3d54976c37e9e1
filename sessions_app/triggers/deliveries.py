"""Checking who sent a webhook, and reading what they sent."""

import hmac
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, assert_never
from urllib.parse import unquote_to_bytes

from events_app.common.errors import CorrexError
from events_app.common.web.parsing import parse_json
from workflows_app.hosted.triggers import Trigger, Verify

_DELIVERY_IDS: dict[Verify | None, str] = {
    "github": "x-github-delivery",
    "standard-webhooks": "webhook-id",
    "bearer": "idempotency-key",
}
# A template could otherwise put these into an input, and so into the log.
_CREDENTIALS = ("authorization", "proxy-authorization", "cookie")


class BadSignature(CorrexError):
    code = "bad_signature"
    status = 401


class TriggerUnavailable(CorrexError):
    """The fault is on this side, so a sender that retries will get through once it is mended."""

    code = "trigger_unavailable"
    status = 503


def secret_of(trigger: Trigger) -> str:
    return os.environ.get(trigger.secret_env or "", "").strip()


@dataclass(frozen=True)
class Delivery:
    content: bytes
    # By their names in lower case.
    headers: Mapping[str, str]

    def verify(self, trigger: Trigger) -> None:
        assert trigger.verify
        if not (secret := secret_of(trigger)):
            raise TriggerUnavailable("This trigger's secret is not set on the server: see `correx doctor`.")
        if not self._is_signed(trigger.verify, secret):
            raise BadSignature(f"The request does not pass this trigger's `{trigger.verify}` check.")

    def is_ping(self, trigger: Trigger) -> bool:
        return trigger.verify == "github" and self.headers.get("x-github-event") == "ping"

    def sender_id(self, trigger: Trigger) -> str:
        return self.headers.get(_DELIVERY_IDS[trigger.verify], "")

    def scope(self) -> dict[str, Any]:
        """What `when`, `key` and `inputs` see."""
        content = self.content
        # GitHub's form has this one field. Anything else is JSON, since `curl -d` calls that a form too.
        if content.startswith(b"payload="):
            content = unquote_to_bytes(content.removeprefix(b"payload=").replace(b"+", b" "))
        headers = {name: value for name, value in self.headers.items() if name not in _CREDENTIALS}
        return {"body": parse_json(content or b"{}"), "headers": headers}

    def _is_signed(self, verify: Verify, secret: str) -> bool:
        match verify:
            case "github":
                expected = "sha256=" + hmac.new(secret.encode(), self.content, "sha256").hexdigest()
                given = self.headers.get("x-hub-signature-256", "")
                return hmac.compare_digest(given.encode(), expected.encode())
            case "bearer":
                scheme, _, token = self.headers.get("authorization", "").partition(" ")
                is_right = hmac.compare_digest(token.strip().encode(), secret.encode())
                return is_right and scheme.lower() == "bearer"
            case "standard-webhooks":
                from standardwebhooks import webhooks

                try:
                    checker = webhooks.Webhook(secret)
                except (ValueError, webhooks.EmptyWebhookSecretError) as error:
                    raise TriggerUnavailable("This trigger's secret is not whsec_ and base64.") from error
                try:
                    checker.verify(self.content, dict(self.headers), json_parse=False)
                except (webhooks.WebhookVerificationError, ValueError):
                    return False
                return True
            case _:
                assert_never(verify)
