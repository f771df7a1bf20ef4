"""Editing the assistants' own settings."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from onmcp import AppHost, HTTPHost
from onmcp.config import CLIENTS, client_config, install, onmcp_command, uninstall
from tests.cli.running import failure, output
from tests.portable import windows_lacks, windows_only

pytestmark = pytest.mark.usefixtures("home")

URL = "http://127.0.0.1:8000/mcp"
DATA = {"win32": "AppData/Roaming", "darwin": "Library/Application Support"}.get(sys.platform, ".config")
PLACES = {
    "claude-desktop": f"{DATA}/Claude/claude_desktop_config.json",
    "claude-code": ".claude.json",
    "codex": ".codex/config.toml",
    "cursor": ".cursor/mcp.json",
    "gemini-cli": ".gemini/settings.json",
    "vscode": f"{DATA}/Code/User/mcp.json",
}


def settings_of(client, text):
    (path := Path.home() / PLACES[client]).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def backup_of(path):
    return path.with_name(path.name + ".onmcp.bak")


@pytest.mark.parametrize("client", CLIENTS)
def test_a_first_install_a_second_and_an_uninstall(client, home):
    assert not uninstall(client, "My stock") and not list(home.iterdir())
    path = install(client, "My stock", app="acme.stock")
    assert path == home / PLACES[client]
    assert path.read_text().strip() == client_config(client, "My stock", app="acme.stock")
    before = path.stat()
    install(client, "My stock", app="acme.stock")
    assert (path.stat().st_mtime_ns, list(path.parent.iterdir())) == (before.st_mtime_ns, [path])
    assert os.name != "posix" or before.st_mode & 0o777 == 0o600
    assert uninstall(client, "My stock") and "stock" not in path.read_text()
    assert not uninstall(client, "My stock")


@pytest.mark.parametrize(
    ("client", "variable", "place"),
    [
        ("claude-code", "CLAUDE_CONFIG_DIR", ".claude.json"),
        ("codex", "CODEX_HOME", "config.toml"),
        ("gemini-cli", "GEMINI_CLI_HOME", ".gemini/settings.json"),
    ],
)
def test_an_assistants_variable_moves_its_file(client, variable, place, tmp_path, monkeypatch):
    monkeypatch.setenv(variable, str(tmp_path))
    assert install(client, "a", app="a") == tmp_path / place


@windows_only
def test_a_packaged_claude_desktop(home):
    (package := home / "AppData/Local/Packages/Claude_abc/LocalCache/Roaming/Claude").mkdir(parents=True)
    assert install("claude-desktop", "a", app="a").parent == package


JSON_FILES = [
    '{\n\t// mine\n\t"servers": {\n\t\t"a": {"url": "http://a//b"}, // "servers": {\n\t\t/* } */\n\t},\n\t"z": 1.50\n}',
    '{\n    "servers": {\n        "a": {} // last\n    }\n}\n',
    '{"inputs": [1, 2,], "servers": {"é\\"": 1e400}, "n": NaN}',
    '{"x": {"servers": {}},\n "servers": {}}\n// end',
    '{\n  "servers": {"old": 1},\n  "serv\\u0065rs": {\n    // none yet\n  }\n}\n',
]
TOML_FILES = [
    '# mine\nmodel = "o"  # why\n\n[mcp_servers.a]\ncommand = "a"\n\n# about b\n[profiles.b]\nx = 1.50\n',
    '[mcp_servers.a]\ncommand = "a"\n[other]\ntext = """\n[mcp_servers.Stock]\n"""\n[mcp_servers.b]\n# end\n',
    '[[a]]\n"b=\\"".c = [\n  [1], # ]\n  2,\n]\n[[a]]\n[mcp_servers."a.b"]\n',
    'mcp_servers.a.command = "a"\n',
    '[mcp_servers]\na = { command = "a" }\n',
]


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n")], ids=["plain", "Windows"])
@pytest.mark.parametrize(
    ("client", "text"), [("vscode", text) for text in JSON_FILES] + [("codex", text) for text in TOML_FILES]
)
def test_all_else_stays_byte_for_byte(client, text, mark, newline):
    path = settings_of(client, original := (mark + text.replace("\n", newline)).encode())
    install(client, "Stock", app="acme.stock")
    edited = path.read_bytes()
    remaining = iter(edited)
    assert all(byte in remaining for byte in original) and b"app:acme.stock" in edited
    assert edited.count(b"\n") == edited.count(newline.encode())
    assert backup_of(path).read_bytes() == original
    assert uninstall(client, "Stock")
    assert path.read_bytes() == original


def test_the_entry_follows_the_files_layout():
    path = settings_of("cursor", '{\n\t"a": 1 // one\n}\n')
    install("cursor", "s", url=URL)
    assert (
        path.read_text()
        == f'{{\n\t"a": 1, // one\n\t"mcpServers": {{\n\t\t"s": {{\n\t\t\t"url": "{URL}"\n\t\t}}\n\t}}\n}}\n'
    )


VALUES = st.recursive(
    st.none() | st.integers() | st.text('ab"\\/*,{}]é\n', max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["s", "mcpServers", "//"]), inner),
    max_leaves=5,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.sampled_from("asz"), VALUES.filter(lambda value: value is not None)), VALUES, st.randoms())
def test_comments_anywhere_survive(servers, other, random):
    fillers = ["", " ", "\n", '/*C "}*/', "//C ,{\n", "\n  //C\n  "]
    lines = json.dumps({"x": other, "mcpServers": servers}, indent=0).splitlines()
    path = settings_of("cursor", text := "".join(line + random.choice(fillers) for line in lines))

    def read():
        edited = path.read_text()
        assert "s" in servers or edited.count("C") == text.count("C")
        for comment in ('/*C "}*/', "//C ,{\n", "//C\n"):
            edited = edited.replace(comment, "")
        return json.loads(edited)

    install("cursor", "s", url=URL, replace=True)
    assert read()["mcpServers"]["s"]["url"] == URL
    assert uninstall("cursor", "s")
    assert read() == {"x": other, "mcpServers": {key: value for key, value in servers.items() if key != "s"}}


@pytest.mark.parametrize(
    "theirs",
    [
        {"command": "npx", "args": ["-y", "stock-server"], "env": {"TOKEN": "theirs"}},
        {"command": sys.executable, "args": ["-P", "-m", "onmcp", "bridge", "app:other.stock"]},
        {"command": sys.executable},
        {"url": "https://stock.example/mcp"},
        {"serverUrl": URL + "2"},
        "text",
    ],
)
@pytest.mark.parametrize("ours", [{"app": "acme.stock"}, {"url": URL}, {"command": [sys.executable, "-m", "stock"]}])
def test_another_servers_entry_is_replaced_only_on_request(theirs, ours):
    original = (path := settings_of("cursor", json.dumps({"mcpServers": {"s": theirs}}))).read_bytes()
    with pytest.raises(FileExistsError, match="'s' is another server there"):
        install("cursor", "s", **ours)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (original, [path])
    install("cursor", "s", **ours, replace=True)
    assert json.loads(path.read_text()) == json.loads(client_config("cursor", "s", **ours))
    assert backup_of(path).read_bytes() == original


@pytest.mark.parametrize(
    ("old", "ours"),
    [
        ({"command": "C:\\Old\\stock.exe", "args": ["--onmcp-bridge", "app:a"]}, {"app": "a"}),
        ({"command": "/old/python3.9", "args": ["-m", "stock"]}, {"command": [sys.executable, "-m", "stock"]}),
        ({"url": URL, "headers": {"X-Key": "old"}}, {"url": URL, "headers": {"x-key": "new"}}),
    ],
)
def test_the_same_servers_entry_is_brought_up_to_date(old, ours):
    path = settings_of("cursor", json.dumps({"mcpServers": {"s": old}}))
    install("cursor", "s", **ours)
    assert json.loads(path.read_text()) == json.loads(client_config("cursor", "s", **ours))


def test_the_commands_spare_another_server_of_the_same_name():
    path = settings_of("cursor", text := json.dumps({"mcpServers": {"stock": {"command": "theirs"}}}))
    assert "--replace" in failure("install", "app:stock", "--client", "cursor")
    assert b"has no server for app:stock" in output("uninstall", "app:stock", "--client", "cursor")
    assert b"has no server" in output("uninstall", "app:stock", "--client", "cursor", "--name", "stock")
    assert path.read_text() == text
    output("install", "app:stock", "--client", "cursor", "--replace")
    assert "app:stock" in path.read_text()


@pytest.mark.parametrize(("target", "folder"), [("notes/", ""), ("./notes", ""), (".", "notes")])
def test_a_path_is_not_taken_for_another_servers_name(tmp_path, target, folder):
    theirs = {name: {"command": name} for name in ("notes", "onmcp", "acme/notes")}
    path = settings_of("cursor", json.dumps({"mcpServers": theirs}))
    (tmp_path / "notes").mkdir()
    install("cursor", "mine", command=onmcp_command("serve", str(tmp_path / "notes")))
    for outcome in (b"no longer has mine", b"It has: notes, onmcp, acme/notes"):
        assert outcome in output("uninstall", target, "--client", "cursor", cwd=tmp_path / folder)
        assert json.loads(path.read_text())["mcpServers"] == theirs


def test_the_command_takes_a_name_as_it_was_given_or_as_the_file_has_it():
    path = settings_of("cursor", json.dumps({"mcpServers": {"acme/notes": {"command": "theirs"}}}))
    install("cursor", "Book shelf", app="shelf")
    for name in ("acme/notes", "Book shelf"):
        output("uninstall", name, "--client", "cursor")
    assert json.loads(path.read_text())["mcpServers"] == {}


def test_the_command_finds_a_servers_entry_under_any_name():
    path = install("cursor", "Book shelf", app="shelf")
    install("cursor", "Second", app="shelf")
    assert "Book-shelf, Second" in failure("uninstall", "app:shelf", "--client", "cursor")
    assert b"no longer has Book-shelf" in output("uninstall", "app:shelf", "--client", "cursor", "--name", "Book shelf")
    assert b"no longer has Second" in output("uninstall", "app:shelf", "--client", "cursor")
    assert json.loads(path.read_text())["mcpServers"] == {}


def test_an_update_keeps_what_the_user_added_to_the_entry():
    entry = '"command": "old", // moved\n "args": ["bridge", "app:a"], "timeout": 5, '
    entry += '"env": {"A": "b", "ONMCP_API_KEY": "old"}'
    path = settings_of("gemini-cli", f'{{"mcpServers": {{"s": {{{entry}}}}}}}')
    install("gemini-cli", "s", app="a")
    new = json.loads(path.read_text().replace("// moved", "", 1))["mcpServers"]["s"]
    assert "// moved" in path.read_text()
    assert (new["command"], new["timeout"], new["env"]) == (sys.executable, 5, {"A": "b", "ONMCP_API_KEY": "old"})


@pytest.mark.parametrize("client", ["claude-desktop", "codex", "cursor"])
@pytest.mark.parametrize(
    "given", [{}, {"Authorization": "Bearer new"}, {"Authorization": "Basic new"}, {"X-Team": "b"}, {"X-More": "c"}]
)
def test_an_update_keeps_the_headers_that_it_is_not_given(client, given):
    read, old = tomllib.loads if client == "codex" else json.loads, {"X-Team": "a", "Authorization": "Bearer old"}
    install(client, "s", url=URL, headers=old)
    path = install(client, "s", url=URL, headers=given)
    kept = {name: value for name, value in old.items() if name not in given}
    assert read(path.read_text()) == read(client_config(client, "s", url=URL, headers=kept | given))


def test_a_key_replaces_another_kind_of_authorization():
    install("claude-desktop", "s", url=URL, headers={"Authorization": "Basic old"})
    path = install("claude-desktop", "s", url=URL, headers={"Authorization": "Bearer new"})
    assert json.loads(path.read_text())["mcpServers"]["s"]["env"] == {"ONMCP_API_KEY": "new"}


def test_the_key_follows_its_server_and_no_other(monkeypatch):
    monkeypatch.delenv("ONMCP_API_KEY", raising=False)
    bridged = {"command": "onmcp", "args": ["bridge", URL], "env": {"ONMCP_API_KEY": "sesame"}}
    path = settings_of("cursor", json.dumps({"mcpServers": {"s": bridged}}))
    for _ in range(2):
        output("install", URL, "--client", "cursor", "--name", "s")
        assert json.loads(path.read_text())["mcpServers"]["s"]["headers"] == {"Authorization": "Bearer sesame"}
    install("cursor", "s", url=URL + "2", replace=True)
    assert "sesame" not in path.read_text()


def test_a_placeholder_for_the_headers_stays():
    entry = {"command": "onmcp", "args": ["bridge", URL], "env": {"ONMCP_HEADERS": "${env:MINE}"}}
    path = settings_of("claude-desktop", json.dumps({"mcpServers": {"s": entry}}))
    install("claude-desktop", "s", url=URL, headers={"Authorization": "Bearer new"})
    assert json.loads(path.read_text())["mcpServers"]["s"]["env"] == entry["env"] | {"ONMCP_API_KEY": "new"}


@pytest.mark.parametrize(
    "text",
    [
        '[mcp_servers.s]\ncommand = "old" # moved\nARGS\nx = 5\n\n# next\n[b]\n[mcp_servers.s.env]\nA = "b"\n',
        '[mcp_servers.s]\ncommand = "old"\nARGS\nx = 5\n[mcp_servers.s.env]\nA = "b"\n\n# next\n[mcp_servers.t]\n',
        'mcp_servers = { s = { command = "old", ARGS, x = 5 }, t = {} }\n# next\n',
        '[mcp_servers]\ns.command = "old"\ns.ARGS\ns.x = 5\n# next\nt.command = "t"\n',
    ],
)
def test_an_entry_in_any_form_of_toml_is_updated_replaced_and_removed(text):
    path = settings_of("codex", text.replace("ARGS", 'args = ["bridge", "app:a"]'))

    def entry():
        assert text[text.index("# next") :][:10] in path.read_text()
        return tomllib.loads(path.read_text()).get("mcp_servers", {}).get("s")

    install("codex", "s", app="a")
    assert (entry()["command"], entry()["x"]) == (sys.executable, 5)
    install("codex", "s", url=URL, headers={"X-Key": 'a"b'}, replace=True)
    assert entry() == {"url": URL, "http_headers": {"X-Key": 'a"b'}}
    assert uninstall("codex", "s") and entry() is None


@pytest.mark.parametrize(
    ("client", "text"),
    [
        *(("cursor", text) for text in ('{"a": 1', "[]", '{"mcpServers": []}', "{} /* open", "{,}", "{} {}", '{"a\n')),
        pytest.param("cursor", "[" * 100_000, id="deep"),
        pytest.param("cursor", "{}".encode("utf-16"), id="UTF-16"),
        ("codex", "a = "),
        ("codex", "mcp_servers = 1"),
    ],
)
@pytest.mark.usefixtures("reaches_recursion_limit")
def test_a_file_that_cannot_be_understood_is_left_alone(client, text):
    original = (path := settings_of(client, text)).read_bytes()
    for edit in (lambda: install(client, "s", app="a"), lambda: uninstall(client, "s")):
        with pytest.raises(ValueError, match=f"{path.name} was left as it is"):
            edit()
    assert (path.read_bytes(), list(path.parent.iterdir())) == (original, [path])


@pytest.mark.parametrize("text", ["", " \n", "// nothing yet", '{"mcpServers": null}'])
def test_an_empty_file_is_filled(text):
    path = settings_of("cursor", text)
    install("cursor", "s", url=URL)
    assert json.loads(path.read_text().removeprefix("// nothing yet")) == {"mcpServers": {"s": {"url": URL}}}


@windows_lacks("file modes")
def test_a_link_and_permissions_stay(home):
    (real := home / "dotfiles.json").write_text("{}")
    real.chmod(0o640)
    (link := home / ".claude.json").symlink_to(real.name)
    assert install("claude-code", "s", app="a") == link
    assert link.is_symlink() and "app:a" in real.read_text()
    assert (real.stat().st_mode & 0o777, backup_of(link).stat().st_mode & 0o777) == (0o640, 0o600)


@windows_lacks("file modes")
@pytest.mark.parametrize("client", CLIENTS)
def test_no_other_user_can_read_an_installed_key(client):
    (path := settings_of(client, "")).chmod(0o644)
    install(client, "s", url=URL, headers={"Authorization": "Bearer sesame"})
    uninstall(client, "s")
    assert "sesame" in backup_of(path).read_text()
    assert path.stat().st_mode & 0o777 == backup_of(path).stat().st_mode & 0o777 == 0o600


@windows_only
def test_an_access_list_stays():
    import win32security as security

    def access_list(path):
        entries = security.GetFileSecurity(str(path), kind).GetSecurityDescriptorDacl()
        return [entries.GetAce(index) for index in range(entries.GetAceCount())]

    path, kind = settings_of("cursor", "{}"), security.DACL_SECURITY_INFORMATION
    usual = access_list(path)
    shared = security.ConvertStringSecurityDescriptorToSecurityDescriptor("D:P(A;;FA;;;WD)", security.SDDL_REVISION_1)
    security.SetFileSecurity(str(path), kind, shared)
    chosen = access_list(path)
    install("cursor", "s", app="a")
    assert access_list(path) == access_list(backup_of(path)) == chosen != usual


def test_a_read_only_file_is_left_alone_even_by_root():
    (path := settings_of("cursor", "{}")).chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        install("cursor", "s", app="a")
    assert (path.read_bytes(), list(path.parent.iterdir())) == (b"{}", [path])


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named_as_the_cause(encoding):
    settings_of("cursor", '{"theme": "é"}'.encode(encoding))
    with pytest.raises(ValueError, match="Save it as UTF-8"):
        install("cursor", "s", app="a")


@pytest.mark.parametrize("url", ["localhost:8000", "app:acme.stock", "http://"])
def test_what_is_no_url_is_not_installed(url, home):
    with pytest.raises(ValueError, match="URL"):
        install("cursor", "s", url=url)
    assert not list(home.iterdir())


def test_installs_at_the_same_time_all_arrive_past_a_stale_lock(home):
    (stale := home / ".claude.json.lock").mkdir()
    os.utime(stale, (0, 0))
    install("claude-code", "a", app="a")
    with ThreadPoolExecutor(6) as pool:
        (path,) = set(pool.map(lambda name: install("claude-code", name, app=name), "bcdefg"))
    assert sorted(json.loads(path.read_text())["mcpServers"]) == list("abcdefg")


def test_the_commands(home):
    (project := home / "shop" / "src").mkdir(parents=True)
    (project / "server.py").touch()
    path = home / PLACES["cursor"]
    for target in ("app:acme.stock", "server.py", URL):
        assert os.fsencode(path) in output("install", target, "--client", "cursor", cwd=project)
    assert list(json.loads(path.read_text())["mcpServers"]) == ["acme-stock", "shop", "localhost-8000"]
    for target in ("app:acme.stock", "shop", URL):
        assert b"no longer has" in output("uninstall", target, "--client", "cursor")
    assert b"has no server" in output("uninstall", "shop", "--client", "cursor")
    path.write_text("{\n oops")
    assert "line 2" in failure("install", "app:a", "--client", "cursor")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("client", "program"), [("claude-code", "claude"), ("gemini-cli", "gemini"), ("codex", "codex")]
)
def test_the_real_assistant_lists_the_entries(client, program, server, home):
    """Give ONMCP_ASSISTANTS the folders that hold these programs, as in PATH."""
    if not (found := shutil.which(program, path=os.environ.get("ONMCP_ASSISTANTS", ""))):
        pytest.skip(f"needs {program} in a folder that ONMCP_ASSISTANTS names")
    quiet = {"privacy": {"usageStatisticsEnabled": False}, "telemetry": {"enabled": False}}
    quiet["general"] = {"enableAutoUpdate": False, "enableAutoUpdateNotification": False}
    settings_of("gemini-cli", "// mine\n" + json.dumps(quiet))
    (home / ".gemini/trustedFolders.json").write_text(json.dumps({str(home.parent): "TRUST_FOLDER"}))
    settings_of("codex", "check_for_update_on_startup = false\n[analytics]\nenabled = false\n")
    off = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
    env = {"HOME": str(home), "PATH": os.environ["PATH"]} | dict.fromkeys(off, "1")

    server.options.authentication.api_key = "sesame"
    with AppHost(server, "acme.stock"), HTTPHost(server, port=0) as host:
        install(client, "workspace", app="acme.stock")
        install(client, "closed", app="acme.closed")
        install(client, "web", url=host.url, headers={"Authorization": "Bearer sesame"})
        command = [found, "mcp", "list"]
        done = subprocess.run(command, env=env, cwd=home.parent, input="", capture_output=True, encoding="utf-8")
    listing = done.stdout + done.stderr
    assert done.returncode == 0, listing
    assert all(each in listing for each in ("app:acme.stock", "app:acme.closed", host.url))
    # Codex connects to none. Claude Code starts no program until a person has said that the folder is trusted.
    assert listing.count(" Connected") == {"codex": 0, "claude-code": 1, "gemini-cli": 3}[client]
