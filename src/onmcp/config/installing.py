"""Adding a server to an assistant's own settings, and taking it out."""

import errno
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from onmcp.config.assistants import Assistant, assistant_named
from onmcp.config.documents import Document, new_document
from onmcp.config.entries import Command, entry_for, header_variables, keeping_headers, server_of
from onmcp.files import locked, replace_file

Entry = dict[str, Any]
Change = tuple[tuple[str, ...], Any]
"""The keys that lead to a value, and the new value, or None to remove it."""
Check = Callable[[object], None]
"""Is shown the entry that has the name, or None, before that changes. It may raise."""

BACKUP_SUFFIX = ".onmcp.bak"
_BYTE_ORDER_MARK = "\ufeff"
_OUR_FIELDS = ("type", "command", "args", "url", "httpUrl")


def install(
    client: str,
    name: str,
    *,
    app: str | None = None,
    url: str | None = None,
    command: Command | None = None,
    headers: Mapping[str, str] | None = None,
    replace: bool = False,
) -> Path:
    """Add a server to the user's own settings for an assistant, or bring its entry up to date.

    Everything else in the file stays as it is, and its former bytes are kept beside it, in `FILE.onmcp.bak`.

    Args:
        client: One of `CLIENTS`.
        name: What the assistant calls the server. Characters and names that it would refuse are changed.
        app: The name of an `AppHost`.
        url: In place of `app`: a server's URL.
        command: In place of `app`: a program for the assistant to start, and its arguments.
        headers: For a `url`. An entry that is brought up to date keeps its other headers.
        replace: Take the name even if its entry leads to another application, URL or command.

    Returns:
        The settings file.

    Raises:
        ValueError: The file cannot be parsed, or the arguments are wrong, as for `client_config`.
        FileExistsError: The name is another server's, and `replace` is false.
        OSError: The file cannot be read or written, or there is no such program.
        RuntimeError: It needs the bridge, in a frozen program that has not called `freeze_support`.
    """
    assistant = assistant_named(client)
    entry, path = entry_for(assistant, app, url, command, headers), assistant.settings_file()
    key = assistant.key_for(name)

    def check(old: object) -> None:
        if old and not replace and server_of(old) != server_of(entry):
            advice = "Choose another name, or replace it with --replace (replace=True)"
            raise FileExistsError(f"{path} was left as it is, because {key!r} is another server there. {advice}")

    path.parent.mkdir(parents=True, exist_ok=True)
    _update(path, assistant, key, entry, check)
    return path


def uninstall(client: str, name: str) -> bool:
    """Take a server out of the user's own settings for an assistant, with the same care as `install`.

    Args:
        client: One of `CLIENTS`.
        name: As it was given to `install`, or as the file has it.

    Returns:
        Whether it was there.

    Raises:
        ValueError: The client is unknown, or the file cannot be parsed.
        OSError: The file cannot be read or written.
    """
    assistant = assistant_named(client)
    path, keys = assistant.settings_file(), (name, assistant.key_for(name))
    return path.exists() and any(_update(path, assistant, key, None, lambda old: None) for key in keys)


def installed_servers(assistant: Assistant) -> dict[str, object]:
    """What each entry leads to, by its name. Raises as `uninstall` does."""
    if not (path := assistant.settings_file()).exists():
        return {}
    with _understanding(path):
        servers, _ = _split(new_document(path.read_bytes().decode("utf-8-sig"), assistant.is_toml), assistant.section)
    return {name: server_of(entry) for name, entry in servers.items()}


@contextmanager
def _understanding(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise ValueError(f"{path} was left as it is, because it is not UTF-8. Save it as UTF-8 first") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} was left as it is, because it cannot be understood: {error}") from None


def _update(path: Path, assistant: Assistant, key: str, entry: Entry | None, check: Check) -> bool:
    """Returns whether the file changed. A link to it stays a link."""
    real = Path(os.path.realpath(path))
    with locked(path):
        old = real.read_bytes() if os.path.lexists(real) else None
        with _understanding(path):
            text = _edited((old or b"").decode(), assistant, key, entry, check)
        if text is None:
            return False
        new, has_secrets = text.encode(), bool(entry and entry.keys() & {"env", assistant.headers_field})
        if old is not None:
            if not (os.access(real, os.W_OK) and real.stat().st_mode & 0o222):  # root has access to any file
                raise PermissionError(errno.EACCES, "The file is read-only", str(path))
            replace_file(path.with_name(path.name + BACKUP_SUFFIX), old, like=real, has_secrets=True)
        replace_file(real, new, like=None if old is None else real, has_secrets=has_secrets)
    return True


def _edited(text: str, assistant: Assistant, key: str, entry: Entry | None, check: Check) -> str | None:
    """None if there is nothing to change."""
    mark = _BYTE_ORDER_MARK * text.startswith(_BYTE_ORDER_MARK)
    document = new_document(text.removeprefix(mark), assistant.is_toml)
    servers, others = _split(document, assistant.section)
    path, old = (assistant.section, key), servers.pop(key, None)
    check(old)
    is_update = entry is not None and isinstance(old, dict) and server_of(old) == server_of(entry)
    if entry is not None and is_update:
        entry = keeping_headers(assistant, old, entry)
    changes: list[Change]
    if entry is None:
        changes = [] if old is None else [(path, None)]
    elif is_update and ("command" in old) == ("command" in entry):
        servers[key] = _merged(old, entry, header_variables(assistant, old))
        changes = list(_differences(path, old, servers[key]))
    else:  # another server's variables and trust are not ours, and a command's settings may be refused for a URL
        servers[key] = entry
        changes = [(path, entry)] if old is None else [(path, None), (path, entry)]
    for place, value in changes:
        document.remove(place) if value is None else document.set(place, value)
    if _split(document, assistant.section) != (servers, others):
        raise ValueError("an edit would change its other settings")
    return mark + document.text if changes else None


def _split(document: Document, section: str) -> tuple[Entry, Entry]:
    """The servers, and all other settings."""
    if not isinstance(settings := document.read(), dict):
        raise ValueError("its settings are not inside { and }")
    if not isinstance(servers := settings.pop(section, None), dict | None):
        raise ValueError(f"{section!r} should hold the servers by name, as {{...}} does")
    return servers or {}, settings


def _merged(old: Entry, new: Entry, stale: Collection[str]) -> Entry:
    """What the user has added to an entry stays, such as a timeout or a variable that is not `stale`."""
    merged = {field: value for field, value in old.items() if field not in _OUR_FIELDS} | new
    if isinstance(old.get("env"), dict) and "env" in new:
        merged["env"] = {name: value for name, value in old["env"].items() if name not in stale} | new["env"]
    return merged


def _differences(path: tuple[str, ...], old: Entry, new: Entry) -> Iterator[Change]:
    for field in new | old:
        if isinstance(old.get(field), dict) and isinstance(new.get(field), dict):
            yield from _differences((*path, field), old[field], new[field])
        elif field not in new or old.get(field) != new[field]:
            yield (*path, field), new.get(field)
