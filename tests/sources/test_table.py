"""Tables and views, on SQLite, PostgreSQL, MariaDB and Firebird."""

import itertools
import json
import os
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from decimal import Decimal
from unittest.mock import MagicMock

import pytest
import sqlalchemy as sql
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy.dialects import mssql

from onmcp import HTTPHost, MCPServer
from tests.sources.databases import PASSWORD
from tests.sources.support import is_absent, listed, with_key
from tests.wire import Http

SERVERS = ["postgresql", "mariadb", "firebird"]


def databases(*names):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name != "sqlite")) for name in names]


def only(*names):
    return pytest.mark.parametrize("db", databases(*names), indirect=True)


class Database:
    def __init__(self, name, url, process=None):
        self.name, self.url, self.process = name, url, process
        self.engine = sql.create_engine(url + "?charset=UTF8" * (name == "firebird"))
        bytes_types = {"postgresql": "bytea", "mariadb": "varbinary(9)", "firebird": "varchar(9) character set octets"}
        self.bytes_type = bytes_types.get(name, "blob")

    def run(self, *statements, **values):
        for statement in statements:
            if self.name == "mariadb":  # whose keys need a length, and by default take A for a
                statement = statement.replace(" text", " varchar(250) collate utf8mb4_nopad_bin").replace('"', "`")
            elif self.name == "firebird":
                statement = statement.replace(" text", " varchar(250)").replace("create table", "recreate table")
            with self.engine.begin() as connection:
                connection.execute(sql.text(statement), values)

    def keyed(self, kind, keys):
        """A table `t` whose column `n` numbers the keys."""
        if self.name != "firebird":
            self.run("drop table if exists t")
        self.run(f"create table t (id {kind} primary key, n integer)")
        for number, key in enumerate(keys):
            self.run("insert into t values (:key, :number)", key=key, number=number)

    def customers(self):
        self.run(
            "create table customers (id integer primary key, name text, city text, password text)",
            "insert into customers values (7, 'Ada', 'Łódź', 'hush')",
            "insert into customers values (10, 'Bo', null, 'hush')",
            "insert into customers values (-1, 'Cy', 'X', 'hush')",
        )


@pytest.fixture(params=databases("sqlite", *SERVERS))
def db(request, tmp_path, server):
    if request.param == "sqlite":
        database = Database("sqlite", f"sqlite:///{tmp_path}/my crm #1.db")
    else:
        process = request.getfixturevalue(request.param)
        database = Database(request.param, process.empty_database(), process)
    server.options.page_size = 2
    yield database
    database.engine.dispose()


def row(client, uri):
    contents = client.read(uri)
    assert contents["mimeType"] == "application/json"
    return json.loads(contents["text"], parse_float=Decimal)


def numbers(client):
    return sorted(row(client, uri)["n"] for uri in listed(client))


def record(engine):
    statements = []
    sql.event.listen(engine, "before_cursor_execute", lambda *arguments: statements.append(arguments[2]))
    return statements


def test_rows_are_listed_and_read_and_only_named_columns_leave(server, client, db):
    db.customers()
    server.resources.add_table(db.engine, "customers", uri="crm://customers/{id}", columns=["id", "name", "city"])
    statements = record(db.engine)
    assert listed(client) == ["crm://customers/-1", "crm://customers/7", "crm://customers/10"]
    assert row(client, "crm://customers/7") == {"id": 7, "name": "Ada", "city": "Łódź"}
    assert row(client, "crm://customers/10") == {"id": 10, "name": "Bo", "city": None}
    assert len(statements) == 4
    assert all(text.startswith("SELECT") and "password" not in text and "*" not in text for text in statements)


def test_the_defaults_are_the_primary_key_and_all_columns(server, client, db):
    db.run(
        'create table "Order Lines" ("Order ID" integer, "select" text, "5%" text, primary key ("Order ID", "select"))'
    )
    db.run("""insert into "Order Lines" values (1, 'a', 'x')""")
    server.resources.add_table(db.url, "Order Lines")
    assert listed(client) == ["db://Order%20Lines/1/a"]
    assert row(client, "db://Order%20Lines/1/a") == {"Order ID": 1, "select": "a", "5%": "x"}


def test_an_integer_key_has_one_spelling(server, client, db):
    db.keyed("bigint", [7, 2**63 - 1, -(2**63)])
    server.resources.add_table(db.url, "t", "t://rows/{id}")
    assert numbers(client) == [0, 1, 2]
    for key in [
        "007",
        "+7",
        "7.0",
        "%207",
        "8",
        "seven",
        "%D9%A7",
        "9" * 30,
        "9" * 5000,
        "%00",
        "%FF",
        "nan",
        "7%20or%201=1",
    ]:
        assert is_absent(client, f"t://rows/{key}"), key


def test_text_keys_stay_distinct_and_are_bound(server, client, db):
    keys = [
        "007",
        "7",
        "7.0",
        "a/b",
        "A/b",
        "50%",
        "a b?#",
        "",
        "'",
        "''",
        "..",
        "é",
        "x'; drop table t; --",
        "y" * 250,
    ]
    db.keyed("text", keys)
    server.resources.add_table(db.engine, "t", "t://rows/{id}")
    statements = record(db.engine)
    assert sorted(row(client, uri)["id"] for uri in listed(client)) == sorted(keys)
    assert (row(client, "t://rows/007")["n"], row(client, "t://rows/7")["n"]) == (0, 1)
    assert all(is_absent(client, f"t://rows/{key}") for key in ["07", "'%20or%20''='", "%25", "%00", "%FF"])
    assert not any("drop" in text or "007" in text for text in statements)


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(keys=st.sets(st.text(st.characters(codec="utf-8", min_codepoint=1)), max_size=5))
def test_any_text_key_pages_and_reads_back(server, client, db, keys):
    db.keyed("text", keys)
    server.resources.clear()
    table = server.resources.add_table(db.engine, "t", "t://rows/{id}")
    assert {uri: row(client, uri)["id"] for uri in listed(client)} == {table.uri_of(key): key for key in keys}


def test_uuid_keys(server, client, db):
    keys = [uuid.UUID(int=number << 124 | 0xABC) for number in range(5)]
    table = sql.Table("t", sql.MetaData(), sql.Column("id", sql.Uuid, primary_key=True), sql.Column("n", sql.Integer))
    table.create(db.engine)
    with db.engine.begin() as connection:
        connection.execute(table.insert(), [{"id": key, "n": number} for number, key in enumerate(keys)])
    source = server.resources.add_table(db.url, "t")
    assert listed(client) == [source.uri_of(key) for key in keys]
    assert [uuid.UUID(row(client, uri)["id"]) for uri in listed(client)] == keys
    assert is_absent(client, "db://t/not-a-uuid")


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("bytes", [b"\0\1", b"\xff/", b"7", b""]),
        ("date", ["2024-02-29", "1999-12-31", "2030-01-01"]),
        ("numeric", ["1.5", "10", "9.25"]),
        ("char(4)", ["a", "ab", "b"]),
    ],
)
def test_other_keys(server, client, db, kind, keys):
    db.keyed(kind.replace("bytes", db.bytes_type), keys)
    server.resources.add_table(db.url, "t")
    assert numbers(client) == list(range(len(keys)))


KEYS = {
    "postgresql": {
        "size": ["small", "medium", "large"],
        "portion": ["small", "medium", "large"],
        "digest": [b"\0", b"\xff", b"7"],
        "expiry": ["-infinity", "2026-01-01", "infinity"],
        "daterange": ["empty", "[2026-01-01,infinity)", "[2025-01-01,)"],
        "real": [1.1, 1.2, 1.3],
        "seat": ['(1,"a b")', "(2,a)", "(10,a)", "(10,)"],
        "boolean": [True, False],
    },
    "mariadb": {
        "enum('small', 'medium', 'large', '2', '')": ["small", "medium", "large", "2", ""],
        "set('z', 'a', 'm')": ["z", "a", "z,a", "m", ""],
        "bigint unsigned": [1, 2**63, 2**63 + 1, 2**64 - 2, 2**64 - 1],
        "int(5) zerofill": [1, 2, 10],
        "decimal(40, 10)": [*(f"{10**25}.000000000{digit}" for digit in "123"), "0", "0.0000000001"],
        "float": [1.1, 1.2, 1.3],
        "double": [0.1, 0.2, 0.1 + 0.2],
        "bit(9)": [0, 1, 256],
        "datetime(6)": ["0000-00-00", "2026-01-01", "2026-01-01 00:00:00.000001"],
        "time": ["-01:00", "09:00", "100:00"],
        "year": [1999, 2000, 2026],
        "uuid": [str(uuid.UUID(int=number << 100 | 9 - number, version=4)) for number in range(3)],
        "varchar(5) character set latin1": ["a", "B", "ü"],
    },
    "firebird": {
        "smallint": [-1, 2, 10],
        "numeric(18, 4)": [Decimal(f"{10**13}.000{digit}") for digit in "123"],
        "float": [1.1, 1.2, 1.3],
        "timestamp": ["2026-01-01", "2026-01-01 00:00:00.0001", "2026-01-01 00:00:00.0002"],
        "time": ["09:00", "10:00:00.5", "23:00"],
        "boolean": [True, False],
        "char(16) character set octets": [bytes(16), b"\xff" * 16, b"a" * 15 + b" "],
        "varchar(5) character set win1252": ["a", "B", "ü"],
    },
}
WRONG_KEYS = [
    "abc",
    "%F0%9F%98%80",
    "%FF",
    "%00",
    "x" * 300,
    "9" * 30,
    "70000",
    "1E%2B99",
    "nan",
    "2026-13-45",
    "ab" * 99,
]


@pytest.mark.parametrize(
    ("db", "kind"),
    [pytest.param(name, kind, marks=pytest.mark.slow) for name in KEYS for kind in KEYS[name]],
    indirect=["db"],
)
@pytest.mark.filterwarnings("ignore:Did not recognize type 'seat'")
def test_a_databases_own_key_types_page_read_back_and_refuse_others(server, client, db, kind):
    if db.name == "postgresql":
        db.run("create type size as enum ('small', 'medium', 'large')", "create domain portion as size")
        db.run("create domain digest as bytea", "create domain expiry as timestamptz")
        db.run("create type seat as (number integer, block text)")
    db.keyed(kind, keys := KEYS[db.name][kind])
    db.run(f"create table pairs (id {kind}, half integer, n integer, primary key (id, half))")
    db.run(*(f"insert into pairs select id, {half}, 2 * n + {half} from t" for half in (0, 1)))
    for table, count in ("pairs", 2 * len(keys)), ("t", len(keys)):
        server.resources.clear()
        server.resources.add_table(db.url, table)
        for server.options.page_size in (1, 3):
            assert numbers(client) == list(range(count))
    assert [key for key in WRONG_KEYS if not is_absent(client, f"db://t/{key}")] == []


@only("mariadb", "firebird")
def test_mariadb_and_firebird_values_arrive_without_loss(server, client, db):
    cases = [
        ("decimal(18, 4)", "12345678901234.5670", "12345678901234.5670"),
        ("timestamp", "'2024-02-29 23:59:59'", "2024-02-29T23:59:59"),
        ("time", "'09:30:00'", "09:30:00"),
        ("varchar(9)", "'Łódź 😀'", "Łódź 😀"),
        ("blob", "x'fbefff'", "++//"),
    ]
    if db.name == "mariadb":
        cases += [("time", "'-100:00:00'", "-100:00:00"), ("bit(9)", "256", 256), ("date", "0", "0000-00-00")]
        cases += [("float", text, Decimal(text)) for text in ("0.1", "123456.78", "16777216", "-3.4028233e38", "0")]
    else:
        cases += [("blob sub_type 1", "'é'", "é"), ("boolean", "true", True)]
    kinds, values, expected = zip(*cases, strict=True)
    db.run(f"create table t (id int primary key, {', '.join(f'c{n} {kind}' for n, kind in enumerate(kinds))})")
    db.run(f"insert into t values (1, {', '.join(values)})")
    server.resources.add_table(db.url, "t")
    assert tuple(row(client, "db://t/1").values())[1:] == expected


@only("mariadb", "firebird")
def test_a_row_that_fails_is_not_an_absence(server, client, db):
    db.keyed("integer", [1])
    failure = "1 / n" if db.name == "firebird" else "n + 18446744073709551615 + id"
    db.run(f"create view fails as select id, {failure} as ratio from t")
    server.resources.add_table(db.url, "fails", key="id")
    assert client.error("resources/read", uri="db://fails/1")["code"] == -32603


@only("sqlite")
def test_sqlite_text_that_is_not_utf_8_costs_no_row(server, client, db):
    db.keyed("", [5, "Bonn", "Köln", "Zug", b"K\xf6ln"])
    db.run("insert into t values (cast(x'4bf66c6e' as text), 5), (cast(x'4bfc' as text), 6)")
    server.resources.add_table(db.engine, "t")
    for server.options.page_size in (1, 100):
        assert numbers(client) == list(range(7))
    assert row(client, "db://t/K%F6ln") == {"id": "K\\xf6ln", "n": 5}
    with db.engine.connect() as connection:
        assert connection.connection.driver_connection.text_factory is str


def test_sql_server_is_sent_its_own_sql(server, client, monkeypatch):
    """There is no SQL Server to test with, so a stand-in for its driver records what it is sent."""
    kinds = {"id": mssql.UNIQUEIDENTIFIER(), "day": mssql.DATETIME2(), "price": mssql.DECIMAL(9, 2)}
    inspector, driver = MagicMock(), MagicMock(paramstyle="pyformat", __version__="2.3", Error=OSError)
    inspector.get_columns.return_value = [{"name": name, "type": kind} for name, kind in kinds.items()]
    inspector.get_pk_constraint.return_value = {"constrained_columns": [*kinds]}
    monkeypatch.setattr(sql, "inspect", lambda engine: inspector)
    cursor, key = driver.connect().cursor(), (uuid.UUID(int=1), "2026-01-02T03:04:05.1234567", Decimal("1.50"))
    cursor.description = [(name, *[None] * 6) for name in kinds]
    cursor.fetchall.side_effect = [[key, key], [], [], [], [key * 2]]
    server.options.page_size = 1
    server.resources.add_table(sql.create_engine("mssql+pymssql://", module=driver, _initialize=False), "t")
    (uri,) = listed(client)
    assert row(client, uri)["price"] == "1.50" and is_absent(client, uri.replace("2026", "soon"))
    statements = [" ".join(call.args[0].split()) for call in cursor.execute.call_args_list]
    selected = "SELECT TOP 2 t.id AS id_1, convert(VARCHAR(40), t.day, 126) AS convert_1, t.price AS price_1"
    assert all(text.startswith(selected) and "CAST" not in text and ") > (" not in text for text in statements)
    assert "t.id = %(param_2)s AND t.day = %(param_3)s AND t.price > %(param_4)s ORDER BY t.id, t.day" in statements[1]
    assert list(cursor.execute.call_args.args[1].values()) == [str(key[0]), *key[1:]]


def test_composite_keys(server, client, db):
    db.run("create table t (a text, b integer, n integer, primary key (a, b))")
    for number, (a, b) in enumerate(itertools.product(["x", "x/1", "y"], [2, 10, 11])):
        db.run("insert into t values (:a, :b, :number)", a=a, b=b, number=number)
    server.resources.add_table(db.url, "t", "t://{b}/in/{a}")
    assert numbers(client) == list(range(9))
    assert row(client, "t://10/in/x%2F1")["n"] == 4


@only("sqlite")
def test_sqlite_columns_may_hold_any_type(server, client, db):
    db.keyed("", [1, 2, 10, 1.5, "007", "10x", "a", b"\xfe", None])
    db.run("create table loose (id text collate nocase primary key, day date, price decimal(5, 2), ok boolean)")
    db.run("insert into loose values ('bob', '3 March', 0.123456789012345, 'maybe')")
    server.resources.add_table(db.url, "t")
    assert numbers(client) == list(range(8))
    server.resources.add_table(db.url, "loose", columns=["day", "price", "ok"])
    assert row(client, "db://loose/bob") == {"day": "3 March", "price": Decimal("0.123456789012345"), "ok": "maybe"}
    assert is_absent(client, "db://loose/BOB")


@only("sqlite")
@pytest.mark.parametrize("page_size", [1, 2, 100])
def test_sqlite_keys_of_one_spelling_are_listed_once(server, client, db, page_size):
    server.options.page_size = page_size
    db.keyed("", [1, 1.5, 10, "1", "1.5", "10", "2", "ab", b"\x10", b"\xab", b"\xfe"])
    db.run("create table u (a, b, primary key (a, b))", "insert into u values (1, '2'), ('1', 2), ('1', '2'), ('1', 3)")
    server.resources.add_table(db.url, "t")
    server.resources.add_table(db.url, "u")
    assert listed(client) == [
        f"db://{key}" for key in ["t/1", "t/1.5", "t/10", "t/2", "t/ab", "t/fe", "u/1/2", "u/1/3"]
    ]
    for uri, cause in {
        "db://t/1": "'id' holds this value as integer and as text",
        "db://t/1.5": "'id' holds this value as real and as text",
        "db://t/ab": "'id' holds this value as text and as blob",
        "db://u/1/2": "'a' holds this value as integer and as text",
    }.items():
        assert cause in client.error("resources/read", uri=uri)["message"]


@only("sqlite")
@pytest.mark.parametrize("page_size", [1, 2, 3, 100])
def test_sqlite_keys_that_differ_only_in_a_later_columns_type_are_listed_once(server, client, db, page_size):
    server.options.page_size = page_size
    db.run("create table t (a, b, primary key (a, b))")
    db.run("insert into t values (1, '7'), (2, 7), (2, 8), (2, '7'), (2, '9'), (3, '7'), (3, 'ab'), (3, x'ab')")
    server.resources.add_table(db.url, "t")
    assert listed(client) == [f"db://t/{key}" for key in ["1/7", "2/7", "2/8", "2/9", "3/7", "3/ab"]]
    assert "'b' holds this value as integer and as text" in client.error("resources/read", uri="db://t/2/7")["message"]


@only("sqlite", "postgresql")
def test_values_arrive_without_loss(server, client, db):
    db.run(
        f"create table t (id int primary key, day date, big bigint, x float8, ok bool, data {db.bytes_type}, s text)",
        "insert into t values (1, '2024-02-29', 9007199254740993, 0.1, true, :data, :text)",
        "insert into t (id, x) values (2, :infinity)",
        data=b"\xfb\xef\xff",
        text='"\n😀',
        infinity=float("-inf"),
    )
    server.resources.add_table(db.url, "t")
    first = {
        "id": 1,
        "day": "2024-02-29",
        "big": 2**53 + 1,
        "x": Decimal("0.1"),
        "ok": True,
        "data": "++//",
        "s": '"\n😀',
    }
    assert row(client, "db://t/1") == first
    assert row(client, "db://t/1")["ok"] is True
    assert row(client, "db://t/2") == dict.fromkeys(first) | {"id": 2, "x": "-Infinity"}


@only("postgresql")
def test_postgresql_values_arrive_without_loss(server, client, db):
    cases = {
        "12345678901234567890.1234567890": "12345678901234567890.1234567890",
        "0.00000000010": "0.00000000010",
        "'NaN'::numeric": "NaN",
        "'2024-02-29 23:59:59.000001+02'::timestamptz": "2024-02-29T21:59:59.000001+00:00",
        "'infinity'::timestamp": "infinity",
        "'24:00'::time": "24:00:00",
        "'1 month 1 second'::interval": "1 mon 00:00:01",
        """'{"a": [0.12345678901234567890123]}'::jsonb""": {"a": [Decimal("0.12345678901234567890123")]},
        "array[1.10, null]": ["1.10", None],
        "array['infinity'::date]": ["infinity"],
        "'10.0.0.1/8'::inet": "10.0.0.1/8",
        "daterange('2026-01-01', 'infinity')": "[2026-01-01,infinity)",
        "datemultirange(daterange('-infinity', '2026-01-01'))": "{[-infinity,2026-01-01)}",
        "array[numrange(1.10, null)]": ["[1.10,)"],
        "'infinity'::deadline": "infinity",
        "array['infinity'::deadline]": ["infinity"],
        "array['1 month'::interval]::terms": ["1 mon"],
        "'[1.10]'::document": [Decimal("1.10")],
        "'[2026-01-01,infinity)'::stay": "[2026-01-01,infinity)",
    }
    domains = {"expiry": "timestamptz", "deadline": "expiry", "terms": "interval[]", "document": "jsonb"}
    db.run(*(f"create domain {name} as {base}" for name, base in (domains | {"stay": "daterange"}).items()))
    columns = ", ".join(f"{value} as c{number}" for number, value in enumerate(cases))
    with db.engine.begin() as connection:
        connection.exec_driver_sql(f"create table t as select 1 as id, {columns}")
    server.resources.add_table(db.url, "t", key="id")
    assert list(row(client, "db://t/1").values())[1:] == list(cases.values())


def test_views_and_keys_that_repeat(server, client, db):
    db.customers()
    db.run("create view v as select id + 1 as next, upper(name) as name, city, password from customers")
    with pytest.raises(ValueError, match="no primary key"):
        server.resources.add_table(db.url, "v")
    server.resources.add_table(db.url, "v", "a://{next}", "name")
    server.resources.add_table(db.url, "v", "b://{city}")
    server.resources.add_table(db.url, "v", "c://{word}", key="password")
    assert listed(client) == ["a://0", "a://8", "a://11", "b://X", "b://%C5%81%C3%B3d%C5%BA", "c://hush"]
    assert row(client, "a://8") == {"name": "ADA"}
    assert "Several rows" in client.error("resources/read", uri="c://hush")["message"]


@only("postgresql")
def test_a_view_cannot_write_and_its_failures_are_not_absences(server, client, db):
    db.run("create sequence s", "create view writes as select 1 as id, nextval('s') as n")
    db.keyed("integer", [1])
    db.run("create view fails as select id, 1 / n as ratio from t")
    for view in ("writes", "fails"):
        server.resources.add_table(db.url, view, key="id", schema="public")
        assert client.error("resources/read", uri=f"db://{view}/1")["code"] == -32603
    with db.engine.connect() as connection:
        assert connection.scalar(sql.text("select nextval('s')")) == 1


@only("postgresql")
def test_the_applications_engine_can_still_write(server, client, db):
    db.customers()
    server.resources.add_table(db.engine, "customers")
    assert row(client, "db://customers/7")["name"] == "Ada"
    db.run("update customers set name = 'Eve'")
    assert row(client, "db://customers/7")["name"] == "Eve"


def test_changes_between_pages_skip_and_repeat_nothing(server, client, db):
    db.keyed("integer", [10, 20, 30, 40, 50])
    server.resources.add_table(db.url, "t")
    cursor = client.result("resources/list")["nextCursor"]
    db.run("delete from t where id < 30", "insert into t values (5, 0)", "insert into t values (45, 0)")
    assert listed(client, cursor=cursor) == [f"db://t/{id}" for id in (30, 40, 45, 50)]
    for key in [
        "",
        "nonsense",
        "(1, 2)",
        "(None,)",
        "([],)",
        "('\\ud800',)",
        *[f"({2**70},)"] * (db.name != "mariadb"),  # which compares numbers of any size
        "(" * 9999,
        "-" * 9999 + "1",
    ]:
        assert client.error("resources/list", cursor=with_key(cursor, key))["code"] == -32602, key
    for key in ["('x',)", "(b'x',)"]:  # SQLite's columns could hold these
        reply = client.call("resources/list", cursor=with_key(cursor, key))
        assert reply["result"]["resources"] == [] if db.engine.name == "sqlite" else reply["error"]["code"] == -32602


@only("sqlite")
def test_k08c_another_worker_continues_a_million_rows_with_one_page_of_work(server, client, db):
    db.run("create table t (id integer primary key)")
    db.run(
        "with recursive n(i) as (select 1 union all select i + 1 from n limit 1000000) insert into t select i from n"
    )
    server.resources.add_table(db.url, "t")
    cursor = client.result("resources/list")["nextCursor"]
    other, steps = MCPServer(), []
    other.options.page_size = 2
    other.resources.add_table(db.engine, "t")
    sql.event.listen(db.engine, "checkout", lambda raw, *_: raw.set_progress_handler(lambda: steps.append(1), 1))
    with HTTPHost(other, port=0) as host, Http(host.url) as second:
        page = second.result("resources/list", cursor=cursor)
    assert [resource["uri"] for resource in page["resources"]] == ["db://t/3", "db://t/4"]
    assert 0 < len(steps) < 200


def test_the_application_announces_changes(server, client, db):
    db.keyed("text", ["a b"])
    table = server.resources.add_table(db.url, "t")
    client.watch("db://t/a%20b")
    table.row_changed("other")
    table.row_changed("a b")
    assert client.heard()["params"]["uri"] == "db://t/a%20b"
    table.list_changed()
    assert client.heard()["method"] == "notifications/resources/list_changed"
    with pytest.raises(TypeError, match="id"):
        table.row_changed()


def test_mistakes_fail_at_registration(server, db):
    db.customers()
    for cause, arguments in [
        ("no table or view 'custmers'; it has customers", ["custmers"]),
        ("no column 'nmae'; it has id, name", ["customers", "c://{id}", ["id", "nmae"]]),
        ("no column 'key'", ["customers", "c://{key}"]),
        ("no column", ["customers", "c://{id}", []]),
        ("no variable", ["customers", "c://all"]),
        ("plain variables", ["customers", "c://{+id}"]),
        ("put / between", ["customers", "c://{name}-{city}"]),
    ]:
        with pytest.raises(ValueError, match=cause):
            server.resources.add_table(db.url, *arguments)
    assert len(server.resources) == 0
    server.resources.add_table(db.url, "customers", "c://{name}/{city}")
    with pytest.raises(ValueError, match="another uri="):
        server.resources.add_table(db.url, "customers", "c://Ada/{id}")


def test_a_mistyped_sqlite_path_is_named_and_not_created(server, tmp_path):
    url = f"sqlite:///{tmp_path}/crn.db"
    for database in (url, sql.create_engine(url), f"sqlite:///file:{tmp_path}/crn.db?uri=true"):
        with pytest.raises(FileNotFoundError, match=r"crn\.db"):
            server.resources.add_table(database, "t")
    with pytest.raises(FileNotFoundError, match=r"crn\.db"):
        server.resources.add_table(sql.create_engine(f"sqlite:///file:{tmp_path}/crn.db?uri=true"), "t")
    assert os.listdir(tmp_path) == []
    with pytest.raises(ValueError, match="sqlite:///"):
        server.resources.add_table("crm.db", "t")


def test_an_in_memory_database_needs_a_shared_connection(server, client):
    with pytest.raises(ValueError, match="StaticPool"):
        server.resources.add_table(sql.create_engine("sqlite://"), "t")
    engine = sql.create_engine("sqlite://", poolclass=sql.StaticPool, connect_args={"check_same_thread": False})
    with engine.begin() as connection:
        connection.exec_driver_sql("create table t as select 1 as id")
    server.resources.add_table(engine, "t", key="id")
    assert row(client, "db://t/1") == {"id": 1}


def test_a_read_leaves_the_transaction_on_a_shared_connection_alone(server, client):
    engine = sql.create_engine("sqlite://", poolclass=sql.StaticPool, connect_args={"check_same_thread": False})
    with engine.begin() as connection:
        connection.exec_driver_sql("create table t (id integer primary key)")
        connection.exec_driver_sql("insert into t values (1)")
        server.resources.add_table(engine, "t")
        assert row(client, "db://t/1") == {"id": 1}
    assert listed(client) == ["db://t/1"]


@only("postgresql")
@pytest.mark.parametrize("options", [{"stream_results": True}, {"yield_per": 10}])
def test_an_engine_that_streams_results_loses_no_row(db, server, client, options):
    db.keyed("integer", [1, 2, 3])
    server.resources.add_table(db.engine.execution_options(**options), "t")
    assert listed(client) == ["db://t/1", "db://t/2", "db://t/3"]
    assert row(client, "db://t/1") == {"id": 1, "n": 0}


def test_a_sqlite_file_is_never_written_and_may_be_replaced(server, client, tmp_path, monkeypatch):
    for name in ("a", "b"):
        with closing(sqlite3.connect(tmp_path / name)) as connection:
            connection.execute(f"create table t as select 1 as id, '{name}' as name")
    before = (tmp_path / "a").read_bytes()
    monkeypatch.chdir(tmp_path)
    server.resources.add_table("sqlite:///a", "t", key="id")
    monkeypatch.chdir(tmp_path.parent)
    assert row(client, "db://t/1")["name"] == "a"
    assert (tmp_path / "a").read_bytes() == before
    (tmp_path / "a").unlink()
    assert client.error("resources/read", uri="db://t/1")["message"] == "Internal error; the server's log has the cause"
    assert os.listdir(tmp_path) == ["b"]
    (tmp_path / "b").rename(tmp_path / "a")
    assert row(client, "db://t/1")["name"] == "b"


@only(*SERVERS)
def test_reads_work_again_after_an_outage_and_errors_leak_nothing(server, client, db, caplog):
    db.customers()
    for scheme, database in [("during", db.url), ("own", db.url), ("given", db.engine)]:
        server.resources.add_table(database, "customers", scheme + "://{id}")
        assert row(client, f"{scheme}://7")["name"] == "Ada"
    db.process.stop()
    try:
        errors = [client.error("resources/read", uri="during://7"), client.error("resources/list")]
    finally:
        db.process.start()
    assert errors == [{"code": -32603, "message": "Internal error; the server's log has the cause"}] * 2
    assert [row(client, f"{scheme}://7")["name"] for scheme in ("during", "own", "given")] == ["Ada"] * 3
    assert "sqlalchemy.exc." in caplog.text
    assert PASSWORD not in caplog.text


@pytest.mark.slow
def test_registration_errors_show_no_password(server, postgresql):
    for url in (postgresql.url + "x", postgresql.url.replace("://", ":/"), postgresql.url.replace("@127.0.0.1:", "")):
        with pytest.raises((ValueError, sql.exc.OperationalError)) as caught:
            server.resources.add_table(url, "t")
        assert PASSWORD not in str(caught.getrepr(style="native"))


def test_a_missing_extra_names_the_install_command():
    script = (
        "import sys, onmcp; sys.modules['sqlalchemy'] = None; onmcp.MCPServer().resources.add_table('sqlite://', 't')"
    )
    assert (
        'pip install ".[sql]"' in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


def test_sqlite_pages_past_an_infinite_key(server, client, tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        database.executescript(
            "create table t (k primary key); insert into t values (-9e999), (9e999), ('inf!'), ('z')"
        )
    server.options.page_size = 1
    server.resources.add_table(f"sqlite:///{tmp_path / 'a.db'}", "t")
    assert listed(client, "uri") == ["db://t/-inf", "db://t/inf", "db://t/inf%21", "db://t/z"]


def test_a_table_is_paged_whatever_class_of_row_the_driver_gives(server, client, tmp_path):
    (db := Database("sqlite", f"sqlite:///{tmp_path}/rows.db")).keyed("integer", range(3))
    db.engine.dispose()
    sql.event.listen(db.engine, "connect", lambda connection, _: setattr(connection, "row_factory", sqlite3.Row))
    server.options.page_size = 1
    server.resources.add_table(db.engine, "t", uri="t://{id}")
    assert listed(client) == ["t://0", "t://1", "t://2"]
    db.engine.dispose()


def test_a_name_in_another_case_and_an_async_driver_are_named_as_causes(server, tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "crm.db")) as connection:
        connection.execute("create table Customers (id integer primary key)")
    with pytest.raises(ValueError, match="no table or view 'customers'; it has Customers"):
        server.resources.add_table(f"sqlite:///{path}", "customers")
    with pytest.raises(ValueError, match="not async, and not aiosqlite"):
        server.resources.add_table(f"sqlite+aiosqlite:///{path}", "Customers")
