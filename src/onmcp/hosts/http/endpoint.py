"""The way of an HTTP request: the checks, the body, the HTTP events, and then MCP or one of the server's routes."""

import asyncio
from collections.abc import Collection
from time import monotonic

from onmcp.addresses import METADATA_PATH
from onmcp.dispatch.base import log
from onmcp.engine.cancellation import is_cancellation
from onmcp.engine.core import Engine
from onmcp.engine.failures import GENERIC_MESSAGE, is_public, ungrouped
from onmcp.hosts.http import gate
from onmcp.hosts.http.events import HTTPEvents
from onmcp.hosts.http.exchange import JSON
from onmcp.hosts.http.messages import HTTPResponse
from onmcp.hosts.http.queueing import HTTPLoad
from onmcp.hosts.http.refusing import MCP_METHODS, refuse, sse_hint
from onmcp.hosts.http.routes import HTTPRoute, Routes
from onmcp.hosts.http.statuses import HTTPError
from onmcp.hosts.http.streamable import StreamableHTTP
from onmcp.hosts.http.streaming import StreamingExchange
from onmcp.protocol.codec import SMALL_BYTES, encode
from onmcp.protocol.errors import BadResult, InternalError, LimitExceeded, MCPError, TooLarge


class _EarlyAnswer(Exception):
    """Ends a request before it reaches MCP or a route, as a preflight's answer does."""

    def __init__(self, status: int, body: bytes = b"", content_type: bytes = JSON) -> None:
        self.response = status, body, content_type


class Endpoint:
    """Serves the exchanges of one host.

    Args:
        server: Whose HTTP events it fires.
        engine: Which serves the messages.
        routes: The application's own paths.
        path: Where it answers. None is anywhere.
        own_names: The names that a host which listens beyond loopback accepts in the Host header.
    """

    def __init__(
        self,
        server: HTTPEvents,
        engine: Engine,
        routes: Routes,
        path: str | None = None,
        own_names: Collection[str] = (),
    ) -> None:
        self.server = server
        self.load = HTTPLoad(server.options.limits, server.observer_backlog)
        self._mcp = StreamableHTTP(server, engine, self.load)
        self._options, self._authentication = server.options, server.options.authentication
        self._on_http_request = server.on_http_request
        self._path = None if path is None else path.rstrip("/")
        self._own_names = own_names
        self._routes = routes
        self._in_routes: set[StreamingExchange] = set()
        if self._path is not None and any(route.path.rstrip("/") == self._path for route in routes):
            raise ValueError(f"{path} is the MCP endpoint, so it cannot have a route")
        self._has_warned_of_stream = False
        self._half_received = 0  # the bytes of bodies that have yet to end

    async def serve(self, exchange: StreamingExchange) -> None:
        """Answer one exchange. Await it in a task of its own."""
        try:
            authenticates = self.server.authenticates
            route = self._screen(exchange, authenticates)
            if route is not None and route.public:
                authenticates = False
            if not exchange.is_complete and not await self._receive_body(exchange, authenticates):
                return
            exchange.join_body()
            if self._on_http_request.handlers:
                await self._let_handlers_answer(exchange, route)
            if authenticates:
                exchange.principal = await exchange.authenticate()
                exchange.granted = exchange.principal.scopes

            if route is not None:
                await self._serve_route(exchange, route)
            elif exchange.method == "POST":
                await self._mcp.post(exchange)
            else:
                await self._mcp.get_or_delete(exchange)
        except _EarlyAnswer as answer:
            await exchange.respond(*answer.response)
        except BaseException as error:  # whatever an HTTP event's handler raises, the client is owed a response
            if exchange.is_answered_despite(error):
                return
            if exchange.has_started or (exchange.is_gone and is_cancellation(error)):
                raise
            await self.fail(exchange, ungrouped(error))

    async def fail(self, exchange: StreamingExchange, error: BaseException) -> None:
        """Answer with an error. The text of one that is not meant for clients goes to the log instead."""
        if isinstance(error, MCPError) and is_public(error):
            try:
                await refuse(exchange, error)
                return
            except BadResult as fault:  # its data is not JSON
                error = fault
        self.server.report_exception(error)
        await refuse(exchange, InternalError(GENERIC_MESSAGE), status=500)

    async def close(self) -> None:
        """End streams and sessions, and answer the calls that are running. Later requests are served as usual."""
        self.end_streams()
        deadline = monotonic() + self._options.limits.stop_seconds
        await self.load.wind_down(self._options.limits.stop_seconds)
        self.load.refuse_stalled()
        while (self._in_routes or self.load.has_queued) and monotonic() < deadline:
            await asyncio.sleep(0.005)
            self.load.refuse_stalled()
        self.load.is_stalled = False
        self._mcp.end_sessions()

    def end_streams(self) -> None:
        """End the responses that would stay open."""
        self._mcp.end_streams()
        self.load.end_streams()

    def _screen(self, exchange: StreamingExchange, authenticates: bool) -> HTTPRoute | None:
        """The checks that need only the head. Returns the route that the request is for, or None if it is for MCP."""
        fields, is_elsewhere = exchange.fields, exchange.path != self._path
        routes = self._routes_of(exchange) if is_elsewhere and self._routes else None
        host, route = fields.get(b"host", b""), routes.get(exchange.method) if routes else None
        if not (route and route.public and gate.is_nameless(host)):
            gate.check_host(host, self._options, self._own_names)
        if b"origin" in fields and gate.check_origin(fields[b"origin"], self._options, _is_preflight(exchange)):
            _add_cors(exchange, routes)
        if is_elsewhere and not routes:
            self._check_path(exchange)
        if not authenticates and not self._authentication.allow_anonymous:
            gate.check_peer(exchange.address, fields)
        if routes and route is None:
            exchange.add_header("allow", ", ".join(sorted(routes)))
            raise _EarlyAnswer(405)
        return route

    def _routes_of(self, exchange: StreamingExchange) -> dict[str, HTTPRoute]:
        is_metadata = METADATA_PATH in exchange.path and self._authentication.oauth is not None
        return {} if is_metadata or exchange.path.rstrip("/") == self._path else self._routes.at(exchange.route_path)

    def _check_path(self, exchange: StreamingExchange) -> None:
        if METADATA_PATH in exchange.path:
            if (oauth := self._authentication.oauth) is None:
                raise HTTPError("This server does not use OAuth", 404)
            raise _EarlyAnswer(200, encode(oauth.metadata))
        if self._path is not None and exchange.path.rstrip("/") != self._path:
            raise HTTPError(f"The MCP endpoint is {self._path or '/'}{sse_hint(exchange)}", 404)

    async def _receive_body(self, exchange: StreamingExchange, authenticates: bool) -> bool:
        """False if the client left before the body ended."""
        limits, held, counted = self.load.limits, 0, 0
        declared = int(exchange.fields.get(b"content-length", b"-1").lstrip(b"0") or 0)  # `int` refuses many digits
        if authenticates and not 0 <= declared <= SMALL_BYTES and not self._on_http_request.handlers:
            await gate.check_credentials(self._authentication, exchange.headers)  # strangers get no buffer
        try:
            while not exchange.is_complete and not exchange.is_gone:
                arrived, counted = sum(map(len, exchange.chunks[counted:])), len(exchange.chunks)
                held += arrived
                self._half_received += arrived
                if max(declared, held) > limits.message_bytes:
                    raise TooLarge(limits.message_bytes)
                if held > SMALL_BYTES and self._half_received > limits.buffered_bytes:
                    raise LimitExceeded("Too many half-sent requests", "buffered_bytes", limits.buffered_bytes)
                await exchange.receive()
        finally:
            self._half_received -= held
        return exchange.is_complete

    async def _let_handlers_answer(self, exchange: StreamingExchange, route: HTTPRoute | None) -> None:
        await exchange.fire(self._on_http_request, early := HTTPResponse())
        answers = early.handled or early.code >= 400
        if answers and route is None and self._mcp.opens_stream(exchange):
            self._warn_of_answered_stream(early.code)
            if early.code < 400:  # a page meant for browsers, which would end this client's notifications
                early, answers = HTTPResponse(), False
        answer = exchange.adopt(early)
        if answers:
            raise _EarlyAnswer(*answer)

    def _warn_of_answered_stream(self, code: int) -> None:
        if (code < 400 or code in (404, 405)) and not self._has_warned_of_stream:
            self._has_warned_of_stream = True
            log.warning(
                "on_http_request answered the GET with which a client opens its stream. %s. "
                'Serve pages of your own with @server.route("/path")',
                "The stream was opened instead" if code < 400 else "That client gets no notifications",
            )

    async def _serve_route(self, exchange: StreamingExchange, route: HTTPRoute) -> None:
        if self.server.managed_lifespan is not None:
            self.server.managed_lifespan.check()
        request, response = exchange.request, HTTPResponse()
        request.path_params = route.match(exchange.route_path) or {}
        self._in_routes.add(exchange)
        try:
            await exchange.fire(route.on_route, response)
        finally:
            self._in_routes.discard(exchange)
        await exchange.respond(*exchange.adopt(response))


def _is_preflight(exchange: StreamingExchange) -> bool:
    return exchange.method == "OPTIONS" and b"access-control-request-method" in exchange.fields


def _add_cors(exchange: StreamingExchange, routes: Collection[str] | None) -> None:
    """Add the headers for a listed origin. They alone answer a preflight."""
    exchange.add_header("access-control-allow-origin", exchange.header(b"origin") or "")
    exchange.add_header("access-control-expose-headers", "mcp-session-id, www-authenticate, retry-after")
    exchange.add_header("vary", "origin")
    if exchange.method == "OPTIONS":
        exchange.add_header("access-control-allow-methods", ", ".join(sorted(routes)) if routes else MCP_METHODS)
        exchange.add_header("access-control-allow-headers", exchange.header(b"access-control-request-headers") or "")
        exchange.add_header("access-control-max-age", "600")
        raise _EarlyAnswer(204)
