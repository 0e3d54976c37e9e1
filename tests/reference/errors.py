"""The errors that a program may want to tell apart. Each code and status is read from its class."""

import pkgutil

from tests.reference.markdown import code, described, page, table

_MEANINGS = {
    "events_app.common.errors": {
        "BadInput": "The input is not valid, and `message` names the field or the cause",
        "Forbidden": "The caller lacks a role or a team, or the CSRF check failed",
        "NotFound": "There is no such thing, or the caller may not see it",
    },
    "events_app.common.web.errors": {
        "Unauthenticated": "There is no token, or it is unknown, expired, revoked or a disabled user's",
        "MethodNotAllowed": "The route does not take this method",
        "RateLimited": "The user has made too many requests. Wait for `Retry-After` seconds",
        "InternalError": "Correx met an error of its own, and its log has the details",
        "Unavailable": "The database is unreachable, busy or full",
    },
    "events_app.common.web.parsing": {"TooLarge": "The request is past a [limit](limits.md)"},
    "events_app.store.reading": {
        "Erased": "The session or the request was erased, so nothing more can be done with it",
        "TamperedLog": "An event fails its check. Run `correx verify`",
    },
    "approvals_app.errors": {
        "InvalidDecision": "The option, fields, answer, edit or grant does not suit the request",
        "CannotApprove": "The token was not made with `--can-approve`",
        "NotAnApprover": "The request is for groups that the caller is not in",
        "OwnRequest": "The caller started the work, and someone else must approve it",
        "EditDenied": "The policy denies the call as it was edited",
        "AlreadySettled": "The request is settled, and `message` says how and by whom",
        "StaleDigest": "The request was edited after the caller read it",
        "IdTaken": "The id belongs to a different request",
    },
    "workflows_app.entries": {"UnknownWorkflow": "There is no such workflow to start"},
    "workflows_app.hosted.inputs": {"InvalidInputs": "An input is missing, unknown or does not fit"},
    "sessions_app.workspaces": {"UnknownWorkspace": "The config names no such workspace"},
    "sessions_app.services": {
        "SessionIdTaken": "The id belongs to a session that was started with a different body",
        "WrongStatus": "The session's state or kind does not allow this",
        "CannotResume": "A resume could only fail again. Mend the workflow, and fork the session",
    },
    "sessions_app.signals": {
        "UnknownSignal": "No stage of the workflow waits for a signal of this name",
        "TooManySignals": "The session already keeps as many signals of this name as it may",
    },
    "sessions_app.forks.services": {"CannotFork": "The session cannot be forked, and `message` says why"},
    "sessions_app.erasure.selection": {"CannotErase": "Nothing was erased, and `message` says why"},
    "sessions_app.governed.rules": {"AlreadyReported": "The governed call already has another result"},
    "sessions_app.governed.services": {"NotAllowed": "The result is for a call that its sender may not run"},
}


def errors() -> str:
    found = {
        pkgutil.resolve_name(f"{module}:{name}"): meaning
        for module, meanings in _MEANINGS.items()
        for name, meaning in meanings.items()
    }
    rows = (
        (str(error.status), code(error.code), described(meaning, error.code))
        for error, meaning in sorted(found.items(), key=lambda each: each[0].status)
    )
    return page(
        "Error codes",
        "the errors that `tests/reference/errors.py` names",
        "These are the usual codes of REST replies and of a socket's `error` frames. Treat any other code by "
        "its status. An edit that its tool refuses has the tool's code, such as `invalid_arguments`.",
        table(("Status", "`code`", "Meaning"), rows),
    )
