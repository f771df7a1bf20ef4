"""An application's values as plain JSON values: dicts, lists, strings, numbers, booleans and None."""

import re
import sys
from collections import UserString
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from contextvars import ContextVar
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from io import IOBase
from math import isfinite
from typing import Any
from uuid import UUID

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import SchemaSerializer, core_schema, to_json, to_jsonable_python

from onmcp.protocol.core_schemas import Node, is_applications, rewrite
from onmcp.protocol.finite import NotFinite, check_finite
from onmcp.protocol.foreign import cache_by_class, class_names
from onmcp.protocol.libraries import PACKAGES, Members, unwrapper_of
from onmcp.protocol.records import Unsendable, has_model_serializer, is_mapped, loaded, parts_of, refuse, sent_fields

AsInstance = Callable[[type, Any], Any]

ALWAYS_PLAIN = frozenset({str, int, bool, type(None)})
"""The types whose every value is JSON as it is. A float may be NaN."""

DATA_CLASS = "onmcp_data_class"
"""The key under which `as_sent` notes, in a node's metadata, the class of numpy's or the like that it left untyped."""

_FORMAT_SETTINGS = ("ser_json_bytes", "ser_json_timedelta", "ser_json_temporal")
_SAME_KEYS = "two keys or columns have the same name"
_KEYS_THAT_DIFFER_AS_TEXT = ("str", "int", "bool", "date", "uuid")
_MAX_MODEL_DEPTH = 64
_YEARS_AND_DAYS = re.compile(r"P(\d+)Y(?:(\d+)D)?")

_model_depth = ContextVar("model_depth", default=0)
second_pass = ContextVar("second_pass", default=False)
"""Set it to convert a value that was walked before. An iterator in it is then refused, since it would look empty."""


def plain(value: Any) -> Any:
    """A copy of plain values. Raises ValueError, TypeError or RecursionError, which `explain` puts into words."""
    kind: type = type(value)
    return value if kind in ALWAYS_PLAIN else (_COMMON.get(kind) or _converter(kind))(value)


def _array(items: Iterable[Any]) -> list[Any]:
    copy = []
    try:
        for item in tuple(items):  # at once, since another thread may be changing a set or a deque
            kind: type = type(item)
            if kind in ALWAYS_PLAIN or (kind is float and isfinite(item)):
                copy.append(item)
            else:
                copy.append((_COMMON.get(kind) or _converter(kind))(item))
    except NotFinite as error:
        raise error.inside(len(copy)) from None
    return copy


def _object(members: dict[Any, Any]) -> dict[str, Any]:
    copy = members.copy()
    try:
        for key, item in copy.items():
            if type(key) is not str:
                break
            if type(item) not in ALWAYS_PLAIN:
                copy[key] = (_COMMON.get(type(item)) or _converter(type(item)))(item)
        else:
            return copy
    except NotFinite as error:
        raise error.inside(key) from None
    return _record(copy.items())


def _dataclass(names: list[str], record: Any) -> Any:
    copy = {}
    try:
        for name in names:
            copy[name] = plain(getattr(record, name))
    except NotFinite as error:
        raise error.inside(name) from None
    return copy


def _float(number: float) -> float:
    if isfinite(number) or _model_depth.get():  # a model is checked as a whole, since pydantic would lose the path
        return number
    raise NotFinite([])


def _record(pairs: Collection[tuple[Any, Any]]) -> dict[str, Any]:
    """From pairs whose keys may be of any type, and may clash."""
    return _object(by_key_text(pairs))


def by_key_text(pairs: Collection[tuple[Any, Any]]) -> dict[str, Any]:
    """A dict of these keys and values, with each key as its text. Raises Unsendable if two are the same."""
    members = {key if type(key) is str else key_text(key): item for key, item in pairs}
    if len(members) < len(pairs):
        raise Unsendable(_SAME_KEYS)
    return members


def key_text(key: Any) -> str:
    """The name that a dict's key has in JSON. A record's is its JSON, since its `str` may show any of its fields."""
    parts = inside_model(key)  # lets NaN through, which is text as a name
    if type(parts) is int or (type(parts) is str and parts.isascii()):  # other text may hold a surrogate, to refuse
        return str(parts)
    if type(parts) is list:
        return ",".join(map(key_text, parts))
    if type(parts) is dict:
        return to_json(parts).decode()
    (text,) = to_jsonable_python({parts: None})
    return str(text)


_AS_TEXT: dict[type, Callable[[Any], Any]] = {
    Decimal: str,
    UUID: to_jsonable_python,
    date: to_jsonable_python,
    datetime: to_jsonable_python,
}
_COMMON: dict[type, Callable[[Any], Any]] = {float: _float, dict: _object, list: _array, tuple: _array, **_AS_TEXT}
"""By exact type. A dict is quicker to ask than the cache of `_converter`."""
SCALARS = ALWAYS_PLAIN.union({float}, _AS_TEXT)
"""The commonest types that have no parts."""


@cache_by_class
def _converter(kind: Any) -> Callable[..., Any]:
    if unwrap := unwrapper_of(kind):
        return lambda value: plain(unwrap(value))
    if kind is Members:
        return lambda members: _record(members.pairs)
    if issubclass(kind, Enum):
        return lambda member: plain(member.value)
    if hasattr(kind, "__pydantic_core_schema__") and hasattr(kind, "__pydantic_fields__"):
        return partial(_model, serializer_of(as_sent(kind.__pydantic_core_schema__), kind))
    if hasattr(kind, "__dataclass_fields__"):
        return partial(_dataclass, sent_fields(kind))
    if issubclass(kind, timedelta):
        return lambda duration: _in_days(to_jsonable_python(duration))
    if issubclass(kind, UserString):  # a sequence whose items are such sequences again
        return str
    if issubclass(kind, Mapping):
        return lambda mapping: _record(mapping.items())
    if issubclass(kind, IOBase | memoryview):
        return refuse
    if issubclass(kind, Iterator):
        return _iterator
    if issubclass(kind, Sequence | Set | ValuesView) and not issubclass(kind, str | bytes | bytearray):
        return _array
    return _scalar


def _iterator(items: Iterator[Any]) -> list[Any]:
    if second_pass.get():
        refuse_iterators(items, set())
    return _array(items)


def refuse_iterators(value: Any, seen: set[int]) -> None:
    """Raise Unsendable if a value holds an iterator in a part that is sent."""
    if isinstance(value, Iterator):
        raise Unsendable("an iterator cannot be checked against the declared type; put list(...) around it")
    seen.add(id(value))  # a value may lead back to itself
    for _, part in parts_of(value):
        if type(part) not in SCALARS and id(part) not in seen:
            refuse_iterators(part, seen)


def _scalar(value: Any) -> Any:
    try:
        return plain(to_jsonable_python(value, fallback=_by_own_schema))
    except UnicodeDecodeError:
        raise Unsendable("it holds bytes that are not UTF-8; encode them, for example as base64") from None


def _by_own_schema(value: Any) -> Any:
    """pydantic writes some classes, such as `ZoneInfo`, only where they are declared."""
    try:
        return _adapter_of(type(value)).dump_python(value, mode="json", warnings="error")
    except (ValueError, TypeError, PydanticUserError):
        refuse(value)


@cache_by_class
def _adapter_of(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _in_days(written: Any) -> Any:
    """pydantic writes 400 days as P1Y35D, where other readers of ISO 8601 see a calendar year."""
    if type(written) is not str or "Y" not in written:
        return written
    return _YEARS_AND_DAYS.sub(lambda found: f"P{int(found[1]) * 365 + int(found[2] or 0)}D", written)


# Models


def serializer_of(
    schema: Any, model: Any, as_instance: AsInstance | None = None, *, exact: bool = False
) -> Callable[..., Any]:
    """A function that makes a value plain, or its fields in `include`. NaN stays, for the caller to refuse.

    Args:
        schema: From `as_sent`.
        model: The class at the schema's root, whose settings then apply to untyped values too.
        as_instance: Is given a record's class, and a value in its place that is of another. It may raise. Without it,
            the function takes only instances of `model`, and such a value inside one is written as it is.
        exact: Raise ValueError for any other value of another type than the schema's.
    """
    settings = getattr(model, "model_config", {})
    config: Any = {key: settings[key] for key in _FORMAT_SETTINGS if key in settings}
    schema = rewrite(schema, partial(_checking_record, None if as_instance else model, as_instance))
    serializer = SchemaSerializer(schema, config | {"ser_json_inf_nan": "constants"}, _use_prebuilt=False)
    warnings: Any = "error" if exact else False
    return partial(serializer.to_python, mode="json", by_alias=True, fallback=inside_model, warnings=warnings)


def _checking_record(known: Any, as_instance: AsInstance | None, node: Node, _: Node) -> Node:
    """pydantic writes whatever is in a value's `__dict__`, even if the value is of another class, or not yet loaded."""
    if node["type"] not in ("model", "dataclass") or node["cls"] is known:
        return node
    kind = node.get("generic_origin") or node["cls"]
    if "serialization" in node and not has_model_serializer(kind):  # that of an annotation, which may take any value
        return node
    whole = None if is_mapped(node["cls"]) else node["cls"]

    def checked(value: Any) -> Any:
        if type(value) is whole:
            return value
        if isinstance(value, kind):
            return loaded(value)
        return value if as_instance is None else as_instance(node["cls"], value)

    serializer = core_schema.plain_serializer_function_ser_schema(checked, return_schema=node)
    return dict(core_schema.any_schema(serialization=serializer))


def plain_fields(model: Any, names: set[str]) -> Any:
    """As `plain`, for some fields of a model or of a pydantic dataclass, which the caller has read already."""
    return _converter(type(model))(model, names)


def _model(dump: Callable[..., Any], model: Any, names: set[str] | None = None) -> Any:
    if second_pass.get():
        refuse_iterators(model, set())  # pydantic reads a model's iterators itself
    copy = dump(model if names else loaded(model), include=names)
    if not _model_depth.get():
        check_finite(copy)
    return copy


def inside_model(value: Any) -> Any:
    """`plain` for pydantic to call. Each such call takes C stack, which a cycle would exhaust before Python notices."""
    if type(value) in ALWAYS_PLAIN or type(value) is float:
        return value
    if (depth := _model_depth.get()) >= _MAX_MODEL_DEPTH:
        raise RecursionError("Models are nested too deep")
    if write := _AS_TEXT.get(type(value)):  # it has no parts, so the depth need not be counted
        return write(value)
    token = _model_depth.set(depth + 1)
    try:
        return plain(value)
    finally:
        _model_depth.reset(token)


def as_sent(schema: Mapping[str, Any]) -> Any:
    """The core schema that says what is sent for a type.

    Aliases are used unless a model sets `serialize_by_alias=False`. What has no declared type goes through `plain`,
    because pydantic would turn a NaN there into null.
    """
    return rewrite(schema, _as_sent)


def _as_sent(node: Node, config: Node) -> Node:
    if config.get("serialize_by_alias") is False:
        node.pop("alias" if node["type"] == "computed-field" else "serialization_alias", None)
    untyped: Node = {"type": "any"}
    if not any(key in config for key in _FORMAT_SETTINGS):  # only pydantic knows how to apply those
        untyped["serialization"] = _UNTYPED_SERIALIZER
    match node:
        case {"type": "any", "serialization": {"type": "function-plain" | "function-wrap"}}:
            pass
        case {"type": "any"}:
            node |= untyped
        case {"type": "is-instance", "cls": kind} if class_names(kind, PACKAGES):
            if "serialization" not in node:
                node["metadata"] = node.get("metadata", {}) | {DATA_CLASS: kind}
            return untyped | {key: node[key] for key in ("serialization", "metadata") if key in node}
        case {"type": "function-plain" | "function-wrap", "function": serializer} if callable(serializer):
            if is_applications(serializer):
                node.setdefault("return_schema", untyped)
        case {"json_schema": {"type": "list"} as items, "serialization": {"type": "function-wrap"} as own}:
            if not is_applications(own["function"]):  # a Sequence, where pydantic would send a list's subclass whole
                node["serialization"] = core_schema.wrap_serializer_function_ser_schema(_as_list, schema=items)
        case {"type": "timedelta", "serialization": {"type": "function-wrap"} as own}:
            own.setdefault("schema", core_schema.timedelta_schema(serialization=_DURATION_SERIALIZER))
        case {"type": "timedelta"}:
            node.setdefault("serialization", _DURATION_SERIALIZER)
        case {"keys_schema": keys} if keys["type"] not in _KEYS_THAT_DIFFER_AS_TEXT or "serialization" in keys:
            node["keys_schema"] = _as_sent_key(keys)
            node.setdefault("serialization", _MAPPING_SERIALIZER)
        case {"type": "model-fields" | "typed-dict"} if config.get("extra_fields_behavior") == "allow":
            node.setdefault("extras_schema", untyped)
        case {"type": "default", "default": None, "schema": inner} if inner["type"] not in ("nullable", "any"):
            node["schema"] = core_schema.nullable_schema(inner)  # as in `size: int = None`
        case {"type": "nullable", "schema": {"type": "datetime"}} if "pandas" in sys.modules:
            node.setdefault("serialization", _OPTIONAL_DATETIME_SERIALIZER)
    if node.get("serialization") == {"type": "any"}:  # SerializeAsAny
        node["serialization"] = untyped.get("serialization", node["serialization"])
    return node


def _as_list(items: Any, serialize: Callable[[Any], Any]) -> Any:
    return serialize(list(items) if _converter(type(items)) is _array else items)


def _as_sent_key(keys: Node) -> Node:
    """pydantic would write a record there as its `str`, which shows excluded fields and those of a subclass."""
    if keys["type"] == "any" and keys.get("serialization", _UNTYPED_SERIALIZER) == _UNTYPED_SERIALIZER:
        return keys | {"serialization": core_schema.plain_serializer_function_ser_schema(key_text)}
    declared = {name: part for name, part in keys.items() if name != "ref"}
    name_of = core_schema.wrap_serializer_function_ser_schema(lambda key, write: key_text(write(key)), schema=declared)
    return keys | {"serialization": name_of}


def _with_every_key(members: Any, serialize: Callable[[Any], Any]) -> Any:
    """pydantic keeps only the last of the keys that have the same text."""
    sent = serialize(members)
    if isinstance(members, Mapping) and len(sent) < len(members):
        raise Unsendable(_SAME_KEYS)
    return sent


_UNTYPED_SERIALIZER = core_schema.plain_serializer_function_ser_schema(inside_model)
_MAPPING_SERIALIZER = core_schema.wrap_serializer_function_ser_schema(_with_every_key)
_DURATION_SERIALIZER = core_schema.wrap_serializer_function_ser_schema(
    lambda duration, serialize: _in_days(serialize(duration))
)
_OPTIONAL_DATETIME_SERIALIZER = core_schema.wrap_serializer_function_ser_schema(
    lambda moment, serialize: serialize(moment) if moment == moment else None,  # pandas' NaT passes as a datetime
    when_used="unless-none",
)
