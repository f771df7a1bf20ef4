"""A return annotation filters what a reader or a method returns, as it does for a tool."""

import collections
import json
import types
import typing
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, make_dataclass
from functools import cache, cached_property
from typing import Annotated, Generic, NamedTuple, NewType, TypeVar  # noqa: F401 - used in strings

import pandas as pd
import pytest
from pydantic import BaseModel, create_model
from typing_extensions import TypedDict

from onmcp import Source, TextContent, ToolResult


class PublicUser(BaseModel):
    name: str


class PrivateUser(PublicUser):
    password: str


@dataclass
class PublicRow:
    name: str


@dataclass
class PrivateRow(PublicRow):
    password: str


class PublicDict(TypedDict):
    name: str


ADA, PUBLIC = PrivateUser(name="Ada", password="hush"), {"name": "Ada"}


def returning(annotation, value):
    def function(id: str = ""):
        return value

    function.__annotations__["return"] = annotation
    return function


def read(client, uri):
    return client.result("resources/read", uri=uri)["contents"][0]


@pytest.mark.parametrize(
    ("annotation", "value", "sent"),
    [
        (PublicUser, ADA, PUBLIC),
        ("PublicUser | None", ADA, PUBLIC),
        (PublicUser, ADA.model_dump(), PUBLIC),
        (PublicRow, PrivateRow("Ada", "hush"), PUBLIC),
        (PublicDict, ADA.model_dump(), PUBLIC),
        (dict[str, list[PublicUser]], {"users": [ADA]}, {"users": [PUBLIC]}),
        (dict, ADA.model_dump(), ADA.model_dump()),
    ],
)
def test_only_declared_fields_are_sent(server, client, annotation, value, sent):
    function = returning(annotation, value)
    for add in server.tool("a"), server.resource("x://a"), server.resource("y://{id}"), server.method("x/a"):
        add(function)
    texts = [client.result("tools/call", name="a")["content"][0], read(client, "x://a"), read(client, "y://1")]
    assert [json.loads(each["text"]) for each in texts] == [sent] * 3
    assert {key: item for key, item in client.result("x/a").items() if key not in ("_meta", "resultType")} == sent


def test_sources_and_published_properties_are_filtered_too(server, client):
    class Users(Source):
        def page(self, after, limit):
            return []

        def read(self, variables) -> list[PublicUser]:
            return [ADA]

    class Office:
        @property
        @cache  # noqa: B019
        def boss(self) -> "list[PublicUser]":
            return [ADA]

        @cached_property
        def staff(self) -> list[PublicUser]:
            return [ADA]

    server.resources.add_source(Users("x://users/{id}"))
    server.publish(Office(), resources={"x://boss": "boss", "x://staff": "staff"})
    assert [json.loads(read(client, f"x://{each}")["text"]) for each in ("users/1", "boss", "staff")] == [[PUBLIC]] * 3


@dataclass(slots=True)
class Shift:
    boss: "PublicUser | None"


class Desk(BaseModel):
    boss: PublicUser


class Floor:
    boss: "typing.ClassVar[PublicUser]" = ADA


class Branch:
    def __init__(self):
        assert self.boss is ADA

    @cached_property
    def boss(self) -> PublicUser:
        return ADA


@pytest.mark.parametrize(
    "owner",
    [
        Shift(ADA),
        Desk(boss=ADA),
        NamedTuple("Pair", [("boss", PublicUser)])(ADA),
        Floor(),
        type("Top", (Floor,), {})(),
        Branch(),
    ],
    ids=range(6),
)
def test_a_published_attribute_is_filtered_by_its_annotation(server, client, owner):
    server.publish(owner, resources={"x://boss": "boss"})
    assert json.loads(read(client, "x://boss")["text"]) == PUBLIC


def test_text_bytes_and_none_keep_their_meaning(server, client):
    for name, value in {"text": "Ada", "bytes": b"Ada", "none": None}.items():
        server.resource(f"x://{name}")(returning(PublicUser | str | bytes | None, value))
    server.method("x/none")(returning(PublicUser | None, None))
    assert (read(client, "x://text")["text"], read(client, "x://bytes")["blob"]) == ("Ada", "QWRh")
    assert client.error("resources/read", uri="x://none")["data"] == {"uri": "x://none"}
    assert client.result("x/none").keys() <= {"_meta", "resultType"}


def test_a_value_that_does_not_fit_is_refused(server, client):
    function = returning(PublicUser, {"password": "hush"})
    server.resource("x://a")(function)
    server.method("x/a")(function)
    for error in client.error("resources/read", uri="x://a"), client.error("x/a"):
        assert "does not fit" in error["message"] and "name" in error["message"] and "hush" not in str(error)


def test_an_annotation_that_is_no_type_filters_nothing(server, client):
    server.resource("x://a")(returning("the user's name", PUBLIC))
    assert json.loads(read(client, "x://a")["text"]) == PUBLIC


class Handle:
    pass


@dataclass
class Hooked:
    name: str
    hook: Callable[[], None] | Handle | None = None


@dataclass
class Unresolved:
    name: "Missing"  # noqa: F821


class HookedUser(BaseModel, arbitrary_types_allowed=True):
    name: str
    hook: Handle | None = None


class UnresolvedDict(TypedDict):
    name: "lazy.Missing[int] | None"  # noqa: F821


@dataclass
class Tagged:
    name: Collection[str]


def with_password(record):
    return make_dataclass("Private", [("password", str, "hush")], bases=(record,))


@pytest.mark.parametrize(
    ("annotation", "value", "sent"),
    [
        (Hooked, with_password(Hooked)("Ada"), PUBLIC | {"hook": None}),
        (Hooked, ADA.model_dump(), PUBLIC | {"hook": None}),
        (HookedUser, create_model("Sub", __base__=HookedUser, password=str)(**dict(ADA)), PUBLIC | {"hook": None}),
        (Unresolved, with_password(Unresolved)("Ada"), PUBLIC),
        (Unresolved, ADA.model_dump(), PUBLIC),
        (UnresolvedDict, ADA.model_dump(), PUBLIC),
        (Tagged, with_password(Tagged)({"a"}), {"name": ["a"]}),
    ],
)
def test_a_record_with_a_field_that_has_no_schema_is_filtered(server, client, annotation, value, sent):
    function = returning(annotation, value)
    server.resource("x://a")(function)
    server.publish(type("Office", (), {"boss": property(function)})(), resources={"x://b": "boss"})
    server.method("x/a")(function)
    assert [json.loads(read(client, uri)["text"]) for uri in ("x://a", "x://b")] == [sent] * 2
    assert {key: item for key, item in client.result("x/a").items() if key not in ("_meta", "resultType")} == sent


T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    items: list[T]


class Match(NamedTuple):
    user: PublicUser
    others: "list[Match]"


class Stay(NamedTuple):
    guest: "Visit"  # noqa: F821
    nights: int


class Users(list[PublicUser]):
    pass


class Staff(Users):
    pass


class UsersByName(collections.UserDict[str, PublicUser]):
    pass


class Bag(list[T]):
    pass


class Marked(Generic[T]):
    pass


class Names(Marked[PublicUser], list[str]):
    pass


class Tree(list["PublicUser | Guest | Tree"]):  # noqa: F821
    pass


class Loose(typing.List):  # noqa: UP006
    pass


class Couple(tuple[PublicUser, int]):
    pass


class Shelf(dict[str, T]):
    pass


@dataclass
class Team:
    members: collections.abc.Sequence[PublicUser]


@dataclass
class Crew:
    members: Collection[PublicUser]


class Guest(BaseModel):
    name: str


HIDDEN_GUEST = create_model("PrivateGuest", __base__=Guest, password=str)(name="Ada", password="hush")
HIDDEN_ROW = with_password(make_dataclass("Visit", [("name", str)]))("Ada")
del Guest  # as if it were imported under TYPE_CHECKING


@pytest.mark.parametrize(
    ("annotation", "value", "sent"),
    [
        ("Guest", HIDDEN_GUEST, PUBLIC),
        ("Sequence[models.Guest] | None", [HIDDEN_GUEST], [PUBLIC]),
        ("tuple[Guest, PublicUser]", (HIDDEN_GUEST, ADA.model_dump()), [PUBLIC] * 2),
        ("Visit | Guest", HIDDEN_GUEST, PUBLIC),
        ("Guest | PrivateGuest", HIDDEN_GUEST, ADA.model_dump()),
        ("Guest | list[Guest]", [HIDDEN_GUEST], [PUBLIC]),
        ("Guest | Statistics", {"users": 1}, {"users": 1}),
        ("pd.DataFrame | Guest", HIDDEN_GUEST, PUBLIC),
        ("list[Guest | Visit]", (HIDDEN_ROW, HIDDEN_GUEST), [PUBLIC] * 2),
        ("Sequence[PublicUser]", [ADA], [PUBLIC]),
        ("Page[Guest]", Page(items=[HIDDEN_GUEST]), {"items": [PUBLIC]}),
        ("Page[Guest] | PublicRow", Page[type(HIDDEN_GUEST)](items=[HIDDEN_GUEST]), {"items": [PUBLIC]}),
        ("paging.Page[PublicUser]", Page(items=[ADA]), {"items": [PUBLIC]}),
        ("paging.Page[Guest]", Page[type(HIDDEN_GUEST)](items=[HIDDEN_GUEST]), {"items": [PUBLIC]}),
        ("Annotated[PublicUser, Doc('The boss'), Marker]", ADA, PUBLIC),
        ("Annotated[int, Doc('A count')]", 1, 1),
        ("Mapping[str, Any]", PUBLIC, PUBLIC),
        ("PublicUser | Missing", ADA, PUBLIC),
        ("PublicUser | Missing", ADA.model_dump(), PUBLIC),
        ("list[Decimal]", [1.5], [1.5]),
        ("Statistics", {"users": {"new": 1}}, {"users": {"new": 1}}),
        ("list[Row] | None", [PUBLIC], [PUBLIC]),
        ("tuple[JSON, PublicUser]", ({"a": 1}, ADA.model_dump()), [{"a": 1}, PUBLIC]),
        ("pandas.DataFrame", pd.DataFrame([PUBLIC]), [PUBLIC]),
        (PublicUser | Handle, ADA, PUBLIC),
        (Handle | PublicRow, PrivateRow("Ada", "hush"), PUBLIC),
        (PublicUser | pd.DataFrame, ADA, PUBLIC),
        (PublicUser | pd.DataFrame, ADA.model_dump(), PUBLIC),
        (PublicUser | pd.DataFrame, pd.DataFrame([{"a": 1}]), [{"a": 1}]),
        (PublicUser | ToolResult, ADA, PUBLIC),
        (NewType("Boss", PublicUser), ADA, PUBLIC),
        (Awaitable[PublicUser], ADA, PUBLIC),
        (Match, Match(ADA, [Match(ADA, [])]), [PUBLIC, [[PUBLIC, []]]]),
        (list[Match], [(ADA.model_dump(), [])], [[PUBLIC, []]]),
        (Stay, Stay(HIDDEN_ROW, 2), [PUBLIC, 2]),
        ("deque[PublicUser]", collections.deque([ADA, ADA.model_dump()]), [PUBLIC] * 2),
        ("PublicRow | deque[PublicUser]", collections.deque([ADA]), [PUBLIC]),
        ("defaultdict[str, PublicUser]", collections.defaultdict(None, a=ADA), {"a": PUBLIC}),
        ("defaultdict[str, list[Guest]]", collections.defaultdict(list, a=[HIDDEN_GUEST]), {"a": [PUBLIC]}),
        ("defaultdict[str, JSON]", collections.defaultdict(None, a={"b": 1}), {"a": {"b": 1}}),
        ("Many[PublicUser]", (ADA,), [PUBLIC]),
        ("Many[JSON]", [{"a": 1}], [{"a": 1}]),
        ("Outcome[PublicUser, str]", ADA, PUBLIC),
        ("Outcome[PublicUser]", 0, 0),
        (Users, Users([ADA]), [PUBLIC]),
        (Users, [ADA.model_dump()], [PUBLIC]),
        (Staff | PublicRow, Staff([ADA]), [PUBLIC]),
        (Staff | PublicUser, ADA, PUBLIC),
        (Staff | PublicUser, ADA.model_dump(), PUBLIC),
        (dict[str, Users], {"a": Users([ADA])}, {"a": [PUBLIC]}),
        (UsersByName, UsersByName(a=ADA), {"a": PUBLIC}),
        (Users, ["Ada"], ["Ada"]),
        (Loose, Loose([PUBLIC]), [PUBLIC]),
        (Names, Names(["Ada"]), ["Ada"]),
        (Tree, Tree([ADA, Tree([HIDDEN_GUEST])]), [PUBLIC, [PUBLIC]]),
        (Couple, Couple([ADA, 1]), [PUBLIC, 1]),
        (Bag[PublicUser] | None, Bag([ADA]), [PUBLIC]),
        (list[Shelf[PublicUser]], [Shelf(a=ADA)], [{"a": PUBLIC}]),
        (Collection[PublicUser], [ADA], [PUBLIC]),
        ("ChainMap[str, PublicUser]", collections.ChainMap({"a": ADA}), {"a": PUBLIC}),
        ("Pair[PublicUser, int]", (ADA, 1), [PUBLIC, 1]),
        ("Outcome[Guest, str]", HIDDEN_GUEST, PUBLIC),
        ("Sequence[PublicUser] | PublicUser", ADA, PUBLIC),
        (Team, Team(Bag([ADA])), {"members": [PUBLIC]}),
    ],
)
def test_a_record_is_filtered_however_the_annotation_names_it(server, client, annotation, value, sent):
    function = returning(annotation, value)
    server.tool("a")(function), server.resource("x://a")(function)
    texts = [client.result("tools/call", name="a")["content"][0], read(client, "x://a")]
    assert [json.loads(each["text"]) for each in texts] == [sent] * 2


@pytest.mark.parametrize(
    ("annotation", "value", "sent"),
    [
        (list[TextContent | PublicUser], ADA, PUBLIC),
        (list[TextContent | PublicDict] | None, ADA.model_dump(), PUBLIC),
        (tuple[TextContent, PublicUser], ADA, PUBLIC),
        (tuple[TextContent, PublicUser, PrivateUser], ADA, PUBLIC),
        (tuple[TextContent, list[PublicUser]], [ADA], [PUBLIC]),
        (tuple[TextContent, Page[PublicUser]], Page(items=[ADA]), {"items": [PUBLIC]}),
        (tuple[TextContent, dict, PublicUser], {"a": 1}, {"a": 1}),
        (NamedTuple("Found", [("text", TextContent), ("user", PublicUser)]), ADA, PUBLIC),
        ("tuple[TextContent, Guest]", HIDDEN_GUEST, PUBLIC),
    ],
)
def test_a_record_beside_content_is_filtered(server, client, annotation, value, sent):
    server.tool("a")(returning(annotation, [TextContent(text="Found"), value]))
    found, record = (block["text"] for block in client.result("tools/call", name="a")["content"])
    assert (found, json.loads(record)) == ("Found", sent)


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        ("PublicUser | Missing", {"password": "hush"}, "Missing is unknown"),
        ("PublicUser | A | B | C", {"password": "hush"}, "name: Field required"),
        ("Listing[PublicUser]", {"items": [ADA]}, "Listing is unknown"),
        ("Outcome[Many[PublicUser]]", {"items": [ADA]}, "Outcome is unknown"),
        ("Many[PublicUser]", [{"password": "hush"}], "Many is unknown"),
        (Crew, Crew([ADA]), "cannot describe Collection"),
    ],
)
def test_fields_that_no_known_type_declares_are_not_sent(server, client, annotation, value, cause):
    server.resource("x://a")(returning(annotation, value))
    error = client.error("resources/read", uri="x://a")
    assert cause in error["message"] and "hush" not in str(error)


LISTS = [list, tuple, Bag, Couple, collections.UserList, collections.deque, lambda items: {0: items[0]}.values()]
DICTS = [dict, Shelf, collections.UserDict, collections.ChainMap, collections.OrderedDict, types.MappingProxyType]


@pytest.mark.parametrize("name", ["List", "Sequence", "MutableSequence", "Collection", "Iterable", "Deque", "Many"])
def test_any_sequence_is_filtered_whichever_is_declared(server, client, name):
    for number, kind in enumerate(LISTS):
        server.resource(f"x://{number}")(returning(f"{name}[PublicUser]", kind([ADA])))
        assert json.loads(read(client, f"x://{number}")["text"]) == [PUBLIC], kind


@pytest.mark.parametrize("name", ["Dict", "Mapping", "MutableMapping", "DefaultDict", "OrderedDict", "ChainMap", "Map"])
def test_any_mapping_is_filtered_whichever_is_declared(server, client, name):
    for number, kind in enumerate(DICTS):
        server.resource(f"x://{number}")(returning(f"{name}[str, PublicUser]", kind({"a": ADA})))
        assert json.loads(read(client, f"x://{number}")["text"]) == {"a": PUBLIC}, kind


def test_a_sequence_in_an_undeclared_model_is_filtered(server, client):
    club = create_model("Club", members=collections.abc.Sequence[PublicUser])
    server.resource("x://a")(lambda: club(members=Bag([ADA])))
    assert json.loads(read(client, "x://a")["text"]) == {"members": [PUBLIC]}


def test_the_name_that_a_listed_record_lacks_is_given(server):
    with pytest.raises(TypeError, match="uses Missing, which is unknown"):
        server.tool("a")(returning(Unresolved, None))


@pytest.mark.parametrize("annotation", ["'PublicUser' | None", "json.OnlyInStubs"])
def test_an_annotation_that_fails_is_refused(server, annotation):
    for add in server.tool("a"), server.resource("x://a"), server.method("x/a"):
        with pytest.raises(TypeError, match=r"function\(\) returns a type that cannot be sent"):
            add(returning(annotation, ADA))


def test_a_qt_property_is_filtered_too(server, client):
    core = pytest.importorskip("PySide6.QtCore", exc_type=ImportError)

    class Office(core.QObject):
        @core.Property(object)
        def boss(self) -> PublicUser:
            return ADA

    server.publish(Office(), resources={"x://boss": "boss"})
    assert json.loads(read(client, "x://boss")["text"]) == PUBLIC
