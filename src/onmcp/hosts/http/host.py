"""The component that listens on a port."""

import socket
from collections.abc import Callable
from contextlib import ExitStack
from ipaddress import ip_address
from os import PathLike
from typing import TYPE_CHECKING, TypedDict

from onmcp.hosts.base import Host, Service
from onmcp.options import WAYS_TO_OPEN, Authentication

if TYPE_CHECKING:
    from ssl import SSLContext

    from onmcp.server import MCPServer

File = str | PathLike[str]


class HTTPSettings(TypedDict, total=False):
    """The keywords of `HTTPHost`."""

    host: str
    port: int
    endpoint: str
    certificate: File | None
    key: File | None
    key_password: str | None


class HTTPHost(Host):
    """Serves Streamable HTTP. A changed setting applies at the next start.

    Args:
        server: The server to serve.
        host: The address to listen on. Beyond loopback, starting raises `PermissionError` unless a check is set.
        port: The port. 0 picks a free one.
        endpoint: The path that it answers at.
        certificate: A PEM file with the certificate chain. It turns TLS on.
        key: A PEM file with the private key, unless the certificate's file holds it.
        key_password: For an encrypted key.
    """

    host: str
    """The address to listen on."""
    port: int
    """After a start on port 0, the port that the system chose."""
    endpoint: str
    """The path that it answers at."""
    certificate: File | None
    """A PEM file with the certificate chain, or None for plain HTTP."""
    key: File | None
    """A PEM file with the private key."""
    key_password: str | None
    """The password of an encrypted key."""

    _listening_url: str | None = None

    def __init__(
        self,
        server: "MCPServer",
        host: str = "127.0.0.1",
        port: int = 8000,
        endpoint: str = "/mcp",
        *,
        certificate: File | None = None,
        key: File | None = None,
        key_password: str | None = None,
    ) -> None:
        if not isinstance(host, str):
            raise TypeError(f"The second argument is the host's name; use port={host!r}")
        super().__init__(server)
        self.host, self.port, self.endpoint = host, port, endpoint
        self.certificate, self.key, self.key_password = certificate, key, key_password

    @property
    def url(self) -> str:
        """The address to give a client on this machine. While the host listens, changed settings do not alter it."""
        return self._listening_url or self._configured_url

    @property
    def _configured_url(self) -> str:
        host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        authority = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        return f"{'https' if self.certificate else 'http'}://{authority}{self._path}"

    @property
    def _path(self) -> str:
        return "/" + self.endpoint.strip().lstrip("/")

    async def open(self, finished: Callable[[], None]) -> Service:
        """Listen on the port. Applications call `start` instead."""
        from onmcp.hosts.http.endpoint import Endpoint
        from onmcp.hosts.http.listening import bind
        from onmcp.hosts.http.service import HTTPService

        if type(self.port) is not int or not 0 <= self.port <= 65535:
            raise ValueError(f"The port is an integer from 0 to 65535, not {self.port!r}")
        tls = self._tls()
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        address = socket.getaddrinfo(self.host or None, self.port, family, socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        exposed = not ip_address(address[0][4][0]).is_loopback
        with ExitStack() as undo:
            if exposed:
                self._insist_on_checks(undo)
            listener = undo.enter_context(bind(address[0][4], family))
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio skips it on a socket of ours
            own_names = {self.host.lower() or "0.0.0.0"} if exposed else ()
            service = HTTPService(
                Endpoint(self.server, self.server.mcp_engine, self.server.http_routes, self._path, own_names)
            )
            port = listener.getsockname()[1]
            await service.listen(listener, tls)
            self.port = port
            self._listening_url = self._configured_url
            undo.callback(setattr, self, "_listening_url", None)
            service.undo.enter_context(undo.pop_all())
        return service

    def _insist_on_checks(self, undo: ExitStack) -> None:
        """Now, and at every change for as long as the host listens."""
        settings, authenticating = self.server.options.authentication, self.server.on_authenticate

        def insist(proposed: Authentication, has_handler: bool) -> None:
            if not (proposed.has_checks or has_handler or proposed.allow_anonymous):
                cause = f"Listening on {self.host!r} reaches beyond this machine, so it needs authentication"
                raise PermissionError(f"{cause}: {WAYS_TO_OPEN}")

        def watcher(proposed: Authentication) -> None:
            insist(proposed, bool(authenticating.handlers))

        def veto() -> None:
            insist(settings, False)

        watcher(settings)
        settings.watchers.add(watcher)
        authenticating.vetoes.append(veto)
        undo.callback(settings.watchers.discard, watcher)
        undo.callback(authenticating.vetoes.remove, veto)

    def _tls(self) -> "SSLContext | None":
        if self.certificate is None:
            if self.key is not None:
                raise ValueError("A key needs a certificate")
            return None
        import ssl

        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.certificate, self.key, lambda: self.key_password or "")
        except OSError as error:
            raise OSError(f"Cannot load the certificate {self.certificate} with the key {self.key}: {error}") from error
        return context
