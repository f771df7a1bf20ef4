"""What a collection class holds, by its own arguments or by those of its bases."""

import sys
from collections.abc import Collection, Mapping
from functools import lru_cache
from types import GenericAlias, SimpleNamespace
from typing import Any, get_args, get_origin, get_type_hints

from onmcp.protocol.core_schemas import StandIn, with_stand_ins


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


def hints_of(annotated: Any, owner: type, stand_in: StandIn) -> dict[str, Any]:
    """Annotations, evaluated in the module of the class that they belong to."""
    namespace = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    return with_stand_ins(lambda names: get_type_hints(annotated, namespace, names, include_extras=True), stand_in)


def _is_collection(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Collection) and not issubclass(kind, str | bytes)


@lru_cache(512)
def _generic_bases(kind: type, stand_in: StandIn) -> list[Any]:
    return [
        hints_of(SimpleNamespace(__annotations__={"base": base}), owner, stand_in)["base"]
        for owner in kind.__mro__
        for base in vars(owner).get("__orig_bases__", ())
        if get_args(base) and _is_collection(get_origin(base))
    ]


def _filled(base: Any, given: dict[Any, Any]) -> Any:
    return base[tuple(given.get(each, each) for each in base.__parameters__)] if base.__parameters__ else base
