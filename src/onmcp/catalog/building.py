"""Builds the declared type of a result from what stands for it: dicts, database rows, or objects of other classes."""

from collections.abc import Callable, Mapping, Sequence, Set, ValuesView
from functools import partial
from typing import Any

from pydantic_core import PydanticCustomError, SchemaValidator, core_schema

from onmcp.catalog.conversion import validator_of
from onmcp.protocol.core_schemas import Node, is_applications, nodes_in, rewrite
from onmcp.protocol.finite import NotFinite
from onmcp.protocol.records import Unsendable, attribute_of, has_sqlmodels_init
from onmcp.protocol.values import is_data_class, is_row, key_text, plain, row_cells, row_members

_ITEMS = {"list", "tuple", "set", "frozenset", "deque", "generator"}
_SCALARS = {
    *("str", "bytes", "bool", "int", "float", "decimal", "complex", "enum", "literal", "uuid", "url"),
    *("date", "datetime", "time", "timedelta"),
}
_FUNCTIONS = ("function-before", "function-wrap", "function-plain", "function-after")
_TEXTS = (str, bytes, bytearray, memoryview)


def builder_of(schema: Node, rebuilds: bool = False) -> Callable[[Any], Any]:
    """A function that validates a value as it is, and leaves it as it was. It raises ValidationError.

    Args:
        schema: The declared type's, from `as_sent`.
        rebuilds: Also validate the fields of an instance of a declared class, which is otherwise taken as valid.
    """
    validator: SchemaValidator = validator_of(rewrite(schema, partial(_adapted, rebuilds)))
    build = partial(validator.validate_python, strict=False, from_attributes=True, by_name=True)
    return (lambda value: build(_copied(value))) if _runs_applications_code(schema) else build


def _adapted(rebuilds: bool, node: Node, config: Node) -> Node:
    match node:
        case {"type": "model", "root_model": True, "cls": kind}:
            return _after(lambda value: value.root if isinstance(value, kind) else value, node) if rebuilds else node
        case {"custom_init": True, "cls": kind} if not has_sqlmodels_init(kind):  # it validates by pydantic's rules
            return _after(_record_reader(node, config, rebuilds), _or_after(plain, node))
        case {"type": "model" | "dataclass" | "typed-dict"}:
            node.pop("custom_init", None)
            return _after(_record_reader(node, config, rebuilds), node)
        case {"type": "tagged-union" | "named-tuple"}:
            return _after(_without_data_class, node)
        case {"type": "json-or-python", "json_schema": {"function": {"function": read}} as items} if read is _items:
            return dict(items)  # a Sequence, whose class pydantic would call to make another
        case {"keys_schema": keys}:
            return _after(_members, node | {"keys_schema": _or_after(key_text, keys)})
    kind = node["type"]
    if kind in _ITEMS:
        return _after(_items, node)
    if kind in ("nullable", "date", "datetime"):  # pandas' NaT would pass as the first day of the year 1
        node = _after(_none_if_missing, node)
    return _or_after(plain, node) if kind in _SCALARS else node


def _after(read: Callable[[Any], Any], node: Node) -> Node:
    return dict(core_schema.no_info_before_validator_function(read, node))


def _or_after(convert: Callable[[Any], Any], node: Node) -> Node:
    """What does not fit as it is may fit as its JSON, as a UUID fits a `str`. Empty labels stay out of paths."""
    converted = _after(partial(_sendable, convert), node)
    return dict(core_schema.union_schema([(node, ""), (converted, "")], mode="left_to_right"))


def _record_reader(node: Node, config: Node, rebuilds: bool) -> Callable[[Any], Any]:
    """Gives a record's validator an instance, a dict, or an object to read attributes from."""
    own = () if node["type"] == "typed-dict" else node.get("generic_origin") or node["cls"]
    is_model = node["type"] == "model"
    names = list(node["cls"].__pydantic_fields__ if is_model else node["fields"])

    def read(value: Any) -> Any:
        if type(value) is dict:
            return value
        if isinstance(value, own):
            return _attributes(value, names) | (getattr(value, "__pydantic_extra__", None) or {}) if rebuilds else value
        if isinstance(value, Mapping) or is_data_class(type(value)):
            return _members(value)
        if is_model and config.get("from_attributes"):
            return value
        if type(value).__module__ == "builtins" or not any(_attributes(value, [name]) for name in names):
            return _sendable(plain, value)  # or any object would pass for a record whose fields all have defaults
        return value if is_model else _attributes(value, names)

    return read


def _attributes(record: Any, names: list[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := _sendable(attribute_of, record, name, ...)) is not ...}


def _items(value: Any) -> Any:
    """pydantic would iterate anything: a frame by its columns' names, and a model by all its fields."""
    if type(value) is list:
        return value
    if is_row(type(value)):
        return row_cells(value)
    is_collection = isinstance(value, Sequence | Set | ValuesView) and not isinstance(value, _TEXTS)
    return list(value) if is_collection else _sendable(plain, value)


def _members(value: Any) -> Any:
    if type(value) is dict:
        return value
    if is_row(type(value)):
        return _sendable(row_members, value)
    return dict(value) if isinstance(value, Mapping) else _sendable(plain, value)


def _without_data_class(value: Any) -> Any:
    return _members(value) if is_data_class(type(value)) else value


def _none_if_missing(value: Any) -> Any:
    return None if value is None or type(value).__name__ in ("NaTType", "NAType") else value


def _sendable(convert: Callable[..., Any], *arguments: Any) -> Any:
    """A fault is raised as pydantic's own, so that it gets a path, and a union goes on to its next choice."""
    try:
        return convert(*arguments)
    except (Unsendable, NotFinite) as error:
        raise PydanticCustomError("unsendable", "{cause}", {"cause": str(error).removeprefix(": ")}) from None


def _runs_applications_code(schema: Node) -> bool:
    return any(
        is_applications(node["function"]["function"])
        if node["type"] in _FUNCTIONS and isinstance(node["function"], dict)
        else node.get("custom_init") or node.get("post_init")
        for node in nodes_in(schema, "model", "dataclass", *_FUNCTIONS)
    )


def _copied(value: Any) -> Any:
    """A validator may change the dicts and lists that it is given, which the application may still need."""
    if type(value) is dict:
        return {key: _copied(part) for key, part in tuple(value.items())}
    return type(value)(map(_copied, tuple(value))) if type(value) in (list, tuple) else value
