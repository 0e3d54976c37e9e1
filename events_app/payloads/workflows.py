from events_app.payloads.base import Payload


class WorkflowPinned(Payload, name="workflow.pinned"):
    """A version of a workflow was used for the first time. `hash` is the SHA-256 of `text`."""

    stored_apart = ("text",)

    workflow_id: str
    hash: str
    file: str
    text: str
    team: str | None = None


class GuidedFilePinned(Payload, name="workflow.file_pinned"):
    """A file of a guided workflow was kept. The `workflow.pinned` event of each version lists its files."""

    stored_apart = ("text",)

    path: str
    text: str
