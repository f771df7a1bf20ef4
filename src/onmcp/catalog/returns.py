"""Turns what a tool, a prompt or a reader returned into its result."""

from collections import UserString
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from io import IOBase
from os import PathLike
from types import NoneType
from typing import Any

from pydantic import ValidationError

from onmcp.catalog.output import OutputType
from onmcp.catalog.pictures import picture_converter
from onmcp.catalog.tools import ToolEntry
from onmcp.protocol.codec import serialize
from onmcp.protocol.content import (
    AudioContent,
    Binary,
    BlobContents,
    Block,
    EmbeddedResource,
    ImageContent,
    PromptMessage,
    ResourceContents,
    ResourceLink,
    TextContent,
    TextContents,
)
from onmcp.protocol.errors import BadResult, describe
from onmcp.protocol.foreign import cache_by_class, from_sdk, sdk_names
from onmcp.protocol.model import Model
from onmcp.protocol.results import PromptResult, ResourceResult, Result, ToolResult

_CONTENT_KEYS = {"uri", "text", "blob", "name", "title", "mimeType", "mime_type", "_meta", "meta"}

_SDK_MODELS: dict[str, type[Model]] = {
    **dict.fromkeys(("CallToolResult", "ToolResult"), ToolResult),
    **dict.fromkeys(("GetPromptResult", "PromptResult"), PromptResult),
    **dict.fromkeys(("PromptMessage", "Message"), PromptMessage),
    **dict.fromkeys(("ImageContent", "Image"), ImageContent),
    **dict.fromkeys(("AudioContent", "Audio"), AudioContent),
    **dict.fromkeys(("EmbeddedResource", "File"), EmbeddedResource),
    "TextContent": TextContent,
    "ResourceLink": ResourceLink,
    "ReadResourceResult": ResourceResult,
    "TextResourceContents": TextContents,
    "BlobResourceContents": BlobContents,
}
_SDK_READ_PARTS = {"ReadResourceContents", "ResourceContent"}  # they have `content`, and no URI


def store_tool_value(tool: ToolEntry, declared: OutputType | None, result: ToolResult, value: Any) -> None:
    """Put what a tool's function returned into its result. Raises BadResult if it cannot be sent."""
    is_open = not result.is_structured and not result.is_error
    is_output = is_open and tool.has_output_schema
    if type(value) is str and not is_output:
        result.content.add_text(value)
        return
    if value is None and (not is_output or result.filled):
        return
    if _is_data(type(value)) or not _store_content(result, value := _adopted(value), is_output, declared):
        plain, text = serialize(value) if declared is None else declared.serialize(value)
        result.content.add_text(plain if type(plain) is str else text)
        if is_output or (is_open and type(plain) is dict):
            result.set_plain_structure(plain)


def _store_content(result: ToolResult, value: Any, is_output: bool, declared: OutputType | None) -> bool:
    """Store a whole result, or blocks and the text beside them. False if the value is none of those."""
    parts = value if isinstance(value, list | tuple) else (value,)
    if ToolResult in type(value).__mro__:
        _copy(value, result, "content")
    elif isinstance(value, Binary):
        raise BadResult("A tool returned bytes; return ImageContent(data=..., mime_type=...) or a link(...)")
    elif not is_output and (isinstance(value, str) or any(Model in kind.__mro__ for kind in set(map(type, parts)))):
        for position, part in enumerate(parts):
            _add_content(result, part, position, declared)
    else:
        return False
    return True


def _add_content(result: ToolResult, part: Any, position: int, declared: OutputType | None) -> None:
    if isinstance(part, ResourceContents):
        result.content.append(EmbeddedResource.build({"resource": part}))
    elif isinstance(part, Block | ResourceLink):
        result.content.append(part)  # type: ignore[arg-type]
    elif isinstance(part, ToolResult):
        raise BadResult("A tool returned a whole result inside a list; return it alone")
    elif isinstance(part, str):
        result.content.add_text(part)
    else:
        part = _adopted(part)
        result.content.add_text(serialize(part if declared is None else declared.filter_part(position, part))[1])


def store_prompt_value(result: PromptResult, value: Any) -> None:
    """Put what a prompt's function returned into its result. Raises BadResult if it is no message."""
    if isinstance(value, str) or isinstance(value := _adopted(value), str):
        result.messages.add_text("user", value)
    elif type(value) is PromptResult:
        _copy(value, result, "messages")
    elif value is not None:
        is_pair = isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str)
        for part in value if isinstance(value, list | tuple) and not is_pair else (value,):
            result.messages.append(_as_message(part))


def _as_message(part: Any) -> PromptMessage:
    if isinstance(part, PromptMessage):
        return part
    role, content = "user", part
    if isinstance(part, tuple) and len(part) == 2:
        role, content = part
    elif isinstance(part, dict) and "role" in part:
        role, content = part["role"], part.get("content")
    content = _adopted(content)
    try:
        if isinstance(content, str):
            content = TextContent.build({"text": content})  # a dict would be tried as every kind of block
        elif isinstance(content, ResourceContents):
            content = {"type": "resource", "resource": content}
        return PromptMessage.build({"role": role, "content": content})
    except ValidationError as error:
        forms = "text, a content block, a ('user' or 'assistant', content) pair, or a list of them"
        raise BadResult(f"A prompt returns {forms}") from error


def store_resource_value(result: ResourceResult, value: Any, declared: OutputType | None = None) -> None:
    """Put what a reader returned into its result. Raises BadResult if it cannot be sent."""
    contents = result.contents
    if type(value) is str:
        contents.add_text(text=value)
    elif _is_data(type(value)) or not _store_contents(result, value := _adopted(value)):
        _, text = serialize(value) if declared is None else declared.serialize(value)
        contents.add_text(mime_type=contents.default_mime_type or "application/json", text=text)


def _store_contents(result: ResourceResult, value: Any) -> bool:
    """Store text, bytes, contents, a whole result, or nothing for None. False if the value is none of those."""
    if isinstance(value, str):
        result.contents.add_text(text=value)
    elif isinstance(value, Binary):
        result.contents.add_blob(data=value)
    elif type(value) is ResourceResult:
        _copy(value, result, "contents")
    elif "ResourceResult" in sdk_names(type(value)):  # FastMCP's, whose parts have no URI
        store_resource_value(result, value.contents)
        result.meta = value.meta
    elif isinstance(value, list | tuple) and _holds_contents(value):
        for part in value:
            _add_contents(result, part)
    elif not isinstance(value, dict) and _is_contents(value):
        _add_contents(result, value)
    elif type(value) in (ToolResult, PromptResult):
        raise BadResult(f"A reader returned a {type(value).__name__}; return text, bytes or contents")
    else:
        return value is None
    return True


def _holds_contents(parts: list[Any] | tuple[Any, ...]) -> bool:
    """Text beside contents, as a picture's caption is, counts as contents too."""
    others = (part for part in parts if not isinstance(part, str))
    return _is_contents(next(others, None)) and all(map(_is_contents, others))


def _is_contents(part: Any) -> bool:
    if isinstance(part, dict):
        return "uri" in part and ("text" in part) != ("blob" in part) and part.keys() <= _CONTENT_KEYS
    kind: type = type(part)
    return ResourceContents in kind.__mro__ or Block in kind.__mro__ or not _SDK_READ_PARTS.isdisjoint(sdk_names(kind))


def _add_contents(result: ResourceResult, part: Any) -> None:
    contents = result.contents
    if isinstance(part, str):
        contents.add_text(mime_type="text/plain", text=part)
    elif isinstance(part, dict):
        contents.append((TextContents if "text" in part else BlobContents).build(part))
    elif isinstance(part, TextContents | BlobContents):
        contents.append(part)
    elif isinstance(part, EmbeddedResource):
        contents.append(part.resource)
    elif isinstance(part, TextContent):
        contents.add_text(text=part.text)
    elif isinstance(part, ImageContent | AudioContent):
        contents.add_blob(mime_type=part.mime_type, data=b"").blob = part.data
    elif isinstance(part.content, str):
        contents.add_text(mime_type=part.mime_type, text=part.content).meta = getattr(part, "meta", None)
    else:
        contents.add_blob(mime_type=part.mime_type, data=part.content).meta = getattr(part, "meta", None)


def _copy(source: Result, target: Result, filled_in_place: str) -> None:
    for name in source.model_fields_set | {filled_in_place}:
        setattr(target, name, getattr(source, name))


@cache_by_class
def _is_data(kind: type) -> bool:
    """Whether the class alone shows that a value is sent as its JSON, as a dict, a number or a user's record is."""
    may_be_content = issubclass(kind, str | Binary | list | tuple | NoneType) or Model in kind.__mro__
    return not (may_be_content or sdk_names(kind) or _adopter(kind) or _refusal(kind))


def _adopted(value: Any) -> Any:
    """With our model in place of each of another library's, alone or in a list. Raises BadResult as `_refusal` says."""
    kind: Any = type(value)
    if kind in (list, tuple) and any(map(_adopter, set(map(type, value)))):
        return kind(adopt(part) if (adopt := _adopter(type(part))) else part for part in value)
    if fix := _refusal(kind):
        raise BadResult(fix)
    adopt = _adopter(kind)
    return value if adopt is None else adopt(value)


@cache_by_class
def _adopter(kind: type) -> Callable[[Any], Any] | None:
    """What turns a value of another library's class into text or one of our models. None for ordinary data."""
    if issubclass(kind, UserString):
        return str
    model = next((_SDK_MODELS[name] for name in sdk_names(kind) if name in _SDK_MODELS), None)
    return picture_converter(kind) if model is None else partial(_from_sdk, model)


@cache_by_class
def _refusal(kind: type) -> str | None:
    """Why a value of this class is refused. It would be sent as its name, or be read with no limit and never closed."""
    if issubclass(kind, PathLike):
        return "A path was returned; return path.read_text() or path.read_bytes(), or use add_folder"
    if issubclass(kind, IOBase):
        return "An open file was returned; return file.read()"
    if issubclass(kind, Iterator | AsyncIterator):
        return "An iterator was returned; return list(...) or ''.join(...) of it"
    if "InputRequiredResult" in sdk_names(kind):
        return "The SDK's InputRequiredResult was returned; ask with response.ask"
    return None


def _from_sdk(model: type[Model], value: Any) -> Model:
    try:
        return model.from_wire(from_sdk(value))
    except ValidationError as error:
        raise BadResult(f"The {type(value).__name__} cannot be sent: {describe(error)}") from error
