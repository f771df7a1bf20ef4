"""Starting and stopping, and what importing leaves alone."""

import asyncio
import json
import re
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import trustme

from onmcp import AsyncMCPClient, HTTPHost, MCPClient, MCPError, MCPServer, ResourceRequest
from tests.portable import interrupt, terminate
from tests.wire import LEGACY, MODERN, PATIENCE, ROOT, Http, Wire, eventually


@pytest.fixture(autouse=True)
def note(server):
    @server.resource("x://a")
    def read(request: ResourceRequest):
        request.progress(1)
        return "text"


def read(url):
    with Http(url) as client:
        return client.read("x://a")["text"]


def is_free(port):
    socket.create_server(("127.0.0.1", port)).close()
    return True


def python(code):
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_starting_and_stopping_fire_once_on_the_callers_thread(server):
    host, events = HTTPHost(server, port=0, endpoint="/agent"), []
    host.on_startup = lambda host: events.append((read(host.url), threading.current_thread()))
    host.on_shutdown = lambda host: events.append((is_free(host.port), threading.current_thread()))
    for active in (False, True, True, False, False):
        host.active = active
        assert host.active is active
    assert host.url == f"http://127.0.0.1:{host.port}/agent"
    assert events == [("text", threading.current_thread()), (True, threading.current_thread())]


@pytest.mark.parametrize("start", [HTTPHost.run, HTTPHost.__enter__])
def test_a_failing_on_startup_leaves_nothing_listening(server, start):
    host = HTTPHost(server, port=0)
    host.on_startup = lambda host: 1 / 0
    try:
        with pytest.raises(ZeroDivisionError):
            start(host)
        assert not host.active and is_free(host.port)
    finally:
        host.stop()


def test_hosts_share_a_server_and_stop_alone(server, host):
    with Http(host.url, LEGACY) as staying:
        with HTTPHost(server, port=0) as other, Http(other.url, LEGACY) as leaving:
            staying.watch("x://a"), leaving.watch("x://a")
            server.send_resources_updated("x://a")
            assert staying.heard() == leaving.heard()
        assert [session.id for session in server.sessions] == [staying.session]
        assert staying.read("x://a")["text"] == "text"


def test_run_returns_when_another_thread_stops_the_host(server):
    host = HTTPHost(server, port=0)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(host.run)
        eventually(lambda: host.active)
        assert read(host.url) == "text"
        host.stop()
        assert running.result(PATIENCE) is None


@pytest.mark.parametrize("stop", [interrupt, terminate])
def test_a_signal_ends_run_cleanly(stop):
    code = """if True:
        import signal
        from onmcp import HTTPHost, MCPServer
        signal.signal(signal.SIGINT, signal.default_int_handler)
        host = HTTPHost(MCPServer(), port=0)
        host.on_startup = lambda host: print(host.url, flush=True)
        host.on_shutdown = lambda host: print("stopped")
        host.run()"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as process:
        with Http(process.stdout.readline().strip()) as client:
            listening = client.watch()
            stop(process)
            assert "result" in client.reply(listening)
        assert (process.wait(PATIENCE), process.stdout.read()) == (0, "stopped\n")


@pytest.mark.anyio
@pytest.mark.parametrize("by_cancelling", [False, True])
async def test_serve_uses_the_applications_loop(server, by_cancelling):
    host, started, loop = HTTPHost(server, port=0), asyncio.Event(), asyncio.get_running_loop()
    host.on_startup = lambda host: started.set()

    async def where():
        return asyncio.get_running_loop() is loop

    server.resources.add("x://a", read=where)
    serving = asyncio.create_task(host.serve())
    await started.wait()
    assert await asyncio.to_thread(read, host.url) == "true"
    serving.cancel() if by_cancelling else host.stop()
    await asyncio.wait([serving])
    assert serving.cancelled() if by_cancelling else serving.result() is None
    assert not host.active and is_free(host.port)


def test_a_handler_can_stop_its_host_and_still_answer(server, host):
    server.resources.add("x://a", read=lambda: host.stop() or "stopping")
    assert read(host.url) == "stopping"
    assert not host.active and is_free(host.port)


def test_listening_beyond_loopback_needs_authentication(server):
    with pytest.raises(PermissionError, match="api_key"):
        HTTPHost(server, "0.0.0.0", 0).start()


def test_k21a_stopping_ends_streams_and_a_stuck_handler(server, host, connect):
    server.options.limits.stop_seconds, stuck, release = 0.1, threading.Event(), threading.Event()
    server.resources.add("x://stuck", read=lambda: stuck.set() or release.wait())
    modern, legacy = connect(), connect(LEGACY)
    listening, stream = modern.watch(), legacy.request("GET", headers=legacy.headers_for({}))
    call = modern.begin("resources/read", uri="x://stuck")
    try:
        assert stuck.wait(PATIENCE)
        host.stop()
    finally:
        release.set()
    assert "result" in modern.reply(listening)
    assert "stopping" in modern.reply(call)["error"]["message"]
    assert b"data:" not in stream.read()  # a stream that was cut off would raise
    assert is_free(host.port) and not server.sessions


def test_k21b_twenty_restarts_on_one_port_leak_no_thread(server):
    bystander = MCPServer()

    @bystander.resource("x://a")
    async def undisturbed():
        return "bystander"

    def restart():
        host, threads = HTTPHost(server, port=0), set(threading.enumerate())
        for _ in range(20):
            with host, Http(host.url) as client:
                client.result("resources/read", uri="x://a", _meta={"progressToken": 1})
                assert client.last.getheader("Content-Type") == "text/event-stream"
        return set(threading.enumerate()) - threads

    with HTTPHost(bystander, port=0) as other, ThreadPoolExecutor() as pool:
        assert pool.submit(restart).result() == set()
        assert read(other.url) == "bystander"


def test_k21c_a_busy_port_raises_and_port_0_finds_a_free_one(server):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        host = HTTPHost(server, port=holder.getsockname()[1])
        with pytest.raises(OSError, match=str(host.port)):
            host.active = True
        assert not host.active
    host.port = 0
    with host:
        assert urlsplit(host.url).port == host.port != 0 and read(host.url) == "text"


def test_k27a_importing_and_constructing_have_no_side_effects():
    report = python("""if True:
        import json, logging, signal, sys, threading
        def state():
            handlers = [signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)]
            return repr([threading.enumerate(), handlers, logging.root.handlers, logging.root.level, sys.stdout])
        before, sockets = state(), []
        sys.addaudithook(lambda event, _: event.startswith("socket.") and sockets.append(event))
        from onmcp import HTTPHost, MCPServer, StdioHost
        server = MCPServer("quiet")
        server.resources.add("x://a", read=lambda: "text")
        server.send_resources_updated("x://a")
        HTTPHost(server), StdioHost(server)
        print(json.dumps([before == state(), sockets, list(sys.modules)]))""")
    unchanged, sockets, modules = json.loads(report)
    assert unchanged and not sockets
    assert not {"uvicorn", "starlette", "fastapi", "httpx2", "tkinter", "PySide6", "sqlalchemy", "mcp"} & set(modules)


def test_a_stdio_server_imports_only_what_it_uses():
    program = """if True:
        import sys, onmcp
        server = onmcp.MCPServer()
        @server.tool
        def add(a: int, b: int = 1, note: str | None = None) -> int:
            return a + b
        server.run()
        print(*sys.modules, file=sys.stderr)"""
    request = json.dumps(Wire(MODERN).message("tools/call", name="add", arguments={"a": 2}))
    done = subprocess.run([sys.executable, "-c", program], input=request + "\n", capture_output=True, text=True)
    assert json.loads(done.stdout)["result"]["content"][0]["text"] == "3"
    slow = {"anyio", "httptools", "jsonschema_rs", "onmcp.ipc"}
    assert set(done.stderr.split()) & {"onmcp", *slow} == {"onmcp"}


def test_k27b_http_works_without_standard_streams():
    report = python("""if True:
        import os, queue, sys
        sys.stdin = sys.stdout = sys.stderr = None
        from onmcp import HTTPHost, MCPServer
        from tests.wire import Http
        server, errors = MCPServer(), queue.Queue()
        server.resources.add("x://a", read=lambda: 1 / 0)
        server.on_exception = lambda error, response: errors.put(error)
        with HTTPHost(server, port=0) as host, Http(host.url) as client:
            os.write(1, f"{client.error('resources/read', uri='x://a')['code']} {errors.get()!r}".encode())""")
    assert re.match("-32603 ZeroDivisionError", report)


def test_the_servers_run_takes_the_http_settings(server):
    with socket.create_server(("127.0.0.1", 0)) as holder, pytest.raises(OSError, match=str(holder.getsockname()[1])):
        server.run("http", port=holder.getsockname()[1])
    with pytest.raises(ValueError, match=re.escape('run("http"')):
        server.run(port=0)


@pytest.mark.parametrize("event", ["on_http_request", "on_authenticate"])
def test_an_http_events_handler_can_stop_its_host_and_still_answer(server, host, event):
    def stop(request, response):
        host.stop()
        response.principal, response.code, response.handled = "ada", 200, event == "on_http_request"

    getattr(server, event).connect(stop)
    with Http(host.url) as client:
        assert client.post(client.message("resources/read", uri="x://a")).status == 200
    eventually(lambda: not host.active)


@pytest.mark.anyio
async def test_large_tls_replies_go_on_after_a_connection_that_had_one_closes(server, tmp_path):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    server.resources.add("x://large", read=lambda: "x" * 100_000)
    host, listening = HTTPHost(server, port=0, certificate=tmp_path / "both.pem"), asyncio.Event()
    host.on_startup = lambda host: listening.set()
    serving = asyncio.create_task(host.serve())  # on asyncio's own loop, whose TLS transport differs from uvloop's
    await listening.wait()
    try:
        for _ in range(3):
            async with AsyncMCPClient(host.url, verify=trusting) as client:
                assert len((await client.request_resource("x://large")).contents[0].text) == 100_000
            await asyncio.sleep(0.05)
    finally:
        host.stop()
        await serving


def test_a_client_on_loopback_trusts_the_authority_that_the_environment_names(server, tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    with HTTPHost(server, port=0, certificate=tmp_path / "both.pem") as host:
        with pytest.raises(MCPError, match="certificate"), MCPClient(host.url):
            pass
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        with MCPClient(host.url) as client:
            assert client.request_resource("x://a").contents[0].text == "text"


def test_the_url_is_the_one_listened_at_until_the_host_stops(server):
    with HTTPHost(server, port=0) as host:
        url = host.url
        host.endpoint, host.certificate = "/other", "later.pem"
        assert host.url == url
    assert host.url == f"https://127.0.0.1:{host.port}/other"
