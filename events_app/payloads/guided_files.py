from events_app.payloads.base import Payload


class GuidedFilePinned(Payload, name="workflow.file_pinned"):
    """A file of a guided workflow was kept. The `workflow.pinned` event of each version lists its files."""

    stored_apart = ("text",)

    path: str
    text: str
