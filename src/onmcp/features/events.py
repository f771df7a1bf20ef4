"""The events that the built-in features fire."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from onmcp.engine.events import RequestEvents, ServerEvents
from onmcp.engine.refusals import check_handler_value, raise_refusal
from onmcp.engine.request import (
    CompletionRequest,
    InitializeRequest,
    ListRequest,
    PromptRequest,
    ResourceRequest,
    SetLevelRequest,
    ToolRequest,
)
from onmcp.engine.response import (
    CompletionResponse,
    InitializeResponse,
    PromptResponse,
    PromptsListResponse,
    ResourceResponse,
    ResourcesListResponse,
    ResourceTemplatesListResponse,
    Response,
    ToolResponse,
    ToolsListResponse,
)
from onmcp.engine.session import Session
from onmcp.events import NOTHING, event
from onmcp.features.confirmation import Confirmation, check_confirm_value
from onmcp.protocol.params import CancelledNotification, ProgressNotification

if TYPE_CHECKING:
    from onmcp.features.asking.push import (
        ElicitationRequest,
        ElicitationResponse,
        RootsRequest,
        RootsResponse,
        SamplingRequest,
        SamplingResponse,
    )


class EntryEvents(RequestEvents):
    """The events of requests for a catalog's entries."""

    def do_request_resource(self, session: Session, request: ResourceRequest, response: ResourceResponse, /) -> Any:
        """A resource is read."""
        return NOTHING

    def do_request_tool(self, session: Session, request: ToolRequest, response: ToolResponse, /) -> Any:
        """A tool is called, with valid arguments."""
        return NOTHING

    def do_confirm(self, session: Session, request: ToolRequest, question: Confirmation, /) -> Any:
        """A tool with `confirm=` is called. Call `question.accept()` or `.decline()`, now or later."""
        return NOTHING

    def do_request_prompt(self, session: Session, request: PromptRequest, response: PromptResponse, /) -> Any:
        """A prompt is requested."""
        return NOTHING

    def do_request_resources_list(
        self, session: Session, request: ListRequest, response: ResourcesListResponse, /
    ) -> Any:
        """A page of resources is about to be sent. Editing it does not change the catalog."""
        return NOTHING

    def do_request_resource_templates_list(
        self, session: Session, request: ListRequest, response: ResourceTemplatesListResponse, /
    ) -> Any:
        """A page of templates is about to be sent."""
        return NOTHING

    def do_request_tools_list(self, session: Session, request: ListRequest, response: ToolsListResponse, /) -> Any:
        """A page of tools is about to be sent."""
        return NOTHING

    def do_request_prompts_list(self, session: Session, request: ListRequest, response: PromptsListResponse, /) -> Any:
        """A page of prompts is about to be sent."""
        return NOTHING

    def do_resource_subscribe(self, session: Session, request: ResourceRequest, response: Response, /) -> Any:
        """A client wants to watch a URI. Raise to refuse."""
        return NOTHING

    def do_resource_unsubscribe(self, session: Session, request: ResourceRequest, response: Response, /) -> Any:
        """A client stops watching a URI."""
        return NOTHING

    def do_completion_complete(
        self, session: Session, request: CompletionRequest, response: CompletionResponse, /
    ) -> Any:
        """A client wants suggestions for an argument or a variable."""
        return NOTHING

    on_request_resource = event(do_request_resource, check_returned=check_handler_value)
    """A resource is read. Handlers take `(session, request, response)`."""
    on_request_tool = event(do_request_tool, check_returned=check_handler_value)
    """A tool is called, with valid arguments. Handlers take `(session, request, response)`."""
    on_confirm = event(do_confirm, check_returned=check_confirm_value)
    """A tool with `confirm=` is called. Handlers take `(session, request, question)`.

    Call `question.accept()` or `.decline()`, at once or later, from any thread.
    """
    on_request_prompt = event(do_request_prompt, check_returned=check_handler_value)
    """A prompt is requested. Handlers take `(session, request, response)`."""
    on_request_resources_list = event(do_request_resources_list)
    """A page of resources is about to be sent. Editing it does not change the catalog.

    Handlers take `(session, request, response)`.
    """
    on_request_resource_templates_list = event(do_request_resource_templates_list)
    """A page of templates is about to be sent. Handlers take `(session, request, response)`."""
    on_request_tools_list = event(do_request_tools_list)
    """A page of tools is about to be sent. Handlers take `(session, request, response)`."""
    on_request_prompts_list = event(do_request_prompts_list)
    """A page of prompts is about to be sent. Handlers take `(session, request, response)`."""
    on_resource_subscribe = event(do_resource_subscribe, check_returned=partial(raise_refusal, "on_resource_subscribe"))
    """A client wants to watch a URI. Raise to refuse. Handlers take `(session, request, response)`."""
    on_resource_unsubscribe = event(do_resource_unsubscribe)
    """A client stops watching a URI. Handlers take `(session, request, response)`."""
    on_completion_complete = event(do_completion_complete)
    """A client wants suggestions for an argument or a variable. Handlers take `(session, request, response)`."""


class ConversationEvents(ServerEvents):
    """The events of the handshake, and of what a client says outside a request."""

    def do_initialize(self, request: InitializeRequest, response: InitializeResponse, /) -> Any:
        """A client opens with `initialize` or `server/discover`. `response.result` holds what it will be told."""
        return NOTHING

    def do_logging_set_level(self, session: Session, request: SetLevelRequest, response: Response, /) -> Any:
        """An older client chooses its log level."""
        return NOTHING

    def do_progress(self, session: Session, notification: ProgressNotification, /) -> Any:
        """A client reports progress on a question."""
        return NOTHING

    def do_cancelled(self, session: Session, notification: CancelledNotification, /) -> Any:
        """A client cancelled a request."""
        return NOTHING

    def do_response_roots_list(self, session: Session, request: RootsRequest, response: RootsResponse, /) -> Any:
        """The answer to `request_roots_list`."""
        return NOTHING

    def do_response_sampling_create_message(
        self, session: Session, request: SamplingRequest, response: SamplingResponse, /
    ) -> Any:
        """The answer to `request_sampling_create_message`."""
        return NOTHING

    def do_response_elicitation_create(
        self, session: Session, request: ElicitationRequest, response: ElicitationResponse, /
    ) -> Any:
        """The answer to `request_elicitation_create`."""
        return NOTHING

    on_initialize = event(do_initialize, check_returned=partial(raise_refusal, "on_initialize"))
    """A client opens with `initialize` or `server/discover`. `response.result` holds what it will be told.

    Handlers take `(request, response)`. A 2026-07-28 client may skip this, so keep clients out with `on_request`.
    """
    on_logging_set_level = event(do_logging_set_level)
    """An older client chooses its log level. Handlers take `(session, request, response)`."""
    on_progress = event(do_progress)
    """A client reports progress on a question. Handlers take `(session, notification)`."""
    on_cancelled = event(do_cancelled)
    """A client cancelled a request. Handlers take `(session, notification)`."""
    on_response_roots_list = event(do_response_roots_list)
    """The answer to `request_roots_list`. Handlers take `(session, request, response)`."""
    on_response_sampling_create_message = event(do_response_sampling_create_message)
    """The answer to `request_sampling_create_message`. Handlers take `(session, request, response)`."""
    on_response_elicitation_create = event(do_response_elicitation_create)
    """The answer to `request_elicitation_create`. Handlers take `(session, request, response)`."""
