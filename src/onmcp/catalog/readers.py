"""Reads an application's value as a record, a dict, a list or a scalar, one level at a time, for pydantic to validate.

Left to itself, pydantic would take a frame for a list of its columns' names, a model for a list of all its fields,
`NaT` for the first day of the year 1, and a large integer of numpy's for the nearest float.
"""

import copy
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set, ValuesView
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from inspect import isroutine
from typing import Any, Self

from pydantic import BaseModel, RootModel
from pydantic_core import PydanticCustomError, PydanticKnownError

from onmcp.protocol.core_schemas import Node, is_applications, nodes_in
from onmcp.protocol.errors import BadResult
from onmcp.protocol.finite import NotFinite
from onmcp.protocol.foreign import cache_by_class
from onmcp.protocol.records import Unsendable, attribute_of, has_model_serializer, is_mapped, sent_fields
from onmcp.protocol.values import ALWAYS_PLAIN, is_library_data, is_row, key_text, plain, row_cells, row_members

SCALARS: dict[str, type | tuple[type, ...]] = {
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
_MISSING: Any = object()


def attempt(read: Callable[..., Any], value: Any, *arguments: Any) -> Any:
    """A fault of ours becomes pydantic's, so that it gets a path and a union goes on. Any other may hold secrets."""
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
    own = node.get("cls") or SCALARS[node["type"]] or tuple(map(type, node.get("expected", ())))

    def read(value: Any) -> Any:
        kind = type(value)
        if kind in _JSON_SCALARS or (isinstance(value, own) and not is_library_data(kind)):
            return value
        return None if _has_parts(kind) else attempt(plain, value)  # None fails as quickly, and with the same words

    return read


def as_optional(value: Any) -> Any:
    """None for pandas' missing values."""
    return None if value is None or type(value).__name__ in ("NaTType", "NAType") else value


def as_library_json(value: Any) -> Any:
    """A row as a dict, and a value of numpy's or pandas' as its JSON. Anything else stays as it is."""
    kind = type(value)
    return attempt(row_members if is_row(kind) else plain, value) if is_library_data(kind) else value


def tag_reader(union: Node) -> Callable[[Any], Any]:
    """A union's discriminator that also reads attributes, and takes an enum for its value."""
    find, choices = union["discriminator"], union["choices"]
    names = [] if callable(find) else [find] if isinstance(find, str) else [path[0] for path in find]

    def read(value: Any) -> Any:
        get = value.get if isinstance(value, Mapping) else lambda name: attempt(attribute_of, value, name)
        tag = find(value) if callable(find) else next((tag for tag in map(get, names) if tag is not None), None)
        if _has_parts(type(tag)):  # the message for an unknown tag would show all its fields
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
    if _has_parts(kind):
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
        return row_members(value)
    if isinstance(value, Mapping):
        members = {key if type(key) is str else _KeyText(key): part for key, part in tuple(value.items())}
        return members if len(members) == len(value) else plain(value)  # which says that two keys are the same
    if not _is_record(kind):
        return None if _has_parts(kind) else plain(value)
    if _writes_itself(kind):
        return plain(value)
    extras = getattr(value, "__pydantic_extra__", None) or {}
    return {alias: attribute_of(value, name) for name, alias in _aliases(kind).items()} | extras


# Records


class RecordReader:
    """Gives a record's validator a dict, an instance of its class, or an object that it has asked to read itself.

    Args:
        node: The core schema of a model, a dataclass or a TypedDict.
        config: The settings that apply to it.
        rebuilds: Give an instance's fields, and not the instance.
        copies: Give copies of an object's attributes.
    """

    def __init__(self, node: Node, config: Node, rebuilds: bool, copies: bool) -> None:
        self._own = () if node["type"] == "typed-dict" else node.get("generic_origin") or node["cls"]
        self._reads_objects = node["type"] == "model" and config.get("from_attributes")
        self._rebuilds, self._copies = rebuilds, copies
        self._names, self._extra = _input_names(node), config.get("extra_fields_behavior", "ignore")

    def read(self, value: Any) -> Any:
        """What stands for the record, in a form that its validator takes."""
        if type(value) is dict:
            return as_dict(value)
        if isinstance(value, self._own):
            return attempt(self._fields, value) if self._rebuilds else value
        if isinstance(value, Mapping) or is_library_data(type(value)) or type(value).__module__ == "builtins":
            return as_dict(value)
        if self._reads_objects and not _is_record(type(value)):
            return value
        members = attempt(self._other_record if _is_record(type(value)) else self._object, value)
        return copied(members) if self._copies else members

    def _fields(self, instance: Any) -> Any:
        return _attributes(instance, self._names) | (getattr(instance, "__pydantic_extra__", None) or {})

    def _object(self, value: Any) -> Any:
        """An object with none of the fields must not pass for a record whose fields all have defaults."""
        return _attributes(value, self._names) or _members(value)

    def _other_record(self, record: Any) -> Any:
        """What it would send itself, and its attributes that are no fields, such as an ORM's relationships."""
        members, kind = _members(record), type(record)
        if type(members) is not dict or has_model_serializer(kind):
            return members
        aliases, fields = _aliases(kind), getattr(kind, "__pydantic_fields__", None) or kind.__dataclass_fields__
        by_name = {name: members[alias] for name in self._names if (alias := aliases.get(name, name)) in members}
        others = [name for name in self._names if name not in members and name not in fields and name not in by_name]
        if self._extra != "ignore":  # its other fields are no extras
            extras = getattr(record, "__pydantic_extra__", None) if self._extra == "allow" else None
            members = {name: part for name, part in members.items() if name in self._names or name in (extras or ())}
        return _attributes(record, others) | by_name | members


def _input_names(record: Node) -> list[str]:
    """The names and the aliases by which a record takes its fields."""
    while not isinstance(fields := record.get("fields"), dict) and record["type"] != "dataclass-args":
        record = record["schema"]  # past its before-validators
    names = []
    for name, field in fields.items() if isinstance(fields, dict) else ((each["name"], each) for each in fields or ()):
        alias = field.get("validation_alias", [])
        paths = [[alias]] if isinstance(alias, str) else alias if alias and isinstance(alias[0], list) else [alias]
        names += [name, *(path[0] for path in paths if path)]
    return [*dict.fromkeys(names)]


def _attributes(value: Any, names: Iterable[str]) -> dict[str, Any]:
    found = ((name, attribute_of(value, name, _MISSING)) for name in names)
    return {name: part for name, part in found if part is not _MISSING and not (callable(part) and isroutine(part))}


def copied(value: Any) -> Any:
    """With a copy of each dict, list, set and record in it, except an ORM's."""
    if (kind := type(value)) in _JSON_SCALARS:
        return value
    if isinstance(value, dict):
        return {key: copied(part) for key, part in tuple(value.items())}
    if isinstance(value, list) or kind in (tuple, set):
        return (list if isinstance(value, list) else kind)(map(copied, tuple(value)))
    if not _is_record(kind) or is_mapped(kind):
        return value
    record = copy.copy(value)
    for name, part in _attributes(value, sent_fields(kind)).items():
        object.__setattr__(record, name, copied(part))
    return record


@cache_by_class
def _is_record(kind: type) -> bool:
    return issubclass(kind, BaseModel) or (hasattr(kind, "__dataclass_fields__") and not issubclass(kind, Enum))


@cache_by_class
def _has_parts(kind: type) -> bool:
    """Whether its JSON is surely an object or an array."""
    if _is_record(kind):
        return not (issubclass(kind, RootModel) or has_model_serializer(kind))
    return issubclass(kind, dict | list | tuple) and not issubclass(kind, Enum)


@cache_by_class
def _writes_itself(kind: Any) -> bool:
    """Whether a record's JSON may differ from its attributes, as it does where a serializer masks one."""
    schema = getattr(kind, "__pydantic_core_schema__", {"type": "any"})
    parts = nodes_in(schema, "function-plain", "function-wrap", "model-field", "dataclass-field", "computed-field")
    serializers = [each["function"] for each in parts if callable(each.get("function"))]
    is_conditional = any("serialization_exclude_if" in each for each in parts)
    return issubclass(kind, RootModel) or is_conditional or any(map(is_applications, serializers))


@cache_by_class
def _aliases(kind: Any) -> dict[str, str]:
    """The name that each field of a record is sent by."""
    fields = getattr(kind, "__pydantic_fields__", {})
    aliases = {name: getattr(fields.get(name), "serialization_alias", None) for name in sent_fields(kind)}
    aliases |= {name: field.alias for name, field in getattr(kind, "__pydantic_computed_fields__", {}).items()}
    by_alias = getattr(kind, "model_config", {}).get("serialize_by_alias") is not False
    return {name: alias if alias and by_alias else name for name, alias in aliases.items()}
