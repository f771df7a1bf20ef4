"""What the return annotation of a tool, a reader or a method says of its results."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from inspect import Signature
from typing import Any, Union
from weakref import WeakValueDictionary

from pydantic import ConfigDict, PydanticUserError, ValidationError
from pydantic_core import SchemaValidator, core_schema

from onmcp.catalog.callables import Declaration
from onmcp.catalog.conversion import validator_of
from onmcp.catalog.pictures import picture_converter
from onmcp.catalog.portable import output_schema
from onmcp.catalog.return_types import can_be_listed, holds_record, item_types, return_type_of, unresolved
from onmcp.catalog.undescribed import guard_undescribed, has_unknown_name
from onmcp.dispatch.base import name_of
from onmcp.protocol.codec import JSONObject, result_text, serialize
from onmcp.protocol.core_schemas import Node, core_schema_of, nodes_in, rewrite
from onmcp.protocol.errors import BadResult, describe
from onmcp.protocol.foreign import cache_by_class
from onmcp.protocol.records import excluded_fields
from onmcp.protocol.values import (
    MISPLACED_PICTURE,
    as_sent,
    gathers_every_record,
    plain,
    record_behind,
    second_pass,
    serializer_of,
)

_WITH_ANY_CLASS = ConfigDict(arbitrary_types_allowed=True)  # for numpy's and pandas' types
_SURELY_NO_RECORD = (Signature.empty, str, bytes, "str", "bytes")


class OutputType:
    """A declared result. Only its fields are sent, whatever more a subclass or a dict holds.

    Args:
        annotation: The type.
        is_listed: Whether to derive a schema. If not, the type may have parts that pydantic cannot describe.

    Attributes:
        schema: The output schema to list. None if a serializer of the whole model does not say what it returns.

    Raises:
        TypeError: The type cannot be sent.
    """

    def __init__(self, annotation: Any, is_listed: bool = False) -> None:
        self._described: Any = {}
        try:
            self._described = as_sent(core_schema_of(annotation, _WITH_ANY_CLASS, None if is_listed else unresolved))
            schema = output_schema(self._described) if is_listed else {}
        except PydanticUserError as error:
            holds_picture = any(picture_converter(each["cls"]) for each in nodes_in(self._described, "is-instance"))
            raise TypeError(MISPLACED_PICTURE if holds_picture else error) from None
        self.schema: JSONObject | None = schema if schema.keys() - {"description"} else None
        self._annotation = annotation
        self._part_types: dict[tuple[int, ...], OutputType] = {}

    def serialize(self, value: Any) -> tuple[Any, str]:
        """A returned value as plain JSON values, and as their text. Raises BadResult if it does not fit."""
        try:
            _refuse_dict_for_class(value, self._core)
            sent = self._dump(value)
        except (ValueError, TypeError):  # it is of another type, such as a dict or a row that stands for a model
            token, other_token = second_pass.set({}), gathers_every_record.set(self._has_unknown_name)
            try:
                sent = self._convert(serialize(value)[1])
            finally:
                second_pass.reset(token)
                gathers_every_record.reset(other_token)
        return sent, result_text(sent)

    def filter_part(self, position: int, part: Any) -> Any:
        """One item of a returned list that also holds content, with only the fields that are declared in its place."""
        choices = item_types(self._annotation, position) or [self._annotation]
        if not any(map(holds_record, choices)):
            return part
        if (key := tuple(map(id, choices))) not in self._part_types:  # the annotation holds them, so the ids are sound
            self._part_types[key] = OutputType(Union[tuple(choices)])  # noqa: UP007 - the members are known only now
        return self._part_types[key].serialize(part)[0]

    def _convert(self, text: str) -> Any:
        """A record's JSON lacks its excluded fields and has been through its serializers, so the record stands in."""
        has_records = bool(second_pass.get())
        if has_records:
            with suppress(ValueError, TypeError):  # a record may need converting itself
                return self._dump(self._reusing_validator.validate_json(text, by_name=True))
        try:
            instance = (self._restoring_validator if has_records else self._validator).validate_json(text, by_name=True)
        except ValidationError as error:
            raise BadResult(f"The result does not fit its output schema: {describe(error)}") from error
        return self._dump_valid(instance)

    @cached_property
    def _has_unknown_name(self) -> bool:
        return has_unknown_name(self._described)

    @cached_property
    def _core(self) -> Any:
        return guard_undescribed(self._described, lambda kind, record: _writer_of(kind)(record))

    @cached_property
    def _dump(self) -> Callable[[Any], Any]:
        return serializer_of(self._core, self._annotation, exact=True)

    @cached_property
    def _dump_valid(self) -> Callable[[Any], Any]:
        """A validator may have turned a value into another type than the declared one."""
        return serializer_of(self._core, self._annotation)

    @cached_property
    def _validator(self) -> SchemaValidator:
        return validator_of(self._core)

    @cached_property
    def _reusing_validator(self) -> SchemaValidator:
        return validator_of(rewrite(self._core, _reusing_records))

    @cached_property
    def _restoring_validator(self) -> SchemaValidator:
        return validator_of(rewrite(self._core, _restoring_excluded))


def _refuse_dict_for_class(value: Any, node: Node) -> None:
    """Raise TypeError if the value, or a list's first item, is a dict where a model or a dataclass is declared.

    A dump would fail too, but only after it had written the whole value, and the repr of each part that does not fit.
    """
    if "serialization" in node:
        return
    if node["type"] in ("definitions", "nullable"):
        _refuse_dict_for_class(value, node["schema"])
    elif type(value) is list and value and node["type"] == "list" and "items_schema" in node:
        _refuse_dict_for_class(value[0], node["items_schema"])
    elif type(value) is dict and node["type"] in ("model", "dataclass"):
        raise TypeError("A dict is not an instance of the declared class")


def _reusing_records(node: Node, _: Node) -> Node:
    """Takes an instance as it is. A discriminator, unlike a validator, leaves any other input as JSON."""
    if node["type"] not in ("model", "dataclass"):
        return node
    find = partial(record_behind, node["cls"])
    choices = {"build": node, "reuse": core_schema.no_info_plain_validator_function(find)}
    return dict(core_schema.tagged_union_schema(choices, lambda sent: "build" if find(sent) is None else "reuse"))


def _restoring_excluded(node: Node, _: Node) -> Node:
    """Builds an instance again with the values of its excluded fields."""
    if node["type"] not in ("model", "dataclass") or not (excluded := excluded_fields(node["cls"])):
        return node

    def restore(sent: Any) -> Any:
        if (record := record_behind(node["cls"], sent)) is None or not isinstance(sent, dict):
            return sent
        return sent | {name: getattr(record, name) for name in excluded if hasattr(record, name)}

    return dict(core_schema.no_info_before_validator_function(restore, node))


@cache_by_class
def _writer_of(kind: type) -> Callable[[Any], Any]:
    if not holds_record(kind):
        return plain
    declared = OutputType(kind)
    return lambda record: declared.serialize(record)[0]


# Weak, so that a type can go with its entries. A value holds its annotation, so the id is sound.
_in_use = WeakValueDictionary[tuple[int, bool], OutputType]()


def output_type_of(function: Declaration, is_listed: bool) -> OutputType | None:
    """None if the function declares no record. Functions share it by type, since its schema is slow to derive.

    Args:
        function: Whose return annotation it is.
        is_listed: Derive a schema, unless the annotation has none or uses a name that is unknown.

    Raises:
        TypeError: The type cannot be sent, or the annotation cannot be evaluated.
    """
    if function.returns in _SURELY_NO_RECORD:
        return None
    try:
        annotation, is_resolved = return_type_of(function)
        if not holds_record(annotation):
            return None
        is_listed = is_listed and is_resolved and can_be_listed(annotation)
        key = id(annotation), is_listed
        return _in_use.get(key) or _in_use.setdefault(key, OutputType(annotation, is_listed))
    except Exception as error:  # an annotation is arbitrary code
        raise TypeError(f"{name_of(function.source)}() returns a type that cannot be sent: {error}") from None
