from collections.abc import Callable
from uuid import UUID

from events_app.common.actors import Principal, Role
from events_app.common.web.api import off_loop
from events_app.common.web.errors import Unauthenticated
from events_app.envelope import SYSTEM_STREAM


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

    def require_reader(self) -> None:
        if self._session_id == SYSTEM_STREAM:
            self.principal.require(Role.AUDITOR)
