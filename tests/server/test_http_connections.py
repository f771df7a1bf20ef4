"""The life of `HTTPHost`'s connections: ends, back-pressure, TLS, stopping and forks."""

import asyncio
import gc
import json
import os
import select
import socket
import ssl
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest
import trustme

from onmcp import HTTPHost
from tests.portable import windows_only
from tests.server.raw_http import Peer, add_tools, call, head, post
from tests.wire import PATIENCE, eventually


@pytest.fixture(autouse=True)
def seen(server, caplog):
    server.options.limits.stop_seconds = 0.05
    yield add_tools(server)
    assert not [record.message for record in caplog.get_records("call") if record.name == "asyncio"]


@contextmanager
def on_asyncios_own_loop(host):
    listening = threading.Event()
    host.on_startup = lambda host: listening.set()
    (thread := threading.Thread(target=lambda: asyncio.run(host.serve()))).start()
    try:
        assert listening.wait(PATIENCE)
        yield host
    finally:
        host.stop()
        thread.join()


@pytest.fixture(params=[lambda host: host, on_asyncios_own_loop], ids=["default loop", "asyncio"])
def running(request):
    """The transports of uvloop and asyncio differ in how they end."""
    return request.param


@pytest.fixture
def host(server, running):
    with running(HTTPHost(server, port=0)) as host:
        yield host


@pytest.fixture
def tls(server, running, tmp_path):
    """A host, and the context that trusts it."""
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    with running(HTTPHost(server, port=0, certificate=tmp_path / "both.pem")) as host:
        yield host, trusting


@pytest.mark.parametrize("streams", [False, True])
def test_a_client_that_closes_its_sending_half_is_answered(host, seen, streams):
    with Peer(host.port, post("wait", streams=streams) + post(text="a") * 30 + post()[:-5]) as peer:
        assert seen.started.wait(PATIENCE)
        peer.socket.shutdown(socket.SHUT_WR)
        time.sleep(0.1)
        seen.go.set()
        assert [peer.text() for _ in range(31)] == ["waited"] + ["a"] * 30
        assert peer.response().status == 400 and peer.is_closed()


@pytest.mark.parametrize("leave", [Peer.__exit__, Peer.reset], ids=["close", "reset"])
@pytest.mark.parametrize("streams", [False, True])
def test_hanging_up_cancels_the_call_and_those_behind_it(host, seen, leave, streams):
    peer = Peer(host.port, post("wait", streams=streams) + post())
    assert seen.started.wait(PATIENCE)
    received = b""
    while streams and b"progress" not in received:  # closing on unread data would be a reset
        received += peer.socket.recv(1000)
    leave(peer)
    assert seen.cancelled.wait(5)
    host.stop()
    assert not seen.echoed


def test_a_crowd_that_connects_and_resets_leaves_the_listener_open(host, caplog):
    with ThreadPoolExecutor(30) as crowd:
        list(crowd.map(lambda number: Peer(host.port, post()[: number % 3 * 100]).reset(), range(90)))
        with Peer(host.port, post(text="a")) as peer:
            assert peer.text() == "a"
    gc.collect()  # a failed task is logged only then
    assert "allow_anonymous" not in caplog.text


@pytest.mark.parametrize("times", [1, 100_000])
def test_requests_that_arrive_together_each_get_their_own_reply(server, host, seen, times):
    server.options.limits.requests_in_flight = 2 if times == 1 else 100  # a quick call ends before the next begins

    @server.tool
    async def block():
        seen.started.set()
        seen.go.wait(PATIENCE)
        return "blocked"

    with ExitStack() as stack:
        first, *others = peers = [stack.enter_context(Peer(host.port, post(text="a"))) for _ in range(20)]
        assert [peer.text() for peer in peers] == ["a"] * 20
        first.send(post("block"))
        assert seen.started.wait(PATIENCE)
        for number, peer in enumerate(others):
            peer.send(post(text=str(number), times=times) + post("missing"))
        seen.go.set()
        assert [peer.text() for peer in peers] == ["blocked", *(str(number) * times for number in range(19))]
        assert all(b"Unknown tool" in peer.response().body for peer in others)


@pytest.mark.parametrize("ends_session", [False, True])
def test_a_cancellation_reaches_the_request_that_arrives_with_it(server, host, seen, ends_session):
    blocks, unblock, headers = threading.Event(), threading.Event(), {"Content-Type": "application/json"}

    @server.on_http_request
    async def block(request, response):
        if "X-Block" in request.headers:
            blocks.set()
            unblock.wait(PATIENCE)

    def sent(method, line="POST /mcp HTTP/1.1", **members):
        body = json.dumps({"jsonrpc": "2.0", "method": method, **members}).encode()
        return head(headers | {"Content-Length": len(body)}, line) + body

    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    with Peer(host.port, sent("initialize", id=1, params=hello)) as first, ExitStack() as stack:
        headers["Mcp-Session-Id"] = first.response().headers["mcp-session-id"]
        caller, canceller = (stack.enter_context(Peer(host.port, sent("notifications/initialized"))) for _ in "ab")
        assert caller.response().status == canceller.response().status == 202
        first.send(post(headers={"X-Block": 1}))
        assert blocks.wait(PATIENCE)
        caller.send(sent("tools/call", id=2, params={"name": "wait"}))
        time.sleep(0.05)
        line = "DELETE /mcp HTTP/1.1" if ends_session else "POST /mcp HTTP/1.1"
        canceller.send(sent("notifications/cancelled", line, params={"requestId": 2}))
        time.sleep(0.05)
        unblock.set()
        assert b"waited" not in caller.response().body


@windows_only
def test_no_thread_is_accepting_when_the_listener_closes(server, monkeypatch):
    """It could go on to wait on another socket that has been given the handle, and `stop` would hang."""
    others, left = set(threading.enumerate()), []
    close = socket.socket.close

    def spy(self):
        if self.fileno() != -1 and self.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            left.append([each for each in set(threading.enumerate()) - others if each.name == "onmcp-accept"])
        close(self)

    with HTTPHost(server, port=0):
        assert "onmcp-accept" in [each.name for each in set(threading.enumerate()) - others]
        monkeypatch.setattr(socket.socket, "close", spy)
    assert left == [[]]


def test_no_other_socket_can_take_over_the_port(host):
    with socket.socket() as other, pytest.raises(OSError):
        other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        other.bind(("127.0.0.1", host.port))


def test_a_request_that_ends_at_any_byte_never_runs(host, seen, running):
    request = post(chunked=True)
    for cut in range(len(request)):
        with Peer(host.port, request[:cut]) as peer:
            if cut % 2:
                peer.reset()
            else:
                peer.socket.shutdown(socket.SHUT_WR)
                assert peer.socket.recv(12) in (b"", b"HTTP/1.1 400")
    assert not seen.echoed


@pytest.mark.parametrize("request_", [post(text="x", times=30_000), head({}, "GET / HTTP/1.1")], ids=["large", "tiny"])
def test_a_pipeline_that_is_never_read_takes_little_memory(host, seen, request_):
    with Peer(host.port, post("wait") * (len(request_) < 100)) as peer:
        batch = memoryview(request_ * ((64 << 20) // len(request_)))
        peer.socket.setblocking(False)
        tracemalloc.start()
        try:
            while batch and select.select([], [peer.socket], [], 0.3)[1]:
                batch = batch[peer.socket.send(batch[: 1 << 20]) :]
            assert batch and tracemalloc.get_traced_memory()[1] < 2 << 20
        finally:
            tracemalloc.stop()
        with Peer(host.port, post(text="a")) as other:
            assert other.text() == "a"


def test_tiny_chunks_take_no_more_memory_than_their_bytes(host):
    headers, body = call(text="a")
    padding = b"2\r\n  \r\n" * 200_000
    request = head(headers | {"Transfer-Encoding": "chunked"}) + padding + b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    tracemalloc.start()
    try:
        with Peer(host.port, request) as peer:
            assert peer.text() == "a"
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_receive_seconds_counts_only_the_clients_own_delay(server, host, seen):
    server.options.limits.receive_seconds = 0.5
    with ExitStack() as stack:
        queued = stack.enter_context(Peer(host.port, post("wait") + post(text="x" * 20_000)))
        idle = stack.enter_context(Peer(host.port, post(text="a") + b"\r\n"))
        for peer in [stack.enter_context(Peer(host.port, part)) for part in (b"", post()[:30], post()[:-5])]:
            assert peer.response().status == 408 and peer.is_closed()
        seen.go.set()
        idle.send(post(text="b"))
        assert (queued.text(), len(queued.text()), idle.text(), idle.text()) == ("waited", 20_000, "a", "b")


@pytest.mark.slow
def test_an_idle_connection_is_closed(host, monkeypatch):
    monkeypatch.setattr("onmcp.hosts.http.connection.KEEP_ALIVE_SECONDS", 0.1)
    with Peer(host.port, post(text="a")) as peer:
        assert peer.text() == "a" and peer.is_closed()


def test_half_sent_bodies_share_buffered_bytes(server, host):
    server.options.limits.buffered_bytes = 300_000
    request = post(text="x" * 200_000)
    with Peer(host.port, request[:-5]) as first, Peer(host.port, request[:-5]) as second:
        refused, other = sorted((first, second), key=lambda peer: peer.socket not in ready(first, second))
        assert refused.response().status == 503
        other.send(request[-5:])
        assert len(other.text()) == 200_000


def ready(*peers):
    return select.select([peer.socket for peer in peers], [], [], PATIENCE)[0]


def test_tls_carries_pipelines_refusals_and_hang_ups(tls, seen):
    host, trusting = tls
    with Peer(host.port, post()) as plain, suppress(ConnectionError):
        assert not plain.socket.recv(100).startswith(b"HTTP/1.1 200")
    with Peer(host.port, post(text="a" * 500_000) + post(text="b", chunked=True) + b"?", trusting) as peer:
        assert (len(peer.text()), peer.text(), peer.response().status) == (500_000, "b", 400)
    with Peer(host.port, post(text="x" * (9 << 20)), trusting) as peer:
        assert peer.response().status == 413
    with Peer(host.port, post("wait"), trusting):
        assert seen.started.wait(PATIENCE)
    assert seen.cancelled.wait(PATIENCE)


@pytest.mark.slow
def test_a_slow_reader_gets_the_end_of_a_last_response_over_tls(tls):
    host, trusting = tls
    sizes = range(2_400_000, 4_500_000, 300_000)  # so that one ends just past what the system buffers
    with ExitStack() as stack:
        requests = [post(headers={"Connection": "close"}, text="x", times=size) for size in sizes]
        peers = [stack.enter_context(Peer(host.port, request, trusting)) for request in requests]
        time.sleep(2.2)
        assert [len(peer.text()) for peer in peers] == list(sizes)


@pytest.mark.slow
def test_send_seconds_ends_a_tls_client_that_reads_nothing(server, tls):
    host, trusting = tls
    server.options.limits.send_seconds, server.options.limits.connections = 0.1, 1

    def is_served():
        with Peer(host.port, post(), trusting) as peer:
            return peer.response().status == 200

    with Peer(host.port, post(text="x", times=16 << 20), trusting) as stalled:
        stalled.socket.recv(1)
        eventually(lambda: time.sleep(0.2) or is_served())


def test_a_tls_handshake_that_outlasts_the_host_is_not_served(server, tls, seen):
    host, trusting = tls
    with HTTPHost(server, port=0), Peer(host.port) as late:  # the other host keeps a shared loop running
        with Peer(host.port, post(text="a"), trusting) as peer:
            assert peer.text() == "a"
        host.stop()
        with suppress(OSError):
            late.socket.settimeout(1)
            late.socket = trusting.wrap_socket(late.socket, server_hostname="127.0.0.1")
            late.send(post(text="b"))
            assert late.is_closed()
    assert seen.echoed == ["a"]


def test_tls_handshakes_count_as_connections_and_end_with_the_host(server, tls):
    host, _ = tls
    server.options.limits.connections = 2
    with HTTPHost(server, port=0), Peer(host.port) as first, Peer(host.port), Peer(host.port) as third:
        assert third.is_closed() and not select.select([first.socket], [], [], 0)[0]
        host.stop()
        assert first.is_closed()


def test_stopping_with_a_request_in_each_state(host, seen):
    with ExitStack() as stack:
        parts = [b"", post()[:30], post()[:-5], post("wait") + post(text="queued"), post(text="x", times=16 << 20)]
        silent, in_head, in_body, running, unread = [stack.enter_context(Peer(host.port, part)) for part in parts]
        idle = stack.enter_context(Peer(host.port, post(text="a")))
        assert idle.text() == "a" and seen.started.wait(PATIENCE) and ready(unread)
        host.stop()
        assert silent.is_closed() and in_head.is_closed() and idle.is_closed()
        assert in_body.response().status == 503
        response = running.response()
        assert b"may have run" in response.body and response.headers["connection"] == "close" and running.is_closed()
    assert "queued" not in seen.echoed


def test_a_call_that_begins_during_the_stop_is_answered(server, host, seen):
    checking = threading.Event()

    @server.on_http_request
    async def check(request, response):
        checking.set()
        await asyncio.sleep(0.2)

    with Peer(host.port, post("wait")) as peer:
        assert checking.wait(PATIENCE)
        host.stop()
        assert b"The server is stopping" in peer.response().body


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_keeps_neither_the_port_nor_a_connection(host, tls):
    secure, trusting = tls
    with (
        Peer(secure.port) as in_handshake,
        Peer(host.port, post(text="a")) as plain,
        Peer(secure.port, post(text="a"), trusting) as encrypted,
    ):
        assert plain.text() == encrypted.text() == "a"
        parent, child = socket.socketpair()
        if not (pid := os.fork()):
            try:
                parent.close()
                child.sendall(b"x")
                child.recv(1)
            finally:
                os._exit(0)
        try:
            parent.recv(1)
            plain.send(post(text="b"))
            assert plain.text() == "b"
            for each, peer in [(host, plain), (secure, encrypted)]:
                each.stop()
                assert peer.is_closed() and socket.socket.recv(peer.socket, 1) == b""
                socket.create_server(("127.0.0.1", each.port)).close()
            assert in_handshake.is_closed()
        finally:
            parent.close()
            child.close()
            os.waitpid(pid, 0)


def test_nothing_of_a_request_waits_for_the_cycle_collector(host, seen):
    def leftovers():
        kinds = ["SocketExchange", "Call", "ToolResponse", "Outbox"]
        if sys.platform != "win32":  # there, a closed transport keeps its protocol
            kinds += ["HTTPConnection", "RequestParser", "Flow"]
        return {id(each) for each in gc.get_objects() if type(each).__name__ in kinds}

    seen.go.set()
    gc.collect()
    gc.disable()
    try:
        before = leftovers()
        for request in [post(), post("wait", streams=True), post(text="x" * 300_000), post(line="PUT /mcp HTTP/1.0")]:
            with Peer(host.port, request) as peer:
                assert peer.response().status == 405 or request.startswith(b"POST")
        Peer(host.port, post()[:-5]).reset()
        eventually(lambda: leftovers() <= before)
    finally:
        gc.enable()
