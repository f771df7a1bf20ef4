"""What a collection class holds, by its own arguments or by those of its bases."""

from collections.abc import Collection, Mapping
from functools import lru_cache, partial
from types import GenericAlias
from typing import Any, get_args, get_origin

from onmcp.protocol.core_schemas import StandIn, with_stand_ins
from onmcp.protocol.hints import evaluate_hint, namespace_of


def as_builtin(annotation: Any, stand_in: StandIn) -> Any:
    """The list, tuple or dict that has the same JSON, or None. `stand_in` gives a type for an unknown name."""
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if not _is_collection(kind):
        return None
    if not (bases := _generic_bases(kind, stand_in)):
        return builtin_for(kind, arguments)
    in_bases = dict.fromkeys(variable for base in bases for variable in base.__parameters__)
    given = dict(zip(getattr(kind, "__parameters__", ()) or in_bases, arguments, strict=False))
    return next(filter(None, (as_builtin(_filled(base, given), stand_in) for base in bases)), None)


def builtin_for(kind: type, arguments: tuple[Any, ...]) -> Any:
    """The same for a class, if these arguments are its items, or its keys and its values."""
    if issubclass(kind, Mapping):
        return GenericAlias(dict, arguments) if len(arguments) == 2 else None
    if kind is tuple and len(arguments) > 1:
        return GenericAlias(tuple, arguments)
    return GenericAlias(list, arguments) if _is_collection(kind) and len(arguments) == 1 else None


def _is_collection(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Collection) and not issubclass(kind, str | bytes)


@lru_cache(512)
def _generic_bases(kind: type, stand_in: StandIn) -> list[Any]:
    return [
        with_stand_ins(partial(evaluate_hint, base, namespace_of(owner)), stand_in)
        for owner in kind.__mro__
        for base in vars(owner).get("__orig_bases__", ())
        if get_args(base) and _is_collection(get_origin(base))
    ]


def _filled(base: Any, given: dict[Any, Any]) -> Any:
    return base[tuple(given.get(each, each) for each in base.__parameters__)] if base.__parameters__ else base
