"""Tools, and the checks on what goes in and what comes out."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Unpack

from onmcp.catalog.base import Catalog
from onmcp.catalog.binding import Binding
from onmcp.catalog.coercion import Coercer, coercer_for
from onmcp.catalog.conversion import copy_arguments, refuse_faults
from onmcp.catalog.entry import Entry, EntryFields, Listed, state_of
from onmcp.catalog.marked import heeding_marks
from onmcp.catalog.pages import CALLERS, Caller, callers, page_uri, with_ui
from onmcp.catalog.portable import risks
from onmcp.dispatch.base import log
from onmcp.protocol.codec import JSONObject, encode, to_plain
from onmcp.protocol.errors import BadResult
from onmcp.protocol.listings import Tool, ToolAnnotations
from onmcp.protocol.mirrors import ArgumentPath, mirrored_arguments
from onmcp.protocol.results import ToolResult
from onmcp.protocol.revisions import legacy_output
from onmcp.protocol.schema import LiveSchema, Schema, check_schema

if TYPE_CHECKING:
    from onmcp.catalog.confirm_text import ConfirmText

PORTABLE_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")

TaskUse = bool | Literal["required"]


class ToolFields(EntryFields, total=False):
    """The keywords of `tools.add` and `@server.tool`."""

    title: str | None
    annotations: ToolAnnotations | None
    input_schema: Mapping[str, Any] | None
    output_schema: Mapping[str, Any] | None
    app: str | None
    visibility: Iterable[Caller] | Caller
    confirm: str | None
    task: TaskUse


class _Checks:
    """What one version of a schema compiles to, each part on first use."""

    def __init__(self, schema: JSONObject) -> None:
        self.schema = schema

    @cached_property
    def faults(self) -> Callable[[Any], str | None]:
        return check_schema(self.schema)

    @cached_property
    def coerce(self) -> Coercer:
        return coercer_for(self.schema)

    @cached_property
    def mirrored(self) -> dict[str, ArgumentPath]:
        return mirrored_arguments(self.schema)


class ToolEntry(Entry):
    """A tool in `server.tools`. Assign to a member, and clients are told of the change."""

    _model = Tool

    annotations = Listed[ToolAnnotations | None](ToolAnnotations.from_wire)
    """Hints about what the tool does, such as `read_only_hint`."""

    _compiled: dict[str, _Checks]
    confirm_text: "ConfirmText | None" = None
    """`confirm`, parsed."""

    _derived_input: JSONObject | None = None  # the schema that the bound function's annotations gave

    _task: TaskUse = False

    @property
    def task(self) -> TaskUse:
        """True makes each call a task, for clients that have that extension. `"required"` also refuses the others.

        Raises:
            ValueError: On assigning anything but True, False or `"required"`.
        """
        return self._task

    @task.setter
    def task(self, use: TaskUse) -> None:
        if not isinstance(use, bool) and use != "required":
            raise ValueError(f'task= takes True, False or "required", not {use!r}')
        self._task = use
        self._need("tasks", bool(use))

    @property
    def confirm(self) -> str | None:
        """A question, such as `"Delete {sku}?"`, that needs a yes before each call runs. None asks nothing.

        Raises:
            ValueError: On assigning a text with a placeholder that no argument fills.
        """
        return None if self.confirm_text is None else self.confirm_text.source

    @confirm.setter
    def confirm(self, text: str | None) -> None:
        from onmcp.catalog.confirm_text import ConfirmText

        schema = self._draft["inputSchema"]
        names = set(() if schema is self._derived_input else schema.get("properties", ()))
        names.update(self._binding.parameters if self._binding else ())
        self.confirm_text = None if text is None else ConfirmText(text, names)

    @property
    def app(self) -> str | None:
        """The URI of the page that shows the tool's results, in clients that have MCP Apps.

        Raises:
            ValueError: On assigning a URI that does not start with `ui://`.
        """
        return self._ui.get("resourceUri")

    @app.setter
    def app(self, uri: str | None) -> None:
        self._set_ui({"resourceUri": None if uri is None else page_uri(uri)})

    @property
    def visibility(self) -> tuple[Caller, ...]:
        """Who may call it: the `"model"`, a page (`"app"`), or both. Clients without MCP Apps get only the model's.

        Raises:
            ValueError: On assigning anything else.
        """
        return tuple(self._ui.get("visibility", CALLERS))

    @visibility.setter
    def visibility(self, visibility: Iterable[Caller] | Caller) -> None:
        self._set_ui({"visibility": callers(visibility)})

    @property
    def input_schema(self) -> Schema:
        """The JSON schema of the arguments. Assign one, or grow it with `properties.add`."""
        return self._live_schema("inputSchema")

    @input_schema.setter
    def input_schema(self, schema: Mapping[str, Any]) -> None:
        self._store("inputSchema", _checked_input(schema))

    @property
    def output_schema(self) -> Schema:
        """The JSON schema of structured content. Until it is assigned or given a property, the tool has none."""
        return self._live_schema("outputSchema")

    @output_schema.setter
    def output_schema(self, schema: Mapping[str, Any] | None) -> None:
        self._store("outputSchema", None if schema is None else _checked(schema))

    @property
    def has_output_schema(self) -> bool:
        """Whether clients are shown an output schema."""
        return "outputSchema" in self._entry_state.listing

    @property
    def mirrored_arguments(self) -> dict[str, ArgumentPath]:
        """The arguments that clients repeat in HTTP headers, by the name that `x-mcp-header` gives."""
        return self._checks("inputSchema").mirrored

    def read_arguments(self, arguments: JSONObject, strict: bool = False) -> JSONObject:
        """A call's arguments as handlers get them. They share nothing with what was sent, which a second run needs.

        Args:
            arguments: What the client sent.
            strict: Check them as they are, without decoding strings or leaving out nulls.

        Raises:
            InvalidArguments: With the first few faults.
        """
        state = self._entry_state
        if (binding := state.binding) is not None and state.listing["inputSchema"] is self._derived_input:
            converted: JSONObject = binding.converter.read(arguments, strict)  # annotations say more than their schema
            return converted
        checks = self._checks("inputSchema")
        copy = copy_arguments(arguments if strict else checks.coerce(arguments))
        refuse_faults(checks.faults(copy))
        return copy if binding is None else copy | binding.read_known(copy)

    def finish_result(self, result: ToolResult, wrap: bool = False) -> None:
        """Add the text of structured content that has none, and check it against the output schema.

        Args:
            result: What the handlers or the function made.
            wrap: The client is shown a schema that is no object under `result`, so its content goes there too.

        Raises:
            BadResult: The structured content is missing, or does not fit.
        """
        if not result.content and result.is_structured:
            result.content.add_text(encode(result.structured_content).decode())
        if "outputSchema" in self._entry_state.listing and not result.is_error:
            checks = self._checks("outputSchema")
            if faults := checks.faults(result.structured_content) if result.is_structured else "missing":
                raise BadResult(f"The structured content of {self.name} does not fit its output schema: {faults}")
            if wrap:
                result.set_plain_structure(legacy_output(result.structured_content, checks.schema))

    @property
    def _ui(self) -> JSONObject:
        return self._draft.get("_meta", {}).get("ui", {}) if "apps" in self.needs else {}

    def _set_ui(self, fields: JSONObject) -> None:
        meta = with_ui(self._draft.get("_meta"), fields)
        self.needs = self.needs | {"apps"} if "ui" in meta else self.needs - {"apps"}
        self._store("_meta", meta or None)

    def _live_schema(self, key: str) -> Schema:
        def write(revise: Callable[[JSONObject], JSONObject]) -> None:
            def revised(draft: JSONObject) -> JSONObject:
                schema = revise(read())
                if key == "inputSchema":
                    mirrored_arguments(schema)
                return draft | {key: schema}

            self._edit(revised)

        def read() -> JSONObject:
            schema: JSONObject = self._draft.get(key, dict(Schema()))
            return schema

        return LiveSchema(read, write)

    def _store(self, key: str, schema: JSONObject | None) -> None:
        self._edit(lambda draft: {name: part for name, part in (draft | {key: schema}).items() if part is not None})

    def _checks(self, key: str) -> _Checks:
        checks, schema = self._compiled.get(key), self._entry_state.listing[key]
        if checks is None or checks.schema is not schema:
            checks = self._compiled[key] = _Checks(schema)
        return checks

    def _validated(self, fields: JSONObject) -> JSONObject:
        listing = super()._validated(fields)
        if self._derived_input is not None and fields["inputSchema"] is self._derived_input:
            listing["inputSchema"] = self._derived_input
        if self.needs and (kept := {key: self._ui[key] for key in self._ui.keys() & {"resourceUri", "visibility"}}):
            listing["_meta"] = with_ui(listing.get("_meta"), kept)  # or assigning `meta` would expose a page's own tool
        return listing


class ToolsList(Catalog[ToolEntry]):
    """The tools of a server, by name."""

    @heeding_marks("tool", "call")
    def add(
        self,
        name: str,
        description: str | None = None,
        *,
        call: Callable[..., Any] | None = None,
        **fields: Unpack[ToolFields],
    ) -> ToolEntry:
        """Add a tool, or replace the one of this name.

        Args:
            name: What clients call it by.
            description: What the model reads. By default, `call`'s docstring.
            call: The function that answers. Its annotations give the schemas. Without one, `on_request_tool` answers.
            **fields: `title`, `annotations`, `input_schema`, `output_schema`, `confirm`, `task`, `app`, `visibility`,
                `icons`, `meta`, `scopes`, `dispatcher`, `tags` and `enabled`.

        Raises:
            TypeError: `call` has a parameter that a client cannot or must not supply.
            ValueError: A schema or a keyword is invalid, or `confirm` has a placeholder that no argument fills.
        """
        derives_output, confirm = "output_schema" not in fields, fields.pop("confirm", None)
        task = fields.pop("task", False)
        app, visibility = fields.pop("app", None), fields.pop("visibility", None)
        given_input, given_output = fields.pop("input_schema", None), fields.pop("output_schema", None)
        input_schema = dict(Schema()) if given_input is None else _checked_input(given_input)
        output_schema = None if given_output is None else _checked(given_output)
        found = [] if PORTABLE_NAME.fullmatch(name) else ["the name is not 1 to 128 of A-Z a-z 0-9 _ . -"]

        binding = None
        if call is not None:
            binding = Binding(call, "forbid")
            description = description or binding.description
            binding.declare_output()
            if binding.output_type is not None and derives_output:
                output_schema = binding.output_type.schema
            if given_input is None:
                input_schema = binding.input_schema()
                mirrored_arguments(input_schema)
                found += risks(input_schema)

        listed = dict(fields, name=name, description=description, input_schema=input_schema)
        entry = ToolEntry(name, name, dict(listed, output_schema=output_schema), binding)
        entry._compiled = {}
        if binding is not None and given_input is None:
            entry._derived_input = state_of(entry).listing["inputSchema"]
        if confirm is not None:
            entry.confirm = confirm
        if task:
            entry.task = task
        if app is not None:
            entry.app = app
        if visibility is not None:
            entry.visibility = visibility
        for risk in found:
            log.warning("Some clients will refuse the tool %r: %s", name, risk)
        self._store.put(entry)
        return entry


def _checked(schema: Mapping[str, Any]) -> JSONObject:
    plain: JSONObject = to_plain(dict(schema))
    check_schema(plain)
    return plain


def _checked_input(schema: Mapping[str, Any]) -> JSONObject:
    plain = {"type": "object", "properties": {}} | _checked(schema)
    if plain["type"] != "object":
        raise ValueError('A tool\'s input schema must have "type": "object"')
    mirrored_arguments(plain)
    return plain
