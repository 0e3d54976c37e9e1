from events_app.payloads.base import Payload


class PolicyChanged(Payload, name="policy.changed"):
    """A call was judged under another policy file than the call before it."""

    stored_apart = ("text",)

    policy_hash: str
    text: str
    # A policy with faults denies every call.
    faults: tuple[str, ...] = ()
