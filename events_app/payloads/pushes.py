from events_app.payloads.base import Payload


class BranchPushed(Payload, name="git.pushed"):
    """A remote accepted the commit `head`. `base` is where the session's work began, if it had a start."""

    remote: str
    url: str
    branch: str
    base: str | None
    head: str
