"""Arguments that pydantic would change silently, or that a client must not choose."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, NotRequired

import pytest
from fastapi import Depends
from pydantic import BaseModel, BeforeValidator, Json, StringConstraints, WrapValidator, model_validator
from typing_extensions import TypedDict

from tests.features.talk import failure, listed, text


def taking(annotation):
    def function(value):
        return repr(value)

    function.__annotations__ = {"value": annotation}
    return function


@pytest.mark.parametrize(
    ("annotation", "keys", "expected"),
    [
        (dict[int, int], ["1", "01"], {1: 5}),
        (Mapping[float, int], ["1", "1.0"], {1.0: 5}),
        (dict[bool, int] | None, ["true", "yes"], {True: 5}),
        (OrderedDict[int, int], ["1", "+1"], OrderedDict({1: 5})),
        (Counter[int], ["1", "01"], Counter({1: 5})),
        (defaultdict[int, int], ["1", "01"], defaultdict(int, {1: 5})),
        (dict[Annotated[str, StringConstraints(to_lower=True)], int], ["A", "a"], {"a": 5}),
    ],
)
def test_keys_that_would_merge_are_refused(server, client, annotation, keys, expected):
    server.tools.add("t", call=taking(annotation))
    assert text(client.tool("t", value={keys[0]: 5})) == repr(expected)
    assert "value: Two keys mean the same" in failure(client.tool("t", value=dict.fromkeys(keys, 5)))


def test_a_strict_model_still_takes_keys_and_dates_as_text(server, client):
    class Plan(BaseModel, strict=True):
        days: dict[int, date]

    server.tools.add("t", call=taking(Plan))
    assert text(client.tool("t", value={"days": {"1": "2026-01-02"}})) == repr(Plan(days={1: date(2026, 1, 2)}))
    assert "value.days.x" in failure(client.tool("t", value={"days": {"x": "2026-01-02"}}))


@pytest.mark.parametrize("annotation", [Json, Json[Any], Json[list[Any]]])
def test_json_text_holds_only_finite_numbers(server, client, annotation):
    server.tools.add("t", call=taking(annotation))
    assert text(client.tool("t", value='[1.5, "NaN"]')) == "[1.5, 'NaN']"
    assert "Invalid JSON" in failure(client.tool("t", value="[1"))
    for sent in ("[NaN]", "[[-Infinity]]", "[1e999]"):
        assert "finite" in failure(client.tool("t", value=sent))


@pytest.mark.parametrize("sent", ["P1M", "P1Y", "-P1Y2DT3M", "P0.5M", "P0Y10M", "P1D1M", "+P01M"])
def test_a_duration_has_no_months_or_years(server, client, sent):
    server.tools.add("t", call=taking(timedelta | None))
    server.tools.add("keys", call=taking(dict[timedelta, int]))
    server.prompts.add("p", get=taking(timedelta))
    server.resource_templates.add("a://x/{+value}", read=taking(timedelta))
    assert "no fixed length" in failure(client.tool("t", value=sent))
    assert "no fixed length" in failure(client.tool("keys", value={sent: 1}))
    assert "no fixed length" in client.error("prompts/get", name="p", arguments={"value": sent})["message"]
    assert client.error("resources/read", uri=f"a://x/{sent}")


def test_a_duration_of_fixed_length_is_taken_and_so_is_the_listed_default(server, client):
    @server.tool
    def t(value: timedelta = timedelta(400)):
        return repr(value)

    default = listed(client, "t")["inputSchema"]["properties"]["value"]["default"]
    for sent, days, seconds in (default, 400, 0), ("P0Y0M3DT1M", 3, 60), ("P1W", 7, 0), ("PT10M", 0, 600):
        assert text(client.tool("t", value=sent)) == repr(timedelta(days, seconds))


def test_a_model_with_its_own_init_is_held_to_the_same_rules(server, client):
    class Loan(BaseModel):
        term: timedelta = timedelta()
        amount: Decimal = Decimal()

        def __init__(self, **fields):
            super().__init__(**fields)

    server.tools.add("t", call=taking(Loan))
    assert "no fixed length" in failure(client.tool("t", value={"term": "P1M"}))
    assert "15 digits" in failure(client.tool("t", value={"amount": 0.1234567890123456}))
    assert "days=2" in text(client.tool("t", value={"term": "P2D", "amount": 0.5}))


@pytest.mark.parametrize(
    ("annotation", "sent", "taken"),
    [
        (datetime, "2026-12-31T23:59:59.999999999", datetime(2026, 12, 31, 23, 59, 59, 999999)),
        (float, 2**53 + 1, 2.0**53),
        (int | float, 2**53 + 1, 2**53 + 1),
    ],
)
def test_more_precision_than_the_type_has_is_no_fault(server, client, annotation, sent, taken):
    server.tools.add("t", call=taking(annotation))
    assert text(client.tool("t", value=sent)) == repr(taken)


USER = Depends(lambda: "ada")


class ByDefault(BaseModel):
    user: str = USER


class ByAnnotation(BaseModel):
    parent: "ByAnnotation | None" = None
    user: Annotated[str, USER] | None = None


@dataclass(slots=True)
class Record:
    user: str = USER


class Keywords(TypedDict):
    user: NotRequired[Annotated[str, USER]]


class Pair(NamedTuple):
    user: str = USER


@pytest.mark.parametrize("record", [ByDefault, ByAnnotation, Record, Keywords, Pair])
def test_a_field_that_another_framework_would_inject_is_refused(server, record):
    class Outer(BaseModel):
        inner: dict[str, list[record]] | None

    for annotation in (record, list[record], Outer):
        with pytest.raises(TypeError, match=rf"{record.__name__}.user, in 'value' of .* for another framework"):
            server.tools.add("t", call=taking(annotation))


HEX = BeforeValidator(lambda text: int(text, 16) if isinstance(text, str) else text)


class Mode(BaseModel):
    bits: int
    sizes: list[int] = []

    @model_validator(mode="before")
    @classmethod
    def octal(cls, data):
        return data | {"bits": int(data["bits"], 8)}


@pytest.mark.parametrize(
    ("annotation", "sent", "expected"),
    [
        (Annotated[int, HEX], "10", 16),
        (Annotated[int, HEX] | None, "1e3", 483),
        (Annotated[int | None, HEX], "10", 16),
        (list[Annotated[int, HEX]], '["10"]', [16]),
        (Annotated[list[int], BeforeValidator(lambda text: text.split(","))], "1", [1]),
        (Annotated[int, WrapValidator(lambda text, validate: validate(text + "0"))], "1", 10),
        (Mode, {"bits": "10", "sizes": "[1]"}, Mode(bits="10", sizes=[1])),
    ],
)
def test_a_validator_gets_a_number_in_a_string_as_it_was_sent(server, client, annotation, sent, expected):
    server.tools.add("t", call=taking(annotation))
    assert text(client.tool("t", value=sent)) == repr(expected)


def test_a_string_that_a_literal_does_not_name_is_decoded(server, client):
    server.tools.add("t", call=taking(Literal["all", "[]"] | list[str]))
    assert [text(client.tool("t", value=each)) for each in ("all", "[]", '["a"]')] == ["'all'", "'[]'", "['a']"]


@pytest.mark.parametrize(("given", "right"), [("max_length", "maxLength"), ("Minimum", "minimum")])
def test_a_limit_in_another_spelling_is_not_dropped(server, given, right):
    with pytest.raises(TypeError, match=f"use {right}"):
        server.tools.add("t").input_schema.properties.add("a", **{given: 3})
