"""What the return annotation of a tool, a reader or a method says of its results."""

import typing
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import cached_property, partial
from inspect import Signature
from types import SimpleNamespace
from typing import Any, NewType, get_args, get_origin
from weakref import WeakValueDictionary

from pydantic import ConfigDict, PydanticUserError, ValidationError
from pydantic_core import PydanticCustomError, SchemaValidator, core_schema

from onmcp.catalog.callables import Declaration
from onmcp.catalog.conversion import validator_of
from onmcp.catalog.parameters import evaluate
from onmcp.catalog.pictures import picture_converter
from onmcp.catalog.portable import output_schema
from onmcp.dispatch.base import name_of
from onmcp.protocol.codec import JSONObject, result_text, serialize
from onmcp.protocol.core_schemas import Node, core_schema_of, rewrite, with_stand_ins
from onmcp.protocol.errors import BadResult, describe
from onmcp.protocol.foreign import cache_by_class, sdk_names
from onmcp.protocol.model import Model
from onmcp.protocol.records import excluded_fields
from onmcp.protocol.values import DATA_CLASS, MISPLACED_PICTURE, as_sent, plain, second_pass, serializer_of

_WITH_ANY_CLASS = ConfigDict(arbitrary_types_allowed=True)  # for numpy's and pandas' types
_RECORD_MARKS = ("__pydantic_fields__", "__dataclass_fields__", "__required_keys__")
_RECORDS = ("model", "dataclass", "typed-dict", "definition-ref")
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
            self._described = as_sent(core_schema_of(annotation, _WITH_ANY_CLASS, None if is_listed else _unresolved))
            schema = output_schema(self._described) if is_listed else {}
        except PydanticUserError as error:
            holds_picture = any(picture_converter(each["cls"]) for each in _nodes_in(self._described, "is-instance"))
            raise TypeError(MISPLACED_PICTURE if holds_picture else error) from None
        self.schema: JSONObject | None = schema if schema.keys() - {"description"} else None
        self._annotation = annotation

    def serialize(self, value: Any) -> tuple[Any, str]:
        """A returned value as plain JSON values, and as their text. Raises BadResult if it does not fit."""
        try:
            sent = self._dump(value)
        except (ValueError, TypeError):  # it is of another type, such as a dict or a row that stands for a model
            token = second_pass.set({})
            try:
                sent = self._convert(serialize(value)[1])
            finally:
                second_pass.reset(token)
        return sent, result_text(sent)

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
    def _core(self) -> Any:
        return rewrite(self._described, _guarding_undescribed)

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


def _record_behind(kind: type, sent: Any) -> Any:
    """The instance of this class that gave these plain values in the second pass, or None."""
    return (second_pass.get() or {}).get((kind, repr(sent)))


def _reusing_records(node: Node, _: Node) -> Node:
    """Takes an instance as it is. A discriminator, unlike a validator, leaves any other input as JSON."""
    if node["type"] not in ("model", "dataclass"):
        return node
    find = partial(_record_behind, node["cls"])
    choices = {"build": node, "reuse": core_schema.no_info_plain_validator_function(find)}
    return dict(core_schema.tagged_union_schema(choices, lambda sent: "build" if find(sent) is None else "reuse"))


def _restoring_excluded(node: Node, _: Node) -> Node:
    """Builds an instance again with the values of its excluded fields."""
    if node["type"] not in ("model", "dataclass") or not (excluded := excluded_fields(node["cls"])):
        return node

    def restore(sent: Any) -> Any:
        if (record := _record_behind(node["cls"], sent)) is None or not isinstance(sent, dict):
            return sent
        return sent | {name: getattr(record, name) for name in excluded if hasattr(record, name)}

    return dict(core_schema.no_info_before_validator_function(restore, node))


# Parts that pydantic cannot describe


class _Unresolved(type):
    """Its instances stand for names that only type checkers see, and allow what an annotation does with a name."""

    __iter__ = None  # or Python would iterate by `__getitem__`, without end

    def __getattr__(cls, name: str) -> Any:
        if name.startswith(("_", "model_")):  # a probe, and no member of a module
            raise AttributeError(name)
        return _unresolved(name)

    def __getitem__(cls, arguments: Any) -> Any:
        if cls.__name__ in typing.__all__:  # such as Sequence
            return getattr(typing, cls.__name__)[arguments]
        return _unresolved(f"{cls.__name__}[...]") if _holds_record(tuple[arguments]) else cls


def _unresolved(name: str) -> Any:
    return Any if name == "Any" else _Unresolved(name, (), {})


def _guarding_undescribed(node: Node, _: Node) -> Node:
    """pydantic would send any value there whole, also one that is meant for another member of a union."""
    match node:
        case {"type": "callable"}:
            return _guarded(node, Callable)
        case {"type": "is-instance", "cls": kind} if not _has_schema(kind):  # else it is a step of that schema
            return _guarded(node, kind, hides_items=hasattr(kind, "__class_getitem__"))
        case {"type": "union", "choices": choices} if any(map(_data_class, choices)) and _nodes_in(node, *_RECORDS):
            node["choices"] = [_guarded({}, kind) if (kind := _data_class(each)) else each for each in choices]
    return node


def _data_class(choice: Any) -> Any:
    return choice.get("metadata", {}).get(DATA_CLASS) if type(choice) is dict else None


@cache_by_class
def _has_schema(kind: type) -> bool:
    try:
        return bool(core_schema_of(kind))
    except PydanticUserError:
        return False


def _guarded(node: Node, declared: Any, hides_items: bool = False) -> Node:
    """Sends an instance of the declared class as that class, and any other value only if it has no fields."""
    name = declared.__name__
    if isinstance(declared, _Unresolved):
        cause = f"{name} is unknown when the function is added; define or import it first, outside `if TYPE_CHECKING`"
    else:
        cause = f"pydantic cannot describe {name}; declare a record, a list, a dict, a Sequence or a Mapping"

    def class_of(value: Any) -> type | None:
        if isinstance(declared, _Unresolved):
            return next((base for base in type(value).__mro__ if base.__name__ == name), None)
        return declared if not hides_items and declared in type(value).__mro__ else None

    def write(value: Any) -> Any:
        if (kind := class_of(value)) is not None:
            return _writer_of(kind)(value)
        if _has_fields(sent := plain(value)):
            raise ValueError(cause)
        return sent

    def read(sent: Any) -> Any:
        if not _has_fields(sent):
            return sent
        if (record := _record_behind(object, sent)) is None or class_of(record) is None:
            raise PydanticCustomError("undescribed", f"The fields to send are not known, since {cause}")
        write(record)  # fails here, since a union that failed later would send it whole
        return record

    serialization = node.get("serialization") or core_schema.plain_serializer_function_ser_schema(write)
    return dict(core_schema.no_info_plain_validator_function(read, serialization=serialization))


@cache_by_class
def _writer_of(kind: type) -> Callable[[Any], Any]:
    if not _holds_record(kind):
        return plain
    declared = OutputType(kind)
    return lambda record: declared.serialize(record)[0]


def _has_fields(sent: Any) -> bool:
    return type(sent) is dict or (type(sent) is list and any(map(_has_fields, sent)))


# Annotations

# Weak, so that a type can go with its entries. A value holds its annotation, so the id is sound.
_in_use = WeakValueDictionary[tuple[int, bool], OutputType]()


def output_type_of(function: Declaration, is_listed: bool) -> OutputType | None:
    """None if the function declares no record. Functions share it by type, since its schema is slow to derive.

    Args:
        function: Whose return annotation it is.
        is_listed: Derive a schema, unless the annotation allows content too or uses a name that is unknown.

    Raises:
        TypeError: The type cannot be sent, or the annotation cannot be evaluated.
    """
    if function.returns in _SURELY_NO_RECORD:
        return None
    try:
        annotation, is_resolved = with_stand_ins(partial(_return_type_of, function), _unresolved)
        if not _holds_record(annotation):
            return None
        is_listed = is_listed and is_resolved and not any(map(_is_content, _types_in(annotation)))
        key = id(annotation), is_listed
        return _in_use.get(key) or _in_use.setdefault(key, OutputType(annotation, is_listed))
    except Exception as error:  # an annotation is arbitrary code
        raise TypeError(f"{name_of(function.source)}() returns a type that cannot be sent: {error}") from None


def _return_type_of(function: Declaration, stand_ins: dict[str, Any]) -> tuple[Any, bool]:
    """The return annotation, which is `Any` if it is prose, and whether it did without stand-ins. Raises NameError."""
    if stand_ins:
        source = SimpleNamespace(
            __globals__=function.namespace | stand_ins, __type_params__=getattr(function.source, "__type_params__", ())
        )
        function = function._replace(source=source)
    try:
        annotation = evaluate(function.returns, function)
    except SyntaxError:
        return Any, True
    if get_origin(annotation) in (Awaitable, Coroutine):  # the value is awaited
        annotation = (Any, *get_args(annotation))[-1]
    return annotation, not stand_ins


def _holds_record(annotation: Any) -> bool:
    """Only records, and collections of them, get an output schema: for anything else the text says it all."""
    return any(
        isinstance(each, _Unresolved) or (any(hasattr(each, mark) for mark in _RECORD_MARKS) and not _is_content(each))
        for each in _types_in(annotation)
    )


def _is_content(kind: type) -> bool:
    return bool(issubclass(kind, Model) or sdk_names(kind) or picture_converter(kind))


def _types_in(annotation: Any, aliases: tuple[Any, ...] = ()) -> list[type]:
    origin = get_origin(annotation) or annotation
    found = [each for part in get_args(annotation) for each in _types_in(part, aliases)]
    if hasattr(origin, "__value__") and origin not in aliases:  # type Users = list[User]
        found += _types_in(origin.__value__, (*aliases, origin))
    if isinstance(origin, NewType):
        found += _types_in(origin.__supertype__, aliases)
    return [origin, *found] if isinstance(origin, type) else found


def _nodes_in(schema: Node, *types: str) -> list[Node]:
    found: list[Node] = []

    def note(node: Node, _: Node) -> Node:
        if node["type"] in types:
            found.append(node)
        return node

    rewrite(schema, note)
    return found
