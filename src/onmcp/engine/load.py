"""What one host is serving, and each caller's share of it."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Hashable
from time import monotonic

from onmcp.dispatch.observing import Backlog
from onmcp.engine.memory import Memory
from onmcp.engine.running import Running
from onmcp.options import Limits
from onmcp.protocol.errors import LimitExceeded, Unavailable

STOPPING = "The server is stopping"
_REMEMBERED_CALLERS = 100_000
_CLEANUP_SECONDS = 0.5


async def stages_of_a_stop(is_busy: Callable[[], object], seconds: float) -> AsyncIterator[tuple[bool, bool]]:
    """While work is left, keep yielding whether its seconds are up, and whether its time to clean up is too.

    It ends a little after that, even if work is left.
    """
    deadline = monotonic() + seconds
    while is_busy() and (overdue := monotonic() - deadline) < 2 * _CLEANUP_SECONDS:
        yield overdue > 0, overdue > _CLEANUP_SECONDS
        await asyncio.sleep(0.005)


class Quota:
    """How many of something each caller has open."""

    def __init__(self, limit: str) -> None:
        self._limit = limit
        self._open: dict[Hashable, int] = {}

    def enter(self, caller: Hashable, allowed: int) -> None:
        """Count one more. Raises `LimitExceeded` if the caller has its share already."""
        count = self._open.get(caller, 0)
        if count >= allowed:
            raise LimitExceeded(f"Too many {self._limit.replace('_', ' ')}", self._limit, allowed)
        self._open[caller] = count + 1

    def leave(self, caller: Hashable) -> None:
        """Count one fewer."""
        if count := self._open.pop(caller) - 1:
            self._open[caller] = count


class Load:
    """One host's running requests, with its quotas. Used on the host's loop only, so it needs no lock."""

    def __init__(self, limits: Limits, backlog: Backlog) -> None:
        self.limits = limits
        self.is_closed = False
        """Whether new requests are refused."""
        self.calls: set[Running] = set()
        self.requests = Quota("requests_in_flight")
        self.streams = Quota("streams")
        self.memory = Memory(limits, backlog)
        self._buckets: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()

    def spend(self, caller: Hashable, rate: float) -> None:
        """Take a token from a bucket that holds one second's worth. Raises `LimitExceeded` if it is empty."""
        now, capacity = monotonic(), max(rate, 1)
        tokens, then = self._buckets.pop(caller, (capacity, now))
        tokens = min(capacity, tokens + (now - then) * rate)
        self._buckets[caller] = (tokens - 1 if tokens >= 1 else tokens, now)
        if len(self._buckets) > _REMEMBERED_CALLERS:
            self._buckets.popitem(last=False)
        if tokens < 1:
            raise LimitExceeded("Too many requests", "requests_per_second", rate)

    def end_streams(self) -> None:
        """End the requests that stay open, in good order."""
        for call in self.calls:
            if call.ending is not None and not call.ending.done():
                call.ending.set_result(None)

    def refuse_queued(self) -> None:
        """Refuse what waits for the application's thread, which may be the one that waits for the host to stop."""
        for call in self.calls:
            if call.waits_for_application:
                call.cancel(Unavailable(STOPPING))

    async def wind_down(self, seconds: float, cause: str = STOPPING, *, application_is_free: bool = False) -> None:
        """End what only waits, give the rest some seconds, and cancel what is left. Every call gets its reply."""
        for _ in range(2):  # what was just accepted has yet to become a call, and a batch takes one turn more
            await asyncio.sleep(0)
        async for is_overdue, needs_force in stages_of_a_stop(lambda: self.calls, seconds):
            self.end_streams()
            if not application_is_free:
                self.refuse_queued()
            for call in self.calls:
                if call.ending is None and (call.waits_for_client or is_overdue):
                    call.cancel(Unavailable(cause), force=needs_force)
        while self.calls:
            (call := self.calls.pop()).cancel(Unavailable(cause))  # it may have only just begun
            call.give_up()
