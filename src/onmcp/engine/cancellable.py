"""A request's life: its place within the host's limits, what it waits for, and how it is cancelled."""

import asyncio
from collections.abc import Hashable
from copy import copy
from typing import Any

from onmcp.dispatch.base import Dispatcher, Job
from onmcp.engine.cancellation import Cancellation
from onmcp.engine.link import Link
from onmcp.engine.load import STOPPING, Quota
from onmcp.engine.request import Request
from onmcp.engine.session import Session
from onmcp.protocol.errors import InvalidRequest, LimitExceeded, MCPError, Unavailable
from onmcp.protocol.jsonrpc import RequestId
from onmcp.protocol.methods import Method
from onmcp.protocol.revisions import Revision, shape_error


class Cancellable:
    """The part of a `Call` that is the same whatever the request is for."""

    link: Link
    """Where it came from."""
    session: Session
    """The session that it came in."""
    id: RequestId
    """The id that the client gave it."""
    method: str
    """The JSON-RPC method, such as `tools/call`."""
    revision: Revision
    """The rules of the revision that it speaks."""
    request: Request[Any]
    """What handlers are told of it."""
    caller: Hashable
    """Whose share of the host's limits the request takes. Set by `accept`."""
    inner: "Cancellable | None" = None
    """The request that is being served on behalf of this one."""
    job: Job | None = None
    """The latest trip to another thread."""
    began: Method[Any, Any] | None = None
    """The method, once the guards have passed and its own work may have begun."""
    waits_for_client = False
    """Whether it waits for the answer to a question."""
    ending: asyncio.Future[None] | None = None
    """For a request that stays open: set it to end the request in good order."""
    queued_for: Dispatcher | None = None
    """Where it will run, while it waits for memory behind other requests for its entry."""
    is_abandoned = False
    """Whether the client has cancelled the request, and so wants no reply."""
    refusal: MCPError | None = None
    """What the client is told of a cancellation that was not its own wish."""

    _quota: Quota | None = None
    _deadline: asyncio.TimerHandle | None = None
    _cancellation: Cancellation | None = None

    def accept(self) -> None:
        """Count the request against its caller's limits, and make it one that can be cancelled.

        Raises:
            LimitExceeded: The caller asks too much.
            InvalidRequest: The id is in use.
            Unavailable: The host is stopping.
        """
        link, running, load = self.link, self.session.running, self.link.load
        limits = load.limits
        if load.is_closed:
            raise Unavailable(STOPPING)
        if limits.requests_per_second:
            load.spend(link.principal or link.address, limits.requests_per_second)
        if self.id in running:
            raise InvalidRequest("A request with this id is still running")
        self.caller = link.caller
        load.requests.enter(self.caller, limits.requests_in_flight)
        self._quota = load.requests
        self._task = asyncio.current_task(link.loop)
        running[self.id] = self
        load.calls.add(self)
        if limits.handler_seconds:
            self._deadline = link.loop.call_later(limits.handler_seconds, self._time_out, limits.handler_seconds)

    def take_task(self) -> None:
        """Make the running task the one that `cancel` stops, for work that was not accepted as a request."""
        self._task = asyncio.current_task()

    def release(self) -> None:
        """The handlers have ended: give back what `accept` took."""
        self.request.answered = True
        if self._quota is not None:
            self._quota.leave(self.caller)
            self.link.load.calls.discard(self)
            del self.session.running[self.id]
            if self._deadline is not None:
                self._deadline.cancel()
        if self._cancellation is not None:
            self._cancellation.withdraw()

    def count_as_stream(self) -> None:
        """Move the request from its caller's quota of requests to that of streams."""
        load = self.link.load
        load.streams.enter(self.caller, load.limits.streams)
        load.requests.leave(self.caller)
        self._quota = load.streams

    def cancel(self, refusal: MCPError | None = None, *, force: bool = False) -> None:
        """Stop the request.

        Args:
            refusal: What the client is told. None if it cancelled the request itself, and wants no reply.
            force: Whether to cancel through an anyio shield, and a handler that ignored the first time.
        """
        if self.request.answered or self._task is None:
            return
        if self._cancellation is None:
            self.request.cancelled, self.is_abandoned = True, refusal is None
            self.refusal = refusal and self._with_caveat(refusal)
            self._cancellation = Cancellation(self._task)
        if force:
            self._cancellation.force()

    def give_up(self) -> None:
        """Its handler ignores cancellation: send the refusal now, and leave the task to itself."""
        if self.refusal is not None and not self.is_abandoned:
            self.link.outbox.send(shape_error(self.refusal, self.id, self.revision.version))
        self.is_abandoned = True

    @property
    def waits_for_application(self) -> bool:
        """Whether the request waits its turn on the application's own thread."""
        if self.inner is not None:
            return self.inner.waits_for_application
        if self.queued_for is not None:
            return self.queued_for.on_application_thread
        if self.job is not None:
            return not self.job.started and self.job.dispatcher.on_application_thread
        channel = self.session.channel
        return channel is not None and channel.preparing is not None and channel.preparing.waits_for_application

    @property
    def waits_for_memory(self) -> bool:
        """Whether the request waits for room for its reply."""
        return self._task in self.link.load.memory.queued

    def _with_caveat(self, refusal: MCPError) -> MCPError:
        if self.began is None or self.began.repeatable:
            return refusal
        refusal = copy(refusal)
        refusal.message += ". The request may have run"
        return refusal

    def _time_out(self, seconds: float) -> None:
        if self.ending is None:
            is_behind_jobs = self.waits_for_memory and self.session.server.dispatcher.on_application_thread
            is_busy = self.waits_for_application or is_behind_jobs
            cause = "The application was busy" if is_busy else "The request took too long"
            self.cancel(LimitExceeded(cause, "handler_seconds", seconds))
