from events_app.common.errors import Conflict


class JudgeAgain(Conflict):
    """Another call changed a total between this call's verdict and its commit. Nothing was appended."""

    code = "judge_again"

    def __init__(self) -> None:
        super().__init__("A total changed while the call was being judged.")
