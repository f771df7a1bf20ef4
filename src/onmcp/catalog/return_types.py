"""Reading a return annotation, also one with names that only type checkers see."""

import typing
from collections.abc import Awaitable, Collection, Coroutine, Iterable, MutableSequence, Sequence
from functools import partial
from types import GenericAlias, SimpleNamespace, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Final,
    ForwardRef,
    NewType,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import GetCoreSchemaHandler, PydanticUserError
from pydantic_core import CoreSchema, core_schema

from onmcp.catalog.callables import Declaration
from onmcp.catalog.containers import as_builtin, builtin_for
from onmcp.catalog.parameters import evaluate
from onmcp.catalog.pictures import picture_converter
from onmcp.protocol.core_schemas import core_schema_of, with_stand_ins
from onmcp.protocol.foreign import cache_by_class, class_names, sdk_names
from onmcp.protocol.hints import evaluate_hint, map_arguments, namespace_of
from onmcp.protocol.model import Model
from onmcp.spelling import annotations_of

_RECORD_MARKS = ("__pydantic_fields__", "__dataclass_fields__", "__required_keys__")


class Unresolved(type):
    """Its instances stand for names that only type checkers see, and allow what an annotation does with a name."""

    __iter__ = None  # or Python would iterate by `__getitem__`, without end
    _arguments: tuple[Any, ...] = ()

    def __getattr__(cls, name: str) -> Any:
        if name.startswith(("_", "model_")):  # a probe, and no member of a module
            raise AttributeError(name)
        return unresolved(name)

    def __call__(cls, *_: Any, **__: Any) -> Any:  # such as Field(...) inside Annotated
        return cls

    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        """As a type, it fits any generic model. As the metadata of another type, it changes nothing."""
        return core_schema.is_instance_schema(cls) if source is cls else handler(source)

    def __getitem__(cls, arguments: Any) -> Any:
        if cls.__name__ in typing.__all__:  # such as Sequence
            return getattr(typing, cls.__name__)[arguments]
        alias = GenericAlias(tuple, arguments)
        return Unresolved(cls.__name__, (), {"_arguments": get_args(alias)}) if holds_record(alias) else cls

    def among(cls, classes: Sequence[type]) -> Any:
        """What the name stands for where the value is of these classes, nearest first, or None.

        With records as arguments, it is a generic record of this name, one of those records, or a collection of them.
        """
        kind: Any = next((each for each in classes if each.__name__ == cls.__name__), None)
        if not cls._arguments:
            return kind
        if holds_record(kind) and hasattr(kind, "__parameters__"):
            return kind[cls._arguments]
        names = [each.__name__ for each in cls._arguments if isinstance(each, Unresolved)]
        records = (each for each in classes if (each in cls._arguments or each.__name__ in names) and _is_record(each))
        return next(records, None) or builtin_for(classes[0], cls._arguments)

    def takes_known_record(cls) -> bool:
        """Whether a record that is known is among its arguments, as in `Page[User]`."""
        kinds = types_in(GenericAlias(tuple, cls._arguments))
        return any(each.takes_known_record() if isinstance(each, Unresolved) else _is_record(each) for each in kinds)


def unresolved(name: str) -> Any:
    return Any if name == "Any" else Unresolved(name, (), {})


def return_type_of(function: Declaration) -> tuple[Any, bool]:
    """The return annotation, which is `Any` if it is prose, and whether all its names are known."""
    return with_stand_ins(partial(_evaluated, function), unresolved)


def _evaluated(function: Declaration, stand_ins: dict[str, Any]) -> tuple[Any, bool]:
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
    annotation = with_builtin_collections(annotation)
    return annotation, not stand_ins and not any(isinstance(each, Unresolved) for each in types_in(annotation))


def attribute_type(kind: type, name: str) -> Any:
    """The annotation that a class or a base gives an attribute, or `Any`. Raises TypeError if it fails to evaluate."""
    if name in getattr(kind, "__pydantic_fields__", ()):  # these have a generic's arguments filled in
        return cast(Any, kind).__pydantic_fields__[name].rebuild_annotation()
    owner = next((base for base in kind.__mro__ if name in annotations_of(base)), None)
    if owner is None:
        return Any
    try:
        if isinstance(hint := annotations_of(owner)[name], str):
            hint = ForwardRef(hint, is_argument=False, is_class=True)  # which allows a ClassVar
        hint = with_stand_ins(partial(evaluate_hint, hint, namespace_of(owner)), unresolved)
    except SyntaxError:
        return Any
    except Exception as error:  # an annotation is arbitrary code
        raise TypeError(f"{kind.__name__}.{name} has a type that cannot be sent: {error}") from None
    origin: Any = get_origin(hint)
    is_descriptor = hasattr(origin, "__set__") or "Mapped" in class_names(origin, ("sqlalchemy",))
    return get_args(hint)[-1] if is_descriptor or origin is ClassVar or origin is Final else hint


def holds_record(annotation: Any) -> bool:
    """Only records, and collections of them, get an output schema: for anything else the text says it all."""
    return any(isinstance(each, Unresolved) or _is_record(each) for each in types_in(annotation))


def can_be_listed(annotation: Any) -> bool:
    """Whether an output schema could describe it: not if it allows content, or names a collection's subclass."""
    return not any(is_content(each) or collection_behind(each) for each in types_in(annotation))


def _is_record(kind: type) -> bool:
    return any(hasattr(kind, mark) for mark in _RECORD_MARKS) and not is_content(kind)


def collection_behind(kind: Any) -> Any:
    """The `list[User]` of a `class Users(list[User])`. None unless it is such a collection of records."""
    sent = _sent_as(kind)
    return sent if holds_record(sent) else None


def with_builtin_collections(annotation: Any) -> Any:
    """With `list[User]` for a generic such as `Collection[User]`, whose arguments pydantic would drop."""
    annotation = map_arguments(with_builtin_collections, annotation)
    sent = get_args(annotation) and collection_behind(annotation)
    return sent if sent and not has_schema(get_origin(annotation)) else annotation


@cache_by_class
def has_schema(kind: type) -> bool:
    """Whether pydantic can describe a class."""
    try:
        has_own = hasattr(kind, "__get_pydantic_core_schema__")  # which may need the arguments of a generic
        return not isinstance(kind, Unresolved) and (has_own or bool(core_schema_of(kind)))
    except PydanticUserError:
        return False


def _sent_as(annotation: Any) -> Any:
    kind = get_origin(annotation) or annotation
    return as_builtin(annotation, unresolved) if isinstance(kind, type) and not _is_record(kind) else None


def is_content(kind: type) -> bool:
    """Whether its values become content or a whole result, and not JSON."""
    return bool(issubclass(kind, Model) or sdk_names(kind) or picture_converter(kind))


def types_in(annotation: Any, outer: tuple[Any, ...] = ()) -> list[type]:
    """The classes that an annotation names, through aliases and named tuples but not through a record's fields."""
    origin = get_origin(annotation) or annotation
    parts = [*get_args(annotation), *(() if origin in outer else _behind(origin))]
    found = [each for part in parts for each in types_in(part, (*outer, origin))]
    return [origin, *found] if isinstance(origin, type) else found


def item_types(annotation: Any, position: int) -> list[Any]:
    """What each list or tuple that an annotation allows may hold at this position."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is tuple and ... not in arguments:
        return [*arguments[position : position + 1]]
    if origin in (tuple, list, MutableSequence, Sequence, Collection, Iterable):
        return [*arguments[:1]]
    choices = arguments if origin in (Union, UnionType, Annotated) else _behind(origin)
    return [each for choice in choices for each in item_types(choice, position)]


def _behind(name: Any) -> tuple[Any, ...]:
    """What an alias, a NewType, a named tuple or a collection's subclass stands for."""
    if hasattr(name, "__value__"):  # type Users = list[User]
        return (name.__value__,)
    if isinstance(name, NewType):
        return (name.__supertype__,)
    if isinstance(name, type) and issubclass(name, tuple) and hasattr(name, "_fields"):
        return (_as_tuple(name),)
    return (items,) if isinstance(name, type) and (items := _sent_as(name)) else ()


@cache_by_class
def _as_tuple(named_tuple: Any) -> Any:
    read_hints = partial(get_type_hints, named_tuple, namespace_of(named_tuple), include_extras=True)
    hints = with_stand_ins(read_hints, unresolved)
    return GenericAlias(tuple, tuple(hints.get(name, Any) for name in named_tuple._fields))
