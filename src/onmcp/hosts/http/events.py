"""The events of HTTP requests."""

from functools import partial
from typing import Any

from onmcp.engine.refusals import ERROR_STATUSES, returned_refusal
from onmcp.events import NOTHING, event
from onmcp.hosts.http.messages import HTTPRequest, HTTPResponse
from onmcp.hosts.http.statuses import HTTPError
from onmcp.hosts.wire import WireEvents


def _check_value(name: str, status_of_false: int, value: object) -> None:
    """False or an error code refuses here as in a guard, with an HTTP status."""
    if isinstance(value, HTTPResponse) and value.is_given:
        return
    if refusal := returned_refusal(value, name, status_of_false):
        raise HTTPError(refusal.message, refusal.code) if refusal.code in ERROR_STATUSES else refusal


class HTTPEvents(WireEvents):
    """The events that a server fires for each HTTP request, whichever host carries it."""

    @property
    def authenticates(self) -> bool:
        """Whether HTTP requests must pass a check: a key, a custom header, OAuth or `on_authenticate`."""
        return self.options.authentication.has_checks or bool(self.on_authenticate.handlers)

    def do_http_request(self, request: HTTPRequest, response: HTTPResponse, /) -> Any:
        """An HTTP request has arrived, before authentication. Set `response.handled` to answer it yourself."""
        return NOTHING

    def do_authenticate(self, request: HTTPRequest, response: HTTPResponse, /) -> Any:
        """Set `response.principal` to let the request in."""
        return NOTHING

    def do_http_response(self, request: HTTPRequest, response: HTTPResponse, /) -> Any:
        """A response, or a stream's head, is about to be sent."""
        return NOTHING

    on_http_request = event(do_http_request, check_returned=partial(_check_value, "on_http_request", 403))
    """An HTTP request has arrived, before authentication. Set `response.handled` to answer it yourself.

    The GET that opens a session's stream can only be refused, with a code from 400 up.
    Handlers take `(request, response)`.
    """
    on_authenticate = event(do_authenticate, check_returned=partial(_check_value, "on_authenticate", 401))
    """Set `response.principal` to let the request in. Handlers take `(request, response)`."""
    on_http_response = event(do_http_response)
    """A response, or a stream's head, is about to be sent. Handlers take `(request, response)`."""
