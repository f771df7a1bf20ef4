"""The application's own JSON-RPC methods and notifications. They are entries, so they come and go with a module."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypedDict, Unpack

from pydantic import model_validator

from onmcp.catalog.base import Catalog
from onmcp.catalog.binding import Binding
from onmcp.catalog.entry import Entry, Offer, unknown_keyword
from onmcp.catalog.marked import heeding_marks
from onmcp.catalog.output import OutputType
from onmcp.catalog.store import Offers
from onmcp.catalog.tree import Consumer, Node
from onmcp.dispatch.base import Dispatcher, log
from onmcp.engine.call import Call
from onmcp.engine.lifespan import admit
from onmcp.engine.router import NotificationRoute, Route
from onmcp.engine.session import Session
from onmcp.features.chain import permitted
from onmcp.features.component import ServerComponent, dispatcher_of
from onmcp.protocol.codec import JSONObject, to_plain
from onmcp.protocol.errors import BadResult, InvalidArguments, no_such_method
from onmcp.protocol.methods import METHODS, Method, Notification
from onmcp.protocol.model import Model
from onmcp.protocol.params import Params
from onmcp.protocol.results import Result
from onmcp.protocol.revisions import SUPPORTED


class NotificationFields(TypedDict, total=False):
    """The keywords of `@server.notification`."""

    scopes: Iterable[str] | str
    dispatcher: Dispatcher | None
    tags: Iterable[str] | str
    enabled: bool


class MethodFields(NotificationFields, total=False):
    """The keywords of `methods.add` and `@server.method`."""

    mirrored: str | None
    revisions: Iterable[str]


class MethodParams(Params):
    """The params of a method of the application's own. All but `_meta` are in `arguments`, as for a tool."""

    arguments: JSONObject

    @model_validator(mode="before")
    @classmethod
    def _gather(cls, wire: Any) -> Any:
        if not isinstance(wire, dict):
            return wire
        return {"_meta": wire.get("_meta"), "arguments": {key: wire[key] for key in wire if key != "_meta"}}


class MethodEntry(Entry):
    """A method or a notification in `server.methods`. Clients have no list of these."""

    message: Method[MethodParams, Result] | Notification[MethodParams]
    """What it is on the wire."""

    def __init__(
        self, message: Method[MethodParams, Result] | Notification[MethodParams], binding: Binding, fields: JSONObject
    ) -> None:
        known = (MethodFields if isinstance(message, Method) else NotificationFields).__optional_keys__
        if unknown := fields.keys() - known:
            raise TypeError(unknown_keyword(repr(message.name), min(unknown), known))
        super().__init__(message.name, message.name, fields | {"description": binding.description}, binding)
        self.message = message

    def _validated(self, fields: JSONObject) -> JSONObject:
        return fields


class MethodsList(Catalog[MethodEntry]):
    """The application's own methods and notifications, by name."""

    @heeding_marks("method", "call")
    def add(self, name: str, *, call: Callable[..., Any], **fields: Unpack[MethodFields]) -> MethodEntry:
        """Add a method, or replace the one of this name.

        Args:
            name: As on the wire, such as `acme/reindex`.
            call: Takes the params as a tool's function takes arguments, and returns a dict, a model or None.
            **fields: `mirrored`, the param that the `Mcp-Name` header repeats; `revisions`, those that have the method;
                `scopes`, `dispatcher`, `tags` and `enabled`.

        Raises:
            TypeError: `call` has a parameter that a client cannot or must not supply.
            ValueError: MCP or another module has the name, or there is no such revision or param.
        """
        binding = Binding(call, "forbid")
        binding.filter_output()
        mirrored, revisions = fields.pop("mirrored", None), tuple(fields.pop("revisions", SUPPORTED))
        if name in METHODS:
            raise ValueError(f"The method {name!r} is MCP's own; use its event")
        if not set(revisions) <= set(SUPPORTED):
            raise ValueError(f"revisions= takes a list of some of {', '.join(SUPPORTED)}")
        if mirrored is not None and all(each.alias != mirrored for each in binding.parameters.values()):
            raise ValueError(f"{binding.name}() takes no param {mirrored!r} to mirror")
        entry = MethodEntry(Method(name, MethodParams, Result, revisions, mirrored=mirrored), binding, dict(fields))
        self._store.put(entry)
        return entry

    @heeding_marks("method", "call")
    def add_notification(
        self, name: str, call: Callable[..., Any], **fields: Unpack[NotificationFields]
    ) -> MethodEntry:
        """Hear a notification, or replace the function that hears it.

        Args:
            name: As on the wire, such as `notifications/acme/seen`.
            call: Takes the params as a tool's function takes arguments. It may take the `Session`.
            **fields: `scopes`, `dispatcher`, `tags` and `enabled`.

        Raises:
            TypeError: `call` takes a request or a response, which a notification does not have.
            ValueError: The server or another module hears it already.
        """
        binding = Binding(call)
        if any(position != Session.handler_position for position in binding.injected.values()):
            raise TypeError(f"{binding.name}() can take the session, but a notification has no request or response")
        entry = MethodEntry(Notification(name, MethodParams), binding, dict(fields))
        self._store.put(entry)
        return entry


class Methods:
    """Keeps a server's router in step with the methods of its modules."""

    def __init__(self, server: ServerComponent, tree: Node) -> None:
        self._server, self._router = server, server.mcp_engine.router
        self._names: set[str] = set()
        tree.follow("methods", Consumer(self._take, self._check))

    def _check(self, offers: Offers[MethodEntry]) -> None:
        for name in offers.keys() - self._names:
            if name in self._router.routes or name in self._router.listeners:
                raise ValueError(f"{name!r} is taken on the router of {self._server.name!r}")

    def _take(self, offers: Offers[MethodEntry]) -> None:
        routes, listeners = self._router.routes, self._router.listeners
        for name, offer in offers.items():
            if offer is None:
                self._names.discard(name)
                self._router.remove(name)
                continue
            self._names.add(name)
            if isinstance(message := offer.entry.message, Method):
                routes[name] = Route(message, self._serve, partial(self._match, offer))
                listeners.pop(name, None)
            else:
                listeners[name] = NotificationRoute(message, partial(self._hear, offer), offer.scopes)
                routes.pop(name, None)

    def _match(self, offer: Offer[MethodEntry], call: Call[MethodParams, Result]) -> None:
        if permitted(self._server, call, offer) is None:
            raise no_such_method(call.method)
        call.params.arguments = self._read(offer, call.params)

    async def _serve(self, call: Call[MethodParams, Result]) -> None:
        def store(value: object) -> None:
            call.draft.put(call.draft.to_wire() | _as_result(call.method, value, declared))

        assert call.offer is not None and call.offer.binding is not None
        declared = call.offer.binding.output_type
        if (preparing := call.preparing()) is not None:
            await preparing
        work = self._run(call.offer, call.params.arguments, (call.session, call.request, call.response), store)
        await call.with_room(self._dispatcher_of(call.offer), 0, work)
        if call.response.error is not None:
            raise call.response.error

    async def _hear(self, offer: Offer[MethodEntry], session: Session, params: MethodParams) -> None:
        try:
            arguments = self._read(offer, params)
        except InvalidArguments:
            log.debug("Ignored a malformed %s", offer.key)
            return
        if await admit(self._server, offer.path):
            await self._run(offer, arguments, (session,), lambda _: None)

    def _read(self, offer: Offer[MethodEntry], params: MethodParams) -> JSONObject:
        assert offer.binding is not None
        arguments: JSONObject = offer.binding.converter.read(params.arguments, self._server.options.strict_arguments)
        return arguments

    async def _run(
        self, offer: Offer[MethodEntry], arguments: JSONObject, objects: tuple[Any, ...], store: Callable[[Any], None]
    ) -> None:
        assert offer.binding is not None
        await offer.binding.call(self._dispatcher_of(offer), arguments, objects, store)

    def _dispatcher_of(self, offer: Offer[MethodEntry]) -> Dispatcher:
        return offer.entry.dispatcher or dispatcher_of(self._server, offer.path)


def _as_result(method: str, value: object, declared: OutputType | None) -> JSONObject:
    if value is None:
        return {}
    value = value.to_wire() if isinstance(value, Model) else value
    plain = to_plain(value) if declared is None else declared.serialize(value)[0]
    if not isinstance(plain, Mapping):
        raise BadResult(f"The method {method} must return a dict or a model, not a {type(value).__name__}")
    return dict(plain)
