"""The engine: a host brings a message, and takes away the reply."""

import asyncio
from collections.abc import Coroutine
from functools import partial
from time import perf_counter
from typing import Any

from pydantic import ValidationError

from onmcp.catalog.entry import allows
from onmcp.dispatch.base import current_caller, log
from onmcp.dispatch.loop import running_loop
from onmcp.engine.call import Call
from onmcp.engine.cancellation import is_cancellation
from onmcp.engine.changes import Notifier
from onmcp.engine.claims import Claims
from onmcp.engine.events import ServerEvents
from onmcp.engine.failures import GENERIC_MESSAGE, as_raised, drop_traceback, public_error
from onmcp.engine.hosting import Hosts
from onmcp.engine.lifespan import NOT_RUNNING, admit, dismiss, still_entered
from onmcp.engine.link import Link
from onmcp.engine.response import Draft, Response
from onmcp.engine.router import Route, Router, Serve
from onmcp.engine.session import AGREED, NEGOTIATING
from onmcp.engine.sessions import Sessions
from onmcp.protocol import jsonrpc, revisions
from onmcp.protocol.codec import JSONObject
from onmcp.protocol.errors import (
    BadResult,
    IncompleteMeta,
    InvalidParams,
    InvalidRequest,
    LimitExceeded,
    MCPError,
    MethodNotFound,
    Unavailable,
    Unexpected,
    describe,
    no_such_method,
)
from onmcp.protocol.methods import METHODS, Method, ParamsT, ResultT
from onmcp.protocol.params import SEVERITY, Params
from onmcp.protocol.results import Result
from onmcp.protocol.revisions import CAPABILITIES_KEY, CLIENT_KEY, LOG_LEVEL_KEY, NEWEST, VERSION_KEY

MAX_BATCH = 100
_MAX_REFUSALS = 1000  # a longer batch gets one error, since an error for each id could hold the loop for seconds

Reply = tuple[bytes, Response | None]
"""The message to send, empty if there is none. With it comes the response of a single request, or of a refusal."""


class Engine:
    """Serves one server's messages, for any host. It knows the methods only through `router`."""

    def __init__(self, server: ServerEvents, changes: Notifier) -> None:
        self.server = server
        self.changes = changes
        self._lifespan = server.managed_lifespan
        self.router = Router()
        self.claims = Claims()
        self.hosts = Hosts()
        self.sessions = Sessions(server, changes)
        self._routes, self._limits, self._backlog = self.router.routes, server.options.limits, server.observer_backlog
        self._on_request, self._on_response = server.on_request, server.on_response

    def handle(self, message: Any, link: Link, size: int = 0) -> Coroutine[Any, Any, Reply]:
        """Serve a decoded message of `size` bytes. It never raises.

        Await each message in a task of its own, because a request is cancelled through its task. If that gets
        `GeneratorExit`, the reply is `reply_after_exit`'s.
        """
        if jsonrpc.is_request(message):
            return self._answer(Call(link, message, size))
        return self._handle_other(message, link, size)

    def refuse(self, error: MCPError, link: Link, id: jsonrpc.RequestId | None) -> Reply:
        """The reply to a message that cannot be served, such as one that is not JSON."""
        response: Response = Response(Draft())
        response.error = error
        version = NEWEST.version if link.is_stateless else link.session.protocol_version or None
        return revisions.shape_error(error, id, version), response

    def refuse_batch(self, error: MCPError, link: Link, ids: list[jsonrpc.RequestId]) -> bytes:
        """The error under each of a batch's ids. Empty if there are none, or too many."""
        return b"" if len(ids) > _MAX_REFUSALS else jsonrpc.batch(self.refuse(error, link, id)[0] for id in ids)

    def reply_after_exit(self, message: Any, link: Link) -> Reply:
        """The reply to a request whose handler awaited a future that failed with `GeneratorExit`.

        Python closes every coroutine that awaits such a future, and drops what they return. The failure is logged and
        observed as usual, but `handle`'s reply is lost.

        Raises:
            GeneratorExit: The cause is another: the task is being collected.
        """
        if running_loop() is not link.loop:
            raise GeneratorExit
        if not jsonrpc.is_request(message):
            return b"", None
        return self.refuse(Unexpected(GENERIC_MESSAGE), link, message["id"])

    async def perform(self, call: Call[ParamsT, ResultT], route: Route[ParamsT, ResultT] | None = None) -> None:
        """Validate the params, match the entry, run the guards and serve. It runs again after each round of answers."""
        route = route or self._routes[call.method]
        request, draft, method = call.request, call.draft, route.method
        try:
            params = call.message.get("params")
            call.params = request.params = method.params.build({} if params is None else params)
        except ValidationError as error:
            raise InvalidParams(f"Invalid params: {describe(error)}") from None
        if route.match is not None:
            try:
                route.match(call)
            finally:  # a module's observers also hear of a request that fails here
                is_gone = call.stops_in_modules and not await self._admit(call)
            if is_gone:
                if call.method not in self._routes:
                    raise no_such_method(call.method)
                await self.perform(call)
                return
        if self._on_request.handlers or (call.stops_in_modules and call.is_heard_inside(self._on_request)):
            await self._guard(call)
        call.began, draft.kind = method, method.result
        await (self._intercepted(route) if self.router.interceptors else route.serve)(call)

    async def perform_inner(
        self, outer: Call[Any, Any], method: Method[ParamsT, ResultT], params: JSONObject, page_size: int | None = None
    ) -> Call[ParamsT, ResultT]:
        """Serve another request on behalf of `outer`, through the same guards, handlers and observers."""
        meta = revisions.meta_of(outer.request.raw)
        message = {"id": outer.id, "method": method.name, "params": params | {"_meta": meta}}
        inner: Call[ParamsT, ResultT] = Call(outer.link, message, 0)
        inner.outer, inner.page_size, inner.caller = outer, page_size, outer.caller
        inner.speak(outer.revision, outer.request.client_capabilities)
        error: BaseException | None
        started, token, outer.inner = perf_counter(), current_caller.set(inner), inner
        try:
            await self.perform(inner)
        except Exception as raised:
            if not isinstance(error := as_raised(self.server, inner, raised), MCPError):
                raise
            inner.response.error = error
            raise error from error.__cause__
        except asyncio.CancelledError:
            inner.request.cancelled = True
            raise
        finally:
            if self._on_response.handlers or inner.is_heard_inside(self._on_response):
                self._observe(inner, b"", started)
            elif inner.response.error is not None:
                drop_traceback(inner.response)
            error = None  # its traceback holds this frame
            current_caller.reset(token)
            outer.inner = None
            dismiss(inner.path, kept=outer.path)  # a stream would hold the lifespans for as long as it is open
        return inner

    async def perform_detached(self, call: Call[Any, Any], serve: Serve) -> bytes:
        """Serve a copy of a request that has passed the guards, and return what its reply would be."""
        route, token = self._routes.get(call.method), current_caller.set(call)
        try:
            if not await self._admit(call):
                raise Unavailable(NOT_RUNNING)
            await serve(call)
            return self._result_reply(call)
        except BaseException as error:
            if running_loop() is not call.link.loop:  # the task is being collected
                raise
            if is_cancellation(error) or (call.request.cancelled and isinstance(error, asyncio.CancelledError)):
                call.request.cancelled = True
                raise
            return await self._failure_reply(call, route, error)
        finally:
            call.release()
            current_caller.reset(token)

    async def _answer(self, call: Call[Any, Any]) -> Reply:
        started, route, is_accepted = perf_counter(), self._routes.get(call.method), False
        token = current_caller.set(call)
        try:
            self._identify(call, route)
            if self._lifespan is not None:
                self._lifespan.check()
            call.accept()
            if self._backlog.is_full:
                await call.link.load.memory.wait_for_observers()
            is_accepted = True
            if ((phase := call.session.phase) is NEGOTIATING or phase is AGREED) and not call.is_opening:
                await call.session.confirm()
                self._identify(call, route)
            if route is None:
                raise no_such_method(call.method)
            if call.revision.version not in route.method.revisions:
                raise MethodNotFound(f"Revision {call.revision.version} has no method {call.method!r}")
            await self.perform(call, route)
            body = self._result_reply(call)
        except BaseException as error:  # whatever a handler raises, its client is owed a reply
            if running_loop() is not call.link.loop:  # the task is being collected
                raise
            call.release()
            body = await self._failure_reply(call, route, error)
        else:
            call.release()
        if call.is_abandoned:
            body = b""
        is_observed = self._on_response.handlers or (call.stops_in_modules and call.is_heard_inside(self._on_response))
        if is_observed and (is_accepted or not self._backlog.is_full):
            self._observe(call, body, started)
        elif call.response.error is not None:
            drop_traceback(call.response)
        current_caller.reset(token)
        return body, call.response

    def _identify(self, call: Call[Any, Any], route: Route[Any, Any] | None) -> None:
        """Find the request's revision. One that names its own never leans on earlier traffic."""
        session, link, message = call.session, call.link, call.message
        meta = revisions.meta_of(message)
        version, capabilities = meta.get(VERSION_KEY), meta.get(CAPABILITIES_KEY)
        call.is_opening = route is not None and route.method.opening
        if version is None and not link.is_stateless:
            call.speak(call.revision, session.capabilities)
            if session.agreed is None and not (
                route and call.is_opening and call.revision.version in route.method.revisions
            ):
                raise IncompleteMeta(f"Send initialize first, or put {VERSION_KEY} in params._meta")
            return

        call.revision = NEWEST
        if type(version) is not str or type(capabilities) is not dict:
            raise IncompleteMeta(f"params._meta needs {VERSION_KEY} and {CAPABILITIES_KEY}")
        link.verify(call.method, version, route.method if route else None, message["params"])
        if version != NEWEST.version:
            raise revisions.unsupported(version)
        if LOG_LEVEL_KEY in meta and str(meta[LOG_LEVEL_KEY]) not in SEVERITY:
            raise InvalidParams(f"{LOG_LEVEL_KEY} must be one of {', '.join(SEVERITY)}")
        call.speak(NEWEST, capabilities)
        if session.go_stateless(NEWEST, meta.get(CLIENT_KEY)) and session.channel is not None:
            self.sessions.open(session)

    async def _admit(self, call: Call[Any, Any]) -> bool:
        """As `admit`. A module that has no state hears nothing of the request, and one that is gone is unmatched."""
        try:
            if await admit(self.server, call.path):
                return True
        except BaseException:
            call.enter(still_entered(call.path))
            raise
        dismiss(call.path, kept=() if call.outer is None else call.outer.path)
        call.offer = call.request.entry = None
        call.enter(())
        return False

    async def _guard(self, call: Call[Any, Any]) -> None:
        await call.fire(self._on_request)
        call.obey_status()

    def _intercepted(self, route: Route[Any, Any]) -> Serve:
        serve: Serve = route.serve
        for intercept in reversed(self.router.interceptors):
            serve = partial(intercept, serve)
        return serve

    def _result_reply(self, call: Call[Any, Any]) -> bytes:
        shape = revisions.shape_result if call.method in METHODS else revisions.stamp_result
        result = shape(call.draft.to_wire(), call.revision.version, self.server.mcp_info)
        body = jsonrpc.result(call.id, result)
        if call.forecast_key is not None:
            call.link.load.memory.record(call.forecast_key, len(body))
        if len(body) > (limit := self._limits.reply_bytes):
            raise LimitExceeded(f"The request ran, but its reply would be {len(body)} bytes", "reply_bytes", limit)
        return body

    async def _failure_reply(self, call: Call[Any, Any], route: Route[Any, Any] | None, raised: BaseException) -> bytes:
        try:
            return await self._error_reply(call, route, raised)
        except Exception as fault:  # the error cannot be written, or `on_error` has failed too
            log.error("%.200s failed", call.method, exc_info=fault)
            call.response.error = error = fault if isinstance(fault, BadResult) else Unexpected(GENERIC_MESSAGE)
            return revisions.shape_error(error, call.id, call.revision.version)

    async def _error_reply(self, call: Call[Any, Any], route: Route[Any, Any] | None, raised: BaseException) -> bytes:
        if (call.is_abandoned or call.refusal) and isinstance(raised, asyncio.CancelledError):
            error = call.refusal
        else:
            error = await public_error(self.server, call, raised)
        if error is None:
            return b""
        call.response.error = error
        call.draft.kind = call.draft.kind or (route.method.result if route else Result)
        if route is not None and route.on_error is not None and (error := route.on_error(call, error)) is None:
            result = revisions.shape_result(call.draft.to_wire(), call.revision.version, self.server.mcp_info)
            return jsonrpc.result(call.id, result)
        call.response.error = error
        return revisions.shape_error(error, call.id, call.revision.version)

    def _observe(self, call: Call[Any, Any], body: bytes, started: float) -> None:
        request, response = call.request, call.response
        if not hasattr(call, "params"):
            request.params = Params()
        call.draft.kind = call.draft.kind or Result
        call.size += len(body)
        request.protocol_version = call.revision.version
        response.raw, response.elapsed = body, perf_counter() - started
        observations = call.notify(self._on_response)
        if response.error is not None:
            drop_traceback(response, observations)

    async def _handle_other(self, message: Any, link: Link, size: int) -> Reply:
        try:
            if type(message) is list:
                return await self._answer_batch(message, link, size), None
            jsonrpc.check(message)
        except MCPError as error:
            return self.refuse(error, link, jsonrpc.id_of(message))
        if "method" in message:
            await self._hear(message, link)
        elif (channel := link.session.channel) and (answered := channel.questions.pop(jsonrpc.id_of(message), None)):
            answered(message)
        return b"", None

    async def _answer_batch(self, messages: list[Any], link: Link, size: int) -> bytes:
        if link.session.agreed is None or not link.session.agreed.has_batches:
            raise revisions.no_batches()
        if not 0 < len(messages) <= MAX_BATCH:
            error = InvalidRequest(f"A batch holds from 1 to {MAX_BATCH} messages")
            ids = [each["id"] for each in messages if jsonrpc.is_request(each)]
            if not link.has_status and (refusals := self.refuse_batch(error, link, ids)):
                return refusals  # without a status, only ids tell what was refused
            raise error
        held, limit = 0, self._limits.reply_bytes

        async def answer(message: Any) -> bytes:
            nonlocal held
            try:
                body, _ = await self.handle(message if type(message) is dict else None, link, size // len(messages))
            except GeneratorExit:
                body, _ = self.reply_after_exit(message, link)
            if (held := held + len(body)) > limit:  # the replies leave together, so no waiting would make room
                for call in (link.session.running.get(jsonrpc.id_of(each)) for each in messages):
                    if call is not None and call.waits_for_memory:
                        call.cancel(LimitExceeded("The batch's other replies left no room", "reply_bytes", limit))
            return body

        return jsonrpc.batch(await asyncio.gather(*map(answer, messages)))

    async def _hear(self, message: JSONObject, link: Link) -> None:
        if (listener := self.router.listeners.get(message["method"])) is None:
            return
        notification, hear, scopes = listener
        if not allows(link.granted, scopes):
            return
        try:
            params = notification.params.from_wire(message.get("params") or {})
        except ValidationError:
            log.debug("Ignored a malformed %s", notification.name)  # a notification has no reply to say so in
            return
        try:
            await hear(link.session, params)
        except (Exception, SystemExit) as error:
            self.server.report_exception(error)
