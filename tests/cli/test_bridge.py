"""A stdio assistant, the bridge, and an application that comes and goes."""

import json
import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from onmcp import HTTPHost, InvalidParams
from tests.cli import shop
from tests.cli.running import SHOP, environment, output, started
from tests.portable import python_of, terminate
from tests.wire import ERAS, LEGACY, MODERN, PATIENCE, Stdio, eventually

each_era = pytest.mark.parametrize("version", ERAS)
ORDER = {"action": "accept", "content": {"size": "small", "count": 1}}


def bridge(url, version, env=None):
    return Stdio("-m", "onmcp", "bridge", url, version=version, capabilities={"elicitation": {}}, env=environment(env))


@each_era
def test_both_directions(host, server, version, tmp_path):
    server.options.authentication.api_key = "sesame"
    with bridge(host.url, version, {"ONMCP_API_KEY": "sesame"}) as assistant:
        assert assistant.read("shop://text")["text"] == shop.TEXT
        assert assistant.error("resources/read", uri="shop://none")["data"] == {"uri": "shop://none"}

        assistant.result("tools/call", name="count", arguments={"pause": 0}, _meta={"progressToken": "p"})
        assert assistant.heard("notifications/progress")["params"]["progressToken"] == "p"

        call = assistant.begin("tools/call", name="buy")
        if version == MODERN:
            state = assistant.reply(call)["result"]["requestState"]
            call = assistant.begin("tools/call", name="buy", requestState=state, inputResponses={"order": ORDER})
        else:
            assistant.answer(assistant.heard("elicitation/create"), ORDER)
        assert assistant.reply(call)["result"]["content"][0]["text"].startswith("accept size='small'")

        assistant.watch("shop://text")
        server.send_resources_updated("shop://text")
        assert assistant.heard("notifications/resources/updated")["params"]["uri"] == "shop://text"

        (mark := tmp_path / "mark").touch()
        call = assistant.begin("tools/call", name="hang", arguments={"mark": str(mark)})
        eventually(mark.read_text)
        assistant.notify("notifications/cancelled", requestId=call)
        eventually(lambda: "cancelled" in mark.read_text())
    assert assistant.process.returncode == 0
    assert not list(server.sessions)


@each_era
def test_a_restart_renews_subscriptions_and_announces_changes(host, version):
    with bridge(host.url, version) as assistant:
        assistant.watch("shop://text")
        host.stop()
        assert "is not running" in assistant.error("tools/call", name="add", arguments={"a": 1})["message"]

        with HTTPHost(successor := shop.make(), port=host.port):
            assistant.heard("notifications/tools/list_changed")
            assistant.heard("notifications/resources/updated")
            assert assistant.inbox.empty()
            successor.send_resources_updated("shop://text")
            assert assistant.heard()["params"]["uri"] == "shop://text"
            assert assistant.tool("add", a=1)["content"][0]["text"] == "2"


@each_era
def test_the_application_may_start_later(host, server, version):
    host.stop()
    with bridge(host.url, version) as assistant:
        assistant.watch("shop://text")
        message = assistant.error("tools/list")["message"]
        assert "is not running" in message and host.url in message
        host.start()
        assistant.heard("notifications/tools/list_changed")
        assert assistant.result("tools/list")["tools"]
        assistant.heard("notifications/resources/updated")
        server.send_resources_updated("shop://text")
        assert assistant.heard()["params"]["uri"] == "shop://text"


@contextmanager
def hosted_once_free(port):
    """On Windows, a killed process may hold its port for a moment after it has been waited for."""
    host = HTTPHost(shop.make(), port=port)

    def starts():
        with suppress(OSError):
            host.start()
        return host.active

    eventually(starts)
    try:
        yield
    finally:
        host.stop()


@each_era
def test_a_call_that_may_have_run_is_not_repeated(version, tmp_path):
    (mark := tmp_path / "mark").touch()
    with started("run", SHOP, "--http", "--port", 0, "--json") as application:
        url = json.loads(application.next_output())["url"]
        with bridge(url, version) as assistant:
            call = assistant.begin("tools/call", name="hang", arguments={"mark": str(mark)})
            eventually(mark.read_text)
            pid = python_of(application).pid
            application.kill()
            application.wait()
            with hosted_once_free(int(url.split(":")[2].removesuffix("/mcp"))):
                assert "may have run" in assistant.reply(call)["error"]["message"]
                assert assistant.tool("add", a=1)["content"][0]["text"] == "2"
    assert mark.read_text().split() == [str(pid)]


def test_an_old_answer_does_not_answer_a_new_question(host, server):
    server.options.limits.stop_seconds = 0.1
    with bridge(host.url, LEGACY) as assistant:
        assistant.begin("tools/call", name="buy")
        old = assistant.heard("elicitation/create")
        host.stop()
        assert assistant.heard("notifications/cancelled")["params"]["requestId"] == old["id"]
        with HTTPHost(shop.make(), port=host.port):
            call = assistant.begin("tools/call", name="buy")
            new = assistant.heard("elicitation/create")
            assistant.answer(old, ORDER)
            assistant.result("ping")
            assistant.answer(new, {"action": "decline"})
            assert assistant.reply(call)["result"]["content"][0]["text"] == "decline None"


def test_a_wrong_key_fails_the_handshake(host, server):
    server.options.authentication.api_key = "sesame"
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}
    assert "401" in json.loads(output("bridge", host.url, input=json.dumps(hello).encode()))["error"]["message"]


def test_piped_lines_are_all_answered_even_bad_ones_and_batches(host):
    def request(id, method, **params):
        return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}

    messages = [
        request(0, "initialize", protocolVersion="2025-03-26", capabilities={}, clientInfo={"name": "", "version": ""}),
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        [request("a", "ping"), request("b", "ping")],
        7,
        request("bad", "tools/call") | {"params": []},
        *(request(id, "tools/call", name="add", arguments={"a": id}) for id in range(1, 151)),
    ]
    lines = "\n".join(["not JSON", "", *map(json.dumps, messages)]).encode()
    replies = [*map(json.loads, output("bridge", host.url, input=lines).splitlines())]
    (batch,) = (reply for reply in replies if isinstance(reply, list))
    replies.remove(batch)
    assert [reply["id"] for reply in batch] == ["a", "b"]
    assert sorted(reply["error"]["code"] for reply in replies if "error" in reply) == [-32700, -32600, -32600]
    sums = {reply["id"]: reply["result"]["content"][0]["text"] for reply in replies if "content" in str(reply)}
    assert sums == {id: str(id + 1) for id in range(1, 151)}


def test_sigterm_ends_the_session(host, server):
    with bridge(host.url, LEGACY) as assistant:
        assert len(list(server.sessions)) == 1
        terminate(assistant.process)
        assert assistant.process.wait(PATIENCE) == 0
    assert not list(server.sessions)


@pytest.mark.slow
@pytest.mark.anyio
async def test_the_official_client_connects_with_claude_desktops_entry(host, server):
    from mcp import Client, StdioServerParameters

    server.options.authentication.api_key = "sesame"
    text = output("config", host.url, "--client", "claude-desktop", "--name", "shop", env={"ONMCP_API_KEY": "sesame"})
    async with Client(StdioServerParameters(**json.loads(text)["mcpServers"]["shop"])) as client:
        assert (await client.call_tool("add", {"a": 2, "b": 3})).content[0].text == "5"


@contextmanager
def cuttable_proxy(port):
    """Gives its URL, and `cut`: inside that block the streams of notifications swallow all, and after it they end."""
    streams, muted = [], set()

    def pump(source, sink):
        with suppress(OSError), source:
            while data := source.recv(65536):
                if data.startswith(b"GET") or b"subscriptions/listen" in data:
                    streams.append(source)
                if sink not in muted:
                    sink.sendall(data)
                else:
                    swallowed.set()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=pump, args=pair, daemon=True).start()

    @contextmanager
    def cut():
        muted.update(streams)
        yield
        assert swallowed.wait(PATIENCE)
        for stream in muted:
            stream.shutdown(socket.SHUT_RDWR)

    swallowed = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", cut


@each_era
def test_a_change_is_announced_after_its_stream_was_cut(host, server, version):
    with cuttable_proxy(host.port) as (url, cut), bridge(url, version) as assistant:
        assistant.watch("shop://text")
        with cut():
            server.send_resources_updated("shop://text")
        assert assistant.heard("notifications/resources/updated")["params"]["uri"] == "shop://text"


def test_a_refused_subscription_reaches_the_assistant(host, server):
    @server.on_resource_subscribe
    def refuse(session, request, response):
        raise InvalidParams("Not this one")

    with bridge(host.url, LEGACY) as assistant:
        assert assistant.error("resources/subscribe", uri="shop://text")["message"] == "Not this one"
    with bridge(host.url, MODERN) as assistant:
        assert assistant.error("subscriptions/listen", notifications={"toolsListChanged": 3})["code"] == -32602
