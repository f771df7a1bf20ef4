"""What a handler returns is ignored, unless it looks like a refusal. Then the request fails, to be safe."""

from onmcp.options import Principal
from onmcp.protocol.errors import MCPError
from onmcp.protocol.foreign import class_names
from onmcp.protocol.results import Result

ERROR_STATUSES = range(400, 600)
_JSON_RPC_CODES = range(-32768, -31999)
_HTTP_RESPONSES = {"onmcp": "HTTPResponse", "starlette": "Response", "werkzeug": "Response"}
_ADVICE = "raise MCPError(403, reason) to refuse, or return None to allow"


def check_handler_value(value: object) -> None:
    """Raise an exception or its class that was returned, and TypeError for a result, which would be lost."""
    if isinstance(value, Exception) or (isinstance(value, type) and issubclass(value, Exception)):
        raise value
    if isinstance(value, Result):
        raise TypeError("A handler returned a result; fill in response.result in the method's own event, or raise")


def check_guard_value(value: object) -> None:
    """The same, and False or an error code refuses too. A reason, alone or as in `"No", 403`, must not pass."""
    if any(isinstance(part, str | bytes) and not isinstance(part, Principal) for part in _parts(value)):
        raise TypeError(f"A handler of on_request returned text; {_ADVICE}")
    raise_refusal("on_request", value)


def raise_refusal(event: str, value: object) -> None:
    """Raise the `returned_refusal`, if there is one."""
    if refusal := returned_refusal(value, event):
        raise refusal


def returned_refusal(value: object, event: str, code_of_false: int = 403) -> MCPError | None:
    """The error that False or an error code stands for, or None.

    Raises:
        TypeError: It is an HTTP response, ours or a web framework's, which would be lost.
        Exception: As `check_handler_value` does.
    """
    check_handler_value(value)
    for part in (parts := _parts(value)):
        if any(name in class_names(type(part), (package,)) for package, name in _HTTP_RESPONSES.items()):
            raise TypeError(f"A handler of {event} returned its own {type(part).__name__}; {_ADVICE}")
        if isinstance(part, int) and (int(part) in ERROR_STATUSES or int(part) in _JSON_RPC_CODES):
            return MCPError(int(part), f"The request was refused: a handler of {event} returned {int(part)}")
    return MCPError(code_of_false, "The request was refused") if any(map(_is_false, parts)) else None


def _is_false(part: object) -> bool:
    return part is False or (class_names(type(part), ("numpy",))[:1] in (["bool"], ["bool_"]) and not part)


def _parts(value: object) -> tuple[object, ...]:
    return value if isinstance(value, tuple) else (value,)
