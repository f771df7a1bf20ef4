"""Refuses a value that a recursive union would take exponential time to validate.

Without a discriminator, pydantic tries every member of a union on the whole value, even a member whose tag is wrong.
Where members hold the union again, each level multiplies the work. Counting that work beforehand takes linear time.
"""

from collections.abc import Iterator
from typing import Any

from onmcp.protocol.codec import JSONObject
from onmcp.protocol.errors import InvalidArguments

MAX_STEPS = 250_000
"""Beyond one step for each byte of the arguments. A step is a look at one value, or at 64 characters of a string."""

_ANY: JSONObject = {}
_KINDS: dict[type, str] = {dict: "object", list: "array"}


class UnionLimit:
    """The limit for one JSON schema, in which `oneOf` is a union with a discriminator and `anyOf` one without."""

    def __init__(self, schema: JSONObject) -> None:
        self._schema, self._definitions = schema, schema.get("$defs", {})
        self._applies = any(map(self._is_ambiguous, _unions_in(self._definitions)))

    def check(self, value: JSONObject, size: int) -> None:
        """Raise InvalidArguments if a value of `size` bytes takes too many steps."""
        try:
            if not self._applies or self._steps(value, self._schema, {}) <= MAX_STEPS + size:
                return
        except RecursionError:
            pass
        raise InvalidArguments(
            "Invalid arguments: they are nested too deep for a union with no discriminator; "
            "flatten them, or have the server give the union Field(discriminator=...)"
        )

    def _is_ambiguous(self, union: JSONObject) -> bool:
        """Whether several members may look inside the same object or array."""
        kinds = [self._resolved(member).get("type") for member in union["anyOf"]]
        return any(kinds.count(kind) + kinds.count(None) > 1 for kind in _KINDS.values())

    def _resolved(self, node: Any) -> JSONObject:
        if not isinstance(node, dict):
            return {}
        definition: JSONObject = self._definitions.get(node["$ref"].rpartition("/")[2], {}) if "$ref" in node else node
        return definition

    def _steps(self, value: JSONObject | list[Any], node: Any, known: dict[tuple[int, int], int]) -> int:
        node = self._resolved(node) or _ANY
        if (pair := (id(value), id(node))) in known:
            return known[pair]
        steps = 1
        if members := node.get("anyOf") or node.get("oneOf"):
            for member in members:
                more = self._steps(value, member, known)
                steps = steps + more if "anyOf" in node else max(steps, more)
        elif node.get("type", _KINDS[type(value)]) == _KINDS[type(value)]:
            for key, part in value.items() if isinstance(value, dict) else enumerate(value):
                if type(part) in _KINDS:
                    steps += self._steps(part, _schema_at(key, node), known)
                else:
                    steps += 1 + len(part) // 64 if type(part) is str else 1
        known[pair] = steps
        return steps


def _schema_at(key: str | int, node: JSONObject) -> Any:
    """The schema of an object's member or of an array's item."""
    if isinstance(key, int):
        prefix = node.get("prefixItems", ())
        return prefix[key] if key < len(prefix) else node.get("items")
    others = next(iter(node.get("patternProperties", {}).values()), node.get("additionalProperties"))
    return node.get("properties", {}).get(key, others)


def _unions_in(part: Any) -> Iterator[JSONObject]:
    if isinstance(part, dict) and isinstance(part.get("anyOf"), list):
        yield part
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _unions_in(inner)
