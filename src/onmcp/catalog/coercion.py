"""Mends the slips that models make in arguments, by a JSON schema.

They send `"12"` for 12 and `"[3,5]"` for a list, so where the schema allows no string, a string is decoded once.
A validator that reads the input first may take "10" for sixteen, so under one only arrays and objects are decoded.
They send null for "not given", so a member that has a default and takes no null is left out.
"""

from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import from_json

from onmcp.protocol.codec import JSONObject
from onmcp.protocol.errors import InvalidArguments

Coercer = Callable[[Any], Any]

READ_BY_VALIDATOR = "x-read-by-validator"
"""Marks a schema whose values a validator of the application's gets as they were sent."""

_ANY: JSONObject = {}
_EXACT_FLOATS = 2**53
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


class _Misfit(Exception):
    """A value that pydantic would silently turn into another. Holds the fault, then the path upwards."""


class _Place:
    """A place in the arguments: the types that it allows, and the places inside it."""

    types: set[str]
    unchanged: set[type]  # values of these types need no look
    choices: set[str]  # the only strings that it allows beside other types, if it names them
    keeps_scalars: bool  # a number in a string stays there
    is_formatted: bool  # a date, say, for which 20260102 would be taken as a timestamp
    fields: dict[str, "_Place | None"]
    null_means_absent: set[str]
    values: "_Place | None"
    prefix: list["_Place | None"]
    items: "_Place | None"

    def coerce(self, value: Any) -> Any:
        kind, types = type(value), self.types
        if kind is str and str not in self.unchanged and value not in self.choices:
            try:
                decoded = from_json(value, allow_inf_nan=False)  # failing is common, so no error text is made
            except ValueError:
                return value
            if type(decoded) is str or (self.keeps_scalars and type(decoded) not in (list, dict)):
                return value
            value, kind = decoded, type(decoded)
        if kind is dict:
            return self._coerce_object(value)
        if kind is list:
            return self._coerce_array(value)
        if kind in self.unchanged:
            return value
        if kind is bool:
            raise self._misfit("a boolean")
        if kind is float and "integer" in types and value.is_integer():
            if abs(value) >= _EXACT_FLOATS:
                raise self._misfit("a float too large to be exact")
            return int(value)
        if self.is_formatted and kind in (int, float):
            raise self._misfit("a number")
        return value

    def _coerce_object(self, members: JSONObject) -> JSONObject:
        fields, values, mended = self.fields, self.values, members
        for name, value in members.items():
            place = fields.get(name, values)
            if place is None or type(value) in place.unchanged:
                continue
            if mended is members:
                mended = members.copy()
            try:
                mended[name] = value = place.coerce(value)
            except _Misfit as fault:
                raise _Misfit(*fault.args, name) from None
            if value is None and name in self.null_means_absent:
                del mended[name]
        return mended

    def _coerce_array(self, values: list[Any]) -> list[Any]:
        prefix, items = self.prefix, self.items
        if not prefix and (items is None or items.unchanged.issuperset(map(type, values))):
            return values
        mended: list[Any] = []
        try:
            for value in values:
                place = prefix[len(mended)] if prefix and len(mended) < len(prefix) else items
                mended.append(value if place is None else place.coerce(value))
        except _Misfit as fault:
            raise _Misfit(*fault.args, len(mended)) from None
        return mended

    def _misfit(self, found: str) -> _Misfit:
        return _Misfit(f"expected {' or '.join(sorted(self.types))}, not {found}")


def coercer_for(schema: JSONObject) -> Coercer:
    """A function that mends a value, and leaves its input as it was. It raises InvalidArguments."""
    built: dict[tuple[frozenset[int], bool], _Place] = {}

    def build(nodes: list[Any], keeps_scalars: bool) -> _Place | None:
        """The place that any one of these schemas may describe. None where every type will do."""
        choices = [choice for node in nodes for choice in alternatives(node, schema)]
        if not choices or not all(map(_types, choices)):
            return None
        keeps_scalars |= any(isinstance(each, dict) and READ_BY_VALIDATOR in each for each in (*nodes, *choices))
        if (key := (frozenset(map(id, choices)), keeps_scalars)) in built:
            return built[key]
        place = built[key] = _Place()
        place.types = {name for choice in choices for name in _types(choice)}
        place.unchanged = {kind for kind, name in _JSON_TYPES.items() if name in place.types}
        place.unchanged |= {int} if "number" in place.types else set()
        place.choices = _named_strings(choices) if len(place.types) > 1 else set()
        place.keeps_scalars = keeps_scalars or bool(place.choices)  # an enum's `_missing_` may take any text
        place.unchanged -= {str} if place.choices else set()
        place.is_formatted = any("format" in choice and "string" in _types(choice) for choice in choices)
        objects, arrays = ([each for each in choices if name in _types(each)] for name in ("object", "array"))
        names = {name for each in objects for name in each.get("properties", ())}
        place.fields = {name: build([_field(each, name) for each in objects], keeps_scalars) for name in names}
        optional = {name for each in objects for name in _with_defaults(each)}
        place.null_means_absent = {
            name for name in optional if (field := place.fields[name]) and "null" not in field.types
        }
        place.values = build([_field(each, None) for each in objects], keeps_scalars)
        length = max((len(each.get("prefixItems", ())) for each in arrays), default=0)
        place.prefix = [build([_item(each, at) for each in arrays], keeps_scalars) for at in range(length)]
        place.items = build([_item(each, length) for each in arrays], keeps_scalars)
        place.unchanged |= set() if place.values or any(place.fields.values()) else {dict}
        place.unchanged |= set() if place.items or any(place.prefix) else {list}
        return place

    root = build([schema], False)

    def coerce(arguments: Any) -> Any:
        try:
            return arguments if root is None else root.coerce(arguments)
        except _Misfit as fault:
            cause, *path = fault.args
            where = ".".join(map(str, reversed(path)))[:200]
            raise InvalidArguments(f"Invalid arguments: {where}: {cause}") from None

    return coerce


def alternatives(node: Any, root: JSONObject, followed: tuple[str, ...] = ()) -> Iterator[JSONObject]:
    """The schemas that a node offers, through its unions and its references into `root`."""
    if not isinstance(node, dict):
        yield from () if node is False else (_ANY,)
    elif node.keys() & {"type", "enum", "const"}:
        yield node
    elif (reference := node.get("$ref", "")).startswith("#") and reference not in followed:
        yield from alternatives(_target(reference, root), root, (*followed, reference))
    else:
        for choice in node.get("anyOf") or node.get("oneOf") or (True,):
            yield from alternatives(choice, root, followed)


def _target(reference: str, root: Any) -> Any:
    anchor, *steps = reference.split("/")
    for step in steps:
        root = root.get(step) if isinstance(root, dict) else None
    return root if anchor == "#" else None


def _types(node: JSONObject) -> list[str]:
    """Empty where the node does not say."""
    if "type" in node:
        return [node["type"]] if isinstance(node["type"], str) else node["type"]
    values = [node["const"]] if "const" in node else node.get("enum", ())
    return [_JSON_TYPES.get(type(value), "array" if type(value) is list else "object") for value in values]


def _named_strings(choices: list[JSONObject]) -> set[str]:
    """The strings that enums allow. Empty if a choice allows any."""
    named = [[each["const"]] if "const" in each else each.get("enum") for each in choices if "string" in _types(each)]
    return set() if None in named else {value for values in named for value in values or () if type(value) is str}


def _with_defaults(record: JSONObject) -> set[str]:
    fields = record.get("properties", {}).items()
    return {name for name, field in fields if isinstance(field, dict) and "default" in field} - {
        *record.get("required", ())
    }


def _field(record: JSONObject, name: str | None) -> Any:
    """Among the members of a union, one that does not name a field has no say in it."""
    if name in record.get("properties", ()):
        return record["properties"][name]
    return "patternProperties" in record or record.get("additionalProperties", False)


def _item(array: JSONObject, position: int) -> Any:
    prefix = array.get("prefixItems", ())
    return prefix[position] if position < len(prefix) else array.get("items", True)
