"""`onmcp read` and `onmcp call`."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

import click
import pybase64

from onmcp.catalog.coercion import coercer_for
from onmcp.cli.inspector import Inspector
from onmcp.cli.listing import size_of, tidied
from onmcp.cli.terminal import as_json, note, print_json, write_bytes, write_text
from onmcp.portability import is_terminal
from onmcp.protocol.codec import JSONObject, decode
from onmcp.protocol.content import (
    BlobContents,
    Content,
    EmbeddedResource,
    ResourceLink,
    TextContent,
    TextContents,
)
from onmcp.protocol.errors import MCPError, ParseError
from onmcp.protocol.results import Result


class Binary(NamedTuple):
    data: bytes
    mime_type: str | None


def read_resource(inspector: Inspector, uri: str, output: str | None, json: bool) -> None:
    with inspector as client:
        try:
            result = client.request_resource(uri)
        except MCPError as error:
            raise inspector.failure(f"Cannot read {uri}: {error}") from None
    if json:
        _deliver_json(result, output)
    elif left_out := _deliver([*map(_part, result.contents)], output):
        raise click.ClickException(left_out)


def call_tool(inspector: Inspector, name: str, words: Sequence[str], output: str | None, json: bool) -> None:
    texts, values = _split_arguments(words)
    with inspector as client:
        tool = next((tool for tool in client.list_tools().tools if tool.name == name), None) if texts else None
        if tool:
            schema = tidied(tool.input_schema)
            _refuse_misspelt(texts, schema.get("properties", {}))
            texts = coercer_for(schema)(texts)
        arguments = texts | values
        result = client.request_tool(name, arguments, timeout=client.timeout if _is_timeout_given() else None)
    parts = [*map(_part, result.content)] or ([as_json(result.structured_content)] if result.is_structured else [])
    if json:
        _deliver_json(result, output)
    if result.is_error:
        said = " ".join(part for part in parts if isinstance(part, str)) or "it gave no reason"
        raise inspector.failure(f"{name} failed: {said}")
    if not json and (left_out := _deliver(parts, output)):
        note(left_out)  # the tool has run, so this must not look like a reason to run it again


def _refuse_misspelt(names: Iterable[str], known: Collection[str]) -> None:
    """Many servers ignore an unknown argument, so `dry_run=true` for `dryRun` would run the tool in earnest."""
    by_letters = {_letters(name): name for name in known}
    for name in names:
        if name not in known and (near := get_close_matches(_letters(name), by_letters, 1, 0.8)):
            advice = f"To send it all the same, write {name}:=JSON"
            raise click.UsageError(f"The tool has no argument {name}; did you mean {by_letters[near[0]]}? {advice}")


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _is_timeout_given() -> bool:
    """A quiet task outlasts the default, but not a `--timeout` that the user has typed."""
    return click.get_current_context().get_parameter_source("timeout") is not click.core.ParameterSource.DEFAULT


def _split_arguments(words: Sequence[str]) -> tuple[JSONObject, JSONObject]:
    """The texts of `name=text`, and the values of `name:=json`."""
    texts: JSONObject = {}
    values: JSONObject = {}
    for word in words:
        marked, equals, text = word.partition("=")
        name = marked.removesuffix(":")
        if not (name and equals):
            raise click.UsageError(f"An argument is NAME=VALUE or NAME:=JSON, not {word!r}")
        if name in texts or name in values:
            raise click.UsageError(f"{name} is given twice; a list is written {name}='[1, 2]'")
        try:
            (texts if name == marked else values)[name] = text if name == marked else decode(text)
        except ParseError as error:
            raise click.UsageError(f"{name}: {error}") from None
    return texts, values


def _part(item: Content | TextContents | BlobContents) -> str | Binary:
    if isinstance(item, EmbeddedResource):
        return _part(item.resource)
    if isinstance(item, TextContent | TextContents):
        return item.text
    if isinstance(item, ResourceLink):
        return item.uri
    with suppress(ValueError):
        return Binary(item.data if isinstance(item, BlobContents) else pybase64.b64decode(item.data), item.mime_type)
    raise click.ClickException("The server sent bytes that are not valid base64")


def _deliver(parts: list[str | Binary], output: str | None) -> str | None:
    """Bytes never reach a terminal, nor mix with other parts. Returns what was left out for that reason."""
    texts = [part for part in parts if isinstance(part, str)]
    text = "".join(each if each.endswith("\n") else f"{each}\n" for each in texts[:-1]) + "".join(texts[-1:])
    binaries = [part for part in parts if isinstance(part, Binary)]
    if output is not None and len(binaries) <= 1:
        Path(output).write_bytes(binaries.pop().data if (has_bytes := bool(binaries)) else text.encode())
        text = text if has_bytes else ""
    elif len(parts) == len(binaries) == 1 and not is_terminal(1):
        write_bytes(binaries.pop().data)
    if text:
        write_text(text)
    if not binaries:
        return None
    kinds = ", ".join(f"{size_of(len(each.data))} of {each.mime_type or 'bytes'}" for each in binaries)
    return f"Not shown: {kinds}. Use {'-o FILE' if len(binaries) == 1 else '--json'}"


def _deliver_json(result: Result, output: str | None) -> None:
    if output is None:
        print_json(result.to_wire())
    else:
        Path(output).write_bytes(f"{as_json(result.to_wire(), 2)}\n".encode())
