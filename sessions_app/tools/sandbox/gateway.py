"""A sandbox's one way out: a port on its own loopback, at which the server's filtering proxy answers.

Before the command starts, a few lines of Python open that port in the sandbox, and pass the listening socket
to the server over a Unix socket. So no relay runs beside the command, and it has no path to any other proxy.
"""

import asyncio
import logging
import os
import socket
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sessions_app import background
from sessions_app.tools.base import ToolContext
from sessions_app.tools.network import connections, egress
from sessions_app.tools.network.proxy import Proxy
from sessions_app.tools.sandbox import bubblewrap, toolchains
from sessions_app.tools.sandbox.processes import Launch

logger = logging.getLogger(__name__)

# Above the ports that Linux hands out, and unlike any that a command's own server would choose.
PORT = 61080

_OPEN_PORT = (
    f"import socket; door = socket.create_server(('127.0.0.1', {PORT}), backlog=1024); "
    "socket.send_fds(socket.socket(fileno=0), [b'.'], [door.fileno()])"
)
_THEN_COMMAND = '"$1" -I -S -c "$2" && shift 2 && exec "$@" </dev/null'
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_AUTHORITIES = "/etc/correx-authorities.pem"
_AUTHORITY_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"),
    *("PIP_CERT", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"),
)


class Gateway:
    """Making one starts the proxy. Start the sandbox with `launch` and with `stdin`, and `close` it after."""

    def __init__(self, hosts: Sequence[str], context: ToolContext) -> None:
        self._hosts, self._context = hosts, context
        self.proxy = Proxy(hosts, connections.Connector.of(context))
        self._near, self.stdin = socket.socketpair()
        self._near.setblocking(False)
        self._is_over = threading.Event()
        self._task = background.submit(self._begin()).result()

    def launch(self, argv: Sequence[str], view: Sequence[str], scratch: Path) -> Launch:
        python = Path(os.path.realpath(sys.executable))
        # A server that the command starts for itself is reached directly, unless the call names that host.
        named = {egress.split(entry)[0] for entry in self._hosts}
        own = ",".join(host for host in ("localhost", "127.0.0.1", "::1") if host not in named)
        env = dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{PORT}")
        env |= {"no_proxy": own, "NO_PROXY": own, "NODE_USE_ENV_PROXY": "1"}
        if authorities := connections.authorities():
            (scratch / "authorities").write_bytes(authorities)
            view = [*view, "--ro-bind", str(scratch / "authorities"), _AUTHORITIES]
            env |= dict.fromkeys(_AUTHORITY_VARIABLES, _AUTHORITIES)
        launch = bubblewrap.launch(
            ["/bin/sh", "-c", _THEN_COMMAND, "sh", str(python), _OPEN_PORT, *argv],
            self._context.workspace,
            sandboxed=True,
            view=view,
            also_visible=list(toolchains.needed_by(str(python.parent))),
        )
        return replace(launch, env={**launch.env, **env})

    def close(self) -> None:
        """End every connection. After this, the proxy's account of them is final."""
        self._task.get_loop().call_soon_threadsafe(self._task.cancel)
        self._is_over.wait()
        self._near.close()
        self.stdin.close()

    async def _begin(self) -> asyncio.Task[None]:
        task = asyncio.create_task(self._serve())
        task.add_done_callback(lambda _: self._is_over.set())
        return task

    async def _serve(self) -> None:
        loop, arrived = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._near, arrived.set)
        try:
            await arrived.wait()
        finally:
            loop.remove_reader(self._near)
        try:
            for descriptor in socket.recv_fds(self._near, 1, 1)[1]:
                with socket.socket(fileno=descriptor) as listener:
                    listener.setblocking(False)
                    await self.proxy.serve(listener)
        except Exception:
            # The listener is closed, so the command's connections fail and do not hang.
            logger.exception("A command's proxy stopped.")
