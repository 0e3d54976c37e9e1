"""How a server is reached from inside a company's network: its certificates, proxy and headers."""

import os
import re
import ssl
import stat
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator

from events_app.common.config.toml import AbsolutePath, Table
from events_app.common.errors import CorrexError

if TYPE_CHECKING:
    import httpx2
    import requests

MAX_CA_FILE_BYTES = 4 * 1024 * 1024
HEADER_NAME = r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$"
_FRAMING_HEADERS = {"content-length", "transfer-encoding", "connection"}
_PROXY_AUTHORIZATION = "proxy-authorization"


class NetworkMisconfigured(CorrexError):
    code = "network_misconfigured"


def _proxy_address(text: str) -> str:
    parts = urlsplit(text := text.strip())
    is_plain = text.isprintable() and " " not in text and not parts.query and not parts.fragment
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or not is_plain:
        raise ValueError('expected an http or https address, such as "http://proxy.example.com:3128"')
    if parts.username is not None:
        raise ValueError("an address cannot hold a password; put Proxy-Authorization in headers")
    # This raises for an empty or overlong label, as the resolver otherwise would at each call.
    parts.hostname.encode("idna")
    return text.rstrip("/")


def check_headers(headers: dict[str, str], reserved: Collection[str]) -> None:
    """Raise ValueError for headers that cannot be sent. The `reserved` names are in lower case."""
    if len({name.lower() for name in headers}) < len(headers):
        raise ValueError("two headers differ only in their case")
    for name, value in headers.items():
        if not re.fullmatch(HEADER_NAME, name) or name.lower() in reserved:
            raise ValueError(f"{name[:100]!r} is not a header that can be set")
        if not _is_plain(value):
            raise ValueError(f"the value of {name} must be one line of ASCII")


def _sendable(headers: dict[str, str]) -> dict[str, str]:
    check_headers(headers, _FRAMING_HEADERS)
    for name, value in headers.items():
        if not Template(value).is_valid():
            raise ValueError(f"in {name}, write a variable as ${{NAME}} and a dollar sign as $$")
    return headers


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable()


@dataclass(frozen=True)
class Route:
    """All that decides how a connection is made. Servers with equal routes can share a client."""

    proxy: str | None
    proxy_authorization: str | None = field(repr=False)
    trust: ssl.SSLContext


class NetworkSettings(Table):
    """The keys that every table for an HTTP server has. Its methods raise `NetworkMisconfigured`."""

    ca_file: AbsolutePath | None = None
    """A PEM file of authorities to trust, as well as the system's."""
    proxy: Annotated[str, AfterValidator(_proxy_address)] | None = None
    """The address of an HTTP proxy."""
    headers: Annotated[dict[str, str], AfterValidator(_sendable)] = {}
    """More headers. `${NAME}` is an environment variable, and `$$` a dollar sign. `Proxy-Authorization` goes
    only to the proxy."""

    @property
    def header_variables(self) -> list[str]:
        return [name for value in self.headers.values() for name in Template(value).get_identifiers()]

    def request_headers(self, own: dict[str, str] | None = None) -> dict[str, str]:
        """The headers for the server: the config's, and those of `own` that the config does not replace."""
        replaced = {name.lower() for name in self.headers}
        kept = {name: value for name, value in (own or {}).items() if name.lower() not in replaced}
        return kept | {
            name: self._filled(name) for name in self.headers if name.lower() != _PROXY_AUTHORIZATION
        }

    def route(self) -> Route:
        for_proxy = (self._filled(name) for name in self.headers if name.lower() == _PROXY_AUTHORIZATION)
        bundle = _stamped("SSL_CERT_FILE", os.environ.get("SSL_CERT_FILE"))
        return Route(self.proxy, next(for_proxy, None), _trust(bundle, _stamped("ca_file", self.ca_file)))

    def _filled(self, header: str) -> str:
        template = Template(self.headers[header])
        values = {name: os.environ.get(name, "").strip() for name in template.get_identifiers()}
        for name, value in values.items():
            if not value or not _is_plain(value):
                problem = "holds characters that no header can" if value else "is not set"
                raise NetworkMisconfigured(f"The variable {name}, for the header {header}, {problem}.")
        return template.substitute(values).strip()


def async_client(route: Route, **options: Any) -> "httpx2.AsyncClient":
    import httpx2

    return httpx2.AsyncClient(**client_options(route), **options)


def client_options(route: Route) -> dict[str, Any]:
    """For a client that goes where the config says: it follows no redirect, and takes no ambient proxy."""
    import httpx2

    proxy = None
    if route.proxy:
        proxy = httpx2.Proxy(
            route.proxy,
            ssl_context=route.trust if urlsplit(route.proxy).scheme == "https" else None,
            headers={_PROXY_AUTHORIZATION: route.proxy_authorization} if route.proxy_authorization else None,
        )
    return {"proxy": proxy, "verify": route.trust, "trust_env": False, "follow_redirects": False}


def put_on_route(session: "requests.Session", route: Route) -> None:
    """Make a session of `requests` take this route, and no proxy or login from the environment."""
    from requests.adapters import HTTPAdapter

    class Adapter(HTTPAdapter):
        def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
            host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
            # An Apprise URL can turn the check off, which would change a context that others share.
            return host, pool if pool["cert_reqs"] == "CERT_NONE" else pool | {"ssl_context": route.trust}

        def cert_verify(self, *arguments: Any) -> None:
            """The stock one would add its own authorities to a context that others share."""

        def proxy_headers(self, proxy: str) -> dict[str, str]:
            return {"Proxy-Authorization": route.proxy_authorization} if route.proxy_authorization else {}

    session.trust_env = False
    session.proxies = {"all": route.proxy} if route.proxy else {}
    for scheme in ("http://", "https://"):
        session.mount(scheme, Adapter())


def root_cause(error: BaseException) -> str:
    """What the system said. Libraries wrap that in errors that say only "Connection error"."""
    import httpx2

    said, seen = type(error).__name__, set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        seen.add(id(cause))
        if isinstance(cause, httpx2.ProxyError):
            return f"the proxy answered {cause}"
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"its certificate was refused ({cause.verify_message}); a private authority needs ca_file"
        if isinstance(cause, ConnectionError) and cause.errno:
            return os.strerror(cause.errno)
        said = str(cause) or said
        members = cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()
        cause = next(iter(members), cause.__cause__ or cause.__context__)
    return said


@dataclass(frozen=True)
class _Certificates:
    setting: str
    path: str
    # A renewed file is read again.
    changed_at: int


def _stamped(setting: str, path: Path | str | None) -> _Certificates | None:
    if not path:
        return None
    try:
        status = Path(path).stat()
    except OSError as error:
        raise NetworkMisconfigured(f"{setting} {path} cannot be read: {error.strerror}.") from error
    # A pipe or a device could be read for ever.
    if not stat.S_ISREG(status.st_mode):
        raise NetworkMisconfigured(f"{setting} {path} cannot be read: it is not an ordinary file.")
    if status.st_size > MAX_CA_FILE_BYTES:
        raise NetworkMisconfigured(f"{setting} {path} is larger than {MAX_CA_FILE_BYTES:,} bytes.")
    return _Certificates(setting, str(path), status.st_mtime_ns)


@lru_cache(maxsize=32)
def _trust(bundle: _Certificates | None, added: _Certificates | None) -> ssl.SSLContext:
    """`bundle` stands in for the system's authorities, as it does in OpenSSL."""
    import httpx2

    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if bundle else httpx2.create_ssl_context(trust_env=False)
    for file in filter(None, (bundle, added)):
        try:
            trust.load_verify_locations(file.path)
        except OSError as error:
            problem = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise NetworkMisconfigured(f"{file.setting} {file.path} cannot be read: {problem}.") from error
    return trust
