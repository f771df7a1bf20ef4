"""Decides who supplies each parameter of a function: the client, the server, or its default."""

import ast
import dataclasses
import inspect
import re
from collections.abc import Iterator
from enum import Enum
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    NamedTuple,
    NotRequired,
    Required,
    Union,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
)

import typing_extensions
from pydantic.fields import FieldInfo

from onmcp.catalog.callables import Declaration
from onmcp.protocol.foreign import SDK_PACKAGES, cache_by_class, class_names
from onmcp.protocol.hints import evaluate_hint

_EMPTY = inspect.Parameter.empty
_SCALARS = (str, int, float, bool, Any)
_HANDLER_CLASS = re.compile(r"Session|(?:Tool|Prompt|Resource)?(Request|Response)").fullmatch
_HANDLER_POSITIONS = {None: 0, "Request": 1, "Response": 2}

_INJECTION_MARKERS = {"Depends", "Security", "Resolve"}  # of any library
_INJECTION_MARKERS_OF = {
    "fastapi": {"Header", "Cookie"},
    "fast_depends": {"Dependant", "CustomField"},
    "uncalled_for": {"Dependency"},
    "docket": {"Dependency"},
    "dependency_injector": {"_Marker"},
    "dishka": {"_FromComponent"},
    "langchain_core": {"InjectedToolArg"},
}


class Parameter(NamedTuple):
    """A parameter whose value comes from the client."""

    name: str
    annotation: Any
    """With its default inside, as `Annotated[int, Field(default=1)]`."""
    required: bool
    description: str | None
    alias: str
    """The name that a tool's client sends."""


class Parameters:
    """A function's parameters, by who supplies them.

    Attributes:
        from_client: What a client may send, by name.
        injected: Those that get the session, the request or the response, with its position in that order.
        field_defaults: The `Field` of each parameter that Python itself has no usable default for.
        extra: The annotation of `**kwargs`, or None if the function has none.

    Raises:
        TypeError: No call could satisfy the function, or a client could choose what it must not.
    """

    def __init__(self, function_name: str, declaration: Declaration, documented: dict[str, str]) -> None:
        self.from_client: dict[str, Parameter] = {}
        self.injected: dict[str, int] = {}
        self.field_defaults: dict[str, FieldInfo] = {}
        self.extra: Any = None
        self._function_name, self._declaration, self._documented = function_name, declaration, documented
        if declaration.parameters:
            self._refuse_unbound(declaration.parameters[0])
        for parameter in declaration.parameters:
            self._read(parameter)

    def _refuse_unbound(self, first: inspect.Parameter) -> None:
        owner = getattr(self._declaration.source, "__qualname__", "").rpartition(".")[0]
        in_class = bool(owner) and not owner.endswith("<locals>")
        if first.name in ("self", "cls") and (first.annotation is _EMPTY or (in_class and first.name == "self")):
            raise TypeError(
                f"Nothing supplies {first.name!r} of {self._function_name}(); "
                f"register the method of an object, as in call=instance.{self._function_name}"
            )

    def _read(self, parameter: inspect.Parameter) -> None:
        name, default = parameter.name, parameter.default
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise TypeError(
                f"{self._function_name}() gets its arguments by name, which {name!r} does not allow; "
                "wrap it in a function that names them. If it is a decorator's wrapper, give that @functools.wraps"
            )
        try:
            annotation = evaluate(parameter.annotation, self._declaration)
            if parameter.kind is not parameter.VAR_KEYWORD:
                self._add(name, annotation, default)
            elif get_origin(annotation) in (Unpack, typing_extensions.Unpack):
                self._add_unpacked(get_args(annotation)[0])
            else:
                self.extra = annotation
        except NameError as error:
            self._add_unresolved(parameter, error)

    def _add_unpacked(self, keywords: Any) -> None:
        for name, annotation in get_type_hints(keywords, include_extras=True).items():
            required = name in keywords.__required_keys__
            while (qualifier := get_origin(annotation)) in (Required, NotRequired, typing_extensions.ReadOnly):
                required = qualifier is Required or (required and qualifier is not NotRequired)
                (annotation,) = get_args(annotation)
            if name not in self._declaration.presets:
                self._add(name, annotation, _EMPTY, required)

    def _add(self, name: str, annotation: Any, default: Any, required: bool = True) -> None:
        types, metadata = _unpack(annotation)
        self._refuse_injection(name, types, [default, *metadata])
        if len(types) == 1 and (position := getattr(types[0], "handler_position", None)) is not None:
            self.injected[name] = position
            return
        if field_name := next(_injected_fields(types, []), None):
            raise TypeError(
                f"{field_name}, in {name!r} of {self._function_name}(), is for another framework to inject, and here a "
                "client would choose it; make it a parameter, and preset that with functools.partial"
            )
        if type(default).__name__ == "_HAS_DEFAULT_FACTORY_CLASS":  # a dataclass's or a model's stand-in for a default
            default, required = _EMPTY, False
        if default is _EMPTY and metadata:
            default = _inner_default(annotation, metadata)
        if default is not _EMPTY:
            annotation = Annotated[
                annotation, default if isinstance(default, FieldInfo) else FieldInfo(default=default)
            ]
        description, alias = self._documented.get(name), name
        if metadata or isinstance(default, FieldInfo):
            field = FieldInfo.from_annotation(annotation)
            required = required and field.is_required()
            if not field.is_required() and (default is _EMPTY or isinstance(default, FieldInfo)):
                self.field_defaults[name] = field
            description = field.description or next(_descriptions(metadata), description)
            choices = getattr(field.validation_alias, "choices", [field.validation_alias])
            alias = next((choice for choice in choices if isinstance(choice, str)), name)
        elif default is not _EMPTY:
            required = False
        self.from_client[name] = Parameter(name, annotation, required, description, alias)

    def _add_unresolved(self, parameter: inspect.Parameter, error: NameError) -> None:
        """The annotation uses a name that only type checkers see, which matters only if a client must give a value."""
        name, default = parameter.name, parameter.default
        self._refuse_injection(name, [], [default])
        if (position := self._handler_position_by_name(parameter.annotation)) is not None:
            self.injected[name] = position
        elif isinstance(default, FieldInfo) and not default.is_required():
            self.field_defaults[name] = default
        elif parameter.kind is not parameter.VAR_KEYWORD and (default is _EMPTY or isinstance(default, FieldInfo)):
            raise TypeError(
                f"The annotation of {name!r} of {self._function_name}() needs a name that its module has at run time: "
                f"{error}; import it outside `if TYPE_CHECKING`, or wrap the function in a def of your own"
            ) from None

    def _handler_position_by_name(self, annotation: Any) -> int | None:
        words = set(re.findall(r"\w+", str(getattr(annotation, "__forward_arg__", annotation))))
        words -= {"typing", "Optional", "Union", "ForwardRef", "None", "onmcp"}
        if len(words) != 1 or not (found := _HANDLER_CLASS(words.pop())):
            return None
        return None if _imports_from_elsewhere(self._declaration.source, found[0]) else _HANDLER_POSITIONS[found[1]]

    def _refuse_injection(self, name: str, types: list[Any], markers: list[Any]) -> None:
        for kind in types:
            origin = get_origin(kind) or kind
            if isinstance(origin, type) and any(each.endswith("Context") for each in class_names(origin, SDK_PACKAGES)):
                raise TypeError(
                    f"{name!r} of {self._function_name}() is another framework's Context; "
                    "annotate it as onmcp's Request, Response or Session"
                )
        for marker in markers:
            if marker is not _EMPTY and type(marker) not in types and _is_injection_marker(marker):
                raise TypeError(
                    f"{name!r} of {self._function_name}() is for another framework to inject, and here a client would "
                    f"choose it; preset it with functools.partial({self._function_name}, {name}=...), "
                    "or get it from a parameter annotated Request"
                )


def evaluate(annotation: Any, declaration: Declaration) -> Any:
    """The annotation with its strings evaluated. Raises NameError."""
    if annotation is _EMPTY or type(annotation) is type:
        return Any if annotation is _EMPTY else annotation
    variables = {each.__name__: each for each in getattr(declaration.source, "__type_params__", ())}
    return evaluate_hint(annotation, declaration.namespace, variables)


def _unpack(annotation: Any) -> tuple[list[Any], list[Any]]:
    """The types other than None that an annotation allows, and what `Annotated` attaches to them."""
    types, metadata, pending, aliases = [], [], [annotation], []
    for part in pending:
        origin = get_origin(part)
        if origin is Annotated:
            pending.append(part.__origin__)
            metadata += part.__metadata__
        elif origin in (Union, UnionType, Required, NotRequired):
            pending += get_args(part)
        elif type(origin or part).__name__ == "TypeAliasType" and part not in aliases:
            aliases.append(part)
            pending.append((origin or part).__value__)
        elif part is not NoneType:
            types.append(part)
    return types, metadata


def _inner_default(annotation: Any, metadata: list[Any]) -> Any:
    """The default of a `Field` inside a type alias or a union's member, where pydantic does not look for one."""
    for field in metadata:
        if isinstance(field, FieldInfo) and not field.is_required():
            if not FieldInfo.from_annotation(annotation).is_required():
                break
            return FieldInfo(default=field.default, default_factory=field.default_factory)
    return _EMPTY


def _descriptions(metadata: list[Any]) -> Iterator[str]:
    yield from (each.description for each in metadata if isinstance(each, FieldInfo) and each.description)
    yield from (each for each in metadata if isinstance(each, str))
    yield from (each.documentation for each in metadata if isinstance(each, typing_extensions.Doc))


def _injected_fields(types: list[Any], seen: list[Any]) -> Iterator[str]:
    """The fields, of records at any depth, that another framework would inject."""
    for kind in types:
        if kind in _SCALARS or kind in seen:
            continue
        seen.append(kind)
        record = get_origin(kind) or kind
        for name, annotation, attached in _fields_of(record) if isinstance(record, type) else ():
            inner, metadata = _unpack(annotation)
            if any(type(marker) not in inner and _is_injection_marker(marker) for marker in (*attached, *metadata)):
                yield f"{record.__name__}.{name}"
            yield from _injected_fields(inner, seen)
        for argument in get_args(kind):
            yield from _injected_fields(_unpack(argument)[0], seen)


@cache_by_class
def _fields_of(record: Any) -> list[tuple[str, Any, list[Any]]]:
    """Each field's name and annotation, and its default with any metadata. Empty for a class that is no record."""
    if fields := getattr(record, "__pydantic_fields__", None):
        return [(name, field.annotation, [field.default, *field.metadata]) for name, field in fields.items()]
    if dataclasses.is_dataclass(record):
        defaults = {field.name: field.default for field in dataclasses.fields(record)}
    elif issubclass(record, tuple | dict):  # a NamedTuple or a TypedDict
        defaults = getattr(record, "_field_defaults", {})
    else:
        return []
    try:
        hints = get_type_hints(record, include_extras=True)
    except NameError:
        hints = dict.fromkeys(defaults, Any)
    return [(name, annotation, [defaults.get(name)]) for name, annotation in hints.items()]


def _is_injection_marker(marker: Any) -> bool:
    if isinstance(marker, Enum):
        return False
    return any(
        base.__name__ in _INJECTION_MARKERS
        or base.__name__ in _INJECTION_MARKERS_OF.get(str(base.__module__).partition(".")[0], ())
        for base in (marker if isinstance(marker, type) else type(marker)).__mro__
    )


def _imports_from_elsewhere(function: Any, name: str) -> bool:
    """Whether the function's module takes this name from another library, as with SQLAlchemy's `Session`."""
    try:
        tree = ast.parse(inspect.getsource(inspect.getmodule(function)))  # type: ignore[arg-type]
    except (OSError, TypeError, SyntaxError):
        return False
    return any(
        isinstance(node, ast.ImportFrom)
        and (node.module or "").partition(".")[0] != "onmcp"
        and name in (each.asname or each.name for each in node.names)
        for node in ast.walk(tree)
    )
