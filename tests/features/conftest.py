from typing import Any

import pytest


@pytest.fixture
def call(server, client):
    """Calls a tool that returns this value, and declares this type."""

    def call(value, annotation=Any):
        def t() -> annotation:
            return value

        server.tools.add("t", call=t)
        return client.tool("t")

    return call
