from collections.abc import Callable, Collection
from uuid import UUID

from approvals_app import selectors as approvals
from events_app import audiences
from events_app import selectors as log
from events_app.common.actors import Principal
from events_app.common.web.api import off_loop
from events_app.common.web.errors import Unauthenticated
from sessions_app.streams.frames import Frame

STREAMS_REMEMBERED = 10_000


class Audiences:
    """The audiences of the streams that were lately heard from, shared by the sockets of a process."""

    def __init__(self) -> None:
        self._known: dict[UUID | None, str] = {}

    def recall(self, stream_ids: Collection[UUID]) -> dict[UUID | None, str] | None:
        known = self._known
        return known if all(key in known for key in stream_ids) else None

    def learn(self, stream_ids: Collection[UUID]) -> dict[UUID | None, str]:
        """Look up who may see these streams. It reads the database, so call it off the loop."""
        if len(self._known) > STREAMS_REMEMBERED:
            self.forget()
        known = self._known
        known.update(audiences.of_streams([key for key in stream_ids if key not in known]).items())
        return known

    def forget(self) -> None:
        # Replaced, not cleared, so that a read which is under way cannot put back what is out of date.
        self._known = {}


class Access:
    """Who is on a socket. A socket outlives tokens, sign-ins and roles, so this is asked again and again."""

    def __init__(
        self, principal: Principal, reauthenticate: Callable[[], Principal | None], session_id: UUID | None
    ) -> None:
        self.principal, self._reauthenticate, self._session_id = principal, reauthenticate, session_id

    async def refresh(self) -> Principal:
        principal = await off_loop(self._reauthenticate)()
        if principal is None:
            raise Unauthenticated("The token or sign-in that opened this socket is no longer good.")
        self.principal = principal
        return principal

    async def require_reader(self) -> None:
        if self._session_id is not None:
            await off_loop(log.stream)(self.principal, self._session_id)

    async def choose(self, frames: list[Frame], shared: Audiences) -> list[Frame]:
        """The frames that this socket may be sent. A session's own socket passed `require_reader`."""
        principal = self.principal
        if self._session_id is not None or audiences.sees_everything(principal) or not frames:
            return frames
        streams = {frame.session_id for frame in frames if frame.session_id}
        known = shared.recall(streams) or await off_loop(shared.learn)(streams)
        hidden = {key for key in streams if not audiences.sees(principal, known[key])}
        if not hidden:
            return frames
        asked = {frame.approval_id for frame in frames if frame.approval_id and frame.session_id in hidden}
        named = await off_loop(approvals.visible_among)(principal, asked) if asked else ()
        return [frame for frame in frames if frame.session_id not in hidden or frame.approval_id in named]
