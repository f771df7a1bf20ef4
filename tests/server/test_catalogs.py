"""Adding, removing, batching and paging."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

import onmcp
from onmcp import (
    Annotations,
    HTTPHost,
    Icon,
    MCPServer,
    PromptsList,
    Resource,
    ResourcesList,
    ResourceTemplatesList,
    Source,
    ToolsList,
)
from onmcp.dispatch import Inline


class Letters(Source):
    def page(self, after, limit):
        return [(key, Resource(uri=f"letter://x/{key}", name=key)) for key in "abc" if key > (after or "")]

    def read(self, variables):
        return variables["key"]


def page(client, cursor=None):
    result = client.result("resources/list", **({"cursor": cursor} if cursor else {}))
    return [resource["uri"] for resource in result["resources"]], result.get("nextCursor")


def listed(client):
    uris, cursor = page(client)
    while cursor:
        more, cursor = page(client, cursor)
        uris += more
    return uris


@pytest.mark.parametrize(("kind", "form"), [("resources", "x://{}"), ("resource_templates", "x://{}/{{id}}")])
def test_a_catalog_is_a_collection_that_is_unique_by_key(server, kind, form):
    catalog, a, b = getattr(server, kind), form.format("a"), form.format("b")
    catalog.add(a, "former")
    other, entry = catalog.add(b), catalog.add(a, "latter")
    assert (len(catalog), set(catalog), catalog.get(a), other.name) == (2, {entry, other}, entry, b)
    assert catalog.remove(a) and not catalog.remove(a)
    assert a not in catalog and catalog.get(a) is None and b in catalog
    catalog.clear()
    assert len(catalog) == 0


def test_every_field_is_listed(server, client):
    shared = {
        "icons": [Icon(src="data:,", sizes=["any"])],
        "annotations": Annotations(audience=["user"], priority=0.5, last_modified=datetime(2026, 1, 2, tzinfo=UTC)),
        "meta": {"example/key": 1},
    }
    server.resources.add("x://a", "name", "Title", "About", "text/csv", size=3, **shared)
    server.resource_templates.add("x://{id}", "name", "Title", "About", "text/csv", **shared)
    expected = {
        "name": "name",
        "title": "Title",
        "description": "About",
        "mimeType": "text/csv",
        "icons": [{"src": "data:,", "sizes": ["any"]}],
        "annotations": {"audience": ["user"], "priority": 0.5, "lastModified": "2026-01-02T00:00:00+00:00"},
        "_meta": {"example/key": 1},
    }
    assert client.result("resources/list")["resources"] == [expected | {"uri": "x://a", "size": 3}]
    assert client.result("resources/templates/list")["resourceTemplates"] == [expected | {"uriTemplate": "x://{id}"}]


@pytest.mark.parametrize(
    ("uri", "fields", "named"),
    [
        ("x://{id}", {}, "resource_templates.add"),
        ("notes.txt", {}, "scheme"),
        ("x://a", {"size": -1}, "size"),
        ("x://a", {"title": 5}, "title"),
        ("x://a", {"colour": "red"}, "colour"),
        ("x://a", {"read": lambda day: day}, "'day'"),
        ("x://a", {"read": "text"}, "read|callable"),
    ],
)
def test_a_wrong_entry_is_refused_by_name(server, uri, fields, named):
    with pytest.raises((ValueError, TypeError), match=named):
        server.resources.add(uri, **fields)
    assert not server.resources


def test_the_decorator_describes_by_the_docstring_and_refuses_a_taken_key(server):
    @server.resource("x://a")
    def first():
        """The first."""

    with pytest.raises(ValueError, match="taken"):
        server.resource("X://a")(first)
    assert server.resources.get("x://a").description == "The first."


def test_an_edit_to_a_field_is_checked_listed_and_announced(server, client):
    entry = server.resources.add("x://a")
    client.watch()
    with pytest.raises(ValueError, match="size"):
        entry.size = "big"
    entry.title = "New"
    client.heard("notifications/resources/list_changed")
    assert client.result("resources/list")["resources"] == [{"uri": "x://a", "name": "x://a", "title": "New"}]


def test_an_entrys_key_cannot_be_changed_behind_its_catalog(server):
    entry = server.resources.add("x://a")
    for name in ("uri", "key"):
        with pytest.raises(AttributeError):
            setattr(entry, name, "x://b")


def test_an_edit_to_a_removed_entry_does_not_bring_it_back(server):
    entry = server.resources.add("x://a")
    server.resources.remove("x://a")
    entry.title = "Ghost"
    assert not server.resources


def test_clients_see_all_of_a_batch_or_none(server, client):
    kept = server.resources.add("x://kept", "before")
    server.resources.add("x://old", read=lambda: "still here")
    with server.resources.batch():
        with server.resources.batch():
            server.resources.add("x://new")
        server.resources.remove("x://old")
        kept.name = "after"
        assert {entry.name for entry in server.resources} == {"after", "x://new"}
        assert [each["name"] for each in client.result("resources/list")["resources"]] == ["before", "x://old"]
        assert client.read("x://old")["text"] == "still here"
    assert [each["name"] for each in client.result("resources/list")["resources"]] == ["after", "x://new"]


def test_a_failed_batch_rolls_back(server, client):
    kept = server.resources.add("x://kept", "before")
    with pytest.raises(ZeroDivisionError), server.resources.batch():
        kept.name = "after"
        server.resources.clear()
        server.resources.add("x://new")
        raise ZeroDivisionError
    assert (list(server.resources), kept.name) == ([kept], "before")
    assert listed(client) == ["x://kept"]


def test_threads_change_the_catalog_while_a_client_reads_it(server, connect):
    client, done = connect(), threading.Event()

    def replace_pairs(writer):
        while not done.wait(0.001):
            for change in (server.resources.add, server.resources.remove):
                with server.resources.batch():
                    change(f"x://{writer}/left"), change(f"x://{writer}/right")
            with server.resources.batch():
                server.resources.remove("x://steady")
                server.resources.add("x://steady", read=lambda: "here")

    server.resources.add("x://steady", read=lambda: "here")
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(replace_pairs, writer) for writer in range(4)]
        try:
            for _ in range(40):
                uris = listed(client)
                assert all((f"x://{writer}/left" in uris) == (f"x://{writer}/right" in uris) for writer in range(4))
                assert client.read("x://steady")["text"] == "here"
        finally:
            done.set()
    assert [writer.exception() for writer in writers] == [None] * 4
    assert listed(client) == ["x://steady"]


def test_k08b_a_change_between_pages_skips_and_repeats_nothing(server, client):
    server.options.page_size = 2
    for letter in "FEDCBA":
        server.resources.add(f"x://{letter}")
    first, cursor = page(client)
    server.resources.remove("x://A"), server.resources.remove("x://B")
    second, cursor = page(client, cursor)
    server.resources.add("x://A")
    last = client.result("resources/list", cursor=cursor)
    assert first + second + [each["uri"] for each in last["resources"]] == [f"x://{letter}" for letter in "ABCDEF"]
    assert "nextCursor" not in last
    assert client.error("resources/list", cursor="nonsense")["code"] == -32602
    assert client.error("resources/templates/list", cursor=cursor)["code"] == -32602


def test_templates_are_paged_too(server, client):
    server.options.page_size = 2
    for letter in "cab":
        server.resource_templates.add(f"x://{letter}/{{id}}", letter)
    first = client.result("resources/templates/list")
    last = client.result("resources/templates/list", cursor=first["nextCursor"])
    assert [each["name"] for each in first["resourceTemplates"] + last["resourceTemplates"]] == ["a", "b", "c"]


def test_a_failed_inner_batch_rolls_back_alone(server):
    with server.resources.batch():
        server.resources.add("x://outer")
        with pytest.raises(ZeroDivisionError), server.resources.batch():
            server.resources.add("x://inner")
            raise ZeroDivisionError
    assert [entry.uri for entry in server.resources] == ["x://outer"]


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda server: HTTPHost(server, 0).start(), "port="),
        (lambda server: server.resources.remove(server.resources.add("x://a")), "key"),
        (lambda server: MCPServer(dispatcher=Inline), r"Inline\(\)"),
        (lambda server: server.resources.add("x://a", read=lambda session, request: ""), "annotat"),
    ],
)
def test_a_first_use_mistake_names_its_fix(server, mistake, fix):
    with pytest.raises((TypeError, ValueError), match=fix):
        mistake(server)


def test_scopes_changed_in_a_batch_apply_at_its_end_or_never(server, client):
    def visible():
        return [tool["name"] for tool in client.result("tools/list")["tools"]]

    tool = server.tools.add("wipe", call=lambda: "wiped", scopes="admin")
    with pytest.raises(KeyError), server.tools.batch():
        tool.scopes = []
        assert not tool.scopes and visible() == []
        assert client.error("tools/call", name="wipe")["code"] == -32602
        raise KeyError
    assert tool.scopes == {"admin"} and visible() == []

    with server.tools.batch():
        tool.scopes = []
    assert visible() == ["wipe"]


def test_a_scoped_resource_added_between_pages_hides_the_sources_item_with_its_uri(server, client):
    server.options.page_size = 1
    server.resources.add_source(Letters("letter://x/{key}"))
    page, uris = client.result("resources/list"), []
    server.resources.add("letter://x/b", scopes="admin")
    while cursor := page.get("nextCursor"):
        page = client.result("resources/list", cursor=cursor)
        uris += [resource["uri"] for resource in page["resources"]]
    assert uris == ["letter://x/c"]


@pytest.mark.parametrize(
    ("kind", "key"),
    [(ToolsList, "a"), (PromptsList, "a"), (ResourcesList, "x://a"), (ResourceTemplatesList, "x://{a}")],
)
def test_a_catalog_stands_alone_and_signals_each_change(kind, key):
    catalog, sizes = kind(), []
    catalog.changed.connect(lambda sender: sizes.append(len(sender)), weak=False)
    entry = catalog.add(key)
    entry.title = "Edited"
    with catalog.batch():
        catalog.add(key + "2"), catalog.add(key + "3")
    catalog.remove(key + "4")
    catalog.clear()
    entry.title = "Gone"
    assert sizes == [1, 1, 3, 0]


def test_a_first_request_during_a_batch_sees_none_of_it(server, connect):
    entry = server.resources.add("x://a", read=lambda: "secret", scopes="admin")
    with server.resources.batch():
        entry.scopes = []
        assert listed(connect()) == []


@pytest.mark.parametrize("count", [400, 30_000])
def test_clients_see_all_or_none_of_a_large_change(server, connect, count):
    server.options.page_size = 1
    server.resources.add_source(Letters("letter://x/{key}"))
    server.resource_templates.add("t://{name}", read=lambda name: name)
    server.resources.add("t://secret", scopes="admin")
    client, last = connect(), f"a://{count - 1}"
    assert page(client)[0] == ["letter://x/a"]

    def fill():
        with server.resources.batch():
            for number in range(count):
                server.resources.add(f"a://{number}", read=lambda: "here")

    def has(uri):
        return "result" in client.call("resources/read", uri=uri)

    with ThreadPoolExecutor() as pool:
        filling = pool.submit(fill)
        while not filling.done():
            assert not has("a://0") or has(last)
        assert page(client)[0] == ["a://0"]
        assert [has(uri) for uri in (last, "letter://x/a", "t://open", "t://secret%20")] == [True, True, True, False]
        clearing = pool.submit(server.resources.clear)
        while not clearing.done():
            assert has("a://0") or not has(last)
    assert listed(client) == [] and has("t://secret")


def test_an_entry_names_its_function(tmp_path):
    server = MCPServer()
    folder = server.resources.add_folder(tmp_path, watch=False)
    assert folder.function == folder.read
    assert server.tools.add("bound", call=(function := lambda: "")).function is function
    assert server.tools.add("unbound").function is None


@pytest.mark.parametrize(
    ("kind", "keyword", "hint"),
    [
        ("tool", "titel", "use 'title'"),
        ("tool", "confirms", "use 'confirm'"),
        ("tool", "inputSchema", "use 'input_schema'"),
        ("tool", "read_only_hint", r"use annotations=ToolAnnotations\(read_only_hint="),
        ("tool", "colour", "its keywords include .*scopes"),
        ("prompt", "scope", "use 'scopes'"),
        ("resource", "mimetype", "use 'mime_type'"),
    ],
)
def test_an_unknown_keyword_is_named_with_the_right_one(server, kind, keyword, hint):
    for owner, error in (server, ValueError), (onmcp, TypeError):
        with pytest.raises(error, match=f"takes no keyword '{keyword}'; {hint}"):
            getattr(owner, kind)("a://b", **{keyword: {}})(lambda: "")


@pytest.mark.parametrize(
    ("kind", "keyword", "hint"),
    [
        ("method", "mirror", "use 'mirrored'"),
        ("notification", "scope", "use 'scopes'"),
        ("notification", "mirrored", "its keywords include dispatcher, enabled, scopes, tags$"),
    ],
)
def test_an_unknown_keyword_of_a_method_is_named_with_the_right_one(server, kind, keyword, hint):
    with pytest.raises(TypeError, match=f"'a/b' takes no keyword '{keyword}'; {hint}"):
        getattr(server, kind)("a/b", **{keyword: "c"})(lambda: None)
