"""Reads an application's value as a dict, a list or a scalar, one level at a time, for pydantic to validate.

Left to itself, pydantic would take a frame for a list of its columns' names, a model for a list of all its fields,
`NaT` for the first day of the year 1, and a large integer of numpy's for the nearest float.
"""

import copy
from collections.abc import Callable, Hashable, Mapping, MutableSequence, Sequence, Set, ValuesView
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, Self

from pydantic import BaseModel, RootModel
from pydantic_core import PydanticCustomError, PydanticKnownError

from onmcp.protocol.core_schemas import Node
from onmcp.protocol.errors import BadResult
from onmcp.protocol.finite import NotFinite
from onmcp.protocol.foreign import cache_by_class
from onmcp.protocol.libraries import is_row, row_cells, row_members, unwrapper_of
from onmcp.protocol.records import Unsendable, attribute_of, has_model_serializer, is_mapped, sent_fields
from onmcp.protocol.values import ALWAYS_PLAIN, by_key_text, key_text, plain

SCALAR_TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("str", "bool", "int", "float", "uuid", "url", "literal", "enum"), ()),
    "bytes": (bytes, bytearray),
    "decimal": Decimal,
    "complex": complex,
    "date": date,
    "datetime": date,
    "time": time,
    "timedelta": timedelta,
}
"""The types of core schema that have no parts, each with the classes that it is given as they are."""

_JSON_SCALARS = ALWAYS_PLAIN | {float}
_TEXTS = (str, bytes, bytearray, memoryview)
_ONLY_TEXT = frozenset({str})


def attempt(read: Callable[..., Any], value: Any, *arguments: Any) -> Any:
    """Call `read`. Our faults become pydantic's, which get a path. The text of any other may hold secrets."""
    try:
        return read(value, *arguments)
    except (Unsendable, NotFinite) as error:
        cause = str(error).removeprefix(": ")  # that of a NotFinite with no path
        raise PydanticCustomError("unsendable", "{cause}", {"cause": cause}) from None
    except (ValueError, TypeError, AssertionError, RecursionError) as error:
        cause = f"a value of the type {type(value).__name__} failed; the server's log has the cause"
        raise BadResult(f"The result cannot be written as JSON: {cause}") from error


# Scalars


def scalar_reader(node: Node) -> Callable[[Any], Any]:
    """Gives a value of another class as its JSON, so that a UUID fits a `str`."""
    own = node.get("cls") or SCALAR_TYPES[node["type"]] or tuple(map(type, node.get("expected", ())))

    def read(value: Any) -> Any:
        kind = type(value)
        if kind in _JSON_SCALARS or (isinstance(value, own) and not unwrapper_of(kind)):
            return value
        return None if has_parts(kind) else attempt(plain, value)  # the validator refuses None, so skip the work

    return read


def as_optional(value: Any) -> Any:
    """None for pandas' missing values."""
    return None if value is None or type(value).__name__ in ("NaTType", "NAType") else value


def as_library_json(value: Any) -> Any:
    """A row as a dict, and a value of numpy's or pandas' as its JSON. Anything else stays as it is."""
    return as_dict(value) if unwrapper_of(type(value)) else value


def tag_reader(union: Node) -> Callable[[Any], Any]:
    """A union's discriminator that also reads attributes, and takes an enum for its value."""
    find, choices = union["discriminator"], union["choices"]
    names = [] if callable(find) else [find] if isinstance(find, str) else [path[0] for path in find]

    def read(value: Any) -> Any:
        get = value.get if isinstance(value, Mapping) else lambda name: attempt(attribute_of, value, name)
        tag = find(value) if callable(find) else next((tag for tag in map(get, names) if tag is not None), None)
        if has_parts(type(tag)):  # the message for an unknown tag would show all its fields
            return None
        return tag if isinstance(tag, Hashable) and tag in choices else attempt(plain, tag)

    read.__name__ = names[0] if names else getattr(find, "__name__", "")  # for pydantic's messages
    return read


# Collections


def as_list(value: Any) -> Any:
    """The items of a collection, or the cells of a row."""
    if (kind := type(value)) is list:
        return value
    if is_row(kind):
        return row_cells(value)
    if isinstance(value, Sequence | Set | ValuesView) and not isinstance(value, _TEXTS):
        return attempt(list, value)
    if has_parts(kind):
        raise PydanticKnownError("list_type")
    return attempt(plain, value)


class _KeyText(str):
    """A key as a fault's path shows it, where pydantic would show its repr."""

    key: Hashable

    def __new__(cls, key: Hashable) -> Self:
        text = super().__new__(cls, key_text(key))
        text.key = key
        return text


def own_key(key: Any) -> Any:
    """The application's key behind one that `as_dict` gave."""
    return key.key if type(key) is _KeyText else key


def as_dict(value: Any) -> Any:
    """The members of a mapping, a row or a record, with keys that are text."""
    if type(value) is dict and _ONLY_TEXT.issuperset(map(type, value)):
        return value
    return attempt(_members, value)


def _members(value: Any) -> Any:
    if is_row(kind := type(value)):
        return by_key_text(row_members(value).pairs)
    if isinstance(value, Mapping):
        members = {key if type(key) is str else _KeyText(key): part for key, part in tuple(value.items())}
        return members if len(members) == len(value) else plain(value)  # which says that two keys are the same
    return None if has_parts(kind) and not is_record(kind) else plain(value)


def copied(value: Any, records: dict[int, Any] | None = None) -> Any:
    """With a copy of each collection in it, for a validator that may change what the application still needs.

    Args:
        value: Anything.
        records: Copy models and dataclasses too, except an ORM's, and note each copy here by the original's id.
    """
    if (kind := type(value)) in _JSON_SCALARS or unwrapper_of(kind):
        return value
    if isinstance(value, Mapping):
        return {key: copied(part, records) for key, part in tuple(value.items())}
    if kind in (list, tuple, set):
        return kind(copied(part, records) for part in tuple(value))
    if isinstance(value, MutableSequence | ValuesView) and not isinstance(value, _TEXTS):
        return [copied(part, records) for part in tuple(value)]
    if records is None or not is_record(kind) or is_mapped(kind):
        return value
    if id(value) not in records:
        record = records[id(value)] = copy.copy(value)
        for name in sent_fields(kind):
            if type(part := getattr(value, name, None)) in (list, tuple, set, dict) or is_record(type(part)):
                object.__setattr__(record, name, copied(part, records))
    return records[id(value)]


@cache_by_class
def is_record(kind: type) -> bool:
    """Whether it is a model or a dataclass."""
    return issubclass(kind, BaseModel) or (hasattr(kind, "__dataclass_fields__") and not issubclass(kind, Enum))


@cache_by_class
def has_parts(kind: type) -> bool:
    """Whether its JSON is surely an object or an array."""
    if is_record(kind):
        return not (issubclass(kind, RootModel) or has_model_serializer(kind))
    return issubclass(kind, dict | list | tuple) and not issubclass(kind, Enum)
