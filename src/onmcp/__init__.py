"""Model Context Protocol servers as components: catalogs, events and typed responses."""

from importlib import import_module
from typing import TYPE_CHECKING

from onmcp.collector import making_lasting_objects

with making_lasting_objects():  # collecting among these would take a fifteenth of a server's start
    from onmcp.catalog.entry import Entry, Inclusion
    from onmcp.catalog.prompts import PromptEntry, PromptsList
    from onmcp.catalog.resource_templates import ResourceTemplatesList, TemplateEntry
    from onmcp.catalog.resources import ResourceEntry
    from onmcp.catalog.source import Changes, Source
    from onmcp.catalog.tools import ToolEntry, ToolsList
    from onmcp.engine.call import Call, current_request
    from onmcp.engine.request import (
        CompletionRequest,
        InitializeRequest,
        ListRequest,
        PromptRequest,
        Request,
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
    from onmcp.events import Component, Event, event
    from onmcp.extension import Extension
    from onmcp.features.confirmation import Confirmation
    from onmcp.hosts.base import Host, Service
    from onmcp.hosts.connection import Connection
    from onmcp.hosts.http.host import HTTPHost
    from onmcp.hosts.http.messages import HTTPRequest, HTTPResponse
    from onmcp.hosts.stdio import StdioHost
    from onmcp.hosts.wire import WireMessage
    from onmcp.marks import prompt, resource, tool
    from onmcp.module import MCPModule
    from onmcp.options import Options, Principal
    from onmcp.protocol.content import (
        AudioContent,
        BlobContents,
        EmbeddedResource,
        ImageContent,
        PromptMessage,
        ResourceLink,
        TextContent,
        TextContents,
        link,
    )
    from onmcp.protocol.errors import InvalidParams, MCPError, ResourceNotFound, ToolError
    from onmcp.protocol.listings import Annotations, Icon, Resource, ToolAnnotations
    from onmcp.protocol.methods import Method, Notification
    from onmcp.protocol.params import CancelledNotification, Params, ProgressNotification
    from onmcp.protocol.results import Result, ToolResult
    from onmcp.protocol.schema import Schema
    from onmcp.resources_list import ResourcesList
    from onmcp.server import MCPServer

if TYPE_CHECKING:
    from onmcp.client import AsyncMCPClient, MCPClient
    from onmcp.engine.detached import DetachedCall
    from onmcp.features.asking.push import (
        ElicitationRequest,
        ElicitationResponse,
        RootsRequest,
        RootsResponse,
        SamplingRequest,
        SamplingResponse,
    )
    from onmcp.freezing import freeze_support
    from onmcp.hosts.app import AppHost
    from onmcp.protocol.questions import SamplingMessage
else:
    _LOADED_ON_FIRST_USE = {  # so that a server which needs none of them starts sooner
        "client": ("AsyncMCPClient", "MCPClient"),
        "engine.detached": ("DetachedCall",),
        "features.asking.push": (
            *("ElicitationRequest", "ElicitationResponse", "RootsRequest", "RootsResponse"),
            *("SamplingRequest", "SamplingResponse"),
        ),
        "freezing": ("freeze_support",),
        "hosts.app": ("AppHost",),
        "protocol.questions": ("SamplingMessage",),
    }

    def __getattr__(name):
        for module, names in _LOADED_ON_FIRST_USE.items():
            if name in names:
                return getattr(import_module(f"onmcp.{module}"), name)
        raise AttributeError(f"module 'onmcp' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "Annotations",
    "AppHost",
    "AsyncMCPClient",
    "AudioContent",
    "BlobContents",
    "Call",
    "CancelledNotification",
    "Changes",
    "CompletionRequest",
    "CompletionResponse",
    "Component",
    "Confirmation",
    "Connection",
    "DetachedCall",
    "ElicitationRequest",
    "ElicitationResponse",
    "EmbeddedResource",
    "Entry",
    "Event",
    "Extension",
    "HTTPHost",
    "HTTPRequest",
    "HTTPResponse",
    "Host",
    "Icon",
    "ImageContent",
    "Inclusion",
    "InitializeRequest",
    "InitializeResponse",
    "InvalidParams",
    "ListRequest",
    "MCPClient",
    "MCPError",
    "MCPModule",
    "MCPServer",
    "Method",
    "Notification",
    "Options",
    "Params",
    "Principal",
    "ProgressNotification",
    "PromptEntry",
    "PromptMessage",
    "PromptRequest",
    "PromptResponse",
    "PromptsList",
    "PromptsListResponse",
    "Request",
    "Resource",
    "ResourceEntry",
    "ResourceLink",
    "ResourceNotFound",
    "ResourceRequest",
    "ResourceResponse",
    "ResourceTemplatesList",
    "ResourceTemplatesListResponse",
    "ResourcesList",
    "ResourcesListResponse",
    "Response",
    "Result",
    "RootsRequest",
    "RootsResponse",
    "SamplingMessage",
    "SamplingRequest",
    "SamplingResponse",
    "Schema",
    "Service",
    "Session",
    "SetLevelRequest",
    "Source",
    "StdioHost",
    "TemplateEntry",
    "TextContent",
    "TextContents",
    "ToolAnnotations",
    "ToolEntry",
    "ToolError",
    "ToolRequest",
    "ToolResponse",
    "ToolResult",
    "ToolsList",
    "ToolsListResponse",
    "WireMessage",
    "current_request",
    "event",
    "freeze_support",
    "link",
    "prompt",
    "resource",
    "tool",
]
