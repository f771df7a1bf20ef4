"""Puts into words why an application's value has no JSON, and where in it."""

from collections.abc import Iterator
from typing import Any

from onmcp.protocol.finite import NotFinite
from onmcp.protocol.records import Unsendable, parts_of
from onmcp.protocol.values import inside_model, key_text


def explain(value: Any, error: Exception) -> str:
    """Why `plain` raised `error` for this value, and at which place in it."""
    if isinstance(error, NotFinite):
        return f"JSON has no NaN or infinity, found at {'.'.join(['result', *error.path])}"
    return f"The result cannot be written as JSON: {_cause(value, error)}"


def _cause(value: Any, error: Exception) -> str:
    path, visited = "result", {id(value)}
    try:
        while failure := next(_failing_parts(value), None):
            key, value, error = failure
            path = f"{path}.{_name(key)}"
            if id(value) in visited or len(visited) > 50:
                return f"Circular reference or too deep a nesting at {path[:200]}"
            visited.add(id(value))
    except Unsendable as unreadable:
        error = unreadable
    if isinstance(error, Unsendable):
        return f"{error}, at {path[:200]}"
    return f"a value of the type {type(value).__name__} failed at {path[:200]}; the server's log has the cause"


def _name(key: Any) -> str:
    """Not a key's `str`, which may show fields that are never sent."""
    try:
        return key_text(key)
    except (RecursionError, ValueError, TypeError):
        return "?"


def _failing_parts(value: Any) -> Iterator[tuple[Any, Any, Exception]]:
    for key, part in parts_of(value):
        try:
            inside_model(part)  # lets NaN through, since another fault is being looked for
        except (RecursionError, ValueError, TypeError) as error:
            yield key, part, error
