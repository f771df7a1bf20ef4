"""What a tool may return or fill in, and output schemas."""

import enum
import io
import json
import math
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field, computed_field
from typing_extensions import TypeAliasType, TypedDict

from onmcp import AudioContent, BlobContents, ImageContent, TextContents, ToolResponse, ToolResult, link
from tests.features.talk import failure, listed, text
from tests.wire import MODERN

IMAGE = {"type": "image", "data": "++//", "mimeType": "image/png"}
AUDIO = {"type": "audio", "data": "++//", "mimeType": "audio/wav"}
LINK = {"type": "resource_link", "uri": "file:///a.csv", "name": "a", "mimeType": "text/csv"}
DATA = b"\xfb\xef\xff"


class User(BaseModel):
    user_name: str = Field(serialization_alias="userName")
    joined: date | None = None

    @computed_field
    def initial(self) -> str:
        return self.user_name[0]


class StoredUser(User):
    password: str


class Tree(BaseModel):
    branches: list["Tree"] = []


@dataclass
class Reading:
    ratio: Any


class Row(TypedDict):
    id: int


class Mood(enum.StrEnum):
    GOOD = "good"


ADA, SHOWN = User(user_name="Ada"), {"userName": "Ada", "joined": None, "initial": "A"}


def said(words):
    return {"type": "text", "text": words}


@pytest.fixture
def returning(server, client):
    """Calls a tool that returns this value."""

    def call(value, annotation=Any, **fields):
        def t() -> annotation:
            return value

        server.tools.add("t", call=t, **fields)
        return client.tool("t")

    return call


@pytest.mark.parametrize(
    ("value", "content"),
    [
        (None, []),
        ("", [said("")]),
        (Mood.GOOD, [said("good")]),
        (0, [said("0")]),
        (False, [said("false")]),
        ([], [said("[]")]),
        (["a", "b"], [said('["a","b"]')]),
        (Decimal("1.10"), [said("1.10")]),
        (ImageContent(data=DATA, mime_type="image/png"), [IMAGE]),
        (AudioContent(data=DATA, mime_type="audio/wav"), [AUDIO]),
        (link("file:///a.csv", "a", mime_type="text/csv"), [LINK]),
        (TextContents(uri="a://b", text="c"), [{"type": "resource", "resource": {"uri": "a://b", "text": "c"}}]),
        (BlobContents(uri="a://b", blob=DATA), [{"type": "resource", "resource": {"uri": "a://b", "blob": "++//"}}]),
        (("See", ImageContent(data=DATA, mime_type="image/png"), {"n": 1}), [said("See"), IMAGE, said('{"n":1}')]),
    ],
)
def test_a_returned_value_becomes_content(returning, value, content):
    result = returning(value)
    assert (result["content"], result["isError"]) == (content, False)
    assert "structuredContent" not in result


def test_a_mapping_is_structured_content_and_its_text(returning):
    result = returning({"day": date(2026, 1, 2), "none": None})
    assert result["structuredContent"] == json.loads(text(result)) == {"day": "2026-01-02", "none": None}


def test_a_whole_result_can_be_returned(returning):
    whole = ToolResult(is_error=True, meta={"a": 1})
    whole.content.add_text("No")
    result = returning(whole, User)
    assert (failure(result), result["_meta"]["a"]) == ("No", 1)


@pytest.mark.parametrize(
    ("value", "fix"),
    [
        (b"x", "ImageContent"),
        (Path("a"), "read_text"),
        (io.StringIO(), "read()"),
        (iter([]), "list"),
        (object(), "object"),
    ],
)
def test_what_cannot_be_sent_names_the_fix(returning, value, fix):
    assert fix in failure(returning(value))


def test_an_event_can_add_every_kind_of_content(server, client):
    server.tools.add("t")

    @server.on_request_tool
    def fill(session, request, response):
        content = response.result.content
        content.add_text("hi")
        content.add_image(DATA, "image/png")
        content.add_audio(DATA, "audio/wav")
        content.add_link("file:///a.csv", "a", mime_type="text/csv")
        content.add_resource("a://b", "text/plain", text="c")

    embedded = {"type": "resource", "resource": {"uri": "a://b", "mimeType": "text/plain", "text": "c"}}
    assert client.tool("t")["content"] == [said("hi"), IMAGE, AUDIO, LINK, embedded]


def test_an_events_structured_content_is_checked_against_a_built_schema(server, client):
    server.tools.add("t").output_schema.properties.add("sum", True, "number")

    @server.on_request_tool
    def fill(session, request, response):
        for name, value in request.params.arguments.items():
            setattr(response.result, name, value)

    good = client.tool("t", structured_content={"sum": 3})
    assert (good["structuredContent"], text(good)) == ({"sum": 3}, '{"sum":3}')
    bad = client.tool("t", structured_content={"sum": "3"})
    assert "output schema: sum" in failure(bad)
    assert "structuredContent" not in bad
    assert "missing" in failure(client.tool("t", content=[said("only text")]))
    assert failure(client.tool("t", content=[said("Own")], is_error=True)) == "Own"


def test_a_function_that_set_the_structured_content_returns_the_text(server, client):
    @server.tool(output_schema={"type": "object"})
    def t(response: ToolResponse):
        response.result.structured_content = {"rows": 2}
        return "Two rows"

    result = client.tool("t")
    assert (text(result), result["structuredContent"]) == ("Two rows", {"rows": 2})


NESTED_LISTS = {"type": "array", "items": {"$ref": "#"}}


@pytest.mark.parametrize(
    ("declared", "value", "structured", "wrapped"),
    [
        (User, ADA, SHOWN, False),
        (Reading, Reading(1), {"ratio": 1}, False),
        (Row, {"id": 1}, {"id": 1}, False),
        (Reading, {"ratio": 1}, {"ratio": 1}, False),
        (User | Row, ADA, SHOWN, False),
        (dict[str, User], {"a": ADA}, {"a": SHOWN}, False),
        (Tree, Tree(branches=[Tree()]), {"branches": [{"branches": []}]}, False),
        (list[Tree], [Tree()], [{"branches": []}], True),
        (TypeAliasType("Users", list[User]), [], [], True),
        (User | None, ADA, SHOWN, True),
        (User | None, None, None, True),
        ({"type": "string"}, "a", "a", True),
        ({"required": ["a"]}, {"a": 1}, {"a": 1}, True),
        (NESTED_LISTS, [[[]]], [[[]]], True),
    ],
)
def test_structured_content_fits_the_schema_that_its_client_was_shown(
    client, returning, declared, value, structured, wrapped
):
    result = returning(value, output_schema=declared) if isinstance(declared, dict) else returning(value, declared)
    schema = listed(client, "t")["outputSchema"]
    assert result["structuredContent"] == (
        {"result": structured} if wrapped and client.version != MODERN else structured
    )
    assert text(result) == (value if isinstance(value, str) else json.dumps(structured, separators=(",", ":")))
    jsonschema_rs.validate(schema, result["structuredContent"])


@pytest.mark.parametrize("annotation", [str, int, dict, list[str], ImageContent, ToolResult, None])
def test_only_records_get_an_output_schema(client, returning, annotation):
    returning("x", annotation)
    assert "outputSchema" not in listed(client, "t")


def test_an_output_schema_can_be_declined(client, returning):
    assert returning(ADA, User, output_schema=None)["structuredContent"] == SHOWN
    assert "outputSchema" not in listed(client, "t")


def test_only_the_declared_types_fields_are_sent(returning):
    stored = StoredUser(user_name="Ada", password="secret")
    assert returning(stored, User)["structuredContent"] == SHOWN
    for value, declared in ((stored, User | None), (stored, User | Row)):
        assert json.loads(text(returning(value, declared))) == SHOWN
    assert json.loads(text(returning([stored], list[User]))) == [SHOWN]
    assert returning({"id": 1, "password": "secret"}, Row)["structuredContent"] == {"id": 1}
    assert returning({"user_name": "Ada", "password": "secret"}, User)["structuredContent"] == SHOWN


@pytest.mark.parametrize(("value", "named"), [({"id": "one"}, "id"), ({}, "id"), (None, "object"), ("text", "dict")])
def test_a_result_that_breaks_its_schema_is_an_error(returning, caplog, value, named):
    assert named in failure(returning(value, Row))
    assert "output schema" in caplog.text


def test_database_rows_fit_a_declared_record(returning):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        rows = database.execute("select 1 as id").fetchall()
    assert text(returning(rows, list[Row])) == '[{"id":1}]'


@pytest.mark.parametrize(("value", "annotation"), [({"ratio": math.inf}, Any), (Reading(math.nan), Reading)])
def test_k25a_infinity_fails_the_call_and_is_named(returning, value, annotation):
    assert "result.ratio" in failure(returning(value, annotation))


@pytest.mark.usefixtures("reaches_recursion_limit")
def test_k25b_a_surrogate_is_replaced_and_a_cycle_fails_one_call(returning):
    cycle = []
    cycle.append(cycle)
    assert "Circular" in failure(returning(cycle))
    assert "JSON" in failure(returning(Reading(cycle), Reading))
    assert text(returning("a\udc80")) == "a\ufffd"
    assert returning({"name": "a\udc80"})["structuredContent"] == {"name": "a\ufffd"}
    assert returning(Reading("a\udc80"), Reading)["structuredContent"] == {"ratio": "a\ufffd"}
    assert returning(User(user_name="A").model_copy(update={"user_name": "a\udc80"}), User)["isError"] is False
