"""The entry that tells an assistant how to reach a server."""

import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any

from onmcp.config.assistants import Assistant, assistant_named
from onmcp.config.command import BRIDGE_OPTION, HEADERS_VARIABLE, KEY_VARIABLE, onmcp_command
from onmcp.config.documents import new_document
from onmcp.ipc.names import SCHEME, checked_name
from onmcp.protocol.mirrors import HEADER_NAME

Command = Sequence[str | os.PathLike[str]]

_TAKE_NO_PATH = ("-m", "--include", "--exclude", "--name", "--app", "--transport", "--encoding", "--host")


def client_config(
    client: str,
    name: str,
    *,
    app: str | None = None,
    url: str | None = None,
    command: Command | None = None,
    headers: Mapping[str, str] | None = None,
) -> str:
    """The text to paste into an assistant's settings: TOML for Codex, and JSON for the others.

    Args:
        client: One of `CLIENTS`.
        name: What the assistant calls the server. Characters and names that it would refuse are changed.
        app: The name of an `AppHost`, which the assistant reaches through `onmcp bridge`.
        url: In place of `app`: a server's URL. Claude Desktop reaches that through the bridge too.
        command: In place of `app`: a program for the assistant to start, and its arguments.
        headers: For a `url`.

    Raises:
        ValueError: The client is unknown, `url` is no URL, or not exactly one of `app`, `url` and `command` is given.
        FileNotFoundError: There is no such program.
        RuntimeError: It needs the bridge, in a frozen program that has not called `freeze_support`.
    """
    assistant = assistant_named(client)
    document = new_document("", assistant.is_toml)
    document.set((assistant.section, assistant.key_for(name)), entry_for(assistant, app, url, command, headers))
    return document.text.rstrip()


def entry_for(
    assistant: Assistant, app: str | None, url: str | None, command: Command | None, headers: Mapping[str, str] | None
) -> dict[str, Any]:
    """The server's own part of the settings. It raises as `client_config` does."""
    if [app, url, command].count(None) != 2 or not (url or ((app or command) and not headers)):
        raise ValueError("Give either url=, with headers= if it needs any, or app=, or command=")
    if url and not re.match(r"(?i)https?://\S|\$\{", url):  # no stricter, since an assistant may fill in ${NAME}
        raise ValueError("url= takes an HTTP URL, such as http://127.0.0.1:8000/mcp. For an AppHost, give app=")
    if url and assistant.url_field:
        return _with_headers(assistant, _typed(assistant, "http") | {assistant.url_field: url}, headers)
    if command:
        program, *arguments = _absolute(command)
    else:
        program, *arguments = onmcp_command("bridge", url or SCHEME + checked_name(str(app).removeprefix(SCHEME)))
    return _with_headers(assistant, _typed(assistant, "stdio") | {"command": program, "args": arguments}, headers)


def keeping_headers(assistant: Assistant, old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """A server's new entry, with each header of its old one that the new one does not set. The key is a header."""
    given = _headers_of(assistant, new)
    names = set(map(str.lower, given))
    kept = {name: value for name, value in _headers_of(assistant, old).items() if name.lower() not in names}
    return _with_headers(assistant, new, kept | given)


def header_variables(assistant: Assistant, entry: dict[str, Any]) -> Collection[str]:
    """The variables in which an entry holds its key and headers. One with only a placeholder for headers holds none."""
    return _environment(_headers_of(assistant, entry)) if "command" in entry else ()


def server_of(entry: Any) -> object:
    """What an entry leads to. It is the same after the bridge or Python has moved, and with other credentials."""
    if not isinstance(entry, dict) or not isinstance(arguments := entry.get("args", []), list):
        return entry
    if "command" not in entry:
        return entry.get("httpUrl") or entry.get("url") or entry
    if "bridge" in arguments or BRIDGE_OPTION in arguments:
        for word in map(str, arguments):
            if re.match(rf"(?i){SCHEME}|https?://|\$\{{", word):
                return word
    if not arguments:
        return [entry["command"]]
    program = re.sub(r"w?[\d.]*(\.exe)?$", "", PureWindowsPath(str(entry["command"])).name.lower())
    return [program, *(os.path.normcase(word) if os.path.isabs(word) else word for word in map(str, arguments))]


def _typed(assistant: Assistant, transport: str) -> dict[str, Any]:
    return {"type": transport} if transport in assistant.typed else {}


def _with_headers(assistant: Assistant, entry: dict[str, Any], headers: Mapping[str, str] | None) -> dict[str, Any]:
    if not headers:
        return entry
    return entry | ({"env": _environment(headers)} if "command" in entry else {assistant.headers_field: dict(headers)})


def _headers_of(assistant: Assistant, entry: dict[str, Any]) -> dict[str, str]:
    found = entry.get("env" if "command" in entry else assistant.headers_field)
    texts = {name: str(value) for name, value in found.items() if value is not None} if isinstance(found, dict) else {}
    if "command" not in entry:
        return texts
    lines = (map(str.strip, line.partition(":")) for line in texts.get(HEADERS_VARIABLE, "").splitlines())
    headers = {name: value for name, colon, value in lines if colon and HEADER_NAME.fullmatch(name)}
    return headers | ({"Authorization": f"Bearer {texts[KEY_VARIABLE]}"} if texts.get(KEY_VARIABLE) else {})


def _environment(headers: Mapping[str, str]) -> dict[str, str]:
    """Not arguments, which any user of the machine can see."""
    environment, lines = {}, []
    for name, value in headers.items():
        if name.lower() == "authorization" and value.startswith("Bearer "):
            environment[KEY_VARIABLE] = value.removeprefix("Bearer ")
        elif {"\r", "\n"} & {*name, *value}:
            raise ValueError(f"The header {name!r} has a line break")
        else:
            lines.append(f"{name}: {value}")
    return environment | ({HEADERS_VARIABLE: "\n".join(lines)} if lines else {})


def _absolute(command: Command) -> list[str]:
    """An assistant has its own PATH and current folder. Links stay: a virtual environment's python is one."""
    if isinstance(command, str):
        raise TypeError('command is a list, such as ["python", "app.py"]')
    words = [os.fspath(word) for word in command]
    if (program := shutil.which(words[0])) is None:
        raise FileNotFoundError(f"There is no program {words[0]!r}")
    return [os.path.abspath(program), *map(_absolute_argument, words, words[1:])]


def _absolute_argument(previous: str, word: str) -> str:
    """In `python -m shop`, `uv run shop` and `--exclude shop`, the word is no path, even if a folder has that name."""
    is_script = previous == "run" and re.fullmatch(r"[\w-]+", word)
    names_no_file = previous in _TAKE_NO_PATH or is_script or word in ("run", "serve", "bridge")
    path = re.sub(r"(?i)(\.pyw?):[\w.]+$", r"\1", word)
    return os.path.abspath(path) + word[len(path) :] if os.path.exists(path) and not names_no_file else word
