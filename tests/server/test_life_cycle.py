"""The loop that a server's hosts share, its death, forks, and hosts written by strangers."""

import asyncio
import contextvars
import gc
import os
import socket
import subprocess
import sys
import textwrap
import threading
import time

import pytest

from onmcp import Host, HTTPHost
from tests.server.test_hosts import is_free, python, read
from tests.wire import PATIENCE, Http, Stdio, eventually


@pytest.fixture(autouse=True)
def where(server):
    @server.resource("x://a")
    async def where():
        return str(threading.get_ident())


class EchoHost(Host):
    """Answers one connection with the server's name, and then ends."""

    async def open(self, finished):
        async def answer(reader, writer):
            writer.write(self.server.name.encode())
            writer.close()
            finished()

        self.calls = []
        listener = await asyncio.start_server(answer, "127.0.0.1", 0)
        self.address = listener.sockets[0].getsockname()
        return EchoService(listener, self.calls)


class EchoService:
    def __init__(self, listener, calls):
        self.listener, self.calls = listener, calls

    def stop_accepting(self):
        self.calls.append("stop_accepting")
        self.listener.close()

    async def close(self):
        self.calls.append("close")


def test_a_strangers_host_has_the_whole_life_cycle(server):
    host, ended = EchoHost(server), threading.Event()
    with host:
        assert host.active
    assert host.calls == ["stop_accepting", "close"]
    host.on_shutdown = lambda host: ended.set()
    host.active = True
    with socket.create_connection(host.address) as connection:
        assert connection.recv(100) == b"test"
    assert ended.wait(PATIENCE) and not host.active


def test_stopping_a_host_that_has_just_ended_by_itself_waits_for_its_observers(server):
    records = []
    with EchoHost(server) as host:
        host.on_shutdown = lambda host: time.sleep(0.1) or records.append("ended")
        socket.create_connection(host.address).close()
        eventually(lambda: not host.active)
    assert records == ["ended"]


@pytest.mark.parametrize("kind", [OSError, SystemExit])
def test_a_host_that_fails_to_open_leaves_no_thread(server, kind):
    class Broken(Host):
        async def open(self, finished):
            raise kind("no")

    threads = set(threading.enumerate())
    with pytest.raises(kind):
        Broken(server).start()
    assert set(threading.enumerate()) <= threads


def test_the_hosts_of_a_server_share_a_loop_that_outlives_the_first(server):
    with HTTPHost(server, port=0) as first, HTTPHost(server, port=0) as second:
        loop = read(first.url)
        first.stop()
        assert read(second.url) == loop
        first.start()
        assert read(first.url) == loop
    assert int(loop) not in {thread.ident for thread in threading.enumerate()}


def test_an_async_handler_can_start_and_stop_another_host(server, connect):
    other = HTTPHost(server, port=0)

    @server.tool
    async def switch(active: bool):
        other.active = active

    client = connect()
    client.tool("switch", active=True)
    assert read(other.url)
    client.tool("switch", active=False)
    assert not other.active and is_free(other.port)


def test_requests_do_not_see_the_variables_of_whoever_started_the_host(server):
    user = contextvars.ContextVar("user", default="nobody")
    server.resources.add("x://a", read=lambda: user.get())
    user.set("starter")
    with HTTPHost(server, port=0) as host:
        assert read(host.url) == "nobody"


def test_an_exit_in_a_task_leaves_the_host_serving(server, host, connect):
    @server.tool
    async def leave():
        async def part():
            sys.exit(2)

        await asyncio.gather(part())

    assert connect().tool("leave")["isError"] and host.active and read(host.url)


def test_hosts_whose_loop_has_died_are_inactive_and_can_start_again(server):
    @server.tool
    async def kill():
        loop = asyncio.get_running_loop()
        loop.call_later(0.01, loop.stop)

    ended = []
    with HTTPHost(server, port=0) as first, HTTPHost(server, port=0) as second:
        first.on_shutdown = second.on_shutdown = ended.append
        with Http(first.url) as client:
            client.tool("kill")
        eventually(lambda: len(ended) == 2)
        assert not first.active and not second.active and is_free(second.port)
        first.start()
        assert read(first.url)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("dispatcher", ["ThreadPool()", "ThreadPool(1)"])
def test_a_forked_child_serves_with_threads_of_its_own(dispatcher):
    program = f"""
        import os, threading
        from onmcp import HTTPHost, MCPServer
        from onmcp.dispatch import ThreadPool
        from tests.wire import Http

        server = MCPServer(dispatcher={dispatcher})
        server.resources.add("x://a", read=os.getpid)
        server.on_exception.connect(lambda *_: release.wait(), dispatcher=ThreadPool())
        release = threading.Event()

        def serves_here(host):
            with Http(host.url) as client:
                return client.read("x://a")["text"] == str(os.getpid())

        with HTTPHost(server, port=0) as host:
            assert serves_here(host)
            server.on_exception.notify(ValueError(), None)
            if not (child := os.fork()):
                is_clean = not host.active and not len(server.observer_backlog)
                host.stop()
                host.port = 0
                with host:
                    is_served = serves_here(host)
                os._exit(not (is_clean and is_served))
            release.set()
            print(os.waitpid(child, 0)[1], serves_here(host))
    """
    assert python(textwrap.dedent(program)).split() == ["0", "True"]


def test_a_host_leaves_the_applications_signal_wake_ups_alone():
    program = """
import signal, onmcp
with onmcp.HTTPHost(onmcp.MCPServer("a"), port=0):
    print(signal.set_wakeup_fd(-1))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("-1\n", "")


@pytest.mark.parametrize(("own", "while_serving"), [(700, 2000), (500, 500), (0, 0), (50_000, 50_000)])
def test_run_collects_at_the_newer_pythons_pace_unless_the_application_has_its_own(server, own, while_serving):
    host, seen, former = HTTPHost(server, port=0), [], gc.get_threshold()

    @host.on_startup
    def look(host):
        seen.append(gc.get_threshold())
        host.stop()

    gc.set_threshold(own)
    try:
        host.run()
        assert (seen, gc.get_threshold()) == ([(while_serving, *former[1:])], (own, *former[1:]))
    finally:
        gc.set_threshold(*former)


@pytest.mark.parametrize("setting", ["pass", "gc.disable()", "gc.freeze()"])
def test_importing_leaves_the_collector_as_it_was_and_loses_no_garbage(setting):
    program = f"""
import gc, weakref
class Ring: pass
kept = [[] for _ in range(5000)]
{setting}
ring = Ring()
ring.next, seen = ring, weakref.ref(ring)
def state(): return gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() > len(kept)
before = state()
import onmcp
del ring
after = state()
gc.collect()
print(before == after, seen())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("True None\n", "")


def test_objects_that_are_frozen_during_the_import_stay_frozen():
    program = """
import gc, sys
sys.addaudithook(lambda event, details: event == "import" and details[0] == "blinker" and gc.freeze())
import onmcp
print(gc.isenabled(), gc.get_freeze_count() > 5000)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("True True\n", "")


QUITTING = """
import asyncio, sys, threading, time, onmcp

server, quitting = onmcp.MCPServer(options=onmcp.Options(limits={"stop_seconds": 20})), threading.Event()
server.on_response = lambda session, request, response: print("observed", file=sys.stderr)

@server.tool
async def leave(blocks: bool = False):
    quitting.set()
    time.sleep(600) if blocks else await asyncio.sleep(0.2)
    return "Bye"

onmcp.StdioHost(server).active = True
quitting.wait()
"""


def test_a_program_that_ends_with_its_host_active_answers_and_observes_its_calls():
    with Stdio("-c", QUITTING, stderr=subprocess.PIPE) as client, client.process.stderr as errors:
        assert client.tool("leave")["content"][0]["text"] == "Bye"
        assert (errors.read().strip(), client.process.wait(PATIENCE)) == (b"observed", 0)


@pytest.mark.slow
def test_a_blocked_loop_does_not_keep_a_program_from_ending():
    with Stdio("-c", QUITTING) as client:
        client.begin("tools/call", name="leave", arguments={"blocks": True})
        assert client.process.wait(PATIENCE) == 0


def test_an_idle_program_whose_window_has_closed_ends_quietly():
    program = """
import threading, onmcp, onmcp.dispatch

class Closed(onmcp.dispatch.Dispatcher):
    def submit(self, job):
        raise RuntimeError("The window has gone")

server, quitting = onmcp.MCPServer(dispatcher=Closed()), threading.Event()
server.on_session_end = lambda session: None

@server.tool
async def leave():
    quitting.set()

onmcp.StdioHost(server).active = True
quitting.wait()
"""
    with Stdio("-c", program, stderr=subprocess.PIPE) as client, client.process.stderr as errors:
        client.tool("leave")
        assert (errors.read(), client.process.wait(PATIENCE)) == (b"", 0)


def test_run_on_a_daemon_thread_is_not_woken_at_exit():
    program = """
import atexit, threading
atexit.register(lambda: thread.join(0.5))  # it runs after onmcp's, and gives a woken thread time to show itself
import onmcp

host, started = onmcp.HTTPHost(onmcp.MCPServer(), port=0), threading.Event()
host.on_startup, host.on_shutdown = lambda host: started.set(), lambda host: print("woken")
(thread := threading.Thread(target=host.run, daemon=True)).start()
started.wait()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("", "")
