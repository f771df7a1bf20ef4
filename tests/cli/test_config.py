"""The entries for assistants' settings."""

import json
import os
import sys
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onmcp.config import CLIENTS, client_config
from tests.cli.running import output
from tests.portable import windows_only

URL, HEADERS = "http://127.0.0.1:8000/mcp", {"Authorization": "Bearer sesame", "X-Tenant": "7"}


@pytest.mark.parametrize(
    ("client", "section", "kind"),
    [
        ("claude-code", "mcpServers", {"type": "http"}),
        ("cursor", "mcpServers", {}),
        ("vscode", "servers", {"type": "http"}),
    ],
)
def test_a_url(client, section, kind):
    entry = kind | {"url": URL, "headers": HEADERS}
    assert json.loads(client_config(client, "My shop", url=URL, headers=HEADERS)) == {section: {"My-shop": entry}}


def test_claude_desktop_gets_the_bridge_and_no_secret_among_its_arguments():
    entry = json.loads(client_config("claude-desktop", "shop", url=URL, headers=HEADERS))["mcpServers"]["shop"]
    assert entry == {
        "command": sys.executable,
        "args": ["-P", "-m", "onmcp", "bridge", URL],
        "env": {"ONMCP_API_KEY": "sesame", "ONMCP_HEADERS": "X-Tenant: 7"},
    }


def test_paths_become_absolute_and_other_words_stay(tmp_path, monkeypatch):
    for name in ("app.py", "onmcp", "run"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable))
    command = [os.path.basename(sys.executable), "-m", "onmcp", "run", "app.py:make", "--reload"]
    assert json.loads(client_config("vscode", "shop", command=command))["servers"]["shop"] == {
        "type": "stdio",
        "command": sys.executable,
        "args": ["-m", "onmcp", "run", f"{tmp_path / 'app.py'}:make", "--reload"],
    }


def test_a_launchers_script_is_not_taken_for_the_folder_of_its_package(tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    monkeypatch.chdir(tmp_path)
    text = client_config("vscode", "shop", command=[sys.executable, "--directory", ".", "run", "shop", "shop"])
    arguments = ["--directory", str(tmp_path), "run", "shop", str(tmp_path / "shop")]
    assert json.loads(text)["servers"]["shop"]["args"] == arguments


def test_the_command_names_the_entry_after_the_file_and_keeps_the_key_out(tmp_path):
    (tmp_path / "my app.py").touch()
    text = output("config", "my app.py:make", "--client", "claude-code", cwd=tmp_path, env={"ONMCP_API_KEY": "sesame"})
    assert json.loads(text)["mcpServers"]["my-app"]["args"][-2:] == ["run", f"{tmp_path / 'my app.py'}:make"]
    assert b"sesame" not in text


def test_a_command_that_is_given_the_current_folder_is_named_after_it(tmp_path):
    (folder := tmp_path / "shop").mkdir()
    text = output("config", f'"{sys.executable}" .', "--client", "cursor", cwd=folder)
    assert list(json.loads(text)["mcpServers"]) == ["shop"]


@windows_only
def test_a_common_name_in_capitals_after_a_drive_letter(tmp_path):
    (folder := tmp_path / "Shop" / "Src").mkdir(parents=True)
    (app := folder / "Main.pyw").touch()
    text = output("config", f"{app.drive}{app.name}", "--client", "cursor", cwd=folder)
    assert json.loads(text)["mcpServers"]["Shop"]["args"][-1] == str(app)


def test_an_application_is_reached_through_the_bridge():
    entry = {"command": sys.executable, "args": ["-P", "-m", "onmcp", "bridge", "app:acme.stock"]}
    assert tomllib.loads(client_config("codex", "Stock", app="acme.stock")) == {"mcp_servers": {"Stock": entry}}
    assert json.loads(output("config", "app:acme.stock", "--client", "gemini-cli")) == {
        "mcpServers": {"acme-stock": entry}
    }


@pytest.mark.parametrize(
    ("client", "name", "key"),
    [
        ("claude-code", "workspace", "workspace-mcp"),
        ("claude-code", "computer use", "computer-use-mcp"),
        ("cursor", "workspace", "workspace"),
        ("gemini-cli", "my_shop", "my-shop"),
        ("cursor", "Café Zoë", "Cafe-Zoe"),
        ("cursor", "倉庫 2", "2-053e7a7c"),
    ],
)
def test_a_name_becomes_one_that_the_assistant_takes(client, name, key):
    assert list(json.loads(client_config(client, name, url=URL))["mcpServers"]) == [key]


@given(st.sampled_from(list(CLIENTS)), st.text())
def test_any_name_gives_one_plain_key(client, name):
    ((key,),) = (tomllib if client == "codex" else json).loads(client_config(client, name, url=URL)).values()
    assert key.isascii() and key.replace("-", "a").replace("_", "a").isalnum()


@pytest.mark.parametrize(
    ("client", "settings", "cause"),
    [
        ("emacs", {"url": URL}, "Unknown client"),
        ("cursor", {}, "either url="),
        ("cursor", {"app": "a", "url": URL}, "either url="),
        ("cursor", {"app": "a", "headers": HEADERS}, "either url="),
        ("cursor", {"app": "a b"}, "cannot name an application"),
        ("cursor", {"url": URL, "command": [sys.executable]}, "either url="),
        ("cursor", {"command": "python app.py"}, "is a list"),
        ("cursor", {"command": ["no-such-program"]}, "no program"),
        ("claude-desktop", {"url": URL, "headers": {"A": "b\nC: d"}}, "line break"),
    ],
)
def test_mistakes_are_named(client, settings, cause):
    with pytest.raises((ValueError, TypeError, OSError), match=cause):
        client_config(client, "shop", **settings)


def test_a_pattern_or_a_name_is_not_taken_for_a_path(tmp_path, monkeypatch):
    (tmp_path / "drafts").mkdir()
    monkeypatch.chdir(tmp_path)
    options = ["--exclude", "drafts/", "--include", "drafts", "--app", "drafts"]
    text = client_config("vscode", "notes", command=[sys.executable, "serve", ".", *options])
    assert json.loads(text)["servers"]["notes"]["args"] == ["serve", str(tmp_path), *options]
