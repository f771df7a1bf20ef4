"""Reads whatever stands for a declared model, dataclass or TypedDict as a dict of that record's fields."""

from collections.abc import Iterable, Mapping
from inspect import isroutine
from typing import Any

from onmcp.catalog.readers import as_dict, attempt, copied, has_parts, is_record
from onmcp.protocol.core_schemas import Node, is_applications, nodes_in
from onmcp.protocol.foreign import cache_by_class
from onmcp.protocol.libraries import unwrapper_of
from onmcp.protocol.records import attribute_of, sent_fields
from onmcp.protocol.values import SCALARS, plain, plain_fields

_MISSING: Any = object()


class RecordReader:
    """Gives a record's validator a dict, an instance of its class, or an object that it has asked to read itself.

    Args:
        node: The core schema of the record.
        config: The settings that apply to it.
        definitions: The schemas that its references lead to.
        rebuilds: Give an instance's fields, and not the instance.
        copies: Give a copy of an instance.
    """

    def __init__(self, node: Node, config: Node, definitions: dict[str, Node], *, rebuilds: bool, copies: bool) -> None:
        self._own = () if node["type"] == "typed-dict" else node.get("generic_origin") or node["cls"]
        self._reads_objects = node["type"] == "model" and config.get("from_attributes")
        self._rebuilds, self._copies = rebuilds, copies
        self._takes_extras = config.get("extra_fields_behavior") == "allow"
        fields, self._has_validator = _fields_of(node)
        paths = [(path, field) for name, field in fields.items() for path in _input_paths(name, field)]
        self._names = dict.fromkeys(path[0] for path, _ in paths)
        self._path_starts = {path[0] for path, _ in paths if len(path) > 1}
        self._nested = {path[0] for path, field in paths if len(path) == 1 and _holds_only_records(field, definitions)}

    def read(self, value: Any) -> Any:
        """What stands for the record, in a form that its validator takes."""
        kind = type(value)
        if kind is dict:
            members = as_dict(value)
        elif isinstance(value, self._own):
            return attempt(self._from_instance, value)
        elif is_record(kind) and not has_parts(kind):  # it writes itself as a whole
            members = attempt(plain, value)
        elif is_record(kind):
            members = attempt(self._from_other_record, value)
        elif isinstance(value, Mapping) or unwrapper_of(kind) or kind.__module__ == "builtins":
            members = as_dict(value)
        elif self._reads_objects:
            return value
        else:  # an object with none of the fields must not pass for a record whose fields all have defaults
            members = attempt(_attributes, value, self._names) or as_dict(value)
        if self._path_starts and type(members) is dict:  # pydantic follows an `AliasPath` only through dicts and lists
            return members | {name: attempt(plain, members[name]) for name in self._path_starts & members.keys()}
        return members

    def _from_instance(self, instance: Any) -> Any:
        if self._rebuilds:
            return _attributes(instance, self._names) | _extras(instance)
        return copied(instance, {}) if self._copies else instance

    def _from_other_record(self, record: Any) -> dict[str, Any]:
        """What the record would send of the wanted fields, and attributes that are no fields, such as relationships."""
        kind, extras = type(record), _extras(record)
        aliases = _aliases(kind)
        wanted = [
            name
            for name, alias in aliases.items()
            if self._has_validator or name in self._names or alias in self._names
        ]
        values = {name: attribute_of(record, name) for name in wanted}
        if to_write := {name for name, value in values.items() if not self._is_sent_unchanged(kind, name, value)}:
            written = plain_fields(record, to_write)
            values = {name: value for name, value in values.items() if name not in to_write}
            values |= {name: written[aliases[name]] for name in to_write if aliases[name] in written}
        members = {aliases[name] if aliases[name] in self._names else name: value for name, value in values.items()}
        if self._has_validator:  # it may look for any of them, by the names that they are sent by
            members = {aliases[name]: value for name, value in values.items()} | members
        others = self._names.keys() - members.keys() - _field_names(kind)
        return (extras if self._takes_extras else {}) | _attributes(record, others) | members

    def _is_sent_unchanged(self, kind: type, name: str, value: Any) -> bool:
        """Whether a field's value may be read on, where its own class might otherwise mask, encode or filter it."""
        if not hasattr(kind, "__pydantic_fields__"):
            return True
        if name in self._nested or _aliases(kind)[name] in self._nested:
            return not any(map(is_applications, _serializers(kind)))
        return type(value) in SCALARS and not _serializers(kind)


def _fields_of(record: Node) -> tuple[dict[str, Node], bool]:
    """A record's fields by their names, and whether a validator reads its input before they do."""
    has_validator = False
    while record["type"] not in ("model-fields", "typed-dict", "dataclass-args"):
        has_validator |= record["type"] in ("function-before", "function-wrap")
        record = record["schema"]
    fields = record["fields"]
    return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}, has_validator


def _input_paths(name: str, field: Node) -> list[list[Any]]:
    """Where a field is looked for: under its name, and under each alias."""
    alias = field.get("validation_alias") or name
    paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
    return [[name], *paths]


def _holds_only_records(node: Any, definitions: dict[str, Node]) -> bool:
    """Whether every value in this place is read as a record, which has only its declared fields."""
    match node:
        case {"type": "model" | "dataclass" | "typed-dict"}:
            return not node.get("root_model")
        case {"schema_ref": reference} if reference in definitions:
            others = {key: each for key, each in definitions.items() if key != reference}  # it may lead to itself
            return _holds_only_records(definitions[reference], others)
        case {"choices": choices}:
            members = choices.values() if isinstance(choices, dict) else choices
            return all(_holds_only_records(each[0] if type(each) is tuple else each, definitions) for each in members)
        case {"items_schema": list(parts)}:
            return all(_holds_only_records(part, definitions) for part in parts)
        case {"schema": part} | {"items_schema": part} | {"values_schema": part} | {"json_schema": part}:
            return _holds_only_records(part, definitions)
    return False


def _attributes(value: Any, names: Iterable[str]) -> dict[str, Any]:
    """Those that it has, apart from methods."""
    found = ((name, attribute_of(value, name, _MISSING)) for name in names)
    return {name: part for name, part in found if part is not _MISSING and not (callable(part) and isroutine(part))}


def _extras(record: Any) -> dict[str, Any]:
    return getattr(record, "__pydantic_extra__", None) or {}


@cache_by_class
def _field_names(kind: Any) -> set[str]:
    """The excluded ones too."""
    return {*getattr(kind, "__pydantic_fields__", ()), *getattr(kind, "__dataclass_fields__", ()), *_aliases(kind)}


@cache_by_class
def _aliases(kind: Any) -> dict[str, str]:
    """The name that each field of a record is sent by."""
    fields = getattr(kind, "__pydantic_fields__", {})
    aliases = {name: getattr(fields.get(name), "serialization_alias", None) for name in sent_fields(kind)}
    aliases |= {name: field.alias for name, field in getattr(kind, "__pydantic_computed_fields__", {}).items()}
    by_alias = getattr(kind, "model_config", {}).get("serialize_by_alias") is not False
    return {name: alias if alias and by_alias else name for name, alias in aliases.items()}


@cache_by_class
def _serializers(kind: Any) -> list[Any]:
    """The functions by which a model writes or leaves out any part of itself."""
    parts = nodes_in(kind.__pydantic_core_schema__, "function-plain", "function-wrap", "model-field", "dataclass-field")
    functions = [each.get("serialization_exclude_if") or each.get("function") for each in parts]
    return [*filter(callable, functions)]
