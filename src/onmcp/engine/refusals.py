"""What a handler returns is ignored, unless it looks like a refusal. Then the request fails, to be safe."""

from onmcp.options import Principal
from onmcp.protocol.errors import MCPError
from onmcp.protocol.foreign import class_names
from onmcp.protocol.results import Result

ERROR_STATUSES = range(400, 600)
_JSON_RPC_CODES = range(-32768, -31999)


def check_handler_value(value: object) -> None:
    """Raise an exception or its class that was returned, and TypeError for a result, which would be lost."""
    if isinstance(value, Exception) or (isinstance(value, type) and issubclass(value, Exception)):
        raise value
    if isinstance(value, Result):
        raise TypeError("A handler returned a result; fill in response.result in the method's own event, or raise")


def check_guard_value(value: object) -> None:
    """The same, and False or an error code refuses too."""
    if refusal := returned_refusal(value, "on_request"):
        raise refusal


def returned_refusal(value: object, event: str, code_of_false: int = 403) -> MCPError | None:
    """The error that False or an error code stands for. None for a value that cannot be meant as a refusal.

    Raises:
        TypeError: It is a reason, alone or as in `"No", 403`, or a web framework's response. These must not pass.
        Exception: As `check_handler_value` does.
    """
    if value is True or isinstance(value, Principal):
        return None
    if value is False or (class_names(type(value), ("numpy",))[:1] in (["bool"], ["bool_"]) and not value):
        return MCPError(code_of_false, "The request was refused")
    check_handler_value(value)
    for part in value if isinstance(value, tuple) else (value,):
        if isinstance(part, str | bytes) or "Response" in class_names(type(part), ("starlette", "werkzeug")):
            found = "text" if isinstance(part, str | bytes) else f"a {type(part).__name__}"
            advice = "raise MCPError(403, reason) to refuse, or return None to allow"
            raise TypeError(f"A handler of {event} returned {found}; {advice}")
        if isinstance(part, int) and (int(part) in ERROR_STATUSES or int(part) in _JSON_RPC_CODES):
            return MCPError(int(part), f"The request was refused: a handler of {event} returned {int(part)}")
    return None
