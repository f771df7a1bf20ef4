"""Reading a return annotation, also one with names that only type checkers see."""

import typing
from collections.abc import Awaitable, Collection, Coroutine, Iterable, MutableSequence, Sequence
from functools import partial
from types import GenericAlias, SimpleNamespace, UnionType
from typing import Annotated, Any, NewType, Union, cast, get_args, get_origin, get_type_hints

from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from onmcp.catalog.callables import Declaration
from onmcp.catalog.parameters import evaluate
from onmcp.catalog.pictures import picture_converter
from onmcp.protocol.core_schemas import with_stand_ins
from onmcp.protocol.foreign import cache_by_class, sdk_names
from onmcp.protocol.model import Model

_RECORD_MARKS = ("__pydantic_fields__", "__dataclass_fields__", "__required_keys__")


class Unresolved(type):
    """Its instances stand for names that only type checkers see, and allow what an annotation does with a name."""

    __iter__ = None  # or Python would iterate by `__getitem__`, without end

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
        return Unresolved(cls.__name__, (), {"_arguments": arguments}) if holds_record(tuple[arguments]) else cls

    def among(cls, classes: Iterable[type]) -> type | None:
        """The first class of this name. If the name has records as arguments, it must be a record that takes them."""
        kind: Any = next((each for each in classes if each.__name__ == cls.__name__), None)
        if hasattr(cls, "_arguments"):
            kind = kind[cls._arguments] if holds_record(kind) and hasattr(kind, "__parameters__") else None
        return cast("type | None", kind)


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
    return annotation, not stand_ins and not any(isinstance(each, Unresolved) for each in types_in(annotation))


def holds_record(annotation: Any) -> bool:
    """Only records, and collections of them, get an output schema: for anything else the text says it all."""
    return any(
        isinstance(each, Unresolved) or (any(hasattr(each, mark) for mark in _RECORD_MARKS) and not is_content(each))
        for each in types_in(annotation)
    )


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
    """What an alias, a NewType or a named tuple stands for."""
    if hasattr(name, "__value__"):  # type Users = list[User]
        return (name.__value__,)
    if isinstance(name, NewType):
        return (name.__supertype__,)
    if isinstance(name, type) and issubclass(name, tuple) and hasattr(name, "_fields"):
        return (_as_tuple(name),)
    return ()


@cache_by_class
def _as_tuple(named_tuple: Any) -> Any:
    hints = with_stand_ins(lambda names: get_type_hints(named_tuple, localns=names, include_extras=True), unresolved)
    return GenericAlias(tuple, tuple(hints.get(name, Any) for name in named_tuple._fields))
