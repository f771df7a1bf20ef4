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
from onmcp.catalog.record_reader import RecordReader
from onmcp.protocol.core_schemas import Node, definitions_in, is_applications, nodes_in, rewrite
from onmcp.protocol.records import has_sqlmodels_init
from onmcp.protocol.values import plain

_COLLECTIONS = {"list", "tuple", "set", "frozenset", "deque", "generator"}
_JSON_SCALARS = {"str", "int", "float", "bool"}
_NEVER_STRICT = {"model", "dataclass", "lax-or-strict", *_COLLECTIONS, *readers.SCALAR_TYPES} - _JSON_SCALARS
_RECORDS = ("model", "dataclass", "definition-ref")
_FUNCTIONS = ("function-before", "function-wrap", "function-plain", "function-after")


def builder_of(schema: Node, rebuilds: bool = False) -> Callable[[Any], Any]:
    """A function that validates a value, and leaves it as it was. It raises ValidationError, or else BadResult.

    Args:
        schema: The declared type's, from `as_sent`.
        rebuilds: Also validate the fields of an instance of a declared class, which is otherwise taken as valid.
    """
    copies = any(map(_runs_applications_code, nodes_in(schema, "model", "dataclass", *_FUNCTIONS)))
    schema = rewrite(schema, _by_json_branch)
    record_reader = partial(RecordReader, definitions=definitions_in(schema), rebuilds=rebuilds, copies=copies)
    schema = rewrite(schema, partial(_with_readers, record_reader, copies))
    validator = validator_of(rewrite(schema, _with_every_field) if rebuilds else schema)
    return partial(validator.validate_python, by_name=True)


def is_among_other_types(schema: Node) -> bool:
    """Whether a union offers a record beside another kind of value, which a record's reader might take too."""
    for union in nodes_in(schema, "union"):
        kinds = [(each[0] if type(each) is tuple else each)["type"] for each in union["choices"]]
        if nodes_in(union, *_RECORDS) and not all(kind in _RECORDS for kind in kinds):
            return True
    return False


def _runs_applications_code(node: Node) -> bool:
    """Whether validating this part calls the application, which may change what it is given."""
    if node["type"] in _FUNCTIONS:  # a serializer has the same type, but holds its function directly
        return isinstance(node["function"], dict) and is_applications(node["function"]["function"])
    return bool(node.get("custom_init") or node.get("post_init"))


def _by_json_branch(node: Node, _: Node) -> Node:
    """Validate a `Sequence` as a list, and a `JsonValue` as any value. Their Python branches refuse too much."""
    is_simpler = node["type"] == "json-or-python" and node["json_schema"]["type"] in ("list", "any")
    return dict(node["json_schema"]) if is_simpler else node


def _with_every_field(node: Node, _: Node) -> Node:
    """Keep the value of a field that `__init__` does not take, and give a root model's value to its validator."""
    match node:
        case {"type": "dataclass-field", "init": False, "schema": {"type": "default"}}:
            node["init"] = True
        case {"type": "model", "root_model": True, "cls": kind}:
            return _reading(lambda value: value.root if isinstance(value, kind) else value, node)
    return node


def _with_readers(record_reader: Callable[[Node, Node], RecordReader], copies: bool, node: Node, config: Node) -> Node:
    if node["type"] in _NEVER_STRICT:
        node["strict"] = False  # as in JSON mode, where a strict model takes a dict, and a strict date takes text
    match node:
        case {"type": "model" | "dataclass" | "typed-dict"} if not node.get("root_model"):
            read = record_reader(node, config).read
            if node.get("custom_init") and not has_sqlmodels_init(node["cls"]):  # it validates without our readers
                as_json = _reading(partial(readers.attempt, plain), dict(node, ref=None))
                return _reading(read, _first_of(as_json, node))
            node.pop("custom_init", None)
            return _reading(read, node)
        case {"type": "tagged-union"}:
            return _reading(readers.as_library_json, node | {"discriminator": readers.tag_reader(node)})
        case {"type": "named-tuple"}:
            return _reading(readers.as_library_json, node)
        case {"type": "function-plain" | "function-before" | "function-wrap", "function": {"function": validator}}:
            return _reading(readers.copied if is_applications(validator) else readers.as_library_json, node)
        case {"type": "any"} if copies:
            return _reading(readers.copied, node)
        case {"type": "nullable" | "none"}:
            return _reading(readers.as_optional, node)
        case {"keys_schema": keys}:
            own_or_text = _first_of(_reading(readers.own_key, keys), _reading(str, keys))
            return _reading(readers.as_dict, node | {"keys_schema": own_or_text})
        case {"type": kind} if kind in _COLLECTIONS:
            return _reading(readers.as_list, node)
        case {"type": "str" | "int" | "bool"}:  # most need no call of a reader. A strict float would take any number.
            return _first_of(node | {"strict": True}, _reading(readers.scalar_reader(node), node))
        case {"type": kind} if kind in readers.SCALAR_TYPES:
            return _reading(readers.scalar_reader(node), node)
    return node


def _reading(read: Callable[[Any], Any], node: Node) -> Node:
    return dict(core_schema.no_info_before_validator_function(read, node))


def _first_of(*choices: Node) -> Node:
    """Tries the choices in order. Their labels are empty, so that they stay out of a fault's path."""
    return dict(core_schema.union_schema([(each, "") for each in choices], mode="left_to_right"))
