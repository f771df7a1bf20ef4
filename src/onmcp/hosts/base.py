"""Starting and stopping, the same for every host."""

import asyncio
import os
import signal
import threading
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain, count
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from onmcp.collector import newer_pace
from onmcp.dispatch.application import MainThread
from onmcp.dispatch.base import Dispatcher, current_caller, log
from onmcp.dispatch.loop import running_loop, spawn
from onmcp.dispatch.steps import POLL_SECONDS, wait_until
from onmcp.dispatch.workers import end_idle_workers
from onmcp.events import NOTHING, Component, Event, event
from onmcp.hosts.lifespans import lifespans_of
from onmcp.hosts.run import Run, server_runs
from onmcp.hosts.run import Service as Service
from onmcp.portability import STOP_SIGNALS
from onmcp.spelling import Fixed
from onmcp.switch import Switch

if TYPE_CHECKING:
    from onmcp.server import MCPServer

_hosts: "WeakValueDictionary[int, Host]" = WeakValueDictionary()
_numbers = count()


class Host(Component, Switch):
    """Connects a server to its clients. To add a transport, subclass it and write `open`.

    Args:
        server: The server to serve. Several hosts may share one.
    """

    server = Fixed["MCPServer"]()
    """The server that it serves."""

    def __init__(self, server: "MCPServer") -> None:
        self.server = server
        self.observer_backlog = server.observer_backlog  # so that a stop waits for this host's observers too
        self._starting = threading.RLock()  # held while a start waits for the loop, which therefore never takes it
        self._lock = threading.RLock()
        self._run: Run | None = None
        self._finisher: threading.Thread | None = None  # finishes a run that nobody waits for
        _hosts[next(_numbers)] = self

    @staticmethod
    def all_of(server: "MCPServer") -> "list[Host]":
        """The hosts that exist for a server, active or not, the oldest first."""
        hosts = (reference() for reference in _hosts.valuerefs())  # a copy, since other threads may add to it
        return [host for host in hosts if host is not None and host.server is server]

    @abstractmethod
    async def open(self, finished: Callable[[], None]) -> Service:
        """Begin to serve on the running event loop. Each start calls this once; applications do not.

        Args:
            finished: For a service that ends by itself, as when its only client leaves. Calling it, from any thread,
                stops the host.

        Returns:
            What is now open. The host closes it when it stops.

        Raises:
            Exception: Why clients could not connect. It reaches whoever started the host.
        """

    def reserve(self, undo: ExitStack) -> None:
        """Override it to take something before the lifespans are entered, and keep it until they have been left.

        Args:
            undo: Takes the callbacks that give it back.
        """

    def do_startup(self, host: Any, /) -> Any:
        """The host has started. A `def` runs on the thread that started it. If it raises, the host stops again."""
        return NOTHING

    def do_shutdown(self, host: Any, /) -> Any:
        """The host has stopped. A `def` runs on the thread that stopped it, or else by the dispatcher."""
        return NOTHING

    on_startup = event(do_startup)
    """`(host)`: clients can now connect. If a handler raises, the host stops again."""
    on_shutdown = event(do_shutdown)
    """`(host)`: the host has stopped, or has ended by itself."""

    def dispatcher_for(self, event: Event[...]) -> Dispatcher:
        """The server's dispatcher."""
        return self.server.dispatcher

    def start(self) -> None:
        """Serve on a background thread, which the server's hosts share. Returns once clients can connect.

        Raises:
            Exception: Why they cannot, such as `OSError` for a busy port, or what a lifespan raises. The host is
                then inactive.
        """
        self._start(is_awaited=False)

    def stop(self) -> None:
        """End streams, give running calls `options.limits.stop_seconds`, wait for observers, and release everything.

        Inside a handler it returns as soon as nothing new is accepted, so that the handler can still answer.
        """
        in_handler = current_caller.get() is not None or self.observer_backlog.is_observing
        with self._lock:
            run, finisher = self._run, self._finisher
            is_ours = run is not None and self._claim(run)
        if run is None or not is_ours:
            if finisher is not None and not in_handler and running_loop() is None:
                finisher.join()  # it has just ended by itself, and its observers may still be running
            return
        if run.is_on_this_thread:
            run.stop_accepting()
            run.ask_to_stop()
            self._announce_on_loop(run)
        elif in_handler:
            run.ask_to_stop()
            run.released.wait()
            self._announce(run)
        else:
            self._stop_and_finish(run, is_ours=True)

    def run(self) -> None:
        """Serve until the host stops, or the process gets Ctrl-C, Ctrl-Break or SIGTERM. It raises as `start` does."""
        is_waiting = is_terminated = False
        process = os.getpid()
        is_entering = bool(lifespans_of(self.server))

        def terminate(number: int, _: object) -> None:
            nonlocal is_terminated
            if os.getpid() != process:  # a forked child, such as a pool's worker, has no host to stop
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            is_terminated = True
            # Not in the middle of starting or stopping, when calls would lose their replies. But a lifespan may hang.
            if is_waiting or (is_entering and self._run is None):
                raise KeyboardInterrupt

        with newer_pace(), ExitStack() as stack, suppress(KeyboardInterrupt):
            if threading.current_thread() is threading.main_thread():
                for number in STOP_SIGNALS:
                    stack.callback(signal.signal, number, signal.signal(number, terminate) or signal.SIG_DFL)
            run = self._start(is_awaited=True)
            is_entering = False
            stack.callback(self._end, run)
            try:
                is_waiting = True
                if not is_terminated:
                    self.server.dispatcher.wait(run.closed)
            finally:
                is_waiting = False

    async def serve(self) -> None:
        """Serve on the running event loop, until the host stops or the task is cancelled.

        Raises:
            RuntimeError: The host is active already.
            Exception: Why clients cannot connect, such as `OSError` for a busy port.
        """
        import anyio

        if self.active:
            raise RuntimeError("The host is active already")
        run = Run(self.server, self.reserve)
        await run.open(self.open)
        server_runs.enter(self.server, run)
        self._run = run
        try:
            await _await_each(self._fire(self.on_startup))
            await run.wait_for_stop()
        finally:
            is_ours = self._claim(run)
            with anyio.CancelScope(shield=True):
                try:
                    await run.close()
                    await self.observer_backlog.drain()
                finally:
                    server_runs.leave(self.server, run)
                    run.closed.set()
                    if is_ours:
                        self._announce_on_loop(run)
                while not run.announced.done():
                    await asyncio.sleep(POLL_SECONDS)
                run.announced.result()

    def _fire(self, event: Event["Host"]) -> Iterator[Awaitable[object]]:
        """Call the handlers in turn on this thread, and yield what must be awaited before the next."""
        for handler in event.handlers:
            if hasattr(outcome := handler(self), "__await__"):
                yield outcome

    def _announce(self, run: Run) -> None:
        """Fire `on_shutdown`, off the run's loop. A handler's failure reaches the caller."""
        try:
            for outcome in self._fire(self.on_shutdown):
                run.await_on_loop(outcome)
        finally:
            run.announced.set_result(None)

    def _announce_on_loop(self, run: Run) -> None:
        """The caller cannot wait here, so from the first `async def` on, a failure goes to whoever ends the run."""

        async def finish(outcomes: Iterator[Awaitable[object]]) -> None:
            try:
                await _await_each(outcomes)
            except BaseException as error:
                run.announced.set_exception(error)
            else:
                run.announced.set_result(None)

        outcomes, first = self._fire(self.on_shutdown), None
        try:
            first = next(outcomes, None)
        finally:
            run.announced.set_result(None) if first is None else spawn(finish(chain([first], outcomes)))

    def _is_on(self) -> bool:
        return (run := self._run) is not None and run.is_alive

    def _start(self, is_awaited: bool) -> Run:
        with self._starting:
            if (run := self._run) is not None and run.is_alive:
                run.is_awaited |= is_awaited
                return run
            if run is not None:  # its loop has died, and it may still hold the port
                self.stop()
            run = self._open_on_thread(is_awaited)
        try:
            for outcome in self._fire(self.on_startup):
                run.await_on_loop(outcome)
        except BaseException:
            run.is_awaited = False
            self.stop()
            raise
        return run

    def _open_on_thread(self, is_awaited: bool) -> Run:
        run = Run(self.server, self.reserve)
        run.is_awaited = is_awaited

        async def open_and_activate(finished: Callable[[], None]) -> Service:
            service = await self.open(finished)
            self._run = run  # here on the loop, since the first request may already want to stop it
            return service

        dispatcher = self.server.dispatcher
        is_its_thread = self.observer_backlog.is_observing or (is_awaited and isinstance(dispatcher, MainThread))
        try:
            thread = server_runs.enter_on_thread(self.server, run)
            run.start(thread, open_and_activate, lambda: self._on_closed(run), dispatcher if is_its_thread else None)
        except BaseException:
            if self._run is run:  # Ctrl-C came just as it had opened
                self.stop()
            server_runs.leave(self.server, run)
            raise
        return run

    def _claim(self, run: Run) -> bool:
        """Make the host inactive. Of all who may end a run, exactly one gets True, and fires `on_shutdown`."""
        with self._lock:
            if self._run is not run or run.is_inherited:
                return False
            self._run = None
            return True

    def _end(self, run: Run) -> None:
        self._stop_and_finish(run, is_ours=self._claim(run))

    def _on_closed(self, run: Run) -> None:
        """Finish a run that nobody waits for: it ended by itself, or a handler stopped it."""
        if run.is_awaited:
            return
        with self._lock:
            if self._claim(run):
                self.on_shutdown.notify(self)
                run.announced.set_result(None)
            # No daemon, so that the program does not end before the observers have.
            finisher = threading.Thread(target=self._stop_and_finish, args=(run,), name="onmcp-stop", daemon=False)
            finisher.start()
            self._finisher = finisher

    def _stop_and_finish(self, run: Run, *, is_ours: bool = False) -> None:
        run.is_awaited = True
        run.ask_to_stop()
        try:
            wait_until(run.closed)
            self.observer_backlog.drain_blocking()
            if is_ours:
                self._announce(run)
            elif (failure := run.announced.exception()) is not None:
                log.error("A handler of on_shutdown failed", exc_info=failure)
        finally:
            if is_ours and not run.announced.done():  # Ctrl-C has cut the wait short
                run.announced.set_result(None)
            if server_runs.leave(self.server, run):
                self.server.dispatcher.rest()
                end_idle_workers()


async def _await_each(outcomes: Iterator[Awaitable[object]]) -> None:
    for outcome in outcomes:
        await outcome
