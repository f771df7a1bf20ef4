"""Annotations that take arguments, such as `list[User]` and `User | None`."""

from collections.abc import Callable
from operator import is_
from types import GenericAlias, UnionType
from typing import Any, Union, get_origin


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
