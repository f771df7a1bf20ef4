"""However a handler says no, the bound function does not run."""

import json
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection

import numpy as np
import pytest
from starlette.responses import JSONResponse

from onmcp import HTTPResponse, MCPError, Principal, ToolResult

REQUESTS = {
    "on_request_tool": ("tools/call", {"name": "t"}),
    "on_request_prompt": ("prompts/get", {"name": "t"}),
    "on_request_resource": ("resources/read", {"uri": "a://t"}),
}


async def return_error(response):
    return MCPError(403, "No")


@pytest.fixture
def runs(server):
    runs = []

    def t():
        runs.append(1)
        return "Ran"

    server.tool(t), server.prompt(t), server.resource("a://t")(t)
    return runs


@pytest.mark.parametrize("own_event", REQUESTS)
@pytest.mark.parametrize(
    "refuse",
    [
        lambda response: PermissionError(),
        lambda response: PermissionError,
        lambda response: ToolResult(is_error=True),
        lambda response: setattr(response, "http_status", 403),
        return_error,
    ],
)
def test_a_refusal_that_is_not_raised_still_refuses(server, connect, runs, own_event, refuse):
    client, (method, params) = connect(), REQUESTS[own_event]
    for event in ("on_request", own_event):
        setattr(server, event, lambda session, request, response: refuse(response))
        reply = client.call(method, **params)
        assert "error" in reply or reply["result"]["isError"]
        setattr(server, event, None)
    assert not runs


def test_a_guard_may_be_a_predicate(server, connect, runs):
    server.on_request = lambda session, request, response: request.method != "tools/call"
    client = connect()
    assert client.error("tools/call", name="t")["code"] == 403
    assert not runs
    assert client.result("prompts/get", name="t")["messages"]


@pytest.mark.parametrize(
    "value", ["Not today", "", b"Not today", ("Not today", 403), (False, "Not today"), HTTPResponse()]
)
def test_a_guard_that_returns_a_reason_fails_the_request(server, connect, runs, caplog, value):
    client = connect()
    server.on_request = lambda session, request, response: value
    for method, params in REQUESTS.values():
        reply = str(client.call(method, **params))
        assert "Internal error" in reply
        assert "Not today" not in reply
    assert "raise MCPError(403, reason)" in caplog.text
    assert not runs


@pytest.mark.parametrize("value", [True, np.True_, 0, 12, 200, 399, 600, 403.0, (None, None), (None, 12)])
def test_what_a_guard_returns_by_the_way_is_ignored(server, connect, runs, value):
    server.on_request = lambda session, request, response: value
    connect().tool("t")
    assert runs == [1]


@pytest.mark.parametrize(
    ("value", "code"),
    [
        *((value, 403) for value in (403, np.False_, (False, None))),
        (HTTPStatus.TOO_MANY_REQUESTS, 429),
        (({}, 404), 404),
        ((False, 404), 404),
        (-32602, -32602),
    ],
)
def test_a_guard_may_return_an_error_code(server, connect, runs, value, code):
    client = connect()
    server.on_request = lambda session, request, response: value
    assert client.error("tools/call", name="t")["code"] == code
    assert not runs


@pytest.fixture(params=["on_http_request", "on_authenticate"])
def status_after(request, server, host):
    """The status of a request, when a handler returns this value and another has let the caller in."""

    def status_after(value):
        server.on_authenticate.connect(lambda request, response: setattr(response, "principal", "ada"))
        setattr(server, request.param, lambda request, response: value)
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
        with closing(HTTPConnection("127.0.0.1", host.port)) as connection:
            connection.request("POST", "/mcp", json.dumps(message), {"Content-Type": "application/json"})
            return connection.getresponse().status

    status_after.event = request.param
    return status_after


@pytest.mark.parametrize(
    ("value", "status"),
    [
        *((value, 200) for value in (None, True, 0, 12, 200, (None, None), Principal("ada"), "after#1")),
        (("No", 403), 403),
        (429, 429),
        (HTTPStatus.FORBIDDEN, 403),
        (-32602, 403),
        (MCPError(403, "No"), 403),
        *((value, 500) for value in (PermissionError(), PermissionError, JSONResponse({}, 403), HTTPResponse())),
    ],
)
def test_the_handlers_of_http_requests_refuse_as_guards_do(status_after, value, status):
    assert status_after(value) == status


def test_a_failing_code_refuses_an_http_request_that_has_a_principal(server, status_after):
    getattr(server, status_after.event).connect(lambda request, response: setattr(response, "code", 429))
    assert status_after(None) == 429


@pytest.mark.parametrize("code", [200, 429])
def test_a_handler_may_return_the_response_that_it_was_given(server, status_after, code):
    @getattr(server, status_after.event)
    def answer(request, response):
        response.code = code
        return response

    assert status_after(None) == code


@pytest.mark.parametrize("value", [False, (False, "Not today")])
def test_false_refuses_an_http_request(status_after, value):
    assert status_after(value) == {"on_http_request": 403, "on_authenticate": 401}[status_after.event]
