"""JSON schemas: Delphi's builder, and checking values against them."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import cache
from itertools import islice
from typing import Any, Literal, get_args

from pydantic_core import core_schema

from onmcp.protocol.codec import JSONObject, encode, to_plain
from onmcp.spelling import Spelled

JSONType = Literal["string", "number", "integer", "boolean", "array", "object"]

MAX_EXPLAINED_BYTES = 4 * 1024

BOUNDS = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}
"""The keywords that limit a number or a size."""

_HOLD_ONE = {
    *("items", "contains", "unevaluatedItems", "additionalItems", "contentSchema", "not", "if", "then", "else"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}
_HOLD_LIST = {"anyOf", "oneOf", "allOf", "prefixItems", "items"}
_HOLD_NAMED = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_ASSERTIONS = {
    *("enum", "const", "default", "required", "pattern", "format", "multipleOf", "uniqueItems", "dependentRequired"),
    *("minContains", "maxContains", *BOUNDS),
}
_KEYWORDS = {keyword.lower(): keyword for keyword in _HOLD_ONE | _HOLD_LIST | _HOLD_NAMED | _ASSERTIONS}


class Schema(Spelled, Mapping[str, Any]):
    """The JSON schema of an object. It reads like its JSON, and grows through `properties.add`.

    Args:
        json: The schema to start from. By default, an object with no properties.
    """

    def __init__(self, json: Mapping[str, Any] | None = None) -> None:
        self._own: JSONObject = {"type": "object", "properties": {}} if json is None else dict(json)

    @property
    def _json(self) -> JSONObject:
        return self._own

    def _revise(self, revise: Callable[[JSONObject], JSONObject]) -> None:
        self._own = revise(self._own)

    @property
    def properties(self) -> "Properties":
        """The object's properties, to `add` to."""
        return Properties(self)

    def __getitem__(self, keyword: str) -> Any:
        return deepcopy(self._json[keyword])

    def __iter__(self) -> Iterator[str]:
        return iter(self._json)

    def __len__(self) -> int:
        return len(self._json)

    def __repr__(self) -> str:
        return f"Schema({self._json!r})"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(
            lambda json: cls(to_plain(json)),
            core_schema.dict_schema(strict=False),
            serialization=core_schema.plain_serializer_function_ser_schema(dict),
        )


class LiveSchema(Schema):
    """A schema that is kept elsewhere, and reads as it is now however long the application holds on to this.

    Args:
        read: Gives its JSON.
        write: Replaces its JSON by what a function makes of it.
    """

    def __init__(
        self, read: Callable[[], JSONObject], write: Callable[[Callable[[JSONObject], JSONObject]], None]
    ) -> None:
        self._read, self._write = read, write

    @property
    def _json(self) -> JSONObject:
        return self._read()

    def _revise(self, revise: Callable[[JSONObject], JSONObject]) -> None:
        self._write(revise)


class Properties(Spelled):
    """The properties of a `Schema`."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def add(
        self,
        name: str,
        required: bool = False,
        type: JSONType = "string",
        description: str | None = None,
        **keywords: Any,
    ) -> None:
        """Add a property, or replace the one of this name.

        Args:
            name: The property's name.
            required: Whether a value must have it.
            type: Its JSON type.
            description: What the model or the user reads about it.
            **keywords: More of JSON Schema: `enum`, `minimum`, `items` and so on.

        Raises:
            TypeError: The arguments are in the wrong order, `type` is no JSON type, or a keyword is misspelt.
            ValueError: The keywords make an invalid schema.
        """
        if not isinstance(name, str) or not isinstance(required, bool) or type not in get_args(JSONType):
            raise TypeError(f"Use add(name, required, type, description), where type is one of {get_args(JSONType)}")
        for given in keywords:
            if (right := _KEYWORDS.get(given.replace("_", "").lower(), given)) != given:  # it would be ignored
                raise TypeError(f"JSON Schema has no keyword {given}; use {right}")
        described = {} if description is None else {"description": description}
        items: JSONObject = {"items": {}} if type == "array" else {}
        definition = to_plain({"type": type, **described, **items, **keywords})

        def with_property(json: JSONObject) -> JSONObject:
            json = json | {"properties": json.get("properties", {}) | {name: definition}}
            if keywords:
                check_schema(json if "$ref" in str(definition) else definition)
            others = [other for other in json.pop("required", ()) if other != name]
            names = others + [name] * required
            return json | {"required": names} if names else json

        self._schema._revise(with_property)

    def __contains__(self, name: str) -> bool:
        return name in self._schema._json.get("properties", ())

    def __len__(self) -> int:
        return len(self._schema._json.get("properties", ()))


def check_schema(schema: JSONObject) -> Callable[[Any], str | None]:
    """Compile a schema, or raise ValueError. The function returned names the faults of a value, if it has any."""
    import jsonschema_rs

    def compiled(json: JSONObject) -> Any:
        try:
            return jsonschema_rs.validator_for(json, offline=True, mask="the value")
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(f"Invalid JSON schema: {str(error).splitlines()[0]}") from None

    validator, explainer = compiled(schema), cache(lambda: compiled(_with_opaque_unions(schema)))

    def faults(value: Any) -> str | None:
        if validator.is_valid(value):
            return None
        try:
            if len(encode(value)) <= MAX_EXPLAINED_BYTES:
                return "; ".join(map(_described, islice(explainer().iter_errors(value), 5)))
            explainer().validate(value)  # `iter_errors` lists every fault before it gives one
        except jsonschema_rs.ValidationError as first:
            return _described(first)
        except ValueError:  # a reference leads into a union
            pass
        return "the value does not fit the schema"

    return faults


def _described(fault: Any) -> str:
    message = "the value fits none of its forms" if fault.message.startswith('{"not":') else fault.message
    return f"{'.'.join(map(str, fault.instance_path))}: {message}".removeprefix(": ")[:300]


def _with_opaque_unions(schema: JSONObject) -> JSONObject:
    """An equal schema whose unions only fail. Otherwise one union's fault holds every fault of every member."""
    schema = map_parts(schema, _with_opaque_unions)
    for keyword in schema.keys() & {"anyOf", "oneOf"}:
        members = schema.pop(keyword)
        others = [each for each in members if each != {"type": "null"}]
        is_nullable = keyword == "anyOf" and len(others) == 1 < len(members)
        union = {"if": {"type": "null"}, "else": others[0]} if is_nullable else {"not": {"not": {keyword: members}}}
        schema["allOf"] = [*schema.get("allOf", ()), union]
    return schema


def map_parts(schema: JSONObject, change: Callable[[JSONObject], Any]) -> JSONObject:
    """A copy in which each schema directly inside this one has been changed."""
    copy = dict(schema)
    for keyword, held in schema.items():
        if keyword in _HOLD_NAMED and isinstance(held, dict):
            copy[keyword] = {name: change(part) if isinstance(part, dict) else part for name, part in held.items()}
        elif keyword in _HOLD_LIST and isinstance(held, list):
            copy[keyword] = [change(part) if isinstance(part, dict) else part for part in held]
        elif keyword in _HOLD_ONE and isinstance(held, dict):
            copy[keyword] = change(held)
    return copy
