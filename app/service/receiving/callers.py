"""Where the service listens, and whom it admits."""

import socket
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from pgssd.app.service.network import ae_title
from pgssd.app.service.tls import Tls
from pgssd.errors import Refusal


@dataclass(frozen=True)
class Caller:
    """`host` is an address, a network or a name. A name is looked up at each call, since containers move."""

    title: str
    host: str | None

    @classmethod
    def parse(cls, text: str) -> "Caller":
        title, at, host = text.partition("@")
        try:
            if at and (not host or "/" in host or ":" in host):
                ip_network(host, strict=False)
        except ValueError:
            raise Refusal(
                f"--allow {text} has no valid host. Give a name, an address or a network, without a port."
            ) from None
        return cls(ae_title(title, "--allow"), host or None)

    def calls_from(self, address: str) -> bool:
        if self.host is None:
            return True
        if "/" in self.host:
            return _plain(address) in ip_network(self.host, strict=False)
        return _plain(address) in _addresses(self.host)


@dataclass(frozen=True)
class Listener:
    address: str
    port: int
    callers: tuple[Caller, ...]
    context: ssl.SSLContext | None

    @classmethod
    def of(cls, host: str, port: int, allow: Iterable[str], tls: Tls) -> "Listener":
        if not (addresses := _addresses(host)):
            raise Refusal(f"--listen {host} is no address. Give one of this host's, or 0.0.0.0 for all of them.")
        address, callers = min(addresses, key=lambda one: one.version), tuple(map(Caller.parse, allow))
        if not (address.is_loopback or callers):
            raise Refusal(f"Other hosts can reach {host}. Name each one that may send with --allow AET@HOST.")
        return cls(str(address), port, callers, tls.server_context())

    def admits(self, title: str, address: str) -> bool:
        return not self.callers or any(one.title == title.strip() and one.calls_from(address) for one in self.callers)


def _addresses(host: str) -> list[IPv4Address | IPv6Address]:
    try:
        return [_plain(str(found[4][0])) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, ValueError):
        return []


def _plain(text: str) -> IPv4Address | IPv6Address:
    address = ip_address(text)
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address
