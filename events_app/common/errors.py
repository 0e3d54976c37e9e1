"""The root of every error that a user can be shown."""


class CorrexError(Exception):
    """`code` is stable and public; `status` is the HTTP status that carries it."""

    code = "error"
    status = 400

    @property
    def message(self) -> str:
        return str(self)


class BadInput(CorrexError):
    code = "bad_input"


class Forbidden(CorrexError):
    code = "forbidden"
    status = 403


class NotFound(CorrexError):
    code = "not_found"
    status = 404


class Conflict(CorrexError):
    code = "conflict"
    status = 409
