"""The client's methods."""

import asyncio
from collections.abc import Mapping
from typing import Any, Literal, Self

import anyio

from onmcp.client.component import ClientComponent
from onmcp.client.errors import private
from onmcp.client.reading import read
from onmcp.dispatch.loop import spawn
from onmcp.protocol import methods
from onmcp.protocol.codec import JSONObject, to_plain
from onmcp.protocol.errors import BadResult, InvalidParams
from onmcp.protocol.params import SEVERITY, LogLevel
from onmcp.protocol.results import (
    CompletionResult,
    InitializeResult,
    PromptResult,
    PromptsPage,
    ResourceResult,
    ResourcesPage,
    ResourceTemplatesPage,
    ToolResult,
    ToolsPage,
)
from onmcp.protocol.tasks import CANCEL_TASK, GET_TASK, Task


class AsyncMCPClient(ClientComponent):
    """A client for asyncio. The target is a URL, `app:NAME`, a command, an `MCPServer` or a `Transport`.

    Each method returns its result or raises `MCPError`. The first one to be called connects, and the client then
    belongs to that event loop.
    """

    async def __aenter__(self) -> Self:
        try:
            await self.initialize()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def initialize(self) -> InitializeResult:
        """Connect, unless connected already, and return what the server says about itself. It also undoes `close`.

        If a setting has changed since it connected, it closes that connection first.

        Raises:
            MCPError: The server cannot be reached, shares no revision with us, or was refused by `on_initialize`.
        """
        is_outdated = self._settings.is_changed and self._core.channel is not None
        if (self._core.is_closed or is_outdated) and not self._core.handlers.is_caller:
            if is_outdated:
                await self._core.close()
            self._renew()
        self._settings.destination.allow_sign_in()
        server = (await self._core.connect()).server
        assert server is not None
        return server

    async def close(self) -> None:
        """End the session, the subscriptions and the child process. Calls that are running raise."""
        with anyio.CancelScope(shield=True):
            await asyncio.shield(spawn(self._core.close()))

    async def ping(self) -> None:
        """Check that the server answers. 2026-07-28 has no ping, so its servers are sent `server/discover`.

        Raises:
            MCPError: It does not.
        """
        await self._calls.ping()

    async def list_resources(self, cursor: str | None = None) -> ResourcesPage:
        """The server's `.resources`, from all its pages. There are none if it lacks the method.

        Args:
            cursor: The page to begin at. None is the first.

        Raises:
            MCPError: A page failed, or the pages are endless or too large.
        """
        return await self._calls.list_all(methods.LIST_RESOURCES, "resources", cursor, self.on_list_resources)

    async def list_resource_templates(self, cursor: str | None = None) -> ResourceTemplatesPage:
        """The server's `.resource_templates`, from all its pages. See `list_resources`."""
        event = self.on_list_resource_templates
        return await self._calls.list_all(methods.LIST_TEMPLATES, "resourceTemplates", cursor, event)

    async def list_tools(self, cursor: str | None = None) -> ToolsPage:
        """The server's `.tools`, from all its pages. See `list_resources`."""
        return await self._calls.list_all(methods.LIST_TOOLS, "tools", cursor, self.on_list_tools)

    async def list_prompts(self, cursor: str | None = None) -> PromptsPage:
        """The server's `.prompts`, from all its pages. See `list_resources`."""
        return await self._calls.list_all(methods.LIST_PROMPTS, "prompts", cursor, self.on_list_prompts)

    async def request_resource(self, uri: str, *, timeout: float | None = None) -> ResourceResult:
        """Read a resource. Each of the result's `.contents` has `.text`, or `.data` as bytes.

        Args:
            uri: The resource's URI.
            timeout: Replaces the client's for this call. `math.inf` is no limit.

        Raises:
            ResourceNotFound: The server has no such resource.
            MCPError: The read failed in another way.
        """
        return await self._calls.call(methods.READ_RESOURCE, _plain({"uri": uri}), self.on_response_resource, timeout)

    async def request_tool(
        self, name: str, arguments: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> ToolResult:
        """Call a tool. Its own failure is a result with `is_error`. A call that may have run is never sent again.

        If the server makes the call a task, this follows it to its end. Giving up cancels the task.

        Args:
            name: The tool's name.
            arguments: Values that can be written as JSON, by name.
            timeout: Replaces the client's for this call. `math.inf` is no limit.

        Raises:
            ConnectionFailed: The connection broke. Unless this is a `NotDelivered`, the tool may have run.
            BadReply: The tool ran, but its structured content does not fit its output schema. `data` is the result.
            MCPError: The call failed in another way.
        """
        params = _plain({"name": name, "arguments": _members(arguments)})
        return await self._calls.call_tool(params, timeout)

    async def start_task(self, name: str, arguments: Mapping[str, Any] | None = None) -> Task:
        """Call a tool without waiting for its task. Any client of the same caller can come back with the `task_id`.

        A server may answer at once instead. The task has then completed, and its `task_id` is empty.

        Args:
            name: The tool's name.
            arguments: Values that can be written as JSON, by name.

        Raises:
            MCPError: As for `request_tool`.
        """
        return await self._calls.start_task(_plain({"name": name, "arguments": _members(arguments)}))

    async def get_task(self, task: Task | str) -> Task:
        """How a task, or the one with this id, stands now.

        Raises:
            InvalidParams: The server has no such task for this caller, or it has expired.
            MCPError: The request failed in another way.
        """
        if isinstance(task, Task) and not task.task_id:
            return task
        return read(Task, await self._core.request(GET_TASK.name, {"taskId": _id_of(task)}))

    async def wait_for_task(self, task: Task | str, *, timeout: float | None = None) -> ToolResult:
        """Follow a task to its tool's result, with `on_progress` and its questions. Giving up leaves it running.

        Args:
            task: The task, or its id.
            timeout: The seconds for which it may show no progress. None is no limit.

        Raises:
            RequestTimeout: That time, or the client's `total_timeout`, has passed.
            ClientError: The task was cancelled.
            BadReply: As for `request_tool`.
            MCPError: The task failed with this error, or the server has no such task.
        """
        return await self._calls.wait_for_task(task if isinstance(task, Task) else _id_of(task), timeout)

    async def cancel_task(self, task: Task | str) -> None:
        """Ask the server to cancel a task, or the one with this id. One that has ended stays as it is.

        Raises:
            InvalidParams: The server has no such task for this caller, or it has expired.
            MCPError: The request failed in another way.
        """
        if not isinstance(task, Task) or task.task_id:
            await self._core.request(CANCEL_TASK.name, {"taskId": _id_of(task)})

    async def request_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, *, timeout: float | None = None
    ) -> PromptResult:
        """Get a prompt's `.messages`.

        Args:
            name: The prompt's name.
            arguments: Texts, by name.
            timeout: Replaces the client's for this call. `math.inf` is no limit.

        Raises:
            MCPError: There is no such prompt, an argument is missing, or the request failed in another way.
        """
        params = _plain({"name": name, "arguments": _members(arguments)})
        return await self._calls.call(methods.GET_PROMPT, params, self.on_response_prompt, timeout)

    async def complete(
        self,
        ref_type: Literal["ref/prompt", "ref/resource"],
        ref_name: str,
        argument_name: str,
        argument_value: str,
        context: Mapping[str, str] | None = None,
    ) -> CompletionResult:
        """Get suggestions for an argument, in `.completion.values`.

        Args:
            ref_type: Whether the argument is a prompt's or a resource template's.
            ref_name: The prompt's name, or the URI template.
            argument_name: The argument to complete.
            argument_value: What has been typed of it.
            context: The other arguments that are known already.

        Raises:
            MCPError: The request failed.
        """
        params = {
            "ref": {"type": ref_type, "uri" if ref_type == "ref/resource" else "name": ref_name},
            "argument": {"name": argument_name, "value": argument_value},
            **({"context": {"arguments": dict(context)}} if context else {}),
        }
        return await self._calls.call(methods.COMPLETE, _plain(params), self.on_completion_complete)

    async def subscribe_resource(self, uri: str) -> None:
        """Have the changes of `uri` fire `on_resources_updated`, from now on and also after the server has restarted.

        Raises:
            MCPError: The server refused, or cannot be reached.
        """
        await self._core.watch_resource(str(uri))

    async def unsubscribe_resource(self, uri: str) -> None:
        """End the subscription to `uri`, if there is one.

        Raises:
            MCPError: The server refused. The subscription is not renewed even so.
        """
        await self._core.unsubscribe(str(uri))

    async def set_logging_level(self, level: LogLevel) -> None:
        """Have the server's log messages of this level and above fire `on_logging_message`.

        Args:
            level: "debug", "info", "notice", "warning", "error", "critical", "alert" or "emergency".

        Raises:
            ValueError: The level is none of those.
            MCPError: The server refused, or cannot be reached.
        """
        if level not in SEVERITY:
            raise ValueError(f"The log level is one of {', '.join(SEVERITY)}, not {level!r}")
        self._core.log_level = level
        await self._core.attempt(self._core.send_log_level, repeatable=True)

    async def request(
        self, method: str, params: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> JSONObject:
        """Send any request, and return its result as the server's JSON.

        Args:
            method: The JSON-RPC method.
            params: Values that can be written as JSON, by name.
            timeout: Replaces the client's for this call. `math.inf` is no limit.

        Raises:
            MCPError: The server answered with an error, or the request failed in another way.
        """
        return await self._calls.request(method, _plain(_members(params)), timeout)


def _id_of(task: Task | str) -> str:
    if not isinstance(task, Task | str):
        raise TypeError(f"Give a Task or its id, not a {type(task).__name__}")
    if not (id := task if isinstance(task, str) else task.task_id):
        raise private(InvalidParams("The task's id is empty, since the server answered at once. Give the Task itself"))
    return id


def _plain(params: JSONObject) -> JSONObject:
    try:
        plain: JSONObject = to_plain(params)
    except BadResult as error:
        raise private(InvalidParams(f"The arguments cannot be written as JSON: {error.__cause__ or error}")) from None
    return plain


def _members(given: Mapping[str, Any] | None) -> JSONObject:
    if given and isinstance(given, str | bytes):
        raise TypeError("Arguments and params are a dict, not JSON text; put json.loads(...) around it")
    return dict(given or {})
