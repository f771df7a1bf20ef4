"""`tools/call`."""

from functools import cached_property, partial
from typing import TYPE_CHECKING

from onmcp.catalog.returns import store_tool_value
from onmcp.catalog.tools import ToolEntry
from onmcp.engine.call import Call
from onmcp.features.chain import Chain, permitted
from onmcp.features.component import ServerComponent
from onmcp.protocol import methods
from onmcp.protocol.errors import BadResult, InvalidArguments, InvalidParams, MCPError, ToolError, Unexpected
from onmcp.protocol.params import CallParams
from onmcp.protocol.results import ToolResult

if TYPE_CHECKING:
    from onmcp.features.asking.confirming import Confirming


class Tools:
    """Calling a tool."""

    def __init__(self, server: ServerComponent, chain: Chain) -> None:
        self._server, self._chain, self._event = server, chain, server.on_request_tool
        self._directory, self._options = server.mcp_directory, server.options
        server.mcp_engine.router.add(methods.CALL_TOOL, self._call, match=self._match, on_error=_tell_the_model)

    def _match(self, call: Call[CallParams, ToolResult]) -> None:
        params = call.params
        tool = permitted(self._server, call, self._directory.tool(params.name))
        if tool is None:
            raise InvalidParams(f"Unknown tool: {params.name[:200]}")
        if call.revision.mirrors_in_headers and (mirrored := tool.mirrored_arguments):
            call.link.verify_arguments(mirrored, params.arguments)
        params.resolve(tool.read_arguments(params.arguments, self._options.strict_arguments))

    async def _call(self, call: Call[CallParams, ToolResult]) -> None:
        offer = call.offer
        assert offer is not None
        tool: ToolEntry = offer.entry
        store = partial(store_tool_value, tool, None if offer.binding is None else offer.binding.output_type)
        event, blank = self._event, ToolResult.empty()
        if (wording := tool.confirm_text) is None:
            result = await self._chain.fill(call, event, blank, store)
        else:
            with self._confirming.gate(call, wording) as confirm:
                result = await self._chain.fill(call, event, blank, store, confirm=confirm)
        if result is None:
            return
        if offer.binding is None and not result.filled:
            raise BadResult(f"No handler answered the tool {tool.name}")
        tool.finish_result(result, wrap=call.revision.wraps_output)

    @cached_property
    def _confirming(self) -> "Confirming":
        from onmcp.features.asking.confirming import Confirming

        return Confirming(self._server)


def _tell_the_model(call: Call[CallParams, ToolResult], error: MCPError) -> MCPError | None:
    """A tool's own failure is a result, so that the model reads it and can try something else."""
    if isinstance(error, Unexpected):
        error = call.response.error = ToolError(error.message)
    is_too_old = isinstance(error, InvalidArguments) and not call.revision.argument_faults_are_results
    if is_too_old or not isinstance(error, ToolError):
        return error
    call.draft.put({"content": [{"type": "text", "text": error.message}], "isError": True})
    return None
