"""On Python 3.11, pydantic refuses `typing.TypedDict`. So each gets a twin from `typing_extensions`."""

from contextlib import suppress
from types import GenericAlias
from typing import Any, cast, get_origin

from typing_extensions import TypedDict, get_type_hints, is_typeddict

from onmcp.protocol.hints import map_arguments


def with_twins(annotation: Any) -> Any:
    """An equal annotation that pydantic takes. It does not look inside models or dataclasses."""
    twins: dict[type, Any] = {}

    def replaced(part: Any) -> Any:
        if is_typeddict(part):
            return twins.get(part) or twin_of(part)
        part = map_arguments(replaced, part)
        return GenericAlias(replaced(get_origin(part)), part.__args__) if is_typeddict(get_origin(part)) else part

    def twin_of(record: Any) -> Any:
        twin = twins[record] = cast(Any, TypedDict)(record.__name__, {})  # first, since a member may lead back to it
        for name, setting in vars(record).items():
            if name not in ("__dict__", "__weakref__"):
                setattr(twin, name, setting)
        with suppress(NameError):  # pydantic will report it
            hints = get_type_hints(record, localns={record.__name__: record}, include_extras=True)
            twin.__annotations__ = {name: replaced(hint) for name, hint in hints.items()}
        return twin

    return replaced(annotation)
