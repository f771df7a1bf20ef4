"""One HTTP/1.1 connection, as an asyncio protocol.

Requests are served one at a time, in order. Little is read ahead of what the endpoint has asked for. A fault in the
input, or a response to a request that has not ended, closes the connection once the requests before it are answered.
"""

import asyncio
from contextvars import Context
from time import monotonic
from typing import Protocol, cast

from onmcp.engine.load import STOPPING
from onmcp.hosts.http.endpoint import Endpoint
from onmcp.hosts.http.flow import Flow
from onmcp.hosts.http.requests import RequestParser
from onmcp.hosts.http.responses import SocketExchange, refusal
from onmcp.hosts.http.statuses import HTTPError
from onmcp.protocol.codec import SMALL_BYTES
from onmcp.protocol.errors import LimitExceeded, MCPError

KEEP_ALIVE_SECONDS = 75  # longer than clients and proxies keep theirs, or they would reuse one just as it closes

_READ_AHEAD_BYTES = 2 * SMALL_BYTES


class Listener(Protocol):
    """What a connection needs of the service that accepted it."""

    endpoint: Endpoint

    def opened(self, connection: "HTTPConnection") -> None:
        """It may refuse the connection, or shut it down."""

    def closed(self, connection: "HTTPConnection", task: asyncio.Task[None] | None) -> None:
        """`task` may still be serving the last request."""


class HTTPConnection(asyncio.Protocol):
    """Gives the endpoint each request that arrives, within the limits on a client's pace."""

    def __init__(self, listener: Listener, loop: asyncio.AbstractEventLoop) -> None:
        self._listener, self._endpoint, self._loop = listener, listener.endpoint, loop
        self._task: asyncio.Task[None] | None = None  # serves the first of the parser's exchanges
        self._input_has_ended = False

    # What asyncio calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)  # uvloop's are no subclasses
        self._flow = Flow(self.transport, self._loop)
        self._requests = RequestParser(self._endpoint, self._flow)
        self._listener.opened(self)
        if transport.get_extra_info("peername") is None:  # it has been reset already, and would pass for a stranger
            self._close(linger=False)

    def data_received(self, data: bytes) -> None:
        if self._flow.closing_since is not None:
            self._flow.active_at = monotonic()
            return
        self._requests.feed(data)
        if self._task is not None:
            self._flow.wake_reader()
        self._advance()

    def eof_received(self) -> bool:
        """Whether to stay open, for a client that may have closed only its own half. TLS transports cannot."""
        if self._task is None or self._requests.exchanges[0].stays_open or not self.transport.can_write_eof():
            return False
        self._input_has_ended = True
        self._advance()
        self._requests.exchanges[0].probe()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._requests.stop()
        self._flow.closing_since = monotonic()
        if self._task is not None:
            self._requests.exchanges[0].hang_up()
        self._flow.set_congested(False)
        self._listener.closed(self, self._task)

    def pause_writing(self) -> None:
        self._flow.set_congested(True)

    def resume_writing(self) -> None:
        self._flow.set_congested(False)

    # What the service calls.

    def refuse(self, fault: MCPError) -> None:
        """Read no more requests. Answer those that are complete, then send the fault and close."""
        self._requests.stop(fault)
        self._advance()

    def shut_down(self) -> None:
        """Finish the request that is being served, refuse one that is half here, and close."""
        exchanges = self._requests.exchanges
        if exchanges and exchanges[0].is_complete:
            exchanges[0].keeps_alive = False
        elif exchanges:
            self.refuse(HTTPError(STOPPING, 503))
        elif self._flow.closing_since is None:
            self._close(linger=False)

    def check_pace(self, now: float) -> None:
        """Drop a client that dawdles. The service calls this about once a second."""
        requests, flow, limits = self._requests, self._flow, self._endpoint.load.limits
        flow.check_pace(now, limits)
        if requests.receiving_since is None:
            if self._task is None and now - flow.active_at > KEEP_ALIVE_SECONDS:
                self._close(linger=False)
        elif flow.is_paused or len(requests.exchanges) > 1:  # the wait is ours
            requests.receiving_since = now
        elif now - requests.receiving_since > limits.receive_seconds:
            self.refuse(LimitExceeded("The request arrived too slowly", "receive_seconds", limits.receive_seconds))

    def _advance(self) -> None:
        """Do what the input so far calls for."""
        requests, flow = self._requests, self._flow
        if self._input_has_ended and not requests.unparsed:
            requests.stop(HTTPError("The request ended before its body did", 400) if requests.receiving else None)
        if self._task is None:
            if requests.exchanges and not requests.exchanges[0].is_gone:
                self._task = self._loop.create_task(self._serve(requests.exchanges[0]), context=Context())
                if self._input_has_ended:
                    requests.exchanges[0].probe()
            elif requests.fault is not None or self._input_has_ended:
                if requests.fault is not None and flow.closing_since is None:
                    flow.write(refusal(requests.fault))
                self._close(linger=True)
                return
        if requests.unparsed or requests.receiving or flow.is_paused:
            unasked = requests.receiving.unasked_bytes if requests.receiving else 0
            flow.set_paused(len(requests.unparsed) + unasked > _READ_AHEAD_BYTES)

    async def _serve(self, exchange: SocketExchange) -> None:
        requests, flow = self._requests, self._flow
        try:
            await self._endpoint.serve(exchange)
        except BaseException as error:
            if not exchange.is_answered_despite(error):  # the response is incomplete, and only closing can say so
                self.transport.abort()
                raise
        requests.exchanges.popleft()
        self._task, flow.active_at = None, monotonic()
        if flow.closing_since is not None:
            return
        if exchange.keeps_alive or (exchange.is_gone and not exchange.is_complete):  # the fault answers a broken one
            if requests.unparsed:
                requests.feed(b"")
            if requests.exchanges or requests.fault or flow.is_paused or self._input_has_ended:
                self._advance()
        else:
            self._close(linger=not exchange.is_complete or bool(requests.exchanges or requests.fault))

    def _close(self, linger: bool) -> None:
        self._requests.stop()
        self._flow.close(linger and not self._input_has_ended)
