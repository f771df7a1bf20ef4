"""Every spelling of a URI is one URI to guards, scopes and subscribers."""

import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Annotated
from urllib.parse import quote
from uuid import UUID

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator

from onmcp import Principal, Resource, Source
from tests.sources.support import listed
from tests.wire import LEGACY

one_server = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
ID = "0a1b2c3d-0000-4000-8000-00000000abcd"
MARKER = "gauge://marker"

PCHAR = r"(?:[\w.~!$&'()*+,;=:@-]|%[0-9A-Fa-f]{2})"
NAME = r"(?:[\w.~!$&'()*+,;=-]|%[0-9A-Fa-f]{2})"
AUTHORITY = rf"//(?:(?:{NAME}|:)*@)?(?:\[[0-9a-f:.]+\]|{NAME}*)(?::\d*)?(?=[/?#]|\Z)"
is_valid = re.compile(
    rf"[A-Za-z][A-Za-z0-9+.-]*:(?:{AUTHORITY}|(?!//))(?:{PCHAR}|[/?])*(?:#(?:{PCHAR}|[/?])*)?", re.ASCII
).fullmatch


class Everything(Source):
    def page(self, after, limit):
        return [(name, Resource(uri=f"x://h/{name}", name=name)) for name in ("Pay.txt", "a b", "hr/1", "open")]

    def read(self, variables):
        return "wide"


@pytest.fixture
def guest(server, connect):
    server.on_authenticate = lambda request, response: setattr(
        response, "principal", Principal("someone", request.headers["x-scopes"])
    )
    return connect(headers={"x-scopes": "guest"})


@pytest.fixture
def staff(guest, connect):
    return connect(headers={"x-scopes": "staff"})


@pytest.fixture
def seen_as(server, connect):
    """Reads a URI, and gives what a guard saw as `params.uri`."""
    seen, client = [], connect()

    @server.on_request
    async def guard(session, request, response):
        seen.append(getattr(request.params, "uri", None))

    def read(uri):
        seen.clear()
        client.call("resources/read", uri=uri)
        return seen[0] if seen else None

    return read


def can_read(client, uri):
    return "result" in client.call("resources/read", uri=uri)


@pytest.mark.parametrize(
    ("key", "canonical", "spellings"),
    [
        ("x://Host/a b", "x://Host/a b", ["X://HOST/%61%20b", "x://host/a b"]),
        ("x://h/s?b=1&a=2", "x://h/s?b=1&a=2", ["x://h/s?a=2&b=1", "x://h/s?%61=2&&b=1"]),
        ("https://example.org/a", "https://example.org/a", ["HTTPS://Example.org:443/a", "https://example.org:/a"]),
        ("x://Host/{a}", "x://Host/Ab", ["x://host/Ab", "X://HOST/%41%62"]),
        ("https://example.org/{a}", "https://example.org/A", ["https://EXAMPLE.org:443/A"]),
        ("x://{a}", "x://Ada%40b", ["x://Ada@b", "X://%41da%40b"]),
        ("x://h/{+a}", "x://h/a/%C5%BC", ["x://h/a%2fż", "x://h/./a/./%c5%bc", "x://h/%2E%2Fa/ż"]),
        ("x://h/é{?b,a}", "x://h/%C3%A9?b=1&a=2", ["x://h/é?a=2&b=1", "x://H/é?a=%32&other=3&b=1"]),
    ],
)
def test_a_guard_sees_one_spelling(server, seen_as, key, canonical, spellings):
    server.resource(key)(lambda: "")
    assert {seen_as(uri) for uri in [canonical, *spellings]} == {canonical}


def test_a_guard_sees_one_spelling_of_a_sources_uri_and_of_an_unlisted_one(server, seen_as):
    server.options.serve_unlisted = True
    server.resources.add_source(Everything("x://h/{+path}"))
    assert seen_as("X://H/%61%2Fb c") == "x://h/a/b%20c"
    assert seen_as("Y://Ada@HOST/%41?b=1&a=2") == "y://Ada@host/A?a=2&b=1"


EQUALS = [
    (int, "7", ["007", "+7", "7.0", "%37"]),
    (float, "1", ["1.0", "01", "1e0"]),
    (float, "1.1", ["1.10", "11e-1"]),
    (timedelta, "P400D", ["PT9600H"]),
    (Decimal, "100", ["100.00", "1E2"]),
    (bool, "true", ["1", "yes", "TRUE"]),
    (UUID, ID, [ID.upper(), ID.replace("-", "")]),
    (date, "2026-01-02", ["2026-01-02T00:00:00"]),
    (datetime, "2026-01-02T00%3A00%3A00Z", ["2026-01-02T01:00:00+01:00", "2026-01-01T19:00-05:00"]),
    (Annotated[str, AfterValidator(str.lower)], "ada", ["ADA"]),
]


def reader_of(annotation):
    def read(value):
        return "wide"

    read.__annotations__ = {"value": annotation}
    return read


@pytest.mark.parametrize(("annotation", "usual", "others"), EQUALS)
def test_values_that_convert_alike_have_one_uri(server, seen_as, annotation, usual, others):
    server.resource_templates.add("x://h/{value}", read=reader_of(annotation))
    assert {seen_as(f"x://h/{text}") for text in [usual, *others]} == {f"x://h/{usual}"}


@pytest.mark.parametrize(("annotation", "usual", "others"), EQUALS)
def test_a_scoped_resource_protects_every_value_that_converts_alike(server, guest, staff, annotation, usual, others):
    server.resource_templates.add("x://h/{value}", read=reader_of(annotation))
    uris = [f"x://h/{text}" for text in [usual, *others]]
    for protected in uris:
        server.resources.add(protected, read=lambda: "narrow", scopes="staff")
        assert [uri for uri in uris if can_read(guest, uri) or not can_read(staff, uri)] == []
        server.resources.remove(protected)
        assert can_read(guest, protected)


@pytest.mark.parametrize("kind", [str, PurePosixPath])
def test_a_value_that_is_converted_to_a_servers_path_keeps_its_spelling(server, seen_as, kind):
    inside = Annotated[kind, AfterValidator(lambda path: kind(PurePosixPath("/srv/private", path)))]
    server.resource_templates.add("x://h/{value}", read=reader_of(inside))
    assert seen_as("x://h/a") == "x://h/a"


@pytest.mark.parametrize("text", ["2026-01-02T01:00:00+01:00", "0001-01-01T00:00:00+01:00", "2026-01-02T01:00:00"])
def test_a_reader_gets_a_time_with_the_offset_that_was_sent(server, client, text):
    @server.resource("x://h/{moment}")
    def read(moment: datetime):
        return moment.isoformat()

    assert client.read(f"x://h/{text}")["text"] == text


def test_a_templates_contents_bear_the_uri_that_the_client_asked_for(server, client):
    server.resource_templates.add("x://h/{value}", read=reader_of(str))
    assert client.read("x://H/ada@example.org")["uri"] == "x://H/ada@example.org"


def test_a_repeated_query_variable_is_a_list_or_a_fault(server, seen_as, client):
    @server.resource("x://h{?tags,size}")
    def find(tags: list[str] | None = None, size: str = ""):
        return tags

    for query in ("tags=a,b%2Cc", "tags=a&tags=b%2cc"):
        assert client.read(f"x://h?{query}")["text"] == '["a","b,c"]'
        assert seen_as(f"x://h?{query}") == "x://h?tags=a,b%2Cc"
    assert "'size' more than once" in client.error("resources/read", uri="x://h?size=1&size=2")["message"]


def test_a_spelling_reaches_the_entry_that_its_canonical_uri_names(server, client):
    server.resource_templates.add("x://h/{+path}", read=lambda path: "wide")
    server.resource_templates.add("x://h/hr/{name}", read=lambda name: "template")
    server.resources.add("x://h/a/b", read=lambda: "resource")
    assert [client.read(uri)["text"] for uri in ("x://H/a/b", "x://h/a%2Fb", "x://h/hr%2Fa")] == [
        "resource",
        "resource",
        "template",
    ]


@st.composite
def spellings(draw, path):
    """What a file system, or a reader that builds a URL, might take for `x://h/<path>`."""
    text = draw(st.sampled_from(["x://h/", "X://H/", "x://%68/"])) + draw(st.sampled_from(["", "./", "/", "up/../"]))
    for character in path:
        if character == "/":
            text += draw(st.sampled_from(["/", "%2F", "%2f", "//", "/./", "/up/../", "%5C", "\\", "./"]))
        else:
            cased = draw(st.sampled_from([character, character.upper()]))
            text += draw(st.sampled_from([cased, "".join(f"%{byte:02x}" for byte in cased.encode())]))
    return text + draw(st.sampled_from(["", "/", "//", "/.", ".", "%20", "?", "?a=1&a=2", "#top", "%3Fa", "::$DATA"]))


@pytest.mark.parametrize("wider", ["template", "source", "handler"])
@pytest.mark.parametrize("narrower", ["x://h/hr/päy.txt", "x://h/hr/{name}", "x://h/hr/{+rest}", "x://h/{a}/päy.txt"])
@one_server
@given(uri=spellings("hr/päy.txt") | spellings("hr/pa\u0308y.txt"))
def test_no_spelling_reaches_through_a_wider_entry(server, guest, staff, wider, narrower, uri):
    if not server.resources:
        server.resources.add(MARKER)
        fields = {"unsafe_paths": True} if "{+" in narrower else {}
        server.resource(narrower, scopes="staff", **fields)(lambda: "narrow")
        if wider == "template":
            server.resource_templates.add("x://h/{+path}", read=lambda path: "wide", unsafe_paths=True)
        elif wider == "source":
            server.resources.add_source(Everything("x://h/{+path}"))
        else:
            server.options.serve_unlisted = True
            server.on_request_resource = lambda session, request, response: response.result.contents.add_text(text="")
        assert can_read(guest, "x://h/open.txt")
    assert can_read(staff, uri)
    assert not can_read(guest, uri)


def test_a_scoped_query_protects_only_the_uris_that_hold_it(server, guest):
    server.resource_templates.add("log://day{?level,max}", read=lambda level="", max="": "wide")
    server.resources.add("log://day?level=secret", read=lambda: "narrow", scopes="staff")
    queries = ["", "?level=info", "?max=1", "?max=1&level=secret", "?level=secret&x=", "?level=a&level=secret"]
    assert [query for query in queries if can_read(guest, f"log://day{query}")] == queries[:3]


def test_a_path_in_a_query_is_protected_as_any_other(server, guest, staff):
    server.resource_templates.add("x://h{?path}", read=lambda path="": "wide")
    server.resources.add("x://h?path=hr/pay.txt", read=lambda: "narrow", scopes="staff")
    paths = ["hr/open.txt", "pay.txt", "./hr/pay.txt", "hr//pay.txt/", "up/../hr%5CPAY.txt", "hr/pay.txt::$DATA"]
    assert [path for path in paths if can_read(guest, f"x://h?path={path}")] == paths[:2]
    assert all(can_read(staff, f"x://h?path={path}") for path in paths)


def test_a_readers_default_is_no_way_round(server, guest):
    @server.resource("sales://{shop}{?year,max}")
    def sales(shop: str, year: int = 2026, max: int | None = None):
        return "wide"

    server.resources.add("sales://north?year=2026", read=lambda: "narrow", scopes="staff")
    uris = ["sales://north?year=2025", "sales://south", "sales://north", "sales://north?max=1", "sales://north?YEAR=1"]
    assert [uri for uri in uris if can_read(guest, uri)] == uris[:2]


def test_a_default_port_is_no_way_round(server, guest):
    server.resource_templates.add("https://{+rest}", read=lambda rest: "wide")
    server.resource_templates.add("https://example.org/hr/{name}", read=lambda name: "narrow", scopes="staff")
    assert not can_read(guest, "https://example.org:443/hr/a")
    assert can_read(guest, "https://example.org:8443/hr/a")


def test_a_more_specific_entry_without_scopes_stays_open(server, guest):
    server.resource_templates.add("x://h/{+path}", read=lambda path: "wide", scopes="staff")
    server.resource_templates.add("x://h/open/{name}", read=lambda name: "template")
    server.resources.add("x://h/readme", read=lambda: "resource")
    assert can_read(guest, "x://h/open/a") and can_read(guest, "x://h/readme")


def test_a_listing_hides_what_a_read_would_refuse(server, guest, staff):
    server.resources.add_source(Everything("x://h/{+path}"))
    server.resources.add("x://h/pay.txt", scopes="staff")
    server.resource_templates.add("x://h/hr/{name}", scopes="staff")
    assert listed(guest) == ["x://h/a%20b", "x://h/open"]
    assert listed(staff) == ["x://h/pay.txt", "x://h/Pay.txt", "x://h/a%20b", "x://h/hr/1", "x://h/open"]


def updates(server, client):
    server.send_resources_updated(MARKER)
    return list(iter(lambda: client.heard("notifications/resources/updated")["params"]["uri"], MARKER))


@pytest.mark.parametrize("entry_comes_first", [True, False])
def test_subscribers_hear_any_spelling_in_their_own(server, client, entry_comes_first):
    def read(id: int, a: str = "", b: str = ""): ...

    steps = [lambda: client.watch("X://H/007?b=2&a=1", MARKER), lambda: server.resource("x://h/{id}{?a,b}")(read)]
    for step in reversed(steps) if entry_comes_first else steps:
        step()
    server.send_resources_updated("x://h/7?a=1")
    assert updates(server, client) == []
    server.send_resources_updated("x://h/+7?a=1&b=%32")
    assert updates(server, client) == ["X://H/007?b=2&a=1"]


def test_any_spelling_unsubscribes(server, connect):
    server.resource_templates.add("x://h/{value}", read=reader_of(bool))
    client = connect(LEGACY)
    client.watch("x://h/yes", "x://H/1", MARKER)
    client.result("resources/unsubscribe", uri="x://h/TRUE")
    server.send_resources_updated("x://h/true")
    assert updates(server, client) == []


def test_no_spelling_hears_of_what_a_scoped_entry_protects(server, guest):
    server.resource_templates.add("x://h/{+path}", read=lambda path: "wide")
    uris = ["x://H/hr/pay", "x://h/hr%2Fpay", "x://h/hr//PAY"]
    guest.watch(*uris, MARKER)
    server.resources.add("x://h/hr/pay", scopes="staff")
    for uri in uris:
        server.send_resources_updated(uri)
    assert updates(server, guest) == []


@one_server
@given(rest=st.text(st.sampled_from('/:@?#%[]&= \\"é2aF') | st.characters(codec="utf-8", exclude_characters="{}")))
@pytest.mark.parametrize("start", ["x:", "x://", "x://h/", "file:///c:/", "http://[::1]:80/"])
def test_a_resource_is_listed_under_a_valid_uri_that_reads_it(server, guest, start, rest):
    server.resources.clear()
    server.resources.add(start + rest, read=lambda: "found")
    (uri,) = listed(guest)
    assert is_valid(uri)
    assert guest.read(uri) == guest.read(start + rest) == {"uri": uri, "mimeType": "text/plain", "text": "found"}


def test_a_template_and_its_instances_are_listed_escaped(server, client):
    server.resource_templates.add("x://h/my [é]/{name}", read=lambda name: name, list=lambda: ["a b"])
    prefix = "x://h/" + quote("my [é]")
    assert client.result("resources/templates/list")["resourceTemplates"][0]["uriTemplate"] == prefix + "/{name}"
    assert {uri: client.read(uri)["text"] for uri in listed(client)} == {f"{prefix}/a%20b": "a b"}


@pytest.mark.parametrize("uri", ["my notes:today", "://today", "1:2"])
def test_a_uri_needs_a_scheme(server, uri):
    with pytest.raises(ValueError, match="scheme"):
        server.resources.add(uri)
