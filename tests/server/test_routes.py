import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2 as httpx
import pytest
from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException
from starlette.applications import Starlette
from starlette.testclient import TestClient

from onmcp import HTTPHost, MCPClient
from onmcp.dispatch import ThreadPool
from tests.server.raw_http import Peer, head
from tests.server.test_mounting import serving

KEY = "a-key-that-is-long-enough"


@contextmanager
def served(server, way):
    """Gives the address that routes are under. The endpoint is `/mcp` there."""
    if way == "host":
        with HTTPHost(server, port=0) as host:
            yield host.url.removesuffix("/mcp")
        return
    app, prefix = (Starlette() if way in ("starlette", "nested") else FastAPI()), ""
    if way == "asgi":
        app = server.asgi
    elif way == "nested":
        app.mount(prefix := "/inner", server.asgi)
    elif way == "router":
        server.mount(router := APIRouter(prefix="/b"))
        app.include_router(router, prefix="/a")
        prefix = "/a/b"
    else:
        server.mount(app)
    with serving(app) as address:
        yield address + prefix


@pytest.fixture(params=["host", "asgi", "nested", "fastapi", "starlette", "router"])
def web(request, server):
    @server.route("/healthz", public=True)
    def health(request, response):
        response.content = "ok"

    @server.route("/jobs/{id}", methods=["PUT"])
    async def put_job(request, response):
        response.code, response.custom_headers["X-Job"] = 201, request.path_params["id"]
        response.content = f"{request.query} {request.content} {request.principal}"

    @server.route("/jobs/all", methods=["put"])
    def put_all(request, response):
        raise KeyError("a secret")

    with served(server, request.param) as address, httpx.Client(base_url=address) as client:
        yield client


def test_routes_answer_beside_the_endpoint(web):
    assert [web.get("/healthz").text, web.head("/healthz").status_code] == ["ok", 200]
    answer = web.put("/jobs/a%20b?x=1&y=%C3%A9", content="body")
    assert (answer.status_code, answer.headers["x-job"]) == (201, "a b")
    assert answer.text == "{'x': '1', 'y': 'é'} body None"
    wrong = web.post("/healthz")
    assert wrong.status_code == 405 and "GET" in wrong.headers["allow"]
    failed = web.put("/jobs/all")
    assert failed.status_code == 500 and "secret" not in failed.text
    with MCPClient(f"{web.base_url}".rstrip("/") + "/mcp") as client:
        client.ping()


def test_only_a_public_route_skips_authentication(web, server):
    server.options.authentication.api_key = KEY
    assert (web.get("/healthz").status_code, web.put("/jobs/1").status_code) == (200, 401)
    assert web.put("/jobs/1", headers={"Authorization": f"Bearer {KEY}"}).text.endswith("key holder")


def test_the_other_checks_hold_for_a_public_route(web, server):
    server.options.limits.message_bytes = 2000
    for header in ({"Host": "evil.example"}, {"Origin": "https://evil.example"}, {"X-Forwarded-For": "192.0.2.1"}):
        assert web.get("/healthz", headers=header).status_code == 403
    assert web.request("GET", "/healthz", content=b"x" * 2001).status_code == 413
    server.options.http.allowed_origins = ["https://app.example"]
    preflight = web.options("/jobs/1", headers={"Origin": "https://app.example"})
    assert preflight.headers["access-control-allow-methods"] == "PUT"


@pytest.mark.parametrize("name", [None, "10.1.2.3:8000", "[fd00::5]"])
def test_only_a_public_route_takes_a_probe_that_names_no_host(web, name):
    def status(method, path):
        line = f"{method} {web.base_url.path.rstrip('/')}{path} HTTP/1.0"
        with Peer(web.base_url.port, head({"Host": name, "Content-Length": 0}, line)) as peer:
            return peer.response(method).status

    assert [status("GET", "/healthz"), status("PUT", "/jobs/1"), status("POST", "/mcp")] == [200, 403, 403]


def test_a_preflight_from_an_unlisted_local_page_names_the_setting(web):
    headers = {"Origin": "http://localhost:5173", "Access-Control-Request-Method": "PUT"}
    refusal = web.options("/jobs/1", headers=headers)
    assert refusal.status_code == 403 and "allowed_origins" in refusal.text


@pytest.mark.parametrize(
    ("setting", "entry"),
    [
        *(("allowed_origins", each) for each in ("a.example", "https://*.a.example", "https://a.example/app")),
        *(("allowed_hosts", each) for each in ("https://a.example", "a.example:*", "*.a.example")),
    ],
)
def test_an_origin_or_a_host_that_could_never_match_is_refused(server, setting, entry):
    with pytest.raises(ValueError, match="must be a whole"):
        setattr(server.options.http, setting, [entry])


def test_a_route_can_be_added_while_serving(web, server):
    server.route("/late")(lambda request, response: setattr(response, "content", "here"))
    assert web.get("/late").text == "here"


def test_dependencies_guard_all_but_public_routes(server):
    def signed_in(x_user: str = Header("")):
        if not x_user:
            raise HTTPException(401)

    server.route("/files/secret")(lambda request, response: None)
    server.mount(app := FastAPI(dependencies=[Depends(signed_in)]))
    server.route("/files/{name}", public=True)(lambda request, response: None)
    server.route("/{anything}", methods=["POST"], public=True)(lambda request, response: None)
    web = TestClient(app, base_url="http://localhost")
    assert [web.get(f"/files/{name}").status_code for name in ("open", "secret")] == [200, 401]
    assert web.get("/files/secret", headers={"X-User": "ann"}).status_code == 200
    assert web.post("/mcp").status_code == 401


def test_a_stop_waits_for_a_running_route(server):
    started, server.dispatcher = threading.Event(), ThreadPool(1)

    @server.route("/slow")
    def slow(request, response):
        started.set()
        time.sleep(1.2)
        response.content = "done"

    with ThreadPoolExecutor() as pool:
        with served(server, "host") as address:
            answer = pool.submit(httpx.get, f"{address}/slow")
            assert started.wait(10)
        assert answer.result().text == "done"


def test_mistakes_raise_and_add_nothing(server):
    for path in ("healthz", "", "/a?b", "/{a}/{a}", "/a{b}", "/{a:path}"):
        with pytest.raises(ValueError, match="path"):
            server.route(path)
    with pytest.raises(ValueError, match="methods"):
        server.route("/a", methods=[])
    with pytest.raises(TypeError, match="Give the path"):
        server.route(lambda request, response: None)
    with pytest.raises(TypeError, match=r"\(request, response\)"):
        server.route("/mcp")(lambda request: None)
    server.route("/mcp/")(lambda request, response: None)
    with pytest.raises(ValueError, match="GET /mcp has a route"):
        server.route("/mcp")(lambda request, response: None)
    for serve in (HTTPHost(server, port=0).start, lambda: server.mount(FastAPI())):
        with pytest.raises(ValueError, match="is the MCP endpoint"):
            serve()


@pytest.mark.parametrize("value", ["ok", {"status": "ok"}, False, HTTPException(401)])
def test_a_value_that_a_handler_returns_is_not_lost_silently(server, caplog, value):
    server.route("/healthz")(lambda request, response: value)
    with served(server, "host") as address:
        assert httpx.get(f"{address}/healthz").status_code == 500
    assert "set response.content" in caplog.text
