"""What the return annotation of a tool, a reader or a method says of its results."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from inspect import Signature
from typing import Any, get_args, get_origin
from weakref import WeakValueDictionary

from pydantic import ConfigDict, PydanticUserError, ValidationError
from pydantic_core import SchemaValidator, core_schema

from onmcp.catalog.callables import Declaration
from onmcp.catalog.conversion import validator_of
from onmcp.catalog.parameters import evaluate
from onmcp.catalog.pictures import picture_converter
from onmcp.catalog.portable import output_schema
from onmcp.dispatch.base import name_of
from onmcp.protocol.codec import JSONObject, result_text, serialize
from onmcp.protocol.core_schemas import Node, core_schema_of, rewrite
from onmcp.protocol.errors import BadResult, describe
from onmcp.protocol.foreign import sdk_names
from onmcp.protocol.model import Model
from onmcp.protocol.records import excluded_fields
from onmcp.protocol.values import MISPLACED_PICTURE, as_sent, second_pass, serializer_of

_WITH_ANY_CLASS = ConfigDict(arbitrary_types_allowed=True)  # for numpy's and pandas' types
_RECORD_MARKS = ("__pydantic_fields__", "__dataclass_fields__", "__required_keys__")
_SURELY_NO_RECORD = (Signature.empty, str, bytes, "str", "bytes")


class OutputType:
    """A declared result. Only its fields are sent, whatever more a subclass or a dict holds.

    Attributes:
        schema: The output schema to list. None if a serializer of the whole model does not say what it returns.

    Raises:
        TypeError: The type cannot be sent.
    """

    def __init__(self, annotation: Any, function_name: str) -> None:
        self._core: Any = {}
        try:
            self._core = as_sent(core_schema_of(annotation, _WITH_ANY_CLASS))
            schema = output_schema(self._core)
        except PydanticUserError as error:
            holds_picture = any(map(picture_converter, _classes_in(self._core, "is-instance")))
            cause = MISPLACED_PICTURE if holds_picture else error
            raise TypeError(f"{function_name}() returns a type that cannot be sent: {cause}") from None
        self.schema: JSONObject | None = schema if schema.keys() - {"description"} else None
        self._annotation = annotation

    def serialize(self, value: Any) -> tuple[Any, str]:
        """A returned value as plain JSON values, and as their text. Raises BadResult if it does not fit."""
        try:
            plain = self._dump(value)
        except (ValueError, TypeError):  # it is of another type, such as a dict or a row that stands for a model
            token = second_pass.set({})
            try:
                plain = self._convert(serialize(value)[1])
            finally:
                second_pass.reset(token)
        return plain, result_text(plain)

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


def _record_behind(kind: type, plain: Any) -> Any:
    """The instance of this class that gave these plain values in the second pass, or None."""
    return (second_pass.get() or {}).get((kind, repr(plain)))


def _reusing_records(node: Node, _: Node) -> Node:
    """Takes an instance as it is. A discriminator, unlike a validator, leaves any other input as JSON."""
    if node["type"] not in ("model", "dataclass"):
        return node
    find = partial(_record_behind, node["cls"])
    choices = {"build": node, "reuse": core_schema.no_info_plain_validator_function(find)}
    return dict(core_schema.tagged_union_schema(choices, lambda plain: "build" if find(plain) is None else "reuse"))


def _restoring_excluded(node: Node, _: Node) -> Node:
    """Builds an instance again with the values of its excluded fields."""
    if node["type"] not in ("model", "dataclass") or not (excluded := excluded_fields(node["cls"])):
        return node

    def restore(plain: Any) -> Any:
        if (record := _record_behind(node["cls"], plain)) is None or not isinstance(plain, dict):
            return plain
        return plain | {name: getattr(record, name) for name in excluded if hasattr(record, name)}

    return dict(core_schema.no_info_before_validator_function(restore, node))


# Weak, so that a type can go with its entries. A value holds its annotation, so the id is sound.
_in_use = WeakValueDictionary[int, OutputType]()


def output_type_of(function: Declaration) -> OutputType | None:
    """None if the function declares no record. Raises as `OutputType` does.

    Functions that return the same type share it, since its schema is slow to derive.
    """
    if function.returns in _SURELY_NO_RECORD or not _holds_record(annotation := _return_type_of(function)):
        return None
    key = id(annotation)
    return _in_use.get(key) or _in_use.setdefault(key, OutputType(annotation, name_of(function.source)))


def _return_type_of(function: Declaration) -> Any:
    """The return annotation. It is `Any` if it is prose, or uses a name that only type checkers see."""
    try:
        return evaluate(function.returns, function)
    except (NameError, SyntaxError):
        return Any


def _holds_record(annotation: Any) -> bool:
    """Only records, and collections of them, get an output schema: for anything else the text says it all."""
    types = _types_in(annotation)
    is_content = any(issubclass(each, Model) or sdk_names(each) or picture_converter(each) for each in types)
    return not is_content and any(hasattr(each, mark) for each in types for mark in _RECORD_MARKS)


def _types_in(annotation: Any, aliases: tuple[Any, ...] = ()) -> list[type]:
    origin = get_origin(annotation) or annotation
    found = [each for part in get_args(annotation) for each in _types_in(part, aliases)]
    if hasattr(origin, "__value__") and origin not in aliases:  # type Users = list[User]
        found += _types_in(origin.__value__, (*aliases, origin))
    return [origin, *found] if isinstance(origin, type) else found


def _classes_in(schema: Node, node_type: str) -> tuple[type, ...]:
    classes: list[type] = []

    def note(node: Node, _: Node) -> Node:
        if node["type"] == node_type:
            classes.append(node["cls"])
        return node

    rewrite(schema, note)
    return tuple(classes)
