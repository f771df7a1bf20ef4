"""One HTTP request and its response, whichever server carries them."""

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from onmcp.dispatch.base import Job, current_caller
from onmcp.dispatch.loop import running_loop
from onmcp.engine.cancellation import is_cancellation
from onmcp.engine.link import Link
from onmcp.engine.load import STOPPING
from onmcp.engine.refusals import ERROR_STATUSES
from onmcp.events import Event
from onmcp.hosts.http import gate
from onmcp.hosts.http.events import HTTPEvents
from onmcp.hosts.http.messages import CustomHeaders, Headers, HTTPRequest, HTTPResponse
from onmcp.hosts.http.queueing import HTTPLoad
from onmcp.hosts.http.statuses import HTTPError
from onmcp.hosts.wire import WireMessage
from onmcp.options import Principal
from onmcp.protocol.codec import SMALL_BYTES
from onmcp.protocol.errors import TooLarge, Unavailable

JSON = b"application/json"

_PIECE_BYTES = 1 << 19
_FRAMING_HEADERS = ("content-length", "transfer-encoding", "connection")


class Exchange(Link):
    """An adapter subclasses it. It fills `chunks` and `is_complete`, and writes the four methods that do I/O."""

    has_status = True
    load: HTTPLoad

    is_complete = False
    """Whether the whole body is in `chunks`."""
    needs_drain = True
    """Whether `drain` has anything to wait for after `send`."""
    has_started = False
    """Whether the response's head has gone."""
    body = b""
    target = b""
    """The request's URL as it was sent, or at least its query with the question mark."""
    root_path = ""
    """Where an ASGI application is mounted."""
    reason = b""
    """In place of the status's usual phrase. ASGI has no way to send it."""
    extra_headers: tuple[tuple[bytes, bytes], ...] = ()

    # While an HTTP event's handlers run, the exchange is their caller.
    job: Job | None = None
    size = 0
    _is_reported = False
    _was_turned_away = False  # by the application's thread, so no more of its handlers are tried

    def __init__(self, server: HTTPEvents, method: str, path: str, fields: dict[bytes, bytes]) -> None:
        self.server = server
        self.method = method
        self.path = path
        self.fields = fields
        """The headers, by name in lower case. Repeated ones are joined, so that no check sees only one of them."""
        self.chunks: list[bytes] = []

    async def receive(self) -> None:
        """Wait until `chunks` has grown, the body is complete, or the client is gone."""
        raise NotImplementedError

    def send(self, status: int, content_type: bytes, length: int | None, body: bytes) -> None:
        """Send the head with `extra_headers`, and the body or the start of it. A stream has no `length`."""
        raise NotImplementedError

    def write(self, data: bytes, more: bool) -> None:
        """Send more of the body."""
        raise NotImplementedError

    async def drain(self) -> None:
        """Return once the client is ready for more, or gone."""
        raise NotImplementedError

    @property
    def headers(self) -> Headers:
        """The request's headers, as handlers get them."""
        return Headers(self.fields)

    @property
    def route_path(self) -> str:
        """The path as the server's routes see it: without the prefix of an application around them."""
        return self.path

    @cached_property
    def request(self) -> HTTPRequest:
        """The request, as the HTTP events' handlers get it."""
        return HTTPRequest(self.method, self.path, self.headers, self.address, self.body, self.target)

    def is_answered_despite(self, error: BaseException) -> bool:
        """Whether it is a `GeneratorExit` that has had its response. Python raises that anew in each caller."""
        return isinstance(error, GeneratorExit) and self.has_started and running_loop() is self.loop

    def join_body(self) -> None:
        """Make `body` of the chunks. Raises `TooLarge` past `options.limits.message_bytes`."""
        self.body, self.chunks = b"".join(self.chunks), []
        if len(self.body) > (limit := self.load.limits.message_bytes):
            raise TooLarge(limit)

    def header(self, name: bytes) -> str | None:
        """A request header, by its name in lower case."""
        value = self.fields.get(name)
        return None if value is None else value.decode("latin-1")

    def add_header(self, name: str, value: str) -> None:
        """Add a header to the response."""
        self.extra_headers += ((name.encode(), value.encode("latin-1")),)

    async def authenticate(self) -> Principal:
        """Who is calling. Raises unless the request passes every check that is set."""
        server, request = self.server, self.request
        principal = await gate.check_credentials(server.options.authentication, request.headers)
        if server.on_authenticate.handlers:
            request.principal, verdict = principal, HTTPResponse()
            await self.fire(server.on_authenticate, verdict)
            if verdict.code in ERROR_STATUSES:
                raise HTTPError("The request was refused", verdict.code)
            principal = verdict.principal
        if principal is None or (principal.expires_at is not None and principal.expires_at <= time.time()):
            raise gate.Unauthorized(request.headers)
        request.principal = principal
        return principal

    async def fire(self, event: Event[HTTPRequest, HTTPResponse], response: HTTPResponse) -> None:
        """Run the handlers of an HTTP event.

        Raises:
            LimitExceeded: Too many requests that have yet to be authenticated wait for the application's thread.
            Unavailable: That thread will not run them, because the host is stopping or the application has closed.
        """
        response.is_given = True
        token = current_caller.set(self)  # so that a handler which stops the host does not wait for itself
        try:
            if self.needs_application(event):
                await self._fire_on_application(event, response)
            else:
                await event.fire(self.request, response)
        finally:
            current_caller.reset(token)

    def needs_application(self, event: Event[...]) -> bool:
        """Whether a handler of the event runs on the application's own thread."""
        usual = self.server.dispatcher_for(event)
        return any(not each.is_async and (each.dispatcher or usual).on_application_thread for each in event.handlers)

    async def _fire_on_application(self, event: Event[HTTPRequest, HTTPResponse], response: HTTPResponse) -> None:
        is_admitted = self.principal is not None or hasattr(self, "session")
        size = None if is_admitted else len(self.body)
        if size is not None and (refusal := self.load.refusal(size)):
            if not await self._has_credentials():  # so that strangers cannot lock out those who have a key
                self._was_turned_away = True
                raise refusal
            size = None
        if self.load.is_stalled:
            self._was_turned_away = True
            raise Unavailable(STOPPING)
        with self.load.place(self, size):
            try:
                await event.fire(self.request, response)
            except Unavailable:
                self._was_turned_away = self.job is not None and not self.job.started
                raise

    async def _has_credentials(self) -> bool:
        with suppress(gate.Unauthorized):
            return await gate.check_credentials(self.server.options.authentication, self.headers) is not None
        return False

    def adopt(self, response: HTTPResponse) -> tuple[int, bytes, bytes]:
        """Take over a handler's headers, and return its status, body and content type.

        Raises:
            ValueError: They cannot be sent.
        """
        headers = CustomHeaders()
        headers.update(response.custom_headers)  # which checks them, should a handler have assigned a dict
        headers.setdefault("content-type", response.content_type)
        if not 200 <= (status := int(response.code)) <= 599 or not isinstance(response.body, bytes):
            raise ValueError("An HTTP response needs a code from 200 to 599, and bytes as its body")
        content_type = headers.pop("content-type").strip().encode()
        self.extra_headers = tuple(pair for pair in self.extra_headers if pair[0].decode() not in headers)
        for name in (name for name in headers if name not in _FRAMING_HEADERS):
            self.add_header(name, headers[name].strip())
        return status, b"" if status in (204, 304) else response.body, content_type

    async def respond(
        self, status: int, body: bytes = b"", content_type: bytes = JSON, *, stream: bool = False
    ) -> None:
        """Send a whole response or, with `stream`, the head of one that `carry` goes on with."""
        server = self.server
        if server.on_http_response.handlers and not self._was_turned_away:
            status, body, content_type = await self._let_handlers_edit(status, body, content_type, stream)
        self.has_started = True
        if server.on_wire_message.handlers:
            self.report(status, () if stream else (body,))
        if stream:
            self.send(status, content_type, None, b"")
        elif len(body) <= SMALL_BYTES:
            self.send(status, content_type, len(body), body)
        else:
            self.send(status, content_type, len(body), b"")
            await self.carry(body, more=False)
        if self.needs_drain:
            await self.drain()

    def report(self, status: int | None = None, messages: Iterable[bytes] = ()) -> None:
        """Fire `on_wire_message` for the request, the first time, and for these parts of the response."""
        notify, session = self.server.on_wire_message.notify, getattr(self, "session", None)
        if not self._is_reported:
            self._is_reported = True
            notify(WireMessage("in", self.body, session, self.request))
        for message in messages:
            notify(WireMessage("out", message, session, self.request, status))

    async def carry(self, data: bytes, more: bool) -> None:
        """Send more of the body. A large part goes in pieces, which shows whether the client is reading."""
        if len(data) <= SMALL_BYTES:
            self.write(data, more)
            await self.drain()
            return
        caller = self.caller if hasattr(self, "session") else self.address  # an HTTP event may answer before that
        with self.load.memory.sending(caller, len(data)) as unsent:
            for end in range(_PIECE_BYTES, len(data) + _PIECE_BYTES, _PIECE_BYTES):
                self.write(data[end - _PIECE_BYTES : end], more or end < len(data))
                await self.drain()
                unsent.progress()

    async def _let_handlers_edit(
        self, status: int, body: bytes, content_type: bytes, stream: bool
    ) -> tuple[int, bytes, bytes]:
        response, former_headers = HTTPResponse(), self.extra_headers
        response.code, response.body, response.content_type = status, body, content_type.decode()
        try:
            response.custom_headers.update((name.decode(), value.decode("latin-1")) for name, value in former_headers)
            await self.fire(self.server.on_http_response, response)
            if stream and response.code in (204, 304):
                raise ValueError(f"An event stream cannot have the code {response.code}, which allows no body")
            self.extra_headers = ()
            return self.adopt(response)
        except BaseException as error:  # the request has run, so its reply goes all the same
            if self.is_gone and is_cancellation(error):
                raise
            if not self._was_turned_away:
                self.server.report_exception(error)
            self.extra_headers = former_headers
            return status, body, content_type
