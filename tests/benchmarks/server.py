"""The benchmark's workload on onmcp, with default options: `server.py stdio` or `server.py http PORT`."""

import functools
import os
import sys

from onmcp import MCPServer

BLOB = bytes(range(256)) * 4096

server = MCPServer("bench", version="1")


def handler(function):
    if os.environ.get("BENCH_HANDLERS") == "sync":
        return function

    @functools.wraps(function)
    async def call(*args, **kwargs):
        return function(*args, **kwargs)

    return call


server.resources.add("config://app", "config", mime_type="text/plain")
add = server.tools.add("add", "Add two integers")
add.input_schema.properties.add("a", True, "integer")
add.input_schema.properties.add("b", True, "integer")


@server.on_request_resource
@handler
def read(session, request, response):
    uri = request.params.uri
    if uri == "config://app":
        response.result.contents.add_text(text="x" * 200)
    elif uri.startswith("item://"):
        response.result.contents.add_text(text=f"item {uri.removeprefix('item://')}")


@server.on_request_tool
@handler
def call(session, request, response):
    params = request.params
    if params.name == "add":
        response.result.content.add_text(str(params.arguments["a"] + params.arguments["b"]))


@server.resource("blob://big", mime_type="application/octet-stream")
@handler
def blob() -> bytes:
    return BLOB


@server.resource("users://{id}/profile", mime_type="application/json")
@handler
def profile(id: str) -> dict:
    return {"id": id, "name": f"user {id}"}


@server.prompt
@handler
def greet(name: str) -> str:
    return f"Hello, {name}!"


def kind(id: str) -> str:
    return id


size = int(os.environ.get("BENCH_CATALOG", "0"))
for i in range(size):
    server.resources.add(f"item://{i}", f"item{i}")
for i in range(size // 10):
    server.resource(f"kind{i}://{{id}}", name=f"kind{i}")(handler(kind))

if count := int(os.environ.get("BENCH_SHOP", "0")):
    import shop

    for name, tool in shop.tools(count).items():
        server.tool(name=name)(tool)

if os.environ.get("BENCH_BULK"):
    import bulk

    for tool in bulk.TOOLS.values():
        server.tool()(tool)

if __name__ == "__main__":
    server.run("http", port=int(sys.argv[2])) if sys.argv[1] == "http" else server.run()
