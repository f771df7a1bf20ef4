"""Evaluates one annotation, or changes its arguments."""

import sys
from collections.abc import Callable
from operator import is_
from types import GenericAlias, SimpleNamespace, UnionType
from typing import Any, Union, get_origin, get_type_hints


def evaluate_hint(annotation: Any, namespace: dict[str, Any] | None, names: dict[str, Any] | None = None) -> Any:
    """The annotation with its strings evaluated, where `names` come before `namespace`. Raises NameError."""
    holder = SimpleNamespace(__annotations__={"value": annotation})
    return get_type_hints(holder, namespace, names, include_extras=True)["value"]


def namespace_of(kind: type) -> dict[str, Any]:
    """The globals of the module that defines a class."""
    return getattr(sys.modules.get(kind.__module__), "__dict__", {})


def map_arguments(change: Callable[[Any], Any], annotation: Any) -> Any:
    """The annotation with each of its arguments changed. It is the same object if none of them changes."""
    origin = get_origin(annotation)
    arguments = () if origin is None else getattr(annotation, "__args__", ())
    changed = tuple(map(change, arguments))
    if all(map(is_, changed, arguments)):
        return annotation
    if origin is UnionType:
        return Union[changed]  # noqa: UP007 - the members are known only now
    return GenericAlias(origin, changed) if isinstance(annotation, GenericAlias) else annotation.copy_with(changed)
