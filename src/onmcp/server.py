"""The component that applications use."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack, cast

from onmcp.catalog.base import Catalog, store_of
from onmcp.catalog.directory import Directory
from onmcp.dispatch import Dispatcher, ThreadPool
from onmcp.engine.changes import Change, Notifier
from onmcp.engine.core import Engine
from onmcp.engine.lifespan import LifespanFunction
from onmcp.engine.request import is_wanted, log_message
from onmcp.engine.session import Session
from onmcp.engine.sessions import Sessions
from onmcp.events import Event
from onmcp.extensions.bundled import Bundled
from onmcp.features.chain import Chain
from onmcp.features.completion import Completion
from onmcp.features.component import ServerComponent
from onmcp.features.extensions import Extensions
from onmcp.features.lifecycle import Lifecycle
from onmcp.features.listings import Listings
from onmcp.features.methods import Methods
from onmcp.features.prompts import Prompts
from onmcp.features.resources import Reading
from onmcp.features.subscriptions import Subscriptions
from onmcp.features.tools import Tools
from onmcp.hosts.http.events import HTTPEvents
from onmcp.hosts.http.host import HTTPHost, HTTPSettings
from onmcp.hosts.http.routes import HTTPRoute, RouteHandler, Routes
from onmcp.hosts.stdio import StdioHost
from onmcp.module import Errors, MCPModule
from onmcp.options import Authentication, Options
from onmcp.protocol.listings import Icon
from onmcp.protocol.params import LogLevel
from onmcp.spelling import Fixed

if TYPE_CHECKING:
    from onmcp.extensions.tasks import TaskList, Tasks
    from onmcp.features.asking.push import ElicitationRequest, SamplingRequest
    from onmcp.hosts.http.asgi import ASGIApp

H = TypeVar("H", bound=RouteHandler)

_CHECK_OUTSIDE = "Put the check on the server that clients call, and give include() scopes"


class MCPServer(MCPModule, ServerComponent, HTTPEvents):
    """An MCP server: a module with sessions and options. It opens nothing itself: give it to a host, or call `run`.

    Args:
        name: What clients call it.
        version: The application's version.
        title: A name for people to read.
        instructions: Advice for the client's model on using it.
        options: Its settings, limits and checks. By default they are safe for use on one machine.
        dispatcher: Where `def` handlers run. By default on a pool of threads.
        description: What it is for, for people to read.
        icons: Pictures that a client may show for it.
        lifespan: A function of this component that gives a context manager, plain or async. It is entered before the
            first request and left after the last. What it yields is `state`.
        errors: An exception class, or several, whose text clients may read, as with `ToolError`.
    """

    http_routes = Fixed[Routes]()
    """What `route` has added, for the hosts that serve HTTP."""
    sessions = Fixed[Sessions]()
    """The open sessions: each connection, and each HTTP client older than 2026-07-28."""

    def __init__(
        self,
        name: str = "onmcp",
        version: str = "0",
        title: str | None = None,
        instructions: str | None = None,
        options: Options | None = None,
        dispatcher: Dispatcher | None = None,
        *,
        description: str | None = None,
        icons: list[Icon] | None = None,
        lifespan: LifespanFunction | None = None,
        errors: Errors = (),
    ) -> None:
        self.version, self.title, self.instructions = version, title, instructions
        self.description, self.icons = description, icons
        self.options = options or Options.model_construct()  # defaults need no validator, which is slow to build
        self.observer_backlog.limits = self.options.limits
        self.dispatcher = dispatcher or ThreadPool()
        super().__init__(name, lifespan=lifespan, errors=errors)
        catalogs: list[Catalog[Any]] = [self.resources, self.resource_templates, self.tools, self.prompts, self.methods]
        for catalog in catalogs:
            store_of(catalog).default_dispatcher = lambda: self.dispatcher
        self.mcp_directory = Directory(self._node)
        self._changes = Notifier(self.mcp_directory, self.options)
        self.mcp_engine = Engine(self, self._changes)
        self.sessions = self.mcp_engine.sessions
        self.http_routes = Routes()
        self.mcp_extensions = Extensions(self._node, self.mcp_engine.router)
        for feature in (Lifecycle, Completion, Subscriptions):
            feature(self)
        Listings(self, self._node)
        chain = Chain(self)
        for answering in (Reading, Tools, Prompts):
            answering(self, chain)
        Methods(self, self._node)
        self._bundled = Bundled(self, self._node)

    def dispatcher_for(self, event: Event[...]) -> Dispatcher:
        """The server's dispatcher."""
        return self.dispatcher

    def route(self, path: str, methods: Iterable[str] = ("GET",), public: bool = False) -> Callable[[H], H]:
        """Serve a path beside the MCP endpoint with the decorated handler of `(HTTPRequest, HTTPResponse)`.

        Args:
            path: Such as `/healthz`. A segment like `{id}` matches any, and is in `request.path_params`.
            methods: The HTTP methods that it answers. GET includes HEAD.
            public: Skips authentication, and accepts a Host that is missing or an IP address. Other checks still apply.

        Raises:
            ValueError: The path or a method is malformed, or has a route already.
            TypeError: The handler does not take a request and a response.
        """
        route = HTTPRoute(path, methods, public, lambda: self.dispatcher)

        def add(handler: H) -> H:
            route.on_route.connect(handler)
            self.http_routes.add(route)
            return handler

        return add

    def expose_resources_as_tools(self) -> None:
        """Add `list_resources` and `read_resource`, for clients that only call tools."""
        from onmcp.features.resource_tools import add_resource_tools

        add_resource_tools(self.tools)

    def expose_tasks_as_tools(self) -> None:
        """Give clients without the tasks extension `{"task_id": ...}` at once, and add `get_task` and `cancel_task`.

        Raises:
            ValueError: There is a tool with one of those names already.
        """
        tasks_of(self).expose_as_tools(self.tools)

    @cached_property
    def tasks(self) -> "TaskList":
        """This process's tasks, running or kept. Iterate over it, or use its `get` and `cancel`."""
        from onmcp.extensions.tasks import TaskList

        return TaskList(self)

    def send_log_message(
        self,
        level: LogLevel,
        logger: str | None,
        data: Any,
        *,
        session: Session | str | None = None,
        broadcast: bool = False,
    ) -> None:
        """Send clients a log message outside a request. 2026-07-28 clients receive only `request.log`.

        Args:
            level: From `debug` to `emergency`, as in syslog. Each session has its own threshold.
            logger: The name of the part of the application that speaks.
            data: Text, or any JSON value.
            session: The one session to tell, or its id. An id that names none, the empty one too, reaches nobody.
            broadcast: Confirms that every session is meant, on a server with authentication.

        Raises:
            ValueError: There is no such level, or callers differ and neither keyword says which are meant.
        """
        is_wanted(level, None)
        if session is None and not broadcast and self.authenticates:
            raise ValueError("With authentication on, callers differ: give session=, or broadcast=True to reach all")
        if not isinstance(session, Session | str | None):
            raise TypeError(f"session= is a Session or its id, not a {type(session).__name__}")
        message = log_message(level, logger, data)
        named = self.sessions.get(session) if isinstance(session, str) else session
        for each in self.sessions if session is None else [named] if named else []:
            if each.agreed is not None and each.channel is not None and is_wanted(level, each.channel.log_level):
                each.channel.outbox.offer(message)

    def request_roots_list(self, session_id: str) -> bool:
        """Ask a session for its folders. It answers in `on_response_roots_list`. False if it cannot be asked."""
        from onmcp.features.asking.push import RootsRequest, push

        return push(self.sessions.get(session_id), RootsRequest(), self.on_response_roots_list)

    def request_sampling_create_message(self, session_id: str, request: "SamplingRequest") -> bool:
        """Ask a session's model. It answers in `on_response_sampling_create_message`. False if it cannot be asked."""
        from onmcp.features.asking.push import push

        return push(self.sessions.get(session_id), request, self.on_response_sampling_create_message)

    def request_elicitation_create(self, session_id: str, request: "ElicitationRequest") -> bool:
        """Ask a session's user, who answers in `on_response_elicitation_create`. False if it cannot be asked."""
        from onmcp.features.asking.push import push

        return push(self.sessions.get(session_id), request, self.on_response_elicitation_create)

    def run(self, transport: Literal["stdio", "http"] = "stdio", **settings: Unpack[HTTPSettings]) -> None:
        """Serve until the client leaves (stdio), or the process gets Ctrl-C, Ctrl-Break or SIGTERM."""
        if transport == "http":
            HTTPHost(self, **settings).run()
        elif transport == "stdio" and not settings:
            StdioHost(self).run()
        else:
            raise ValueError('Use run() for stdio, or run("http", port=...)')

    @cached_property
    def asgi(self) -> "ASGIApp":
        """An ASGI application that answers at any path."""
        from onmcp.hosts.http.asgi import ASGIApp

        return ASGIApp(self)

    def mount(self, app: Any, path: str = "/mcp") -> None:
        """Serve at `path` of a Starlette or FastAPI application or router, under its prefix and dependencies."""
        if isinstance(app, MCPModule):
            raise TypeError("mount() takes a web application; for a module, use include(module, prefix=...)")
        from onmcp.hosts.http.mounting import mount

        mount(app, path, self.asgi, self.http_routes)

    def _announce(self, change: Change) -> None:
        super()._announce(change)
        if change.uri is None:
            self._changes.list_changed(change.kind, change.scopes)
        else:
            self._changes.resource_updated(change.uri, change.scopes)

    def _check_inclusion(self) -> None:
        if self.authenticates:
            raise ValueError(f"{self.name!r} has an authentication check, which would not apply. {_CHECK_OUTSIDE}")
        self.options.authentication.watchers.add(self._refuse_check)
        if self._refuse_check not in self.on_authenticate.before_connect:
            self.on_authenticate.before_connect.append(self._refuse_check)

    def _refuse_check(self, settings: Authentication | None = None) -> None:
        if (settings is None or settings.has_checks) and (holder := next(iter(self._node.parents), None)):
            raise ValueError(f"{holder} includes {self.name!r}, so its check would not apply there. {_CHECK_OUTSIDE}")


def tasks_of(server: MCPServer) -> "Tasks":
    """The server's tasks extension. From now on the server has its methods, even while no tool runs as a task."""
    return cast("Tasks", server._bundled.get("tasks"))
