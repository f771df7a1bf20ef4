"""Other libraries' values and models as results, and output schemas that real clients accept."""

import enum
import json
import math
import re
import shutil
import subprocess
from collections import UserString, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sql
from hypothesis import given
from hypothesis import strategies as st
from mcp import types as sdk
from mcp.server.lowlevel.helper_types import ReadResourceContents
from mcp.server.mcpserver import AssistantMessage, Image
from pydantic import (
    AfterValidator,
    AnyUrl,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializeAsAny,
    WrapSerializer,
    computed_field,
    create_model,
    field_serializer,
    model_serializer,
)
from pydantic_core import to_jsonable_python

from onmcp import ToolResponse, ToolResult
from tests.features.talk import failure, listed, text
from tests.needs import need
from tests.wire import ROOT


@pytest.fixture
def client(connect):
    return connect()


def returning(value, annotation=Any):
    def t() -> annotation:
        return value

    return t


def rows(query):
    with sql.create_engine("sqlite://", poolclass=sql.NullPool).connect() as connection:
        return connection.execute(sql.text(query)).all()


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")
    held: Any = None
    named: dict[str, Any] = {}


@dataclass
class Boxed:
    held: Any


DAY = pd.Timestamp("2026-01-02")
FRAME = pd.DataFrame({"n": [1, 2], "x": [0.5, math.nan], "at": [DAY, pd.NaT], "s": pd.array(["a", pd.NA])})
RECORDS = [{"n": 1, "x": 0.5, "at": "2026-01-02T00:00:00", "s": "a"}, {"n": 2, "x": None, "at": None, "s": None}]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (
            [np.int64(2**62), np.float32(0.5), np.bool_(True), np.str_("a"), np.longdouble(1)],
            [2**62, 0.5, True, "a", 1],
        ),
        ({np.int64(1): np.eye(2, dtype=int)}, {"1": [[1, 0], [0, 1]]}),
        (np.array(["2026-01-02", "NaT"], "datetime64[ns]"), ["2026-01-02T00:00:00.000000000", None]),
        (np.array([1_500_000_000, "NaT"], "timedelta64[ns]"), ["PT1.5S", None]),
        (np.array([(1, "a")], [("n", "i4"), ("s", "U1")]), [{"n": 1, "s": "a"}]),
        (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
        (
            [pd.NaT, pd.NA, DAY + pd.Timedelta(1), pd.Period("2026-01")],
            [None, None, "2026-01-02T00:00:00.000000001", "2026-01"],
        ),
        (FRAME, RECORDS),
        (FRAME[FRAME.n > 1], [{"index": 1} | RECORDS[1]]),
        (FRAME[FRAME.n > 0], RECORDS),
        (pd.DataFrame({"n": [1, 2]}, index=[70, 90]), [{"index": 70, "n": 1}, {"index": 90, "n": 2}]),
        (pd.DataFrame({"index": [5]}, index=[70]), [{"level_0": 70, "index": 5}]),
        (pd.DataFrame({"index": [70]}, index=[70]), [{"index": 70}]),
        (FRAME.groupby("s")[["n"]].sum(), [{"s": "a", "n": 1}]),
        (FRAME.x, [0.5, None]),
        (FRAME[["n"]].sum(), {"n": 3}),
        (FRAME.columns, ["n", "x", "at", "s"]),
        (rows("select 7 as id, x'ff' as data"), [{"id": 7, "data": "/w=="}]),
        (rows("select 7 as id")[0]._mapping, {"id": 7}),
        ([range(2), {"a": 1}.keys(), MappingProxyType({"a": 1})], [[0, 1], ["a"], {"a": 1}]),
    ],
    ids=range(20),
)
def test_a_librarys_value_is_sent_as_its_json_wherever_it_is(server, client, call, value, expected):
    assert json.loads(text(call(value))) == expected
    for holder, declared in ((Loose(held=value), Any), (Loose(held=value), Loose), (Boxed(value), Boxed)):
        assert call(holder, declared)["structuredContent"]["held"] == expected
    server.resources.add("a://b", read=returning(value))
    assert json.loads(client.result("resources/read", uri="a://b")["contents"][0]["text"]) == expected


def test_a_librarys_values_fit_a_declared_record(call):
    @dataclass
    class Summary:
        total: int
        last: datetime | None
        counts: np.ndarray

    expected = {"total": 3, "last": None, "counts": [1, 2]}
    assert call(Summary(FRAME.n.sum(), pd.NaT, FRAME.n.to_numpy()), Summary)["structuredContent"] == expected
    Sale = create_model("Sale", n=int, at=datetime | None)
    assert call(FRAME, list[Sale])["structuredContent"][1] == {"n": 2, "at": None}
    assert call(Sale(n=1, at=pd.NaT))["structuredContent"] == {"n": 1, "at": None}


@given(
    st.recursive(
        st.none()
        | st.integers()
        | st.text()
        | st.dates()
        | st.datetimes()
        | st.uuids()
        | st.decimals()
        | st.timedeltas(timedelta(-364), timedelta(364)),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.integers() | st.dates(), inner),
        max_leaves=8,
    )
)
def test_ordinary_values_are_written_as_pydantic_writes_them(value):
    assert ToolResult(structured_content=value).structured_content == to_jsonable_python(value)


class Halved(BaseModel):
    size: int

    @field_serializer("size")
    def lose(self, size):
        return [math.nan]


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (Loose(named={"mean": math.nan}), "found at result.named.mean"),
        (Loose(held=[Loose(held=math.inf)]), "found at result.held.0.held"),
        (Loose(other=Loose(more=math.nan)), "found at result.other.more"),
        (Boxed({"a": Loose(held=np.array([math.nan]))}), "found at result.held.a.held.0"),
        (create_model("Any", held=SerializeAsAny[BaseModel])(held=Loose(held=math.nan)), "found at result.held.held"),
        (Boxed([None, Boxed({1: (0.5, -math.inf)})]), "found at result.held.1.held.1.1"),
        (Boxed([2**70, "\ud800", np.float32("nan")]), "found at result.held.2"),
        (Boxed(enum.Enum("Odd", {"NAN": math.nan}).NAN), "found at result.held"),
        (Boxed(type("Ratio", (float,), {})("inf")), "found at result.held"),
        (Boxed(pd.DataFrame({"x": [1, math.inf]})), "found at result.held.1.x"),
        (Halved(size=1), "found at result.size.0"),
        (Loose(named={"lines": [1, re.match("", "")]}), "type Match has no JSON form, at result.named.lines.1"),
        (Boxed({1: "a", "1": "b"}), "same name, at result.held"),
        (Boxed(rows("select 1 as id, 2 as id")), "same name, at result.held.0"),
        (Boxed([b"\xff"]), "not UTF-8; encode them, for example as base64, at result.held.0"),
    ],
    ids=range(15),
)
def test_what_cannot_be_sent_exactly_is_named_by_its_place(call, value, named):
    for declared in (Any, type(value)):
        assert named in failure(call(value, declared))


def test_nan_as_a_key_is_text(call):
    assert call({math.nan: 1, (1, math.inf): None})["structuredContent"] == {"nan": 1, "1,inf": None}


@pytest.mark.usefixtures("reaches_recursion_limit")
def test_a_cycle_through_a_model_fails_one_call(call):
    looped = Loose()
    looped.held = [looped]
    assert "Circular" in failure(call(looped, Loose))


class Document(BaseModel):
    model_config = ConfigDict(serialize_by_alias=False)
    id: str = Field(alias="_id")

    @computed_field(alias="isNew")
    def is_new(self) -> bool:
        return True


class Folder(BaseModel):
    first_document: Document = Field(serialization_alias="firstDocument")


def test_each_model_decides_on_its_own_aliases(client, call):
    expected = {"firstDocument": {"id": "7", "is_new": True}}
    folder = Folder(first_document=Document(_id="7"))
    assert call({"a": folder})["structuredContent"] == {"a": expected}
    assert call(folder, Folder)["structuredContent"] == expected
    assert listed(client, "t")["outputSchema"]["properties"]["firstDocument"]["required"] == ["id", "is_new"]


@dataclass
class Login:
    name: str
    password: Annotated[str, Field(exclude=True)] = "secret"
    quoted: "Annotated[str, Field(exclude=True)]" = "secret"
    pin: str = Field("secret", exclude=True)
    salt: str = field(default="secret", metadata={"exclude": True})


@dataclass
class Remembered(Login):
    key: "Annotated[ForTypeCheckers, Field(exclude=True)]" = "secret"  # noqa: F821
    device: "ForTypeCheckers" = "phone"  # noqa: F821


def test_a_dataclasss_excluded_field_is_never_sent(server, client, call):
    login = Login("ada", pin="secret")
    assert call(login)["structuredContent"] == call(login, Login)["structuredContent"] == {"name": "ada"}
    assert call({"a": [Remembered("ada")]})["structuredContent"] == {"a": [{"name": "ada", "device": "phone"}]}
    server.resources.add("a://login", read=lambda: login)
    assert client.result("resources/read", uri="a://login")["contents"][0]["text"] == '{"name":"ada"}'


def test_an_excluded_field_stays_out_of_a_result_that_needs_converting(call):
    @dataclass
    class Account:
        number: int
        password: Annotated[str, Field(exclude=True)]
        more: Any

    account = Account(np.int64(7), "secret", Login("ada"))
    assert call(account, Account)["structuredContent"] == {"number": 7, "more": {"name": "ada"}}


class Flattened(BaseModel):
    size: int

    @model_serializer
    def flatten(self):
        return {"value": str(self.size)}


def holding(annotation, value):
    return create_model("Holder", value=annotation)(value=value)


Access = enum.Flag("Access", "READ WRITE")

VALID = [
    holding(datetime, datetime(2026, 1, 2, 3, 4)),
    holding(list[datetime | None], [datetime(2026, 1, 2)]),
    holding(AwareDatetime, datetime(2026, 1, 2, tzinfo=UTC)),
    holding(date, date(2026, 1, 2)),
    holding(time, time(3, 4)),
    holding(timedelta, timedelta(seconds=-1.5)),
    holding(Decimal, Decimal("1E+3")),
    holding(AnyUrl, "https://example.com/?a=|{}"),
    holding(Annotated[str, Field(pattern=r"^\w+$")], "Tromsø"),
    holding(Annotated[str, Field(pattern=re.compile("^oslo$", re.IGNORECASE))], "OSLO"),
    holding(Annotated[str, Field(pattern=r"(?i)^(?P<town>oslo)$")], "OSLO"),
    holding(dict[Annotated[str, Field(pattern=r"(?i)^a$")], int], {"A": 1}),
    holding(Annotated[float, Field(multiple_of=0.1)], 0.3),
    holding(Annotated[bytes, Field(min_length=2)], "é".encode()),
    holding(Annotated[int, PlainSerializer(lambda size: f"{size} kB")], 1),
    holding(Annotated[str, Field(max_length=2), AfterValidator(lambda code: code + "-00")], "ab"),
    holding(Annotated[AnyUrl, AfterValidator(str)], "https://example.com"),
    create_model("Unset", value=(int, None), name=(str, Field("", min_length=1)))(),
    Flattened(size=1),
    holding(Access, Access.READ | Access.WRITE),
    holding(Sequence[Path], (Path("a"),)),
    holding(deque[set[int]], [{1}]),
]


@pytest.mark.parametrize("value", VALID, ids=range(len(VALID)))
def test_a_valid_instance_is_never_refused(call, value):
    assert call(value, type(value))["structuredContent"] == value.model_dump(mode="json", warnings=False)


def test_an_output_schema_keeps_what_always_holds(client, call):
    Kept = create_model("Kept", day=date, at=AwareDatetime, size=(int, Field(1, ge=0)))
    assert "size" in failure(call(Kept.model_construct(day=date.min, at=datetime.now(UTC), size=-1), Kept))
    fields = listed(client, "t")["outputSchema"]["properties"]
    assert (fields["day"]["format"], fields["at"]["format"], fields["size"]["minimum"]) == ("date", "date-time", 0)


TYPESCRIPT_CLIENT = """
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
const client = new Client({ name: "test", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[2])));
const results = {};
for (const { name } of (await client.listTools()).tools)
  results[name] = await client.callTool({ name }).then((result) => result.structuredContent, String);
console.log(JSON.stringify(results));
await client.close();
"""


@pytest.mark.slow
def test_the_typescript_sdk_1_accepts_every_valid_instance(server, host):
    modules = ROOT / "tests" / "node_modules"
    node = shutil.which("node", path=modules / ".bin")
    need(node and (modules / "@modelcontextprotocol" / "sdk").exists(), "run npm ci in tests")
    for number, value in enumerate(VALID):
        server.tools.add(f"t{number}", call=returning(value, type(value)))
    command = [node, "--input-type=module", "-", host.url]
    done = subprocess.run(command, input=TYPESCRIPT_CLIENT, cwd=modules.parent, capture_output=True, encoding="utf-8")
    assert done.stderr == ""
    expected = {f"t{number}": value.model_dump(mode="json", warnings=False) for number, value in enumerate(VALID)}
    assert json.loads(done.stdout) == expected


SAID = sdk.TextContent(text="No", annotations=sdk.Annotations(audience=["user"]), _meta={"a": None})
SHOWN = {"type": "text", "text": "No", "annotations": {"audience": ["user"]}, "_meta": {"a": None}}
NOTE = sdk.TextResourceContents(uri="a://b", text="c", mime_type="text/x")
NOTE_SHOWN = {"uri": "a://b", "text": "c", "mimeType": "text/x"}
PNG = {"type": "image", "data": "/w==", "mimeType": "image/png"}


def test_the_sdks_result_is_a_result(client, call):
    result = call(sdk.CallToolResult(content=[SAID], is_error=True, structured_content={"a": None}), sdk.CallToolResult)
    assert (result["content"], result["isError"], result["structuredContent"]) == ([SHOWN], True, {"a": None})
    assert "outputSchema" not in listed(client, "t")
    assert "structuredContent" not in call(sdk.CallToolResult(content=[SAID]))
    assert "NaN" in failure(call(sdk.CallToolResult(content=[], structured_content={"a": math.nan})))


def test_fastmcp_2s_result_is_a_result_though_it_is_no_model(call):
    value = type("ToolResult", (), {"__module__": "fastmcp.tools.tool"})()
    value.content, value.structured_content, value.meta = [SAID], {"a": None}, None
    result = call(value, type(value))
    assert (result["content"], result["structuredContent"]) == ([SHOWN], {"a": None})


def test_the_sdks_blocks_are_blocks(server, client, call):
    blocks = [SAID, Image(data=b"\xff", format="png"), sdk.EmbeddedResource(resource=NOTE)]
    shown = [SHOWN, PNG, {"type": "resource", "resource": NOTE_SHOWN}]
    assert call(SAID, sdk.TextContent)["content"] == [SHOWN]
    assert call(blocks, list[sdk.ContentBlock])["content"] == call(ToolResult(content=blocks))["content"] == shown

    @server.tool
    def filling(response: ToolResponse):
        response.result.content.extend(blocks)

    assert client.tool("filling")["content"] == shown


@pytest.mark.parametrize(
    "value",
    [
        sdk.GetPromptResult(messages=[sdk.PromptMessage(role="assistant", content=SAID)]),
        [sdk.PromptMessage(role="assistant", content=SAID)],
        AssistantMessage(SAID),
        ("assistant", SAID),
    ],
    ids=range(4),
)
def test_the_sdks_messages_are_messages(server, client, value):
    server.prompts.add("p", "Kept", get=returning(value))
    result = client.result("prompts/get", name="p")
    assert (result["description"], result["messages"]) == ("Kept", [{"role": "assistant", "content": SHOWN}])


@pytest.mark.parametrize(
    "value",
    [
        sdk.ReadResourceResult(contents=[NOTE]),
        sdk.EmbeddedResource(resource=NOTE),
        NOTE,
        [NOTE],
        [ReadResourceContents("c", "text/x")],
    ],
    ids=range(5),
)
def test_the_sdks_contents_are_contents(server, client, value):
    server.resources.add("a://b", read=returning(value))
    assert client.result("resources/read", uri="a://b")["contents"] == [NOTE_SHOWN]


def test_the_sdks_annotations_and_icons_describe_entries(server, client):
    icons = [sdk.Icon(src="https://example.com/a.png", sizes=["any"])]
    tool = server.tools.add("t", annotations=sdk.ToolAnnotations(read_only_hint=True), icons=icons)
    server.resources.add("a://b", annotations=sdk.Annotations(priority=0.5))
    assert listed(client, "t")["annotations"] == {"readOnlyHint": True}
    assert listed(client, "t")["icons"] == [{"src": "https://example.com/a.png", "sizes": ["any"]}]
    assert client.result("resources/list")["resources"][0]["annotations"] == {"priority": 0.5}
    tool.annotations = sdk.ToolAnnotations(destructive_hint=False)
    assert tool.annotations.destructive_hint is False


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (
            np.array([5, -1_000_000_001, 2000, "NaT"], "m8[ns]"),
            ["PT0.000000005S", "-PT1.000000001S", "PT0.000002S", None],
        ),
        ([np.timedelta64(5, "M"), np.timedelta64(-2, "Y")], ["P5M", "-P24M"]),
        (pd.DataFrame({"a": [1.5]}).dtypes, {"a": "float64"}),
        (pd.Series({2025: 7, 2026: 9}), {"2025": 7, "2026": 9}),
        (pd.Series([9, 7]).sort_values(), {"1": 7, "0": 9}),
        (pd.Series([7, 9], index=[0, 1]), [7, 9]),
    ],
)
def test_durations_and_column_types_are_exact(server, client, value, expected):
    server.tools.add("t", call=returning(value))
    assert json.loads(text(client.result("tools/call", name="t"))) == expected


def test_an_index_is_not_lost_to_a_column_of_the_same_name(server, client):
    server.tools.add("t", call=returning(pd.DataFrame({"a": ["x", "x"]}).groupby("a").agg({"a": "count"})))
    assert "same name" in failure(client.result("tools/call", name="t"))


class Totals(BaseModel):
    sums: list[int]


@dataclass
class PlainTotals:
    sums: list[int]


@pytest.mark.parametrize(
    ("make", "annotation"), [(dict, Totals), (Totals.model_construct, Totals), (PlainTotals, PlainTotals)]
)
def test_an_iterator_for_a_declared_list_is_not_sent_as_empty(call, make, annotation):
    result = call([make(sums=map(int, "12"))], list[annotation])
    assert result["isError"]
    assert re.search(r"0\.sums: an iterator .* put list\(\.\.\.\) around it$", result["content"][0]["text"])
    assert text(call(make(sums=map(int, "12")))) == '{"sums":[1,2]}'


def test_an_iterator_in_a_field_that_is_never_sent_does_no_harm(call):
    class Row(BaseModel):
        number: int
        cursor: Any = Field(None, exclude=True)

    class Found(BaseModel):
        row: Row

    assert text(call({"row": Row(number=1, cursor=iter([1]))}, Found)) == '{"row":{"number":1}}'


LONG = timedelta(400, 3600)


@pytest.mark.parametrize(
    ("annotation", "value", "sent"),
    [
        (timedelta, LONG, "P400DT1H"),
        (timedelta | None, timedelta(-365), "-P365D"),
        (list[int | timedelta | str], [1, LONG, "P1Y"], [1, "P400DT1H", "P1Y"]),
        (dict[timedelta, int], {LONG: 1}, {"P400DT1H": 1}),
        (Annotated[timedelta, WrapSerializer(lambda value, write: write(value))], LONG, "P400DT1H"),
        (Any, [LONG, pd.Timedelta(LONG), np.timedelta64(LONG)], ["P400DT1H"] * 3),
    ],
)
def test_a_long_duration_is_written_in_days(call, annotation, value, sent):
    model = holding(annotation, value)
    for result in call({"value": value}), call(model), call(model, type(model)), call({"value": value}, type(model)):
        assert result["structuredContent"] == {"value": sent}


def test_a_model_may_still_write_durations_as_seconds(call):
    class Timed(BaseModel, ser_json_timedelta="float"):
        taken: timedelta

    assert call(Timed(taken=LONG), Timed)["structuredContent"] == {"taken": LONG.total_seconds()}


class Member(BaseModel):
    number: int = Field(serialization_alias="no")
    password: str = Field(exclude=True)
    cents: int = 0

    @field_serializer("cents")
    def doubled(self, cents) -> int:
        return cents * 2

    @computed_field
    def strength(self) -> int:
        return len(self.password)


def test_models_among_dicts_are_sent_as_they_would_be_alone(call):
    member, row = Member(number=1, password="secret", cents=1), {"number": 2, "password": "hush", "cents": 1}
    sent = [{"no": 1, "cents": 2, "strength": 6}, {"no": 2, "cents": 2, "strength": 4}]
    assert call([member, row], list[Member])["structuredContent"] == sent
    club = create_model("Club", members=list[Member | Totals])
    assert call({"members": [member, row]}, club)["structuredContent"] == {"members": sent}


def test_a_serializer_of_the_declared_class_is_given_a_dict_as_it_is(call):
    described = Annotated[Member, PlainSerializer(lambda value: type(value).__name__, return_type=str)]
    assert json.loads(text(call([{"number": 1}], list[described]))) == ["dict"]


def test_among_models_the_dict_that_does_not_fit_is_named(call):
    user = create_model("User", name=str, password=(str, Field(exclude=True)))
    message = failure(call([user(name="ada", password="secret"), {"password": "hush"}], list[user]))
    assert message.endswith("schema: 1.name: Field required")


def test_an_excluded_field_stays_out_of_an_untyped_part_of_a_converted_result(call):
    visit = create_model("Visit", by=Login, notes=Any)
    sent = call({"by": Login("ada", pin="secret"), "notes": [Login("bob", pin="secret")]}, visit)
    assert sent["structuredContent"] == {"by": {"name": "ada"}, "notes": [{"name": "bob"}]}


def test_a_user_string_is_text(server, client, call):
    name = UserString("ada")
    server.resource("x://a")(lambda: name), server.prompt("a")(lambda: name)
    assert client.result("resources/read", uri="x://a")["contents"][0]["text"] == "ada"
    assert client.result("prompts/get", name="a")["messages"][0]["content"]["text"] == "ada"
    assert text(call(name)) == "ada"
    assert call({name: [name]})["structuredContent"] == {"ada": ["ada"]}
    assert call(Login(name, pin="secret"), Login)["structuredContent"] == {"name": "ada"}
