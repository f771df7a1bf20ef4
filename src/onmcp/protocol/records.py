"""Which parts of an application's models, dataclasses and collections are sent."""

import dataclasses
from collections.abc import Iterable, Mapping, Set
from typing import Any, NoReturn

from pydantic.fields import FieldInfo

from onmcp.protocol.foreign import cache_by_class, picture_name
from onmcp.protocol.hints import evaluate_hint, namespace_of
from onmcp.spelling import annotations_of

MISPLACED_PICTURE = "a picture goes alone or in a list beside the data, and one is inside the data"


class Unsendable(TypeError):
    """A value that has no JSON. The text holds none of the application's data."""


def refuse(value: object) -> NoReturn:
    """Raise Unsendable for a value of a class that has no JSON."""
    if picture_name(type(value)):
        raise Unsendable(MISPLACED_PICTURE)
    raise Unsendable(f"a value of the type {type(value).__name__} has no JSON form")


def attribute_of(record: Any, name: str, default: Any = None) -> Any:
    """Raises Unsendable if reading it fails, as it does for a column whose session has closed."""
    try:
        return getattr(record, name, default)
    except Exception as error:
        raise Unsendable(f"reading {name} raised {type(error).__name__}") from error


def parts_of(value: Any) -> Iterable[tuple[Any, Any]]:
    """Each with its key, position or field name."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple | Set):
        return enumerate(value)
    return ((name, attribute_of(value, name)) for name in sent_fields(type(value)))


@cache_by_class
def sent_fields(kind: Any) -> list[str]:
    """The names of a model's or a dataclass's fields, without the excluded ones. Empty for any other class."""
    if hasattr(kind, "__pydantic_fields__"):
        return [name for name, field in kind.__pydantic_fields__.items() if not field.exclude]
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return [each.name for each in fields if not _is_excluded(kind, each)]


def has_model_serializer(kind: type) -> bool:
    """Whether a model or a pydantic dataclass writes itself with a function of its own."""
    return bool(getattr(getattr(kind, "__pydantic_decorators__", None), "model_serializers", None))


def has_sqlmodels_init(kind: Any) -> bool:
    """Whether a model's `__init__` is SQLModel's, which adds nothing to its fields."""
    return str(kind.__init__.__module__).startswith("sqlmodel.")


@cache_by_class
def is_mapped(kind: type) -> bool:
    """Whether it is a table of SQLModel's or SQLAlchemy's, whose instances load a column when it is read."""
    return hasattr(kind, "__mapper__")


def loaded(record: Any) -> Any:
    """The record, with every column that is sent in its `__dict__`, which a commit empties."""
    if is_mapped(type(record)):
        for name in sent_fields(type(record)):
            attribute_of(record, name)
    return record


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
