"""The keys of dicts, which JSON holds only as text."""

import enum
import json
import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, PlainSerializer, RootModel, create_model

from tests.features.talk import failure, listed, text

Level = enum.IntEnum("Level", {"LOW": 1})
Size = enum.Enum("Size", {"SMALL": 1, "HALF": 0.5, "ANY": "any"})
Colour = enum.Enum("Colour", {"RED": "red"})


class User(BaseModel, frozen=True):
    name: str
    password: str = Field("secret", exclude=True)


class Admin(User, frozen=True):
    token: str = "secret"


@dataclass(frozen=True)
class Login:
    name: str
    pin: Annotated[str, Field(exclude=True)] = "secret"


class Code(RootModel[str], frozen=True):
    pass


ADA = '{"name":"ada"}'
CHOICES = [
    (Level, Level.LOW, "1"),
    (Size, Size.SMALL, "1"),
    (Size, Size.HALF, "0.5"),
    (Size, Size.ANY, "any"),
    (Colour, Colour.RED, "red"),
    (Literal[1, 2], 2, "2"),
]


@pytest.fixture
def client(connect):
    return connect()


def holding(annotation, members):
    return create_model("Holder", members=annotation)(members=members)


@pytest.mark.parametrize(
    ("kind", "key", "name"),
    [
        *CHOICES,
        (User, Admin(name="ada"), ADA),
        (User | int, Admin(name="ada"), ADA),
        (Login, Login("ada"), ADA),
        (tuple[User, int], (Admin(name="ada"), 1), f"{ADA},1"),
        (Any, User(name="ada"), ADA),
        (Any, ((1, 2), None), "1,2,None"),
        (Code, Code("a1"), "a1"),
        (Annotated[User, PlainSerializer(lambda user: user.name)], User(name="ada"), "ada"),
    ],
)
@pytest.mark.parametrize("mapping", [dict, Mapping, OrderedDict, defaultdict])
def test_a_key_is_sent_as_the_text_of_its_declared_type(client, call, mapping, kind, key, name):
    holder = holding(mapping[kind, int], {key: 1})
    assert call(holder)["structuredContent"] == {"members": {name: 1}}
    assert call(holder, type(holder))["structuredContent"] == {"members": {name: 1}}
    jsonschema.validate({"members": {name: 1}}, listed(client, "t")["outputSchema"])


def test_a_record_is_a_key_of_a_plain_dict(call):
    assert call({User(name="ada"): 1, Login("bob"): 2})["structuredContent"] == {ADA: 1, '{"name":"bob"}': 2}


@pytest.mark.parametrize(("kind", "key", "name"), CHOICES)
def test_an_enums_key_stays_when_its_value_needs_converting(call, kind, key, name):
    assert call({key: {"name": "ada"}}, dict[kind, User])["structuredContent"] == {name: {"name": "ada"}}


@pytest.mark.parametrize(
    ("annotation", "keys"),
    [
        (dict, [1, "1"]),
        (dict[int | str, int], [1, "1"]),
        (Counter[int | str], [1, "1"]),
        (dict[tuple[str, str], int], [("a,b", "c"), ("a", "b,c")]),
        (dict[User, int], [User(name="ada"), User(name="ada", password="other")]),
    ],
)
def test_keys_with_the_same_text_lose_no_value(call, annotation, keys):
    holder = holding(annotation, dict.fromkeys(keys, 1))
    for declared in (Any, type(holder)):
        assert re.search("same name, at result.members|members: two keys", failure(call(holder, declared)))


@pytest.mark.parametrize("is_strict", [False, True])
@pytest.mark.parametrize(("kind", "key", "name"), CHOICES)
def test_an_argument_takes_the_keys_that_its_schema_lists(server, client, kind, key, name, is_strict):
    @server.tool
    def t(first: dict[kind, int], second: dict[kind, int] | None = None):
        return first == {key: 1}

    server.options.strict_arguments = is_strict
    jsonschema.validate({"first": {name: 1}}, listed(client, "t")["inputSchema"])
    assert json.loads(text(client.tool("t", first={name: 1}))) is True
    assert "first.7.[key]: Input should be" in failure(client.tool("t", first={"7": 1}))
