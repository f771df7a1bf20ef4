"""Errors whose text is meant for the peer. Any other exception stays in the log."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails


class MCPError(Exception):
    """A JSON-RPC error. Raise it in a handler to send it, and catch it around a client's call.

    Args:
        code: The JSON-RPC code. Codes from -32768 to -32000 are the protocol's; choose your own elsewhere.
        message: What the peer reads.
        data: Any JSON value that says more.

    Raises:
        TypeError: The code is not an integer.
    """

    is_public = True
    """Whether the client gets its text. False for errors that `MCPClient` raises, which describe another server."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        if not isinstance(code, int):
            raise TypeError(f"Use MCPError(code, message), where the code is an integer, not {code!r}")
        super().__init__(message)
        self.code = code
        self.message = str(message)
        self.data = data

    def __reduce__(self) -> tuple[Any, ...]:
        return _uninitialized, (type(self), self.args), self.__dict__  # subclasses take other arguments than `args`


def _uninitialized(kind: type[MCPError], args: tuple[Any, ...]) -> MCPError:
    return kind.__new__(kind, *args)


class FixedCode(MCPError):
    """An error whose class decides its code."""

    code: int
    """The JSON-RPC code."""

    def __init__(self, message: str, data: Any = None) -> None:
        super().__init__(self.code, message, data)


class ParseError(FixedCode):
    """The message is not JSON."""

    code = -32700


class InvalidRequest(FixedCode):
    """The message is JSON, but not a request that can be served."""

    code = -32600


class TooLarge(InvalidRequest):
    """The message is past `options.limits.message_bytes`."""

    def __init__(self, limit: int) -> None:
        super().__init__(f"The message is too large: options.limits.message_bytes is {limit}")


class NeedsStream(InvalidRequest):
    """The request is answered by a stream of messages, and the client takes only one."""


class MethodNotFound(FixedCode):
    """The server, or the client's revision, has no such method."""

    code = -32601


class InvalidParams(FixedCode):
    """Raise it in a handler when the client asked for something that makes no sense. The code is -32602.

    Args:
        message: What the client reads.
        data: Any JSON value that says more.
    """

    code = -32602


class IncompleteMeta(InvalidParams):
    """The request neither follows a handshake nor names its revision."""


class InternalError(FixedCode):
    """The fault is on this side."""

    code = -32603


class Unexpected(InternalError):
    """What the client is told in place of an exception that it must not read."""


class BadResult(InternalError):
    """The application produced something that cannot be sent. The client and the log both learn why."""


class ResourceNotFound(FixedCode):
    """Raise it in a reader when the URI names nothing. Each revision's client gets its own code for that.

    Args:
        message: What the client reads.
        data: A dict that says more. The URI is added to it.
    """

    code = -32002

    def __init__(self, message: str = "Resource not found", data: Any = None) -> None:
        super().__init__(message, data)


class ToolError(FixedCode):
    """A failure that the model should read. In a tool call it becomes a result with `is_error`, and elsewhere -32603.

    Args:
        message: What the model reads.
        data: Any JSON value that says more. A tool's result has no place for it.
    """

    code = -32603


class InvalidArguments(ToolError):
    """A tool's arguments do not fit its schema."""

    code = -32602


class HeaderMismatch(FixedCode):
    """An HTTP header contradicts the part of the message that it should repeat."""

    code = -32020


class MissingCapability(FixedCode):
    """The request needs something that the client has not declared."""

    code = -32021


class UnsupportedVersion(FixedCode):
    """The request names a revision that the server does not speak."""

    code = -32022


class Unavailable(FixedCode):
    """The server is stopping, or something that it needs is away. MCP has no code for this, so it is our own."""

    code = -31000


class LimitExceeded(FixedCode):
    """One of `options.limits` was passed. `limit` is its name."""

    code = -31001

    def __init__(self, what: str, limit: str, value: float) -> None:
        super().__init__(f"{what}: options.limits.{limit} is {value}", {"limit": limit, "value": value})
        self.limit = limit


class InsufficientScope(FixedCode):
    """The caller's token lacks scopes that signing in again could give it."""

    code = -31003

    def __init__(self, scopes: Iterable[str]) -> None:
        self.scopes = sorted(scopes)
        super().__init__(f"This needs the scopes: {' '.join(self.scopes)}", {"scopes": self.scopes})


def describe(error: ValidationError) -> str:
    """The first few faults, each after its field, and without the values that caused them."""
    if error.error_count() > 1000:  # pydantic would build every one of them
        return f"{error.error_count()} faults, too many to list"
    faults = error.errors(include_url=False, include_input=False)
    texts = (f"{'.'.join(filter(None, map(str, fault['loc'])))[:200]}: {_message(fault)}" for fault in faults)
    distinct = [*dict.fromkeys(texts)]  # a union's choices may fail alike
    fullest = [text for text, after in pairwise([*distinct, ""]) if not after.startswith(f"{text}, ")]
    return "; ".join(text.removeprefix(": ") for text in fullest[:5])


def _message(fault: ErrorDetails) -> str:
    if fault["type"] == "get_attribute_error":  # pydantic adds the exception's text, which may hold secrets
        return f"reading it raised {fault['ctx']['error'].partition(':')[0]}"
    return fault["msg"]


def no_such_method(name: str) -> MethodNotFound:
    """The same for a method that is unknown, switched off or not for this caller."""
    return MethodNotFound(f"The server has no method {name[:200]!r}")


def error_from(wire: Any) -> MCPError:
    """The error that a peer sent."""
    if isinstance(wire, dict) and type(wire.get("code")) is int:
        return MCPError(wire["code"], wire.get("message", ""), wire.get("data"))
    text = wire.get("message") if isinstance(wire, dict) else wire
    return InternalError(text if text and isinstance(text, str) else "The peer sent a malformed error", wire)
