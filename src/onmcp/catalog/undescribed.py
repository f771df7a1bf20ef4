"""The parts of a declared result that pydantic cannot describe. It would send any value there with all its fields."""

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any

from pydantic_core import PydanticCustomError, core_schema

from onmcp.catalog.return_types import Unresolved, collection_behind, has_schema, holds_record
from onmcp.protocol.core_schemas import Node, nodes_in, rewrite
from onmcp.protocol.errors import BadResult
from onmcp.protocol.values import DATA_CLASS, plain

Write = Callable[[type, Any], Any]
"""Gives the plain values of an instance as if this class of it were declared."""

_RECORDS = ("model", "dataclass", "typed-dict", "definition-ref")


class _Reach(IntEnum):
    """Which values with fields a part sends. Each includes those before it."""

    OWN_CLASS = 0
    SUBCLASSES = 1
    ANY_VALUE = 2


def guard_undescribed(schema: Node, write_as: Write) -> Node:
    """A copy in which each such part sends an instance of its class as that class, and no other value with fields.

    A name that is unknown may be an alias or a TypedDict, so it sends other values too. In a union with a record, or
    with a record as its argument, it does not, since it would take the values that are meant for the record.
    """
    unions = [union for union in nodes_in(schema, "union") if nodes_in(union, *_RECORDS)]
    beside_records = [node["cls"] for union in unions for node in nodes_in(union, "is-instance")]

    def prepare(node: Node, _: Node) -> Node:
        if "generic_origin" in node and _has_unknown_name(node):  # no value is a Page[User] of our stand-in for User
            node["cls"] = node["generic_origin"]
        elif node["type"] == "union":  # it takes the first choice that fits, and an unknown name fits any value
            unknown = core_schema.union_schema([each for each in node["choices"] if _has_unknown_name(each)])
            own, inherited = (rewrite(unknown, partial(guard, each)) for each in (_Reach.OWN_CLASS, _Reach.SUBCLASSES))
            node["choices"] = own["choices"] + inherited["choices"] + node["choices"]
        return node

    def guard(reach: _Reach, node: Node, _: Node) -> Node:
        match node:
            case {"type": "callable"}:
                return _guarded(node, Callable, write_as)
            case {"type": "is-instance", "cls": kind} if not has_schema(kind):  # else it is a step of that schema
                is_open = isinstance(kind, Unresolved) and kind not in beside_records and not kind.takes_known_record()
                return _guarded(node, kind, write_as, reach if is_open else min(reach, _Reach.SUBCLASSES))
            case {"type": "union", "choices": choices} if any(map(_data_class, choices)) and nodes_in(node, *_RECORDS):
                node["choices"] = [
                    _guarded({}, kind, write_as) if (kind := _data_class(each)) else each for each in choices
                ]
        return node

    guarded: Node = rewrite(rewrite(schema, prepare), partial(guard, _Reach.ANY_VALUE))
    return guarded


def _guarded(node: Node, declared: Any, write_as: Write, reach: _Reach = _Reach.SUBCLASSES) -> Node:
    name, sends_others = declared.__name__, reach is _Reach.ANY_VALUE
    hides_items = bool(node.get("cls")) and hasattr(declared, "__class_getitem__")
    collection = collection_behind(declared)
    if isinstance(declared, Unresolved):
        cause = f"{name} is unknown when the function is added; define or import it first, outside `if TYPE_CHECKING`"
    else:
        cause = f"pydantic cannot describe {name}; declare a record, a list, a dict, a Sequence or a Mapping"

    def class_of(value: Any) -> Any:
        bases = (type(value),) if reach is _Reach.OWN_CLASS else type(value).__mro__
        if isinstance(declared, Unresolved):
            return declared.among(bases)
        return collection or (declared if not hides_items and declared in bases else None)

    def write(value: Any) -> Any:
        if (kind := class_of(value)) is not None:
            try:
                return write_as(kind, value)
            except BadResult:
                if _has_fields(plain(value)):  # else there is nothing to filter
                    raise
        if _has_fields(sent := plain(value)) and not sends_others:
            raise ValueError(cause)
        return sent

    def read(value: Any) -> Any:
        try:
            write(value)  # fails here, since a union that failed later would send it whole
        except (ValueError, BadResult) as error:
            if isinstance(error, BadResult) and holds_record(type(value)):  # its class is known, and it does not fit
                raise
            raise PydanticCustomError("undescribed", f"The fields to send are not known, since {cause}") from None
        return value

    serialization = node.get("serialization") or core_schema.plain_serializer_function_ser_schema(write)
    return dict(core_schema.no_info_plain_validator_function(read, serialization=serialization))


def _has_unknown_name(schema: Any) -> bool:
    """Whether a schema, or a union's choice with its label, has a name that only type checkers see."""
    parts = nodes_in({"type": "union", "choices": [schema]}, "is-instance")
    return any(isinstance(part["cls"], Unresolved) for part in parts)


def _data_class(choice: Any) -> Any:
    return choice.get("metadata", {}).get(DATA_CLASS) if type(choice) is dict else None


def _has_fields(sent: Any) -> bool:
    return type(sent) is dict or (type(sent) is list and any(map(_has_fields, sent)))
