"""What a folder lists, and what its files read as."""

import base64
import json
import os
import stat
import subprocess
import sys
import time
import tracemalloc
from unicodedata import normalize

import mcp
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.portable import WINE, windows_lacks, windows_only
from tests.sources.support import is_absent, listed, pages, with_key, write
from tests.wire import Stdio, eventually

MIB = 1 << 20
linux = pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse or merge such names")


def test_a_listing_gives_size_type_and_time_but_no_server_path(server, client, pub):
    write(pub, {"plans/q1.md": "# Q1"})
    os.utime(pub / "plans/q1.md", (0, 1_700_000_000.5))
    server.resources.add_folder(pub)
    assert client.result("resources/list")["resources"] == [
        {
            "uri": "file:///pub/plans/q1.md",
            "name": "plans/q1.md",
            "mimeType": "text/markdown",
            "size": 4,
            "annotations": {"lastModified": "2023-11-14T22:13:20Z"},
        }
    ]
    templates = client.result("resources/templates/list")["resourceTemplates"]
    assert templates == [{"uriTemplate": "file:///pub/{+path}", "name": "pub"}]


@pytest.mark.anyio
async def test_the_official_client_lists_and_reads(server, host, pub):
    write(pub, {"plan #2 (50%).txt": "text", "é/dot.png": b"\x89PNG\0"})
    server.resources.add_folder(pub)
    async with mcp.Client(host.url) as official:
        resources = (await official.list_resources()).resources
        text, blob = [(await official.read_resource(resource.uri)).contents[0] for resource in resources]
    assert (text.text, base64.b64decode(blob.blob), blob.mime_type) == ("text", b"\x89PNG\0", "image/png")


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("notes://work", "notes://work/a.md"),
        ("notes://", "notes://a.md"),
        ("notes:", "notes:a.md"),
        ("notes://Work/my files/", "notes://Work/my%20files/a.md"),
        ("notes://work/{+file}", "notes://work/a.md"),
    ],
)
def test_uri_overrides_the_default(server, client, pub, uri, expected):
    write(pub, {"a.md": "a"})
    server.resources.add_folder(pub, uri=uri)
    assert listed(client) == [expected]
    assert client.read(expected)["text"] == "a"


def test_the_path_may_be_relative_or_in_the_home_directory(server, client, tmp_path, monkeypatch):
    write(tmp_path, {"my {notes}/a": "a", "here/b": "b"})
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.chdir(tmp_path / "here")
    server.resources.add_folder("~/my {notes}/")
    server.resources.add_folder(".")
    monkeypatch.chdir(tmp_path)
    texts = {uri: client.read(uri)["text"] for uri in listed(client)}
    assert texts == {"file:///my%20%7Bnotes%7D/a": "a", "file:///here/b": "b"}


def test_mistakes_fail_at_registration(server, pub):
    write(pub, {"a": ""})
    add = server.resources.add_folder
    for error, cause, call in [
        (FileNotFoundError, "nowhere", lambda: add(pub / "nowhere")),
        (OSError if WINE else NotADirectoryError, "pub", lambda: add(pub / "a")),  # Wine has the wrong error code
        (ValueError, "empty", lambda: add("")),
        (LookupError, "utf-9", lambda: add(pub, encoding="utf-9")),
        (ValueError, "prefix", lambda: add(pub, uri="notes")),
        (ValueError, "prefix", lambda: add(pub, uri="notes://{name}")),
        (ValueError, "relative", lambda: add(pub, exclude=str(pub / "a"))),
        (ValueError, "max_bytes", lambda: add(pub, max_bytes=0)),
        (ValueError, "exlude", lambda: add(pub, exlude="a")),
    ]:
        with pytest.raises(error, match=cause):
            call()
    assert len(server.resources) == 0


@pytest.mark.parametrize("uri", [None, "FILE:///pub", "file:///pub/inner", "file:///", "file:///p%75b/{+name}"])
def test_two_folders_cannot_clash_unnoticed(server, tmp_path, uri):
    write(tmp_path, {"one/pub/a": "", "two/pub/a": ""})
    first = server.resources.add_folder(tmp_path / "one/pub")
    with pytest.raises(ValueError, match=r"file:///pub/\{\+path\}.*another uri="):
        server.resources.add_folder(tmp_path / "two/pub", uri=uri)
    assert list(server.resources) == [first]


def test_folders_may_nest_on_disk_and_have_similar_names(server, client, pub):
    write(pub, {"a.md": "a", "pub-old/b.txt": "b"})
    server.resources.add_folder(pub, include="*.md")
    server.resources.add_folder(pub / "pub-old")
    assert sorted(listed(client)) == ["file:///pub-old/b.txt", "file:///pub/a.md"]
    assert is_absent(client, "file:///pub/pub-old/b.txt")


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"include": "*.md"}, "B.MD a.md build/e.md docs/c.md docs/old/d.md"),
        ({"include": ["/*.md", "*.key"]}, "B.MD a.md docs/x.key"),
        ({"include": "docs/*.md"}, "docs/c.md"),
        ({"include": "./docs", "exclude": "*.KEY"}, "docs/c.md docs/old/d.md"),
        ({"exclude": ["docs/", "build", "#*#"]}, "B.MD a.md"),
        ({"exclude": ["*.md", "!a.md"]}, "#draft# a.md"),
        ({"exclude": ["docs\\old", ".\\build\\*", "\\#*", "~$*", "/tmp/"]}, "B.MD a.md docs/c.md"),
        ({"include": ["docs", "!old"]}, "docs/c.md"),
        ({"include": []}, ""),
        ({"hidden": True, "include": ".env"}, ".env"),
    ],
)
def test_patterns_decide_what_is_listed_and_read(server, client, pub, rules, expected):
    names = ["a.md", "B.MD", "#draft#", ".env", "docs/c.md", "docs/x.key", "docs/old/d.md", "build/e.md"]
    write(pub, dict.fromkeys(names, "x"))
    server.resources.add_folder(pub, **rules)
    assert listed(client, "name") == expected.split()
    replies = {name: client.call("resources/read", uri=f"file:///pub/{name.replace('#', '%23')}") for name in names}
    assert {name for name in names if "result" in replies[name]} == set(expected.split())


@pytest.mark.parametrize("keyword", ["include", "exclude"])
def test_a_pattern_that_can_match_nothing_is_refused(server, pub, keyword):
    absolute = [str(pub), str(pub / "a"), "/home/ada/a", "/Users/ada/a", "C:/a", "c:a", "//host/share/a", "~", "~/a"]
    for pattern in [*absolute, "~ada/a", "..", "../a", "a/../b", "!../a", "a/./b", "a//b", ".", "", "[a"]:
        for spelling in (pattern, pattern.replace("/", "\\")):
            with pytest.raises(ValueError, match="would match nothing"):
                server.resources.add_folder(pub, **{keyword: ["*.tmp", spelling]})


def test_an_exclude_that_would_leave_its_files_shared_is_refused(server, pub):
    for pattern in ["pub/private", "./pub/private/", "$HOME/a", "%USERPROFILE%\\a", "*.{key,txt}", "!private"]:
        with pytest.raises(ValueError, match=r"would match nothing|braces"):
            server.resources.add_folder(pub, exclude=pattern)
    write(pub, {"pub/private": "x"})
    server.resources.add_folder(pub, exclude=["pub/private", "$RECYCLE.BIN/", "{{name}}"])


@pytest.mark.parametrize("keyword", ["include", "exclude"])
@pytest.mark.parametrize("patterns", ["*.log;*.csv", "*.log,*.csv", "*.log, *.csv", "*.log *.csv", "*.log|*.csv"])
def test_several_patterns_in_one_string_are_refused(server, pub, keyword, patterns):
    with pytest.raises(ValueError, match="give a list"):
        server.resources.add_folder(pub, **{keyword: patterns})
    server.resources.add_folder(pub, **{keyword: ["Smith, *.pdf", "v1.2 *.txt", "*.c,v"]})


KEYS = [
    "deploy_key",
    "private.asc",
    "server.key.txt",
    "id_rsa",
    "id_ed25519_work",
    "deploy_rsa",
    "tls/server.key",
    "tls/server.key.bak",
    "tls/A.PEM",
    "me.pfx",
    "a.jks",
    "a.jks.1",
    "me.pfx.2026-01-02.bak",
    "me.pfx.~1~",
]


@pytest.mark.parametrize(
    ("include", "shared"),
    [
        (None, []),
        (["*", "**/*", "*.*", "tls/", "tls/*", "server.*"], []),
        (["*.pub", "*.md", "id_rsa", "tls/*.pem"], ["id_rsa", "tls/A.PEM"]),
        (["*", "*.key", "*.pfx", "!me.*"], ["tls/server.key"]),
    ],
)
def test_private_keys_are_kept_back_unless_include_names_them(server, client, pub, include, shared):
    public = ["id_rsa.pub", "keys.md"]
    write(pub, dict.fromkeys(KEYS + public, "x"))
    server.resources.add_folder(pub, include, gitignore=False)
    assert sorted(listed(client, "name")) == sorted(public + shared)
    assert [name for name in KEYS if "result" in client.call("resources/read", uri=f"file:///pub/{name}")] == shared


@windows_lacks("such file names")
def test_k05b_every_listed_uri_reads_back(server, client, pub):
    names = ["plan #2 (50%).txt", normalize("NFD", "señal.txt"), "a%20b", "a b", "q?x=1&y", "{x}", "b\\c", "two\nlines"]
    names += ["C:", "NUL", "a.txt:extra", "dot.", " ", "a..b", "日本語/😀.md", "x" * 255]
    write(pub, {name: name for name in names})
    server.resources.add_folder(pub)
    assert sorted(client.read(uri)["text"] for uri in listed(client)) == sorted(names)
    assert client.read("file:///pub/se%C3%B1al.txt")["text"] == names[1]
    assert client.read("file:///pub/señal.txt")["text"] == names[1]


@linux
def test_k05b_the_composed_spelling_needs_exactly_one_fit(server, client, pub):
    write(pub, {"n\u0303": "decomposed", "ñ": "composed", "s\u0323\u0307": "", "s\u0307\u0323": "", "e\u0301/a": "in"})
    server.resources.add_folder(pub)
    assert client.read("file:///pub/ñ")["text"] == "composed"
    assert client.read("file:///pub/n\u0303")["text"] == "decomposed"
    assert client.read("file:///pub/é/a")["text"] == "in"
    assert listed(client, "name")[-1] == "é/a" and is_absent(client, "file:///pub/e%CC%81/a")
    assert is_absent(client, "file:///pub/\u1e69")


@linux
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sets(st.binary(min_size=1, max_size=8).filter(lambda name: not {0, 47} & {*name} and name[0] != 46), max_size=4)
)
def test_names_of_any_bytes_page_and_read_back(server, client, tmp_path_factory, names):
    folder = tmp_path_factory.mktemp("names") / os.fsdecode(b"caf\xe9")
    write(folder, {os.fsdecode(name + b"/" + name): name.hex() for name in names | {b"\xff"}})
    server.options.page_size = 1
    server.resources.clear()
    server.resources.add_folder(folder, watch=False)
    assert sorted(bytes.fromhex(client.read(uri)["text"]) for uri in listed(client)) == sorted(names | {b"\xff"})


@pytest.mark.parametrize(
    ("name", "mime_type"),
    [
        ("app.ts", "text/typescript"),
        ("Unit1.PAS", "text/x-pascal"),
        ("main.rs", "text/x-rust"),
        ("Makefile", "text/plain"),
        ("zip", "text/plain"),
        ("cube.obj", "text/plain"),
        ("icon.svg", "image/svg+xml"),
    ],
)
def test_text_arrives_byte_for_byte(server, client, pub, name, mime_type):
    text = "crème\r\n\tbrûlée\r\x1a\n"
    write(pub, {name: text})
    server.resources.add_folder(pub)
    assert client.read(f"file:///pub/{name}") == {"uri": f"file:///pub/{name}", "mimeType": mime_type, "text": text}
    assert listed(client, "mimeType") == [None if name in ("zip", "cube.obj") else mime_type]


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_binary_files_are_blobs_even_if_they_decode(server, client, pub, encoding):
    files = {"clip.ts": b"G@\0\x10", "zeros": bytes(8), "a.pdf": b"%PDF-1.0", "a.png": b"\x89PNG\0\xfb\xef\xff"}
    write(pub, files | {"empty": b""})
    server.resources.add_folder(pub, encoding=encoding)
    read = {name: client.read(f"file:///pub/{name}") for name in files}
    assert {name: base64.b64decode(read[name]["blob"], validate=True) for name in files} == files
    kinds = ["video/mp2t", "application/octet-stream", "application/pdf", "image/png"]
    assert [contents["mimeType"] for contents in read.values()] == kinds
    assert client.read("file:///pub/empty")["text"] == ""


@pytest.mark.parametrize("encoding", ["utf-8", "cp850", "utf-16"])
def test_a_byte_order_mark_decides_the_encoding(server, client, pub, encoding):
    text = "Café\r\n"
    write(pub, {mark: f"\ufeff{text}".encode(mark) for mark in ("utf-8", "utf-16-le", "utf-16-be")})
    write(pub, {"stated": text.encode(encoding)})
    server.resources.add_folder(pub, encoding=encoding)
    assert [client.read(uri)["text"] for uri in listed(client)] == [text] * 4


def test_text_that_does_not_decode_goes_as_bytes_and_is_logged_once(server, client, pub, caplog):
    files = {"a.csv": "é".encode("cp1252"), "b.json": "[]".encode("utf-16-le"), "c.png": b"\x89PNG"}
    write(pub, files)
    server.resources.add_folder(pub)
    for name in [*files] * 2:
        assert base64.b64decode(client.read(f"file:///pub/{name}")["blob"]) == files[name]
    first, second = caplog.messages
    assert "a.csv" in first and "b.json" in second and "encoding=" in first


def test_k06c_the_locale_does_not_decide_the_encoding(pub):
    write(pub, {"menu.json": '["crème"]', "old.txt": b"c\xe8!", "wide.txt": "é".encode("utf-16")})
    script = f"""if True:
        from onmcp import MCPServer
        server = MCPServer()
        server.resources.add_folder({str(pub)!r})
        server.resources.add_folder({str(pub)!r}, uri="old://", encoding="cp1252")
        server.resources.add_folder({str(pub)!r}, uri="wide://", encoding="utf-16")
        server.run()"""
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    with Stdio("-c", script, env=os.environ | locale, stderr=subprocess.DEVNULL) as client:
        assert client.read("file:///pub/menu.json")["text"] == '["crème"]'
        assert base64.b64decode(client.read("file:///pub/old.txt")["blob"]) == b"c\xe8!"
        assert client.read("old://old.txt")["text"] == "cè!"
        assert client.read("wide://wide.txt")["text"] == "é"


def test_k07a_a_file_over_the_limit_is_refused(server, client, pub):
    write(pub, {"fits": "x" * MIB, "over": "x" * (MIB + 1)})
    server.resources.add_folder(pub, max_bytes=MIB)
    assert listed(client, "size") == [MIB, MIB + 1]
    assert client.read("file:///pub/fits")["text"] == "x" * MIB
    error = client.error("resources/read", uri="file:///pub/over")
    assert error["message"] == "The file has 1048577 bytes: the folder's max_bytes is 1048576"


def test_k07a_a_huge_file_is_not_loaded(server, client, pub):
    write(pub, {"huge": ""})
    os.truncate(pub / "huge", 200 * MIB)
    server.resources.add_folder(pub)
    tracemalloc.start()
    try:
        assert client.error("resources/read", uri="file:///pub/huge")["data"]["value"] == 32 * MIB
        assert tracemalloc.get_traced_memory()[1] < 16 * MIB
    finally:
        tracemalloc.stop()


@linux
def test_the_limit_holds_for_a_file_longer_than_its_stated_size(server, client):
    server.resources.add_folder("/proc/self", include="/limits", exclude="*/", uri="a://", watch=False)
    server.resources.add_folder("/proc/self", include="/limits", exclude="*/", uri="b://", watch=False, max_bytes=9)
    assert "Max open files" in client.read("a://limits")["text"]
    assert "max_bytes is 9" in client.error("resources/read", uri="b://limits")["message"]


def test_k07b_a_stalled_reader_holds_nobody_up(server, connect, pub):
    write(pub, {"large": "x" * 24 * MIB})
    server.resources.add_folder(pub)
    stalled = connect()
    response = stalled.post(stalled.message("resources/read", uri="file:///pub/large"))
    assert response.read(10)
    assert connect().result("tools/list")["tools"] == []
    assert len(response.read()) > 24 * MIB


@pytest.mark.parametrize("size", [1, 2, 3, 100])
def test_pages_hold_every_file_once(server, client, pub, size):
    names = ["a.b", "a0", "z", "a/1", "a/z", "a/b/c/1", "a/b/d/1", "a-/1", "b/b/b"]
    write(pub, dict.fromkeys(names, ""))
    (pub / "empty").mkdir()
    server.options.page_size = size
    server.resources.add_folder(pub)
    assert listed(client, "name") == names
    assert all(page["resources"] for page in pages(client))


def test_a_cursor_outlives_its_file_and_its_directory(server, client, pub):
    write(pub, dict.fromkeys(["a/1", "b/1", "b/2", "c/1", "d/1"], ""))
    server.options.page_size = 2
    server.resources.add_folder(pub)
    cursor = client.result("resources/list")["nextCursor"]
    (pub / "b/1").unlink()
    assert listed(client, "name", cursor) == ["b/2", "c/1", "d/1"]
    (pub / "b").rename(pub / "a/b")
    assert listed(client, "name", cursor) == ["c/1", "d/1"]


def test_an_edited_cursor_reaches_nothing_new(server, client, pub):
    write(pub, {"a": "", "b": "", ".git/config": "", "../secret": ""})
    server.options.page_size = 1
    server.resources.add_folder(pub)
    cursor = client.result("resources/list")["nextCursor"]
    for key in ["../", "/", ".git/", "\0", "\ud800", "/" * 100_000]:
        assert set(listed(client, "name", with_key(cursor, key))) <= {"a", "b"}


def test_listings_stay_right_without_events(server, client, pub):
    write(pub, {"a": "1", "sub/b": "", "c": ""})
    server.resources.add_folder(pub, watch=False)
    assert listed(client, "name") == ["a", "c", "sub/b"]
    write(pub, {"quick": ""})
    assert listed(client, "name") == ["a", "c", "quick", "sub/b"]
    eventually(lambda: time.time() > pub.stat().st_ctime + 2.1)  # from now on, the index of names is trusted
    assert listed(client, "size") == [1, 0, 0, 0]
    write(pub, {"a": "123", "sub/new": "new"})
    assert listed(client, "size") == [3, 0, 0, 0, 3]
    (pub / "c").unlink()
    write(pub, {"c/now a directory": "x"})
    assert is_absent(client, "file:///pub/c")
    assert client.read("file:///pub/c/now%20a%20directory")["text"] == "x"


@windows_only
@pytest.mark.parametrize("marked", ["sub", "sub/a.txt"])
def test_the_hidden_mark_counts_from_the_moment_it_is_set(server, client, pub, marked):
    from win32api import SetFileAttributes

    write(pub, {"sub/a.txt": "a"})
    for directory in (pub, pub / "sub"):
        os.utime(directory, (0, 0))  # long unchanged, so that their scans are kept
    server.resources.add_folder(pub, watch=False)
    server.resources.add_folder(pub, uri="all://", hidden=True, watch=False)
    uri = "file:///pub/sub/a.txt"
    assert uri in listed(client)
    SetFileAttributes(str(pub / marked), stat.FILE_ATTRIBUTE_HIDDEN)
    assert is_absent(client, uri)
    assert listed(client) == ["all://sub/a.txt"]
    SetFileAttributes(str(pub / marked), stat.FILE_ATTRIBUTE_NORMAL)
    assert client.read(uri)["text"] == "a"


@linux
def test_no_descriptor_stays_open(server, pub):
    write(pub, dict.fromkeys(["a/b/1", "a/b/2", "a/b/3"], ""))
    folder = server.resources.add_folder(pub, watch=False)
    next(iter(folder.page(None, 1)))
    folder.read({"path": "a/b/1"})
    targets = [os.path.realpath(entry) for entry in os.scandir("/proc/self/fd")]
    assert not [target for target in targets if target.startswith(str(pub))]


PEM = f"-----BEGIN OPENSSH PRIVATE KEY-----\n{'A' * 64}\n-----END OPENSSH PRIVATE KEY-----\n"


@pytest.mark.parametrize(
    "content",
    [
        PEM,
        f"\n{PEM}".encode("utf-16"),
        f"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n{PEM}",
        f"-----BEGIN PGP PRIVATE KEY BLOCK-----\n\n{'A' * 64}",
        "PuTTY-User-Key-File-3: ssh-ed25519\n",
        json.dumps({"type": "service_account", "private_key": PEM}),
        "KEY = (\n" + "".join(f"    {line!r}\n" for line in PEM.splitlines(keepends=True)) + ")",
        f"friendlyName: Jörg\n{PEM}".encode("latin-1"),
    ],
    ids=range(8),
)
def test_a_key_under_any_name_is_read_only_if_include_names_it(server, client, pub, content):
    write(pub, {"github": content, "manual.md": "A key starts with -----BEGIN PRIVATE KEY-----."})
    server.resources.add_folder(pub, uri="all://")
    server.resources.add_folder(pub, uri="named://", include=["*", "github"])
    assert "holds a private key" in client.error("resources/read", uri="all://github")["message"]
    assert "starts with" in client.read("all://manual.md")["text"]
    assert client.read("named://github")["uri"] == "named://github"
