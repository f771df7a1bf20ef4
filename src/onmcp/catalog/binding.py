"""A function bound to an entry: what it takes, and how to call it."""

import inspect
from collections.abc import Callable
from enum import Enum
from functools import cached_property
from typing import Any, Literal, NotRequired, cast, get_args, get_origin

from pydantic import ConfigDict, PydanticUserError
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from onmcp.catalog.callables import Declaration
from onmcp.catalog.coercion import alternatives
from onmcp.catalog.conversion import Converter, ReservingConverter
from onmcp.catalog.introspection import introspect
from onmcp.catalog.output import OutputType, output_type_of
from onmcp.catalog.parameters import Parameter
from onmcp.catalog.portable import input_schema
from onmcp.dispatch.base import Dispatcher, is_async
from onmcp.protocol.codec import JSONObject
from onmcp.protocol.core_schemas import core_schema_of

_SURELY_SUPPORTED = (str, int, float, bool, Any)


class Binding:
    """The function of a tool, a prompt, a reader or a lister.

    Parameters are filled by name, except those annotated as the session, the request or the response.

    Args:
        function: Any callable.
        extra: What becomes of an argument that the function does not name.

    Attributes:
        name: The function's name, for messages.
        description: Its docstring, without the parameter and return sections.
        parameters: Those that a client supplies, by name.
        required: The names of those that have no default.
        injected: The position of the session, the request or the response that each other parameter gets.
        takes_only_text: Whether strings reach the function as they are, so that nothing needs converting.

    Raises:
        TypeError: No call could satisfy the function, or it has a parameter that another framework would inject.
    """

    output_type: OutputType | None = None
    """The record that the function is declared to return, after `declare_output` or `filter_output`."""

    def __init__(self, function: Callable[..., Any], extra: Literal["ignore", "forbid"] = "ignore") -> None:
        self._introspection = read = introspect(function)
        self.function, self._call = function, read.declaration.keyword_caller(function)
        self.is_async = is_async(function)
        self.name, self.description = read.name, read.description
        self.required, self.takes_only_text = read.required, read.takes_only_text

        found = read.parameters
        self.parameters: dict[str, Parameter] = found.from_client
        self.injected = found.injected
        self._field_defaults, self._extra_type, self._extra = found.field_defaults, found.extra, extra
        if not self.takes_only_text and any(annotation not in _SURELY_SUPPORTED for annotation in read.annotations):
            self._core_schema  # noqa: B018 - fail now, not at the first request

    def declare_output(self) -> None:
        """Take `output_type` from the return annotation. Raises TypeError if the type cannot be sent."""
        self.output_type = output_type_of(self._introspection.declaration, is_listed=True)

    def filter_output(self, function: Declaration | None = None) -> None:
        """As `declare_output`, where no schema is listed, so that the type need not have one.

        Args:
            function: One whose value is passed on, and whose annotation therefore counts instead.
        """
        self.output_type = output_type_of(function or self._introspection.declaration, is_listed=False)

    def input_schema(self) -> JSONObject:
        """The JSON schema that a tool lists. Raises TypeError if a parameter has none."""
        try:
            schema = input_schema(self._core_schema)
        except PydanticUserError as error:
            raise self._refusal(error, lambda annotations: input_schema(_record_schema(annotations))) from None
        for each in self.parameters.values():
            if each.description and each.alias in schema["properties"]:
                schema["properties"][each.alias]["description"] = each.description
        return schema

    def default_of(self, name: str) -> object:
        """A parameter's default. It is `PydanticUndefined` if there is none, or if a factory makes it."""
        return FieldInfo.from_annotation(self.parameters[name].annotation).default

    def choices(self, name: str) -> list[str]:
        """The values that a parameter's `Literal` or enum annotation allows, as text."""
        return list(self._choices.get(name, ()))

    @cached_property
    def converter(self) -> Converter:
        """Converts a tool's arguments into the function's."""
        if self._extra == "forbid" and self._extra_type is not None and self._reserved:
            return ReservingConverter(self._core_schema, self._reserved)
        return Converter(self._core_schema)

    def read_known(self, arguments: JSONObject) -> JSONObject:
        """Convert those arguments that the function takes, when the tool's schema is the application's own."""
        if self._extra_type is None:
            aliases = {each.alias for each in self.parameters.values()}
            arguments = {name: value for name, value in arguments.items() if name in aliases}
        elif not self._reserved.isdisjoint(arguments):
            arguments = {name: value for name, value in arguments.items() if name not in self._reserved}
        converted: JSONObject = self.converter.validate(arguments)
        return converted

    def read_texts(self, texts: JSONObject) -> JSONObject:
        """A prompt's arguments or a URI's variables, with those that the function takes converted.

        Raises:
            InvalidArguments: One does not fit its annotation.
        """
        if self.takes_only_text:
            return texts
        sent = {}
        for name, text in texts.items():
            if name in self._choices and type(text) is str:  # pydantic does not take "2" for `Literal[2, "all"]`
                text = self._choices[name].get(text, text)
            sent[self.parameters[name].alias if name in self.parameters else name] = text
        converted: JSONObject = self.converter.read(sent)
        return {name: text for name, text in texts.items() if name not in self.parameters} | converted

    @cached_property
    def list_parameters(self) -> frozenset[str]:
        """The parameters that take a list, a set or a tuple, and no text."""
        return frozenset(
            name for name in self.parameters if {each.get("type") for each in self._schemas(name)} == {"array"}
        )

    @cached_property
    def blank_means_absent(self) -> frozenset[str]:
        """The optional parameters that are not free text, for which a form's empty field means "not given"."""
        optional = self.parameters.keys() - self.required
        return frozenset(name for name in optional if not all(map(_is_free_text, self._schemas(name))))

    async def call(
        self, dispatcher: Dispatcher, arguments: JSONObject, objects: tuple[Any, ...], store: Callable[[Any], Any]
    ) -> Any:
        """Call the function, and return what `store` makes of its value.

        Args:
            dispatcher: Where a function that is not `async` runs.
            arguments: Converted arguments. Those that the function does not take from clients are left out.
            objects: The session, the request and the response.
            store: Runs on the function's thread, where what it returned is safe to read.
        """
        if not arguments.keys() <= self.parameters.keys():
            arguments = {name: value for name, value in arguments.items() if self._takes(name)}
        if self._field_defaults:
            arguments = self._with_defaults(arguments)
        if self.injected:
            arguments = arguments | {name: objects[position] for name, position in self.injected.items()}
        if self.is_async:
            return store(await self._call(**arguments))

        def run() -> tuple[Any, Any]:
            value = self._call(**arguments)
            return (value, None) if hasattr(type(value), "__await__") else (None, store(value))

        pending, stored = await dispatcher.call(run)
        return stored if pending is None else store(await pending)

    @cached_property
    def _reserved(self) -> frozenset[str]:
        """The names of the parameters that no client supplies, which `**kwargs` cannot take either."""
        declared = self._introspection.declaration
        names = declared.presets.union(each.name for each in declared.parameters if each.kind is not each.VAR_KEYWORD)
        return names.difference(self.parameters, (each.alias for each in self.parameters.values()))

    def _takes(self, name: str) -> bool:
        return name in self.parameters or (self._extra_type is not None and name not in self._reserved)

    def _with_defaults(self, arguments: JSONObject) -> JSONObject:
        return arguments | {
            name: field.get_default(call_default_factory=True, validated_data=arguments)
            for name, field in self._field_defaults.items()
            if name not in arguments
        }

    @cached_property
    def _core_schema(self) -> Any:
        annotations = {
            name: each.annotation if each.required else NotRequired[each.annotation]
            for name, each in self.parameters.items()
        }
        extra = {} if self._extra_type in (None, Any) else {"extra_items": self._extra_type}
        config = ConfigDict(extra=self._extra if self._extra_type is None else "allow", allow_inf_nan=False)
        try:
            return _record_schema(annotations, config, **extra)
        except PydanticUserError as error:
            raise self._refusal(error, _record_schema) from None

    def _refusal(self, error: PydanticUserError, derive: Callable[[JSONObject], object]) -> TypeError:
        """Names the first parameter for which `derive` fails."""
        culprit = "a parameter"
        for name, each in self.parameters.items():
            try:
                derive({name: each.annotation})
            except PydanticUserError:
                culprit = repr(name)
                break
        cause = error.message.partition(". ")[0].rstrip(".")  # the rest is advice on settings that do not apply here
        return TypeError(
            f"{self.name}() cannot get {culprit} from a client; change its type, preset it with functools.partial, "
            f"or wrap the function in a def of your own. {cause}"
        )

    @cached_property
    def _choices(self) -> dict[str, JSONObject]:
        allowed = {name: _allowed_values(each.annotation) for name, each in self.parameters.items()}
        return {name: {str(value): value for value in values} for name, values in allowed.items() if values}

    def _schemas(self, name: str) -> list[JSONObject]:
        """The JSON schema of each type, other than None, that a parameter takes."""
        root = self.converter.schema
        found = alternatives(root["properties"].get(self.parameters[name].alias, {}), root)
        return [each for each in found if each.get("type") != "null"]


def _is_free_text(schema: JSONObject) -> bool:
    return schema.get("type", "string") == "string" and not schema.keys() & {"enum", "const", "format"}


def _record_schema(annotations: JSONObject, config: ConfigDict | None = None, **keywords: Any) -> Any:
    record = cast(Any, TypedDict)("Arguments", annotations, **keywords)
    record.__pydantic_config__ = config or ConfigDict()
    return core_schema_of(record)


def _allowed_values(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Literal:
        return [value.value if isinstance(value, Enum) else value for value in get_args(annotation)]
    if inspect.isclass(annotation) and issubclass(annotation, Enum):
        return [member.value for member in annotation]
    return [value for part in get_args(annotation) for value in _allowed_values(part)]
