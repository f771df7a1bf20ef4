"""Which parts of an application's models, dataclasses and collections are sent."""

import dataclasses
from collections.abc import Iterable, Mapping, Set
from typing import Any

from pydantic.fields import FieldInfo

from onmcp.protocol.foreign import cache_by_class
from onmcp.protocol.hints import evaluate_hint, namespace_of
from onmcp.spelling import annotations_of


def parts_of(value: Any) -> Iterable[tuple[Any, Any]]:
    """Each with its key, position or field name."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple | Set):
        return enumerate(value)
    return ((name, getattr(value, name, None)) for name in sent_fields(type(value)))


@cache_by_class
def sent_fields(kind: Any) -> list[str]:
    """The names of a model's or a dataclass's fields, without the excluded ones. Empty for any other class."""
    if hasattr(kind, "__pydantic_fields__"):
        return [name for name, field in kind.__pydantic_fields__.items() if not field.exclude]
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return [each.name for each in fields if not _is_excluded(kind, each)]


def excluded_fields(kind: Any) -> set[str]:
    """The names of a model's or a dataclass's other fields."""
    every = getattr(kind, "__pydantic_fields__", None) or getattr(kind, "__dataclass_fields__", {})
    return set(every).difference(sent_fields(kind))


def _is_excluded(kind: Any, field: dataclasses.Field[Any]) -> bool:
    """Whether `Field(exclude=True)` is on it. pydantic is not asked, since it may have no schema for the class."""
    owner = next((base for base in kind.__mro__ if field.name in annotations_of(base)), kind)
    try:
        annotation = evaluate_hint(field.type, namespace_of(owner))
    except Exception:  # such as a name that only type checkers see
        annotation = field.type
    if isinstance(annotation, str) and "exclude=True" in annotation:
        return True
    marks = (field.default, *getattr(annotation, "__metadata__", ()))
    return field.metadata.get("exclude") is True or any(isinstance(each, FieldInfo) and each.exclude for each in marks)
