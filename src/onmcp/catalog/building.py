"""Builds the declared type of a result from what stands for it: dicts, database rows, or objects of other classes.

pydantic validates the value in Python mode. In front of each part of its schema goes a reader from `readers`, which
hands over only what pydantic reads rightly there.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic_core import core_schema

from onmcp.catalog import readers
from onmcp.catalog.conversion import validator_of
from onmcp.protocol.core_schemas import Node, is_applications, nodes_in, rewrite
from onmcp.protocol.records import has_sqlmodels_init
from onmcp.protocol.values import plain

_COLLECTIONS = {"list", "tuple", "set", "frozenset", "deque", "generator"}
_NOT_IN_JSON = {"model", "dataclass", "lax-or-strict", *_COLLECTIONS, *readers.SCALARS} - {
    "str",
    "int",
    "float",
    "bool",
}
_RECORDS = ("model", "dataclass", "definition-ref")
_FUNCTIONS = ("function-before", "function-wrap", "function-plain", "function-after")


def builder_of(schema: Node, rebuilds: bool = False) -> Callable[[Any], Any]:
    """A function that validates a value, and leaves it as it was. It raises ValidationError, or else BadResult.

    Args:
        schema: The declared type's, from `as_sent`.
        rebuilds: Also validate the fields of an instance of a declared class, which is otherwise taken as valid.
    """
    copies = any(map(_runs_applications_code, nodes_in(schema, "model", "dataclass", *_FUNCTIONS)))
    validator = validator_of(rewrite(rewrite(schema, _by_json_branch), partial(_with_readers, rebuilds, copies)))
    build = partial(validator.validate_python, by_name=True)
    return (lambda value: build(readers.copied(value))) if copies else build


def _runs_applications_code(node: Node) -> bool:
    """Such code may change what it is given, which the application may still need."""
    if node["type"] in _FUNCTIONS:  # a serializer has the same type, but holds its function directly
        return isinstance(node["function"], dict) and is_applications(node["function"]["function"])
    return bool(node.get("custom_init") or node.get("post_init"))


def _by_json_branch(node: Node, _: Node) -> Node:
    """In Python mode, a `Sequence` calls the value's class to make another, and a `JsonValue` refuses a date."""
    is_simpler = node["type"] == "json-or-python" and node["json_schema"]["type"] in ("list", "any")
    return dict(node["json_schema"]) if is_simpler else node


def _with_readers(rebuilds: bool, copies: bool, node: Node, config: Node) -> Node:
    if node["type"] in _NOT_IN_JSON:
        node["strict"] = False  # as in JSON mode, where a strict model takes a dict, and a strict date takes text
    match node:
        case {"type": "model", "root_model": True, "cls": kind}:
            return _reading(lambda value: value.root if isinstance(value, kind) else value, node) if rebuilds else node
        case {"type": "model" | "dataclass" | "typed-dict"}:
            read = readers.RecordReader(node, config, rebuilds, copies).read
            if node.get("custom_init") and not has_sqlmodels_init(node["cls"]):  # it validates without our readers
                as_json = _reading(partial(readers.attempt, plain), dict(node, ref=None))
                return _reading(read, _first_of(as_json, node))
            node.pop("custom_init", None)
            return _reading(read, node)
        case {"type": "dataclass-field", "init": False, "schema": {"type": "default"}} if rebuilds:
            node["init"] = True  # or its value would go back to the default
        case {"type": "tagged-union"}:
            return _reading(readers.as_library_json, node | {"discriminator": readers.tag_reader(node)})
        case {"type": "named-tuple"}:
            return _reading(readers.as_library_json, node)
        case {"type": "function-plain" | "function-before", "function": {"function": read}} if not is_applications(
            read
        ):
            return _reading(readers.as_library_json, node)
        case {"type": "nullable" | "none"}:
            return _reading(readers.as_optional, node)
        case {"keys_schema": keys}:
            own_or_text = _first_of(_reading(readers.own_key, keys), _reading(str, keys))
            return _reading(readers.as_dict, node | {"keys_schema": own_or_text})
        case {"type": kind} if kind in _COLLECTIONS:
            return _reading(readers.as_list, node)
        case {"type": "str" | "int" | "bool"}:  # most need no call of a reader. A strict float would take any number.
            return _first_of(node | {"strict": True}, _reading(readers.scalar_reader(node), node))
        case {"type": kind} if kind in readers.SCALARS:
            return _reading(readers.scalar_reader(node), node)
    return node


def _reading(read: Callable[[Any], Any], node: Node) -> Node:
    return dict(core_schema.no_info_before_validator_function(read, node))


def is_among_other_types(schema: Node) -> bool:
    """Whether a union offers a record beside another kind of value, which a record's reader might take too."""
    for union in nodes_in(schema, "union"):
        kinds = [(each[0] if type(each) is tuple else each)["type"] for each in union["choices"]]
        if nodes_in(union, *_RECORDS) and not all(kind in _RECORDS for kind in kinds):
            return True
    return False


def _first_of(*choices: Node) -> Node:
    """Empty labels stay out of a fault's path."""
    return dict(core_schema.union_schema([(each, "") for each in choices], mode="left_to_right"))
