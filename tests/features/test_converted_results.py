"""Results that only stand for their declared type: dicts, rows, an ORM's objects and those of other classes."""

import enum
import json
import sqlite3
from collections import UserDict, deque, namedtuple
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from pathlib import PureWindowsPath
from types import MappingProxyType, SimpleNamespace
from typing import Annotated, Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
import sqlmodel
from pydantic import (
    AliasPath,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    Field,
    JsonValue,
    SecretStr,
    computed_field,
    create_model,
    field_serializer,
    field_validator,
    model_validator,
)
from typing_extensions import TypedDict

from tests.features.talk import failure, text


@pytest.fixture
def client(connect):
    return connect()


def sent(result):
    return json.loads(text(result))


class Table(sqlmodel.SQLModel, registry=sqlmodel.main.registry()):
    pass


class Team(Table, table=True):
    id: int | None = sqlmodel.Field(default=None, primary_key=True)
    budget: Decimal
    heroes: list["Hero"] = sqlmodel.Relationship()


class Hero(Table, table=True):
    id: int | None = sqlmodel.Field(default=None, primary_key=True)
    name: str = sqlmodel.Field(min_length=1)
    born: date | None = None
    team_id: int | None = sqlmodel.Field(default=None, foreign_key="team.id")


class HeroOut(sqlmodel.SQLModel):
    name: str


class TeamOut(BaseModel):
    budget: float
    heroes: list[HeroOut] = []


@dataclass
class TeamRecord:
    budget: float
    heroes: list[HeroOut]


class TeamDict(TypedDict):
    budget: float
    heroes: list[HeroOut]


TEAM = {"budget": 5.0, "heroes": [{"name": "ada"}]}


@pytest.fixture
def database(tmp_path):
    engine = sqlmodel.create_engine(f"sqlite:///{tmp_path / 'teams.db'}")
    Table.metadata.create_all(engine)
    with sqlmodel.Session(engine) as session:
        session.add(Team(budget=Decimal(5), heroes=[Hero(name="ada")]))
        session.commit()
        yield session
    engine.dispose()


@pytest.mark.parametrize("declared", [TeamOut, TeamRecord, TeamDict, TeamOut | None, HeroOut | TeamOut])
def test_a_relationship_is_loaded_for_the_field_that_declares_it(call, database, declared):
    assert sent(call(database.get(Team, 1), declared)) == TEAM


def test_an_orms_objects_are_converted_wherever_they_are(call, database):
    team = database.get(Team, 1)
    found = create_model("Found", __base__=sqlmodel.SQLModel, id=str, team=TeamOut)
    assert sent(call({"id": UUID(int=1), "team": team}, found)) == {"id": str(UUID(int=1)), "team": TEAM}
    assert sent(call(TeamRecord(5, team.heroes), TeamRecord)) == TEAM
    joined = database.exec(sqlmodel.select(Hero, Team).join(Team)).all()
    assert sent(call(joined, list[tuple[HeroOut, TeamOut]])) == [[{"name": "ada"}, TEAM]]


@pytest.mark.parametrize("declared", [Any, Hero, HeroOut])
def test_columns_are_loaded_again_after_a_commit(call, database, declared):
    database.add(hero := Hero(name="bob"))
    database.commit()
    assert sent(call(hero, declared))["name"] == "bob"


@pytest.mark.parametrize("declared", [Any, Team, TeamOut, TeamRecord])
def test_what_can_no_longer_be_loaded_fails_the_call(call, database, declared):
    team = database.get(Team, 1)
    database.commit()
    database.close()
    message = failure(call(team, declared))
    assert "raised DetachedInstanceError" in message
    assert "Session" not in message


def test_a_table_as_an_argument_is_validated_and_can_be_stored(server, client, database):
    @server.tool
    def add(hero: Hero) -> list[str]:
        database.add(hero)
        given = sorted(hero.model_fields_set)
        database.commit()
        return [repr(hero.born), *given]

    assert sent(client.tool("add", hero={"name": "bob", "born": "2001-02-03"})) == [
        repr(date(2001, 2, 3)),
        "born",
        "name",
    ]
    assert "hero.name: Field required" in failure(client.tool("add", hero={}))
    assert "hero.name: String should have at least 1" in failure(client.tool("add", hero={"name": ""}))
    assert "hero.born: Input should be a date" in failure(client.tool("add", hero={"name": "a", "born": "20010203"}))


class MaskedCard(BaseModel):
    number: str

    @field_validator("number")
    @classmethod
    def mask(cls, number):
        return f"**{number[-2:]}"


class Card(BaseModel):
    number: str


class Computed:
    @property
    def number(self):
        return "4111"


@dataclass
class Wallet:
    cards: list[MaskedCard]


@pytest.mark.parametrize(
    "card",
    [Card(number="4111"), SimpleNamespace(number="4111"), Computed(), namedtuple("Row", "number")("4111")],
    ids=range(4),
)
def test_an_object_of_another_class_goes_through_the_declared_validators(server, client, call, card):
    assert sent(call(card, MaskedCard)) == {"number": "**11"}
    assert sent(call([MaskedCard(number="4122"), card], list[MaskedCard])) == [{"number": "**22"}, {"number": "**11"}]
    assert sent(call(Wallet([card]), Wallet)) == {"cards": [{"number": "**11"}]}

    @server.resource("cards://first")
    def first() -> MaskedCard:
        return card

    assert client.result("resources/read", uri="cards://first")["contents"][0]["text"] == '{"number":"**11"}'


@pytest.mark.parametrize("value", [object(), SimpleNamespace(other=1), "text", Decimal(1)], ids=range(4))
def test_an_object_with_none_of_the_fields_does_not_pass_as_the_defaults(call, value):
    assert "does not fit" in failure(call(value, create_model("Settings", count=(int, 0))))


class Identifier:
    def __str__(self):
        return "65af"


Species = enum.Enum("Species", {"DOG": "dog"})
Pet = Annotated[
    create_model("Cat", kind=Literal["cat"]) | create_model("Dog", kind=Literal["dog"]), Field(discriminator="kind")
]
Kind = enum.Enum("Kind", {"FIRST": 1, "PAIR": (1, 2)})


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Annotated[str, BeforeValidator(str)], Identifier(), "65af"),
        (Literal[Kind.FIRST], Kind.FIRST, 1),
        (Kind, Kind.PAIR, [1, 2]),
        (dict[tuple[int, int], int], {(1, 2): 3}, {"1,2": 3}),
        (dict[str, int], {1: 3}, {"1": 3}),
        (dict[str, Any], Card(number="1"), {"number": "1"}),
        (Annotated[SecretStr, Field(min_length=12)], SecretStr("x" * 12), "*" * 10),
        (ZoneInfo, ZoneInfo("UTC"), "UTC"),
        (Any, [ZoneInfo("UTC"), PureWindowsPath("C:/a")], ["UTC", "C:\\a"]),
        (str, date(2026, 1, 2), "2026-01-02"),
        (Annotated[datetime, Field(strict=True)], "2026-01-02T03:04:05", "2026-01-02T03:04:05"),
        (list[date | None], [pd.NaT, pd.NA], [None, None]),
        (list[int], pd.Series([1, 2]), [1, 2]),
        (int, np.int64(2**62 + 1), 2**62 + 1),
        (list[float | int], [np.int64(2**62 + 1)], [2**62 + 1]),
        (str | int, Kind.FIRST, 1),
        (JsonValue, {"at": date(2026, 1, 2), "pair": (1, 2)}, {"at": "2026-01-02", "pair": [1, 2]}),
        (create_model("Year", total=(int, Field(0, alias="2026"))), {2026: 5}, {"2026": 5}),
        (Pet, {"kind": Species.DOG}, {"kind": "dog"}),
        (Pet, SimpleNamespace(kind="dog"), {"kind": "dog"}),
    ],
)
def test_a_dicts_member_is_taken_as_it_is_or_as_its_json(call, annotation, value, expected):
    assert sent(call({"value": value, "unsent": object()}, create_model("Holder", value=annotation))) == {
        "value": expected
    }


@pytest.mark.parametrize(
    ("annotation", "value"), [(date, pd.NaT), (list[str], pd.DataFrame({"name": ["ada"]})), (list, Card(number="1"))]
)
def test_a_value_that_pydantic_would_misread_is_refused(call, annotation, value):
    assert "does not fit its output schema: value" in failure(
        call({"value": value}, create_model("M", value=annotation))
    )


def test_a_row_is_read_by_its_columns(call):
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    rows = connection.execute("select 'ada' as name, 2 as size").fetchall()
    connection.close()
    sized = create_model("Sized", __config__={"from_attributes": True}, name=(str, ""), size=(int, 0))
    for value in rows, [pd.Series({"name": "ada", "size": 2, "other": 0})]:
        assert sent(call(value, list[sized])) == [{"name": "ada", "size": 2}]


def test_a_validator_cannot_change_the_applications_own_data(call):
    class Renamed(BaseModel):
        name: str

        @model_validator(mode="before")
        @classmethod
        def rename(cls, data):
            return {"name": data["names"].pop()}

    kept = {"names": ["ada"]}
    assert sent(call(kept, Renamed)) == {"name": "ada"}
    for holder in deque([kept]), {1: MappingProxyType(kept)}.values():
        assert sent(call(holder, list[Renamed])) == [{"name": "ada"}]
    assert kept == {"names": ["ada"]}


def test_a_validator_cannot_change_the_applications_own_records(call):
    class Priced(BaseModel):
        price: int

        @model_validator(mode="after")
        def doubled(self):
            self.price *= 2
            return self

    kept = Priced(price=1)
    assert sent(call({"item": kept}, create_model("Order", item=Priced))) == {"item": {"price": 4}}
    assert kept.price == 2


class Account(BaseModel, extra="allow"):
    owner: str = Field(serialization_alias="name")
    card: str
    token: str = Field(exclude=True)

    @field_serializer("card")
    def masked(self, card) -> str:
        return f"**{card[-2:]}"


@pytest.mark.parametrize(("extra", "more"), [("ignore", {}), ("forbid", {}), ("allow", {"colour": "red"})])
def test_a_model_of_another_class_gives_what_it_would_send(call, extra, more):
    view = create_model("View", __config__={"extra": extra}, name=str, card=str, token=(str | None, None))
    account = Account(owner="ada", card="4111", token="secret", colour="red")
    assert sent(call(account, view)) == {"name": "ada", "card": "**11", "token": None} | more


@pytest.mark.parametrize("declared", [HeroOut, Card | HeroOut])
@pytest.mark.parametrize(
    "value", [{"name": "ada", "pin": 1}, create_model("Row", name=str, pin=int)(name="ada", pin=1)]
)
def test_what_a_computed_field_returns_is_converted_too(call, declared, value):
    class Report(BaseModel):
        @computed_field
        def author(self) -> declared:
            return value

    assert sent(call(Report(), Report)) == {"author": {"name": "ada"}}


def test_a_value_for_another_choice_of_a_union_is_not_taken_for_a_record(call):
    found = create_model("Found", by=HeroOut | PureWindowsPath, size=(int, "a default of another type"))
    assert text(call(found(by=PureWindowsPath("a"), size=np.int64(1)), found)) == '{"by":"a","size":1}'


def test_converting_an_instance_keeps_a_field_that_its_init_does_not_take(call):
    @dataclass
    class Counted:
        id: int
        total: int = field(default=0, init=False)

    counted = Counted(np.int64(1))
    counted.total = 7
    assert sent(call(counted, Counted)) == {"id": 1, "total": 7}


class Failing(UserDict):
    def __getitem__(self, key):
        raise ValueError("secret")


class Owner(BaseModel, frozen=True):
    pin: str = Field("secret", exclude=True)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (dict[str, int], Failing(a=1)),
        (dict[Owner, int], {Owner(): "a"}),
        (Any, {Owner(): object()}),
        (Pet, {"kind": Owner()}),
    ],
)
def test_an_error_shows_no_exceptions_text_and_no_excluded_field(call, annotation, value):
    assert "secret" not in failure(call({"value": value}, create_model("Holder", value=annotation)))


class Staff(HeroOut):
    password: str = "secret"


class Purchase(BaseModel):
    owner: HeroOut
    receipt: Base64Bytes = b""

    @computed_field
    def unread(self) -> int:
        return 1 // len(self.receipt)


@pytest.mark.parametrize(
    "declared",
    [dict[str, Any], create_model("View", owner=dict, receipt=str), create_model("View", owner=HeroOut, receipt=str)],
)
def test_a_model_of_another_class_still_filters_and_encodes_its_fields(call, declared):
    purchase = Purchase(owner=Staff(name="ada"), receipt="YWJj")
    data = sent(call({"data": purchase}, create_model("Reply", data=declared)))["data"]
    assert (data["owner"], data["receipt"]) == ({"name": "ada"}, "YWJj")


def test_only_the_declared_fields_of_another_record_are_read(call, database):
    assert sent(call(Purchase(owner=HeroOut(name="ada")), create_model("View", owner=dict))) == {
        "owner": {"name": "ada"}
    }
    assert sent(call(create_model("Pending")(), create_model("Empty"))) == {}
    page = create_model("Page", teams=list[Team])(teams=[database.get(Team, 1)])
    assert sent(call(page, create_model("PageOut", teams=list[TeamOut]))) == {"teams": [TEAM]}


def test_a_link_back_that_is_not_declared_does_no_harm(call):
    @dataclass
    class Linked:
        number: str
        parent: Any = None

    card = Linked("4111")
    card.parent = Linked("0", [card])
    assert sent(call(card, MaskedCard)) == {"number": "**11"}


def test_an_alias_path_leads_through_a_model(call):
    flat = create_model("Flat", number=(str | None, Field(None, validation_alias=AliasPath("card", "number"))))
    assert sent(call({"card": Card(number="1")}, flat)) == {"number": "1"}
