"""Every accepted request gets one reply with its id, whatever its handlers do."""

import asyncio
import copy
import gc
import json
import logging
import os
import pickle
import threading
import weakref
from contextlib import closing, suppress

import anyio
import pytest

from onmcp import (
    HTTPResponse,
    MCPError,
    MCPModule,
    Request,
    ResourceNotFound,
    TextContent,
    ToolError,
    ToolResponse,
    ToolResult,
)
from tests.production.clients import attempt
from tests.wire import ERAS, LEGACY, MODERN, PATIENCE, Http, Stdio, eventually

INTERNAL = "Internal error; the server's log has the cause"


class Odd(BaseException):
    pass


async def fail_soon(error):
    await asyncio.sleep(0.01)
    raise error


def failure_of(client, name):
    result = client.tool(name)
    assert result["isError"]
    return result["content"][0]["text"]


def cancel(client, id):
    client.hang_up(id) if client.version == MODERN else client.notify("notifications/cancelled", requestId=id)


def start(client, name):
    id = client.begin("tools/call", name=name, _meta={"progressToken": 1})
    client.heard("notifications/progress")
    return id


@pytest.mark.parametrize("kind", [Odd, SystemExit, KeyboardInterrupt, GeneratorExit, asyncio.CancelledError])
def test_any_exception_is_answered(server, client, kind):
    @server.tool
    async def on_the_loop():
        raise kind

    @server.tool
    def on_a_thread():
        raise kind

    @server.tool
    async def in_a_subtask():
        await asyncio.gather(fail_soon(kind()))

    assert failure_of(client, "on_the_loop") == failure_of(client, "on_a_thread") == INTERNAL
    if kind is GeneratorExit:  # thrown into a task, that one closes every coroutine in it, so no result is left
        assert client.error("tools/call", name="in_a_subtask")["message"] == INTERNAL
    else:
        assert failure_of(client, "in_a_subtask") == INTERNAL


def test_a_handler_that_cancels_its_own_task_is_answered(server, client):
    @server.tool
    async def quit():
        asyncio.current_task().cancel()
        await asyncio.sleep(1)

    assert failure_of(client, "quit") == INTERNAL


@pytest.mark.parametrize(
    ("errors", "told"),
    [
        ([ValueError("secret")], INTERNAL),
        ([ToolError("No such station")], "No such station"),
        ([ExceptionGroup("inner", [ToolError("Deep")])], "Deep"),
        ([ExceptionGroup("inner", [ToolError("First"), ToolError("Second")])], "First"),
        ([ExceptionGroup("inner", [ToolError("Public"), ValueError("secret")])], INTERNAL),
    ],
)
def test_a_task_groups_failure_counts_as_what_is_in_it(server, client, errors, told):
    @server.tool
    async def with_asyncio():
        async with asyncio.TaskGroup() as group:
            for error in errors:
                group.create_task(fail_soon(error))

    @server.tool
    async def with_anyio():
        async with anyio.create_task_group() as group:
            for error in errors:
                group.start_soon(fail_soon, error)

    assert [failure_of(client, name) for name in ("with_asyncio", "with_anyio")] == [told, told]


def test_a_handler_that_recovers_from_its_task_group_is_answered(server, client):
    @server.resource("x://a")
    async def read():
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(fail_soon(ValueError()))
        except* ValueError:
            pass
        raise ResourceNotFound

    assert client.error("resources/read", uri="x://a")["data"] == {"uri": "x://a"}


def test_cancelling_waits_for_an_anyio_shield(server, client):
    steps, cancelled = [], threading.Event()

    @server.tool
    async def transfer(request: Request):
        try:
            with anyio.CancelScope(shield=True), anyio.move_on_after(PATIENCE):
                request.progress(0)
                while not request.cancelled:
                    await anyio.sleep(0.01)
                await anyio.sleep(0.05)
                steps.append("committed")
            await anyio.sleep_forever()
        finally:
            cancelled.set()

    cancel(client, start(client, "transfer"))
    assert cancelled.wait(PATIENCE) and steps == ["committed"]


def test_cancelling_happens_once_so_that_cleanup_may_await(server, client):
    cleaned = threading.Event()

    @server.tool
    async def work(request: Request):
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(anyio.sleep_forever)
                request.progress(0)
        finally:
            await asyncio.sleep(0.05)
            cleaned.set()

    cancel(client, start(client, "work"))
    assert cleaned.wait(PATIENCE)


@pytest.mark.parametrize("stubborn", [False, True])
def test_a_call_cut_short_says_that_it_may_have_run(server, host, client, stubborn):
    server.options.limits.stop_seconds = 0.01

    @server.tool
    async def pay(request: Request):
        with anyio.CancelScope(shield=stubborn):
            request.progress(0)
            await anyio.sleep_forever()

    id = start(client, "pay")
    host.stop()
    assert "may have run" in client.reply(id)["error"]["message"]


def test_a_call_that_ends_despite_its_time_limit_gives_its_result(server, client):
    server.options.limits.handler_seconds = 0.01

    @server.tool
    async def pay(request: Request):
        with anyio.CancelScope(shield=True):
            while not request.cancelled:
                await anyio.sleep(0.01)
        return "paid"

    assert client.tool("pay")["content"][0]["text"] == "paid"


def test_a_call_that_the_guards_held_up_does_not_say_that_it_may_have_run(server, connect):
    server.options.limits.handler_seconds = 0.01
    server.tools.add("pay", call=lambda: "paid")

    @server.on_request
    async def slow(session, request, response):
        await anyio.sleep_forever()

    assert "may have run" not in connect().error("tools/call", name="pay")["message"]


def assign_result(request, response):
    response.result = ToolResult(content=[TextContent(text="No")], is_error=True)


@pytest.mark.parametrize(
    "refuse",
    [
        assign_result,
        lambda request, response: setattr(response, "error", MCPError(403, "No")),
        lambda request, response: setattr(response, "http_status", 403),
    ],
    ids=["result", "error", "status"],
)
def test_however_a_guard_says_no_the_tool_does_not_run(server, client, refuse):
    ran = []
    server.tools.add("wipe", call=lambda: ran.append(True))
    server.on_request = lambda session, request, response: refuse(request, response)
    reply = client.call("tools/call", name="wipe")
    assert not ran and ("error" in reply or reply["result"]["isError"])


def test_a_handler_that_sets_the_error_has_raised_it(server, client):
    ran = []
    server.tools.add("wipe", call=lambda: ran.append(True))
    server.on_request_tool = lambda session, request, response: setattr(response, "error", ToolError("No"))
    server.on_request_tool.connect(lambda session, request, response: ran.append(True))
    assert (failure_of(client, "wipe"), ran) == ("No", [])


def test_an_http_handler_that_sets_a_failing_status_has_handled_the_request(server, connect):
    ran = []
    server.tools.add("wipe", call=lambda: ran.append(True))
    server.on_http_request = lambda request, response: setattr(response, "code", 401)
    client = connect()
    assert (client.post(client.message("tools/call", name="wipe")).status, ran) == (401, [])


@pytest.mark.parametrize("id_comes", ["first", "last"])
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ('"cut \\ud83d"', "Invalid JSON"),
        ("[" * 300 + "]" * 300, "nested deeper"),
        (f'"{"x" * (9 << 20)}"', "message_bytes"),
    ],
    ids=["half-emoji", "deep", "large"],
)
def test_a_message_that_cannot_be_read_is_answered_by_its_id(value, cause, id_comes):
    members = ['"jsonrpc": "2.0", "id": "a\\"7"', f'"method": "ping", "params": {{"id": 1, "text": {value}, "id": 2}}']
    with Stdio("tests/server/piped.py", version=LEGACY) as client:
        client.write(("{" + ", ".join(members if id_comes == "first" else members[::-1]) + "}\n").encode())
        assert cause in client.reply('a"7')["error"]["message"]
        assert client.result("ping") == {}


def test_half_an_emoji_over_http_is_answered_by_its_id(client):
    message = client.message("tools/call", name="echo", arguments={"text": "cut \ud83d"})
    response = client.post(message)
    assert (response.status, json.loads(response.read())["id"]) == (400, message["id"])


def test_no_question_comes_before_the_client_says_initialized(server, host):
    client = Http(host.url, LEGACY)
    client.result("initialize", protocolVersion=LEGACY, capabilities={"roots": {}})
    client.open_stream()
    assert server.request_roots_list(client.session)
    server.send_log_message("error", None, "first")
    assert client.heard()["method"] == "notifications/message"
    client.notify("notifications/initialized")
    assert client.heard()["method"] == "roots/list"
    client.close()


def test_an_empty_session_id_logs_to_nobody(server, connect):
    client = connect(LEGACY)
    client.open_stream()
    server.send_log_message("error", None, "private", session="")
    server.send_log_message("error", None, "public")
    assert client.heard()["params"]["data"] == "public"


@pytest.mark.parametrize("version", ERAS)
def test_a_request_is_freed_without_the_cycle_collector(server, connect, version):
    client, kept = connect(version), []

    @server.tool
    def note(request: Request):
        kept.append(weakref.ref(request))

    gc.disable()
    try:
        attempt(client, "tools/call", name="note")
        eventually(lambda: kept[0]() is None)
    finally:
        gc.enable()


@pytest.mark.parametrize("is_observed", [False, True], ids=["unobserved", "observed"])
@pytest.mark.parametrize(
    "call",
    [
        {"name": "refuse"},
        {"name": "crash"},
        {"name": "refuse_in_async"},
        {"name": "inner_refuse"},
        {"name": "missing"},
        {"name": "refuse", "arguments": {"surplus": 1}},
        {"name": "read_resource", "arguments": {"uri": "gone://a"}},
    ],
    ids=json.dumps,
)
def test_a_failed_request_is_freed_without_the_cycle_collector(server, client, call, is_observed, monkeypatch):
    monkeypatch.setattr(logging.getLogger("onmcp"), "disabled", True)  # pytest would keep the records
    module, tracebacks = MCPModule("inner"), []

    def refuse():
        try:
            crash()
        except ZeroDivisionError as error:
            raise ToolError("No") from error

    @server.tool
    def crash():
        return 1 / 0

    @server.tool
    async def refuse_in_async(response: ToolResponse):
        refuse()

    server.tool(refuse)
    module.tool(name="inner_refuse")(refuse)
    server.resources.add("gone://a", read=refuse)
    server.expose_resources_as_tools()
    server.include(module)
    for owner in (server, module) if is_observed else ():
        owner.on_response(lambda session, request, response: tracebacks.append(bool(response.error.__traceback__)))

    def requests():
        return {id(each) for each in gc.get_objects() if type(each) is Request and each.method != "initialize"}

    gc.collect()
    gc.disable()
    try:
        before = requests()
        reply = client.call("tools/call", **call)
        assert "error" in reply or reply["result"]["isError"]
        eventually(lambda: requests() <= before)
    finally:
        gc.enable()
    assert set(tracebacks) == ({call["name"] != "crash"} if is_observed else set())  # a crash's is for on_exception


def test_an_expired_session_is_freed(server, connect):
    server.options.limits.session_idle_seconds = 0.3
    kept = []
    server.on_session_new = lambda session: kept.append(weakref.ref(session))
    connect(LEGACY).result("ping")
    eventually(lambda: gc.collect() >= 0 and kept and kept[0]() is None)


@pytest.mark.parametrize("error", [MCPError(403, "No", {"why": 1}), ResourceNotFound(), ToolError("No", [1])])
def test_errors_can_be_copied_and_pickled(error):
    for twin in (copy.copy(error), copy.deepcopy(error), pickle.loads(pickle.dumps(error))):
        assert (type(twin), str(twin), vars(twin)) == (type(error), str(error), vars(error))


def test_custom_headers_go_by_name_in_any_case_and_stay_on_one_line():
    headers = HTTPResponse().custom_headers
    headers["X-Trace"] = "1"
    assert (headers["x-TRACE"], "X-Trace" in headers, headers.pop("X-Trace"), len(headers)) == ("1", True, "1", 0)
    with pytest.raises(ValueError, match="one line"):
        headers.update({"X-Trace": "1\r\nSet-Cookie: a"})


def test_an_error_that_cannot_be_written_is_answered(server, client):
    class Unprintable(Exception):
        def __str__(self):
            raise ValueError

    class Uninitialized(MCPError):
        def __init__(self):
            pass

    @server.tool
    def fail(is_public: bool):
        raise Uninitialized() if is_public else Unprintable()

    server.options.debug = True
    for is_public in (False, True):
        assert client.error("tools/call", name="fail", arguments={"is_public": is_public})["message"] == INTERNAL


def test_a_stop_answers_for_a_handler_that_ignores_cancellation(server, host, client):
    server.options.limits.stop_seconds, started, release = 0.01, threading.Event(), threading.Event()

    @server.tool
    async def stubborn():
        started.set()
        while not release.is_set():
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.01)

    id = client.begin("tools/call", name="stubborn")
    assert started.wait(PATIENCE)
    stopping = threading.Thread(target=host.stop)
    stopping.start()
    try:
        assert "may have run" in client.reply(id)["error"]["message"]
    finally:
        release.set()
        stopping.join()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_sigterm_ends_a_forked_child_as_usual_and_tells_the_caller_of_an_interrupted_handler():
    program = """if True:
        import multiprocessing, signal, time
        from onmcp import MCPServer
        from onmcp.dispatch import MainThread
        server, forking = MCPServer(dispatcher=MainThread()), multiprocessing.get_context("fork")
        @server.tool
        def terminate_a_child():
            started = forking.Event()
            child = forking.Process(target=lambda: started.set() or [time.sleep(0.01) for _ in range(1000)])
            child.start(), started.wait(), child.terminate(), child.join()
            return str(child.exitcode == -signal.SIGTERM)
        server.tools.add("interrupted", call=lambda: signal.raise_signal(signal.SIGTERM))
        server.run()"""
    with Stdio("-c", program) as client:
        assert client.tool("terminate_a_child")["content"][0]["text"] == "True"
        assert "may have run" in client.error("tools/call", name="interrupted")["message"]


def test_an_error_that_on_initialize_returns_refuses_the_client(server, host):
    server.on_initialize = lambda request, response: MCPError(403, "Not you")
    with closing(Http(host.url, LEGACY)) as client:
        assert client.error("initialize", protocolVersion=LEGACY, capabilities={})["message"] == "Not you"


@pytest.mark.parametrize("value", [False, 403])
def test_on_initialize_and_on_resource_subscribe_refuse_as_a_guard_does(server, host, connect, value):
    server.resources.add("a://b", read=lambda: "")
    server.on_resource_subscribe = lambda session, request, response: value
    assert connect(LEGACY).error("resources/subscribe", uri="a://b")["code"] == 403
    server.on_initialize = lambda request, response: value
    with closing(Http(host.url, LEGACY)) as client:
        assert client.error("initialize", protocolVersion=LEGACY, capabilities={})["code"] == 403
