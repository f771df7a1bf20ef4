"""The requests that `compare.py` sends, and what their answers must be."""

import base64
import json
import random
from dataclasses import dataclass

import bulk
import shop
from drivers import Connection
from pydantic import validate_call
from pydantic_core import to_jsonable_python

FUNCTIONS = shop.tools(5) | bulk.TOOLS


@dataclass(frozen=True)
class Work:
    """A request and a text that its answer must hold; `@N@` in both stands for a fresh number below 1,000."""

    method: str
    params: dict
    expect: str = ""

    def fresh(self) -> "Work":
        number = str(random.randrange(1000))
        params = json.dumps(self.params).replace('"#@N@"', number).replace("@N@", number)
        return type(self)(self.method, json.loads(params), self.expect.replace("@N@", number))

    def check(self, connection: Connection) -> None:
        work = self.fresh()
        reply = connection.call(work.method, **work.params)
        if not work.is_right(reply.get("result", {})):
            raise RuntimeError(f"wrong answer: {json.dumps(reply)[:200]}")

    def is_right(self, result: dict) -> bool:
        return self.expect in json.dumps(result)


class FunctionCall(Work):
    """A call of a tool of `shop` or `bulk`, whose whole answer must equal what the function returns here."""

    def is_right(self, result: dict) -> bool:
        value = to_jsonable_python(validate_call(FUNCTIONS[self.params["name"]])(**self.params["arguments"]))
        texts = [json.loads(block["text"]) for block in result.get("content", ())]
        is_structured = result.get("structuredContent", value) in (value, {"result": value})
        return is_structured and texts in ([value], value)  # the Python SDK gives each item of a list a block


READ = Work("resources/read", {"uri": "config://app"}, "x" * 200)
TEMPLATE = Work("resources/read", {"uri": "users://@N@/profile"}, "user @N@")
BLOB = Work("resources/read", {"uri": "blob://big"}, base64.b64encode(bytes(range(256)) * 4096).decode())
TOOL = Work("tools/call", {"name": "add", "arguments": {"a": "#@N@", "b": 0}}, '"@N@"')
PROMPT = Work("prompts/get", {"name": "greet", "arguments": {"name": "n@N@"}}, "Hello, n@N@!")
LIST = Work("resources/list", {}, "config://app")
KIND = Work("resources/read", {"uri": "kind@N@://v@N@"}, '"v@N@"')

TOOLS = Work("tools/list", {}, "place_order_19")

ORDER = {
    "customer": "#@N@",
    "placed": "2026-03-02T09:30:00Z",
    "address": {"street": "@N@ Harbour Road", "city": "Zürich", "country": "CH"},
    "lines": [
        {"sku": f"SKU-{line}", "quantity": line, "price": f"{line * 7}.95", "deliver_by": f"2026-04-{line:02}"}
        for line in range(1, 11)
    ],
}
SHOP_CALLS = {
    name: FunctionCall("tools/call", {"name": tool, "arguments": arguments})
    for name, tool, arguments in [
        ("order", "place_order_0", {"order": ORDER}),
        ("models", "find_customers_0", {"offset": "#@N@"}),
        ("dicts", "export_customers_0", {"offset": "#@N@"}),
        ("large", "find_customers_0", {"offset": "#@N@", "limit": 1000}),
    ]
}
BULK_CALLS = {
    name: FunctionCall("tools/call", {"name": tool, "arguments": arguments})
    for name, tool, arguments in [
        ("text", "save_text", {"text": bulk.TEXT}),
        ("records", "import_products", {"products": bulk.ROWS}),
        ("json", "export_products", {}),
        ("converted", "convert_products", {}),
    ]
}
