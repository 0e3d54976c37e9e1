from uuid import UUID

from events_app.common.errors import BadInput, Conflict, Forbidden
from events_app.payloads.approvals import ApprovalResolved


class AlreadySettled(Conflict):
    code = "approval_settled"

    def __init__(self, resolution: ApprovalResolved) -> None:
        people = " and ".join(person.name for person in resolution.decided_by)
        what = "has already expired" if resolution.status == "expired" else f"was already {resolution.status}"
        super().__init__(f"This request {what}{f' by {people}' if people else ''}.")
        self.resolution = resolution


class StaleDigest(Conflict):
    code = "stale_digest"

    def __init__(self) -> None:
        super().__init__("The digest is not that of the request as it is now. Read it again, then decide.")


class CannotApprove(Forbidden):
    code = "token_cannot_approve"

    def __init__(self) -> None:
        super().__init__("This token was not made with --can-approve.")


class OwnRequest(Forbidden):
    code = "self_approval_refused"


class NotAnApprover(Forbidden):
    code = "not_an_approver"


class EditDenied(Forbidden):
    code = "edit_denied"


class InvalidDecision(BadInput):
    code = "invalid_decision"


class IdTaken(Conflict):
    code = "id_taken"

    def __init__(self, approval_id: UUID) -> None:
        super().__init__(f"The id {approval_id} belongs to a different request.")
