"""Connecting to a host for a session: to an address that was judged, or through the company's proxy."""

import asyncio
import codecs
import socket
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from events_app.common.network import root_cause
from sessions_app.tools.base import InvalidArguments, ToolContext, ToolError
from sessions_app.tools.config import TOOLS, ToolSettings
from sessions_app.tools.network import egress

if TYPE_CHECKING:
    import httpx2

CONNECT_SECONDS = 10
PORTS = {"http": 80, "https": 443}

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class AddressRefused(ToolError):
    pass


class NotReached(ToolError):
    """No connection was made, so nothing was sent."""


@dataclass(frozen=True)
class Target:
    url: "httpx2.URL"
    host: str
    port: int

    @classmethod
    def of(cls, text: str) -> Self:
        import httpx2

        try:
            url = httpx2.URL(text.strip())
            host = url.raw_host.decode().lower().removesuffix(".")
        except (httpx2.InvalidURL, ValueError) as error:
            raise InvalidArguments(f"`url` is not valid: {error}") from error
        if url.scheme not in PORTS or not egress.is_host(host):
            raise InvalidArguments("`url` must start with http:// or https:// and a host name.")
        if url.userinfo:
            raise InvalidArguments("`url` cannot hold a user name or password.")
        if not 0 < (port := PORTS[url.scheme] if url.port is None else url.port) < 65536:
            raise InvalidArguments("The port of `url` must be from 1 to 65535.")
        return cls(url, host, port)


@dataclass(frozen=True)
class Connector:
    """The session's list and the config, read beforehand so that the background loop reads no file."""

    allowed: egress.AllowList
    config: ToolSettings
    proxy_authorization: str | None = field(repr=False)

    @classmethod
    def of(cls, context: ToolContext) -> Self:
        config = TOOLS.current()
        login = config.route().proxy_authorization if config.proxy or config.ca_file else None
        allowed = egress.AllowList(context.allowed_hosts, config.private_addresses)
        return cls(allowed, config, login)

    def check(self, host: str, port: int) -> None:
        """Refuse a private address ahead. A name is not looked up, as the lookup would carry data out."""
        if address := egress.literal("127.0.0.1" if host == "localhost" else host):
            self._permitted([address], host, port)

    @asynccontextmanager
    async def exchange(
        self,
        method: str,
        target: Target,
        headers: "httpx2.Headers",
        content: "bytes | AsyncIterator[bytes] | None" = None,
    ) -> AsyncIterator["httpx2.Response"]:
        """Send one request, once, and give the response with its body unread."""
        import httpx2

        proxy, problem = self.config.proxy_for(target.host, target.port), None
        addresses = await self._addresses(target.host, target.port)
        trust = await self._trust(target.url, proxy)
        headers["Host"] = target.url.netloc.decode()
        extensions: dict[str, object] = {"timeout": httpx2.Timeout(None, connect=CONNECT_SECONDS).as_dict()}
        through = None
        if proxy:
            login = {"Proxy-Authorization": self.proxy_authorization} if self.proxy_authorization else None
            through = httpx2.Proxy(proxy, ssl_context=trust if _is_https(proxy) else None, headers=login)
        else:
            extensions["sni_hostname"] = target.host
        # A second lookup of the name could give another address. A proxy, though, filters by name.
        for url in [target.url] if proxy else [target.url.copy_with(host=each) for each in addresses]:
            request = httpx2.Request(method, url, headers=headers, content=content, extensions=extensions)
            async with httpx2.AsyncHTTPTransport(trust or False, trust_env=False, proxy=through) as transport:
                try:
                    response = await transport.handle_async_request(request)
                except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
                    problem = error
                    continue
                if proxy and response.status_code == httpx2.codes.PROXY_AUTHENTICATION_REQUIRED:
                    raise _not_reached(target.host, proxy, "the proxy answered 407, and so wants a login")
                yield response
                return
        assert problem
        raise _not_reached(target.host, proxy, root_cause(problem))

    async def tunnel(self, host: str, port: int) -> Streams:
        proxy, problem = self.config.proxy_for(host, port), ""
        addresses = await self._addresses(host, port)
        for address in [host] if proxy else addresses:
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    if proxy:
                        return await self._tunnel_through(proxy, host, port)
                    return await asyncio.open_connection(address, port)
            except TimeoutError:
                problem = f"there was no answer in {CONNECT_SECONDS} s"
            except (OSError, EOFError, asyncio.LimitOverrunError) as error:
                problem = root_cause(error)
        raise _not_reached(host, proxy, problem)

    async def _tunnel_through(self, proxy: str, host: str, port: int) -> Streams:
        parts, place = urlsplit(proxy), egress.joined(host, port)
        reader, writer = await asyncio.open_connection(
            parts.hostname, parts.port or PORTS[parts.scheme], ssl=await self._trust(proxy)
        )
        login = f"Proxy-Authorization: {self.proxy_authorization}\r\n" if self.proxy_authorization else ""
        try:
            writer.write(f"CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n{login}\r\n".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            status = head.partition(b"\r\n")[0].partition(b" ")[2][:100].decode("ascii", "replace")
            if not status.startswith("2"):
                raise _not_reached(host, proxy, f"the proxy answered {status}")
        except BaseException:
            writer.transport.abort()
            raise
        return reader, writer

    async def _addresses(self, host: str, port: int) -> list[str]:
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except OSError as error:
            # Inside a company's network, often only the proxy can look up a name that is outside.
            if self.config.proxy_for(host, port):
                return []
            raise NotReached(f"The host {host} was not found: {error.strerror}.") from error
        addresses = [ip_address(entry[4][0]) for entry in found]
        if self.config.proxy_for(host, port) and host != "localhost":
            # The proxy may choose any one of them.
            return [each for address in addresses for each in self._permitted([address], host, port)]
        return self._permitted(addresses, host, port)

    def _permitted(self, addresses: Sequence[egress.Address], host: str, port: int) -> list[str]:
        if permitted := [str(address) for address in addresses if self.allowed.may_connect(address, port)]:
            return list(dict.fromkeys(permitted))
        raise AddressRefused(self.allowed.why_refused(host, addresses[0], port))

    async def _trust(self, *urls: object) -> ssl.SSLContext | None:
        """The system's authorities and the company's. They load slowly, and plain HTTP needs none."""
        if not any(map(_is_https, urls)):
            return None
        trust = await asyncio.to_thread(ssl.create_default_context)
        if self.config.ca_file:
            await asyncio.to_thread(trust.load_verify_locations, self.config.ca_file)
        return trust


def authorities() -> bytes | None:
    """For programs that take one file in place of the system's authorities: those, and the company's."""
    import certifi

    config = TOOLS.current()
    if config.ca_file is None:
        return None
    # This names the cause if the file is missing, or holds no certificate.
    config.route()
    system = Path(ssl.get_default_verify_paths().cafile or certifi.where())
    # OpenSSL takes a byte order mark at the start of a file, but skips a certificate that has one elsewhere.
    return system.read_bytes() + b"\n" + config.ca_file.read_bytes().removeprefix(codecs.BOM_UTF8)


def _is_https(url: object) -> bool:
    return str(url).lower().startswith("https:")


def _not_reached(host: str, proxy: str | None, why: str) -> NotReached:
    through = f" through the proxy {proxy}" if proxy else ""
    return NotReached(f"The request to {host}{through} failed: {why}.")
