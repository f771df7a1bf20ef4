"""`resources.add_skills`, as a client of the Skills extension sees it."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from onmcp import Extension, MCPClient, MCPError, MCPModule, MCPServer, Principal
from tests.cli.running import failure
from tests.portable import needs_links
from tests.wire import ERAS, MODERN, PATIENCE, REVISIONS, Stdio, eventually

ID = "io.modelcontextprotocol/skills"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def text_of(name, more=""):
    return f"---\nname: {name}\ndescription: Über {name}\n{more}---\n# Steps\n"


def skill(folder, path, more=""):
    write(folder / path / "SKILL.md", text_of(path.rpartition("/")[2], more))


def pages(client, method, key, **params):
    page = client.result(method, **params)
    return page[key] + (
        pages(client, method, key, **params | {"cursor": page["nextCursor"]}) if "nextCursor" in page else []
    )


def listed(client):
    return [
        entry["uri"].removeprefix("skill://").removesuffix("/SKILL.md")
        for entry in pages(client, "skills/list", "skills")
    ]


def children(client, uri):
    found = pages(client, "resources/directory/read", "resources", uri=uri)
    return [child["name"] + "/" * (child["mimeType"] == "inode/directory") for child in found]


def verified(client, name):
    """The skill's files, each checked against its entry as a host must."""
    files = {}
    for file in client.result("skills/get", uri=f"skill://{name}/SKILL.md")["skill"]["resources"]:
        contents = client.read(file["uri"])
        data = contents["text"].encode() if "text" in contents else base64.b64decode(contents["blob"])
        assert (file["digest"], file["size"]) == (f"sha256:{hashlib.sha256(data).hexdigest()}", len(data))
        files[file["uri"].removeprefix(f"skill://{name}/")] = data
    return files


def front_matter(client, name):
    return client.result("skills/get", uri=f"skill://{name}/SKILL.md")["skill"]["frontmatter"]


@pytest.fixture
def folder(tmp_path):
    skill(folder := tmp_path / "skills", "refunds")
    return folder


@pytest.fixture
def server(server):
    yield server
    server.resources.clear()


@pytest.fixture
def client(connect):
    return connect()


@pytest.mark.parametrize("version", REVISIONS)
def test_a_skill_is_listed_with_all_its_files(server, connect, folder, version):
    write(folder / "refunds/forms/a b#1.md", "é\r\n")
    write(folder / "refunds/logo.png", b"\x89PNG\0\xff")
    write(folder / "refunds/empty.txt", "")
    server.resources.add_skills(folder)
    client = connect(version)
    [entry] = client.result("skills/list")["skills"]
    assert entry == client.result("skills/get", uri="skill://refunds/SKILL.md")["skill"]
    assert entry["frontmatter"] == {"name": "refunds", "description": "Über refunds"}
    assert verified(client, "refunds") == {
        "SKILL.md": text_of("refunds").encode(),
        "forms/a%20b%231.md": "é\r\n".encode(),
        "logo.png": b"\x89PNG\0\xff",
        "empty.txt": b"",
    }
    [resource] = client.result("resources/list")["resources"]
    assert resource == entry["frontmatter"] | {"uri": entry["uri"], "mimeType": "text/markdown", "size": 57}
    assert children(client, "skill://refunds") == ["SKILL.md", "empty.txt", "forms/", "logo.png"]


def test_it_is_declared_only_while_in_use(server, client, folder):
    def declared():
        return client.result("server/discover")["capabilities"].get("extensions")

    module = MCPModule()
    server.include(module, "ignored")
    assert declared() is None
    source = module.resources.add_skills(folder)
    assert (declared(), listed(client)) == ({ID: {"directoryRead": True}}, ["refunds"])
    module.resources.remove(source.key)
    assert (declared(), client.error("skills/list")["code"]) == (None, -32601)


def test_a_server_without_skills_imports_nothing_of_them():
    code = "import sys, onmcp; onmcp.MCPServer(); sys.exit(any('skills' in m or m == 'yaml' for m in sys.modules))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_nested_skills_several_folders_and_paging(server, client, folder, tmp_path):
    for path in ("acme/billing/dunning", "refunds/partial", "zoo"):
        skill(folder, path)
    (folder / "refunds/drafts").mkdir()
    write(folder / "acme/notes.md", "in no skill")
    write(folder / "acme/other/notes.md", "in no skill")
    skill(tmp_path, "more/zoo")
    skill(tmp_path, "single")
    server.resources.add_skills(folder)
    with pytest.raises(ValueError, match="another uri="):
        server.resources.add_skills(folder)
    server.resources.add_skills(tmp_path / "more", uri="skill://team")
    server.resources.add_skills(tmp_path / "single")
    server.options.page_size = 1

    assert sorted(listed(client)) == ["acme/billing/dunning", "refunds", "refunds/partial", "single", "team/zoo", "zoo"]
    assert [*verified(client, "refunds")] == ["SKILL.md", "partial/SKILL.md"]
    assert [*verified(client, "single")] == children(client, "skill://single") == ["SKILL.md"]
    assert children(client, "skill://refunds") == ["SKILL.md", "drafts/", "partial/"]
    assert children(client, "skill://refunds/drafts") == []
    assert (children(client, "skill://acme"), children(client, "skill://team")) == (["billing/"], ["zoo/"])
    client.error("resources/read", uri="skill://acme/notes.md")
    for uri in (
        "skill://acme/other",
        "skill://refunds/SKILL.md",
        "skill://refunds/..",
        "skill://none",
        "other://a",
        "",
    ):
        assert client.error("resources/directory/read", uri=uri)["code"] == -32602
    for uri in ("skill://refunds", "skill://acme/notes.md", "skill://zoo/../refunds/SKILL.md", "skill://%/SKILL.md"):
        assert client.error("skills/get", uri=uri)["code"] == -32602
    assert client.error("skills/list", cursor="nonsense")["code"] == -32602


def test_digests_follow_edits_and_clients_are_told(server, client, folder):
    write(notes := folder / "refunds/notes.md", "one")
    server.resources.add_skills(folder)
    client.watch("skill://refunds/notes.md")
    assert verified(client, "refunds")["notes.md"] == b"one"
    times = notes.stat()
    write(notes, "two")
    os.utime(notes, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert verified(client, "refunds")["notes.md"] == b"two"
    assert client.heard("notifications/resources/updated")["params"]["uri"] == "skill://refunds/notes.md"
    skill(folder, "refunds", "license: MIT\n")
    client.heard("notifications/resources/list_changed")
    assert front_matter(client, "refunds")["license"] == "MIT"
    skill(folder, "new")
    shutil.rmtree(folder / "refunds")
    assert listed(client) == ["new"]


def test_what_a_folder_keeps_back_is_in_no_skill(server, client, folder):
    secrets = [".env", "id_rsa", "build/out.txt", "draft.tmp"]
    for name in secrets:
        write(folder / "refunds" / name, "secret")
    write(folder / ".gitignore", "build/\n")
    write(folder.parent / "outside.txt", "secret")
    server.resources.add_skills(folder, exclude="*.tmp")
    assert [*verified(client, "refunds")] == children(client, "skill://refunds") == ["SKILL.md"]
    for name in [*secrets, "../../outside.txt", "..%2F..%2Foutside.txt", "..\\..\\outside.txt", "skill.md"]:
        client.error("resources/read", uri=f"skill://refunds/{name}")
    client.error("resources/directory/read", uri="skill://refunds/build")


@needs_links
def test_links_lead_nowhere_outside(server, client, folder, tmp_path):
    skill(tmp_path, "outside")
    (folder / "outside").symlink_to(tmp_path / "outside", target_is_directory=True)
    (folder / "refunds/leak.md").symlink_to(tmp_path / "outside/SKILL.md")
    (folder / "refunds/copy.md").symlink_to("SKILL.md")
    server.resources.add_skills(folder)
    assert (listed(client), [*verified(client, "refunds")]) == (["refunds"], ["SKILL.md", "copy.md"])
    client.error("resources/read", uri="skill://refunds/leak.md")


@pytest.mark.parametrize("version", ERAS)
def test_scopes_hide_skills_and_their_files(server, connect, folder, version):
    @server.on_authenticate
    def authenticate(request, response):
        response.principal = Principal("someone", request.headers["x-scopes"])

    skill(folder, "office/payroll")
    skill(folder, "office/post")
    write(folder / "refunds/limits.md", "secret")
    server.resources.add_skills(folder)
    server.resources.add("skill://refunds/limits.md", read=lambda: "secret", scopes="hr")
    module = MCPModule()
    module.resources.add_skills(folder / "office/payroll", uri="skill://office", watch=False)
    server.include(module, scopes="hr")

    stranger, clerk = (connect(version, headers={"X-Scopes": scopes}) for scopes in ("other", "hr"))
    assert listed(stranger) == ["office/post", "refunds"]
    assert sorted(listed(clerk)) == ["office/payroll", "office/post", "refunds"]
    assert [*verified(stranger, "refunds")] == children(stranger, "skill://refunds") == ["SKILL.md"]
    assert children(stranger, "skill://office") == ["post/"]
    assert children(clerk, "skill://office") == ["payroll/", "post/"]
    for method in ("skills/get", "resources/read"):
        stranger.error(method, uri="skill://office/payroll/SKILL.md")
    stranger.error("resources/directory/read", uri="skill://office/payroll")
    assert [*verified(clerk, "office/payroll")] == ["SKILL.md"]


@pytest.mark.parametrize("again", ["office", "office/head%20office", "office/head%20office/payroll"])
def test_a_skill_that_is_added_again_with_scopes_needs_them_at_any_depth(server, connect, folder, again):
    @server.on_authenticate
    def authenticate(request, response):
        response.principal = Principal("someone", request.headers["x-scopes"])

    skill(folder, "office/head office/payroll")
    server.resources.add_skills(folder)
    server.resources.add_skills(folder / again.replace("%20", " "), scopes="hr")

    stranger, clerk = (connect(headers={"X-Scopes": scopes}) for scopes in ("other", "hr"))
    assert listed(stranger) == ["refunds"]
    assert sorted(listed(clerk)) == ["office/head%20office/payroll", "refunds"]
    stranger.error("resources/read", uri="skill://office/head%20office/payroll/SKILL.md")
    for caller, names in (stranger, ["refunds"]), (clerk, ["payroll", "refunds"]):
        assert sorted(each["name"] for each in caller.result("resources/list")["resources"]) == names


@pytest.mark.parametrize("kind", ["add_skills", "add_folder"])
@pytest.mark.parametrize("inner_uri", [None, "inner://payroll"])
@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda inner: write(inner / "new.md", "secret"), id="new"),
        pytest.param(lambda inner: (inner / "old.md").unlink(), id="gone"),
        pytest.param(
            lambda inner: (inner.parent / "refunds/link.md").symlink_to(inner / "old.md"), id="link", marks=needs_links
        ),
    ],
)
def test_only_callers_with_its_scope_hear_of_an_inner_folders_files(server, connect, folder, kind, inner_uri, change):
    @server.on_authenticate
    def authenticate(request, response):
        response.principal = Principal("someone", request.headers["x-scopes"])

    skill(folder, "payroll")
    write(folder / "payroll/old.md", "secret")
    add = getattr(server.resources, kind)
    add(folder, uri="skill://")
    add(folder / "payroll", uri=inner_uri, scopes="hr", watch=False)
    server.resources.add("memo://marker", read=lambda: "")
    stranger, clerk = (connect(headers={"X-Scopes": scopes}) for scopes in ("other", "hr"))
    for client in (stranger, clerk):
        client.watch("memo://marker")

    change(folder / "payroll")
    clerk.heard("notifications/resources/list_changed")
    server.send_resources_updated("memo://marker")
    assert stranger.heard()["method"] == "notifications/resources/updated"
    write(folder / "refunds/new.md", "open")
    stranger.heard("notifications/resources/list_changed")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_skill_as_windows_saves_it(server, client, folder, encoding):
    text = text_of("refunds", "notes: |\n  one\n  two\n").replace("\n", "\r\n")
    write(folder / "refunds/SKILL.md", text.encode(encoding))
    server.resources.add_skills(folder, encoding="cp1252" if encoding == "cp1252" else "utf-8")
    assert verified(client, "refunds") == {"SKILL.md": text.encode()}
    assert front_matter(client, "refunds") == {"name": "refunds", "description": "Über refunds", "notes": "one\ntwo\n"}


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", " \n"])
def test_front_matter_may_be_the_whole_file(server, client, folder, end):
    write(folder / "refunds/SKILL.md", end.join(["---", "name: refunds", "description: a --- b", "---"]))
    server.resources.add_skills(folder)
    assert front_matter(client, "refunds")["description"] == "a --- b"


ODD_VALUES = {
    "2026-01-05": "2026-01-05",
    "2026-13-45 10:00:00": "2026-13-45 10:00:00",
    "[no, on, 1:30, 1_000, =, .inf, 1e999, '7', !!str 7]": [
        "no",
        "on",
        "1:30",
        "1_000",
        "=",
        ".inf",
        "1e999",
        "7",
        "7",
    ],
    "[true, ~, 010, 0x1f, 0o17, -3, 1.10, 1e3]": [True, None, 10, 31, 15, -3, 1.1, 1000],
    "": None,
    "9" * 30: "9" * 30,
    "{1: a, 2026-01-05: b, true: c}": {"1": "a", "2026-01-05": "b", "true": "c"},
    "[&a {b: 1}, *a]": [{"b": 1}, {"b": 1}],
    "!!python/object/apply:os.getcwd []": [],
    "|\n  ---\n  rule": "---\nrule\n",
}


def test_front_matter_has_the_types_of_yaml_1_2(server, client, folder):
    server.resources.add_skills(folder, watch=False)
    for written, value in ODD_VALUES.items():
        skill(folder, "refunds", f"value: {written}\n")
        assert front_matter(client, "refunds")["value"] == value


def test_any_json_survives_as_front_matter(server, client, folder):
    server.resources.add_skills(folder, watch=False)
    scalars = st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.text()

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8))
    def check(value):
        skill(folder, "refunds", yaml.safe_dump({"value": value}, default_style='"'))
        assert front_matter(client, "refunds")["value"] == value

    check()


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
BROKEN = {
    "does not start with front matter": "# Steps",
    "has no fields": "---\n---\n",
    "not YAML in line 4": text_of("bad", "when: Use it: always\n"),
    "not YAML: ": text_of("bad", "bell: \a\n"),
    "needs a description": "---\nname: bad\n---\n",
    "must be in a directory of that name": text_of("other"),
    "is not 1 to 64 of": text_of("Bad Name"),
    "repeats the key 'name'": text_of("bad", "name: bad\n"),
    "is not text": text_of("bad", "title: {{title}}\n"),
    "is not utf-8 text": text_of("bad").encode("cp1252"),
    "aliases in its front matter": text_of("bad", BOMB),
    "nest": text_of("bad", "a: " + "[" * 60_000 + "\n"),
    "more than 32 deep": text_of("bad", f"a: {'[' * 40}{']' * 40}\n"),
    "nested more than 32": text_of("bad", "a: &a [*a]\n"),
    "more than 65536 characters": text_of("bad", "a: " + "x" * 70_000 + "\n"),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_skill_is_logged_once_and_the_others_are_served(server, client, folder, caplog, cause):
    write(folder / "bad/SKILL.md", BROKEN[cause])
    server.resources.add_skills(folder)
    assert listed(client) == listed(client) == ["refunds"]
    for method in ("skills/get", "resources/read"):
        assert client.error(method, uri="skill://bad/SKILL.md")["code"] == -32602
    [line] = [message for message in caplog.messages if "is not served" in message]
    assert cause in line and os.path.join("bad", "SKILL.md") in line
    skill(folder, "bad")
    assert listed(client) == ["bad", "refunds"]


def test_a_skill_that_is_misnamed_or_over_a_limit_is_logged(server, client, folder, caplog):
    write(folder / "notepad/SKILL.md.txt", text_of("notepad"))
    for name in ("many", "large", "huge"):
        skill(folder, name)
    for number in range(512):
        write(folder / f"many/{number}.md", "")
    write(folder / "large/data.bin", bytes(2**24))
    write(folder / "huge/data.bin", bytes(2**24 + 1))
    server.resources.add_skills(folder, watch=False)
    write(folder.parent / "{my copy}/SKILL.md", text_of("copy"))
    server.resources.add_skills(folder.parent / "{my copy}", watch=False)
    assert listed(client) == ["refunds"]
    assert "its name is 'copy'" in caplog.text
    for cause in ("named exactly SKILL.md", "more than 512 files", "more than 16 MiB", "has 16777217 bytes"):
        assert cause in caplog.text
    (folder / "many/0.md").unlink()
    assert listed(client) == ["many", "refunds"]


def test_a_server_inside_another_brings_its_skills(server, folder):
    server.resources.add_skills(folder)
    (outer := MCPServer()).include(server)
    with MCPClient(outer) as client:
        assert len(client.request("skills/list")["skills"]) == 1


def test_the_command_serves_and_lists_skills(server, host, folder):
    def shown(*options):
        command = [sys.executable, "-m", "onmcp", "list", host.url, *options]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout

    server.options.page_size = 1
    skill(folder, "zoo")
    server.resources.add_skills(folder)
    assert shown().splitlines()[-1].split() == ["skill://zoo/SKILL.md", "1", "Über", "zoo"]
    assert [each["frontmatter"]["name"] for each in json.loads(shown("--json"))["skills"]] == ["refunds", "zoo"]
    with Stdio("-m", "onmcp", "serve", str(folder), "--exclude", "zoo", version=MODERN) as client:
        assert listed(client) == ["refunds"]


def test_the_command_gives_up_on_pages_of_skills_without_end(server, host):
    class Endless(Extension):
        id = ID

    server.include(endless := Endless())
    endless.methods.add("skills/list", call=lambda cursor="": {"skills": [], "nextCursor": f"{cursor}."})
    assert "pages of skills never end" in failure("list", host.url)


def test_the_command_declares_skills_with_the_first(tmp_path):
    with Stdio("-m", "onmcp", "serve", str(tmp_path), version=MODERN) as client:
        assert "extensions" not in client.result("server/discover")["capabilities"]
        skill(tmp_path, "refunds")
        eventually(lambda: "extensions" in client.result("server/discover")["capabilities"])
        assert listed(client) == ["refunds"]


@pytest.mark.parametrize("event", ["on_request", "on_request_resource"])
@pytest.mark.parametrize("in_module", [False, True])
def test_what_refuses_a_read_keeps_the_skill_back(server, client, folder, event, in_module):
    def refuse(session, request, response):
        if request.method == "resources/read" and "payroll" in request.params.uri:
            raise MCPError(403, "Not for you")

    skill(folder, "office/payroll")
    skill(folder, "office/post")
    write(folder / "office/payroll/forms/raise.md", "")
    server.include(module := MCPModule())
    module.resources.add_skills(folder, watch=False)
    getattr(module if in_module else server, event).connect(refuse)
    server.options.page_size = 1

    assert listed(client) == ["office/post", "refunds"]
    assert sorted(each["name"] for each in pages(client, "resources/list", "resources")) == ["post", "refunds"]
    assert children(client, "skill://office") == ["post/"]
    assert client.error("skills/get", uri="skill://office/payroll/SKILL.md")["code"] == 403
    assert client.error("resources/directory/read", uri="skill://office/payroll/forms")["code"] == 403
    assert [*verified(client, "office/post")] == ["SKILL.md"]


def test_a_skill_whose_read_asks_is_not_described(server, client, folder):
    skill(folder, "asks")
    server.resources.add_skills(folder, watch=False)

    @server.on_request_resource
    def ask(session, request, response):
        if "asks" in request.params.uri:
            response.ask.elicit("sure", "Sure?")

    assert listed(client) == ["refunds"]
    client.error("skills/get", uri="skill://asks/SKILL.md")


def test_a_second_folder_has_its_name_in_its_uris(server, client, folder, tmp_path):
    skill(tmp_path, "team/refunds")
    for each in (folder, tmp_path / "team"):
        server.resources.add_skills(each, watch=False)
    assert sorted(listed(client)) == ["refunds", "team/refunds"]
    assert [*verified(client, "team/refunds")] == ["SKILL.md"]


def test_a_listing_of_skills_does_not_depend_on_other_sources(server, client, folder):
    entering, release = threading.Event(), threading.Event()

    @contextmanager
    def slow(module):
        entering.set()
        release.wait()
        yield

    server.resources.add_skills(folder, uri="more://", watch=False)
    module = MCPModule(lifespan=slow)
    module.resource_templates.add("n://{n}", read=lambda n: n, list=lambda: [1])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(server.include, module)
        try:
            assert entering.wait(PATIENCE)
            page = client.result("skills/list")
        finally:
            release.set()
    assert page["skills"] and "onmcp/omitted" not in page.get("_meta", {})


@needs_links
def test_a_link_to_a_skill_is_logged(server, client, folder, caplog):
    skill(folder.parent / "elsewhere", "linked")
    (folder / "linked").symlink_to(folder.parent / "elsewhere/linked", target_is_directory=True)
    server.resources.add_skills(folder)
    assert listed(client) == ["refunds"]
    assert "linked is not served, since it is a link" in caplog.text
