"""What the return annotation of a tool, a reader or a method says of its results."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from inspect import Signature
from typing import Any, NoReturn, Union
from weakref import WeakValueDictionary

from pydantic import ConfigDict, PydanticUserError, ValidationError

from onmcp.catalog.building import builder_of, is_among_other_types
from onmcp.catalog.callables import Declaration
from onmcp.catalog.pictures import picture_converter
from onmcp.catalog.portable import output_schema
from onmcp.catalog.return_types import can_be_listed, holds_record, item_types, return_type_of, unresolved
from onmcp.catalog.undescribed import guard_undescribed
from onmcp.dispatch.base import name_of
from onmcp.protocol.codec import JSONObject, result_text
from onmcp.protocol.core_schemas import core_schema_of, nodes_in
from onmcp.protocol.errors import BadResult, describe
from onmcp.protocol.explaining import explain
from onmcp.protocol.foreign import cache_by_class
from onmcp.protocol.records import MISPLACED_PICTURE
from onmcp.protocol.values import (
    as_sent,
    plain,
    refuse_iterators,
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
            sent = self._dump(value)
        except (ValueError, TypeError):  # it is of another type, such as a dict or a row that stands for a model
            token = second_pass.set(True)
            try:
                sent = self._convert(value)
            finally:
                second_pass.reset(token)
        return sent, result_text(sent)

    def filter_part(self, position: int, part: Any) -> Any:
        """One item of a returned list that also holds content, with only the fields that are declared in its place."""
        choices = item_types(self._annotation, position) or [self._annotation]
        if not any(map(holds_record, choices)):
            return part
        if (key := tuple(map(id, choices))) not in self._part_types:  # the annotation holds them, so the ids are sound
            self._part_types[key] = OutputType(Union[tuple(choices)])  # noqa: UP007 - the members are known only now
        return self._part_types[key].serialize(part)[0]

    def _convert(self, value: Any) -> Any:
        """Instances are taken as valid at first. If one is not, as a dataclass need not be, all are built again."""
        try:
            if self._reads_iterators:
                refuse_iterators(value, set())
            built = self._build(value)
            with suppress(ValueError, TypeError):
                return self._dump(built)
            value = self._rebuild(value)  # a fault is now looked for in what was built
            return self._dump_valid(value)
        except ValidationError as error:
            raise BadResult(f"The result does not fit its output schema: {describe(error)}") from error
        except (RecursionError, ValueError, TypeError) as error:
            raise BadResult(explain(value, error)) from error

    @cached_property
    def _reads_iterators(self) -> bool:
        """Whether a dump may use one up without asking `plain`."""
        return any("serialization" not in node for node in nodes_in(self._core, "any", "generator"))

    @cached_property
    def _core(self) -> Any:
        return guard_undescribed(self._described, _write_as)

    @cached_property
    def _dump(self) -> Callable[[Any], Any]:
        return serializer_of(self._core, self._annotation, _refuse_other, exact=True)

    @cached_property
    def _dump_valid(self) -> Callable[[Any], Any]:
        """A validator, a serializer or a computed field may give a value of another type than the declared one."""
        declared = tuple(node["cls"] for node in nodes_in(self._core, "model", "dataclass"))
        has_other_choices = is_among_other_types(self._core)

        def as_instance(kind: type, value: Any) -> Any:
            is_for_another_choice = isinstance(value, declared) or (
                has_other_choices and not _holds_record(type(value))
            )
            return _refuse_other(kind, value) if is_for_another_choice else _type_of(kind)._rebuild(value)

        return serializer_of(self._core, self._annotation, as_instance)

    @cached_property
    def _build(self) -> Callable[[Any], Any]:
        return builder_of(self._core)

    @cached_property
    def _rebuild(self) -> Callable[[Any], Any]:
        return builder_of(self._core, rebuilds=True)


def _refuse_other(kind: type, value: Any) -> NoReturn:
    raise TypeError(f"A {type(value).__name__} stands where a {kind.__name__} is declared")


_type_of = cache_by_class(OutputType)


def _write_as(kind: type, value: Any) -> Any:
    return _type_of(kind).serialize(value)[0] if _holds_record(kind) else plain(value)


_holds_record = cache_by_class(holds_record)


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
