"""Converts the JSON that a client sent into values of the application's types."""

import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticCustomError, SchemaValidator, core_schema, from_json

from onmcp.catalog.coercion import Coercer, coercer_for
from onmcp.catalog.portable import checking_schema, exact_schema, is_recursive
from onmcp.catalog.unions import UnionLimit
from onmcp.protocol.codec import SMALL_BYTES, JSONObject, decode, encode_finite
from onmcp.protocol.core_schemas import Node, definitions_in, is_applications, rewrite
from onmcp.protocol.errors import InvalidArguments, describe
from onmcp.protocol.finite import NotFinite
from onmcp.protocol.records import is_mapped
from onmcp.protocol.schema import check_schema
from onmcp.protocol.values import ALWAYS_PLAIN

_COLLECTIONS = {"list", "deque", "tuple", "set", "frozenset", "dict", "frozendict", "ordered-dict", "counter"}
_ADMIT = ""  # as a union's tag, the empty string stays out of a fault's path
_DIGITS, _CALENDAR, _LONG_DECIMAL, _NOT_FINITE = "date_digits", "duration_calendar", "decimal_digits", "json_finite"
_SILENT_CHANGES = {_DIGITS, _CALENDAR, _LONG_DECIMAL, _NOT_FINITE}
_TEXT_CHANGES = ("str_strip_whitespace", "str_to_lower", "str_to_upper")
_FEW_CONTAINERS, _FEW_LEVELS = 10, 3
_EXAMPLES = {"date": "a date such as 2026-01-02", "datetime": "a date and time such as 2026-01-02T03:04:05Z"}
_IS_NUMBER = re.compile(r"[+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?").fullmatch
_HAS_MONTHS = re.compile(r"[+-]?P(?:[\d.,]*+[WD]|[0.,]*+[YM])*+[\d.,]++[YM]").match


class Converter:
    """Converts objects by one of pydantic's core schemas. Each part is built when it is first needed."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._core = schema

    def read(self, sent: JSONObject, strict: bool = False) -> Any:
        """The converted value, which shares nothing with `sent`.

        Args:
            sent: What the client sent. It is left as it was.
            strict: Check it against the JSON schema as it is, without decoding strings or leaving out nulls.

        Raises:
            InvalidArguments: With the first few faults.
        """
        if strict:
            refuse_faults(self._exact_faults(sent))
        return self.validate(sent if strict else self._coerce(sent))

    def validate(self, sent: JSONObject) -> Any:
        """Like `read`, but by pydantic's rules alone. They are JSON's, so a strict model takes a date as text."""
        data = encode_arguments(sent)
        containers = self._is_recursive and data.count(b"{") + data.count(b"[")
        # pydantic finds every fault of a record, and copies the JSON around each. Where that could take gigabytes,
        # the JSON schema, which stops at the first, looks before it does.
        if len(data) > SMALL_BYTES or containers > _FEW_CONTAINERS:
            refuse_faults(self._structural_faults(sent))
        if containers > _FEW_LEVELS:
            self._union_limit.check(sent, len(data))
        try:
            return self._validator.validate_json(data)
        except ValidationError as error:
            raise InvalidArguments(f"Invalid arguments: {describe(error)}") from None

    @cached_property
    def schema(self) -> JSONObject:
        """The JSON schema to check values against, which is not the one that is listed."""
        return checking_schema(self._core)

    @cached_property
    def _is_recursive(self) -> bool:
        return is_recursive(self.schema)

    @cached_property
    def _union_limit(self) -> UnionLimit:
        return UnionLimit(exact_schema(self._core))

    @cached_property
    def _validator(self) -> SchemaValidator:
        return validator_of(rewrite(self._core, _with_exact_decimals))

    @cached_property
    def _coerce(self) -> Coercer:
        return coercer_for(self.schema)

    @cached_property
    def _exact_faults(self) -> Callable[[Any], str | None]:
        return check_schema(self.schema)

    @cached_property
    def _structural_faults(self) -> Callable[[Any], str | None]:
        return check_schema(checking_schema(rewrite(self._core, _open_to_validators)))


class ReservingConverter(Converter):
    """For a schema that allows any further member, except those with these names."""

    def __init__(self, schema: Mapping[str, Any], reserved: frozenset[str]) -> None:
        super().__init__(schema)
        self._reserved = reserved

    def validate(self, sent: JSONObject) -> Any:
        if not self._reserved.isdisjoint(sent):
            refuse_faults(f"{min(self._reserved.intersection(sent))}: Extra inputs are not permitted")
        return super().validate(sent)


def refuse_faults(faults: str | None) -> None:
    """Raise InvalidArguments if there are any."""
    if faults:
        raise InvalidArguments(f"Invalid arguments: {faults}")


def copy_arguments(sent: JSONObject) -> JSONObject:
    """A copy that shares nothing that can change. Raises as `encode_arguments` does."""
    is_flat = ALWAYS_PLAIN.issuperset(map(type, sent.values()))
    return sent.copy() if is_flat else decode(encode_arguments(sent))


def encode_arguments(sent: JSONObject) -> bytes:
    """Raises InvalidArguments for a number too large to be a float, which would otherwise become null."""
    try:
        return encode_finite(sent)
    except NotFinite as error:
        raise InvalidArguments(f"Invalid arguments: {error}") from None
    except ValueError:  # JSON in a string was decoded inside other JSON
        raise InvalidArguments("Invalid arguments: they are nested too deep") from None


def validator_of(schema: Mapping[str, Any]) -> SchemaValidator:
    """Validates as pydantic would, with these changes at every depth.

    A collection stops at its first fault, a number is finite unless its model allows otherwise, a string of digits
    is not a date, a duration has no months or years, an enum's number may be a key, and keys that become equal are
    refused.
    """
    return SchemaValidator(rewrite(schema, partial(_guarded, definitions_in(schema))), _use_prebuilt=False)


def _guarded(definitions: dict[str, Node], node: Node, config: Node) -> Node:
    kind = node["type"]
    if kind in _COLLECTIONS:
        node["fail_fast"] = True
        if _converts_keys(node, config):
            keys = node["keys_schema"]
            if _takes_no_text(definitions.get(keys.get("schema_ref")) or keys):
                as_json = core_schema.json_schema(keys)
                keys = core_schema.union_schema([(keys, _ADMIT), (as_json, _ADMIT)], mode="left_to_right")
            node["keys_schema"] = core_schema.no_info_after_validator_function(_Key, keys)
            return dict(core_schema.no_info_after_validator_function(_with_distinct_keys, node))
    elif kind == "json":
        return _looking_first(node, _admit_finite_json, _NOT_FINITE, "JSON text should hold only finite numbers")
    elif kind == "float":
        node.setdefault("allow_inf_nan", config.get("allow_inf_nan", False))
    elif kind in _EXAMPLES:
        return _looking_first(node, _admit_written_date, _DIGITS, f"Input should be {_EXAMPLES[kind]}")
    elif kind == "timedelta":
        message = "Months and years have no fixed length; give the duration in days, such as P30D"
        return _looking_first(node, _admit_fixed_duration, _CALENDAR, message)
    elif node.get("custom_init") and is_mapped(node["cls"]):  # the `__init__` of SQLModel's tables validates nothing
        fields = core_schema.model_schema(_Fields, node["schema"], config=node.get("config"))
        return dict(core_schema.no_info_after_validator_function(partial(_Fields.build, kind=node["cls"]), fields))
    elif node.get("custom_init"):  # its `__init__` uses the model's own validator, as SQLModel's does
        look = core_schema.no_info_wrap_validator_function(_refuse_changes, rewrite(node["schema"], _without_effects))
        return {"type": "chain", "steps": [look, node]}
    return node


def _with_exact_decimals(node: Node, _: Node) -> Node:
    """A JSON number with a fraction has become a float on its way here, which may have rounded a long one."""
    if node["type"] != "decimal":
        return node
    return _looking_first(
        node,
        lambda value: None if type(value) is float and float(f"{value:.15g}") != value else _ADMIT,
        _LONG_DECIMAL,
        "A decimal of more than 15 digits should be sent as a string",
    )


def _looking_first(node: Node, admit: Callable[[Any], str | None], fault: str, message: str) -> Node:
    """The node behind a check, which returns `_ADMIT`, or None to refuse the value.

    A discriminator, unlike a validator, leaves the input as JSON, which strict models and unions rely on.
    """
    guard = core_schema.tagged_union_schema(
        {_ADMIT: node}, admit, custom_error_type=fault, custom_error_message=message
    )
    return dict(guard)


def _admit_written_date(value: Any) -> str | None:
    """Refuses "20260102", which pydantic reads as seconds since 1970. A date's two dashes are quicker to see."""
    return None if type(value) is str and value[4:8:3] != "--" and _IS_NUMBER(value) else _ADMIT


def _admit_fixed_duration(value: Any) -> str | None:
    """Refuses "P1M", which pydantic reads as 30 days. Some libraries write every unit, as in "P0Y0M3D"."""
    return None if type(value) is str and _HAS_MONTHS(value) else _ADMIT


def _admit_finite_json(text: Any) -> str | None:
    """Refuses JSON text that holds NaN, Infinity or 1e999. Any other fault is left to pydantic."""
    try:
        encode_finite(from_json(text))
    except (ValueError, TypeError) as error:
        return None if isinstance(error, NotFinite) else _ADMIT
    return _ADMIT


class _Fields:
    """Stands in for a model while its fields are validated."""

    __pydantic_fields_set__: set[str]

    def build(self, kind: type) -> Any:
        """The model, to which its own `__init__` adds the defaults."""
        return kind(**{name: getattr(self, name) for name in self.__pydantic_fields_set__ if hasattr(self, name)})


class _Key:
    """A converted key that equals no other, so that "1" and "01" both reach `_with_distinct_keys`."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value


def _converts_keys(node: Node, config: Node) -> bool:
    keys = node.get("keys_schema", {"type": "any"})
    return keys["type"] != "any" and (keys != {"type": "str"} or any(map(config.get, _TEXT_CHANGES)))


def _takes_no_text(keys: Node) -> bool:
    """Whether an enum or a literal has values that pydantic does not read from a key, such as 1 from "1"."""
    choices = keys.get("members") or keys.get("expected", ())
    return not all(isinstance(getattr(each, "value", each), str) for each in choices)


def _with_distinct_keys(members: Any) -> Any:
    distinct = {key.value: value for key, value in members.items()}
    if len(distinct) < len(members):
        raise PydanticCustomError("same_keys", "Two keys mean the same")
    return type(members)(distinct)


def _refuse_changes(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Any other fault is left to `__init__`, which may mend it."""
    try:
        validate(value)
    except ValidationError as error:
        if any(fault["type"] in _SILENT_CHANGES for fault in error.errors(include_url=False, include_input=False)):
            raise
    return value


def _without_effects(node: Node, config: Node) -> Node:
    """For a look at the input that runs none of the application's code."""
    if node["type"] in ("model", "function-after"):
        return dict(node["schema"])
    if node["type"] == "default":
        return {"type": "default", "schema": node["schema"], "default": None, "validate_default": False}
    return _open_to_validators(node, config)


def _open_to_validators(node: Node, _: Node) -> Node:
    """Where a validator of the application's reads the input first, the schema cannot say what is accepted."""
    match node:
        case {"type": "function-before" | "function-wrap" | "function-plain", "function": {"function": function}}:
            return {"type": "any"} if is_applications(function) else node
        case {"type": "model" | "dataclass", "schema": {"type": "any"}}:
            return {"type": "any"}
    return node
