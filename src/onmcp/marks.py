"""Marks in a class body, and the entries that an object's marked or named members become."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, Literal, TypeVar, Unpack, overload

from onmcp.catalog.entry import unknown_keyword
from onmcp.catalog.marked import Kind, Mark, function_of, inherited_marks, mark_for, own_marks, put_mark
from onmcp.catalog.prompts import PromptFields
from onmcp.catalog.resource_templates import ReaderFields
from onmcp.catalog.return_types import attribute_type
from onmcp.catalog.signals import ChangeSignal, as_list
from onmcp.catalog.tools import ToolFields
from onmcp.spelling import no_such_member

F = TypeVar("F", bound=Callable[..., Any])
M = TypeVar("M")

_KEYWORDS = {"tool": ToolFields, "prompt": PromptFields, "resource": ReaderFields}


Marks = list[tuple[str, Mark]]
"""Each with its member's name."""


@overload
def tool(name: F, /) -> F: ...
@overload
def tool(name: str | None = None, description: str | None = None, **fields: Unpack[ToolFields]) -> Callable[[F], F]: ...
def tool(name: Any = None, description: str | None = None, **fields: Any) -> Any:
    """Mark a method as a tool, with the keywords of `@server.tool`. It stays an ordinary method.

    `server.publish(instance)` offers it. A subclass of `MCPServer` or `MCPModule` offers its own by itself.

    Raises:
        TypeError: It is not in a class body, or a keyword is unknown.
    """
    return _named_marker("tool", name, {"description": description, **fields})


@overload
def prompt(name: F, /) -> F: ...
@overload
def prompt(
    name: str | None = None, description: str | None = None, **fields: Unpack[PromptFields]
) -> Callable[[F], F]: ...
def prompt(name: Any = None, description: str | None = None, **fields: Any) -> Any:
    """Mark a method as a prompt, with the keywords of `@server.prompt`. See `onmcp.tool`.

    Raises:
        TypeError: It is not in a class body, or a keyword is unknown.
    """
    return _named_marker("prompt", name, {"description": description, **fields})


def resource(
    uri: str,
    *,
    changed: str | ChangeSignal | Iterable[str | ChangeSignal] | None = None,
    **fields: Unpack[ReaderFields],
) -> Callable[[M], M]:
    """Mark a method or a property as the reader of a resource or a template. See `onmcp.tool`.

    Args:
        uri: With braces, a template.
        changed: The name of the attribute that holds a signal, such as `"model.dataChanged"`, or a list of names.
        **fields: The other keywords of `@server.resource`.

    Raises:
        TypeError: It is not in a class body, or a keyword is unknown.
    """
    if not isinstance(uri, str):
        raise TypeError('Give the URI: @onmcp.resource("notes://today")')
    return _marker(Mark("resource", uri, fields, tuple(as_list(changed))))


def _named_marker(kind: Literal["tool", "prompt"], name: Any, fields: dict[str, Any]) -> Any:
    """Serves both `@mark` and `@mark(name, ...)`."""
    if isinstance(name, str | None):
        return _marker(Mark(kind, name, fields))
    return _marker(Mark(kind, None, fields))(name)


def _marker(mark: Mark) -> Callable[[M], M]:
    known = _KEYWORDS[mark.kind].__optional_keys__ | {"description"}
    if unknown := mark.fields.keys() - known:
        raise TypeError(unknown_keyword(f"@onmcp.{mark.kind}", min(unknown), known))

    def put(member: M) -> M:
        if not callable(function := function_of(member)) or "." not in getattr(function, "__qualname__", "."):
            raise TypeError(f"@onmcp.{mark.kind} marks a method in a class body; elsewhere use @server.{mark.kind}")
        put_mark(member, mark)
        return member

    return put


def marks_of(kind: type) -> Marks:
    """A class's marks, inherited ones too.

    Raises:
        ValueError: A tool or a prompt would get a private member's name.
    """
    members = (each for base in reversed(kind.__mro__) for each in vars(base).items())
    names = dict.fromkeys(name for name, member in members if own_marks(member))
    found = [(name, mark) for name in names for mark in inherited_marks(kind, name)]
    for name, mark in found:
        if mark.key is None and name.startswith("_"):
            raise ValueError(f'{kind.__name__}.{name} is private; to offer it, name it: @onmcp.{mark.kind}("name")')
    return found


def published(obj: object, tools: Iterable[str] | str, resources: Mapping[str, str]) -> Marks:
    """An object's marks, and one for each further member that is named. Raises as `MCPModule.publish` says."""
    if isinstance(obj, type):
        raise TypeError(f"publish takes an instance, not the class {obj.__name__}")
    if not isinstance(resources, Mapping):
        raise TypeError('resources= maps each URI to the name of a member, as in {"app://settings": "settings"}')
    marks = marks_of(type(obj))
    taken = {(name, mark.kind, mark.key or name) for name, mark in marks}
    named: list[tuple[str, Kind, str]] = [
        (name, "tool", name) for name in ([tools] if isinstance(tools, str) else tools)
    ]
    named += [(name, "resource", uri) for uri, name in resources.items()]
    for name, kind, key in named:
        if not isinstance(name, str):
            raise TypeError(f"publish takes the names of members, not {name!r}")
        if name.startswith("_"):
            raise ValueError(f"{type(obj).__name__}.{name} is private, so it is not published")
        if (name, kind, key) not in taken:
            marks.append((name, mark_for(inherited_marks(type(obj), name), name, kind, key)))
    if not marks:
        raise ValueError(f"Nothing of {type(obj).__name__} is marked or named; give tools= or resources=")
    return marks


def add_marked(module: Any, obj: object, marks: Marks) -> None:
    """Add the object's members to a module, through its decorators."""
    for name, mark in marks:
        getattr(module, mark.kind)(mark.key or name, **mark.keywords_for(obj))(_bound(obj, name, mark))


def _bound(obj: object, name: str, mark: Mark) -> Callable[..., Any]:
    """A method, or else a reader of the property or attribute. No property is read here, on the wrong thread."""
    declared: Any = inspect.getattr_static(type(obj), name, None)
    if not isinstance(declared, cached_property):  # once it has been read, its value hides it
        declared = inspect.getattr_static(obj, name, None)
    has_getter = hasattr(type(declared), "fget")  # as has PySide's `Property`, which is no descriptor
    is_property = has_getter or inspect.isdatadescriptor(declared) or isinstance(declared, cached_property)
    if not is_property:
        if declared is None and not hasattr(obj, name):
            raise no_such_member(type(obj), name, [each for each in dir(obj) if not each.startswith("_")])
        if callable(method := getattr(obj, name)) and not isinstance(method, type):
            bound: Callable[..., Any] = method
            return bound
    if mark.kind != "resource" or "{" in (mark.key or ""):
        needs = "a template" if mark.kind == "resource" else f"a {mark.kind}"
        raise TypeError(f"{type(obj).__name__}.{name} is no method, which {needs} needs")

    def read() -> object:
        return getattr(obj, name)

    if isinstance(declared, property | cached_property):
        read.__doc__ = declared.__doc__
    getter = declared.fget if has_getter else function_of(declared)
    if is_property and inspect.isfunction(inspect.unwrap(getter)):
        read.__wrapped__ = partial(getter, obj)  # type: ignore[attr-defined]  # for its return annotation
    else:
        read.__annotations__ = {"return": attribute_type(type(obj), name)}
    return read
