"""JSON schemas from annotations, in the plain form that clients and their models accept."""

import re
from collections.abc import Iterator
from enum import Flag
from types import NoneType
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from onmcp.catalog.coercion import READ_BY_VALIDATOR
from onmcp.protocol.codec import JSONObject, to_plain
from onmcp.protocol.core_schemas import is_applications
from onmcp.protocol.errors import BadResult
from onmcp.protocol.schema import BOUNDS, check_schema, map_parts
from onmcp.protocol.values import key_text

_DEFINITIONS = "#/$defs/"
_NULL = {"type": "null"}
_RELIABLE_FORMATS = ("date", "date-time", "uuid")


class _MethodsByType(dict[Any, Any]):
    """A generator's method for each type of core schema, found when it is needed."""

    def __init__(self, generator: GenerateJsonSchema) -> None:
        self._generator = generator

    def __missing__(self, kind: str) -> Any:
        return getattr(self._generator, f"{kind.replace('-', '_')}_schema")


class Untitled(GenerateJsonSchema):
    """Makes up no titles from the names of fields, and skips work that most schemas do not need."""

    # A default such as `object()` is simply not listed.
    ignored_warning_kinds = GenerateJsonSchema.ignored_warning_kinds | {"non-serializable-default"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def build_schema_type_to_method(self) -> dict[Any, Any]:
        """A generator serves one schema, and pydantic would bind all sixty methods for each."""
        return _MethodsByType(self)

    def encode_default(self, dft: Any) -> Any:
        """pydantic builds a `TypeAdapter` for each default, which most do not need."""
        if type(dft) in (str, int, bool, NoneType):
            return dft
        encoded = super().encode_default(dft)
        if re.search(r"'-?P\d+Y", repr(encoded)) and _is_json(dft):  # a duration in years would be refused if sent
            return to_plain(dft)
        return encoded


class _WithFlags(Untitled):
    """Allows combinations of a `Flag`, where pydantic lists only its single members."""

    def enum_schema(self, schema: Any) -> JSONObject:
        return {"type": "integer"} if issubclass(schema["cls"], Flag) else super().enum_schema(schema)


class _Tolerant(_WithFlags):
    """Allows anything for a type that has no JSON schema, and needs no JSON of a default."""

    def default_schema(self, schema: Any) -> JSONObject:
        return self.generate_inner(schema["schema"])

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JSONObject:
        return {}

    def function_before_schema(self, schema: Any) -> JSONObject:
        return _marked(schema, super().function_before_schema(schema))

    def function_wrap_schema(self, schema: Any) -> JSONObject:
        return _marked(schema, super().function_wrap_schema(schema))


def _marked(validator: Any, described: JSONObject) -> JSONObject:
    return described | {READ_BY_VALIDATOR: True} if is_applications(validator["function"]["function"]) else described


class _Output(_WithFlags):
    """Promises only what every valid instance keeps to."""

    def datetime_schema(self, schema: Any) -> JSONObject:
        described = super().datetime_schema(schema)
        if schema.get("tz_constraint", "naive") == "naive":  # the format needs an offset
            described.pop("format", None)
        return described

    def bytes_schema(self, schema: Any) -> JSONObject:
        return _unbounded(super().bytes_schema(schema))  # the bounds count bytes, and the schema's would count letters

    def function_after_schema(self, schema: Any) -> JSONObject:
        described = super().function_after_schema(schema)
        return _unbounded(described) if is_applications(schema["function"]["function"]) else described

    def default_schema(self, schema: Any) -> JSONObject:
        described = super().default_schema(schema)
        unbounded = _unbounded(described)
        if unbounded == described:
            return described
        bounds = {key: described[key] for key in described.keys() & BOUNDS}
        fits = "default" in described and bounds and not check_schema(bounds)(described["default"])
        return described if fits or described.get("default", ...) is None else unbounded  # defaults are not validated


def input_schema(core: Any, generator: type[GenerateJsonSchema] = Untitled) -> JSONObject:
    """The listed schema of arguments. A field for which null means the same as leaving it out has its plain type."""
    return _without_nulls(_inlined(generator().generate(core)))


def output_schema(core: Any) -> JSONObject:
    """The listed schema of a result. Clients check results against it, and discard one that does not fit."""
    return _reliable_formats(_loosened(_inlined(_Output().generate(core, "serialization"))))


def checking_schema(core: Any) -> JSONObject:
    """The schema that the server itself holds arguments to. It is never listed."""
    return _with_defaults(_loosened(exact_schema(core)))


def exact_schema(core: Any) -> JSONObject:
    """The schema as pydantic derives it, where a union with a discriminator is still a `oneOf`."""
    return _Tolerant().generate(core)


def _with_defaults(node: JSONObject) -> JSONObject:
    """Marks each field that may be left out as having a default, which pydantic omits for a factory."""
    node = map_parts(node, _with_defaults)
    for name in node.get("properties", {}).keys() - node.get("required", ()):
        node["properties"][name]["default"] = None
    return node


def is_recursive(schema: JSONObject) -> bool:
    """Whether values of a schema from this module can nest without end."""
    return bool(_recursive(schema.get("$defs", {})))


def _loosened(node: JSONObject) -> JSONObject:
    """Without the rules that JSON Schema reads otherwise than pydantic does, which checks them itself.

    `\\w` and flags differ among dialects of patterns, 0.3 is no multiple of 0.1 in binary, a value may fit several
    members of a tagged union, and a key is text whatever its type.
    """
    node = map_parts(node, _loosened)
    node.pop("pattern", None)
    node.pop("multipleOf", None)
    if "$ref" in node.get("propertyNames", ()):
        del node["propertyNames"]
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    if by_pattern := node.pop("patternProperties", None):
        node["additionalProperties"] = next(iter(by_pattern.values())) if len(by_pattern) == 1 else True
    return node


def _reliable_formats(node: JSONObject) -> JSONObject:
    node = map_parts(node, _reliable_formats)
    if node.get("format") == "password":  # a secret is sent as a mask of ten stars
        node = _unbounded(node)
    if node.get("format") not in _RELIABLE_FORMATS:
        node.pop("format", None)
    return node


def _unbounded(node: JSONObject) -> JSONObject:
    node = {key: value for key, value in node.items() if key not in BOUNDS}
    return node | {"anyOf": list(map(_unbounded, node["anyOf"]))} if "anyOf" in node else node


def _without_nulls(node: JSONObject) -> JSONObject:
    if "properties" in node:
        required, fields = node.get("required", ()), node["properties"].items()
        node = node | {"properties": {name: each if name in required else _without_null(each) for name, each in fields}}
    return map_parts(node, _without_nulls)


def _inlined(root: JSONObject) -> JSONObject:
    """With nested types in place, except recursive ones, and with `items` in every array."""
    definitions = root.pop("$defs", {})
    recursive = _recursive(definitions)

    def inline(node: JSONObject) -> JSONObject:
        definition = definitions[node.pop("$ref").removeprefix(_DEFINITIONS)]
        return {key: value for key, value in definition.items() if key != "title"} | node

    def rewrite(node: JSONObject) -> JSONObject:
        node = {key: value for key, value in node.items() if key != "discriminator"}  # it points into $defs
        if node.get("$ref", "").removeprefix(_DEFINITIONS) in definitions.keys() - recursive:
            return rewrite(inline(node))
        if "default" in node and not _is_json(node["default"]):
            del node["default"]
        node = map_parts(node, rewrite)
        if "propertyNames" in node and (names := _as_text(node.pop("propertyNames"))):
            node["propertyNames"] = names
        if node.get("type") == "array" and "items" not in node:
            parts = node.get("prefixItems", [])
            node["items"] = parts[0] if parts and all(part == parts[0] for part in parts) else {}
        return node

    schema = rewrite(inline(root) if "$ref" in root else root)
    schema.pop("title", None)
    choices = schema.get("anyOf") or schema.get("oneOf")
    if choices and all(choice.get("type") == "object" for choice in choices):
        schema["type"] = "object"
    return schema | {"$defs": {name: rewrite(definitions[name]) for name in sorted(recursive)}} if recursive else schema


def _as_text(keys: JSONObject) -> JSONObject | None:
    """The schema of a type's values as keys, which are always text. None where that cannot be said."""
    if keys.get("type", "string") == "string" and not keys.keys() & {"anyOf", "oneOf", "$ref", "enum"}:
        return keys
    return keys | {"type": "string", "enum": list(map(key_text, keys["enum"]))} if "enum" in keys else None


def _recursive(definitions: JSONObject) -> set[str]:
    """The definitions that lead back to themselves."""
    reached = {name: set(_references(definition)) for name, definition in definitions.items()}
    for through, further in reached.items():
        for found in reached.values():
            if through in found:
                found |= further
    return {name for name, found in reached.items() if name in found}


def _references(node: JSONObject) -> Iterator[str]:
    if "$ref" in node:
        yield node["$ref"].removeprefix(_DEFINITIONS)
    parts: list[JSONObject] = []
    map_parts(node, parts.append)
    for part in parts:
        yield from _references(part)


def _is_json(value: object) -> bool:
    try:
        to_plain(value)
    except BadResult:
        return False
    return True


def _without_null(field: JSONObject) -> JSONObject:
    if field.get("default") is not None:
        return field
    field = {key: value for key, value in field.items() if key != "default"}
    if None in field.get("enum", ()):
        field["enum"] = [value for value in field["enum"] if value is not None]
        field |= {"type": "string"} if all(isinstance(value, str) for value in field["enum"]) else {}
    if _NULL not in field.get("anyOf", ()):
        return field
    others = [choice for choice in field.pop("anyOf") if choice != _NULL]
    return (others[0] if len(others) == 1 else {"anyOf": others}) | field


def risks(schema: JSONObject) -> Iterator[str]:
    """What some clients are known to refuse or to mangle."""
    if "$defs" in schema:
        yield f"the recursive type {', '.join(schema['$defs'])} needs $ref"
    for name, field in schema["properties"].items():
        yield from _field_risks(field, name)


def _field_risks(field: JSONObject, path: str) -> Iterator[str]:
    if not field.keys() & {"type", "$ref", "enum", "anyOf", "oneOf", "allOf"}:
        yield f"{path} has no type"
    if not all(isinstance(value, str) for value in field.get("enum", ())):
        yield f"{path} is an enum of other values than strings"
    for name, inner in field.get("properties", {}).items():
        yield from _field_risks(inner, f"{path}.{name}")
    if field.get("items"):
        yield from _field_risks(field["items"], f"{path}[]")
