"""pydantic's core schemas and changed copies of them, to validate and serialize an application's types by our rules."""

from collections.abc import Callable, Mapping
from typing import Any, NewType, NoReturn, TypeVar

from pydantic import ConfigDict, PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter

from onmcp.protocol.typed_dicts import with_twins

T = TypeVar("T")

Node = dict[str, Any]
StandIn = Callable[[str], Any]

_NOT_SCHEMAS = frozenset({"default", "metadata", "config", "expected", "members", "custom_error_context"})


def core_schema_of(annotation: Any, config: ConfigDict | None = None, stand_in: StandIn | None = None) -> Node:
    """The core schema of a type. Raises PydanticUserError if it has none.

    Args:
        annotation: The type.
        config: For the parts that have none of their own.
        stand_in: Gives a type for each name that a field's annotation uses and its module lacks.
    """
    try:
        return _derived(annotation, config, stand_in)
    except PydanticUserError as error:
        if error.code != "typed-dict-version":
            raise
    return _derived(with_twins(annotation), config, stand_in)


def _derived(annotation: Any, config: ConfigDict | None, stand_in: StandIn | None) -> Node:
    declared = NewType("declared", annotation)  # type: ignore[valid-newtype]  # unlike a record, it takes a config
    adapter = TypeAdapter(annotation if config is None else declared, config=config)
    if not adapter.pydantic_complete:
        with_stand_ins(lambda names: adapter.rebuild(_types_namespace=names), stand_in or _refuse_name)
    return dict(adapter.core_schema)


def _refuse_name(name: str) -> NoReturn:
    advice = "define or import it first, outside `if TYPE_CHECKING`"
    raise PydanticUserError(f"A field's annotation uses {name}, which is unknown; {advice}", code=None) from None


def with_stand_ins(evaluate: Callable[[dict[str, Any]], T], stand_in: StandIn) -> T:
    """What `evaluate` returns once it is given a stand-in for each name that it misses."""
    names: dict[str, Any] = {}
    while True:
        try:
            return evaluate(names)
        except (NameError, PydanticUndefinedAnnotation) as error:
            if not error.name or error.name in names:
                raise
            names[error.name] = stand_in(error.name)


def rewrite(schema: Mapping[str, Any], change: Callable[[Node, Node], Node]) -> Any:
    """A copy in which every node has gone through `change(node, config)`, from the inside out.

    `config` is that of the nearest model, dataclass or TypedDict. `change` may alter the node, which is a copy.
    Build from the result with `_use_prebuilt=False`, or pydantic takes each model's own validator or serializer.
    """
    return _rewritten(dict(schema), change, {})


def _rewritten(part: Any, change: Callable[[Node, Node], Node], config: Node) -> Any:
    if type(part) in (list, tuple):
        return type(part)([_rewritten(item, change, config) for item in part])
    if type(part) is not dict:
        return part
    if type(part.get("type")) is not str:
        return {key: _rewritten(item, change, config) for key, item in part.items()}
    config, node = part.get("config", config), part.copy()
    for key, item in part.items():
        if type(item) in (dict, list, tuple) and key not in _NOT_SCHEMAS:
            node[key] = _rewritten(item, change, config)
    changed = change(node, config)
    if changed is not node and "ref" in node:  # references must lead to the replacement
        changed["ref"] = node.pop("ref")
    return changed


def nodes_in(schema: Node, *types: str) -> list[Node]:
    """Copies of the nodes of these types, at any depth."""
    found: list[Node] = []

    def note(node: Node, _: Node) -> Node:
        if node["type"] in types:
            found.append(node)
        return node

    rewrite(schema, note)
    return found


def definitions_in(schema: Mapping[str, Any]) -> dict[str, Node]:
    """The schemas that its references lead to, by their names."""
    return {each["ref"]: each for each in schema.get("definitions", ())}


def is_applications(function: object) -> bool:
    """Whether a validator or serializer is the application's, and not a part of one of pydantic's own types."""
    return not (getattr(function, "__module__", None) or "").startswith(("pydantic.", "pydantic_core"))
