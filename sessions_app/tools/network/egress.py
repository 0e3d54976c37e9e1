"""Which hosts and addresses a session may reach. These rules contact nothing."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from urllib.parse import urlsplit

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network
# A host and a port. With no port, it is all of them.
Place = tuple[str, int | None]

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Older Pythons count most of this block as global.
_PROTOCOL_ASSIGNMENTS = IPv4Network("192.0.0.0/24")
_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")


@dataclass(frozen=True)
class AllowList:
    """An entry of `hosts` is a name, `*.` and a name, or an address, each with an optional port."""

    hosts: Collection[str]
    private_networks: Collection[Network] = ()

    def lists(self, host: str, port: int | None) -> bool:
        """With no port, this is whether every port of the host is listed."""
        return not self.ports_of(host).isdisjoint((None, port))

    def ports_of(self, host: str) -> set[int | None]:
        """The ports with which a host is listed. None stands for all of them."""
        return {
            port
            for name, port in map(split, self.hosts)
            if _same(host, name) or (name.startswith("*.") and not literal(host) and host.endswith(name[1:]))
        }

    def may_connect(self, address: Address, port: int) -> bool:
        """A listed name never opens a private address: whoever runs its DNS could point it anywhere."""
        address = _carried(address)
        if is_public(address) or any(address in network for network in self.private_networks):
            return True
        names = self._names(port)
        return any(_same(str(address), name) for name in names) or (
            address.is_loopback and "localhost" in names
        )

    def why_refused(self, host: str, address: Address, port: int) -> str:
        """Explain why `may_connect` refuses an address, and what would allow it."""
        spellings = {str(_carried(address)), *(["localhost"] if _carried(address).is_loopback else [])}
        if ports := sorted({each for name in spellings for each in self.ports_of(name) if each}):
            return (
                f"Port {port} of {host} is refused: the session's list has that address only with port "
                f"{', '.join(map(str, ports))}. "
                f"The workflow's `hosts` would need {joined(str(address), port)}."
            )
        where = "a private address" if literal(host) else f"at the private address {address}"
        return (
            f"{host} is {where}, which is refused. Only the workflow's "
            "`hosts` or the config's `private_addresses` can list that address."
        )

    def meant_by(self, entry: str) -> list[Place]:
        """The hosts and ports that a command gets by naming an entry. With no port, it means those listed."""
        host, port = split(entry)
        listed = self.ports_of(host)
        if port or None in listed:
            return [(host, port)]
        if listed:
            return [(host, each) for each in sorted(filter(None, listed))]
        # As in `entry_for`, a bare address must not open all its private ports.
        return [(host, None)] if entry_for(host, 443) == host else [(host, 443), (host, 80)]

    def _names(self, port: int) -> list[str]:
        return [name for name, only_port in map(split, self.hosts) if only_port in (None, port)]


def entry_for(host: str, port: int) -> str:
    """What an approval adds to the list. A bare address or `localhost` would open all its private ports."""
    if port in (80, 443) and not literal(host) and host != "localhost":
        return host
    return joined(host, port)


def joined(host: str, port: int | None) -> str:
    if port is None:
        return host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_host(text: str) -> bool:
    """Whether it is one name or address, in lower case and in ASCII."""
    return len(text) < 254 and "%" not in text and bool(literal(text) or _NAME.fullmatch(text))


def checked_entry(text: str) -> str:
    """An entry as someone wrote it, in its one spelling. Raises `ValueError` if it is not an entry."""
    name, port = split(text := text.strip())
    if re.search(r"[/\\@?#\s]", text) or port == 0 or not is_host(name.removeprefix("*.")):
        raise ValueError(
            'expected a host, such as "example.com" or "example.com:8443", with no scheme or path'
        )
    return joined(name, port)


def literal(host: str) -> Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = literal(host)
    return _carried(address).is_loopback if address else host == "localhost"


def is_public(address: Address) -> bool:
    address = _carried(address)
    if isinstance(address, IPv6Address):
        return address in _GLOBAL_UNICAST and address.is_global and not address.teredo
    return address.is_global and not address.is_multicast and address not in _PROTOCOL_ASSIGNMENTS


def _carried(address: Address) -> Address:
    """The IPv4 address that an IPv6 one stands for, if it does."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _same(host: str, name: str) -> bool:
    return (literal(host) or host) == (literal(name) or name)


def split(text: str) -> Place:
    """An entry's host and port. The host is empty if the entry cannot be read."""
    if literal(text):
        return text.lower(), None
    try:
        parts = urlsplit(f"//{text}")
        return (parts.hostname or "").rstrip(".").encode("idna").decode(), parts.port
    except ValueError:
        return "", None
