"""The state of one request, from its arrival to its reply."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterator
from concurrent.futures import Future
from contextlib import closing
from copy import copy
from typing import Any, Generic

from onmcp.catalog.entry import Offer, Path
from onmcp.catalog.tree import prefix_of
from onmcp.dispatch.base import Dispatcher, current_caller
from onmcp.engine.cancellable import Cancellable
from onmcp.engine.lifespan import keep_for
from onmcp.engine.link import Link
from onmcp.engine.request import Request
from onmcp.engine.response import Draft, Response
from onmcp.engine.session import Session
from onmcp.events import Event
from onmcp.protocol.codec import JSONObject, to_plain
from onmcp.protocol.errors import MCPError
from onmcp.protocol.methods import ParamsT, ResultT
from onmcp.protocol.model import Model
from onmcp.protocol.params import CallParams, CompletionParams
from onmcp.protocol.revisions import NEWEST_WITH_HANDSHAKE, Revision


class Call(Cancellable, Generic[ParamsT, ResultT]):
    """One request as the engine and the features see it. It owns the `request` and `response` that handlers get."""

    request: Request[ParamsT]
    """What handlers are told of it."""
    params: ParamsT
    """Set once they have been validated."""
    outer: "Call[Any, Any] | None" = None
    """The request on whose behalf this one is made."""
    offer: Offer[Any] | None = None
    """What the request was matched to. It holds still, even if the entry is edited or removed meanwhile."""
    page_size: int | None = None
    """Overrides `options.page_size`."""
    is_opening = False
    """Whether the method is served before the session is ready."""
    forecast_key: Hashable = None
    """Under which name the host's memory learns the size of the reply."""

    def __init__(self, link: Link, message: JSONObject, size: int) -> None:
        self.link = link
        self.message = message
        self.session = session = link.session
        self.id = message["id"]
        self.method = message["method"]
        self.size = size
        """The bytes that an observer of this request keeps alive."""
        self.revision = session.agreed or NEWEST_WITH_HANDSHAKE
        self.path: Path = ()
        """The way from the server to the module that it is for."""
        self.stops_in_modules = False
        """Whether any module on that way has more to do than hold entries."""
        self.draft = draft = Draft()
        self.request = Request(message, link)
        self.response: Response[ResultT] = Response(draft)

    def speak(self, revision: Revision, capabilities: JSONObject) -> None:
        """Settle which revision the request speaks, and what its client can do."""
        self.revision, request = revision, self.request
        request.protocol_version, request.client_capabilities = revision.version, capabilities

    def match(self, offer: Offer[Any]) -> None:
        """Settle which entry the request is for."""
        self.offer, self.request.entry = offer, offer.entry
        if offer.path or self.path:
            self.enter(offer.path)

    def enter(self, path: Path) -> None:
        """Settle which module the request is for."""
        self.path, self.request.module = path, path[-1].module if path else self.session.server
        self.stops_in_modules = False
        for step in path:
            self.stops_in_modules |= step.module.sees_requests

    def may_read(self, uri: str) -> bool:
        """Whether the caller has the scopes that a URI needs. Any thread may ask."""
        granted = self.link.granted
        return granted is None or self.session.server.mcp_directory.locate(uri, granted).scopes <= granted

    def with_room(self, dispatcher: Dispatcher, at_least: int, work: Coroutine[Any, Any, None]) -> Awaitable[None]:
        """`work`, held back until the host has memory for a reply that may be large. The host learns from the reply."""
        self.forecast_key = key = (self.method, self.offer and self.offer.key)
        is_small = not at_least and self.link.load.memory.forecasts.get(key) == 0
        return work if is_small else self._once_admitted(dispatcher, at_least, work)

    def answer(self, result: Model | JSONObject) -> None:
        """Reply with a result of any type, in place of the method's own. Its `resultType` tells the client which."""
        self.draft.put(to_plain(result.to_wire() if isinstance(result, Model) else result))

    async def fire(self, event: Event[Session, Request[ParamsT], Response[ResultT]]) -> None:
        """Run an event's handlers for this request, and raise the error that any of them has set.

        After one of the server's events, the same event fires on each module on the way to the entry.
        """
        in_modules = self.stops_in_modules and self._is_shared(event) and self.is_heard_inside(event)
        if event.handlers or in_modules:
            if (preparing := self.preparing()) is not None:
                await preparing
            await event.fire_until(self.has_failed, self.session, self.request, self.response)
            if in_modules:
                await self.fire_in_modules(event, self.has_failed, self.response)
            if self.response.error is not None:
                raise self.response.error

    async def fire_inwards(self, event: Event[...], stop: Callable[[], bool], subject: object) -> None:
        """Run the handlers of the server's event and then of the modules', until one makes `stop()` true.

        They get the session, the request and then `subject`.
        """
        await event.fire_until(stop, self.session, self.request, subject)
        await self.fire_in_modules(event, stop, subject)

    async def fire_in_modules(self, event: Event[...], stop: Callable[[], bool], subject: object) -> None:
        """The modules' part of `fire_inwards`."""
        for depth, own in self._module_events(event):
            if stop():
                break
            self._name(self.params, depth)
            try:
                await own.fire_until(stop, self.session, self.request, subject)
            finally:
                self._name(self.params, 0)

    def notify(self, event: Event[...]) -> list[Future[None]]:
        """Start the observers of one of the server's events, and those of the modules on the way to the entry.

        Returns:
            A future for each event that has observers, which is done when they have finished.
        """
        if self.path:
            self._name(self.params, 0)
        observations: list[Future[None]] = []
        if event.handlers:
            observations.append(observation := event.notify(self.session, self.request, self.response))
            if self.stops_in_modules:
                keep_for(self.path, observation)
        for depth, own in self._module_events(event) if self.path else ():
            request = copy(self.request)  # observers run side by side, and each knows the entry by another name
            request.params = params = copy(self.params)
            if isinstance(params, CompletionParams):
                params.ref = copy(params.ref)
            self._name(params, depth)
            backlog = self.session.server.observer_backlog
            observations.append(observation := own.notify_in(backlog, self.session, request, self.response))
            keep_for(self.path, observation)
        return observations

    def is_heard_inside(self, event: Event[...]) -> bool:
        """Whether a module on the way to the entry has a handler for its own form of the server's event."""
        name = event.name
        for step in self.path:  # noqa: SIM110 - a generator would cost more than the rest
            if getattr(step.module, name).handlers:
                return True
        return False

    def obey_status(self) -> None:
        """Raise if a handler has set a failing `http_status`. Before there is a result, that can only mean "no"."""
        if (status := self.response.http_status) is not None and status >= 400:
            raise MCPError(status, "The request was refused")

    def has_failed(self) -> bool:
        """Whether a handler has set `response.error`."""
        return self.response.error is not None

    def is_interrupted(self) -> bool:
        """Whether a handler has failed or has asked the client, so that the next must not run."""
        return self.response.error is not None or (self.draft.questionnaire is not None and self.draft.has_asked())

    def preparing(self) -> asyncio.Future[None] | None:
        """`on_session_new`, while it runs. Handlers wait for it, since they may need what it puts in the session."""
        channel = self.session.channel
        if channel is None or channel.preparing is None or channel.preparing.done() or self.is_opening:
            return None
        return asyncio.wrap_future(channel.preparing)

    async def _once_admitted(self, dispatcher: Dispatcher, at_least: int, work: Coroutine[Any, Any, None]) -> None:
        self.queued_for = dispatcher
        with closing(work):  # it never starts if the request is refused or cancelled first
            async with self.link.load.memory.admission(self.forecast_key, self.caller, at_least):
                self.queued_for = None
                await work

    def _is_shared(self, event: Event[...]) -> bool:
        """Whether it is one of the server's events that modules have too, and not one that an extension declares."""
        owners = (step.module for step in self.path)
        return getattr(self.session.server, event.name, None) is event and all(
            hasattr(each, event.name) for each in owners
        )

    def _module_events(self, event: Event[...]) -> Iterator[tuple[int, Event[...]]]:
        for depth, step in enumerate(self.path, 1):
            if (own := getattr(step.module, event.name)).handlers:
                yield depth, own

    def _name(self, params: object, depth: int) -> None:
        """Have the params name a tool or a prompt as the module at this depth knows it."""
        if self.offer is not None:
            name = self.offer.key.removeprefix(prefix_of(self.path[:depth]))
            if isinstance(params, CallParams):
                params.rename(name)
            elif isinstance(params, CompletionParams) and params.ref.type == "ref/prompt":
                params.ref.name = name


def current_call() -> Call[Any, Any] | None:
    """The request on whose behalf this code runs, if any."""
    caller = current_caller.get()
    return caller if isinstance(caller, Call) else None


def own_call() -> Call[Any, Any]:
    """`current_call`, for code that only a request runs. Raises LookupError elsewhere."""
    if (call := current_call()) is None:
        raise LookupError("No request is being served here. Give a thread of your own contextvars.copy_context()")
    return call


def current_request() -> Request:
    """The request that is being served. It works anywhere below a handler, on whichever thread runs that.

    Raises:
        LookupError: This code does not run for a request.
    """
    return own_call().request
