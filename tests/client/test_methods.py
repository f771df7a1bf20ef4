import asyncio
import itertools
import math
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from pydantic import BaseModel

from onmcp import AsyncMCPClient, InvalidParams, MCPClient, MCPError, Request, ResourceNotFound, TextContent, ToolError
from onmcp.client import BadReply, ClientError, ConnectionFailed, NotDelivered, RequestTimeout
from tests.wire import MODERN, PATIENCE, REVISIONS, eventually


class Order(BaseModel):
    size: int = 2
    flavour: str


def add_asking_tool(server):
    server.tools.add("order", "Asks")

    @server.on_request_tool
    def order(session, request, response):
        if answer := response.ask.elicit("order", "What will it be?", Order):
            response.result.content.add_text(f"{answer.action} {answer.content}")


def choose_lime(request, response):
    response.result.action, response.result.content = "accept", {"flavour": "lime"}


@pytest.mark.parametrize("revision", [None, *REVISIONS])
def test_each_kind_of_request_in_each_revision(server, revision):
    server.resource("text://a")(lambda: "é")
    server.resource("blob://{name}")(lambda name: b"\xff" + name.encode())
    server.tool("add")(lambda a, b: a + b)
    server.prompt("greet")(lambda name: f"Hello, {name}")
    server.on_completion_complete = lambda _, request, response: response.result.completion.values.append(
        f"{request.params.ref.uri} {request.params.argument.value}"
    )
    with MCPClient(server, protocol_version=revision) as client:
        assert (client.session.protocol_version, client.session.server_info.name) == (revision or MODERN, "test")
        client.ping()
        assert [each.uri for each in client.list_resources().resources] == ["text://a"]
        assert client.list_resource_templates().resource_templates[0].uri_template == "blob://{name}"
        assert client.list_prompts().prompts[0].arguments[0].name == "name"
        assert client.request_resource("text://a").contents[0].text == "é"
        assert client.request_resource("blob://x").contents[0].data == b"\xffx"
        assert client.request_tool("add", {"a": 1, "b": 2}).content[0].text == "3"
        assert client.request_prompt("greet", {"name": "Ada"}).messages[0].content.text == "Hello, Ada"
        assert client.complete("ref/resource", "blob://{name}", "name", "x").completion.values == ["blob://{name} x"]
    assert client.session is None


def test_errors_have_the_same_class_in_both_eras(server, client):
    @server.tool
    def fail():
        raise ToolError("The shelf is full")

    with pytest.raises(ResourceNotFound):
        client.request_resource("no://such")
    with pytest.raises(InvalidParams):
        client.request_tool("nothing")
    with pytest.raises(InvalidParams, match="arguments cannot be written"):
        client.request_tool("fail", {"a": math.nan})
    result = client.request_tool("fail")
    assert (result.is_error, result.content[0].text) == (True, "The shelf is full")


def test_lists_follow_every_page(server, client):
    server.options.page_size = 3
    names = [f"tool{number:02}" for number in range(10)]
    for name in names:
        server.tools.add(name, "")
    heard = []
    client.on_list_tools = lambda request, response: heard.append(len(response.result.tools))
    listing = client.list_tools()
    assert ([tool.name for tool in listing.tools], listing.next_cursor, heard) == (names, None, [10])


def test_an_elicitation_is_answered_with_defaults_filled_in(server, client):
    add_asking_tool(server)
    client.on_elicitation_create = choose_lime
    assert client.request_tool("order").content[0].text == "accept size=2 flavour='lime'"
    client.on_elicitation_create = lambda request, response: None
    assert client.request_tool("order").content[0].text == "cancel None"


def test_sampling_and_roots_are_answered(server, client):
    server.tools.add("ask", "")

    @server.on_request_tool
    def ask(session, request, response):
        sample, roots = response.ask.sample("sample", "Say it"), response.ask.roots("roots")
        if sample and roots:
            response.result.content.add_text(f"{sample.text} {roots.roots[0].uri}")

    @client.on_sampling_create_message
    async def sample(request, response):
        response.result.content = TextContent(text=request.params.messages[0].content.text.upper())

    client.on_list_roots = lambda request, response: response.result.roots.add("file:///home")
    assert client.request_tool("ask").content[0].text == "SAY IT file:///home"


def test_a_client_without_a_handler_declares_no_capability(server, client):
    add_asking_tool(server)
    with pytest.raises(MCPError, match="elicitation"):
        client.request_tool("order")


def test_the_time_spent_answering_does_not_count(server, era):
    add_asking_tool(server)
    client = MCPClient(server, protocol_version=era)
    client.on_elicitation_create = lambda *question: (threading.Event().wait(0.7), choose_lime(*question))
    with client:
        client.request_tool("order", timeout=0.5)


def test_progress_and_logs_are_handled_before_the_call_returns(server, client):
    server.tools.add("work", "")

    @server.on_request_tool
    def work(session, request, response):
        for step in range(50):
            request.progress(step, 50)
        request.log("debug", "hidden")
        request.log("error", "shown")
        response.result.content.add_text("done")

    steps, logs = [], []
    client.on_progress = lambda notification: steps.append(notification.progress)
    client.on_logging_message = lambda notification: logs.append(notification.data)
    client.set_logging_level("info")
    client.request_tool("work")
    assert (steps, logs) == (list(range(50)), ["shown"])


def test_subscriptions_begin_and_end(server, client):
    heard = []
    client.on_resources_updated = lambda notification: heard.append(notification.uri)
    for uri in ("a://1", "a://2", "a://1"):
        client.subscribe_resource(uri)
    server.send_resources_updated("a://1")
    eventually(lambda: heard)
    client.unsubscribe_resource("a://1")
    server.send_resources_updated("a://1")
    server.send_resources_updated("a://2")
    eventually(lambda: "a://2" in heard)
    assert heard == ["a://1", "a://2"]


def test_a_refused_subscription_raises(server, client):
    @server.on_resource_subscribe
    def refuse(session, request, response):
        raise InvalidParams("refused")

    with pytest.raises(InvalidParams, match="refused"):
        client.subscribe_resource("a://1")


@pytest.mark.parametrize("connected", [False, True])
def test_list_changes_are_heard_whenever_the_event_was_wired(server, client, connected):
    changed = threading.Event()
    if connected:
        client.initialize()
    client.on_tools_list_changed = changed.set
    client.initialize()
    server.tools.add("new", "")
    assert changed.wait(PATIENCE)


def test_a_timeout_cancels_the_call_on_the_server(server, client):
    runs, cancelled = [], threading.Event()

    @server.tool
    async def hang():
        runs.append(1)
        try:
            await asyncio.sleep(100)
        finally:
            cancelled.set()

    client.list_tools()
    with pytest.raises(RequestTimeout, match="tools/call"):
        client.request_tool("hang", timeout=0.3)
    assert cancelled.wait(PATIENCE)
    client.ping()
    assert runs == [1]


def test_progress_holds_off_the_timeout(server):
    server.tools.add("slow", "")

    @server.on_request_tool
    async def slow(session, request, response):
        for step in range(14):
            request.progress(step)
            await asyncio.sleep(0.05)
        response.result.content.add_text("done")

    with MCPClient(server) as client:
        assert client.request_tool("slow", timeout=0.5).content[0].text == "done"


@pytest.mark.parametrize("settings", [{"timeout": 0.2}, {"total_timeout": 0.2}])
def test_progress_cannot_put_off_the_timeout_for_ever(server, settings):
    @server.tool
    async def endless(request: Request):
        for step in itertools.count():
            request.progress(step)
            await asyncio.sleep(0.01)

    with MCPClient(server, total_timeout=settings.get("total_timeout")) as client:
        with pytest.raises(RequestTimeout):
            client.request_tool("endless", timeout=settings.get("timeout"))
        client.ping()


def test_changes_behind_a_busy_handler_are_merged_and_none_is_lost(server, era):
    release, heard = threading.Event(), []
    with MCPClient(server, protocol_version=era) as client:
        client.on_resources_updated = lambda change: release.wait(PATIENCE) and heard.append(change.uri)
        client.subscribe_resource("a://busy")
        client.subscribe_resource("a://rare")
        for uri in [*["a://busy"] * 50, "a://rare"]:
            server.send_resources_updated(uri)
            client.ping()
        client.ping()
        release.set()
        eventually(lambda: len(heard) == 3)
    assert sorted(heard) == ["a://busy", "a://busy", "a://rare"]


@pytest.mark.anyio
async def test_a_list_that_changes_just_after_its_event_is_wired_is_heard(server, era):
    changed = threading.Event()
    async with AsyncMCPClient(server, protocol_version=era) as client:
        client.on_tools_list_changed = changed.set
        server.tools.add("new", "")
        assert await asyncio.to_thread(changed.wait, PATIENCE)


def test_a_request_that_is_too_large_fails_at_once_beside_another(server):
    started, release = threading.Event(), threading.Event()
    server.tool("slow")(lambda: started.set() or release.wait(PATIENCE))
    server.options.limits.message_bytes = 100_000
    with MCPClient(server) as client, ThreadPoolExecutor(1) as other:
        slow = other.submit(client.request_tool, "slow")
        assert started.wait(PATIENCE)
        with pytest.raises(MCPError, match="too large"):
            client.request_tool("slow", {"text": "x" * 200_000})
        release.set()
        assert slow.result().content[0].text == "true"


def test_a_reply_that_is_too_large_costs_only_its_own_call(server):
    started, release = threading.Event(), threading.Event()
    server.tool("slow")(lambda: started.set() or release.wait(PATIENCE))
    server.resource("big://a")(lambda: "x" * 300_000)
    with MCPClient(server, message_bytes=5000) as client, ThreadPoolExecutor(1) as other:
        slow = other.submit(client.request_tool, "slow")
        assert started.wait(PATIENCE)
        with pytest.raises(BadReply, match="too large"):
            client.request_resource("big://a")
        release.set()
        assert slow.result().content[0].text == "true"


def test_a_reply_past_the_limit_is_refused_and_the_client_carries_on(server, host, era):
    server.resource("big://")(lambda: "x" * 300_000)
    for target in (server, host.url):
        with MCPClient(target, protocol_version=era, message_bytes=5000) as client:
            with pytest.raises(BadReply, match="message_bytes is 5000"):
                client.request_resource("big://")
            client.ping()


def test_a_request_past_the_servers_limit_fails_at_once(server, client):
    server.options.limits.message_bytes = 5000
    with pytest.raises(MCPError, match="too large"):
        client.request_tool("any", {"text": "x" * 6000})


def test_on_initialize_may_use_the_client_and_may_refuse(server, client):
    @client.on_initialize
    def inspect(request, response):
        response.accept = bool(client.list_tools().tools)

    with pytest.raises(ClientError, match="refused"):
        client.initialize()
    server.tools.add("wanted", "")
    assert client.initialize().server_info.name == "test"


def test_a_closed_client_stays_closed_until_initialized(client):
    with client:
        pass
    with pytest.raises(NotDelivered, match="closed"):
        client.ping()
    with client:
        client.ping()


def test_closing_ends_a_call_on_another_thread(server, client):
    server.options.limits.stop_seconds = 0.05

    @server.tool
    async def hang():
        threading.Thread(target=client.close).start()
        await asyncio.sleep(100)

    with pytest.raises(ConnectionFailed, match="closed"):
        client.request_tool("hang")


def test_a_failed_assert_surfaces_as_itself_and_leaves_no_thread(server):
    before = set(threading.enumerate())
    with pytest.raises(AssertionError, match=r"^mine"), MCPClient(server) as client:
        assert client.list_tools().tools, "mine"
    assert [thread for thread in set(threading.enumerate()) - before if thread.name == "onmcp-client"] == []


@pytest.mark.anyio
async def test_the_async_client_runs_calls_side_by_side_and_leaves_no_task(server, era):
    barrier = asyncio.Barrier(20)

    @server.tool
    async def meet(number: int) -> int:
        await barrier.wait()
        return number

    before = asyncio.all_tasks()
    with pytest.raises(AssertionError, match=r"^mine"):
        async with AsyncMCPClient(server, protocol_version=era) as client:
            await client.subscribe_resource("a://1")
            results = await asyncio.gather(*(client.request_tool("meet", {"number": n}) for n in range(20)))
            raise AssertionError("mine")
    assert [int(result.content[0].text) for result in results] == list(range(20))
    assert asyncio.all_tasks() == before


@pytest.mark.anyio
async def test_a_cancelled_block_still_ends_the_session(server, host):
    with anyio.CancelScope() as scope:
        async with AsyncMCPClient(host.url, protocol_version="2025-11-25"):
            assert len(server.sessions) == 1
            scope.cancel()
            await anyio.sleep(100)
    assert len(server.sessions) == 0


def test_importing_the_package_loads_no_client():
    check = "import onmcp, sys; assert not {'onmcp.client', 'httpx2'} & set(sys.modules); onmcp.MCPClient"
    assert subprocess.run([sys.executable, "-c", f"{check}; assert 'httpx2' not in sys.modules"]).returncode == 0


@pytest.mark.parametrize(
    ("target", "settings", "complaint"),
    [
        ("", {}, "empty"),
        (3, {}, "not a int"),
        ("ftp://127.0.0.1/mcp", {}, "URL is not valid"),
        ("python", {"api_key": "key"}, "api_key does not apply"),
        ("python", {"timeot": 1}, "no setting 'timeot'"),
        ("python", {"timeout": 0}, "above zero"),
        ("python", {"protocol_version": "1"}, "2026-07-28"),
    ],
)
def test_bad_settings_are_named(target, settings, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        MCPClient(target, **settings)


def test_params_that_are_not_json_fail_only_their_own_call(server):
    with MCPClient(server, protocol_version="2025-11-25") as client:
        client.ping()
        (session,) = server.sessions
        with pytest.raises(TypeError, match="JSON"):
            client.list_tools(object())
        client.ping()
        assert list(server.sessions) == [session]


def test_json_text_for_arguments_is_named_as_the_cause(server):
    with MCPClient(server) as client, pytest.raises(TypeError, match="not JSON text"):
        client.request_tool("t", '{"a": 1}')
