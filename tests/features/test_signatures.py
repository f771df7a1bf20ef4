"""`@server.tool`: the schemas and conversions that realistic signatures give."""

from __future__ import annotations

import enum
import functools
import math
import socket
import uuid
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, Optional

import pytest
from pydantic import BaseModel, ConfigDict, Field, create_model, field_validator
from typing_extensions import TypedDict

from onmcp import Request, Session, ToolResponse
from tests.features.talk import failure, listed, text

STRING, INTEGER = {"type": "string"}, {"type": "integer"}


@dataclass
class Point:
    x: int
    y: int


@dataclass
class Box:
    low: Point
    high: Point


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1


class Node(BaseModel):
    value: int
    children: list[Node] = []


class Filter(TypedDict):
    field: str
    limit: NotRequired[int]


class Person(BaseModel):
    model_config = ConfigDict(strict=True)

    full_name: str = Field(alias="fullName")
    born: date
    likes: Colour | None = None

    @field_validator("full_name")
    @classmethod
    def has_two_words(cls, name):
        if " " not in name:
            raise ValueError("give both names")
        return name.title()


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    name: str


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


@pytest.fixture
def client(connect):
    """Signatures are the same in every era."""
    return connect()


@pytest.fixture
def taking(server):
    """Adds the tool "t" with one parameter, `value`. Returns the list of what it receives."""

    def add(annotation):
        received = []

        def t(value):
            received.append(value)

        t.__annotations__ = {"value": annotation}
        server.tool(t)
        return received

    return add


def properties(client, name):
    return listed(client, name)["inputSchema"]["properties"]


@pytest.mark.parametrize(
    ("annotation", "sent", "expected"),
    [
        (float, 2, 2.0),
        (int, 2.0, 2),
        (int, 2**70, 2**70),
        (bool, "true", True),
        (Colour, "red", Colour.RED),
        (Level, "1", Level.LOW),
        (Literal[1, 2], "2", 2),
        (datetime, "2026-01-02T03:04:05", datetime(2026, 1, 2, 3, 4, 5)),
        (Decimal, "0.10", Decimal("0.10")),
        (Decimal, 0.1, Decimal("0.1")),
        (uuid.UUID, str(uuid.UUID(int=1)), uuid.UUID(int=1)),
        (Path, "a/b", Path("a/b")),
        (set[int], [1, "1"], {1}),
        (tuple[str, int], '["1", "2"]', ("1", 2)),
        (dict[str, list[int]], {"a": "[1]"}, {"a": [1]}),
        (dict[int, str], {"1": "2"}, {1: "2"}),
        (int | str, "12", "12"),
        (int | None, None, None),
        (list[int | None], [None, "1"], [None, 1]),
        (Box, {"low": '{"x": 0, "y": 0}', "high": {"x": "1", "y": 1}}, Box(Point(0, 0), Point(1, 1))),
        (Filter, {"field": "7", "limit": "7"}, {"field": "7", "limit": 7}),
        (Pet, '{"kind": "cat", "lives": "9"}', Cat(kind="cat", lives=9)),
        (Node, {"value": 1, "children": ['{"value": 2}']}, Node(value=1, children=[Node(value=2)])),
        (
            Person,
            {"fullName": "ada king", "born": "1815-12-10", "likes": "red"},
            Person(fullName="Ada King", born=date(1815, 12, 10), likes=Colour.RED),
        ),
        (Any, "[1]", "[1]"),
    ],
)
def test_an_argument_arrives_as_its_annotation_says(taking, client, annotation, sent, expected):
    received = taking(annotation)
    assert "value" in properties(client, "t")
    assert client.tool("t", value=sent)["isError"] is False
    assert repr(received) == repr([expected])


@pytest.mark.parametrize(
    ("annotation", "sent", "named"),
    [
        (str, 12, "value: Input should be a valid string"),
        (float, "NaN", "value: Input should be a finite number"),
        (Colour, "green", "value: Input should be 'red' or 'blue'"),
        (Annotated[int, Field(gt=0)], 0, "value: Input should be greater than 0"),
        (Box, {"low": {"x": 0}, "high": {"x": 1, "y": 1}}, "value.low.y: Field required"),
        (Person, {"fullName": "Ada", "born": "1815-12-10"}, "value.fullName: Value error, give both names"),
        (datetime, 20260102, "value: expected string, not a number"),
        (int, "9007199254740993.0", "value: expected integer, not a float too large to be exact"),
        (int | str, True, "value: expected integer or string, not a boolean"),
        (Pet, {"kind": "cat", "lives": True}, "value.lives: expected integer"),
        (tuple[str, float], ["a", True], "value.1: expected number"),
        (Node, {"value": 1, "children": [{"value": False}]}, "value.children.0.value: expected integer"),
    ],
)
def test_an_invalid_argument_is_named_and_nothing_runs(server, taking, client, annotation, sent, named):
    received = taking(annotation)
    server.on_request_tool = lambda session, request, response: received.append("handler")
    assert named in failure(client.tool("t", value=sent))
    assert received == []


def test_missing_and_misspelt_arguments_are_named(taking, client):
    taking(int)
    message = failure(client.tool("t", valeu=1))
    assert "value: Field required" in message
    assert "valeu: Extra inputs are not permitted" in message


def test_a_large_list_arrives_whole_and_a_wrong_one_stops_at_its_first_fault(taking, client):
    received = taking(list[int])
    client.tool("t", value=list(range(100_000)))
    assert received == [list(range(100_000))]
    assert failure(client.tool("t", value=["x"] * 50_000)).count("value.") == 1


def test_a_model_of_500_fields(taking, client):
    received = taking(create_model("Wide", **{f"f{n}": (int, 0) for n in range(500)}))
    assert len(properties(client, "t")["value"]["properties"]) == 500
    client.tool("t", value={"f499": "7"})
    assert received[0].f499 == 7


def test_models_that_all_refer_to_each_other_are_each_described_once(taking, client):
    names = [f"Table{n}" for n in range(12)]
    tables = {
        name: create_model(name, **{other.lower(): (f"{other} | None", None) for other in names}) for name in names
    }
    for table in tables.values():
        table.model_rebuild(_types_namespace=tables)
    received = taking(tables["Table0"])
    assert listed(client, "t")["inputSchema"]["$defs"].keys() == set(names)
    client.tool("t", value={"table3": '{"table5": {}}'})
    assert type(received[0].table3.table5) is tables["Table5"]


def test_defaults_fields_and_aliases(server, client):
    @server.tool
    def search(
        start: Annotated[str, Field(alias="from")],
        query: str = Field(description="What to find", min_length=2),
        limit: int = Field(10, le=50),
        seen: list[str] = [],  # noqa: B006
        tags: list[str] = Field(default_factory=list),  # noqa: B008
        wait: float = math.inf,
    ):
        """Search.

        Args:
            start: Where to begin
        """
        seen.append(query)
        return repr([start, limit, seen, tags, wait])

    schema = listed(client, "search")["inputSchema"]
    assert schema["required"] == ["from", "query"]
    assert schema["properties"] == {
        "from": STRING | {"description": "Where to begin"},
        "query": STRING | {"description": "What to find", "minLength": 2},
        "limit": INTEGER | {"default": 10, "maximum": 50},
        "seen": {"type": "array", "items": STRING, "default": []},
        "tags": {"type": "array", "items": STRING},
        "wait": {"type": "number"},
    }
    for _ in range(2):
        assert text(client.tool("search", query="ab", **{"from": "a"})) == "['a', 10, ['ab'], [], inf]"


def test_parameters_may_have_the_names_of_schema_keywords_and_of_model_members(server, client):
    @server.tool
    def t(type: str, default: list[int], properties: int, schema: int, json: int, _id: int):
        return [type, default, properties, schema, json, _id]

    sent = {"type": "list", "default": "[1]", "properties": 2, "schema": 3, "json": 4, "_id": 5}
    assert text(client.tool("t", **sent)) == '["list",[1],2,3,4,5]'


@pytest.mark.parametrize(
    "docstring",
    [
        "Add up.\n\nExactly.\n\nArgs:\n    a: The first\n\nReturns:\n    The sum",
        "Add up.\n\nExactly.\n\nParameters\n----------\na : int\n    The first",
        "Add up.\n\nExactly.\n\n:param a: The first",
    ],
    ids=["google", "numpy", "sphinx"],
)
def test_a_docstring_describes_the_tool_and_its_arguments(server, client, docstring):
    def add(a: int):
        pass

    add.__doc__ = docstring
    server.tool(add)
    assert listed(client, "add")["description"] == "Add up.\n\nExactly."
    assert properties(client, "add") == {"a": INTEGER | {"description": "The first"}}


def test_the_decorator_returns_the_function_and_refuses_a_taken_name(server, client):
    @server.tool("sum", "Given", title="Sum")
    def add(a: int):
        """From the docstring."""
        return a + 1

    assert add(1) == 2
    assert listed(client, "sum")["description"] == "Given"
    with pytest.raises(ValueError, match="'sum' is taken"):
        server.tool("sum")(add)


class Counter:
    def __init__(self):
        self.count = 0

    def add(self, by: int):
        self.count += by
        return self.count

    @classmethod
    async def double(cls, by: int):
        return by * 2

    async def __call__(self, by: int):
        return -by


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        return function(*arguments, **keywords)

    return wrapper


async def scaled(factor: int, by: int):
    return factor * by


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (Counter().add, "3"),
        (Counter.double, "6"),
        (Counter(), "-3"),
        (functools.partial(scaled, 5), "15"),
        (logged(Counter.double), "6"),
    ],
    ids=["method", "classmethod", "callable", "partial", "wrapped"],
)
def test_any_callable_can_be_a_tool(server, client, function, expected):
    server.tools.add("t", call=function)
    assert properties(client, "t") == {"by": INTEGER}
    assert text(client.tool("t", by="3")) == expected


def test_a_partials_keywords_are_neither_shown_nor_replaceable(server, client):
    def query(sql: str, tenant: str):
        return tenant

    server.tools.add("query", call=functools.partial(query, tenant="acme"))
    assert properties(client, "query") == {"sql": STRING}
    assert text(client.tool("query", sql="")) == "acme"
    assert "tenant" in failure(client.tool("query", sql="", tenant="other"))


def test_session_request_and_response_are_supplied_and_cannot_be_sent(server, client):
    @server.tool
    def who(session: Session, request: Request, response: ToolResponse, **more):
        response.result.content.add_text(f"{session.server.name} {request.method} {more}")

    assert properties(client, "who") == {}
    assert text(client.tool("who", other=1)) == "test tools/call {'other': 1}"
    assert "request" in failure(client.tool("who", request="forged", other=1))


def test_a_given_schema_is_listed_and_the_annotations_still_convert(server, client):
    seen = []
    server.on_request_tool = lambda session, request, response: seen.append(request.params.arguments)

    def weekday(day: date):
        return day.strftime("%A")

    server.tools.add("given", call=weekday, input_schema={"properties": {"day": STRING, "note": STRING}})
    server.tools.add("grown", call=weekday).input_schema.properties.add("note")
    for name in ("given", "grown"):
        assert text(client.tool(name, day="2026-01-01", note="hi")) == "Thursday"
    assert seen == [{"day": date(2026, 1, 1), "note": "hi"}] * 2


def test_what_cannot_come_from_a_client_is_refused_at_registration(server):
    def unsendable(connection: socket.socket): ...
    def indescribable(kind: type): ...
    def positional(*numbers: int): ...
    def unresolved(value: Missing): ...  # noqa: F821

    causes = {unsendable: "socket", indescribable: "type", positional: "numbers", unresolved: "Missing"}
    for function, cause in causes.items():
        with pytest.raises(TypeError, match=f"(?s){function.__name__}.*{cause}"):
            server.tool(function)


@pytest.mark.parametrize("strict", [False, True])
def test_k23a_an_optional_is_shown_plain_and_takes_null(server, client, strict):
    server.options.strict_arguments = strict

    @server.tool
    def t(tags: Optional[list[str]] = None, colour: Colour | None = None, size: Literal["s", "l", None] = None):  # noqa: UP045
        return repr([tags, colour, size])

    assert listed(client, "t")["inputSchema"] == {
        "type": "object",
        "properties": {
            "tags": {"type": "array", "items": STRING},
            "colour": STRING | {"enum": ["red", "blue"]},
            "size": STRING | {"enum": ["s", "l"]},
        },
        "additionalProperties": False,
    }
    assert text(client.tool("t", tags=None, colour=None, size=None)) == "[None, None, None]"


def test_null_stays_in_the_schema_where_leaving_out_cannot_say_it(server, client):
    @server.tool
    def t(owner: int | None, limit: int | None = 10): ...

    nullable = {"anyOf": [INTEGER, {"type": "null"}]}
    assert properties(client, "t") == {"owner": nullable, "limit": nullable | {"default": 10}}


def test_k23b_nested_types_are_inlined_and_arrays_have_items(server, client):
    @server.tool
    def draw(box: Box, anything: list, pair: tuple[int, int], pet: Pet): ...

    @server.tool
    def nothing(): ...

    point = {"type": "object", "properties": {"x": INTEGER, "y": INTEGER}, "required": ["x", "y"]}
    point["additionalProperties"] = False
    shown = properties(client, "draw")
    assert shown["box"]["properties"] == {"low": point, "high": point}
    assert (shown["anything"]["items"], shown["pair"]["items"]) == ({}, INTEGER)
    assert "$defs" not in str(listed(client, "draw"))
    empty = {"type": "object", "properties": {}, "additionalProperties": False}
    assert listed(client, "nothing")["inputSchema"] == empty


def test_k23c_each_portability_risk_is_logged(server, caplog):
    @server.tool("draw circle!")
    def draw(tree: Node, untyped, level: Level, levels: list[Level]): ...

    assert [message.partition(": ")[2] for message in caplog.messages] == [
        "the name is not 1 to 128 of A-Z a-z 0-9 _ . -",
        "the recursive type Node needs $ref",
        "untyped has no type",
        "level is an enum of other values than strings",
        "levels[] is an enum of other values than strings",
    ]


@pytest.mark.parametrize(("annotation", "sent", "expected"), [(list[int], "[3,5]", [3, 5]), (int, "12", 12)])
def test_k24a_json_in_a_string_is_decoded_once_unless_strict(server, taking, client, annotation, sent, expected):
    received = taking(annotation)
    client.tool("t", value=sent)
    assert "value" in failure(client.tool("t", value=f'"{sent}"'))
    server.options.strict_arguments = True
    assert "value: the value is not of type" in failure(client.tool("t", value=sent))
    client.tool("t", value=expected)
    assert received == [expected, expected]


@pytest.mark.parametrize("annotation", [str, str | None])
def test_k24b_strings_stay_strings(taking, client, annotation):
    received = taking(annotation)
    for sent in ("[3,5]", "007", "null"):
        client.tool("t", value=sent)
    assert received == ["[3,5]", "007", "null"]


@pytest.mark.parametrize("sent", [True, 2.5, "true"])
def test_k24c_an_integer_is_neither_a_boolean_nor_a_fraction(taking, client, sent):
    received = taking(int)
    message = failure(client.tool("t", value=sent))
    assert "value: " in message
    assert "integer" in message
    assert received == []


def test_bullets_under_an_argument_are_part_of_its_description(server, client):
    def copy(mode: str, path: str):
        pass

    copy.__doc__ = "Copy.\n\nArgs:\n    mode: One of\n    - fast: no checks\n    - safe: verify\n    path: Where to"
    server.tool(copy)
    described = {name: each["description"] for name, each in properties(client, "copy").items()}
    assert described == {"mode": "One of\n- fast: no checks\n- safe: verify", "path": "Where to"}
